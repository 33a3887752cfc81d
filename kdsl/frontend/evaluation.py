"""Runs pure Python at compile time, on values that are known."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, TypeGuard

import numpy as np

from kdsl.frontend.context import Trace, literal
from kdsl.frontend.outside import is_fixed
from kdsl.frontend.values import Symbolic, Value, is_known
from kdsl.interface.signature import take_apart
from kdsl.language.errors import CompileError

NOT_EVALUATED = object()
_SPECIAL_METHODS = ("repr", "str", "format", "eq", "hash", "lt", "gt", "le", "ge", "index", "float", "iter", "getattr")


def run_python(t: Trace, function: Callable[..., Any], /, *args: Value, **kwargs: Value) -> Value:
    """An error about the values is raised when the run gets here; one about their types is a CompileError."""
    try:
        with np.errstate(all="ignore"):
            result = function(*args, **kwargs)
    except (ArithmeticError, ValueError, IndexError) as error:
        t.fail(type(error), literal(str(error)))
    except (TypeError, AttributeError, KeyError) as error:
        raise CompileError(f"{type(error).__name__}: {error}") from None
    if isinstance(result, np.ndarray):
        raise CompileError("This way to make an array is not supported in a kernel. Use `np.array`.")
    return result


def evaluate_known(t: Trace, function: Callable[..., Any], /, *args: Value, **kwargs: Value) -> Value:
    """For a function that compares, hashes, converts or shows its arguments, which must not run the user's code."""
    refuse_own_methods((args, kwargs))
    return run_python(t, function, *args, **kwargs)


def refuse_own_methods(value: Value) -> None:
    if method := _own_special_method(value):
        raise CompileError(f"This could run `{method.__qualname__}` at compile time. Work on the object's fields.")


def is_users_own(method: object) -> TypeGuard[FunctionType]:
    """False for what `dataclass`, `NamedTuple`, `Enum` and kdsl's dependencies provide."""
    if not isinstance(method, FunctionType) or "__create_fn__" in inspect.unwrap(method).__code__.co_qualname:
        return False
    module = method.__globals__.get("__name__", "")
    return not is_fixed(module) and module not in ("collections", "dataclasses", "enum", "fractions", "numbers")


def special_method(t: Trace, value: Value, name: str) -> FunctionType | None:
    """The method `__name__`, if the user's own class defines it. It is to be traced, never run."""
    if isinstance(value, Symbolic) or not is_users_own(getattr(type(value), f"__{name}__", None)):
        return None
    method: FunctionType = t.outside.watch(type(value), f"__{name}__")
    return method


def _own_special_method(value: Value) -> FunctionType | None:
    if isinstance(value, Symbolic):
        return None
    methods = (getattr(type(value), f"__{name}__", None) for name in _SPECIAL_METHODS)
    nested = map(_own_special_method, _contents(value))
    return next(filter(is_users_own, methods), None) or next(filter(None, nested), None)


def _contents(value: Value) -> Iterable[Value]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | set | frozenset):
        return value
    parts = take_apart(value)
    return parts[1] if parts else ()


def evaluate_numbers(function: Callable[..., Any], args: Sequence[Value]) -> Value:
    """NOT_EVALUATED where the run must decide: in a kernel, `1.0 / 0` is inf and `(-8.0) ** 0.5` is NaN."""
    if not is_known(tuple(args)):
        return NOT_EVALUATED
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except (ArithmeticError, ValueError, TypeError):
        return NOT_EVALUATED
    turned_complex = type(result) is complex and function is not complex and not any(map(np.iscomplexobj, args))
    return NOT_EVALUATED if turned_complex or isinstance(result, np.ndarray) else result
