"""How numbers change type: C's casts, Python's checked conversions, and which of them NumPy uses where."""

import operator
from typing import Any

import numpy as np
from xdsl.dialects.builtin import UnitAttr, f32, i32, i64
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.types import bit_width, scalar_type
from kdsl.frontend.context import Trace, literal
from kdsl.frontend.elements import element_at, extents_of
from kdsl.frontend.evaluation import special_method
from kdsl.frontend.values import (
    BOOL,
    INT,
    Array,
    Pointer,
    Scalar,
    Symbolic,
    Value,
    describe,
    number_type,
    numpy_type,
    part_type,
    required_type,
)
from kdsl.interface.dtypes import is_half, kind_of, part_of
from kdsl.interface.signature import ScalarSpec
from kdsl.language.errors import CompileError

_SINGLE, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


def cast(b: Builder, value: SSAValue, source: np.dtype[Any], target: np.dtype[Any]) -> SSAValue:
    """As `astype` does: nothing is checked."""
    type = scalar_type(target)
    if source == target:
        return value
    if is_half(source):
        return cast(b, b.op("extf", value, to=f32), _SINGLE, target)
    if is_half(target):  # only NumPy's float16 rounds a float64 just once
        direct = source == np.float64 and target == np.float16
        return b.op("truncf", value if direct else cast(b, value, source, _SINGLE), to=type)
    if target.kind == "b":
        return b.op("f.une" if source.kind == "f" else "ne", value, 0)
    if source.kind == "f" and target.kind == "f":
        return b.op("extf" if target.itemsize > source.itemsize else "truncf", value, to=type)
    if target.kind == "f":
        return b.op("sitofp" if source.kind == "i" else "uitofp", value, to=type)
    if source.kind == "f":
        # Through a signed type that is wide enough, so that negative values wrap as they do in NumPy.
        whole = b.op("fptosi", value, to=i32 if np.can_cast(target, np.int32) else i64)
        if target == np.uint64:
            return b.select(b.op("f.olt", value, 0), whole, b.op("fptoui", value, to=i64))
        return b.op("trunci", whole, to=type)
    extension = "extsi" if source.kind == "i" else "extui"
    return b.op(extension if bit_width(type) > bit_width(value.type) else "trunci", value, to=type)


def convert(t: Trace, value: Value, dtype: np.dtype[Any], *, checked: bool = False) -> SSAValue:
    """As `dtype.type(value)` does: a Python number must fit an integer type, and a NumPy scalar wraps."""
    source = required_type(value)
    if source.dtype.kind == "c" and not (dtype.kind == "b" and isinstance(value, Scalar)):
        raise CompileError(f"A complex number is no {dtype}. Take its `.real`, its `.imag` or its `abs`.")
    checked = (checked or source.python) and dtype.kind in "iu"
    if not isinstance(value, Scalar):
        try:
            with np.errstate(all="ignore"):
                number = dtype.type(int(value) if checked else value).item()
        except (OverflowError, ValueError) as error:
            t.fail(type(error), literal(str(error)))
        return t.b.constant(number, scalar_type(dtype))
    if value.imag is not None:
        return t.b.any([t.b.op("f.une", part, 0) for part in value.parts])
    if checked and kind_of(source.dtype) == "f":
        return _checked_truncation(t, widened_half(t, value), dtype)
    if checked and not np.can_cast(source.dtype, dtype):
        _check_fits(t, value, dtype)
    return cast(t.b, value.value, source.dtype, dtype)


def as_number(t: Trace, value: Value) -> Value:
    """A 0-d array's element; anything else as it is."""
    return element_at(t, value, ()) if isinstance(value, Array) and not value.ndim else value


def as_type(t: Trace, value: Value, type: ScalarSpec) -> Scalar:
    if type.dtype.kind != "c":
        return Scalar(convert(t, value, type.dtype), type)
    return Scalar.of([convert(t, part, part_of(type.dtype)) for part in real_and_imag(value)], type)


def real_and_imag(value: Value) -> tuple[Value, Value]:
    type = required_type(value)
    if type.dtype.kind != "c":
        return value, 0
    if isinstance(value, Scalar) and value.imag is not None:
        return Scalar(value.value, part_type(type)), Scalar(value.imag, part_type(type))
    return value.real, value.imag


