"""The `simd` dialect: what vector code needs beyond `arith` and `math`. Masked-off lanes touch no memory."""

from typing import ClassVar

from xdsl.dialects.builtin import I64, DenseArrayBase, StringAttr, VectorType, i1, i32, i64
from xdsl.ir import Dialect
from xdsl.irdl import (
    AnyAttr,
    AttrSizedOperandSegments,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure

from kdsl.dialects.kd import verify_access
from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType

PIECE_BYTES = 16
"""Processors shuffle most cheaply within so many bytes of a register."""
DENSE_STEPS = range(2, 5)
"""Lanes that lie so many elements apart are picked out of whole vectors."""
LANE_NUMBER = i32
STREAMING = "simd.streaming"
"""An attribute of a `simd.store` of neighbours, aligned to `PIECE_BYTES`, that goes past the caches."""


@irdl_op_definition
class BroadcastOp(IRDLOperation):
    name = "simd.broadcast"
    scalar = operand_def()
    result = result_def(VectorType)

    traits = traits_def(Pure())
    print, parse = syntax("{scalar}{types}")


@irdl_op_definition
class RampOp(IRDLOperation):
    """0, 1, 2, ..."""

    name = "simd.ramp"
    result = result_def(VectorType)

    traits = traits_def(Pure())
    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class ApplyOp(IRDLOperation):
    """Lane by lane, a comparison, `select` or a cast: the operations that `arith` has only for scalars."""

    name = "simd.apply"
    opcode = prop_def(StringAttr)
    inputs = var_operand_def(VectorType)
    result = result_def(VectorType)

    traits = traits_def(Pure())
    print, parse = syntax("{opcode}({inputs}){types}")


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    name = "simd.shuffle"
    vector = operand_def(VectorType)
    lanes = prop_def(DenseArrayBase[I64])
    result = result_def(VectorType)

    traits = traits_def(Pure())
    print, parse = syntax("{vector}{lanes}{types}")


@irdl_op_definition
class ExtractOp(IRDLOperation):
    name = "simd.extract"
    vector = operand_def(VectorType)
    lane = operand_def(i64)
    result = result_def()

    traits = traits_def(Pure())
    print, parse = syntax("{vector}[{lane}]{types}")


@irdl_op_definition
class InsertOp(IRDLOperation):
    name = "simd.insert"
    T: ClassVar = VarConstraint("T", AnyAttr())
    scalar = operand_def()
    vector = operand_def(T)
    lane = operand_def(i64)
    result = result_def(T)

    traits = traits_def(Pure())
    print, parse = syntax("{scalar}, {vector}[{lane}]{types}")


@irdl_op_definition
class AnyOp(IRDLOperation):
    name = "simd.any"
    mask = operand_def(VectorType)
    result = result_def(i1)

    traits = traits_def(Pure())
    print, parse = syntax("{mask}")


@irdl_op_definition
class LoadOp(IRDLOperation):
    """On each axis, lane `l` is at `index + l * step`, or at its own lane of an index that is a vector (a gather)."""

    name = "simd.load"
    array = operand_def(ArrayType)
    mask = operand_def(VectorType)
    indices = var_operand_def()
    steps = prop_def(DenseArrayBase[I64])
    result = result_def(VectorType)

    traits = traits_def(MemoryReadEffect())
    print, parse = syntax("{array}[{indices}] steps {steps} if {mask}{types}")

    def verify_(self) -> None:
        verify_access(self, self.array, len(self.indices), self.result)


@irdl_op_definition
class StoreOp(IRDLOperation):
    """Addressed like `simd.load`. Of lanes that share an element, the last one wins."""

    name = "simd.store"
    value = operand_def(VectorType)
    array = operand_def(ArrayType)
    mask = operand_def(VectorType)
    indices = var_operand_def()
    steps = prop_def(DenseArrayBase[I64])

    traits = traits_def(MemoryWriteEffect())
    print, parse = syntax("{value}, {array}[{indices}] steps {steps} if {mask}")

    def verify_(self) -> None:
        verify_access(self, self.array, len(self.indices), self.value)


@irdl_op_definition
class LoadRowsOp(IRDLOperation):
    """Each lane is addressed as in `simd.load`, and reads a row of neighbours in memory: one for each result."""

    name = "simd.load_rows"
    array = operand_def(ArrayType)
    indices = var_operand_def()
    steps = prop_def(DenseArrayBase[I64])
    columns = var_result_def(VectorType)

    traits = traits_def(MemoryReadEffect())
    print, parse = syntax("{array}[{indices}] steps {steps}{types}")

    def verify_(self) -> None:
        for column in self.columns:
            verify_access(self, self.array, len(self.indices), column)


@irdl_op_definition
class StoreRowsOp(IRDLOperation):
    """The converse of `simd.load_rows`."""

    name = "simd.store_rows"
    columns = var_operand_def(VectorType)
    array = operand_def(ArrayType)
    indices = var_operand_def()
    steps = prop_def(DenseArrayBase[I64])

    irdl_options = (AttrSizedOperandSegments(),)
    traits = traits_def(MemoryWriteEffect())
    print, parse = syntax("({columns}), {array}[{indices}] steps {steps}")

    def verify_(self) -> None:
        for column in self.columns:
            verify_access(self, self.array, len(self.indices), column)


@irdl_op_definition
class FenceOp(IRDLOperation):
    """Other threads see the streaming stores before it no later than the stores after it."""

    name = "simd.fence"

    assembly_format = "attr-dict"


Load = LoadOp | LoadRowsOp
Store = StoreOp | StoreRowsOp
_MEMORY_OPS: list[type[IRDLOperation]] = [LoadOp, StoreOp, LoadRowsOp, StoreRowsOp, FenceOp]
SIMD = Dialect("simd", [BroadcastOp, RampOp, ApplyOp, ShuffleOp, ExtractOp, InsertOp, AnyOp, *_MEMORY_OPS])
