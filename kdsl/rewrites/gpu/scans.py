"""Running totals, by warps: one for each long row, or many for a long vector.

A vector takes three launches: each warp's total, what precedes each warp, and the results.
A result is `before the group + (before the warp + (before the step + within the step))`. Each of those is the last
value of the level below it, so that rounding never makes the running sum of positive numbers fall.
"""

from collections.abc import Callable
from functools import partial

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.dependences import Dependences
from kdsl.analysis.memory import Aliasing, accesses_in
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import may_reorder, running_reduction
from kdsl.analysis.slices import Slices, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import WARP_SIZE
from kdsl.dialects.structure import body_ops, yielded
from kdsl.dialects.types import dtype_of
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.bands import Band, Motion
from kdsl.rewrites.gpu.grids import MOST_BLOCKS, Grid, launch_grid, shuffle
from kdsl.rewrites.gpu.indices import Unraveller
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.serial import run_on_one_thread
from kdsl.rewrites.gpu.teams import BLOCK_SIZE, WARP_BITS
from kdsl.rewrites.gpu.workspace import fetch_all, slot, store_all, transient_arrays
from kdsl.rewrites.watching import Topic, remark

LONGEST_IN_ORDER = 1024
_TURN = 8 * WARP_SIZE  # terms whose loads are in flight together
_GROUP = 32  # warps


def is_scan(op: Operation, prover: Prover, aliasing: Aliasing, strict: bool) -> bool:
    if not isinstance(op, scf.ForOp) or kd.RUNNING not in op.attributes or not aliasing.disjoint:
        return False
    ops = body_ops(op.body.block)
    if not may_reorder(running_reduction(op), strict=strict):
        return False
    if not all(is_pure(each) or isinstance(each, kd.StoreOp) for each in ops):
        return False
    written = [each.array for each in ops if isinstance(each, kd.StoreOp)]
    if any(aliasing.overlaps_any(load.array, written) for load in loads_in(ops)):
        return False
    return next(Dependences(op, prover, aliasing).conflicts(), None) is None


def map_scan(scope: Scope) -> Values:
    b, (loop,) = scope.b, scope.ops
    assert isinstance(loop, scf.ForOp)
    remark(loop, "a running total, which warps share out unless it is short", topic=Topic.GRID)
    count = b.trip_count(loop.lb, loop.ub)
    is_long = b.op("sgt", count, LONGEST_IN_ORDER)
    return b.if_(is_long, lambda: _LongScan(b, loop).launch(), lambda: run_on_one_thread(scope, loop.results))


class _LongScan:
    def __init__(self, b: Builder, loop: scf.ForOp) -> None:
        self._b, self._loop, self._scan = b, loop, _WarpScan(Copier(b), loop)
        self._combine = partial(self._scan.combiner.combine, b)
        self._turns = b.ceil_div(self._scan.count, _GROUP * BLOCK_SIZE * _TURN)
        self._span = b.mul(self._turns, _TURN)
        self._warps = b.ceil_div(self._scan.count, self._span)
        self._of_warps, self._of_groups = transient_arrays(b, [*loop.result_types] * 2, _GROUP * BLOCK_SIZE)

    def launch(self) -> Values:
        b, result = self._b, slot(self._b, self._loop.result_types[0], self._loop.results[0].name_hint)
        _launch_warps(b, self._warps, self._sum_warp)
        launch_grid(b, 1, BLOCK_SIZE, lambda grid: self._find_starts(grid, result))
        _launch_warps(b, self._warps, self._finish_warp)
        return fetch_all(b, [result])

    def _sum_warp(self, warp: SSAValue, lane: SSAValue) -> Values:
        b, total = self._b, self._scan.run(lane, self._b.mul(warp, self._span), self._turns, None)

        def keep() -> Values:
            b.store(total, self._of_warps, [warp])
            return ()

        return b.if_(b.op("eq", lane, 0), keep)

    def _find_starts(self, grid: Grid, result: SSAValue) -> None:
        """A thread takes a group. Each warp's total is replaced with that of the group's warps before it."""
        b, start = self._b, self._scan.combiner.start(self._b)
        warps = [b.add(b.mul(grid.thread, _GROUP), at) for at in range(_GROUP)]
        totals = [b.load(self._of_warps, [b.op("minsi", warp, b.sub(self._warps, 1))]) for warp in warps]
        totals_of_groups, total = grid.shared(dtype_of(start.type), [BLOCK_SIZE]), start
        grid.barrier()
        for warp, own in zip(warps, totals, strict=True):
            b.store(total, self._of_warps, [warp])
            total = b.select(b.op("slt", warp, self._warps), self._combine(total, own), total)
        b.store(total, totals_of_groups, [grid.thread])
        grid.barrier()

        def gather(group: SSAValue, before: Values) -> Values:
            return [self._combine(before[0], b.load(totals_of_groups, [group]))]

        (before,) = b.loop(0, grid.thread, self._loop.iter_args, gather, name="group")
        b.store(before, self._of_groups, [grid.thread])
        b.if_(b.op("eq", grid.thread, BLOCK_SIZE - 1), lambda: store_all(b, [self._combine(before, total)], [result]))

    def _finish_warp(self, warp: SSAValue, lane: SSAValue) -> Values:
        b = self._b
        before = b.load(self._of_warps, [warp]), b.load(self._of_groups, [b.op("divui", warp, _GROUP)])
        self._scan.run(lane, b.mul(warp, self._span), self._turns, before)
        return ()


