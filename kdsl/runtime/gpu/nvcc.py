"""Has nvcc build a file of C++ into a shared library, which is kept in the cache, and loads it."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kdsl.cache import store
from kdsl.interface.imports import CPP_ENTRY, CppUnit
from kdsl.language.errors import CompileError

_OPTIONS = ("-std=c++17", "-O2", "--expt-relaxed-constexpr", "-shared", "-Xcompiler=-fPIC", "-Xlinker=-s,-Bsymbolic")
_IN_WHEELS = "nvidia/cu13"
_SHOWN_LINES = 30
_ENTRIES: dict[str, Any] = {}
"""Never unloaded, since a graph may hold their kernels."""


def entry_of(unit: CppUnit, arch: str | None) -> Any:
    """The unit's entry, as a ctypes function."""
    nvcc, folders = _nvcc(unit), [_folder(unit, include) for include in unit.includes]
    files = [nvcc, *sorted(path for folder in folders for path in _files_in(folder))]
    states = [(file, (status := os.stat(file)).st_size, status.st_mtime_ns) for file in files]
    command = [nvcc, *_OPTIONS, f"-arch={arch or 'native'}", *(f"-I{folder}" for folder in folders)]
    if _IN_WHEELS in nvcc:  # PyTorch pins the wheel of the headers, so that of nvcc is often a minor version ahead
        command.append("-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK")
    key = store.key_of(unit.source, command, states)
    if key not in _ENTRIES:
        with tempfile.TemporaryDirectory(prefix="kdsl-") as folder:
            library = Path(folder, f"{key}.so")  # the dynamic loader takes equal names for equal libraries
            if (kept := store.read(key)) is None:
                _compile(unit, command, library)
                store.write(key, library.read_bytes())
            else:
                library.write_bytes(kept)
            _ENTRIES[key] = ctypes.CDLL(str(library))[CPP_ENTRY]
    return _ENTRIES[key]


def _compile(unit: CppUnit, command: list[str], library: Path) -> None:
    library.with_name("unit.cu").write_text(unit.source, encoding="utf-8")
    done = subprocess.run(
        [*command, "unit.cu", "-o", library.name], cwd=library.parent, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        shown = "\n".join((done.stdout + done.stderr).splitlines()[:_SHOWN_LINES])
        raise CompileError(f"nvcc cannot compile `{unit.name}`, which `lower(...).cuda()` shows:\n{shown}")


def _installed(relative: str) -> Iterator[str]:
    paths = (os.path.abspath(os.path.join(entry, relative)) for entry in sys.path)
    return filter(os.path.exists, paths)


def _nvcc(unit: CppUnit) -> str:
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = (
        next(_installed(f"{_IN_WHEELS}/bin/nvcc"), None) or shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
    )
    if found is None:
        raise CompileError(f"`{unit.name}` needs nvcc. Put it on PATH, or `pip install nvidia-cuda-nvcc`.")
    return found


def _folder(unit: CppUnit, include: str) -> str:
    if (found := next(_installed(include), None)) is None:
        place = "" if os.path.isabs(include) else " below any entry of `sys.path`. Install the package that has it"
        raise CompileError(f"`{unit.name}` needs the headers in {include}, and there is no such folder{place}.")
    return found


def _files_in(folder: str) -> Iterator[str]:
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return filter(os.path.exists, paths)  # not a broken link
