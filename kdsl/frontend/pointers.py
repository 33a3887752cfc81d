"""Addresses in a kernel: `a.ctypes`, and ctypes' own pointers and numbers."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.frontend.computing import allocate
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_number, cast, convert, truth
from kdsl.frontend.elements import element_at, in_ir, store_at
from kdsl.frontend.evaluation import run_python
from kdsl.frontend.values import (
    BOOL,
    FLOAT,
    INT,
    Array,
    Bound,
    Intrinsic,
    Pointer,
    Scalar,
    Symbolic,
    Value,
    describe,
    is_known,
    number_type,
)
from kdsl.interface.ctypes_objects import CHAR, STRING, VOID_POINTER, CType, c_type_of
from kdsl.interface.dtypes import kind_of
from kdsl.language.errors import CompileError


@dataclass(frozen=True, eq=False)
class Cell(Symbolic):
    """An instance of one of ctypes' number types, such as `c_int(3)`."""

    type: CType
    memory: Array


def address_of(t: Trace, array: Array) -> SSAValue:
    return t.b.arithmetic(kd.AddressOp, [in_ir(t, array)], i64)


def interface_of(t: Trace, array: Array) -> Pointer:
    """`array.ctypes`"""
    return Pointer(address_of(t, array), VOID_POINTER, "interface")


def pointer_attribute(t: Trace, owner: Pointer | Cell, name: str) -> Value:
    match owner, name:
        case Cell(type, memory), "value" if type.is_number:
            return as_python(t, element_at(t, memory, ()).value, type)
        case Pointer(address, _, "interface"), "data":
            return Scalar(address, INT)
        case Pointer(_, _, "interface"), "data_as":
            return Bound(Intrinsic(_cast), owner)
    raise CompileError(f"The attribute `{name}` of {describe(owner)} is not supported in a kernel.")


def set_value(t: Trace, cell: Cell, value: Value) -> None:
    store_at(t, cell.memory, (), [as_c_number(t, value, cell.type)])


def as_python(t: Trace, bits: SSAValue, type: CType) -> Scalar:
    """What ctypes makes of a C number."""
    python = {"b": BOOL, "f": FLOAT}.get(type.dtype.kind, INT)
    return Scalar(cast(t.b, bits, type.dtype, python.dtype), python)


def as_c_number(t: Trace, value: Value, type: CType) -> SSAValue:
    """Integers are cut to their width without a check, and floats go by way of a double."""
    b, dtype, given = t.b, type.dtype, number_type(value := as_number(t, value))
    if dtype.kind == "b":
        return convert(t, truth(t, value), dtype)
    if given and dtype.kind == "f" and kind_of(given.dtype) != "c":
        return cast(b, convert(t, value, FLOAT.dtype), FLOAT.dtype, dtype)
    if not given or not (given.dtype.kind in "iu" or given == BOOL):
        raise CompileError(f"TypeError: {describe(value)} cannot be converted to {type}")
    if isinstance(value, Scalar):
        return cast(b, value.value, given.dtype, dtype)
    return cast(b, b.constant(int(value)), INT.dtype, dtype)


def as_address(t: Trace, value: Value, type: CType) -> SSAValue:
    """As `type.from_param` takes it."""
    is_text = type in (STRING, CType(CHAR.name, 1))
    if value is None:
        return t.b.constant(0)
    if isinstance(value, Pointer) and type in (VOID_POINTER, value.type):
        return value.address
    if isinstance(value, Pointer) and is_text and value.type in (STRING, CType(CHAR.name, 1)):
        return value.address
    if isinstance(value, Cell) and type == CType(value.type.name, 1):
        return address_of(t, value.memory)
    if isinstance(value, bytes) and (is_text or type == VOID_POINTER):
        return address_of(t, t.call(np.array, (*value, 0), np.uint8))
    if type == VOID_POINTER and number_type(value) in (INT, BOOL):
        return as_c_number(t, value, CType("c_long"))
    hint = " Pass its `.ctypes.data`, or `.ctypes.data_as(...)`." if isinstance(value, Array) else ""
    given = f"a {value.type}" if isinstance(value, Pointer | Cell) else describe(value)
    raise CompileError(f"TypeError: {given} cannot be converted to {type}.{hint}")


def _pointer_type(kind: Value) -> CType:
    if not isinstance(type := c_type_of(kind), CType) or type.is_number or type == CHAR:
        raise CompileError("A kernel's pointers are `c_void_p`, `c_char_p`, and `POINTER` of those or of a number.")
    return type


def _cast(t: Trace, obj: Value, typ: Value) -> Pointer:
    return Pointer(as_address(t, obj, VOID_POINTER), _pointer_type(typ))


def _byref(t: Trace, cell: Value, offset: Value = 0, /) -> Pointer:
    if not isinstance(cell, Cell):
        raise CompileError(f"In a kernel this takes a number that it has made, like `c_int(0)`, not {describe(cell)}.")
    address = t.b.add(address_of(t, cell.memory), as_c_number(t, offset, CType("c_long")))
    return Pointer(address, CType(cell.type.name, 1))


def _of_type(function: Callable[[Any], Any]) -> Callable[..., Value]:
    def evaluate(t: Trace, kind: Value, /) -> Value:
        if not is_known(kind) or c_type_of(kind) is None:
            raise CompileError(f"In a kernel `{function.__name__}` takes ctypes' types of numbers and pointers.")
        return run_python(t, function, kind)

    return evaluate


_HELPERS: dict[int, Callable[..., Value]] = {
    id(ctypes.cast): _cast,
    id(ctypes.byref): _byref,
    id(ctypes.pointer): lambda t, cell, /: _byref(t, cell),
    **{id(function): _of_type(function) for function in (ctypes.POINTER, ctypes.sizeof)},
}


def meaning_of(function: Value) -> Callable[..., Value] | None:
    """Of one of ctypes' own helpers or types, when it is called."""
    if not isinstance(type := c_type_of(function), CType):
        return _HELPERS.get(id(function))

    def make_cell(t: Trace, value: Value = 0, /) -> Cell:
        set_value(t, cell := Cell(type, allocate(t, (), type.dtype)), value)
        return cell

    def make_pointer(t: Trace, value: Value = None, /) -> Pointer:
        return Pointer(as_address(t, value, type), type)

    return make_cell if type.is_number else make_pointer if type in (VOID_POINTER, STRING) else None
