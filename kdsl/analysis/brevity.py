"""Finds how small a call's arrays must be for the kernel to be surely over in a few microseconds."""

import math

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation

from kdsl.analysis.costs import op_cost
from kdsl.analysis.intervals import Intervals
from kdsl.analysis.memory import Allocation
from kdsl.dialects import kd
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import Access, Failing, Loop, blocks_of
from kdsl.interface.program import NEVER_BRIEF
from kdsl.interface.signature import MAX_EXTENT

_BRIEF_CYCLES = 20_000  # of scalar code
_EXTENTS = (4, 16, 128, 1024, MAX_EXTENT)
# Any other op, such as a `while` or a `print`, may take any time.
_BOUNDED = (Access, Failing, Allocation, kd.FreeOp, scf.IfOp, scf.YieldOp, kd.YieldOp, func.ReturnOp)


def brief_extent(kernel: func.FuncOp) -> int:
    """A call is brief if no axis of any array is longer than this. The kernel is at `loops`."""
    found = NEVER_BRIEF
    for extent in _EXTENTS:
        if _most_cycles(kernel.body.block, Intervals(), extent) > _BRIEF_CYCLES:
            break
        found = extent
    return found


def _most_cycles(block: Block, intervals: Intervals, extent: int) -> float:
    total = 0.0
    for op in block.ops:
        if not (is_arithmetic(op) or isinstance(op, (Loop, _BOUNDED))) or total > _BRIEF_CYCLES:
            return math.inf
        if (most := _longest(op, intervals, extent)) is not None:
            intervals.assume(op.results[0], (0, most))
        inside = sum(_most_cycles(inner, intervals, extent) for inner in blocks_of(op))
        if isinstance(op, Loop):
            inside = (inside + 1) * max(1, intervals.of(op.ub)[1] - intervals.of(op.lb)[0])
        total += op_cost(op) + inside
    return total


def _longest(op: Operation, intervals: Intervals, extent: int) -> int | None:
    """A bound on a result that is an extent."""
    if isinstance(op, kd.DimOp):
        return extent if isinstance(op.operands[0].owner, Block) and _is_outermost(op.operands[0].owner) else None
    if isinstance(op, (kd.ExtentOp, kd.MeetOp)):
        return max(0, *(intervals.of(operand)[1] for operand in op.operands))
    return max(0, intervals.of(op.rhs)[1]) if isinstance(op, kd.BoundOp) else None


def _is_outermost(block: Block) -> bool:
    return isinstance(block.parent_op(), func.FuncOp)
