"""The functions of other people that compiled code calls. It reaches each through a pointer from the loader."""

from dataclasses import dataclass, field
from typing import Any

CPP_ENTRY = "kdsl_entry"
"""`int32 (CUstream, const int64 *words)`, which a `CppUnit` defines. It gives 0, DECLINED, or one of CUDA's errors."""
DECLINED = -1


@dataclass(frozen=True)
class CFunction:
    name: str  # empty for one that is known only by its address
    library: str  # as `ctypes.CDLL` takes it; empty for the process itself, or where there is no name
    pointer: Any = field(default=None, compare=False)  # the ctypes function, unless this was read from text


@dataclass(frozen=True)
class CppUnit:
    """A file for nvcc."""

    name: str
    source: str
    includes: tuple[str, ...]  # folders of headers: absolute, or below an entry of `sys.path`


type Import = CFunction | CppUnit


def slot_of(position: int) -> str:
    """The variable that holds the address of the import at this position."""
    return f"kdsl_import_{position}"
