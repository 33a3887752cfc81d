"""What kdsl asks of CuPy and PyTorch. Where it can, a launch calls their C functions, with no bytecode."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from kdsl.interface.dtypes import NAMES, dtype_named
from kdsl.runtime import pytorch
from kdsl.runtime.dlpack import tensor_reader
from kdsl.runtime.gpu.driver import STREAM_LEGACY, unavailable
from kdsl.runtime.gpu.probing import cupy_offsets
from kdsl.runtime.libraries import is_cupy
from kdsl.runtime.objects import CupyOffsets
from kdsl.runtime.placement import Placement
from kdsl.runtime.pytorch import is_torch

_K = TypeVar("_K")
_V = TypeVar("_V")


class Lazy(dict[_K, _V]):
    """Computes each item on first use. After that, looking it up runs no Python."""

    def __init__(self, compute: Callable[[_K], _V]) -> None:
        self._compute = compute

    def __missing__(self, key: _K) -> _V:
        return self.setdefault(key, self._compute(key))


@dataclass(frozen=True, eq=False)
class Library:
    describe: Callable[[Any], tuple[Any, ...]]
    """An array's address, device, shape, strides in bytes, and NumPy dtype."""
    reader: int
    """A quicker way, or null: DLPack's `dltensor_from_py_object_no_sync`."""
    offsets: CupyOffsets | None
    """Another."""
    current_stream: Callable[[int], Any]
    maker: Callable[[int, np.dtype[Any]], Callable[[tuple[int, ...]], Any]]
    """From a device, which must be current, and a dtype: what makes an uninitialised array of a shape."""
    locate: Callable[[Any], int]
    out_of_memory: type[Exception]
    knows_graphs: bool
    """Whether memory that is freed during a capture stays the graph's."""

    def stream(self, device: int) -> int:
        stream = self.current_stream(device)
        return int(getattr(stream, "ptr", stream)) or STREAM_LEGACY

    def makers(self, device: int) -> Lazy[int, Callable[[tuple[int, ...]], Any]]:
        return Lazy(lambda number: self.maker(device, dtype_named(NAMES[number])))


def library_of(array: object) -> Library | None:
    if is_torch(array):
        return _torch(sys.modules["torch"])
    return cupy_library() if is_cupy(array) else None


def cupy_library() -> Library:
    try:
        import cupy
    except ImportError as error:
        raise unavailable("this call needs CuPy, which cannot be imported") from error
    return _cupy(cupy)


@functools.lru_cache(1)
def _cupy(cupy: ModuleType) -> Library:
    return Library(
        describe=attrgetter("data.ptr", "data.device_id", "shape", "strides", "dtype"),
        reader=0,
        offsets=cupy_offsets(cupy),
        current_stream=cupy.cuda.get_current_stream,
        maker=lambda device, dtype: functools.partial(cupy.ndarray, dtype=dtype),
        locate=attrgetter("data.ptr"),
        out_of_memory=MemoryError,
        knows_graphs=False,
    )


@functools.lru_cache(1)
def _torch(torch: ModuleType) -> Library:
    dtypes = Lazy[Any, np.dtype[Any]](lambda dtype: dtype_named(str(dtype).removeprefix("torch.")))

    def describe(tensor: Any) -> tuple[Any, ...]:
        dtype, device = dtypes[tensor.dtype], tensor.get_device() if tensor.is_cuda else -1
        return (
            tensor.data_ptr(),
            device,
            tensor.shape,
            tuple([step * dtype.itemsize for step in tensor.stride()]),
            dtype,
        )

    def maker(device: int, dtype: np.dtype[Any]) -> Callable[[tuple[int, ...]], Any]:
        return functools.partial(torch.empty, dtype=getattr(torch, dtype.name), device=torch.device("cuda", device))

    def current_stream(device: int) -> Any:
        return torch.cuda.current_stream(device).cuda_stream

    return Library(
        describe=describe,
        reader=tensor_reader(torch.Tensor),
        offsets=None,
        # The private one is what PyTorch's own generated code calls, and makes no Stream object.
        current_stream=getattr(torch._C, "_cuda_getCurrentRawStream", current_stream),
        maker=maker,
        locate=torch.Tensor.data_ptr,
        out_of_memory=torch.cuda.OutOfMemoryError,
        knows_graphs=True,
    )


def view_on_device(owner: Any, placement: Placement, dtype: np.dtype[Any]) -> Any:
    """An array in the memory of another, which it keeps alive: a tensor for a tensor, and otherwise CuPy's."""
    if is_torch(owner):
        return pytorch.view(owner, placement, dtype)
    cupy = sys.modules["cupy"]
    if is_cupy(owner):
        memory = owner.data.mem
    else:
        size, device = placement.stop - placement.start, owner.__dlpack_device__()[1]
        memory = cupy.cuda.UnownedMemory(placement.start, size, owner, device)
    offset = placement.first - memory.ptr if all(placement.shape) else 0
    return cupy.ndarray(placement.shape, dtype, cupy.cuda.MemoryPointer(memory, offset), placement.strides)
