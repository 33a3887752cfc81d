"""Which arrays a kernel takes, and what is known of their memory."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdsl.interface.abi import ON_CUDA
from kdsl.interface.dtypes import NAMES, dtype_named, is_supported
from kdsl.interface.program import Layout
from kdsl.interface.signature import MAX_EXTENT, ArraySpec
from kdsl.runtime.dlpack import view_on_host
from kdsl.runtime.libraries import is_cupy, is_jax
from kdsl.runtime.objects import ARRAY_WRITEABLE
from kdsl.runtime.pytorch import exportable, is_torch

SHORT_EXTENTS, SHORT_HEIGHTS = range(2, 17), range(2, 9)
FEWEST_FOR_SHORT = 1024  # elements
_MEANING_METHODS = ("__array_ufunc__", "__array_function__", "__getitem__", "__setitem__", "__mul__")


@dataclass(slots=True)
class Array:
    """One array of a packed call."""

    name: str
    given: Any  # what the user passed
    spec: ArraySpec
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    address: int | None  # None for a `kdsl.spec`
    read_only: bool
    host: np.ndarray[Any, Any] | None  # a plain view with the canonical dtype, for an array in host memory

    @property
    def on_device(self) -> bool:
        return self.host is None and self.address is not None

    @property
    def aligned(self) -> bool:
        dtype = self.spec.dtype
        return not ((self.address or 0) % address_alignment(dtype) or any(s % dtype.itemsize for s in self.strides))


def address_alignment(dtype: np.dtype[Any]) -> int:
    """Kernels access the parts of a complex number one by one."""
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize


def accept_array(name: str, value: Any) -> Array | None:
    """None if the value is no array at all."""
    if isinstance(value, np.ndarray):
        _refuse_other_meaning(name, value)
        return _on_host(name, value, value)
    if isinstance(value, ArraySpec):
        spec = ArraySpec(supported_dtype(name, value.dtype), value.ndim)
        return Array(name, value, spec, (1,) * value.ndim, (0,) * value.ndim, None, read_only=False, host=None)
    if not hasattr(type(value), "__dlpack__"):
        return None
    if is_jax(value) and not hasattr(value, "__dlpack_device__"):
        raise TypeError(f"{name} is being traced by JAX, and has no memory: call the kernel through jax.pure_callback")
    try:
        plain = exportable(value) if is_torch(value) else value
        if is_cupy(plain) or plain.__dlpack_device__()[0] in ON_CUDA:
            from kdsl.runtime import gpu

            view: Any = gpu.describe(plain)
        else:
            view = view_on_host(plain)
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"{name} cannot be viewed through DLPack: {error}") from error
    if isinstance(view, np.ndarray):
        return _on_host(name, value, view)
    read_only = view.read_only or is_jax(value)  # a capsule from before DLPack 1.0 cannot say so
    array = Array(name, value, _spec(name, view), view.shape, view.strides, view.address, read_only, host=None)
    if not array.aligned:
        raise ValueError(f"{name} is on a GPU and not aligned to its element size: pass a copy")
    return array


@functools.cache
def _canonical(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype_named(dtype.name)


def supported_dtype(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The one dtype object that stands for all that equal this one (`longlong` is `int64`)."""
    if is_supported(dtype):
        return _canonical(dtype)
    if not dtype.isnative and dtype.names is None:
        raise TypeError(f"{name} is byte-swapped: convert it with .astype({dtype.name!r})")
    way_out = "pass its fields one by one" if dtype.names else f"convert it with .astype to one of {', '.join(NAMES)}"
    raise TypeError(f"{name} has dtype {dtype}, which kernels do not take: {way_out}")


def _refuse_other_meaning(name: str, array: np.ndarray[Any, Any]) -> None:
    kind = type(array)
    plain = np.memmap if isinstance(array, np.memmap) else np.ndarray
    if kind is plain or all(getattr(kind, method) is getattr(plain, method) for method in _MEANING_METHODS):
        return
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask a kernel would ignore: pass .filled(), or .data and .mask"
        )
    raise TypeError(
        f"{name} is a {kind.__name__}, which does not behave like a plain array: pass np.asarray(...) of it"
    )


def _spec(name: str, view: Any) -> ArraySpec:
    if max(view.shape, default=0) > MAX_EXTENT:
        raise ValueError(f"{name} has shape {view.shape}, and kernels take at most {MAX_EXTENT} elements along an axis")
    return ArraySpec(supported_dtype(name, view.dtype), len(view.shape))


def _on_host(name: str, given: Any, array: np.ndarray[Any, Any]) -> Array:
    spec = _spec(name, array)
    view = np.ndarray.view(array, spec.dtype, np.ndarray)
    read_only = not view.flags.num & ARRAY_WRITEABLE  # `flags.writeable` warns for `np.broadcast_arrays`
    return Array(name, given, spec, view.shape, view.strides, view.ctypes.data, read_only, view)


def unit_axis(array: Array) -> int | None:
    """The last axis whose stride is one element.

    A stride means nothing where the extent is 1 or the array is empty. Then only the last axis counts as unit, so that
    every array in C order has the same layout.
    """
    last = len(array.shape) - 1
    if array.shape and (array.shape[last] == 1 or 0 in array.shape):
        return last
    for axis in range(last, -1, -1):
        if array.shape[axis] > 1 and array.strides[axis] == array.spec.dtype.itemsize:
            return axis
    return None


def short_extent(array: Array) -> int:
    """The length of the rows, if they are many and as short as points, pixels or features are; otherwise 0."""
    shape = array.shape
    return shape[-1] if len(shape) > 1 and shape[-1] in SHORT_EXTENTS and math.prod(shape) >= FEWEST_FOR_SHORT else 0


def short_height(array: Array) -> int:
    """How many short rows each of many small matrices has; otherwise 0."""
    is_small = len(array.shape) > 2 and short_extent(array) and array.shape[-2] in SHORT_HEIGHTS
    return array.shape[-2] if is_small else 0


def pitch(array: Array) -> int:
    """The length of short rows that lie end to end; otherwise 0."""
    extent, size = short_extent(array), array.spec.dtype.itemsize
    return extent if extent and tuple(array.strides[-2:]) == (extent * size, size) else 0


def _notable_extents(array: Array, broadcasts: bool) -> tuple[tuple[int, int], ...]:
    ones = [(axis, 1) for axis, extent in enumerate(array.shape) if extent == 1 and broadcasts]
    last = (len(array.shape) - 2, short_height(array)), (len(array.shape) - 1, short_extent(array))
    return () if array.address is None else (*ones, *(pair for pair in last if pair[1]))


def layouts_of(arrays: Mapping[int, Array], written: frozenset[int], broadcasts: bool) -> dict[int, Layout]:
    layouts = {}
    first_seen: dict[object, int] = {}
    for position, array in arrays.items():
        first = first_seen.setdefault((array.address, array.spec.dtype, array.shape, array.strides), position)
        same_as = None if first == position or array.address is None else first
        read_only = array.read_only and position in written
        extents = _notable_extents(array, broadcasts)
        layouts[position] = Layout(unit_axis(array), same_as, read_only, extents, pitch(array) if extents else 0)
    return layouts
