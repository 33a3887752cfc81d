"""The two ops of the `kd` dialect that only give a name to some code. The next lowering inlines them."""

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import RecursiveMemoryEffect

from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType

ORIGINS = "kd.origins"
"""An attribute of a `kd.primitive`: which results are the origin of the array before them, as it may not be new."""


class Labelled(IRDLOperation):
    """Its body runs once, where the op stands, and yields its results."""

    label = prop_def(StringAttr)
    outputs = var_result_def()
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())


@irdl_op_definition
class PrimitiveOp(Labelled):
    """A call of a `@kdsl.primitive`. Its body uses the arguments directly, and `dtypes` names theirs."""

    name = "kd.primitive"
    arguments = var_operand_def()
    dtypes = prop_def(StringAttr)

    print, parse = syntax("{label}({arguments}) {dtypes}{types} {body}")


@irdl_op_definition
class RegionOp(Labelled):
    """Code under a label and any attributes, for a pass to find. It is where the arrays in `produced` are filled."""

    name = "kd.region"
    produced = var_operand_def(ArrayType)

    print, parse = syntax("{label}({produced}){types} {body}")
