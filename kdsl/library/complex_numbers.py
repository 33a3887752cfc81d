"""Arithmetic on NumPy's complex numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kdsl.language.primitives import complex_of, rarely

Complex = Any


def _multiply(z: Complex, w: Complex) -> Complex:
    return complex_of(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _smith(z: Complex, w: Complex) -> tuple[Any, Any, Any]:
    """The parts of `z / w` over a common denominator, scaled by the larger part of `w` so that nothing overflows."""
    if abs(w.real) >= abs(w.imag):
        ratio = w.imag / w.real
        return z.real + z.imag * ratio, z.imag - z.real * ratio, w.real + w.imag * ratio
    ratio = w.real / w.imag
    return z.real * ratio + z.imag, z.imag * ratio - z.real, w.real * ratio + w.imag


def _divide(z: Complex, w: Complex) -> Complex:
    real, imag, denominator = _smith(z, w)
    scale = 1 / denominator
    return complex_of(real * scale, imag * scale) if w != 0 else complex_of(z.real / abs(w.real), z.imag / abs(w.real))


def _is_lost(z: Complex) -> Any:
    return (z.real != z.real) & (z.imag != z.imag)


def _direction(z: Complex) -> Complex:
    """Of a number with an infinite part."""
    return complex_of(*[np.copysign(1.0 if np.isinf(part) else 0.0, part) for part in (z.real, z.imag)])


def _without_nan(z: Complex) -> Complex:
    return complex_of(*[np.copysign(0.0, part) if part != part else part for part in (z.real, z.imag)])


def _scaled(z: Complex, factor: Any) -> Complex:
    return complex_of(z.real * factor, z.imag * factor)


def _multiply_as_python(z: Complex, w: Complex) -> Complex:
    """As in C, a product with an infinite factor is infinite, even where both its parts come out as NaN."""
    product = _multiply(z, w)
    if rarely(_is_lost(product)):
        overflows = sum([int(np.isinf(x * y)) for x in (z.real, z.imag) for y in (w.real, w.imag)]) > 0
        if np.isinf(z) | np.isinf(w) | overflows:
            factors = [_direction(each) if np.isinf(each) else _without_nan(each) for each in (z, w)]
            product = _scaled(_multiply(*factors), np.inf)
    return product


def _divide_as_python(z: Complex, w: Complex) -> Complex:
    real, imag, denominator = _smith(z, w)
    quotient = complex_of(real / denominator, imag / denominator) if w != 0 else _divide(z, w)
    if rarely(_is_lost(quotient)):
        if np.isinf(z) & np.isfinite(w):
            quotient = _scaled(_multiply(_direction(z), w.conjugate()), np.inf)
        elif np.isinf(w) & np.isfinite(z):
            quotient = _scaled(_multiply(z, _direction(w).conjugate()), 0.0)
    return quotient


def _divide_real(x: float, w: complex) -> complex:
    if abs(w.real) >= abs(w.imag):
        ratio = w.imag / w.real
        denominator = w.real + w.imag * ratio
        quotient = complex(x / denominator, -x * ratio / denominator)
    else:
        ratio = w.real / w.imag
        denominator = w.real * ratio + w.imag
        quotient = complex(x * ratio / denominator, -x / denominator)
    if rarely(_is_lost(quotient) & np.isfinite(x) & np.isinf(w)):
        quotient = complex(_scaled(_scaled(_direction(w).conjugate(), x), 0.0))
    return quotient if w != 0 else complex(x / abs(w.real), np.nan)


def _reciprocal(z: Complex) -> Complex:
    if rarely(z == 0):
        return type(z)(complex(math.inf, math.nan))
    if abs(z.real) >= abs(z.imag):
        ratio = z.imag / z.real
        denominator = z.real + z.imag * ratio
        return complex_of(1 / denominator, -ratio / denominator)
    ratio = z.real / z.imag
    denominator = z.real * ratio + z.imag
    return complex_of(ratio / denominator, -1 / denominator)


def _sign(z: Complex) -> Complex:
    size = abs(z)
    if size != math.inf:
        return complex_of(z.real / size, z.imag / size) if size != 0 else complex_of(size, size)
    if not np.isinf(z.real):
        return complex_of(0, np.sign(z.imag))
    return type(z)(complex(math.nan, math.nan)) if np.isinf(z.imag) else complex_of(np.sign(z.real), 0)


def _is_whole(w: Complex, largest: int) -> Any:
    return w.imag == 0 and abs(w.real) <= largest and np.rint(w.real) == w.real


def _by_squaring(z: Complex, exponent: Any) -> Complex:
    result, remaining = type(z)(1), np.int32(abs(exponent))
    while remaining:
        result = _multiply(result, z) if remaining & 1 else result
        z, remaining = _multiply(z, z), remaining >> 1
    return result


def _power(z: Complex, w: Complex) -> Complex:
    if w == 0:
        return type(z)(1)
    if z == 0:
        return type(z)(0 if w.real > 0 else complex(math.nan, math.nan))
    if w == 1 or w == 2 or w == 3:  # not even a product with 1, which would turn an infinity into NaN
        return z if w == 1 else _multiply(z, z) if w == 2 else _multiply(z, _multiply(z, z))
    if _is_whole(w, 99):
        power = _by_squaring(z, w.real)
        return power if w.real > 0 else _divide(type(z)(1), power)
    return np.exp(_multiply(w, np.log(z)))


def _power_as_python(z: Complex, w: Complex) -> Complex:
    if _is_whole(w, 100):
        power = _by_squaring(z, w.real)
        return power if w.real >= 0 else _divide_as_python(type(z)(1), power)
    if z == 0:
        return type(z)(complex(math.nan, math.nan) if w.real < 0 or w.imag != 0 else 0)
    size, angle = abs(z), np.arctan2(z.imag, z.real)
    length, phase = size**w.real, angle * w.real
    if w.imag != 0:
        length, phase = length / np.exp(angle * w.imag), phase + w.imag * np.log(size)
    return complex_of(length * np.cos(phase), length * np.sin(phase))


UFUNCS: dict[str, Callable[..., Any]] = {
    "add": lambda z, w: complex_of(z.real + w.real, z.imag + w.imag),
    "subtract": lambda z, w: complex_of(z.real - w.real, z.imag - w.imag),
    "multiply": _multiply,
    "divide": _divide,
    "negative": lambda z: complex_of(-z.real, -z.imag),
    "positive": lambda z: z,
    "conjugate": lambda z: complex_of(z.real, -z.imag),
    "absolute": lambda z: np.hypot(z.real, z.imag),
    "square": lambda z: _multiply(z, z),
    "reciprocal": _reciprocal,
    "power": _power,
    "float_power": _power,
    "sign": _sign,
    "rint": lambda z: complex_of(np.rint(z.real), np.rint(z.imag)),
    "isnan": lambda z: np.isnan(z.real) | np.isnan(z.imag),
    "isinf": lambda z: np.isinf(z.real) | np.isinf(z.imag),
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
}
REAL_ON_THE_RIGHT: dict[str, Callable[[complex, float], complex]] = {
    "add": lambda z, x: complex(z.real + x, z.imag),
    "sub": lambda z, x: complex(z.real - x, z.imag),
    "mul": lambda z, x: complex(z.real * x, z.imag * x),
    "truediv": lambda z, x: complex(z.real / x, z.imag / x),
}
REAL_ON_THE_LEFT: dict[str, Callable[[float, complex], complex]] = {
    "add": lambda x, z: complex(x + z.real, z.imag),
    "sub": lambda x, z: complex(x - z.real, -z.imag),
    "mul": lambda x, z: complex(x * z.real, x * z.imag),
    "truediv": _divide_real,
}
"""Python does not make a real operand complex first, so it adds no zero, and multiplies no infinity by one."""
PYTHONS_OWN: dict[str, Callable[..., Any]] = {
    "multiply": _multiply_as_python,
    "divide": _divide_as_python,
    "power": _power_as_python,
}
"""Where Python's `complex` rounds differently from NumPy's."""
