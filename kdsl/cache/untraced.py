"""Allows for users' code that runs during a compilation without being traced, and so leaves no record of its reads.

Rewrites do. So may the methods of an enum, and special methods: `x in items` has CPython call `__eq__`. Where there is
any such code, every function in sight counts with all the globals that it names.
"""

import abc
import dis
import enum
import hashlib
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kdsl.cache.descriptions import LEFT_OUT, NoFingerprint, is_array
from kdsl.cache.packages import is_library, is_users, only_computes
from kdsl.cache.survey import Survey
from kdsl.language.sources import nested_codes

_ONLY_TRACED = frozenset({"__call__", "__init__", "__new__", "__post_init__"})
_REACHING_OUTSIDE = frozenset(
    {"__import__", "eval", "exec", "globals", "input", "open", "fromfile", "genfromtxt", "load", "loadtxt", "memmap"}
)
_HEAP_TYPE = 1 << 9
_MAX_ARRAY_BYTES = 1 << 20


def add_untraced_reads(survey: Survey, captured: Sequence[object], *, has_rewrites: bool) -> None:
    if has_rewrites or any(map(_has_untraced_methods, _of_type(survey, type))):
        _add_all_that_is_named(survey)
        for array in filter(is_array, survey.objects):
            if not any(array is other for other in captured):
                survey.note(_contents(array))
    for function in _written_by_users(survey):
        if any(LEFT_OUT.intersection(code.co_names) for code in nested_codes(function.__code__)):
            raise NoFingerprint(f"{function.__qualname__} looks into a namespace")
    classes = _of_type(survey, type)  # `register` makes subclasses without changing either class
    survey.note([issubclass(kind, base) for base in classes if type(base) is abc.ABCMeta for kind in classes])


def _of_type(survey: Survey, kind: type) -> list[Any]:
    return [value for value in survey.objects if issubclass(type(value), kind)]


def _written_by_users(survey: Survey) -> list[FunctionType]:
    return list(filter(_is_written_by_user, _of_type(survey, FunctionType)))


def _is_written_by_user(function: FunctionType) -> bool:
    return is_users(function) and not function.__code__.co_qualname.startswith("__create_fn__")  # as by `dataclass`


def _has_untraced_methods(kind: type) -> bool:
    bases = [base for base in kind.__mro__ if base.__flags__ & _HEAP_TYPE]  # the others hold no Python function
    for name, member in (item for base in bases for item in vars(base).items()):
        if issubclass(kind, enum.Enum) or (name.startswith("__") and name.endswith("__") and name not in _ONLY_TRACED):
            if any(map(_is_written_by_user, _functions_in(member))):
                return True
    return False


def _functions_in(member: object) -> Iterator[FunctionType]:
    parts = member, *(getattr(member, name, None) for name in ("fget", "func", "__func__", "__wrapped__"))
    return (part for part in parts if type(part) is FunctionType)


def _add_all_that_is_named(survey: Survey) -> None:
    followed: set[FunctionType] = set()
    attributes: set[str] = set()
    known = 0
    while known < len(survey.objects):
        known = len(survey.objects)
        for function in _written_by_users(survey):
            if function not in followed:
                followed.add(function)
                for code in nested_codes(function.__code__):
                    if names_in(code, "IMPORT_NAME"):
                        raise NoFingerprint(f"{code.co_qualname} imports a module")
                    attributes.update(code.co_names)
                    for name in globals_named(code):
                        survey.item(function.__globals__, name)
        for module in _of_type(survey, ModuleType):
            _add_attributes(survey, module, attributes)
    if attributes & _REACHING_OUTSIDE:
        raise NoFingerprint("untraced code may read files")


def names_in(code: CodeType, *opnames: str) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname in opnames]


def globals_named(code: CodeType) -> list[str]:
    return names_in(code, "LOAD_GLOBAL", "LOAD_NAME")


def _add_attributes(survey: Survey, module: ModuleType, names: set[str]) -> None:
    if is_library(module.__name__):
        if not only_computes(module.__name__):
            raise NoFingerprint(f"untraced code may use {module.__name__}")
    elif names & {"getattr", "vars", "attrgetter"}:
        raise NoFingerprint(f"untraced code may read anything in {module.__name__}")
    else:
        for name in sorted(names & vars(module).keys()):
            survey.item(vars(module), name)


def _contents(array: Any) -> object:
    if type(array) is not np.ndarray or array.dtype.hasobject or array.nbytes > _MAX_ARRAY_BYTES:
        raise NoFingerprint("untraced code may read a large array")
    return array.shape, array.strides, hashlib.sha256(array.tobytes()).digest()
