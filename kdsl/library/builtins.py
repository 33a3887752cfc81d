"""Python's builtins that other operations can express, and their relatives in `functools` and `operator`."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kdsl.language.primitives import fma, rarely, require
from kdsl.library.integers import modular_power

Number = Any

_MOST_SORTED = 32
_EXACT_POWERS_OF_TEN = 22


def fold(function: Callable[[Any, Any], Any], items: Iterable[Any], total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def add_up(items: Iterable[Any], /, start: Any = 0) -> Any:
    total = start
    for item in items:
        total = total + item  # spelled out, so that a total that would narrow is noticed
    return total


def true_divide(x: int, y: int) -> float:
    """`x / y` of Python ints, which is rounded once even where they are no floats."""
    quotient = float(x) / float(y)
    if rarely((x > 2**53) | (x < -(2**53)) | (y > 2**53) | (y < -(2**53))):
        divisor, scale = np.int64(abs(y)).view(np.uint64), 1.0
        digits, rest = divmod(np.int64(abs(x)).view(np.uint64), divisor)
        while digits < 2**55 and rest:  # long division, to two bits beyond those that are kept
            digits, rest, scale = 2 * digits + (2 * rest >= divisor), 2 * rest % divisor, scale / 2
        quotient = math.copysign(float(digits | (rest != 0)) * scale, quotient)
    return quotient


def _any(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Iterable[Any], wanted: Any) -> bool:
    return _any(item == wanted for item in items)


def _precedes(a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    if not (a and b):
        return len(a) < len(b)
    return _precedes(a[1:], b[1:]) if a[0] == b[0] else a[0] < b[0]


def _equal(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all(x == y for x, y in zip(a, b, strict=True))


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    # Of tuples, by the operator's name.
    "eq": _equal,
    "ne": lambda a, b: not _equal(a, b),
    "lt": _precedes,
    "gt": lambda a, b: _precedes(b, a),
    "le": lambda a, b: _precedes(a, b) or _equal(a, b),
    "ge": lambda a, b: _precedes(b, a) or _equal(a, b),
}


def _sorted(items: Iterable[Any], /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> list[Any]:
    """Exchanges only neighbours, which keeps equal items in order."""
    pairs = [(item if key is None else key(item), item) for item in items]
    require(len(pairs) <= _MOST_SORTED, f"`sorted` takes at most {_MOST_SORTED} run-time values.")
    for at in [at for end in range(1, len(pairs)) for at in range(end, 0, -1)]:
        left, right = pairs[at - 1], pairs[at]
        misplaced = operator.lt(left[0], right[0]) if reverse else operator.lt(right[0], left[0])
        pairs[at - 1], pairs[at] = (right, left) if misplaced else (left, right)
    return [item for _, item in pairs]


def is_integer(x: Number) -> bool:
    return bool(x - np.floor(x) == 0)


def rounding(direction: np.ufunc) -> Callable[[Number], int]:
    return lambda x: int(direction(x) if not isinstance(x, int | np.integer | np.bool_) else x)


def _round_integer(n: int, digits: int) -> int:
    if digits >= 0:
        return n
    unit: int = 10**-digits
    if unit >= 2**63:
        return 0 if -unit // 2 <= n <= unit // 2 else (1 if n > 0 else -1) * unit
    count, rest = divmod(n, unit)
    return (count + (rest + count % 2 > unit // 2)) * unit


def _round_float(x: float, digits: int) -> float:
    """Rounds the exact value of x, as Python does: what scaling loses decides an apparent tie."""
    unit = float(10 ** abs(digits))
    scaled = x * unit if digits >= 0 else x / unit
    lost = fma(x, unit, -scaled) if digits >= 0 else fma(-scaled, unit, x)
    whole = np.rint(scaled)
    if abs(scaled - whole) == 0.5 and lost != 0:
        whole = np.ceil(scaled) if lost > 0 else np.floor(scaled)
    return float(whole / unit if digits >= 0 else whole * unit) if abs(scaled) < 2.0**53 else x


def _round(number: Number, ndigits: Any = None) -> Number:
    if ndigits is None:
        return rounding(np.rint)(number)
    digits = operator.index(ndigits)
    require(
        abs(digits) <= _EXACT_POWERS_OF_TEN,
        f"`round` takes `ndigits` that is known at compile time and within {_EXACT_POWERS_OF_TEN} of zero.",
    )
    if isinstance(number, np.generic):
        return np.round(number, digits)
    return _round_integer(int(number), digits) if isinstance(number, int) else _round_float(number, digits)


def _divmod(x: Number, y: Number, /) -> Any:
    if isinstance(x, int) and isinstance(y, int):
        return x // y, x % y
    if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):
        return np.divmod(x, y)
    quotient, rest = np.divmod(x, y)
    from_numpy = isinstance(x, np.generic) or isinstance(y, np.generic)
    return (quotient, rest) if from_numpy else (float(quotient), float(rest))


def _pow(base: Number, exp: Number, mod: Number = None) -> Number:
    if mod is None:
        return base**exp
    require(all(isinstance(n, int) for n in (base, exp, mod)), "`pow` with a modulus takes Python ints.")
    return modular_power(int(base), int(exp), int(mod))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    any: _any,
    all: _all,
    sorted: _sorted,
    divmod: _divmod,
    pow: _pow,
    round: _round,
    operator.contains: lambda items, wanted, /: wanted in items,
    operator.countOf: lambda items, wanted, /: sum(int(item == wanted) for item in items),
    operator.inv: lambda x, /: ~x,
    operator.is_: lambda a, b, /: a is b,
    operator.is_not: lambda a, b, /: a is not b,
    operator.not_: lambda x, /: not x,
    operator.truth: lambda x, /: bool(x),
}
