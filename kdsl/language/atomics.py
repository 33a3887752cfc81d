"""Updates of one element that no other iteration can interrupt, as CPython runs them. Each returns the old value."""

import operator
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np

from kdsl.language.arrays import Array, stored

type Index = SupportsIndex | tuple[SupportsIndex, ...]
_LADDER = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # bfloat16 is of kind "V"


def require_operands(name: str, dtype: np.dtype[Any], ndim: int, index_count: int, *values: np.dtype[Any]) -> None:
    if index_count != ndim:
        raise TypeError(f"`{name}` takes one integer for each of the array's {ndim} axes, not {index_count}")
    if dtype.kind == "c" and name != "atomic_add":
        raise TypeError(f"`{name}` does not take an array of {dtype}")
    for value in values:
        if _LADDER[value.kind] > _LADDER[dtype.kind]:
            raise TypeError(f"`{name}` cannot put a value of {value} into an array of {dtype}. Convert it first")


def _change(name: str, a: Array, index: Index, following: Callable[..., Any], *values: Any) -> Any:
    element = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
    dtypes = (np.dtype(int) if type(value) is int else np.result_type(value) for value in values)
    require_operands(name, a.dtype, a.ndim, len(element), *dtypes)
    old = a[element]
    with np.errstate(all="ignore"):
        a[element] = following(old, *(stored(value, a.dtype) for value in values))
    return old


def atomic_add(a: Array, index: Index, v: Any) -> Any:
    """Adds `v`, converted as by `a[index] = v`. The parts of a complex number are added one after the other."""
    return _change("atomic_add", a, index, operator.add, v)


def atomic_min(a: Array, index: Index, v: Any) -> Any:
    """Stores `v` if it is less than the element."""
    return _change("atomic_min", a, index, min, v)


def atomic_max(a: Array, index: Index, v: Any) -> Any:
    """Stores `v` if it is greater than the element."""
    return _change("atomic_max", a, index, max, v)


def atomic_cas(a: Array, index: Index, old: Any, new: Any) -> Any:
    """Stores `new` if the element has the same bits as `old`."""

    def swap(current: Any, expected: Any, wanted: Any) -> Any:
        return wanted if current.tobytes() == expected.tobytes() else current

    return _change("atomic_cas", a, index, swap, old, new)
