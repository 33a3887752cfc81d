"""One name for each lane-wise operation, whichever op spells it and whether on scalars or on vectors.

The name is the op's own without its dialect ("addf", "exp"). Comparisons go by their predicate ("slt", "f.olt").
All are total, so any may run early: integer division by zero gives 0, a shift by the width or more shifts every
bit out, and a cast out of range gives some value.
"""

import functools
from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from kdsl.dialects import kd, simd

INT_COMPARISONS = tuple(arith.CMPI_COMPARISON_OPERATIONS)
FLOAT_COMPARISONS = tuple(f"f.{name}" for name in arith.CMPF_COMPARISON_OPERATIONS)
COMPARISONS = frozenset(INT_COMPARISONS + FLOAT_COMPARISONS)
CASTS = frozenset({"extsi", "extui", "trunci", "extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast"})
_SCALAR_ONLY = COMPARISONS | CASTS | {"select"}

_NOT_LANE_WISE = (arith.ConstantOp, arith.CmpiOp, arith.CmpfOp)
_CANDIDATES: list[type[Operation]] = [*arith.Arith.operations, *math.Math.operations, *kd.SCALAR_OPS]
_OPS: dict[str, type[Operation]] = {
    op.name.partition(".")[2]: op
    for op in _CANDIDATES
    if op not in _NOT_LANE_WISE and not op.name.endswith("_extended")
}
_OPCODES: dict[type, str] = {op: opcode for opcode, op in _OPS.items()}


def opcode_of(op: Operation | object) -> str | None:
    """None for anything that is not lane-wise, such as the block that owns an argument."""
    # By exact type, here and below: `isinstance` on xDSL's abstract classes is slow, and these are called most.
    if type(op) is arith.CmpiOp:
        return INT_COMPARISONS[op.predicate.value.data]
    if type(op) is arith.CmpfOp:
        return FLOAT_COMPARISONS[op.predicate.value.data]
    return op.opcode.data if type(op) is simd.ApplyOp else _OPCODES.get(type(op))


def definition(value: SSAValue) -> tuple[str | None, Sequence[SSAValue]]:
    """The opcode and operands that make `value`, for `match` statements."""
    if isinstance(value, OpResult) and (opcode := opcode_of(value.op)):
        return opcode, tuple(value.op.operands)
    return None, ()


@functools.cache
def spelling(opcode: str, in_lanes: bool) -> tuple[type[Operation], dict[str, Attribute]]:
    """The op and the properties that stand for `opcode`."""
    if opcode in _SCALAR_ONLY and in_lanes:
        return simd.ApplyOp, {"opcode": StringAttr(opcode)}
    if opcode in INT_COMPARISONS:
        return arith.CmpiOp, {"predicate": IntegerAttr(INT_COMPARISONS.index(opcode), i64)}
    if opcode in FLOAT_COMPARISONS:
        return arith.CmpfOp, {"predicate": IntegerAttr(FLOAT_COMPARISONS.index(opcode), i64)}
    return _OPS[opcode], {}


def constant_of(value: SSAValue) -> int | float | None:
    """The number in a constant or its broadcast. Integers are signed, so true is -1."""
    op = value.owner
    if type(op) is simd.BroadcastOp:
        op = op.scalar.owner
    if type(op) is arith.ConstantOp and isinstance(op.value, IntegerAttr | FloatAttr):
        number: int | float = op.value.value.data
        return number
    return None


def integer_of(value: SSAValue) -> int | None:
    number = constant_of(value)
    return number if isinstance(number, int) else None


def is_arithmetic(op: Operation) -> bool:
    """Whether `op` depends on its operands alone and cannot fail, so that it may be moved, shared or dropped."""
    return type(op) in _ARITHMETIC


_ARITHMETIC = {
    *_OPCODES,
    *(arith.CmpiOp, arith.CmpfOp, simd.ApplyOp),
    *(arith.ConstantOp, kd.DimOp, kd.StrideOp, kd.AddressOp, kd.ViewOp, kd.StridedOp, kd.AbsentOp, kd.LookupOp),
    *(simd.BroadcastOp, simd.RampOp, simd.ShuffleOp, simd.ExtractOp, simd.InsertOp, simd.AnyOp),
}
