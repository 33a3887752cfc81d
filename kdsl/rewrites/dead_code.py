"""Finds and removes what no result or effect depends on."""

from xdsl.dialects import func, scf
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects import array, kd, simd
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.structure import Loop, blocks_of, carried, erase, sources, yielded
from kdsl.rewrites.watching import step

_STRUCTURE = (Loop, scf.IfOp, scf.YieldOp, scf.ConditionOp, kd.YieldOp, array.Iterating, array.ViewOp, PrimitiveOp)


def is_removable(op: Operation) -> bool:
    if isinstance(op, kd.DimOp) and isinstance(op.parent_op(), func.FuncOp):
        return False  # proofs about indices name the arguments' extents, also when no op uses them any more
    return is_arithmetic(op) or isinstance(op, kd.LoadOp | simd.Load | Allocation | array.MatmulOp)


def live_in(root: Operation) -> set[Operation | SSAValue]:
    """The ops and values that matter. A value that a loop carries only for its own sake is not among them."""
    live: set[Operation | SSAValue] = set()
    # A `while` stays even if it has no effect, since it may never end.
    pending: list[Operation | SSAValue] = [op for op in root.walk() if _has_effect(op)]
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Operation):
            if item is not root:
                pending += [*_controlling(item), item.parent_op() or root]
        else:
            pending += [*sources(item), *_twins(item)]
            pending += [use.operation for use in item.uses if _fills(use.operation)] if _is_new(item) else ()
            pending.append(item.op if isinstance(item, OpResult) else item.owner.parent_op() or root)
    return live


def _is_new(value: SSAValue) -> bool:
    return isinstance(value.owner, Allocation)


def _fills(op: Operation) -> bool:
    """Whether `op` is a store that matters only if the new array that it goes to does."""
    return isinstance(op, kd.StoreOp) and _is_new(op.array)


def _has_effect(op: Operation) -> bool:
    return not (is_removable(op) or isinstance(op, _STRUCTURE) or _fills(op))


def _controlling(op: Operation) -> list[SSAValue]:
    if isinstance(op, scf.WhileOp):
        return [yielded(op.before_region.block)[0]]
    if op.regions and not isinstance(op, Loop | scf.IfOp):
        return [*op.operands, *(value for block in blocks_of(op) for value in yielded(block))]
    return list(op.operands[:3] if isinstance(op, Loop) else op.operands)


def _twins(value: SSAValue) -> list[SSAValue]:
    """A loop's result and the block argument of the same position stay or go together."""
    op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
    if isinstance(op, Loop):
        position = value.index - isinstance(value, BlockArgument)  # type: ignore[attr-defined]
        return [op.results[position], carried(op)[position]] if position >= 0 else []
    if isinstance(op, scf.WhileOp) and value.owner is not op.before_region.block:
        return [op.results[value.index], op.after_region.block.args[value.index]]  # type: ignore[attr-defined]
    return []


@step
def erase_unused(root: Operation) -> None:
    """The quick half of the job: ops whose results have no use at all, and new arrays that are never read."""
    for new in [op.result for op in root.walk() if isinstance(op, Allocation)]:
        if all(_fills(use.operation) for use in new.uses):
            for use in list(new.uses):
                erase(use.operation)
    for op in list(root.walk(reverse=True)):
        if op.results and all(result.first_use is None for result in op.results) and is_removable(op):
            erase(op)
