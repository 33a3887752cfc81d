"""Puts into each array's type the axis, if any, whose stride is known to be 1."""

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from kdsl.analysis.memory import Allocation
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import blocks_of, passed_on, sources
from kdsl.dialects.types import ArrayType, array_type
from kdsl.interface.program import Layout
from kdsl.rewrites.watching import step


@step
def mark_unit_axes(function: func.FuncOp, layouts: Mapping[int, Layout]) -> None:
    """Arrays that meet in a variable keep a unit axis there only if they agree on it."""
    ops = list(function.walk())
    values = (value for op in ops for value in (*op.results, *(each for block in blocks_of(op) for each in block.args)))
    arrays = [value for value in values if isinstance(value.type, ArrayType)]
    declared: dict[SSAValue, int | None] = {function.args[at]: layout.unit_axis for at, layout in layouts.items()}
    axes: dict[SSAValue, set[int | None]] = {array: set() for array in arrays}  # all that it has been seen to have
    changed = True
    while changed:
        changed = False
        for array in arrays:
            if not (found := {declared.get(array)} if array in function.args else _axes(array, axes)) <= axes[array]:
                axes[array], changed = axes[array] | found, True
    for array in arrays:
        Rewriter.replace_value_with_new_type(array, array_type(array).with_unit_axis(_only(axes[array])))
    for op in ops:
        _cast_operands(op)
    function.update_function_type()


def _only(axes: set[int | None]) -> int | None:
    return next(iter(axes)) if len(axes) == 1 else None


def _axes(array: SSAValue, axes: Mapping[SSAValue, set[int | None]]) -> set[int | None]:
    op = array.owner
    if isinstance(op, Allocation):
        return {len(op.shape) - 1 if op.shape else None}
    if isinstance(op, kd.StridedOp):

        def is_unit(stride: SSAValue, base_axis: int | None) -> bool:
            query = stride.owner
            inherited = isinstance(query, kd.StrideOp) and query.array is op.array
            return integer_of(stride) == 1 or (inherited and query.axis.value.data == base_axis)  # type: ignore[union-attr]

        steps = list(enumerate(op.strides))[::-1]
        return {next((axis for axis, stride in steps if is_unit(stride, known)), None) for known in axes[op.array]}
    if inputs := sources(array):
        return set().union(*(axes[each] for each in inputs))
    return set() if isinstance(op, kd.AbsentOp) else {None}


def _cast_operands(op: Operation) -> None:
    """An array that is handed on takes the type of the value that receives it. A result has no unit axis."""
    for position, operand in enumerate(op.operands):
        if not isinstance(operand.type, ArrayType):
            continue
        if isinstance(op, func.ReturnOp):
            wanted = array_type(operand).with_unit_axis(None)
        elif receivers := passed_on(op, position):
            wanted = array_type(receivers[0])
        else:
            continue
        if wanted != operand.type:
            op.operands[position] = Builder.before(op).arithmetic(kd.ViewOp, [operand], wanted)
