"""What a trace takes from outside its arguments. Each read is recorded, so that a change to it is noticed."""

import operator
import types
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from kdsl.frontend.values import Array, Value
from kdsl.interface.program import ABSENT, FixedRead, Read, Snapshot
from kdsl.interface.signature import take_apart

_FIXED_PACKAGES = frozenset({"builtins", "kdsl", "math", "numba", "numpy", "operator", "scipy"})
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)


def is_fixed(module_name: str) -> bool:
    """Whether the module is one whose names never change."""
    return module_name.partition(".")[0] in _FIXED_PACKAGES


class Outside:
    def __init__(self, capture: Callable[[Any, str], Array]) -> None:
        self._capture = capture
        self._reads: dict[tuple[int, str], Read] = {}
        self._adopted: dict[int, tuple[Any, Value]] = {}

    @property
    def reads(self) -> tuple[Read, ...]:
        return tuple(self._reads.values())

    def watch(self, holder: Any, name: str) -> Any:
        """A dict's item, which may be ABSENT, or another object's attribute."""
        value = holder.get(name, ABSENT) if isinstance(holder, dict) else getattr(holder, name)
        if type(value) is _LAZY_IMPORT:
            value = holder[name] = value.resolve()  # as the interpreter does when it first reads the name
        self._reads[id(holder), name] = Read(holder, name, value)
        return value

    def watch_contents(self, container: Any) -> None:
        self.watch(Snapshot(container), "unchanged")

    def read(self, holder: Any, name: str) -> Value:
        return self.adopt(self.watch(holder, name), name)

    def module_attribute(self, module: ModuleType, name: str) -> Value:
        value = getattr(module, name)  # this may import it
        if not is_fixed(module.__name__):
            return self.read(vars(module), name)
        self._reads[id(module), name] = FixedRead(module, name, value)
        return value

    def holds(self, value: Any) -> bool:
        """Whether `value` is an object that outlives the trace, rather than one that the trace made."""
        return id(value) in self._adopted

    def adopt(self, value: Any, name: str) -> Value:
        """`value` as the trace sees it: arrays are hidden arguments, and containers are watched copies."""
        if id(value) not in self._adopted:
            self._adopted[id(value)] = value, value  # a container may hold itself
            self._adopted[id(value)] = value, self._adopt(value, name)
        return self._adopted[id(value)][1]

    def _adopt(self, value: Any, name: str) -> Value:
        if hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic):
            return self._capture(value, name)
        if isinstance(value, list | set | dict):
            self.watch_contents(value)
        if type(value) is list:
            return [self.adopt(item, name) for item in value]
        if type(value) is dict:
            return {key: self.adopt(item, name) for key, item in value.items()}
        if (parts := take_apart(value)) is None:
            return value
        shell, fields = parts
        for key in shell.keys:
            self.watch(value, key)
        adopted = [self.adopt(field, name) for field in fields]
        if all(map(operator.is_, adopted, fields)):
            return value
        if hasattr(value, "__dict__"):  # the copy would not show a new attribute
            self.watch_contents(vars(value))
        return shell.fill(adopted)
