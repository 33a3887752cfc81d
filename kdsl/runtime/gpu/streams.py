"""A call on a CUDA GPU that takes the Python path: its stream, the order with other streams, and copies."""

import ctypes
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_int, c_uint64, c_void_p
from typing import Any

import numpy as np

from kdsl.interface.program import Binary
from kdsl.runtime.dlpack import ArrayView
from kdsl.runtime.gpu.arrays import describe, device_index
from kdsl.runtime.gpu.cuda import Gpu, gpu_at
from kdsl.runtime.gpu.driver import STREAM_PER_THREAD, Constant
from kdsl.runtime.gpu.libraries import Library, cupy_library, library_of


class CudaStream:
    """The current stream of `library`; with none, the thread's own. `at_end` runs once the call's work is queued."""

    def __init__(self, gpu: Gpu, library: Library | None, at_end: ExitStack) -> None:
        self._gpu, self._driver, self._library, self._at_end = gpu, gpu.driver, library, at_end
        self.index, self.arch = gpu.index, gpu.arch
        self._stream = library.stream(gpu.index) if library else STREAM_PER_THREAD
        self._ordered = {self._stream}
        self._held: list[object] = []
        at_end.callback(self._held.clear)

    def borrow(self, array: Any) -> ArrayView:
        """A view of a device array. The call comes after the work that its library has queued, and before the next."""
        if (library := library_of(array)) is None:
            self.refuse_capture(f"a {type(array).__name__} is neither CuPy's nor PyTorch's. View it with `from_dlpack`")
        view = describe(array, self._stream)
        self._held.append(view)
        if library is None:
            self._at_end.callback(self._synchronize)  # DLPack has no way to order the owner after the borrower
        elif (other := library.stream(self.index)) not in self._ordered:
            self._ordered.add(other)
            self._order(other, self._stream)
            self._at_end.callback(self._order, self._stream, other)
        return view

    def refuse_capture(self, reason: str) -> None:
        """For a call that is going to wait, which would spoil the whole capture."""
        self._driver.call("cuStreamIsCapturing", self._stream, ctypes.byref(status := c_int()))
        if status.value:
            raise RuntimeError(f"this call waits for the GPU, so a CUDA graph cannot capture it: {reason}")

    def allocate(self, size: int) -> int:
        if self._gpu.pool:
            try:
                address = self._driver.ask(c_uint64, "cuMemAllocFromPoolAsync", size, self._gpu.pool, self._stream)
            except MemoryError:
                if self._library is None:
                    raise
            else:
                self._at_end.callback(self._driver.call, "cuMemFreeAsync", address, self._stream)
                return address
        assert self._library is not None
        self._held.append(array := self._library.maker(self.index, np.dtype(np.uint8))((size,)))
        return self._library.locate(array)

    def upload(self, device_address: int, host_address: int, size: int) -> None:
        self._driver.call("cuMemcpyHtoDAsync_v2", device_address, host_address, size, self._stream)
        self._synchronize()

    def download(self, host_address: int, device_address: int, size: int) -> None:
        self._driver.call("cuMemcpyDtoHAsync_v2", host_address, device_address, size, self._stream)
        self._synchronize()

    def handle(self, binary: Binary) -> int:
        self._held.append(launch := self._gpu.launch_of(binary, self._library, self._stream))
        return ctypes.addressof(launch)

    def _synchronize(self) -> None:
        self._driver.call("cuStreamSynchronize", self._stream)

    def _order(self, earlier_stream: int, later_stream: int) -> None:
        event = self._driver.ask(c_void_p, "cuEventCreate", Constant.EVENT_DISABLE_TIMING)
        try:
            self._driver.call("cuEventRecord", event, earlier_stream)
            self._driver.call("cuStreamWaitEvent", later_stream, event, 0)
        finally:
            self._driver.call("cuEventDestroy_v2", event)


def gpu_of(device_arrays: Collection[Any]) -> Gpu:
    """The GPU that holds the arrays; with none, the current one."""
    indices = sorted({device_index(array) for array in device_arrays})
    if len(indices) > 1:
        raise TypeError(f"a kernel's arrays must be on one GPU, and these are on devices {indices}: move them to one")
    return gpu_at(indices[0] if indices else None)


@contextmanager
def open_cuda(device_arrays: Collection[Any]) -> Iterator[CudaStream]:
    """The first array's library gives the stream, and any array that is returned. CuPy stands in for an unknown one."""
    gpu = gpu_of(device_arrays)
    library = library_of(next(iter(device_arrays), None))
    if library is None and (device_arrays or not gpu.pool):
        library = cupy_library()
    with gpu.current(), ExitStack() as at_end:
        yield CudaStream(gpu, library, at_end)
