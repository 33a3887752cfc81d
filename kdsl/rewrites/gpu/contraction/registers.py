"""Multiplies shared tiles with ordinary arithmetic: each thread keeps a small rectangle of sums."""

from collections.abc import Callable, Iterator, Sequence

from xdsl.ir import SSAValue

from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.rewrites.gpu.contraction.tiles import Run, SharedTile, Warps, load_run, quotient, remainder
from kdsl.rewrites.gpu.grids import lanes_in, vector_of

Step = Callable[[Values, Values, Values, SSAValue, SSAValue, SSAValue], Values]
"""A row's next sums, from `(sums, left, right, row, columns, depth)`. `sums`, `right` and `columns` are vectors."""

THREADS_DOWN, THREADS_ACROSS = 4, 8  # in a warp
_GROUP = 4  # neighbouring rows or columns that a thread takes


class RegisterMultiplier:
    """Implements `Multiplier`, for warps of at least 4 x 16 elements. Tiles with depth first are read as vectors."""

    stride = 1

    def __init__(self, b: Builder, thread: SSAValue, warps: Warps, step: Step) -> None:
        self._b, self._step, self._left_count = b, step, 0
        top, start, lane = warps.place(b, thread)
        # The hardware serves a 16-byte read in half the time if a lane's neighbour in a quad reads the same address.
        down = b.add(b.mul(quotient(b, lane, 16), 2), remainder(b, lane, 2))
        self._rows = self._groups(top, down, THREADS_DOWN, warps.height)
        self._columns = self._groups(
            start, remainder(b, quotient(b, lane, 2), THREADS_ACROSS), THREADS_ACROSS, warps.width
        )

    def _groups(self, first: SSAValue, thread: SSAValue, threads: int, extent: int) -> list[Values]:
        b, size = self._b, min(_GROUP, extent // threads)
        first = b.add(first, b.mul(thread, size))
        return [[b.add(first, start + at) for at in range(size)] for start in range(0, extent, threads * size)]

    def start(self, element: Callable[[SSAValue, SSAValue], Values]) -> Values:
        rows = ([element(row, column) for column in _flat(self._columns)] for row in _flat(self._rows))
        return [vector_of(self._b, lanes) for row in rows for lanes in zip(*row, strict=True)]

    def read(self, left: Sequence[SharedTile], right: Sequence[SharedTile], depth: Operand) -> Values:
        self._left_count = len(left)
        scalars = [value for tile in left for value in self._along(tile, self._rows, depth)]
        return [*scalars, *(vector_of(self._b, self._along(tile, self._columns, depth)) for tile in right)]

    def _along(self, tile: SharedTile, groups: Sequence[Values], depth: Operand) -> Values:
        b, count = self._b, 1 if tile.depth_last else len(groups[0])
        return _flat([load_run(b, tile.array, tile.indices(b, at, depth), count) for at in _flat(groups)[::count]])

    def accumulate(self, registers: Values, operands: Values, depth: SSAValue) -> Values:
        rows, columns = _flat(self._rows), vector_of(self._b, _flat(self._columns))
        left, right = operands[: self._left_count * len(rows)], operands[self._left_count * len(rows) :]
        return [
            value
            for at, (row, sums) in enumerate(self._by_row(registers))
            for value in self._step(sums, left[at :: len(rows)], right, row, columns, depth)
        ]

    def runs(self, registers: Values) -> Iterator[Run]:
        for row, sums in self._by_row(registers):
            lanes = [lanes_in(self._b, vector) for vector in sums]
            for at, group in enumerate(self._columns):
                yield Run(row, group[0], [each[at * len(group) : (at + 1) * len(group)] for each in lanes])

    def _by_row(self, registers: Values) -> list[tuple[SSAValue, Values]]:
        rows = _flat(self._rows)
        count = len(registers) // len(rows)
        return [(row, registers[at * count : (at + 1) * count]) for at, row in enumerate(rows)]


def _flat(groups: Sequence[Values]) -> list[SSAValue]:
    return [value for group in groups for value in group]
