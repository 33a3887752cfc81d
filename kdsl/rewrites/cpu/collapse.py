"""Fuses a parallel loop with the one directly inside it, so that there are more iterations to hand out."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing, written_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import body_ops, carried, counter, defined_in, terminator, yielded
from kdsl.rewrites.watching import Topic, remark

_ENOUGH = 64  # iterations, to keep many threads busy


def sole_inner_loop(loop: kd.ParallelOp, aliasing: Aliasing) -> kd.ParallelOp | None:
    """The parallel loop that ends the body, if it is rectangular and what precedes it can be repeated."""
    *before, inner = body_ops(loop.body.block) or [terminator(loop.body.block)]
    if not isinstance(inner, kd.ParallelOp) or not defined_in(loop).isdisjoint((inner.lb, inner.ub)):
        return None
    if tuple(inner.iter_args) != tuple(carried(loop)) or tuple(inner.results) != yielded(loop.body.block):
        return None
    written = written_in(inner)

    def repeats(op: Operation) -> bool:
        if isinstance(op, kd.LoadOp):
            return not aliasing.overlaps_any(op.array, written)
        return is_arithmetic(op)

    return inner if all(map(repeats, before)) else None


def lengthen(nest: Sequence[kd.ParallelOp], grain: int) -> None:
    """Give the first loop of a perfect nest enough iterations to share out, by cutting the others into parts.

    for i in 0..n: for j in 0..m  ->  for k in 0..n*parts: i, p = divmod(k, parts); for j in part p of 0..m
    `parts` is 1 where `n` is large already. The last loop is cut at multiples of `grain`.
    """
    for loop in nest[1:]:
        remark(loop, "threaded too, if {} has few iterations", nest[0], topic=Topic.THREADS)
    b = Builder.before(nest[0])
    counts = [b.trip_count(loop.lb, loop.ub) for loop in nest]
    wanted = [b.constant(_ENOUGH)]
    for count in counts[:-1]:
        wanted.append(b.ceil_div(wanted[-1], b.clamp(count, 1, _ENOUGH)))
    length = counts[-1]
    for level in reversed(range(len(nest) - 1)):
        outer, inner, unit = nest[level], nest[level + 1], grain if level == len(nest) - 2 else 1
        size = b.mul(b.op("maxsi", b.ceil_div(b.ceil_div(length, unit), wanted[level + 1]), 1), unit)
        parts = b.op("maxsi", b.ceil_div(length, size), 1)
        _cut(outer, inner, parts, size, length)
        length = b.mul(counts[level], parts)
        outer.set_operands([b.constant(0), length, *outer.operands[2:]])


def _cut(outer: kd.ParallelOp, inner: kd.ParallelOp, parts: SSAValue, size: SSAValue, length: SSAValue) -> None:
    index, body = counter(outer), outer.body.block
    uses, b = list(index.uses), Builder(body, before=body.first_op)
    b.location = outer.location
    (row,) = b.if_(b.op("eq", parts, 1), lambda: [index], lambda: [b.op("divui", index, parts)])
    original, start = b.add(outer.lb, row), b.mul(b.sub(index, b.mul(row, parts)), size)
    for use in uses:
        use.operation.operands[use.index] = original
    stop = b.op("minsi", b.add(start, size), length)
    inner.set_operands([b.add(inner.lb, start), b.add(inner.lb, stop), *inner.operands[2:]])
