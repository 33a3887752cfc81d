"""Puts a `kd.poll` in each host loop that may run for long, so that Ctrl-C can end it."""

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.intervals import Intervals
from kdsl.dialects import kd, launch, simd
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import Access, AnyLoop, Loop, blocks_of, counter, inner_ops, terminator
from kdsl.dialects.types import lanes_of
from kdsl.rewrites.watching import step

_SHORT = 4096  # iterations


@step
def insert_polls(op: Operation, *, nested: bool = False) -> None:
    if isinstance(op, launch.GridOp) or kd.RARELY in op.attributes:
        return
    if isinstance(op, scf.WhileOp) or (isinstance(op, Loop) and not _is_brief(op, nested)):
        Builder.before(terminator(blocks_of(op)[-1])).create(kd.PollOp)
    nested = isinstance(op, AnyLoop) or (nested and not isinstance(op, launch.TasksOp))
    for block in blocks_of(op):
        for inner in block.ops:
            if inner.regions:
                insert_polls(inner, nested=nested)


def _is_brief(loop: Loop, nested: bool) -> bool:
    """One pass along an array's axis counts as brief where a loop around it polls, and a test would cost the most."""
    innermost = not any(isinstance(op, AnyLoop) for op in inner_ops(loop))
    intervals = Intervals()
    if innermost and intervals.of(loop.ub)[1] - intervals.of(loop.lb)[0] <= _SHORT:
        return True
    hot = innermost or any(lanes_of(value.type) for value in loop.iter_args)
    return hot and (nested or kd.BORDER in loop.attributes) and _is_index(counter(loop))


def _is_index(value: SSAValue, depth: int = 4) -> bool:
    """Whether `value`, moved or scaled, indexes an array. If so, it cannot go far."""
    for use in value.uses:
        op = use.operation
        if isinstance(op, Access | simd.Load | simd.Store | kd.IndexOp):
            if use.index or isinstance(op, kd.IndexOp):  # the first operand of a store is its value
                return True
        elif depth and op.name in ("arith.addi", "arith.subi", "arith.muli") and _is_index(op.results[0], depth - 1):
            return True
    return False
