"""One call of a kernel on a device: its arrays as DLTensors, and the handle that its host function takes."""

import ctypes
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_int64
from typing import Any

import numpy as np

from kdsl.interface.abi import DeviceType, DLTensor
from kdsl.interface.program import Target
from kdsl.runtime.dlpack import ArrayView, type_code
from kdsl.runtime.gpu.device import Device
from kdsl.runtime.gpu.staging import copy_in, copy_out
from kdsl.runtime.gpu.streams import open_cuda
from kdsl.runtime.lock import COMPILING


class Session:
    """Every address that it gives is valid until the `with` block ends."""

    def __init__(self, device: Device, views: Mapping[int, ArrayView]) -> None:
        self._device = device
        self._held: list[object] = []
        self.index, self.arch, self.views, self.handle = device.index, device.arch, views, device.handle
        self.tensors: Mapping[int, DLTensor] = {position: self._tensor(views[position]) for position in sorted(views)}

    def download(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        array = np.empty(shape, dtype)
        if array.size:
            self._device.download(array.ctypes.data, address, array.nbytes)
        return array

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
def session(
    target: Target, arrays: Mapping[int, Any], written: frozenset[int], unread: Collection[int] = ()
) -> Iterator[Session]:
    """`arrays` are device arrays or aligned ndarrays, by packed position. The `written` ndarrays are copied back.

    Those that are `unread` need not be copied in.
    """
    on_host = {position: np.asarray(array) for position, array in arrays.items() if isinstance(array, np.ndarray)}
    on_device = {position: array for position, array in arrays.items() if position not in on_host}
    with ExitStack() as stack:
        device: Device
        if target == "cuda":
            device = gpu = stack.enter_context(open_cuda(on_device.values()))
            if any(array.size and (at in written or at not in unread) for at, array in on_host.items()):
                gpu.refuse_capture(
                    "it copies a host array, passed or read from outside the kernel. Move that to the GPU"
                )
            views = {position: gpu.borrow(array) for position, array in on_device.items()}
        elif on_device:
            raise TypeError('target "sim" cannot reach arrays on a GPU: copy them to the host, or use target "cuda"')
        else:
            with COMPILING:  # a fork must not fall within the import
                from kdsl.runtime.gpu.simulated import open_simulated
            # A pointer into an empty array may be anything, and a launch does not say which array it is for.
            none_empty = all(array.size for array in on_host.values())
            device, views = stack.enter_context(open_simulated(checks_pointers=none_empty)), {}
        staged, blank = copy_in(device, on_host, unread)
        views |= staged
        try:
            yield Session(device, views)
        except Exception:
            with suppress(RuntimeError):  # a device that has failed fails the copy too; the first error says why
                copy_out(device, on_host, views, written - blank)
            raise
        copy_out(device, on_host, views, written)
