"""Running totals of a long vector, in three launches: each warp's total, what precedes each warp, and the results.

A result is `before the group + (before the warp + (before the step + within the step))`. Each of those is the last
value of the level below it, so that rounding never makes the running sum of positive numbers fall.
"""

from collections.abc import Callable
from functools import partial

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.dependences import Dependences
from kdsl.analysis.memory import Aliasing
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import may_reorder, running_reduction
from kdsl.analysis.slices import Slices, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import WARP_SIZE
from kdsl.dialects.structure import body_ops, enclosing, yielded
from kdsl.dialects.types import dtype_of
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.grids import Grid, launch_grid, shuffle
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.serial import run_on_one_thread
from kdsl.rewrites.gpu.teams import BLOCK_SIZE, WARP_BITS
from kdsl.rewrites.gpu.workspace import fetch_all, slot, store_all, transient_arrays
from kdsl.rewrites.watching import Topic, remark

LONGEST_IN_ORDER = 1024
_STEPS = 8  # whose loads are in flight together
_GROUP = 32  # warps
_MOST_WARPS = _GROUP * BLOCK_SIZE


def is_scan(op: Operation, prover: Prover, aliasing: Aliasing, strict: bool) -> bool:
    if not isinstance(op, scf.ForOp) or kd.RUNNING not in op.attributes or not aliasing.disjoint:
        return False
    if any(isinstance(outer, kd.ParallelOp) for outer in enclosing(op)):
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
    return b.if_(is_long, lambda: _Scan(scope, loop, count).launch(), lambda: run_on_one_thread(scope, loop.results))


class _Scan:
    def __init__(self, scope: Scope, loop: scf.ForOp, count: SSAValue) -> None:
        b = self._b = scope.b
        reduction = running_reduction(loop)
        assert reduction is not None
        self._loop, self._count, self._combiner = loop, count, Combiner(reduction, loop.iter_args[0])
        (self._total,) = yielded(loop.body.block)
        self._term_ops = Slices([loop]).needed_for([self._total])
        self._turns = b.ceil_div(count, _MOST_WARPS * _STEPS * WARP_SIZE)
        self._span = b.mul(self._turns, _STEPS * WARP_SIZE)
        self._warps = b.ceil_div(count, self._span)
        self._of_warps, self._of_groups = transient_arrays(b, [self._total.type] * 2, _MOST_WARPS)

    def launch(self) -> Values:
        b, result = self._b, slot(self._b, self._total.type, self._total.name_hint)
        blocks = b.ceil_div(self._warps, BLOCK_SIZE // WARP_SIZE)
        launch_grid(b, blocks, BLOCK_SIZE, lambda grid: self._each_warp(grid, self._sum_warp))
        launch_grid(b, 1, BLOCK_SIZE, lambda grid: self._find_starts(grid, result))
        launch_grid(b, blocks, BLOCK_SIZE, lambda grid: self._each_warp(grid, self._finish_warp))
        return fetch_all(b, [result])

    def _combine(self, earlier: SSAValue, later: SSAValue) -> SSAValue:
        return self._combiner.combine(self._b, earlier, later)

    def _each_warp(self, grid: Grid, body: Callable[[SSAValue, SSAValue], Values]) -> None:
        b = self._b
        warp = b.op("shrui", b.add(b.mul(grid.block, BLOCK_SIZE), grid.thread), WARP_BITS)
        b.if_(b.op("slt", warp, self._warps), lambda: body(warp, b.op("andi", grid.thread, WARP_SIZE - 1)))

    def _sum_warp(self, warp: SSAValue, lane: SSAValue) -> Values:
        b, total = self._b, self._sweep(warp, lane, None)

        def keep() -> Values:
            b.store(total, self._of_warps, [warp])
            return ()

        return b.if_(b.op("eq", lane, 0), keep)

    def _find_starts(self, grid: Grid, result: SSAValue) -> None:
        """A thread takes a group. Each warp's total is replaced with that of the group's warps before it."""
        b, start = self._b, self._combiner.start(self._b)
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
        before_group, before_warp = (
            b.load(self._of_groups, [b.op("divui", warp, _GROUP)]),
            b.load(self._of_warps, [warp]),
        )

        def finish(copier: Copier, within_warp: SSAValue) -> Values:
            copier.bind([self._total], [self._combine(before_group, self._combine(before_warp, within_warp))])
            for op in body_ops(self._loop.body.block):
                if op not in self._term_ops:
                    copier.visit(op)
            return ()

        self._sweep(warp, lane, finish)
        return ()

    def _sweep(self, warp: SSAValue, lane: SSAValue, finish: Callable[[Copier, SSAValue], Values] | None) -> SSAValue:
        """Returns the warp's total. Lanes past the end compute the last term again, and drop it."""
        b, start = self._b, self._combiner.start(self._b)

        def term_at(place: SSAValue) -> Copier:
            copier = Copier(b)
            index = b.add(self._loop.lb, b.op("minsi", place, b.sub(self._count, 1)))
            copier.bind(self._loop.body.block.args, [index, start])
            for op in self._term_ops:
                copier.visit(op)
            return copier

        def take(turn: SSAValue, totals: Values) -> Values:
            first, (total,) = b.add(b.add(b.mul(warp, self._span), b.mul(turn, _STEPS * WARP_SIZE)), lane), totals
            places = [b.add(first, step * WARP_SIZE) for step in range(_STEPS)]
            for place, copier in zip(places, list(map(term_at, places)), strict=True):
                exists = b.op("slt", place, self._count)
                own = self._combine(total, self._across_lanes(b.select(exists, copier.get(self._total), start), lane))
                total = shuffle(b, "idx", own, WARP_SIZE - 1)
                if finish:
                    b.if_(exists, partial(finish, copier, own))
            return [total]

        return b.loop(0, self._turns, [start], take, name="turn")[0]

    def _across_lanes(self, value: SSAValue, lane: SSAValue) -> SSAValue:
        """The upper half of ever longer runs takes in the last total of the lower half."""
        b = self._b
        for half in (1 << bit for bit in range(WARP_BITS)):
            lower = shuffle(b, "idx", value, b.op("ori", b.op("andi", lane, -2 * half), half - 1))
            value = b.select(b.op("ne", b.op("andi", lane, half), 0), self._combine(lower, value), value)
        return value
