"""Notices when a rewrite is edited. Its code runs without being traced, so all that the code names is watched.

What a rewrite changes itself, such as a counter or a log, is its state and no edit.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from kdsl.cache.packages import is_library, is_users
from kdsl.cache.untraced import globals_named, names_in
from kdsl.interface.program import ABSENT, Read, Snapshot
from kdsl.interface.rewrites import Rewrite, Rule
from kdsl.language.sources import nested_codes

_MAX_OBJECTS = 2000


class _Contents(Snapshot):
    is_state = False

    @property
    def unchanged(self) -> bool:
        return self.is_state or super().unchanged


class Edits:
    def __init__(self, rewrites: Sequence[object]) -> None:
        self._reads: dict[tuple[int, str], Read] = {}
        self._contents: list[_Contents] = []
        self._objects: dict[int, object] = {}
        self._namespaces: list[dict[str, Any]] = []  # of modules and instances, in which only `_attributes` count
        self._attributes: set[str] = set()
        self._stored: set[str] = set()
        pending = list(rewrites)
        while pending and len(self._objects) < _MAX_OBJECTS:
            fresh = {id(value): value for value in pending if id(value) not in self._objects}
            self._objects |= fresh
            pending = [held for value in fresh.values() for held in self._look_into(value)]
            for names in self._namespaces:
                named = (name for name in self._attributes & names.keys() if (id(names), name) not in self._reads)
                pending += [self._watch(names, name) for name in named]

    @property
    def reads(self) -> tuple[Read, ...]:
        contents = (Read(each, "unchanged", True) for each in self._contents if not each.is_state)
        return (*(read for read in self._reads.values() if read.name not in self._stored), *contents)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around all that may run the rewrites."""
        intact = [each for each in self._contents if each.unchanged]
        try:
            yield
        finally:
            for each in intact:
                each.is_state |= not each.unchanged

    def _watch(self, holder: Any, name: str) -> object:
        value = holder.get(name, ABSENT) if isinstance(holder, dict) else getattr(holder, name)
        self._reads[id(holder), name] = Read(holder, name, value)
        return value

    def _look_into(self, value: Any) -> list[object]:
        kind = type(value)
        if kind is FunctionType:
            return self._look_into_function(value)
        if kind in (Rewrite, Rule):
            return list(vars(value).values())
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if kind is functools.partial:
            return [value.func, value.args, value.keywords]
        if kind in (property, staticmethod, classmethod):
            return [value.fget if kind is property else value.__func__]
        if isinstance(value, list | set | dict):
            self._contents.append(_Contents(value))
        if isinstance(value, tuple | list | dict):
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, type):
            return [] if is_library(value.__module__) else self._look_into_class(value)
        names = getattr(value, "__dict__", None) if kind.__dictoffset__ else None
        if isinstance(names, dict) and not (isinstance(value, ModuleType) and is_library(value.__name__)):
            self._namespaces.append(names)
        return [kind]

    def _look_into_class(self, kind: type) -> list[object]:
        members = {name: member for name, member in vars(kind).items() if name == "__call__" or name[:2] != "__"}
        for name, member in members.items():
            if type(member) is FunctionType or not hasattr(type(member), "__get__"):
                self._watch(kind, name)
        return [*kind.__bases__, *members.values()]

    def _look_into_function(self, function: FunctionType) -> list[object]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells = {name: cell for name, cell in cells.items() if cell != CellType()}
        if not is_users(function):  # such as a decorator's wrapper
            return [cell.cell_contents for cell in cells.values() if type(cell.cell_contents) is FunctionType]
        found = [self._watch(function, name) for name in ("__code__", "__defaults__", "__kwdefaults__")]
        codes = list(nested_codes(function.__code__))
        stored = {name for code in codes for name in names_in(code, "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")}
        if function.__name__ not in ("__init__", "__post_init__"):
            self._stored |= stored
        for code in codes:
            self._attributes.update(code.co_names)
            found += [self._watch(function.__globals__, name) for name in globals_named(code)]
        return [*found, *(self._watch(cell, "cell_contents") for name, cell in cells.items() if name not in stored)]
