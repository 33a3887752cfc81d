"""Calls back once another package is imported, so that kdsl need not import it and the order does not matter."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    """`callback` takes the module: now, if it is imported already."""
    if module := sys.modules.get(name):
        callback(module)
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))


class _Watcher:
    """A finder that leaves the finding to the others. It stays in `sys.meta_path`, which other threads iterate over."""

    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self._name, self._callback, self._is_asking = name, callback, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking or name in sys.modules:
            return None
        self._is_asking = True  # under the import lock
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._callback)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, loader: Any, callback: Callable[[Any], None]) -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(module)
