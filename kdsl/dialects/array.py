"""The `array` dialect: whole-array operations, which exist only at `traced`.

Their results are ordinary arrays, which `kd.load` and `kd.store` reach. Each op takes effect where it stands.
"""

from xdsl.dialects.builtin import i64
from xdsl.ir import Dialect
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import MemoryReadEffect, Pure, RecursiveMemoryEffect

from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType


@irdl_op_definition
class ComputeOp(IRDLOperation):
    """New arrays. For each index the body yields an element of each, a complex one as its two parts."""

    name = "array.compute"
    shape = var_operand_def(i64)
    arrays = var_result_def(ArrayType)
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())
    print, parse = syntax("({body.args}) in ({shape}){types} {body}")


@irdl_op_definition
class ReduceOp(IRDLOperation):
    """Combines, in any order, the scalars that the body yields for each index.

    `combiner` takes two sets of them. It is associative and commutative, and `initial` is its identity.
    """

    name = "array.reduce"
    shape = var_operand_def(i64)
    initial = var_operand_def()
    totals = var_result_def()
    body = region_def("single_block")
    combiner = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(),)
    traits = traits_def(RecursiveMemoryEffect())
    print, parse = syntax("({body.args}) in ({shape}) from ({initial}){types} {body} by ({combiner.args}) {combiner}")


@irdl_op_definition
class EachOp(IRDLOperation):
    """Runs its body for each index. No run touches an element that another writes, unless arguments overlap."""

    name = "array.each"
    shape = var_operand_def(i64)
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())
    print, parse = syntax("({body.args}) in ({shape}) {body}")


@irdl_op_definition
class MatmulOp(IRDLOperation):
    """NumPy's `@`, in the result's dtype, of real arrays that have the same batch axes or none."""

    name = "array.matmul"
    lhs = operand_def(ArrayType)
    rhs = operand_def(ArrayType)
    shape = var_operand_def(i64)
    result = result_def(ArrayType)

    traits = traits_def(MemoryReadEffect())
    print, parse = syntax("{lhs}, {rhs} shape({shape}){types}")


@irdl_op_definition
class ViewOp(IRDLOperation):
    """Other indices for the same memory. The body yields those of `array`, as affine functions of the view's."""

    name = "array.view"
    array = operand_def(ArrayType)
    shape = var_operand_def(i64)
    result = result_def(ArrayType)
    body = region_def("single_block")

    traits = traits_def(Pure())
    print, parse = syntax("({body.args}) in ({shape}) of {array}{types} {body}")


Iterating = ComputeOp | ReduceOp | EachOp
ARRAY = Dialect("array", [ComputeOp, ReduceOp, EachOp, MatmulOp, ViewOp])
_COUNTERS = "ijklmn"


def counter_name(op: Iterating | ViewOp, axis: int) -> str:
    return op.body.block.args[axis].name_hint or ("r" if isinstance(op, ReduceOp) else _COUNTERS[axis % len(_COUNTERS)])
