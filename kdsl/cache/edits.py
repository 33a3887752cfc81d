"""Notices when a rewrite is edited. Its code runs without being traced, so all that the code names is watched.

What a rewrite changes itself, such as a counter or a log, is its state and no edit.
"""

import contextlib
import dis
import functools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from weakref import WeakSet

import numpy as np

from kdsl.cache.descriptions import LEFT_OUT
from kdsl.cache.packages import is_library, is_users
from kdsl.cache.untraced import globals_named, names_in
from kdsl.interface.program import ABSENT, Read, Snapshot, holds
from kdsl.interface.rewrites import Rewrite, Rule
from kdsl.language.sources import nested_codes

_MAX_OBJECTS = 2000
_ENTRIES = ("match_and_rewrite", "apply")
_MEASURES = ("shape", "size", "ndim", "dtype", "itemsize")
_NO_MEMBERS: dict[str, Any] = {}


class _Changeable:
    """Something that rewrites may change themselves, which makes it their state."""

    def __init__(self, test: Callable[[], bool]) -> None:
        self._holds: Callable[[], bool] | None = test
        _LIVE.add(self)

    @property
    def unchanged(self) -> bool:
        return self._holds is None or self._holds()

    def take_for_state(self) -> None:
        self._holds = None


class _Items(_Changeable):
    """Of a dict, in which counters may stand beside settings."""

    def __init__(self, items: dict[Any, Any]) -> None:
        self._items, self._seen, self._state = items, dict(items), set[object]()
        super().__init__(lambda: not self._changed())

    def _changed(self) -> list[object]:
        now, seen = dict(self._items), self._seen
        return [
            key for key in (now.keys() | seen.keys()) - self._state if now.get(key, ABSENT) is not seen.get(key, ABSENT)
        ]

    def take_for_state(self) -> None:
        self._state.update(self._changed())


_LIVE = WeakSet[_Changeable]()
"""Of all kernels, or two that share a rewrite would each take the other's compilation for an edit."""


