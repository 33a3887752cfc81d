"""Stages what a tile of a dense stencil reads, with its halo, in shared memory."""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects.builder import Operand, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import ROLLED
from kdsl.dialects.structure import counter
from kdsl.dialects.types import dtype_of
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.grids import Grid
from kdsl.rewrites.gpu.indices import Unraveller, ceil_log2, shifted_left, shifted_right
from kdsl.rewrites.gpu.launches import Launcher, Thread, starts
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.sweeps import Sweep
from kdsl.rewrites.gpu.teams import BLOCK_SIZE
from kdsl.rewrites.gpu.windows import Staged, Window, WindowLockstep, windows_of

LEAST_ITERATIONS = 1 << 15  # with fewer, there are too few tiles
_LEAST_LOADS = 9  # of an iteration from one window; the cache serves fewer as well
_WIDTH, _MOST_ROWS = 64, 8  # of a tile, and of each thread
_LINES = BLOCK_SIZE // _WIDTH
_WIDEST_HALO = 32
_MOST_OPS = 800  # in all the copies of a body together
_MOST_BYTES = 48 << 10


def map_stencil(nest: Nest) -> Values | None:
    scope = Scope.of(nest)
    b, band, ops = scope.b, Band(nest.loop, scope), scope.walk()
    if (
        not nest.aliasing.disjoint
        or len(band.loops) == 1
        or any(isinstance(op, Allocation | scf.WhileOp) for op in ops)
    ):
        return None
    if not (windows := [window for window in windows_of(scope, band) if _is_dense(scope, window)]):
        return None
    rows = _MOST_ROWS
    while rows > 1 and rows * len(ops) > _MOST_OPS:
        rows //= 2
    tiling = _Tiling(scope, band, windows, rows)
    return b.if_(tiling.suits(), tiling.launch, nest.map)


def _is_dense(scope: Scope, window: Window) -> bool:
    in_loop = any(atom in scope.varying for offsets in window.loads.values() for each in offsets for atom in each.form)
    return in_loop or len(window.loads) >= _LEAST_LOADS


class _Halo:
    """Is made on the host."""

    def __init__(self, scope: Scope, window: Window, height: int) -> None:
        b = self._b = scope.b
        self.window, self._height, self.dtype = window, height, dtype_of(window.first.result.type)
        self.lows, self.extras = zip(*(window.reach(scope, side) for side in range(2)), strict=True)
        self._column_bits = ceil_log2(b, self.extras[1])
        # A constant pitch puts a thread's loads at constant distances.
        self.shape = b.add(self.extras[0], height), _WIDTH + _WIDEST_HALO

    def stage(self, grid: Grid, tile: SSAValue, copier: Copier, corner: Values) -> None:
        """`corner` has the counters of the tile's first iteration. Past the array's edges, it repeats them."""
        b, load, axes = self._b, self.window.first, self.window.axes
        origin, extents = list(map(b.add, corner, self.lows)), [b.dim(load.array, axis) for axis in axes]
        sides = self.shape[0], b.add(shifted_left(b, 1, self._column_bits), _WIDTH)

        def read(is_inside: bool, *place: SSAValue) -> SSAValue:
            indices = copier.get_all(load.indices)
            for axis, index, extent in zip(axes, map(b.add, origin, place), extents, strict=True):
                indices[axis] = index if is_inside else b.clamp(index, 0, b.sub(extent, 1))
            return b.load(load.array, indices)

        pairs = zip(origin, map(b.sub, extents, sides), strict=True)
        is_inside = b.all([b.op(*test) for start, last in pairs for test in (("sge", start, 0), ("sle", start, last))])
        b.if_(is_inside, *(partial(self._copy, grid, tile, partial(read, each)) for each in (True, False)))

    def _copy(self, grid: Grid, tile: SSAValue, read: Callable[[SSAValue, SSAValue], SSAValue]) -> Values:
        """The loads of the tile itself are in flight while the halo below it and beside it is copied."""
        b, (first, column) = self._b, _place(grid)

        def copy(line: SSAValue, column: SSAValue) -> Values:
            b.store(read(line, column), tile, [line, column])
            return ()

        def copy_beside(at: SSAValue, _: Values) -> Values:
            beyond = b.op("andi", at, b.sub(shifted_left(b, 1, self._column_bits), 1))
            return copy(shifted_right(b, at, self._column_bits), b.add(beyond, _WIDTH))

        lines = [b.add(first, line) for line in range(0, self._height, _LINES)]
        values = [read(line, column) for line in lines]
        b.loop(b.add(first, self._height), self.shape[0], (), lambda line, _: copy(line, column), step=_LINES)
        b.last.attributes[ROLLED] = UnitAttr()
        b.loop(grid.thread, shifted_left(b, self.shape[0], self._column_bits), (), copy_beside, step=BLOCK_SIZE)
        b.last.attributes[ROLLED] = UnitAttr()
        for line, value in zip(lines, values, strict=True):
            b.store(value, tile, [line, column])
        return ()


