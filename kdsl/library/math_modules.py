"""The functions of Python's `math` and `cmath`. They compute in double precision and return Python's numbers."""

import cmath
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kdsl.language.primitives import fma
from kdsl.library import integers
from kdsl.library.builtins import fold, rounding
from kdsl.library.complex_functions import from_polar
from kdsl.library.math.gamma import gamma, lgamma
from kdsl.library.representation import two_sum

Number = Any


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*[np.float64(float(arg)) for arg in args]).item()


def _on_complex(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda z, /: function(np.complex128(z)).item()


def _log(x: Number, base: Number = None, /) -> float:
    logarithm = float(np.log(float(x)))
    return logarithm if base is None else logarithm / math.log(base)


def _complex_log(z: Number, base: Number = None, /) -> complex:
    logarithm = complex(np.log(complex(z)))
    return logarithm if base is None else logarithm / cmath.log(base)


def _dist(p: Iterable[Number], q: Iterable[Number], /) -> float:
    """Scales the sides so that no square overflows, and keeps what their sum rounds away."""
    largest = total = lost = 0.0
    for a, b in zip(p, q, strict=True):
        largest = max(largest, abs(float(a) - float(b)))
    factor = 2.0**-600 if largest > 2.0**400 else 2.0**600 if largest < 2.0**-400 else 1.0
    for a, b in zip(p, q, strict=True):
        side = (float(a) - float(b)) * factor
        total, error = two_sum(total, side * side)
        lost += error
    return largest if largest == math.inf else math.sqrt(total + lost) / factor


def _hypot(*sides: Number) -> float:
    return float(np.hypot(float(sides[0]), float(sides[1]))) if len(sides) == 2 else _dist(sides, (0,) * len(sides))


def _fsum(items: Iterable[Number], /) -> float:
    """Shewchuk's method: the exact sum as floats that do not overlap, the smallest first, and then one rounding."""
    terms = [float(item) for item in items]
    pieces: list[float] = []
    for term in terms:
        for at in tuple(range(len(pieces))):
            term, pieces[at] = two_sum(term, pieces[at])
        pieces.append(term)
    total = lost = below = 0.0
    for piece in reversed(pieces):
        if lost == 0:
            total, lost = two_sum(total, piece)
        elif below == 0:
            below = piece
    beyond = total + 2 * lost
    if below != 0 and (below < 0) == (lost < 0) and beyond - total == 2 * lost:  # it only looked like a tie
        total = beyond
    return total if math.isfinite(total) else sum(term * 2.0**-32 for term in terms) * 2.0**32


def _remainder(x: Number, y: Number) -> Number:
    """Modulo 2 y, the quotient is even; each subtraction is exact."""
    step = abs(y)
    rest = np.fmod(abs(x), 2 * step)
    if 2 * rest > step:
        rest -= step
        rest = rest - step if 2 * rest >= step else rest
    return rest * np.copysign(1, x)


def _ulp(x: Number) -> Number:
    size = min(abs(x), np.float64(2.0**1023))  # the largest float has no successor
    return np.spacing(size) if np.isfinite(x) else abs(x)


def _closeness(kind: type) -> Callable[..., bool]:
    def isclose(a: Number, b: Number, *, rel_tol: Number = 1e-9, abs_tol: Number = 0.0) -> bool:
        if rel_tol < 0 or abs_tol < 0:
            raise ValueError("tolerances must be non-negative")
        a, b = kind(a), kind(b)
        distance = abs(a - b)
        near = distance <= float(rel_tol) * max(abs(a), abs(b)) or distance <= float(abs_tol)
        return bool(a == b or (near and not np.isinf(a) and not np.isinf(b)))

    return isclose


_IN_BOTH = "sqrt exp log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf isfinite"
_ONLY_REAL = "cbrt exp2 expm1 log2 log1p atan2 pow copysign fabs fmod degrees radians nextafter"
_LEAST_NORMAL = 2.0**-1022
_IN_NEWER_PYTHONS: dict[str, Callable[..., Any]] = {
    "fma": _on_floats(fma),
    "fmax": _on_floats(np.fmax),
    "fmin": _on_floats(np.fmin),
    "isnormal": lambda x, /: _LEAST_NORMAL <= abs(float(x)) < math.inf,
    "issubnormal": lambda x, /: 0 < abs(float(x)) < _LEAST_NORMAL,
    "signbit": _on_floats(np.signbit),
    "sumprod": lambda p, q, /: sum(a * b for a, b in zip(p, q, strict=True)),
}

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _on_floats(getattr(np, name)) for name in f"{_IN_BOTH} {_ONLY_REAL}".split()},
    **{getattr(math, name): rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{getattr(math, name): getattr(integers, name) for name in ("gcd", "lcm", "isqrt", "factorial", "perm", "comb")},
    **{getattr(math, name): function for name, function in _IN_NEWER_PYTHONS.items() if hasattr(math, name)},
    math.dist: _dist,
    math.frexp: lambda x, /: tuple(part.item() for part in np.frexp(float(x))),
    math.fsum: _fsum,
    math.gamma: _on_floats(gamma),
    math.hypot: _hypot,
    math.isclose: _closeness(float),
    math.ldexp: lambda x, n, /: float(np.ldexp(float(x), operator.index(n))),
    math.lgamma: _on_floats(lgamma),
    math.log: _log,
    math.modf: lambda x, /: tuple(map(float, np.modf(float(x)))),
    math.prod: lambda items, /, *, start=1: fold(operator.mul, items, start),
    math.remainder: _on_floats(_remainder),
    math.ulp: _on_floats(_ulp),
    **{getattr(cmath, name): _on_complex(getattr(np, name)) for name in _IN_BOTH.split()},
    cmath.isclose: _closeness(complex),
    cmath.log: _complex_log,
    cmath.phase: _on_complex(np.angle),
    cmath.polar: lambda z, /: (abs(complex(z)), cmath.phase(z)),
    cmath.rect: _on_floats(from_polar),
}
