"""Finds out where another library's CUDA array lies, without copying it."""

import sys
from dataclasses import replace
from typing import Any

from kdsl.interface.abi import ON_CUDA
from kdsl.runtime.dlpack import ArrayView, export, read_capsule
from kdsl.runtime.libraries import is_cupy
from kdsl.runtime.pytorch import exportable, is_torch

_NO_ORDERING = -1  # as the `stream` of `__dlpack__`


def device_index(array: Any) -> int:
    """Which GPU holds the array."""
    if is_cupy(array):
        return int(array.data.device_id)
    device_type, index = array.__dlpack_device__()
    if device_type not in ON_CUDA:
        raise TypeError(f"this {type(array).__name__} is not on a CUDA device (DLPack device type {int(device_type)})")
    return int(index)


def describe(array: Any, stream: int | None = None) -> ArrayView:
    """A view of a CUDA array. A library other than CuPy and PyTorch is asked to make it ready on `stream`."""
    view = _describe(array, stream)
    # An empty array may point anywhere, even into a block that the kernel allocates.
    return view if all(view.shape) else replace(view, address=0)


def _describe(array: Any, stream: int | None) -> ArrayView:
    if is_cupy(array):
        # DLPack would round strides to whole elements, and hide a misaligned view.
        return ArrayView(array.dtype, array.shape, array.strides, array.data.ptr, read_only=False, owner=array)
    index = device_index(array)
    if not is_torch(array):
        return read_capsule(export(array, stream))
    with sys.modules["torch"].cuda.device(index):  # PyTorch exports only from its current device
        return read_capsule(export(exportable(array), _NO_ORDERING))