def _place(grid: Grid) -> tuple[SSAValue, SSAValue]:
    return grid.b.op("divui", grid.thread, _WIDTH), grid.b.op("andi", grid.thread, _WIDTH - 1)


class _Tiling:
    """Of the band's last two loops. A thread takes neighbouring `rows` of one column."""

    def __init__(self, scope: Scope, band: Band, windows: Sequence[Window], rows: int) -> None:
        self._scope, self._b, self._band, self._rows = scope, scope.b, band, rows
        self._counts, self._sides = band.counts(Copier(scope.b)), (rows * _LINES, _WIDTH)
        self._halos = [_Halo(scope, window, rows * _LINES) for window in windows]

    def suits(self) -> SSAValue:
        b = self._b
        size: Operand = 0
        tests = [b.op("sge", count, side // 2) for count, side in zip(self._counts[-2:], self._sides, strict=True)]
        for halo in self._halos:
            tests += [*halo.window.tests(self._scope), *(b.op("ule", extra, _WIDEST_HALO) for extra in halo.extras)]
            size = b.add(size, b.mul(halo.shape[0], halo.shape[1] * halo.dtype.itemsize))
        return b.all([*tests, b.op("sle", size, _MOST_BYTES), b.op("sge", b.product(self._counts), LEAST_ITERATIONS)])

    def launch(self) -> Values:
        self._band.remark("mapped to a grid in tiles, which stage what they read in shared memory")
        b, band, counts = self._b, self._band, self._counts
        launcher, self._sweep = Launcher(self._scope, band, b.product(counts)), Sweep(self._scope, band, plain=True)
        self._combiners, extents = launcher.combiners, [*counts[:-2], *map(b.ceil_div, counts[-2:], self._sides)]
        unraveller, tiles = Unraveller(b, extents), b.product(extents)

        def body(thread: Thread) -> Values:
            shared = [thread.grid.shared(halo.dtype, halo.shape) for halo in self._halos]

            def take(number: SSAValue, totals: Values) -> Values:
                places, copier = unraveller.places(number), thread.copier.fork()
                corner = [*places[:-2], *map(b.mul, places[-2:], self._sides)]
                band.enter(copier, corner, totals)
                for halo, tile in zip(self._halos, shared, strict=True):
                    halo.stage(thread.grid, tile, copier, copier.get_all(map(counter, band.loops[-2:])))
                thread.grid.barrier()
                totals = self._compute(thread, corner, shared, totals)
                if thread.block_bits is not None:
                    thread.grid.barrier()
                return totals

            return thread.take_tiles(tiles, starts(b, launcher.combiners), take, band.accurate_loop)

        return launcher.results(launcher.launch(tiles, body))

    def _compute(self, thread: Thread, corner: Values, shared: Values, totals: Values) -> Values:
        b, (line, column) = self._b, _place(thread.grid)
        first, height = b.mul(line, self._rows), b.sub(self._counts[-2], corner[-2])
        height = b.select(b.op("slt", b.add(corner[-1], column), self._counts[-1]), height, 0)

        def iterate(rows: int, row: SSAValue, totals: Values) -> Values:
            staged = [
                Staged(halo.window, tile, list(map(b.sub, (row, column), halo.lows)))
                for halo, tile in zip(self._halos, shared, strict=True)
            ]
            places = [
                [*corner[:-2], b.add(b.add(corner[-2], row), at), b.add(corner[-1], column)] for at in range(rows)
            ]
            lockstep = partial(WindowLockstep, scope=self._scope, staged=staged)
            return self._sweep.iterate(thread.copier, places, 1, self._combiners, totals, lockstep=lockstep)

        return b.if_(
            b.op("sle", b.add(first, self._rows), height),
            lambda: iterate(self._rows, first, totals),
            lambda: b.loop(first, height, totals, partial(iterate, 1), name="row") if self._rows > 1 else totals,
        )
