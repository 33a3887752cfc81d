"""NumPy's element-wise functions that are not ufuncs."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kdsl.language.primitives import complex_of, require

Number = Any


def _as_numpy(x: Number) -> Number:
    return np.dtype(type(x)).type(x)


def where(condition: Number, x: Number, y: Number, /) -> Number:
    scalar = np.result_type(type(x)(0), type(y)(0)).type
    x, y = scalar(x), scalar(y)  # a Python int must fit even if it is not chosen
    return x if condition else y


def _clip(a: Number, a_min: Number = None, a_max: Number = None, *, min: Number = None, max: Number = None) -> Number:
    x, low, high = _as_numpy(a), min if a_min is None else a_min, max if a_max is None else a_max
    if isinstance(x, np.integer):  # NumPy lets Python ints lie outside the type's range here
        limits = np.iinfo(type(x))
        low = limits.min if type(low) is int and low < limits.min else low
        high = limits.max if type(high) is int and limits.bits < 64 and high > limits.max else high
    if x.dtype.kind == "V" and low is not None and high is not None:
        x = np.float32(x)  # `clip` has no loop for bfloat16
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _round(a: Number, decimals: Number = 0) -> Number:
    x, digits = _as_numpy(a), operator.index(decimals)
    require(abs(digits) <= 308, "`round` takes `decimals` that is known at compile time and within 308 of zero.")
    if isinstance(x, np.integer):
        return x if digits >= 0 else type(x)(_round(np.float64(x), digits))
    if digits == 0:
        return np.rint(x)
    if isinstance(x, np.complexfloating):
        return complex_of(_round(x.real, digits), _round(x.imag, digits))
    unit = type(x)(math.prod([10.0] * abs(digits)))  # rounded at each step, as NumPy's is
    return np.rint(x * unit) / unit if digits > 0 else np.rint(x / unit) * unit


def _sinc(x: Number) -> Number:
    angle = _as_numpy(x) * math.pi
    return np.sin(angle) / angle if angle != 0 else type(angle)(1)


def _angle(z: Number, deg: bool = False) -> Number:
    z = _as_numpy(z)
    radians = np.arctan2(z.imag if isinstance(z, np.complexfloating) else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


def _isclose(a: Number, b: Number, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: Any = False) -> Number:
    b = b * 1.0 if isinstance(b, int | np.integer | np.bool_) else b
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b) & bool(equal_nan))


def nan_to_num(x: Number, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Number:
    x = _as_numpy(x)
    if isinstance(x, np.complexfloating):
        return complex_of(*[nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag)])
    if not isinstance(x, np.floating):
        return x
    largest = np.finfo(type(x)).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return type(x)(nan if x != x else high if x == math.inf else low if x == -math.inf else x)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.angle: _angle,
    np.around: _round,
    np.clip: _clip,
    np.imag: lambda val: val.imag,
    np.iscomplex: lambda x: _as_numpy(x).imag != 0,
    np.isreal: lambda x: _as_numpy(x).imag == 0,
    np.isclose: _isclose,
    np.isneginf: lambda x: np.isinf(x) & (x < 0),
    np.isposinf: lambda x: np.isinf(x) & (x > 0),
    np.nan_to_num: nan_to_num,
    np.real: lambda val: val.real,
    np.round: _round,
    np.sinc: _sinc,
    np.where: where,
}
