"""What a kernel sends to another process: its function and its source, never its machine code."""

import functools
import sys
from types import CellType, FunctionType, MethodType
from typing import Any

from kdsl.cache.packages import is_users
from kdsl.interface.ctypes_pickling import allow_pickling
from kdsl.interface.rewrites import Rewrite, Rule
from kdsl.language.marks import is_marked
from kdsl.language.sources import Source, code_digest, nested_codes, signature_of, source_of

_WRAPPERS: dict[type, tuple[str, ...]] = {
    Rewrite: ("action", "kinds"),
    Rule: ("before", "after", "when"),
    CellType: ("cell_contents",),
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def look_up(module_name: str, path: str) -> Any:
    """What a module has under a dotted name, or None."""
    found: Any = sys.modules.get(module_name)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def renamed(function: FunctionType, qualified_name: str) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, None, function.__closure__)
    for name in ("__module__", "__doc__", "__defaults__", "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    declared = signature_of(function).parameters.values()
    copy.__annotations__ = {each.name: each.annotation for each in declared if each.annotation is not each.empty}
    copy.__qualname__ = qualified_name
    return copy


def sources_to_send(function: FunctionType, rewrites: object) -> dict[str, Source]:
    """Of the function, and of what it and its rewrites use from `__main__`, which the other process may not have."""
    sources: dict[str, Source] = {}
    pending: list[Any] = [function, rewrites]
    seen: dict[int, object] = {}
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        if is_marked(value):
            _name_as_variable(value, function.__module__)
        if value is function or (type(value) is FunctionType and is_users(value) and _travels(value)):
            sources[code_digest(value.__code__)] = source_of(value)
            pending += _used_by(value)
        else:
            allow_pickling(value)
            pending += _held_by(value)
    return sources


def _name_as_variable(copy: FunctionType, kernel_module: str) -> None:
    """After `p = kdsl.primitive(f)`, the name of `p` leads to `f`.

    Pickle would refuse it. Cloudpickle would send a second one, and a rule about that would not match the first.
    """
    if look_up(copy.__module__, copy.__qualname__) is not copy:
        for module in (copy.__module__, kernel_module):
            for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
                if value is copy:
                    copy.__module__, copy.__qualname__ = module, name
                    return


def _travels(value: Any) -> bool:
    return value.__module__ == "__main__" or "<locals>" in value.__qualname__


def _used_by(function: FunctionType) -> list[object]:
    named = [function.__globals__.get(name) for code in nested_codes(function.__code__) for name in code.co_names]
    return [*named, function.__closure__, function.__defaults__, function.__kwdefaults__]


def _held_by(value: Any) -> list[object]:
    if isinstance(value, tuple | list | dict):
        return [type(value), *(value.values() if isinstance(value, dict) else value)]
    if isinstance(value, type):
        return [*value.__bases__, *vars(value).values()] if _travels(value) else []
    if _travels(type(value)):
        return [type(value), getattr(value, "__dict__", None)]
    try:
        return [getattr(value, name) for name in _WRAPPERS.get(type(value), ())]
    except ValueError:  # an empty cell
        return []
