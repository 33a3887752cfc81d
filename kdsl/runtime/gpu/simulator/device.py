"""The simulator's driver: the calls that a host function makes, with a GPU's rules."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_uint64
from typing import Any

from kdsl.interface.abi import DeviceContext
from kdsl.interface.program import Binary
from kdsl.runtime.gpu.driver import PROTOTYPES, Result, device_context
from kdsl.runtime.gpu.simulator.kernels import SimulatedKernel, kernels_of
from kdsl.runtime.gpu.simulator.memory import Memory
from kdsl.runtime.gpu.simulator.native.state import MAX_BLOCK_THREADS, MAX_SHARED_BYTES

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)


class _Refusal(Exception):
    """A driver call that would fail on a GPU."""

    def __init__(self, status: Result, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class SimulatedDevice:
    """A device that one call has to itself, so that it can reach no other call's memory. Work is done when queued."""

    index = 0
    arch = "sm_80"
    shared_bytes = MAX_SHARED_BYTES

    def __init__(self, checks_pointers: bool) -> None:
        self.failure: BaseException | None = None  # of the last driver call that failed
        self._checks_pointers = checks_pointers
        self._stream = id(self)
        self._memory = Memory()
        self._kernels: dict[int, SimulatedKernel] = {}
        self._driver = {
            "cuLaunchKernel": self._export("cuLaunchKernel", self._launch),
            "cuMemsetD8Async": self._export("cuMemsetD8Async", self._fill),
            "cuMemcpyDtoHAsync_v2": self._export("cuMemcpyDtoHAsync_v2", self._copy_to_host),
            "cuStreamSynchronize": self._export("cuStreamSynchronize", self._require_stream),
        }

    def close(self) -> None:
        self.failure = None
        self._memory.release()
        self._kernels.clear()
        self._driver.clear()

    def allocate(self, size: int) -> int:
        return self._memory.allocate(size)

    def free(self, address: int) -> None:
        self._memory.free(address)

    def upload(self, device_address: int, host_address: int, size: int) -> None:
        self._require_memory(device_address, size)
        ctypes.memmove(device_address, host_address, size)

    def download(self, host_address: int, device_address: int, size: int) -> None:
        self._require_memory(device_address, size)
        ctypes.memmove(host_address, device_address, size)

    def functions(self, binary: Binary) -> Sequence[int]:
        by_handle = {id(kernel): kernel for kernel in kernels_of(binary)}
        self._kernels |= by_handle
        return list(by_handle)

    def context(self, functions: int, workspace: int) -> DeviceContext:
        return device_context(self._driver, self._stream, functions, workspace)

    def _export(self, name: str, call: Callable[..., None]) -> Any:
        def status_of_call(*arguments: int | None) -> int:
            try:
                call(*(argument or 0 for argument in arguments))
            except BaseException as error:  # ctypes would drop it, a KeyboardInterrupt too, and return any status
                self.failure = error
                return error.status if isinstance(error, _Refusal) else Result.UNKNOWN
            return Result.SUCCESS

        return PROTOTYPES[name](status_of_call)

    def _launch(self, function: int, *arguments: int) -> None:
        grid, block, (shared_bytes, stream, parameters, extra) = arguments[:3], arguments[3:6], arguments[6:]
        self._require_stream(stream)
        if (kernel := self._kernels.get(function)) is None:
            raise _Refusal(Result.INVALID_HANDLE, f"{function:#x} is not a loaded function")
        _require_launchable(grid, block, shared_bytes)
        if math.prod(block) > kernel.most_threads:
            reason = f"the block {block} is larger than the launch bound of {kernel.name}, {kernel.most_threads}"
            raise _Refusal(Result.INVALID_VALUE, reason)
        if extra or (kernel.parameter_count and not parameters):
            raise _Refusal(Result.INVALID_VALUE, f"the parameters of {kernel.name} must come in kernelParams alone")
        slots = (c_uint64 * kernel.parameter_count).from_address(parameters)
        for position in kernel.pointer_parameters:
            pointer = c_uint64.from_address(slots[position]).value
            if self._checks_pointers and pointer and not self._memory.holds(pointer, 0):
                reason = f"parameter {position} of {kernel.name}, {pointer:#x}, does not point to device memory"
                raise _Refusal(Result.ILLEGAL_ADDRESS, reason)
        kernel.run(parameters, grid, block, shared_bytes, self._memory.allocations())

    def _fill(self, address: int, byte: int, size: int, stream: int) -> None:
        self._require_stream(stream)
        self._require_memory(address, size)
        ctypes.memset(address, byte, size)

    def _copy_to_host(self, host_address: int, device_address: int, size: int, stream: int) -> None:
        self._require_stream(stream)
        if size and (not host_address or self._memory.holds(host_address, 1)):
            raise _Refusal(Result.INVALID_VALUE, f"{host_address:#x} is not host memory")
        self.download(host_address, device_address, size)

    def _require_stream(self, stream: int) -> None:
        if stream != self._stream:
            raise _Refusal(Result.INVALID_HANDLE, f"{stream:#x} is not this call's stream")

    def _require_memory(self, address: int, size: int) -> None:
        if size and not self._memory.holds(address, size):
            raise _Refusal(Result.INVALID_VALUE, f"the {size} bytes at {address:#x} are not all device memory")


def _require_launchable(grid: Sequence[int], block: Sequence[int], shared_bytes: int) -> None:
    for name, shape, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
        if not all(1 <= extent <= limit for extent, limit in zip(shape, limits, strict=True)):
            raise _Refusal(Result.INVALID_VALUE, f"the {name} {shape} is empty or larger than {limits}")
    if math.prod(block) > MAX_BLOCK_THREADS:
        raise _Refusal(Result.INVALID_VALUE, f"the block {block} has more than {MAX_BLOCK_THREADS} threads")
    if shared_bytes > MAX_SHARED_BYTES:
        raise _Refusal(Result.INVALID_VALUE, f"{shared_bytes} bytes of shared memory are more than {MAX_SHARED_BYTES}")


@contextmanager
def open_simulator(*, checks_pointers: bool) -> Iterator[SimulatedDevice]:
    """A fresh device. The host function reports only a status, so its error gets the reason here."""
    device = SimulatedDevice(checks_pointers)
    try:
        yield device
    except Exception as error:
        if isinstance(device.failure, _Refusal):
            error.add_note(f"the simulator refused a driver call: {device.failure}")
        elif device.failure is not None:
            raise device.failure from None
        raise
    finally:
        device.close()
