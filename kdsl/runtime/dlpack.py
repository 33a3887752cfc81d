"""Reads the capsules of DLPack, and names dtypes as it does."""

import ctypes
import math
from ctypes import c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p, py_object
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kdsl.interface.abi import DLPACK_BFLOAT, DLPACK_TYPE_CODES, DeviceType, DLTensor
from kdsl.interface.dtypes import NAMES, dtype_named, is_bfloat16

_READ_ONLY_FLAG = 1
_PINNED = 3  # the device type of host memory that CUDA has locked
_NAMES = {(DLPACK_BFLOAT, 16): "bfloat16"} | {
    (DLPACK_TYPE_CODES[np.dtype(name).kind], 8 * np.dtype(name).itemsize): name for name in NAMES if name != "bfloat16"
}

_capsule_is = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


@dataclass(frozen=True)
class ArrayView:
    """An array in memory that another object owns."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    address: int  # of the first element
    read_only: bool
    owner: object = field(compare=False, repr=False)  # keeps the memory alive


class _VersionedTensor(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class _ExchangeApi(ctypes.Structure):
    """DLPack's `DLPackExchangeAPI`, as far as kdsl reads it."""

    _fields_ = (("major", c_uint32), ("minor", c_uint32), ("unused", c_void_p * 4), ("read_tensor", c_void_p))


class _HostMemory:
    def __init__(self, view: ArrayView) -> None:
        self.view = view
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"V{view.dtype.itemsize}",
            "shape": view.shape,
            "strides": view.strides,
            "data": (view.address or view.dtype.itemsize, view.read_only),  # NumPy wants one even for an empty array
        }


class Bfloat16Export:
    """Gives a bfloat16 array to another library. NumPy exports only its own dtypes, so the capsule is relabelled."""

    def __init__(self, array: Any) -> None:
        self._bits = array.view(np.uint16)
        self.__dlpack_device__ = self._bits.__dlpack_device__

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._bits.__dlpack__(**options)
        _tensor_in(capsule)[0].type_code = DLPACK_BFLOAT
        return capsule


def type_code(dtype: np.dtype[Any]) -> int:
    return DLPACK_BFLOAT if is_bfloat16(dtype) else DLPACK_TYPE_CODES[dtype.kind]


def export(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # a library from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def tensor_reader(kind: type) -> int:
    """The address of a C function that fills a DLTensor from an array of this class, or 0 if it offers none."""
    capsule, name = getattr(kind, "__dlpack_c_exchange_api__", None), b"dlpack_exchange_api"
    if capsule is None or not _capsule_is(capsule, name):
        return 0
    api = _ExchangeApi.from_address(_capsule_pointer(capsule, name))
    return (api.read_tensor or 0) if api.major == 1 else 0


def view_on_host(array: Any) -> np.ndarray[Any, Any]:
    """`np.from_dlpack`, and bfloat16 too."""
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError):
        if array.__dlpack_device__()[0] not in (DeviceType.CPU, _PINNED):
            raise
    view = read_capsule(export(array, None))
    read_only = view.read_only or not _is_versioned(view.owner)  # as NumPy has it
    return ndarray_over(replace(view, read_only=read_only))


def ndarray_over(view: ArrayView) -> np.ndarray[Any, Any]:
    """For a view of host memory."""
    return np.asarray(_HostMemory(view)).view(view.dtype)


def read_capsule(capsule: object) -> ArrayView:
    """The capsule is left unconsumed, so that its own destructor releases the tensor when the view goes."""
    tensor, read_only = _tensor_in(capsule)
    dtype = _dtype(tensor)
    shape = _integers(tensor.shape, tensor.ndim)
    steps = _integers(tensor.strides, tensor.ndim) if tensor.strides else _row_major_steps(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    return ArrayView(dtype, shape, strides, (tensor.data or 0) + tensor.byte_offset, read_only, owner=capsule)


def _tensor_in(capsule: object) -> tuple[DLTensor, bool]:
    """And whether it is marked as read-only."""
    if not _is_versioned(capsule):
        return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), False
    versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"kdsl reads DLPack 1, and this array gave version {versioned.major}.{versioned.minor}")
    return versioned.tensor, bool(versioned.flags & _READ_ONLY_FLAG)


def _is_versioned(capsule: object) -> bool:
    return bool(_capsule_is(capsule, b"dltensor_versioned"))


def _dtype(tensor: DLTensor) -> np.dtype[Any]:
    if (name := _NAMES.get((tensor.type_code, tensor.bits))) is None or tensor.lanes != 1:
        raise TypeError(
            f"kernels do not take arrays of this type (DLPack code {tensor.type_code}, {tensor.bits} bits, "
            f"{tensor.lanes} lanes): convert it to one of {', '.join(NAMES)}"
        )
    try:
        return dtype_named(name)
    except ImportError:
        raise TypeError(f"{name} arrays need a package that is missing: pip install ml_dtypes") from None


def _integers(address: int, count: int) -> tuple[int, ...]:
    return tuple((c_int64 * count).from_address(address)) if count else ()


def _row_major_steps(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
