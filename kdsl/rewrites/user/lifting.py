"""Reads IR as the frontend's values and calls again: with dtypes, which `arith` types lack."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import AnyFloat, IntegerType, i1
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from kdsl.dialects import kd, simd
from kdsl.dialects.functions import is_kernel, parameters_of
from kdsl.dialects.opcodes import COMPARISONS, opcode_of
from kdsl.dialects.structure import sources
from kdsl.dialects.types import array_type, dtype_of, element_of, text_of
from kdsl.frontend.ufuncs import COMPARISON_UFUNCS, opcodes_of_ufuncs
from kdsl.frontend.values import numpy_type, type_named
from kdsl.interface.signature import ScalarSpec

_UFUNCS = opcodes_of_ufuncs() | {"f.une": "not_equal"}
for _name, _relation in COMPARISON_UFUNCS.items():
    _UFUNCS |= {f"{prefix}{_relation}": _name for prefix in ("", "s", "u", "f.o") if f"{prefix}{_relation}" != "f.one"}
_SIGNED = frozenset({"sitofp", "slt", "sle", "sgt", "sge", "floormod", "absi"})
_UNSIGNED = frozenset({"uitofp", "ult", "ule", "ugt", "uge"})


def ufunc_of(op: Operation) -> str | None:
    return _UFUNCS.get(opcode_of(op) or "")


def is_number(type: Attribute) -> bool:
    """Of a dtype that kernels have, or a vector of such."""
    element = element_of(type)
    return isinstance(element, AnyFloat | IntegerType) and (element == i1 or element.bitwidth in (8, 16, 32, 64))


def type_of(value: SSAValue, user: Operation | None = None) -> ScalarSpec:
    """As `user` takes the value, or else as its maker meant it."""
    signed = numpy_type(dtype_of(element_of(value.type)))
    if signed.dtype.kind != "i":
        return signed
    stated = (
        (*_stated_by(user, signed.dtype), *_of_maker(value, signed.dtype, set()))
        if user
        else _of_maker(value, signed.dtype, set())
    )
    return next(
        (type for type in stated if type.dtype.kind in "iu" and type.dtype.itemsize == signed.dtype.itemsize), signed
    )


def _stated_by(op: Operation, signed: np.dtype[Any]) -> Iterator[ScalarSpec]:
    """The type of its integer operands."""
    opcode = opcode_of(op) or ""
    if kd.DTYPE in op.attributes:
        yield type_named(text_of(op.attributes[kd.DTYPE]))
    elif opcode in _UNSIGNED or opcode.endswith("ui"):
        yield numpy_type(np.dtype(f"u{signed.name}"))
    elif opcode in _SIGNED or opcode.endswith("si"):
        yield numpy_type(signed)


def _of_maker(value: SSAValue, signed: np.dtype[Any], seen: set[SSAValue]) -> Iterator[ScalarSpec]:
    if value in seen:
        return
    seen.add(value)
    op = value.owner
    inputs = list(sources(value))
    if isinstance(value, BlockArgument):
        if isinstance(function := value.block.parent_op(), func.FuncOp) and is_kernel(function):
            yield numpy_type(parameters_of(function)[value.index].dtype)
    elif isinstance(op, kd.LoadOp | kd.Atomic | simd.Load):
        yield numpy_type(array_type(op.array).dtype)
    elif isinstance(op, Operation) and (opcode := opcode_of(op)) and opcode not in COMPARISONS:
        if not opcode.startswith("ext"):  # which speaks of its operand alone
            yield from _stated_by(op, signed)
        inputs = [operand for operand in op.operands if operand.type == value.type]
    for each in inputs:
        yield from _of_maker(each, signed, seen)