def map_row_scans(nest: Nest) -> Values | None:
    """Where each iteration has a running total that goes along memory, a warp takes the iteration."""
    scope = Scope.of(nest)
    b, band = scope.b, Band(nest.loop, scope)
    ops, loop = band.ops[:-1], band.ops[-1] if band.ops else None
    if nest.loop.iter_args or not isinstance(loop, scf.ForOp) or not all(map(is_pure, ops)):
        return None
    if not is_scan(loop, nest.prover, nest.aliasing, nest.strict) or (length := scope.most_trips(loop)) is None:
        return None
    if any(band.motion(op, band.fastest) is Motion.ALONG for op in accesses_in(loop) if isinstance(op, kd.StoreOp)):
        return None
    if not all(scope.is_constant(load.array) for load in loads_in(ops)):
        return None
    counts = band.counts(Copier(b))
    unraveller, rows = Unraveller(b, counts), b.product(counts)

    def take_row(row: SSAValue, lane: SSAValue) -> Values:
        copier = Copier(b)
        band.enter(copier, unraveller.places(row), ())
        for op in ops:
            copier.visit(op)
        scan = _WarpScan(copier, loop)
        scan.run(lane, b.constant(0), b.ceil_div(scan.count, _TURN), copier.get_all(loop.iter_args))
        return ()

    def launch() -> Values:
        band.remark("mapped to a grid, with a warp for each iteration")
        remark(loop, "a running total, which a warp shares out unless it is short", topic=Topic.GRID)
        _launch_warps(b, rows, take_row)
        return ()

    return b.if_(
        b.all([b.op("sgt", length, LONGEST_IN_ORDER), b.op("ult", b.sub(rows, 1), MOST_BLOCKS)]), launch, nest.map
    )


def _launch_warps(b: Builder, count: SSAValue, body: Callable[[SSAValue, SSAValue], Values]) -> None:
    """`body` takes the warp's number and the lane."""

    def run(grid: Grid) -> None:
        warp = b.op("shrui", b.add(b.mul(grid.block, BLOCK_SIZE), grid.thread), WARP_BITS)
        b.if_(b.op("slt", warp, count), lambda: body(warp, b.op("andi", grid.thread, WARP_SIZE - 1)))

    launch_grid(b, b.ceil_div(count, BLOCK_SIZE // WARP_SIZE), BLOCK_SIZE, run)


class _WarpScan:
    def __init__(self, copier: Copier, loop: scf.ForOp) -> None:
        reduction = running_reduction(loop)
        assert reduction is not None
        self._b, self._copier, self._loop = copier.b, copier, loop
        self.count = copier.b.trip_count(*copier.get_all((loop.lb, loop.ub)))
        self.combiner = Combiner(reduction, copier.get(loop.iter_args[0]))
        (self._total,) = yielded(loop.body.block)
        self._term_ops = Slices([loop]).needed_for([self._total])

    def run(self, lane: SSAValue, first: SSAValue, turns: SSAValue, before: Values | None) -> SSAValue:
        """Returns the warp's total. With the totals `before` it, the nearest first, it also runs the other ops."""
        b, start = self._b, self.combiner.start(self._b)

        def take(turn: SSAValue, totals: Values) -> Values:
            place, (total,) = b.add(b.add(first, b.mul(turn, _TURN)), lane), totals
            places = [b.add(place, step) for step in range(0, _TURN, WARP_SIZE)]
            for place, copier in zip(places, list(map(self._with_term, places)), strict=True):
                exists = b.op("slt", place, self.count)
                own = self._across_lanes(b.select(exists, copier.get(self._total), start), lane)
                own = self.combiner.combine(b, total, own)
                total = shuffle(b, "idx", own, WARP_SIZE - 1)
                if before is not None:
                    b.if_(exists, partial(self._finish, copier, own, before))
            return [total]

        return b.loop(0, turns, [start], take, name="turn")[0]

    def _with_term(self, place: SSAValue) -> Copier:
        """Of an iteration that starts from nothing. Lanes past the end compute the last term again."""
        b, copier = self._b, Copier(self._b, self._copier.values)
        index = b.add(copier.get(self._loop.lb), b.op("minsi", place, b.sub(self.count, 1)))
        copier.bind(self._loop.body.block.args, [index, self.combiner.start(b)])
        for op in self._term_ops:
            copier.visit(op)
        return copier

    def _finish(self, copier: Copier, total: SSAValue, before: Values) -> Values:
        for earlier in before:
            total = self.combiner.combine(self._b, earlier, total)
        copier.bind([self._total], [total])
        for op in body_ops(self._loop.body.block):
            if op not in self._term_ops:
                copier.visit(op)
        return ()

    def _across_lanes(self, value: SSAValue, lane: SSAValue) -> SSAValue:
        """The upper half of ever longer runs takes in the last total of the lower half."""
        b = self._b
        for half in (1 << bit for bit in range(WARP_BITS)):
            lower = shuffle(b, "idx", value, b.op("ori", b.op("andi", lane, -2 * half), half - 1))
            value = b.select(b.op("ne", b.op("andi", lane, half), 0), self.combiner.combine(b, lower, value), value)
        return value
