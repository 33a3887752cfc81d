"""A kernel's parameters: which are static, and how a call's arguments reach them."""

import inspect
import re
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from kdsl.interface.program import Read
from kdsl.interface.signature import STATIC
from kdsl.language.sources import signature_of

_DEFINING_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__")


class Parameter(NamedTuple):
    name: str
    static: bool
    variadic: bool


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        # Reloading a module in IPython replaces these on the function that exists.
        self.reads = tuple(Read(function, name, getattr(function, name)) for name in _DEFINING_ATTRIBUTES)
        declared = signature_of(function).parameters.values()
        self.each = tuple(
            Parameter(
                item.name,
                _is_static(item.annotation, function.__globals__),
                item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD),
            )
            for item in declared
        )
        # A real function with the same parameters binds quickly, and raises exactly Python's errors.
        bare = inspect.Signature([inspect.Parameter(item.name, item.kind) for item in declared])
        values = "".join(f"{item.name}, " for item in declared)
        namespace: dict[str, Any] = {}
        exec(f"def bind{bare}: return ({values})", namespace)
        bind = namespace.pop("bind")
        bind.__qualname__ = function.__qualname__
        bind.__defaults__, bind.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        self.bind: Callable[..., tuple[Any, ...]] = bind
        """Takes the kernel's arguments, and gives each parameter's value."""


def _is_static(annotation: object, namespace: dict[str, Any]) -> bool:
    if isinstance(annotation, str):
        return _names_static(annotation, namespace)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return any(_is_static(member, namespace) for member in typing.get_args(annotation))
    return any(isinstance(note, str) and note == STATIC for note in getattr(annotation, "__metadata__", ()))


def _names_static(text: str, namespace: dict[str, Any]) -> bool:
    """Looks up only the leading name: the rest may name what exists only for a type checker."""
    leading = re.search(r"[\w.]+", text)
    if leading is None:
        return False
    first, *attributes = names = leading[0].split(".")
    if first not in namespace:  # imported inside a function, or only for a type checker
        return names[-1] == "Static"
    value = namespace[first]
    for attribute in attributes:
        value = getattr(value, attribute, None)
    return not isinstance(value, str) and _is_static(value, namespace)
