"""Gives results the kind of array that went in: NumPy's, PyTorch's, CuPy's, or that of another library with DLPack."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.interface.dtypes import is_bfloat16
from kdsl.runtime.objects import view_of
from kdsl.runtime.placement import Placement

_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)


def is_cupy(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_torch(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_host(like: Any, array: NDArray[Any]) -> Any:
    """The same memory as an array of `like`'s library, or a copy where that library cannot view it."""
    if like is None or isinstance(like, np.ndarray):
        return array
    if not is_torch(like):
        return _through_dlpack(like, array)
    torch = sys.modules["torch"]
    if min(array.strides, default=0) < 0:  # PyTorch has no such strides
        array = array.copy()
    elif not array.flags.writeable:  # nor read-only tensors
        array = view_of(array, Placement.of(array), array.dtype, read_only=False)
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def from_device(like: Any, array: Any) -> Any:
    """Takes an array of `like`'s library if that is PyTorch, and otherwise one of CuPy's."""
    return array if is_torch(like) or is_cupy(like) else _through_dlpack(like, array)


def _through_dlpack(like: Any, array: Any) -> Any:
    """Where the library has no `from_dlpack`, or refuses even a plain copy, the array stays as it is."""
    package = sys.modules.get(type(like).__module__.partition(".")[0])
    namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else package
    if convert := getattr(namespace, "from_dlpack", None):
        with suppress(*_REFUSALS):
            return convert(array)
        with suppress(*_REFUSALS):
            return convert(array.copy("C"))
    return array
