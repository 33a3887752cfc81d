"""What ctypes' functions and types are, as plain data that holds no address."""

import ctypes
import gc
from typing import Any, NamedTuple

import numpy as np

from kdsl.interface.imports import CFunction

_INTEGERS = [f"c_{sign}{name}" for name in ("byte", "short", "int", "long", "longlong") for sign in ("", "u")]
_NUMBERS = frozenset(getattr(ctypes, name) for name in ("c_bool", "c_float", "c_double", *_INTEGERS))
_FUNCTION: Any = ctypes.CFUNCTYPE(None).__base__
_PYTHON_API, _USES_ERRNO = 4, 8  # in `_flags_`


class CType(NamedTuple):
    """`POINTER(c_int)` is `CType("c_int", 1)`. Pointers go to no other types than these."""

    name: str  # in ctypes: a number's, "c_char", "c_char_p" or "c_void_p"
    depth: int = 0

    @property
    def is_number(self) -> bool:
        return not self.depth and getattr(ctypes, self.name) in _NUMBERS

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of a number, or of an address."""
        name: str = np.dtype(getattr(ctypes, self.name)).name if self.is_number else "int64"
        return np.dtype(name)

    def rebuilt(self) -> type:
        return ctypes.POINTER(CType(self.name, self.depth - 1).rebuilt()) if self.depth else getattr(ctypes, self.name)

    def __str__(self) -> str:
        return f"{'POINTER(' * self.depth}{self.name}{')' * self.depth}"


CHAR, STRING, VOID_POINTER = CType("c_char"), CType("c_char_p"), CType("c_void_p")


class NdPointer(NamedTuple):
    """The arguments of `np.ctypeslib.ndpointer`."""

    dtype: str | None
    ndim: int | None
    shape: tuple[int, ...] | None
    flags: int | None

    def rebuilt(self) -> type:
        return np.ctypeslib.ndpointer(*self)  # type: ignore[arg-type]


def c_type_of(kind: Any) -> CType | NdPointer | None:
    """None for what kernels do not know, such as a structure, or a subclass that may convert in its own way."""
    if not issubclass(type(kind), type) or not str(type(kind).__module__).endswith("ctypes"):
        return None
    if kind in _NUMBERS or kind in (ctypes.c_char, ctypes.c_char_p, ctypes.c_void_p):
        return CType(kind.__name__)
    if ctypes._Pointer in kind.__bases__ and isinstance(inner := c_type_of(getattr(kind, "_type_", None)), CType):
        return CType(inner.name, inner.depth + 1) if kind is ctypes.POINTER(inner.rebuilt()) else None
    if kind.__module__.startswith("numpy.") and "_dtype_" in (own := vars(kind)):
        dtype = None if own["_dtype_"] is None else own["_dtype_"].name
        is_plain = dtype is None or (own["_dtype_"].isnative and own["_dtype_"].names is None)
        return NdPointer(dtype, own["_ndim_"], own["_shape_"], own["_flags_"]) if is_plain else None
    return None


def is_c_function(value: object) -> bool:
    return issubclass(type(value), _FUNCTION)


def library_of(function: Any) -> ctypes.CDLL | None:
    """The one in which it was looked up by its name."""
    kept = function._objects
    found = kept.get("0") if isinstance(kept, dict) and "__name__" in vars(function) else None
    return found if isinstance(found, ctypes.CDLL) else None


def callee_of(function: Any) -> CFunction:
    library = library_of(function)
    return (
        CFunction("", "", function) if library is None else CFunction(function.__name__, library._name or "", function)
    )


def obstacle_to(function: Any) -> str | None:
    """Why a plain call from machine code would not do what a call from Python does, apart from its types."""
    # ctypes has no attribute for `paramflags`.
    tuples = (held for held in gc.get_referents(function) if type(held) is tuple and held)
    obstacles = {
        "it is a null pointer": not function,
        "it has no `argtypes`. Set them, and `restype`": function.argtypes is None,
        "it has an `errcheck`. Test the result in the kernel": function.errcheck is not None,
        "it needs the GIL, as all of a `PyDLL` or `PYFUNCTYPE` do": function._flags_ & _PYTHON_API,
        "a kernel does not keep `errno` for `use_errno=True`": function._flags_ & _USES_ERRNO,
        "it has `paramflags`": any(type(held[0]) is tuple for held in tuples),
        "its class has its own `__call__`": type(function).__call__ is not _FUNCTION.__call__,
    }
    return next((why for why, holds in obstacles.items() if holds), None)
