"""Stages loads that run across the stores in a tile of shared memory, so that both coalesce."""

from functools import partial

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import AnyLoop, counter
from kdsl.dialects.types import array_type, dtype_of
from kdsl.rewrites.gpu.bands import Band, Motion
from kdsl.rewrites.gpu.indices import Unraveller
from kdsl.rewrites.gpu.launches import Launcher, Thread, starts
from kdsl.rewrites.gpu.lockstep import Overrides
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.teams import BLOCK_SIZE

_SHORTEST_SIDE = 16
_MOST_BYTES = 40  # of all the staged elements of one iteration


def map_transposed(nest: Nest) -> Values | None:
    scope = Scope.of(nest)
    b, band = scope.b, Band(nest.loop, scope)
    if len(band.loops) == 1 or any(isinstance(op, AnyLoop | Allocation) for top in band.ops for op in top.walk()):
        return None
    loads = [
        op
        for op in band.ops
        if isinstance(op, kd.LoadOp) and scope.is_constant(op.array) and band.motion(op, band.fastest) is Motion.ACROSS
    ]
    loads = [load for load in loads if _inputs(scope, band, load) is not None]
    crossing = {loop: [op for op in loads if band.motion(op, loop) is Motion.ALONG] for loop in band.loops[:-1]}
    other = max(crossing, key=lambda loop: len(crossing[loop]))
    size = sum(_element_bytes(load) for load in crossing[other])
    if not 0 < size <= _MOST_BYTES:
        return None
    band.loops[:-1] = sorted(band.loops[:-1], key=lambda loop: loop is other)
    tiling = _Tiling(scope, band, crossing[other], 64 if size <= 4 else 32)
    return b.if_(b.op("sge", b.op("minsi", *tiling.counts[-2:]), _SHORTEST_SIDE), tiling.launch, nest.map)


def _element_bytes(load: kd.LoadOp) -> int:
    type = array_type(load.array)
    return type.dtype.itemsize // (1 + type.is_complex)


def _inputs(scope: Scope, band: Band, load: kd.LoadOp) -> list[Operation] | None:
    """The ops that compute where it reads, if they are all arithmetic."""
    needed: set[Operation] = set()
    counters, pending = set(map(counter, band.loops)), list(load.operands)
    while pending:
        value = pending.pop()
        if value in scope.varying and value not in counters and value.owner not in needed:
            if not isinstance(op := value.owner, Operation) or not is_arithmetic(op):
                return None
            needed.add(op)
            pending += op.operands
    return [op for op in band.ops if op in needed]


class _Tiling:
    """Of the band's last two loops."""

    def __init__(self, scope: Scope, band: Band, loads: list[kd.LoadOp], side: int) -> None:
        self._scope, self._b, self._band, self._loads, self._side = scope, scope.b, band, loads, side
        self.counts = band.counts(Copier(scope.b))

    def launch(self) -> Values:
        self._band.remark("mapped to a grid in tiles, which are transposed through shared memory")
        b, side = self._b, self._side
        launcher = Launcher(self._scope, self._band, b.product(self.counts))
        extents = [*self.counts[:-2], *(b.ceil_div(count, side) for count in self.counts[-2:])]
        unraveller, tiles = Unraveller(b, extents), b.product(extents)

        def body(thread: Thread) -> Values:
            # One more column puts the elements of each in different banks.
            staged = {op: thread.grid.shared(dtype_of(op.result.type), [side, side + 1]) for op in self._loads}

            def take(tile: SSAValue, totals: Values) -> Values:
                places = unraveller.places(tile)
                corner = [*places[:-2], *(b.mul(place, side) for place in places[-2:])]
                self._stage(thread, corner, staged, totals)
                thread.grid.barrier()
                totals = self._compute(thread, corner, staged, totals)
                thread.grid.barrier()
                return totals

            return thread.take_tiles(tiles, starts(b, launcher.combiners), take, self._band.accurate_loop)

        return launcher.results(launcher.launch(tiles, body))

    def _place(self, thread: Thread, step: SSAValue | int) -> tuple[SSAValue, SSAValue]:
        """In the tile: along the axis on which threads are neighbours, and along the other."""
        b, number = self._b, thread.grid.thread
        line = b.add(b.op("shrui", number, self._side.bit_length() - 1), b.mul(step, BLOCK_SIZE // self._side))
        return b.op("andi", number, self._side - 1), line

    def _stage(self, thread: Thread, corner: Values, staged: dict[kd.LoadOp, SSAValue], totals: Values) -> None:
        """Past the edge a thread reads the last element again, which takes no branch."""
        b, loaded = self._b, []
        for step in range(self._side**2 // BLOCK_SIZE):
            copier, offsets = thread.copier.fork(), self._place(thread, step)
            edges = zip(corner[-2:], offsets, self.counts[-2:], strict=True)
            places = [b.op("minsi", b.add(start, offset), b.sub(count, 1)) for start, offset, count in edges]
            self._band.enter(copier, [*corner[:-2], *places], totals)
            for load, tile in staged.items():
                for op in (*(_inputs(self._scope, self._band, load) or ()), load):
                    copier.visit(op)
                loaded.append((copier.get(load.result), tile, offsets))
        for value, tile, offsets in loaded:
            b.store(value, tile, offsets)

    def _compute(self, thread: Thread, corner: Values, staged: dict[kd.LoadOp, SSAValue], totals: Values) -> Values:
        b, band = self._b, self._band

        def iterate(offsets: Values, totals: Values) -> Values:
            overrides: Overrides = {load: partial(_load, tile, offsets) for load, tile in staged.items()}
            copier = thread.copier.fork(overrides)
            band.enter(copier, [*corner[:-2], *map(b.add, corner[-2:], offsets)], totals)
            for op in band.ops:
                copier.visit(op)
            return band.totals(copier)

        column, line = self._place(thread, 0)
        height = b.op("minsi", b.sub(self.counts[-2], corner[-2]), self._side)
        height = b.select(b.op("slt", b.add(corner[-1], column), self.counts[-1]), height, 0)
        step = BLOCK_SIZE // self._side
        return b.loop(line, height, totals, lambda at, totals: iterate([at, column], totals), step=step, name="line")


def _load(tile: SSAValue, offsets: Values, copier: Copier) -> Values:
    return [copier.b.load(tile, offsets)]
