"""Hands the iterations of a parallel loop to the thread pool.

A loop with reductions is cut into chunks by its sizes alone. Each chunk reduces into a result of its own, and those
are combined in order, so that the bits never depend on the threads.
"""

import functools
from collections.abc import Callable, Sequence

from xdsl.dialects import scf
from xdsl.ir import Attribute, SSAValue

from kdsl.analysis.costs import inner_loops, usual_ops
from kdsl.analysis.memory import foreign_calls_in
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import Reduction
from kdsl.dialects import kd, launch
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.structure import AnyLoop, Loop, defined_in, inner_ops
from kdsl.dialects.types import ArrayType, array_type, dtype_of
from kdsl.interface.abi import UNKNOWN_WORK
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.watching import Topic, remark

_CHUNK_CYCLES = 4096
_MOST_CHUNKS, _MOST_COPIES = 256, 64
_CYCLES_PER_COPIED_ELEMENT = 32  # of the loop's own work, for a private copy of an array to pay
_MOST_TRIPS, _MOST_WORK = 1 << 30, 1 << 32  # so that estimates cannot overflow
_SCALE = 16  # estimates are kept in fractions of a cycle


def estimate_work(b: Builder, loop: Loop, cycles: dict[AnyLoop, float], prover: Prover) -> SSAValue:
    """The cycles of the whole loop, from those of one iteration of each loop in it."""
    if foreign_calls_in(loop):  # which may take any time
        return b.constant(UNKNOWN_WORK)
    inside = defined_in(loop)

    def work(current: AnyLoop) -> SSAValue | None:
        if isinstance(current, scf.WhileOp) or (trips := most_trips(b, current, inside, prover)) is None:
            return None
        trips = b.ceil_div(b.clamp(trips, 0, _MOST_TRIPS), current.step)
        each = b.constant(max(1, round(cycles[current] * _SCALE)))
        for tasks in (op for op in usual_ops(current.body.block) if isinstance(op, launch.TasksOp)):
            if tasks.work in inside:
                return None
            each = b.add(each, b.mul(tasks.work, _SCALE))
        for inner in inner_loops(current):
            if (part := work(inner)) is None:
                return None
            each = b.add(each, part)
        return b.mul(trips, b.op("minsi", each, _MOST_WORK))

    total = work(loop)
    return b.constant(UNKNOWN_WORK) if total is None else b.op("divui", total, _SCALE)


def most_trips(b: Builder, loop: Loop, inside: set[SSAValue], prover: Prover) -> SSAValue | None:
    """A bound on its iterations that needs none of the values `inside`."""
    if inside.isdisjoint((loop.lb, loop.ub)):
        return b.trip_count(loop.lb, loop.ub)
    length = prover.form(loop.ub, modular=True) - prover.form(loop.lb, modular=True)
    most = prover.bound(length, lambda atom: atom not in inside, lower=False)
    return None if most is None else evaluate(b, most, {})


def share_out(loop: kd.ParallelOp, grain: Operand, work: SSAValue, shared: Sequence[SSAValue]) -> None:
    """Move `loop` into a task, over multiples of `grain` iterations. `shared` are the arrays that it reduces into."""
    how = ", in chunks whose results are combined in order" if loop.iter_args or shared else ""
    remark(loop, "threaded, if it has enough work{}", how, topic=Topic.THREADS)
    for array in shared:
        remark(loop, "each chunk gets a copy of {}; if that is large beside the work, there is one chunk", array)
    b, lower, upper = Builder.after(loop), loop.lb, loop.ub
    units = b.ceil_div(b.trip_count(lower, upper), grain)

    def run(first: SSAValue, last: SSAValue, size: Operand, initial: Values = ()) -> Values:
        stop = b.op("minsi", b.mul(last, size), b.trip_count(lower, upper))
        loop.set_operands([b.add(lower, b.mul(first, size)), b.add(lower, stop), loop.step, *initial])
        b.insert(loop)
        return loop.results

    def tasks(count: SSAValue, body: Callable[[SSAValue, SSAValue], object]) -> None:
        b.create(launch.TasksOp, [count, work], (), [b.apart(("first", "last"), body)])

    if not loop.iter_args and not shared:
        return tasks(units, lambda first, last: run(first, last, grain))
    uses = [list(result.uses) for result in loop.results]
    combiners, initial = Combiner.of(loop), list(loop.iter_args)
    size = b.mul(b.ceil_div(b.op("maxsi", units, 1), _chunk_count(b, units, work, shared)), grain)
    chunks = b.ceil_div(b.trip_count(lower, upper), size)
    partials = [_allocate(b, value.type, [chunks]) for value in initial]
    copies = [_PrivateCopies(b, loop, array, chunks) for array in shared]

    def run_chunk(chunk: SSAValue) -> None:
        for private in copies:
            private.enter(chunk)
        results = run(chunk, b.add(chunk, 1), size, [each.start(b) for each in combiners])
        for value, array in zip(results, partials, strict=True):
            b.store(value, array, [chunk])

    def gather(chunk: SSAValue, totals: Values) -> Values:
        parts = zip(combiners, totals, partials, strict=True)
        return [each.combine(b, total, b.load(array, [chunk])) for each, total, array in parts]

    tasks(chunks, lambda first, last: b.each(first, last, run_chunk))
    totals = b.loop(0, chunks, initial, gather, name="chunk")
    b.last.attributes.update({key: mark for key, mark in loop.attributes.items() if key == kd.ACCURATE})
    for private in copies:
        private.merge()
    for total, users in zip(totals, uses, strict=True):
        for use in users:
            use.operation.operands[use.index] = total


