"""Finds, in this process, the foreign functions that a binary calls."""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kdsl.interface.imports import CppUnit, Import, slot_of
from kdsl.language.errors import CompileError
from kdsl.runtime.gpu.nvcc import entry_of
from kdsl.runtime.threads import get_num_threads


def find_imports(imports: Sequence[Import], arch: str | None) -> dict[str, Any]:
    """By slot, a ctypes function. Its own memory is the slot, so a call goes where one from Python would go."""
    units = [each for each in imports if isinstance(each, CppUnit)]
    with ThreadPoolExecutor(get_num_threads()) as pool:
        entries = dict(zip(units, pool.map(lambda unit: entry_of(unit, arch), units), strict=True))
    found = {}
    for position, callee in enumerate(imports):
        if isinstance(callee, CppUnit):
            found[slot_of(position)] = entries[callee]
        else:
            found[slot_of(position)] = (
                _by_name(callee.name, callee.library) if callee.pointer is None else callee.pointer
            )
    return found


def _by_name(name: str, library: str) -> Any:
    if not name:
        raise CompileError("This IR calls a C function that has no name, so it cannot be found again from text.")
    try:
        return ctypes.CDLL(library or None)[name]
    except (OSError, AttributeError) as error:
        raise CompileError(f"This IR calls `{name}`, which cannot be found: {error}") from None
