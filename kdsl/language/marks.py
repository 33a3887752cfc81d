"""The names that rewrites share with kernels, as plain Python."""

import functools
import numbers
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numpy as np

_PRIMITIVE = "_kdsl_primitive"


def marked(function: FunctionType, mark: str, value: object) -> FunctionType:
    """A copy with one more attribute. Unlike a wrapper, it is traced, cached and pickled as any function is."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function), **{mark: value})
    return copy


def is_marked(value: object) -> bool:
    return isinstance(value, FunctionType) and any(name.startswith("_kdsl_") for name in vars(value))


def primitive[F: Callable[..., Any]](function: F, /) -> F:
    """Keep each call of a helper as one named op at `traced`, for rewrites to match. What is left is inlined."""
    if not isinstance(function, FunctionType):
        raise TypeError(f"kdsl.primitive takes a Python function, not {function!r}")
    return cast(F, marked(function, _PRIMITIVE, True))


def is_primitive(function: object) -> bool:
    return isinstance(function, FunctionType) and _PRIMITIVE in vars(function)


@functools.singledispatch
def constant(value: object, /) -> Any:
    """The Python number that a traced value or an IR value is known to be, or else None."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, numbers.Number) else None
