"""How CPython and NumPy 2 lay out the objects that the native entry reads, on 64-bit machines."""

import ctypes
import functools
from ctypes import c_int32, c_int64, c_uint8, c_void_p, py_object
from types import CellType, FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.runtime.placement import Placement

METH_FASTCALL_KEYWORDS = 0x82
ARRAY_OWNS_DATA, ARRAY_WRITEABLE = 0x4, 0x400
MAX_RANK = 64
PY_EQ = 2
_NUMPY_SLOTS = {
    "PyArray_Type": 2,
    "PyArray_DescrFromType": 45,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
}

# Attributes that traces often read, and which word of the object holds them.
ATTRIBUTE_WORDS: dict[tuple[type, str], int] = {(CellType, "cell_contents"): 2, (FunctionType, "__code__"): 6}


class Object(ctypes.Structure):
    _fields_ = (("references", c_int64), ("type", c_void_p))


class Number(ctypes.Structure):
    """A Python float or a NumPy scalar. A narrow one is padded to the whole word."""

    _fields_ = (("header", Object), ("bits", c_int64))


class Tuple(ctypes.Structure):
    _fields_ = (
        ("header", Object),
        ("length", c_int64),
        ("rest", c_uint8 * (tuple.__basicsize__ - ctypes.sizeof(Object) - 8)),  # such as its hash
        ("items", c_void_p * 0),
    )


class List(ctypes.Structure):
    _fields_ = (("header", Object), ("length", c_int64), ("items", c_void_p))


class Bytes(ctypes.Structure):
    _fields_ = (("header", Object), ("length", c_int64), ("hash", c_int64), ("content", c_uint8 * 0))


class MethodDefinition(ctypes.Structure):
    _fields_ = (("name", c_void_p), ("function", c_void_p), ("flags", c_int32), ("doc", c_void_p))


class NdArray(ctypes.Structure):
    _fields_ = (
        ("header", Object),
        ("data", c_void_p),
        ("ndim", c_int32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
        ("weak_references", c_void_p),
        ("buffer_info", c_void_p),
        ("handler", c_void_p),
    )


class Dtype(ctypes.Structure):
    _fields_ = (
        ("header", Object),
        ("scalar_type", c_void_p),
        ("kind", c_uint8),
        ("char", c_uint8),
        ("byte_order", c_uint8),
    )


class CupyOffsets(ctypes.Structure):
    """In bytes: of the fields of CuPy's array, and then of those of its `MemoryPointer`."""

    _fields_ = tuple((name, c_int64) for name in ("dtype", "shape", "strides", "pointer", "data", "device"))


@functools.cache
def numpy_symbols() -> dict[str, int]:
    """From the table of NumPy's C API."""
    capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_void_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = capsule_pointer(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
    return {name: c_int64.from_address(table + 8 * slot).value for name, slot in _NUMPY_SLOTS.items()}


def view_of(base: NDArray[Any], placement: Placement, dtype: np.dtype[Any], *, read_only: bool) -> NDArray[Any]:
    """Any part of an array's memory, with the class and the base that indexing would give it."""
    new = ctypes.PYFUNCTYPE(py_object, py_object, py_object, c_int32, c_void_p, c_void_p, c_void_p, c_int32, py_object)
    set_base = ctypes.PYFUNCTYPE(c_int32, py_object, py_object)
    axes, flags = c_int64 * len(placement.shape), 0 if read_only else ARRAY_WRITEABLE
    layout = len(placement.shape), axes(*placement.shape), axes(*placement.strides), placement.first, flags
    ctypes.pythonapi.Py_IncRef(py_object(dtype))  # NumPy takes this reference over, and the next
    view: NDArray[Any] = new(numpy_symbols()["PyArray_NewFromDescr"])(type(base), dtype, *layout, base)
    ctypes.pythonapi.Py_IncRef(py_object(base))
    set_base(numpy_symbols()["PyArray_SetBaseObject"])(view, base)
    return view
