"""A call of a ctypes function, with the conversions and the checks that ctypes would make."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from kdsl.dialects import foreign
from kdsl.dialects.builder import segments
from kdsl.dialects.types import scalar_type
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import cast, convert
from kdsl.frontend.elements import element_at, extents_of, is_writable
from kdsl.frontend.pointers import Cell, address_of, as_address, as_c_number, as_python
from kdsl.frontend.values import BOOL, Array, Pointer, Value, describe
from kdsl.interface.ctypes_objects import (
    CHAR,
    STRING,
    VOID_POINTER,
    CType,
    NdPointer,
    c_type_of,
    callee_of,
    obstacle_to,
)
from kdsl.language.errors import CompileError
from kdsl.library.arrays.reshaping import is_c_contiguous

_FLAGS = {"C_CONTIGUOUS": 0x1, "F_CONTIGUOUS": 0x2, "ALIGNED": 0x100, "WRITEABLE": 0x400}  # as in `flags.num`
_BYTE, _INT = np.dtype(np.uint8), np.dtype(np.int32)


def call_out(t: Trace, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    callee = callee_of(function)
    called = f"`{callee.name}`" if callee.name else "this ctypes function"
    argtypes, restype, _ = (t.outside.watch(function, name) for name in ("argtypes", "restype", "errcheck"))
    if obstacle := obstacle_to(function):
        raise CompileError(f"A kernel cannot call {called}: {obstacle}.")
    types, result = list(map(c_type_of, argtypes)), c_type_of(restype)
    unknown = [kind for kind, type in zip(argtypes, types, strict=True) if type is None]
    if restype is not None and (not isinstance(result, CType) or result in (CHAR, STRING)):
        unknown.append(restype)
    if unknown:
        raise CompileError(
            f"A kernel cannot call {called}: it takes or gives {getattr(unknown[0], '__name__', unknown[0])}. "
            "Only real numbers and pointers to them are supported; declare any other pointer as `c_void_p`."
        )
    if kwargs or len(args) != len(types):
        raise CompileError(f"TypeError: {called} takes the {len(types)} argument(s) of its `argtypes`, by position")
    words = []
    for number, (value, type) in enumerate(zip(args, types, strict=True), 1):
        assert type is not None
        try:
            words.append(_checked(t, value, type, number) if isinstance(type, NdPointer) else _word(t, value, type))
        except CompileError as error:
            raise CompileError(f"Argument {number} of {called}: {error.message}") from None
    assert not isinstance(result, NdPointer)
    returned = [] if result is None else [scalar_type(_BYTE if result.dtype.kind == "b" else result.dtype)]
    op = t.b.create(foreign.CallOp, words, returned, callee=foreign.CalleeAttr(callee), **segments(words, (), ()))
    return None if result is None else _result(t, op.outputs[0], result)


def _result(t: Trace, bits: SSAValue, type: CType) -> Value:
    if not type.is_number:
        return Pointer(bits, type, "int or None" if type == VOID_POINTER else "pointer")
    return as_python(t, t.b.op("ne", bits, 0) if type.dtype.kind == "b" else bits, type)


def _word(t: Trace, value: Value, type: CType) -> SSAValue:
    """What is narrower than an int is widened, since some compilers' code relies on that."""
    if type == CHAR:
        if not (isinstance(value, bytes) and len(value) == 1):
            raise CompileError(f"a `c_char` takes one byte, such as b'N', not {describe(value)}.")
        return t.b.constant(np.frombuffer(value, np.int8).item(), scalar_type(_INT))
    if not type.is_number:
        return as_address(t, value, type)
    is_own = isinstance(value, Cell) and value.type == type
    bits = element_at(t, value.memory, ()).value if is_own else as_c_number(t, value, type)
    return cast(t.b, bits, type.dtype, _INT) if type.dtype.itemsize < _INT.itemsize else bits


def _checked(t: Trace, array: Value, type: NdPointer, number: int) -> SSAValue:
    b, flags = t.b, type.flags or 0
    if not isinstance(array, Array):
        raise CompileError("TypeError: argument must be an ndarray")
    if type.dtype not in (None, array.dtype.name):
        raise CompileError(f"TypeError: array must have data type {type.dtype}")
    if type.ndim not in (None, array.ndim):
        raise CompileError(f"TypeError: array must have {type.ndim} dimension(s)")
    if flags & ~sum(_FLAGS.values()):
        raise CompileError(f"of the flags of an `ndpointer`, a kernel knows only {', '.join(_FLAGS)}.")

    def require(conditions: Sequence[SSAValue], what: str) -> None:
        t.check(b.all(conditions), ctypes.ArgumentError, f"argument {number}: TypeError: array must have {what}")

    if type.shape is not None:
        pairs = zip(extents_of(t, array), type.shape, strict=False)
        alike = [b.constant(array.ndim == len(type.shape), i1), *(b.op("eq", *pair) for pair in pairs)]
        require(alike, f"shape {type.shape}")
    address = address_of(t, array)
    holds = [
        convert(t, t.call(is_c_contiguous, view), BOOL.dtype)
        for name, view in (("C_CONTIGUOUS", array), ("F_CONTIGUOUS", t.call(np.transpose, array)))
        if flags & _FLAGS[name]
    ]
    if flags & _FLAGS["WRITEABLE"]:
        holds += [is_writable(t, array), b.create(foreign.WritableOp, [array.base], [i1]).result]
    require(holds, f"flags {[name for name, bit in _FLAGS.items() if flags & bit]}")
    return address
