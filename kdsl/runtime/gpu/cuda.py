"""A CUDA GPU: memory, streams and devices from CuPy, and launches through the driver."""

import functools
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kdsl.interface.abi import DeviceContext
from kdsl.interface.program import Binary
from kdsl.native.machine import KNOWN_CAPABILITIES
from kdsl.runtime.arrays import address_alignment
from kdsl.runtime.dlpack import ArrayView
from kdsl.runtime.gpu.arrays import describe, device_index
from kdsl.runtime.gpu.driver import STREAM_LEGACY, Driver, device_context
from kdsl.runtime.gpu.modules import module_for
from kdsl.runtime.libraries import is_cupy, is_torch


def arch_for(capability: int) -> str:
    """The driver compiles PTX for any device at least as new as the PTX's target."""
    if capability < KNOWN_CAPABILITIES[0]:
        raise RuntimeError(f"this GPU is sm_{capability}, and kdsl needs sm_{KNOWN_CAPABILITIES[0]} or newer")
    return f"sm_{max(known for known in KNOWN_CAPABILITIES if known <= capability)}"


@functools.cache
def connect() -> tuple[Any, Driver]:
    """CuPy and the driver, or one error that says what is missing."""
    try:
        import cupy
    except ImportError as error:
        raise _unavailable("CuPy cannot be imported") from error
    try:
        driver = Driver()
    except OSError as error:
        raise _unavailable("NVIDIA's driver is not installed") from error
    try:
        cupy.cuda.runtime.getDeviceCount()  # an error where there is none
    except RuntimeError as error:
        raise _unavailable(f"CUDA finds no GPU that it can use ({error})") from error
    return cupy, driver


def _unavailable(reason: str) -> RuntimeError:
    return RuntimeError(
        f'target "cuda" is not available: {reason}. It needs an NVIDIA GPU, its driver, and CuPy for the CUDA version '
        "that nvidia-smi shows: pip install cupy-cuda12x or pip install cupy-cuda13x. "
        'target="sim" runs the same code without them.'
    )


class CudaDevice:
    """CuPy's current device and stream, for one call."""

    def __init__(self) -> None:
        self._cupy, self._driver = connect()
        device = self._cupy.cuda.Device()
        self.index = int(device.id)
        self.arch = arch_for(int(device.compute_capability))
        self._stream = int(self._cupy.cuda.get_current_stream().ptr) or STREAM_LEGACY
        # CuPy's pool gives freed memory only to the stream that it was allocated on, so queued work keeps it safely.
        self._held: list[object] = []
        self._memory: dict[int, object] = {}
        self._torch_stream: int | None = None
        self._has_unknown_streams = False

    def borrow(self, array: Any) -> ArrayView:
        """A view of a device array, ordered after the work that its library has queued."""
        view = describe(array, self._stream)
        _require_alignment(view)
        if is_torch(array):
            if self._torch_stream is None:
                self._torch_stream = sys.modules["torch"].cuda.current_stream(self.index).cuda_stream or STREAM_LEGACY
                self._order(self._torch_stream, self._stream)
        elif not is_cupy(array):
            self._has_unknown_streams = True
        self._held.append(view)
        return view

    def finish(self) -> None:
        """Put whatever the arrays' libraries do next after this call's work, and let go of its memory."""
        try:
            if self._has_unknown_streams:  # DLPack has no way to order the owner after the borrower
                self._synchronize()
            elif self._torch_stream is not None:
                self._order(self._stream, self._torch_stream)
        finally:
            self._held.clear()
            self._memory.clear()

    def allocate(self, size: int) -> int:
        memory = self._cupy.cuda.alloc(size)
        self._memory[memory.ptr] = memory
        return int(memory.ptr)

    def free(self, address: int) -> None:
        del self._memory[address]

    def upload(self, device_address: int, host_address: int, size: int) -> None:
        self._driver.call("cuMemcpyHtoDAsync_v2", device_address, host_address, size, self._stream)
        self._synchronize()

    def download(self, host_address: int, device_address: int, size: int) -> None:
        self._driver.call("cuMemcpyDtoHAsync_v2", host_address, device_address, size, self._stream)
        self._synchronize()

    def functions(self, binary: Binary) -> Sequence[int]:
        module = module_for(self._driver, binary, self.index)
        self._held.append(module)
        return module.functions

    def context(self, functions: int, workspace: int) -> DeviceContext:
        return device_context(self._driver.functions, self._stream, functions, workspace)

    def _synchronize(self) -> None:
        self._driver.call("cuStreamSynchronize", self._stream)

    def _order(self, earlier_stream: int, later_stream: int) -> None:
        if earlier_stream != later_stream:
            event = self._cupy.cuda.Event(disable_timing=True)
            self._cupy.cuda.runtime.eventRecord(event.ptr, earlier_stream)
            self._cupy.cuda.runtime.streamWaitEvent(later_stream, event.ptr)


def _require_alignment(view: ArrayView) -> None:
    """A misaligned access would end the CUDA context, and with it every array in the process."""
    steps = [stride for stride, extent in zip(view.strides, view.shape, strict=True) if extent > 1]
    misplaced = view.address % address_alignment(view.dtype)
    if all(view.shape) and (misplaced or any(step % view.dtype.itemsize for step in steps)):
        raise ValueError(
            f"the address and strides {view.strides} of a {view.dtype} array on the GPU must be multiples of "
            f"{view.dtype.itemsize} bytes: pass an aligned copy"
        )


@contextmanager
def open_cuda(device_arrays: Collection[Any]) -> Iterator[CudaDevice]:
    """The GPU that holds the arrays; with none, CuPy's current one."""
    indices = sorted({device_index(array) for array in device_arrays})
    if len(indices) > 1:
        raise TypeError(f"a kernel's arrays must be on one GPU, and these are on devices {indices}: move them to one")
    cupy, _ = connect()
    with cupy.cuda.Device(indices[0] if indices else None) as current:
        current.use()  # `with` skips this for the current device, which leaves a new thread without a context
        device = CudaDevice()
        try:
            yield device
        finally:
            device.finish()