class Edits:
    def __init__(self, rewrites: Sequence[object]) -> None:
        self._reads: dict[tuple[int, str], Read] = {}
        self._contents: list[_Changeable] = []
        self._objects: dict[int, object] = {}
        self._namespaces: list[Any] = []  # classes, modules and instances
        self._attributes = set(_ENTRIES)  # which, with special methods, are all that count in those
        self._stored: set[str] = set()
        self._sides: list[object] = []  # of rules. They are traced, so the arrays that they name are arguments
        self._explore(list(rewrites), watches_arrays=True)
        self._explore(self._sides, watches_arrays=False)
        reads = self._reads.values()
        fixed = [read for read in reads if read.name not in self._stored]
        self._contents += [_Changeable(functools.partial(holds, read)) for read in reads if read.name in self._stored]
        self.reads = (*fixed, *(Read(each, "unchanged", True) for each in self._contents))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around all that may run the rewrites."""
        intact = [each for each in list(_LIVE) if each.unchanged] if self._contents else []
        try:
            yield
        finally:
            for each in intact:
                if not each.unchanged:
                    each.take_for_state()

    def _explore(self, pending: list[Any], *, watches_arrays: bool) -> None:
        while pending and len(self._objects) < _MAX_OBJECTS:
            fresh = {id(value): value for value in pending if id(value) not in self._objects}
            self._objects |= fresh
            if watches_arrays:
                self._contents += [_elements_of(value) for value in fresh.values() if isinstance(value, np.ndarray)]
            pending = [held for value in fresh.values() for held in self._look_into(value)]
            pending += [member for holder in self._namespaces for member in self._named_in(holder)]
            pending = [value for value in pending if id(value) not in self._objects]

    def _watch(self, holder: Any, name: str) -> object:
        value = holder.get(name, ABSENT) if isinstance(holder, dict) else getattr(holder, name, ABSENT)
        self._reads[id(holder), name] = Read(holder, name, value)
        return value

    def _look_into(self, value: Any) -> list[object]:
        kind = type(value)
        if kind is FunctionType:
            return self._look_into_function(value)
        if kind is Rewrite:
            return [value.action]
        if kind is Rule:
            self._sides += [value.before, value.after]
            return [value.when]
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if kind is functools.partial:
            return [value.func, value.args, value.keywords]
        if kind in (property, staticmethod, classmethod):
            return [value.fget if kind is property else value.__func__]
        if isinstance(value, dict):
            self._contents.append(_Items(value))
        elif isinstance(value, list | set):
            self._contents.append(_Changeable(functools.partial(getattr, Snapshot(value), "unchanged")))
        if isinstance(value, tuple | list | dict):
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, type | ModuleType):
            if not is_library(value.__module__ if isinstance(value, type) else value.__name__):
                self._namespaces.append(value)
            return []
        if is_library(kind.__module__) and any(hasattr(kind, name) for name in _ENTRIES):
            self._attributes |= _own_members(value).keys()  # xDSL reads them, and they may hold users' patterns
        if kind.__dictoffset__ or not is_library(kind.__module__):
            self._namespaces.append(value)
        return [kind]

    def _named_in(self, holder: Any) -> Iterator[object]:
        is_class = isinstance(holder, type)
        bases = (holder if is_class else type(holder)).__mro__[::-1]
        inherited = {name: it for base in bases if not is_library(base.__module__) for name, it in vars(base).items()}
        if is_class:
            for name, member in inherited.items():
                if name in self._attributes or _is_special_method(name, member):
                    # Other descriptors give a new object at every look.
                    if type(member) is FunctionType or not hasattr(type(member), "__get__"):
                        self._watch(holder, name)
                    yield member
            return
        members = _own_members(holder)
        for name in self._attributes & (members.keys() | inherited.keys()):  # an instance may come to hide its class's
            is_slot = type(inherited.get(name)) is MemberDescriptorType
            yield self._watch(holder if is_slot else members, name)

    def _look_into_function(self, function: FunctionType) -> list[object]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells = {name: cell for name, cell in cells.items() if cell != CellType()}
        if not is_users(function):  # such as a decorator's wrapper
            return [cell.cell_contents for cell in cells.values() if type(cell.cell_contents) is FunctionType]
        own = [self._watch(function, name) for name in ("__code__", "__defaults__", "__kwdefaults__")]
        named = [(name, self._watch(cell, "cell_contents")) for name, cell in cells.items()]
        used = set[str]()
        for code in nested_codes(function.__code__):
            self._stored.update(names_in(code, "STORE_ATTR", "STORE_GLOBAL"))
            if not cells.keys().isdisjoint(names_in(code, "STORE_DEREF")):
                self._stored.add("cell_contents")
            self._attributes.update(code.co_names, (text for text in code.co_consts if type(text) is str))  # `getattr`
            named += [(name, self._watch(function.__globals__, name)) for name in globals_named(code)]
            used.update(_used_beyond_shape(code))
        return [*own, *(value for name, value in named if name in used or not isinstance(value, np.ndarray))]


def _used_beyond_shape(code: CodeType) -> Iterator[str]:
    """A schedule may measure the very array that each call changes."""
    steps = list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        is_measured = after.argval in _MEASURES or (before.argval == "len" and after.opname == "CALL")
        if isinstance(step.argval, str) and not (is_measured and after.opname in ("LOAD_ATTR", "CALL")):
            yield step.argval


def _is_special_method(name: str, member: object) -> bool:
    return name.startswith("__") and name not in LEFT_OUT and type(member) is FunctionType


def _own_members(value: object) -> dict[str, Any]:
    names = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
    return names if isinstance(names, dict) else _NO_MEMBERS


def _elements_of(array: np.ndarray) -> _Changeable:
    seen = array.tobytes()
    return _Changeable(lambda: array.tobytes() == seen)
