"""Multiplies shared tiles of halves or bytes on tensor cores. A warp works on squares of 16 x 16 sums."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from kdsl.dialects import tile
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.rewrites.gpu.contraction.tiles import Run, SharedTile, Warps, quotient, remainder
from kdsl.rewrites.gpu.grids import lanes_in, vector_of

_SQUARE, _HALF = 16, 8
_EVEN_BYTES = 0x00FF00FF


class TensorMultiplier:
    """Implements `Multiplier`, for one operand on each side.

    `types` is a key of `tile.SUM_TYPES`, and `depth_last` is that of the two tiles. An `mma` takes both halves of a
    square's rows and one half of its columns. `ldmatrix` transposes only 16-bit words, so for bytes whose depth is not
    last, the two halves are the even and the odd places.
    """

    def __init__(
        self, b: Builder, thread: SSAValue, warps: Warps, types: tuple[str, str], depth_last: Sequence[bool]
    ) -> None:
        self._b, self._types = b, types
        in_bytes = tile.SUM_TYPES[types] == i32
        self.stride = 32 if in_bytes else 16
        self._interleaved = [in_bytes and not last for last in depth_last]
        top, start, self._lane = warps.place(b, thread)
        self._tops = [b.add(top, offset) for offset in range(0, warps.height, _SQUARE)]
        self._starts = [b.add(start, offset) for offset in range(0, warps.width, _SQUARE)]

    def _elements(self) -> Iterator[list[tuple[SSAValue, SSAValue]]]:
        """For each `mma`, the row and column of each of this thread's four sums."""
        b, group, pair = self._b, quotient(self._b, self._lane, 4), self._b.mul(remainder(self._b, self._lane, 4), 2)

        def place(side: int, first: SSAValue, half: int, own: SSAValue, offset: int) -> SSAValue:
            if self._interleaved[side]:
                return b.add(b.add(first, b.mul(own, 2)), 2 * offset + half)
            return b.add(b.add(first, own), offset + _HALF * half)

        for top, start, half in itertools.product(self._tops, self._starts, (0, 1)):
            yield [(place(0, top, at // 2, group, 0), place(1, start, half, pair, at % 2)) for at in range(4)]

    def start(self, element: Callable[[SSAValue, SSAValue], Values]) -> Values:
        return [vector_of(self._b, [element(*place)[0] for place in places]) for places in self._elements()]

    def runs(self, registers: Values) -> Iterator[Run]:
        count = 1 if self._interleaved[1] else 2
        by_row: dict[SSAValue, list[Run]] = {}
        for places, vector in zip(self._elements(), registers, strict=True):
            lanes = lanes_in(self._b, vector)
            for at in range(0, 4, count):
                by_row.setdefault(places[at][0], []).append(Run(*places[at], [lanes[at : at + count]]))
        return itertools.chain(*by_row.values())

    def read(self, left: Sequence[SharedTile], right: Sequence[SharedTile], depth: Operand) -> Values:
        """Without a `left` tile, only the right one's registers."""
        sides = enumerate([(left, self._tops), (right, self._starts)])
        return [
            register
            for side, (tiles, firsts) in sides
            for shared in tiles
            for first in firsts
            for register in self._fragments(side, shared, first, depth)
        ]

    def _fragments(self, side: int, shared: SharedTile, outer: SSAValue, depth: Operand) -> Values:
        """The four registers for one edge of a square, in the order in which `mma` takes them."""
        b, line = self._b, remainder(self._b, self._lane, 8)
        odd, upper = remainder(b, quotient(b, self._lane, 8), 2), quotient(b, self._lane, 16)
        half, deep = (odd, upper) if side == 0 else (upper, odd)
        depth = b.add(b.mul(deep, self.stride // 2), depth)
        if self._interleaved[side]:  # here `half` picks the even or the odd depths
            depth = b.add(b.add(b.mul(line, 2), half), depth)
        elif shared.depth_last:
            outer = b.add(b.add(b.mul(half, _HALF), line), outer)
        else:
            outer, depth = b.add(b.mul(half, _HALF), outer), b.add(line, depth)
        operands = [shared.array, *shared.indices(b, outer, depth)]
        load = b.create(tile.LoadMatricesOp, operands, [i32] * 4, transposed=int(not shared.depth_last))
        words: list[SSAValue] = list(load.results)
        if self._interleaved[side]:
            for first, second in ((0, 1), (2, 3)) if side == 0 else ((0, 2), (1, 3)):
                words[first], words[second] = self._exchanged(words[first], words[second])
        return words

    def _exchanged(self, x: SSAValue, y: SSAValue) -> tuple[SSAValue, SSAValue]:
        """Bytes `x0 y0 x2 y2`, and `x1 y1 x3 y3`."""
        b = self._b

        def merged(even: SSAValue, odd: SSAValue) -> SSAValue:
            return b.op("ori", b.op("andi", even, _EVEN_BYTES), b.op("andi", odd, ~_EVEN_BYTES))

        return merged(x, b.op("shli", y, 8)), merged(b.op("shrui", x, 8), y)

    def accumulate(self, registers: Values, operands: Values, depth: SSAValue) -> Values:
        split, (left, right) = 4 * len(self._tops), self._types
        rows = [operands[at : at + 4] for at in range(0, split, 4)]
        columns = [operands[at : at + 2] for at in range(split, len(operands), 2)]
        return [
            self._b.create(tile.MmaOp, [sums, *row, *column], [sums.type], left=left, right=right).result
            for sums, (row, column) in zip(registers, itertools.product(rows, columns), strict=True)
        ]
