"""Gives results the kind of array that went in: NumPy's, PyTorch's, CuPy's, or that of another library with DLPack."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.interface.dtypes import is_bfloat16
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
        array = np.asarray(_Writable(array)).view(array.dtype)
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Writable:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def new_on_device(like: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, int]:
    """An uninitialised array for the current stream, and its address. Libraries other than PyTorch get CuPy's."""
    if is_torch(like):
        torch = sys.modules["torch"]
        try:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device=like.device)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError from error
        return tensor, tensor.data_ptr()
    array = sys.modules["cupy"].ndarray(shape, dtype)
    return array, array.data.ptr


def view_on_device(owner: Any, placement: Placement, dtype: np.dtype[Any]) -> Any:
    """An array in the memory of another, which it keeps alive: a tensor for a tensor, and otherwise CuPy's."""
    if is_torch(owner):
        return _torch_view(owner, placement, dtype)
    cupy = sys.modules["cupy"]
    if is_cupy(owner):
        memory = owner.data.mem
    else:
        size, device = placement.stop - placement.start, owner.__dlpack_device__()[1]
        memory = cupy.cuda.UnownedMemory(placement.start, size, owner, device)
    offset = placement.first - memory.ptr if all(placement.shape) else 0
    return cupy.ndarray(placement.shape, dtype, cupy.cuda.MemoryPointer(memory, offset), placement.strides)


def from_device(like: Any, array: Any) -> Any:
    """Takes what `new_on_device` or `view_on_device` gave."""
    return array if is_torch(like) or is_cupy(like) else _through_dlpack(like, array)


def _torch_view(owner: Any, placement: Placement, dtype: np.dtype[Any]) -> Any:
    storage, kind = owner.untyped_storage(), getattr(sys.modules["torch"], dtype.name)
    if not all(placement.shape):
        return owner.new_empty(placement.shape, dtype=kind)
    offset, misfit = divmod(placement.start - storage.data_ptr(), dtype.itemsize)
    if misfit:
        raise ValueError(f"PyTorch has no {dtype} view that starts {misfit} bytes into an element: return a copy")
    steps = [abs(stride) // dtype.itemsize for stride in placement.strides]
    view = owner.new_empty(0, dtype=kind).set_(storage, offset, placement.shape, steps)
    backward = [axis for axis, stride in enumerate(placement.strides) if stride < 0 and placement.shape[axis] > 1]
    return view.flip(backward) if backward else view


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
