"""Which of a kernel's arrays hold nothing that it needs, so that a GPU can do without their old values."""

from xdsl.dialects import func
from xdsl.ir import BlockArgument, Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, Loop, enclosing, loop_counted_by
from kdsl.dialects.types import ArrayType, array_type
from kdsl.interface.program import Axis


def unread_arrays(function: func.FuncOp) -> dict[int, tuple[Axis, ...]]:
    """As `Program.unread`."""
    users: dict[SSAValue, list[Operation]] = {each: [] for each in function.args if isinstance(each.type, ArrayType)}
    for op in function.walk():
        for operand in () if isinstance(op, kd.AxisQuery) else op.operands:
            if operand in users:
                users[operand].append(op)
    unread = {}
    for position, array in enumerate(function.args):
        if users.get(array) == []:
            unread[position] = tuple((position, axis) for axis in range(array_type(array).rank))
        elif array in users and (axes := _filled_first(function, users[array])) is not None:
            unread[position] = axes
    return unread


def _filled_first(function: func.FuncOp, users: list[Operation]) -> tuple[Axis, ...] | None:
    """The bounds of a nest that stores to each index, before anything else touches the element there."""
    store, *later = users
    if not isinstance(store, kd.StoreOp):
        return None
    loops, nest = [_loop_over(index) for index in store.indices], list(enclosing(store))[: len(store.indices)]
    outermost = [store, *nest][-1]
    if set(loops) != set(nest) or len(loops) != len(nest) or outermost.parent_op() is not function:
        return None
    inside = (op for op in later if outermost.is_ancestor(op))
    if not all(isinstance(op, Access) and tuple(op.indices) == tuple(store.indices) for op in inside):
        return None
    axes = [axis for loop in loops if loop and (axis := _whole_axis(function, loop))]
    return tuple(axes) if len(axes) == len(loops) == array_type(store.array).rank else None


def _loop_over(index: SSAValue) -> Loop | None:
    return loop_counted_by(index.owner.index if isinstance(index.owner, kd.IndexOp) else index)


def _whole_axis(function: func.FuncOp, loop: Loop) -> Axis | None:
    bound = loop.ub.owner
    if (integer_of(loop.lb), integer_of(loop.step)) != (0, 1) or not isinstance(bound, kd.DimOp):
        return None
    array = bound.array
    is_argument = isinstance(array, BlockArgument) and array.block is function.body.block
    return (function.args.index(array), bound.axis.value.data) if is_argument else None
