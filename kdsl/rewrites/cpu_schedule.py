"""Chooses, for each loop nest, which loop goes to threads, which becomes lanes, and which is jammed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.ir import Block

from kdsl.analysis.costs import Costs, expected_trips, inner_loops
from kdsl.analysis.dependences import Dependences
from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import Aliasing
from kdsl.analysis.promises import updated_together
from kdsl.analysis.prover import Prover
from kdsl.analysis.widths import Widths, choose_widths
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import AnyLoop, blocks_of, defined_in
from kdsl.native.processor import Processor
from kdsl.rewrites.collapse import lengthen, sole_inner_loop
from kdsl.rewrites.floats import inline_math
from kdsl.rewrites.jam import is_one_tile, plan_jams, unroll_and_jam
from kdsl.rewrites.tasks import estimate_work, share_out
from kdsl.rewrites.vectorise import vectorise
from kdsl.rewrites.watching import Topic, remark, step

_TAIL_CYCLES, _REDUCTION_CYCLES = 12.0, 10.0
_LEAST_VECTORS_IN_PART = 64


@dataclass
class _Plan:
    cost: float
    vectors: dict[kd.ParallelOp, Widths] = field(default_factory=dict)
    cycles: dict[AnyLoop, float] = field(default_factory=dict)  # of one iteration, without the loops inside


@step
def schedule_for_cpu(function: func.FuncOp, prover: Prover, processor: Processor) -> None:
    scheduler = _Scheduler(function, prover, processor)
    for loop in list(_outermost_parallel(function.body.block)):
        scheduler.schedule(loop)


def _outermost_parallel(block: Block) -> Iterator[kd.ParallelOp]:
    for op in block.ops:
        if isinstance(op, kd.ParallelOp):
            yield op
        elif kd.BORDER not in op.attributes:
            for inner in blocks_of(op):
                yield from _outermost_parallel(inner)


class _Scheduler:
    def __init__(self, function: func.FuncOp, prover: Prover, processor: Processor) -> None:
        self._prover, self._processor = prover, processor
        self._aliasing, self._costs = Aliasing(function), Costs(processor, prover)

    def schedule(self, loop: kd.ParallelOp) -> None:
        plan = self._plan(loop)
        if is_one_tile(loop) and loop in plan.vectors:
            inline_math(loop)
            return vectorise(loop, plan.vectors[loop])
        jams = plan_jams(plan.vectors, self._processor)
        grains = jams | {vector: widths.body for vector, widths in plan.vectors.items()}
        nest, inside = [loop], defined_in(loop)
        while nest[-1] not in grains and (inner := sole_inner_loop(nest[-1], self._aliasing)):
            if not inside.isdisjoint((inner.lb, inner.ub)) or is_one_tile(inner):
                break
            nest.append(inner)
        dependences = (Dependences(each, self._prover, self._aliasing) for each in nest)
        shared = list(dict.fromkeys(array for each in dependences for array in updated_together(each)))
        work = estimate_work(Builder.before(loop), loop, plan.cycles, self._prover)
        if len(nest) > 1:
            lengthen(nest, grains.get(nest[-1], 1) * (_LEAST_VECTORS_IN_PART if nest[-1] in plan.vectors else 1))
        share_out(loop, grains.get(loop, 1), work, shared)
        for vector, widths in plan.vectors.items():
            inline_math(vector)
            vectorise(vector, widths)
        for outer, factor in jams.items():
            unroll_and_jam(outer, factor)

    def _plan(self, loop: AnyLoop) -> _Plan:
        trips, own = expected_trips(loop), self._costs.own(loop)
        best = _Plan(trips * own, cycles={loop: own})
        for inner in map(self._plan, inner_loops(loop)):
            best = _Plan(best.cost + trips * inner.cost, best.vectors | inner.vectors, best.cycles | inner.cycles)
        if not isinstance(loop, kd.ParallelOp):
            return best
        if not (lanes := Lanes(loop)).possible:
            remark(loop, "each iteration has arrays of its own, or may wait for another", topic=Topic.NO_LANES)
            return best
        widths = choose_widths(loop, lanes, self._processor)
        if is_one_tile(loop):
            body = 1 << (int(trips).bit_length() - 1)
            widths = Widths(body, min(widths.tail, body), widths.masked_tail)
        overhead = _TAIL_CYCLES + _REDUCTION_CYCLES * len(loop.iter_args)
        lanes_run = trips + widths.tail / 2
        cost = lanes_run / widths.body * self._costs.in_lanes(loop, lanes, widths.body) + overhead
        is_meant = kd.LANES in loop.attributes
        if not is_meant and (cost >= best.cost or any(kd.LANES in each.attributes for each in best.vectors)):
            remark(loop, "its accesses and operations are estimated to be faster as scalars", topic=Topic.NO_LANES)
            return best
        nest = [inner for inner in loop.walk() if isinstance(inner, AnyLoop)]
        return _Plan(
            cost, {loop: widths}, {each: self._costs.own(each, lanes, widths.body) / widths.body for each in nest}
        )
