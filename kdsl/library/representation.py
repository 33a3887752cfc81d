"""Exact work on the parts of a float: its exponent, its neighbours, and what a sum rounds away."""

import math
from typing import Any

import numpy as np

from kdsl.library.math.floats import FORMATS, Float, scale

_UNSIGNED = {2: np.uint16, 4: np.uint32, 8: np.uint64}


def frexp(x: Float) -> tuple[Float, Any]:
    form = FORMATS[type(x)]
    normal, shift = (x * 2.0**form.width, form.width) if abs(x) < form.smallest_normal else (x, 0)
    bits = normal.view(form.unsigned)
    field = bits & form.infinity.view(form.unsigned)
    fraction = (bits ^ field | type(x)(0.5).view(form.unsigned)).view(type(x))
    exponent = np.int32(field >> form.fraction_bits) - np.int32(form.bias - 1 + shift)
    return (fraction, exponent) if 0 < abs(x) < form.infinity else (x, np.int32(0))


def ldexp(x: Float, n: Any) -> Float:
    """From the normalised fraction, so that a subnormal result is rounded only once."""
    form = FORMATS[type(x)]
    fraction, exponent = frexp(x)
    total = exponent + np.int32(min(max(n, -4 * form.bias), 4 * form.bias))
    return scale(fraction, form.unsigned(min(max(total, -form.bias - form.width), form.bias + 2) + 2 * form.bias))


def modf(x: Float) -> tuple[Float, Float]:
    whole = np.trunc(x)
    return np.copysign(0 if x == whole else x - whole, x), whole


def _step(x: Float, outwards: Any) -> Float:
    bits = x.view(_UNSIGNED[x.itemsize])
    return (bits + 1 if outwards else bits - 1).view(type(x))


def nextafter(x: Float, towards: Float) -> Float:
    if x < towards or x > towards:
        return np.copysign(_step(x, True), towards) if x == 0 else _step(x, (x < towards) == (x > 0))
    if x == towards:
        return towards
    return x + towards


def spacing(x: Float) -> Float:
    """The step away from zero. NumPy's float16 always steps upwards, and only bfloat16 steps down from -0."""
    downwards = x < 0 if isinstance(x, np.floating) else np.signbit(x)
    towards = -math.inf if downwards and type(x) is not np.float16 else math.inf
    return nextafter(x, type(x)(towards)) - x if np.isfinite(x) else x - x


def two_sum(a: Float, b: Float) -> tuple[Float, Float]:
    """`a + b` rounded, and what the rounding lost."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)
