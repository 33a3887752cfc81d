"""One call of a kernel on a device: its arrays as DLTensors, and the handle that its host function takes."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from kdsl.interface.abi import DeviceType, DLTensor
from kdsl.interface.program import Binary, Target
from kdsl.runtime.dlpack import ArrayView, type_code
from kdsl.runtime.gpu.allocator import Allocator
from kdsl.runtime.gpu.cuda import open_cuda
from kdsl.runtime.gpu.device import Device, allocate_like
from kdsl.runtime.gpu.simulator import open_simulator
from kdsl.runtime.gpu.staging import copy_in, copy_out


class Session:
    """Every address that it gives is valid until the `with` block ends."""

    def __init__(self, device: Device, views: Mapping[int, ArrayView], like: Any) -> None:
        self._device = device
        self._held: list[object] = []
        self._allocator = Allocator(device, like)
        self.arch, self.views, self.owner_of = device.arch, views, self._allocator.owners.get
        self.tensors: Mapping[int, DLTensor] = {position: self._tensor(views[position]) for position in sorted(views)}

    def handle(self, binary: Binary) -> int:
        """The address of a `DeviceContext` for the binary's host function."""
        functions = self._device.functions(binary) if binary.device_functions else ()
        workspace = allocate_like(self._device, binary.workspace_bytes, 0) if binary.workspace_bytes else 0
        context = self._device.context(self._hold((c_void_p * len(functions))(*functions)), workspace)
        self._allocator.serve(context)
        return self._hold(context)

    def download(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        array = np.empty(shape, dtype)
        if array.size:
            self._device.download(array.ctypes.data, address, array.nbytes)
        return array

    def close(self) -> None:
        self._allocator.close()

    def _tensor(self, view: ArrayView) -> DLTensor:
        integers = c_int64 * len(view.shape)
        return DLTensor(
            data=view.address,
            device_type=DeviceType.CUDA,
            device_id=self._device.index,
            ndim=len(view.shape),
            type_code=type_code(view.dtype),
            bits=8 * view.dtype.itemsize,
            lanes=1,
            shape=self._hold(integers(*view.shape)),
            strides=self._hold(integers(*(stride // view.dtype.itemsize for stride in view.strides))),
        )

    def _hold(self, memory: Any) -> int:
        self._held.append(memory)
        return ctypes.addressof(memory)


@contextmanager
def session(target: Target, arrays: Mapping[int, Any], written: frozenset[int], like: Any = None) -> Iterator[Session]:
    """`arrays` are device arrays or aligned ndarrays, by packed position. The `written` ndarrays are copied back.

    If `like` is one of the device arrays, its library allocates the arrays that the kernel may return.
    """
    on_host = {position: np.asarray(array) for position, array in arrays.items() if isinstance(array, np.ndarray)}
    on_device = {position: array for position, array in arrays.items() if position not in on_host}
    with ExitStack() as stack:
        device: Device
        if target == "cuda":
            device = gpu = stack.enter_context(open_cuda(on_device.values()))
            views = {position: gpu.borrow(array) for position, array in on_device.items()}
        elif on_device:
            raise TypeError('target "sim" cannot reach arrays on a GPU: copy them to the host, or use target "cuda"')
        else:
            # A pointer into an empty array may be anything, and a launch does not say which array it is for.
            none_empty = all(array.size for array in on_host.values())
            device, views = stack.enter_context(open_simulator(checks_pointers=none_empty)), {}
        views |= copy_in(device, on_host)
        try:
            is_on_device = any(like is array for array in on_device.values())
            with closing(Session(device, views, like if is_on_device else None)) as opened:
                yield opened
        except Exception:
            with suppress(RuntimeError):  # a device that has failed fails the copy too; the first error says why
                copy_out(device, on_host, views, written)
            raise
        copy_out(device, on_host, views, written)
