"""What all compiled code depends on: kdsl's own code, the packages under it, and the processor."""

import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numpy as np

from kdsl.cache import store
from kdsl.language.sources import changed_since_import
from kdsl.native.machine import host_machine


@functools.cache
def toolchain_key() -> str | None:
    """None where it cannot be told, and then nothing is cached."""
    try:
        code, xdsl = list(map(_digest, _own_files())), _xdsl_release()
    except OSError:
        return None
    if not (code and xdsl and is_as_imported()):
        return None
    python = sys.version, sys.abiflags, sys.flags.optimize
    return store.key_of(code, python, np.__version__, llvmlite.__version__, xdsl, host_machine())


def is_as_imported() -> bool:
    """After an upgrade or an edit, the files of kdsl may not be the code that runs."""
    return not any(map(changed_since_import, _own_files()))


def runtime_code(name: str, source: Callable[[], str], *, scheduled: bool = False) -> bytes:
    """Host code for the LLVM IR that `source` writes. That must be the same in every process: no addresses."""
    toolchain = toolchain_key()
    key = store.key_of(toolchain, name)
    if toolchain and (kept := store.read(key)):
        return kept
    code = host_machine().object_code(source(), scheduled=scheduled)
    if toolchain and is_as_imported():
        store.write(key, code)
    return code


def _digest(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return hashlib.sha256(file.read()).digest()


@functools.cache
def _own_files() -> list[str]:
    folders = os.walk(Path(__file__).parent.parent)
    return sorted(os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(".py"))


def _xdsl_release() -> list[str]:
    """Importing `importlib.metadata` would take longer than the rest of a hit."""
    spec = importlib.util.find_spec("xdsl")
    installed = os.listdir(Path(spec.origin).parent.parent) if spec and spec.origin else ()
    return sorted(name for name in installed if name.startswith("xdsl-") and name.endswith(".dist-info"))
