"""The `device` dialect: how the threads of a GPU block work together, and what only a GPU's memory can do."""

from xdsl.dialects.builtin import StringAttr, VectorType, i32, i64
from xdsl.ir import Dialect, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, result_def, traits_def, var_operand_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from kdsl.dialects.kd import verify_access
from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType, bit_width, lanes_of

WARP_SIZE = 32
VECTOR_BYTES = 16
ROLLED = "device.rolled"
"""An attribute of a loop that has as many copies of its body as are worth their registers."""
UNROLLED = "device.unrolled"
"""An attribute of a loop of constant length that must be written out, as it chooses among registers."""


@irdl_op_definition
class SharedOp(IRDLOperation):
    """An uninitialised array in C order, `offset` bytes into the block's shared memory."""

    name = "device.shared"
    offset = operand_def(i64)
    shape = var_operand_def(i64)
    result = result_def(ArrayType)

    print, parse = syntax("({shape}) at {offset}{types}")


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """Every thread of the block comes here before any goes on, and then sees what the others wrote."""

    name = "device.barrier"

    assembly_format = "attr-dict"


@irdl_op_definition
class BlockRollCallOp(IRDLOperation):
    """A barrier at which all threads leave the function if one of the block has left it, for a check that failed."""

    name = "device.block_roll_call"

    assembly_format = "attr-dict"


class WarpOp(IRDLOperation):
    """An op that lanes of a warp run together: those in the mask `members`, or all if it has no such operand."""


@irdl_op_definition
class WarpBarrierOp(WarpOp):
    name = "device.warp_barrier"
    members = operand_def(i32)

    assembly_format = "`among` $members attr-dict"


@irdl_op_definition
class WarpRollCallOp(IRDLOperation):
    """The `members` leave the function if one of them has left it."""

    name = "device.warp_roll_call"
    members = operand_def(i32)

    assembly_format = "`among` $members attr-dict"


@irdl_op_definition
class ShuffleOp(WarpOp):
    """Another lane's `value`. With PTX's modes "idx", "bfly" and "up": that of `lane`, own ^ `lane`, own - `lane`."""

    name = "device.shuffle"
    value = operand_def(i32)
    lane = operand_def(i32)
    members = operand_def(i32)
    mode = prop_def(StringAttr)
    result = result_def(i32)

    print, parse = syntax("{mode} {value}, {lane} among {members}")

    def verify_(self) -> None:
        if self.mode.data not in ("idx", "bfly", "up", "down"):
            raise VerifyException("its mode is idx, bfly, up or down")


def _verify_vector_access(op: "LoadOp | StoreOp", vector: SSAValue) -> None:
    verify_access(op, op.array, len(op.indices), vector)
    size = (lanes_of(vector.type) or 0) * max(bit_width(vector.type) // 8, 1)
    if VECTOR_BYTES % size:
        raise VerifyException(f"its size must divide {VECTOR_BYTES} bytes")


@irdl_op_definition
class LoadOp(IRDLOperation):
    """Neighbours in memory, from `array[indices]` on. Its address is a multiple of their size, 16 bytes at most."""

    name = "device.load"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)
    result = result_def(VectorType)

    traits = traits_def(MemoryReadEffect())
    print, parse = syntax("{array}[{indices}]{types}")

    def verify_(self) -> None:
        _verify_vector_access(self, self.result)


@irdl_op_definition
class StoreOp(IRDLOperation):
    """Addressed like `device.load`."""

    name = "device.store"
    value = operand_def(VectorType)
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)

    traits = traits_def(MemoryWriteEffect())
    print, parse = syntax("{value}, {array}[{indices}]")

    def verify_(self) -> None:
        _verify_vector_access(self, self.value)


DEVICE = Dialect(
    "device", [SharedOp, BarrierOp, BlockRollCallOp, WarpBarrierOp, WarpRollCallOp, ShuffleOp, LoadOp, StoreOp]
)
