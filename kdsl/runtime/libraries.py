"""Gives results the kind of array that went in: NumPy's, PyTorch's, CuPy's, or that of another library with DLPack."""

import sys
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.interface.dtypes import is_bfloat16
from kdsl.runtime.dlpack import Bfloat16Export
from kdsl.runtime.pytorch import is_torch, tensor_over

_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)


def is_cupy(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_jax(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def from_host(like: Any, array: NDArray[Any]) -> Any:
    """The same memory as an array of `like`'s library, or a copy where that library cannot view it."""
    if like is None or isinstance(like, np.ndarray):
        return array
    return tensor_over(array) if is_torch(like) else _through_dlpack(like, array)


def from_device(like: Any, array: Any) -> Any:
    """Takes an array of `like`'s library if that is PyTorch, and otherwise one of CuPy's."""
    return array if is_torch(like) or is_cupy(like) else _through_dlpack(like, array)


def _through_dlpack(like: Any, array: Any) -> Any:
    """Where the library has no `from_dlpack`, or refuses even a plain copy, the array stays as it is."""
    package = sys.modules.get(type(like).__module__.partition(".")[0])
    namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else package
    if convert := getattr(namespace, "from_dlpack", None):
        offer: Any = Bfloat16Export if is_bfloat16(array.dtype) else lambda plain: plain
        with sys.modules["jax"].enable_x64(True) if is_jax(like) else nullcontext():  # or JAX would cut it to 32 bits
            with suppress(*_REFUSALS):
                return convert(offer(array))
            with suppress(*_REFUSALS):
                return convert(offer(array.copy("C")))
    return array
