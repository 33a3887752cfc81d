"""The `tile` dialect: tensor cores, and the copies that feed them. All of it needs `sm_80`.

A warp is 32 consecutive threads of a block. Below, a thread's place in its warp is `4 * group + member`.
"""

from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, VectorType, f32, i1, i32, i64
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import (
    AttrSizedOperandSegments,
    BaseAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.utils.exceptions import VerifyException

from kdsl.dialects.device import WarpOp
from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType, array_type, with_lanes

LEAST_CAPABILITY = 80
SUM_TYPES: dict[tuple[str, str], Attribute] = {
    ("f16", "f16"): f32,
    ("bf16", "bf16"): f32,
    **{(left, right): i32 for left in ("s8", "u8") for right in ("s8", "u8")},
}
"""The types that tensor cores multiply, as PTX names them, and the type in which they add the products."""


@irdl_op_definition
class MmaOp(WarpOp):
    """`mma.sync`: a whole warp adds the product of a 16 x K and a K x 8 matrix to `sums`. K elements are 32 bytes.

    `factors` are four registers of the left matrix and two of the right, as the PTX ISA spreads them over the warp.
    A thread's sums are columns `2 * member` and the next of row `group`, then the same of row `group + 8`.
    """

    name = "tile.mma"
    T: ClassVar = VarConstraint("T", BaseAttr(VectorType))
    sums = operand_def(T)
    factors = var_operand_def(i32)
    left = prop_def(StringAttr)
    right = prop_def(StringAttr)
    result = result_def(T)

    print, parse = syntax("{left} by {right} ({factors}) onto {sums}{types}")

    def verify_(self) -> None:
        type = SUM_TYPES.get((self.left.data, self.right.data))
        if type is None or len(self.factors) != 6 or self.result.type != with_lanes(type, 4):
            raise VerifyException("tile.mma takes six registers, and four f32 sums of halves or i32 sums of bytes")


@irdl_op_definition
class LoadMatricesOp(WarpOp):
    """`ldmatrix.x4`: a whole warp reads four matrices of 8 x 8 16-bit words from a shared array. Each row is aligned.

    Thread `8 * m + r` says where row `r` of matrix `m` starts. Result `m` holds words `2 * member` and the next of
    row `group` of that matrix, or of its transpose if `transposed` is 1.
    """

    name = "tile.load_matrices"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)
    transposed = prop_def(IntegerAttr[I64])
    registers = var_result_def(i32)

    print, parse = syntax("{array}[{indices}] transposed {transposed}{types}")

    def verify_(self) -> None:
        if len(self.indices) != array_type(self.array).rank or len(self.registers) != 4:
            raise VerifyException("tile.load_matrices takes an index for each axis, and gives four registers")


@irdl_op_definition
class CopyAsyncOp(IRDLOperation):
    """`cp.async`: starts to copy 16 aligned bytes from a global array to a shared one.

    Unless `present` holds it writes zeros and reads nothing, so the source's indices may then be out of range.
    """

    name = "tile.copy_async"
    source = operand_def(ArrayType)
    source_indices = var_operand_def(i64)
    target = operand_def(ArrayType)
    target_indices = var_operand_def(i64)
    present = operand_def(i1)

    irdl_options = (AttrSizedOperandSegments(),)
    print, parse = syntax("{source}[{source_indices}] to {target}[{target_indices}] if {present}")

    def verify_(self) -> None:
        ranks = array_type(self.source).rank, array_type(self.target).rank
        if ranks != (len(self.source_indices), len(self.target_indices)):
            raise VerifyException("tile.copy_async takes an index for each axis of both arrays")


@irdl_op_definition
class CommitCopiesOp(IRDLOperation):
    """Makes one group of the copies that this thread has started since its last group, even if there are none."""

    name = "tile.commit_copies"

    assembly_format = "attr-dict"


@irdl_op_definition
class WaitCopiesOp(IRDLOperation):
    """Waits for all of this thread's groups but the latest `pending`. Other threads see them after a barrier."""

    name = "tile.wait_copies"
    pending = prop_def(IntegerAttr[I64])

    assembly_format = "$pending attr-dict"


TILE = Dialect("tile", [MmaOp, LoadMatricesOp, CopyAsyncOp, CommitCopiesOp, WaitCopiesOp])
