"""The `sim` dialect: what the simulator is told about the source's parallel loops. No GPU ever gets it."""

from xdsl.dialects.builtin import I64, IntegerAttr, i64
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    var_operand_def,
)

from kdsl.dialects.types import ArrayType


@irdl_op_definition
class ClaimOp(IRDLOperation):
    """An iteration of a parallel loop is about to access an element, in the way that `touch` numbers.

    `counters` are those of the loops around that one, and last its own. The op says all that matters, so it may run
    on any thread, at any time in its launch, and more than once.
    """

    name = "sim.claim"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)
    counters = var_operand_def(i64)
    stored = opt_operand_def()
    touch = prop_def(IntegerAttr[I64])
    loop = prop_def(IntegerAttr[I64])  # a number of its own
    loop_location = prop_def(Attribute)

    irdl_options = (AttrSizedOperandSegments(),)


SIM = Dialect("sim", [ClaimOp])
