"""A call on the simulator, which gets from Python what `launching` gives a call on CUDA."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from ctypes import CFUNCTYPE, c_int, c_int64, c_void_p
from typing import Any

from kdsl.interface.abi import FETCHED_BYTES, OUT_OF_MEMORY, RECORD_BYTES, Block
from kdsl.interface.program import Binary
from kdsl.runtime.entry import runtime_symbols
from kdsl.runtime.gpu.device import ALLOCATION_ALIGNMENT, allocate_like
from kdsl.runtime.gpu.driver import Result, address_of
from kdsl.runtime.gpu.simulator import open_simulator
from kdsl.runtime.gpu.simulator.device import SimulatedDevice
from kdsl.runtime.launching import DROP_OWNER

_ALLOCATE = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int64, c_int64, c_void_p)


class SimulatedCall:
    def __init__(self, device: SimulatedDevice) -> None:
        self._device, self.index, self.arch = device, device.index, device.arch
        self.allocate, self.upload, self.download = device.allocate, device.upload, device.download
        self._held: list[object] = []
        self._failure: BaseException | None = None  # which ctypes would drop

    def handle(self, binary: Binary) -> int:
        device = self._device
        functions = device.functions(binary) if binary.device_functions else ()
        workspace = allocate_like(self.allocate, binary.workspace_bytes, 0) if binary.workspace_bytes else 0
        context = device.context(ctypes.addressof(self._hold((c_void_p * len(functions))(*functions))), workspace)
        context.allocate = address_of(self._hold(_ALLOCATE(self._allocate_block)))
        context.free = runtime_symbols()[DROP_OWNER]
        context.shared_bytes = device.shared_bytes
        if binary.waits:
            context.record = allocate_like(self.allocate, RECORD_BYTES, 0)
            context.fetched = ctypes.addressof(self._hold(ctypes.create_string_buffer(FETCHED_BYTES)))
        return ctypes.addressof(self._hold(context))

    def close(self) -> None:
        self._held.clear()
        if self._failure is not None:
            raise self._failure from None

    def _hold(self, value: Any) -> Any:
        self._held.append(value)
        return value

    def _allocate_block(self, context: int, address: int, *wanted: int) -> int:
        block = Block.from_address(address)
        try:
            start = self._device.allocate(block.size + ALLOCATION_ALIGNMENT)
            block.start = start + -start % ALLOCATION_ALIGNMENT
            block.owner = id(owner := _Owner(self._device, start))
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
        except MemoryError:
            return OUT_OF_MEMORY
        except BaseException as error:
            self._failure = error
            return Result.UNKNOWN
        return Result.SUCCESS


class _Owner:
    """Frees when it is dropped. Unlike a callback, that works while an exception is on its way."""

    def __init__(self, device: SimulatedDevice, start: int) -> None:
        weakref.finalize(self, device.free, start)


@contextmanager
def open_simulated(*, checks_pointers: bool) -> Iterator[SimulatedCall]:
    with open_simulator(checks_pointers=checks_pointers) as device, closing(SimulatedCall(device)) as call:
        yield call