def _chunk_count(b: Builder, units: SSAValue, work: SSAValue, shared: Sequence[SSAValue]) -> SSAValue:
    work = b.select(b.op("eq", work, UNKNOWN_WORK), b.mul(b.op("minsi", units, _MOST_TRIPS), 256), work)
    count = b.op("minsi", b.op("divui", work, _CHUNK_CYCLES), _MOST_COPIES if shared else _MOST_CHUNKS)
    for array in shared:
        size = functools.reduce(b.mul, b.shape(array), b.constant(_CYCLES_PER_COPIED_ELEMENT))
        count = b.op("minsi", count, b.op("divui", work, size))
    # A power of two divides evenly among most numbers of threads.
    return b.op("shli", 1, b.sub(63, b.op("ctlz", b.op("maxsi", count, 1))))


def _allocate(b: Builder, scalar: Attribute, shape: Values) -> SSAValue:
    return b.create(kd.AllocOp, shape, [ArrayType.of(dtype_of(scalar), len(shape), len(shape) - 1)]).result


class _PrivateCopies:
    """The first chunk updates the array itself, and each later one a copy of its own."""

    def __init__(self, b: Builder, loop: Loop, array: SSAValue, chunks: SSAValue) -> None:
        self._b, self._array, self._count = b, array, b.sub(b.op("maxsi", chunks, 1), 1)
        self._updates = [op for op in inner_ops(loop) if isinstance(op, kd.UpdateOp) and op.array is array]
        self._reduction, type = Reduction(self._updates[0].combiner.data), array_type(array)
        self.copies = b.create(
            kd.AllocOp, [self._count, *b.shape(array)], [ArrayType.of(type.dtype, type.rank + 1, type.rank)]
        ).result
        if self._reduction.identity is None:  # before any chunk changes the array
            b.each(
                0,
                self._count,
                lambda copy: self._each_element(lambda at: b.store(b.load(array, at), self.copies, [copy, *at])),
            )

    def _each_element(self, action: Callable[[list[SSAValue]], object], at: Sequence[SSAValue] = ()) -> None:
        if len(at) == array_type(self._array).index_count:
            action(list(at))
        else:
            self._b.each(0, self._b.dim(self._array, len(at)), lambda index: self._each_element(action, [*at, index]))

    def enter(self, chunk: SSAValue) -> None:
        b, type, identity = self._b, array_type(self._array), self._reduction.identity
        common = type if type.unit_axis == type.rank - 1 else type.with_unit_axis(None)

        def private() -> Values:
            copy = b.arithmetic(kd.ViewOp, [self.copies, b.sub(chunk, 1)], common)
            if identity is not None:
                self._each_element(lambda at: b.store(b.constant(identity, type.scalar), copy, at))
            return [copy]

        (target,) = b.if_(b.op("sgt", chunk, 0), private, lambda: [b.arithmetic(kd.ViewOp, [self._array], common)])
        for update in self._updates:
            update.operands[1] = target

    def merge(self) -> None:
        b, array = self._b, self._array

        def add(copy: SSAValue, at: list[SSAValue]) -> None:
            b.store(b.op(self._reduction.combiner, b.load(array, at), b.load(self.copies, [copy, *at])), array, at)

        b.each(0, self._count, lambda copy: self._each_element(lambda at: add(copy, at)))
