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
_ENTRIES = ("match_and_rewrite", "apply")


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
        self._namespaces: list[Any] = []  # classes, and the dicts of modules and instances
        self._attributes = {"__call__", *_ENTRIES}  # which are all that count in those
        self._stored: set[str] = set()
        pending = list(rewrites)
        while pending and len(self._objects) < _MAX_OBJECTS:
            fresh = {id(value): value for value in pending if id(value) not in self._objects}
            self._objects |= fresh
            pending = [held for value in fresh.values() for held in self._look_into(value)]
            pending += [member for holder in self._namespaces for member in self._named_in(holder)]
            pending = [value for value in pending if id(value) not in self._objects]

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
            self._namespaces += [base for base in value.__mro__ if not is_library(base.__module__)]
            return []
        names = getattr(value, "__dict__", None) if kind.__dictoffset__ else None
        if not isinstance(names, dict) or (isinstance(value, ModuleType) and is_library(value.__name__)):
            return [kind]
        if is_library(kind.__module__) and any(hasattr(kind, name) for name in _ENTRIES):
            self._attributes |= names.keys()  # xDSL's own code reads them, and they may hold users' patterns
        self._namespaces.append(names)
        return [kind]

    def _named_in(self, holder: Any) -> Iterator[object]:
        members = holder if isinstance(holder, dict) else vars(holder)
        for name in self._attributes & members.keys():
            member = members[name]
            # Other descriptors give a new object at every look.
            if members is holder or type(member) is FunctionType or not hasattr(type(member), "__get__"):
                self._watch(holder, name)
            yield member

    def _look_into_function(self, function: FunctionType) -> list[object]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells = {name: cell for name, cell in cells.items() if cell != CellType()}
        if not is_users(function):  # such as a decorator's wrapper
            return [cell.cell_contents for cell in cells.values() if type(cell.cell_contents) is FunctionType]
        found = [self._watch(function, name) for name in ("__code__", "__defaults__", "__kwdefaults__")]
        codes = list(nested_codes(function.__code__))
        stored = {name for code in codes for name in names_in(code, "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")}
        self._stored |= stored
        for code in codes:
            self._attributes.update(code.co_names)
            found += [self._watch(function.__globals__, name) for name in globals_named(code)]
        return [*found, *(self._watch(cell, "cell_contents") for name, cell in cells.items() if name not in stored)]
