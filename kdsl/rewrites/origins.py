"""Keeps the origin of each returned array true, which tells the caller who owns its memory."""

from xdsl.dialects import func
from xdsl.ir import BlockArgument, OpResult, SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects import array, kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.regions import Labelled
from kdsl.dialects.structure import terminator, yielded
from kdsl.dialects.types import ArrayType
from kdsl.interface.signature import NEW_ARRAY
from kdsl.rewrites.watching import step


@step
def correct_origins(kernel: func.FuncOp) -> None:
    """A user's rewrite may have put an argument in the place of a new array, or the reverse."""
    end = terminator(kernel.body.block)
    for position, value in enumerate(list(end.operands)):
        if isinstance(value.type, ArrayType) and (origin := _origin(value, kernel)) is not None:
            end.operands[position + 1] = Builder.before(end).constant(origin)


def _origin(value: SSAValue, kernel: func.FuncOp) -> int | None:
    """None where it depends on the run."""
    op = value.owner
    if isinstance(value, BlockArgument) and op is kernel.body.block:
        return 2 * value.index
    if isinstance(value, OpResult) and isinstance(op, Labelled):
        return _origin(yielded(op.body.block)[value.index], kernel)
    if isinstance(op, array.ViewOp | kd.ViewOp | kd.StridedOp):
        return None if (whole := _origin(op.array, kernel)) is None else whole | 1
    return 2 * NEW_ARRAY if isinstance(op, Allocation | array.ComputeOp | array.MatmulOp) else None
