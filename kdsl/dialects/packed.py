"""The `packed` dialect: the values and DLTensors of the calling convention in `kdsl.interface.abi`."""

from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, i64
from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.utils.exceptions import VerifyException

from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType

ENTRY = "packed.entry"
"""An attribute of the function that callers enter. It takes the arguments, their count, and the result.

Its value names the `DeviceType` on which the arrays lie.
"""


@irdl_attr_definition
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "packed.ptr"


pointer = PointerType()


class SlotQuery(IRDLOperation):
    values = operand_def(PointerType)
    position = prop_def(IntegerAttr[I64])
    result = result_def()

    assembly_format = "$values `[` $position `]` attr-dict `:` type($result)"


@irdl_op_definition
class TagOp(SlotQuery):
    name = "packed.tag"


@irdl_op_definition
class PayloadOp(SlotQuery):
    name = "packed.payload"


@irdl_op_definition
class TensorOp(SlotQuery):
    """The DLTensor that a value points to, directly or through a tensor object."""

    name = "packed.tensor"


@irdl_op_definition
class FieldOp(IRDLOperation):
    """An integer field of a DLTensor."""

    name = "packed.field"
    tensor = operand_def(PointerType)
    field = prop_def(StringAttr)
    result = result_def(i64)

    print, parse = syntax("{tensor}, {field}")

    def verify_(self) -> None:
        if self.field.data not in ("device_type", "device_id", "ndim", "type_code", "bits", "lanes", "byte_offset"):
            raise VerifyException(f"a DLTensor has no integer field {self.field.data}")


@irdl_op_definition
class ArrayOp(IRDLOperation):
    """The array that a DLTensor describes. Its dtype and rank have been checked."""

    name = "packed.array"
    tensor = operand_def(PointerType)
    result = result_def(ArrayType)

    print, parse = syntax("{tensor}{types}")


@irdl_op_definition
class HandOverOp(IRDLOperation):
    """The block in which the array lies, or null. It is no longer freed when the call ends."""

    name = "packed.hand_over"
    array = operand_def(ArrayType)
    result = result_def(PointerType)

    print, parse = syntax("{array}{types}")


@irdl_op_definition
class PutOp(IRDLOperation):
    name = "packed.put"
    payload = operand_def()
    values = operand_def(PointerType)
    position = prop_def(IntegerAttr[I64])
    tag = prop_def(IntegerAttr[I64])

    print, parse = syntax("{payload}, {values}[{position}] tag {tag}")


PACKED = Dialect("packed", [TagOp, PayloadOp, TensorOp, FieldOp, ArrayOp, HandOverOp, PutOp], [PointerType])