def widened_half(t: Trace, value: Scalar) -> Scalar:
    return as_type(t, value, numpy_type(_SINGLE)) if is_half(value.type.dtype) else value


def as_element(t: Trace, value: Value, dtype: np.dtype[Any]) -> list[SSAValue]:
    """As `array[i] = value` does: signed arrays take even NumPy scalars by way of a Python int."""
    value = as_number(t, value)
    if dtype.kind == "i":
        return [convert(t, value, dtype, checked=True)]
    return as_type(t, value, numpy_type(dtype)).parts


def as_index(t: Trace, value: Value) -> SSAValue:
    """As `operator.index` does."""
    type = number_type(value := as_number(t, value))
    if type is None or not (type.dtype.kind in "iu" or type == BOOL):
        raise CompileError(f"Expected an integer, not {describe(value)}. Use `int(...)` or `//`.")
    return convert(t, value, INT.dtype, checked=True)


def truth(t: Trace, value: Value) -> bool | Scalar:
    value = as_number(t, value)
    if isinstance(value, Scalar):
        return Scalar(convert(t, value, BOOL.dtype), BOOL)
    if isinstance(value, Array):
        ambiguous = "The truth value of an array that has not exactly one element is ambiguous. Use a.any() or a.all()"
        t.check(t.b.all([t.b.op("eq", extent, 1) for extent in extents_of(t, value)]), ValueError, ambiguous)
        return truth(t, element_at(t, value, [t.b.constant(0)] * value.ndim))
    if isinstance(value, Pointer) and value.role != "interface":
        return Scalar(t.b.op("ne", value.address, 0), BOOL)
    if isinstance(value, Symbolic):
        raise CompileError(f"The truth of {describe(value)} is not available in a kernel.")
    for name in ("bool", "len"):
        if method := special_method(t, value, name):
            return truth(t, t.call(method, value))
    return operator.truth(value)


def _check_fits(t: Trace, value: Scalar, dtype: np.dtype[Any]) -> None:
    b, source = t.b, value.type.dtype
    have, want = np.iinfo(source), np.iinfo(dtype)
    fits = []
    if have.min < want.min:
        fits.append(b.op("sge", value.value, want.min))
    if have.max > want.max:
        fits.append(b.op("sle" if source.kind == "i" else "ule", value.value, want.max))
    message = f"Python integer {'{u}' if source.kind == 'u' else '{}'} out of bounds for {dtype}"
    t.check(b.all(fits), OverflowError, message, cast(b, value.value, source, INT.dtype))


def _checked_truncation(t: Trace, value: Scalar, dtype: np.dtype[Any]) -> SSAValue:
    """One test passes the usual values, which also convert fastest: those that fit an int32."""
    b, x, source, limits = t.b, value.value, value.type.dtype, np.iinfo(dtype)

    def unusual() -> Values:
        t.check(b.op("f.ord", x, x), ValueError, "cannot convert float NaN to integer")
        # Just below the least integer, or that integer itself where floats are too sparse to lie between.
        dense = np.finfo(source).nmant >= limits.bits - 1 or not limits.min
        above = b.op("f.ogt", x, limits.min - 1) if dense else b.op("f.oge", x, limits.min)
        shown = b.op("bitcast", cast(b, x, source, np.dtype(float)), to=i64)
        fits = b.all([above, b.op("f.olt", x, float(limits.max + 1))])
        t.check(fits, OverflowError, f"cannot convert float {{f}} to {dtype}", shown)
        return [cast(b, x, source, dtype)]

    bound = float(min(limits.max + 1, 2**31))
    usual = (
        b.op("f.olt", b.op("absf", x), bound) if limits.min else b.all([b.op("f.ogt", x, -1), b.op("f.olt", x, bound)])
    )
    (result,) = b.if_(b.not_(usual), unusual, lambda: [cast(b, cast(b, x, source, _INT32), _INT32, dtype)])
    b.last.attributes[kd.RARELY] = UnitAttr()
    return result
