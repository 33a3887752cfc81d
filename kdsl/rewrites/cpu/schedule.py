"""Chooses, for each loop nest, which loop goes to threads, which becomes lanes, and which is jammed."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.dialects import func, scf
from xdsl.ir import Block, SSAValue

from kdsl.analysis.costs import Costs, expected_trips, inner_loops, is_contiguous
from kdsl.analysis.dependences import Dependences
from kdsl.analysis.lanes import Lanes, is_in_lanes
from kdsl.analysis.memory import Aliasing, accesses_in, is_opaque, written_in
from kdsl.analysis.promises import updated_together
from kdsl.analysis.prover import Prover
from kdsl.analysis.rows import Rows
from kdsl.analysis.widths import Widths, choose_widths
from kdsl.dialects import kd, launch, simd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import AnyLoop, Failing, Loop, blocks_of, defined_in, inner_ops, loops_in
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.collapse import lengthen, sole_inner_loop
from kdsl.rewrites.cpu.jam import is_one_tile, plan_jams, unroll_and_jam
from kdsl.rewrites.cpu.records import is_search, skip_idle_iterations
from kdsl.rewrites.cpu.streaming import Streams, plan_streams
from kdsl.rewrites.cpu.tasks import estimate_work, share_out
from kdsl.rewrites.cpu.vectorise import vectorise
from kdsl.rewrites.floats import inline_math
from kdsl.rewrites.watching import Topic, remark, step

_TAIL_CYCLES, _REDUCTION_CYCLES = 12.0, 10.0
_CROWDING = 2  # of the caches, where each lane has arrays of its own
_LEAST_VECTORS_IN_PART = 64
_MOST_PRIVATE = 1 << 13  # elements in an array of which each lane is to have its own
_LONGEST_WALK, _LONGEST_REPEATED_WALK = 200, 128
_MOST_IN_ORDER = 100  # ops, as each pair of accesses is compared


@dataclass
class _Plan:
    cost: float
    vectors: dict[Loop, Widths] = field(default_factory=dict)
    cycles: dict[AnyLoop, float] = field(default_factory=dict)  # of one iteration, without the loops inside
    serial: list[scf.ForOp] = field(default_factory=list)  # searches for a record
    fallbacks: dict[Loop, "_Plan"] = field(default_factory=dict)  # for the sizes that a loop's lanes do not suit


@step
def schedule_for_cpu(function: func.FuncOp, prover: Prover, processor: Processor) -> None:
    scheduler = _Scheduler(function, prover, processor)
    for loop in list(_outermost(function.body.block)):
        scheduler.schedule(loop)


def _outermost(block: Block) -> Iterator[Loop]:
    """The parallel loops that are in no other, and the innermost loops outside those."""
    for op in block.ops:
        if kd.BORDER in op.attributes or isinstance(op, launch.TasksOp):  # a contraction's tasks are finished
            continue
        if isinstance(op, kd.ParallelOp) or (isinstance(op, scf.ForOp) and not loops_in(op)):
            yield op
        else:
            for inner in blocks_of(op):
                yield from _outermost(inner)


class _Scheduler:
    def __init__(self, function: func.FuncOp, prover: Prover, processor: Processor) -> None:
        self._prover, self._processor = prover, processor
        self._aliasing, self._costs = Aliasing(function), Costs(processor, prover)
        self._rows: dict[Loop, Rows] = {}
        self._along_rows: set[Loop] = set()  # the innermost loops that gain from vectors, with no shuffles

    def schedule(self, loop: Loop) -> None:
        plan = self._plan(loop)
        jams: dict[kd.ParallelOp, int] = {}
        streams: dict[Loop, Streams | None] = {}
        if isinstance(loop, kd.ParallelOp) and not (is_one_tile(loop) and loop in plan.vectors):
            jams = plan_jams(plan.vectors, self._processor)
            work = estimate_work(Builder.before(loop), loop, plan.cycles, self._prover)
            streams = {
                each: plan_streams(loop, each, plan.cycles[each], work, self._aliasing, self._processor)
                for each in plan.vectors
            }
            self._share_out(loop, plan, jams, work)
        if conditions := [each.is_worth for each in streams.values() if each]:
            b = Builder.after(loop)
            b.if_(b.any(conditions), lambda: b.create(simd.FenceOp).results)
        self._vectorise(plan, streams)
        for outer, factor in jams.items():
            unroll_and_jam(outer, factor)

    def _vectorise(self, plan: _Plan, streams: Mapping[Loop, Streams | None]) -> None:
        for loop, widths in plan.vectors.items():
            inline_math(loop)
            suits = self._suits(Builder.before(loop), loop) if loop in plan.fallbacks else None
            vectorise(loop, widths, self._rows[loop], self._processor, streams.get(loop), suits)
            if loop in plan.fallbacks and loop.parent is not None:
                self._vectorise(plan.fallbacks[loop], {})
        for search in plan.serial:
            skip_idle_iterations(search, self._processor)

    def _suits(self, b: Builder, loop: Loop) -> SSAValue:
        """Whether the arrays of each lane are small, and the rows that could have lanes of their own are short."""
        tests = [b.op("sle", b.trip_count(each.lb, each.ub), most) for each, most in self._long_walks(loop).items()]
        for op in self._rows[loop].lanes.allocations:
            size = functools.reduce(lambda x, y: b.op("minsi", b.mul(x, y), _MOST_PRIVATE + 1), op.shape, b.constant(1))
            tests.append(b.op("sle", size, _MOST_PRIVATE))
        return b.all(tests)

    def _long_walks(self, loop: Loop) -> dict[Loop, int]:
        """The loops along rows that do better by themselves beyond some length."""
        inside, found = defined_in(loop), {}
        for walk in self._rows[loop].walks.values() if kd.LANES not in loop.attributes else ():
            along = walk.along
            if inside.isdisjoint((along.lb, along.ub)) and integer_of(along.ub) is None and along in self._along_rows:
                found[along] = _LONGEST_REPEATED_WALK if walk.repeats else _LONGEST_WALK
        return found

    def _share_out(self, loop: kd.ParallelOp, plan: _Plan, jams: dict[kd.ParallelOp, int], work: SSAValue) -> None:
        grains = jams | {vector: widths.body for vector, widths in plan.vectors.items()}
        nest, inside = [loop], defined_in(loop)
        while nest[-1] not in grains and (inner := sole_inner_loop(nest[-1], self._aliasing)):
            if not inside.isdisjoint((inner.lb, inner.ub)) or is_one_tile(inner):
                break
            nest.append(inner)
        dependences = (Dependences(each, self._prover, self._aliasing) for each in nest)
        shared = list(dict.fromkeys(array for each in dependences for array in updated_together(each)))
        if len(nest) > 1:
            lengthen(nest, grains.get(nest[-1], 1) * (_LEAST_VECTORS_IN_PART if nest[-1] in plan.vectors else 1))
        b, grain = Builder.before(loop), grains.get(loop, 1)
        share_out(loop, b.select(self._suits(b, loop), grain, 1) if loop in plan.fallbacks else grain, work, shared)

    def _allows_lanes(self, loop: scf.ForOp) -> bool:
        """Of a serial loop, whose dependences may all run forwards, as in `a[i] = a[i + 1]`."""
        ops = list(inner_ops(loop))
        if any(isinstance(op, AnyLoop | Failing | kd.UpdateOp | kd.Atomic) for op in ops) or len(ops) > _MOST_IN_ORDER:
            return False
        if loop.iter_args or kd.SERIAL in loop.attributes or kd.SCHEDULED in loop.attributes:
            return False
        # Dependences show neither what a call touches, nor that a rare branch runs after its other arm.
        if any(is_opaque(op) or (kd.RARELY in op.attributes and written_in(op)) for op in ops):
            return False
        lanes, written = Lanes(loop), written_in(loop)
        if not lanes.possible or not written:
            return False
        changing = (op for op in accesses_in(loop) if self._aliasing.overlaps_any(op.array, written))
        return (
            all(is_contiguous(op, lanes) for op in changing)
            and Dependences(loop, self._prover, self._aliasing).allows_lanes()
        )

    def _plan(self, loop: AnyLoop) -> _Plan:
        trips, own = expected_trips(loop), self._costs.own(loop)
        best = _Plan(trips * own, cycles={loop: own})
        for inner in map(self._plan, inner_loops(loop)):
            best = _Plan(
                best.cost + trips * inner.cost,
                best.vectors | inner.vectors,
                best.cycles | inner.cycles,
                best.serial + inner.serial,
                best.fallbacks | inner.fallbacks,
            )
        if isinstance(loop, scf.WhileOp) or any(map(is_in_lanes, loop.body.block.ops)) or integer_of(loop.step) != 1:
            return best
        if isinstance(loop, scf.ForOp) and not self._allows_lanes(loop):
            if inner_loops(loop) or not is_search(loop):
                return best
            self._along_rows.add(loop)
            return _Plan(best.cost, cycles=best.cycles, serial=[loop])
        if not (lanes := Lanes(loop)).possible:
            remark(
                loop,
                "its iterations choose between arrays, make some of different sizes, or may wait",
                topic=Topic.NO_LANES,
            )
            return best
        rows = self._rows[loop] = Rows(loop, lanes, self._prover, self._aliasing)
        widths = choose_widths(loop, rows, self._processor)
        if is_one_tile(loop):
            body = 1 << (int(trips).bit_length() - 1)
            widths = Widths(body, min(widths.tail, body), widths.masked_tail)
        overhead = _TAIL_CYCLES + _REDUCTION_CYCLES * len(loop.iter_args)
        lanes_run = trips + widths.tail / 2
        costs = Costs(self._processor, self._prover, rows, widths.body)
        cost = lanes_run / widths.body * costs.whole(loop) + overhead
        cost *= _CROWDING if lanes.allocations else 1
        is_meant = kd.LANES in loop.attributes
        if not is_meant and (cost >= best.cost or any(kd.LANES in each.attributes for each in best.vectors)):
            remark(loop, "its accesses and operations are estimated to be faster as scalars", topic=Topic.NO_LANES)
            return best
        nest = [inner for inner in loop.walk() if isinstance(inner, AnyLoop)]
        if len(nest) == 1 and all(
            lanes.is_uniform(op.array, *op.indices) or is_contiguous(op, lanes) for op in accesses_in(loop)
        ):
            self._along_rows.add(loop)
        for op in lanes.allocations:
            remark(
                loop,
                "each lane has its own {}, unless that has over {} elements",
                op.result,
                _MOST_PRIVATE,
                topic=Topic.IN_LANES,
            )
        for along, most in (walks := self._long_walks(loop)).items():
            remark(loop, "or the lanes go to {}, if that has over {} iterations", along, most, topic=Topic.IN_LANES)
        fallbacks = {loop: best} if lanes.allocations or walks else {}
        return _Plan(cost, {loop: widths}, {each: costs.own(each) / widths.body for each in nest}, [], fallbacks)
