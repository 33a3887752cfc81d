"""`DeviceContext.allocate` and `free`, for a call on the Python path."""

from ctypes import CFUNCTYPE, c_int, c_int64, c_void_p
from typing import Any

from kdsl.interface.abi import OUT_OF_MEMORY, TEMPORARY, Block, DeviceContext
from kdsl.interface.dtypes import NAMES, dtype_named
from kdsl.runtime.gpu.device import ALLOCATION_ALIGNMENT, Device
from kdsl.runtime.gpu.driver import Result, address_of
from kdsl.runtime.libraries import new_on_device

_ALLOCATE = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int64, c_int64, c_void_p)
_FREE = CFUNCTYPE(None, c_void_p, c_void_p)


class Allocator:
    def __init__(self, device: Device, like: Any) -> None:
        self._device, self._like = device, like
        self._callbacks = [_ALLOCATE(self._allocate), _FREE(self._free)]
        self._failure: BaseException | None = None  # which ctypes would drop
        self.owners: dict[int, Any] = {}
        """The arrays of `like`'s library, by address."""

    def serve(self, context: DeviceContext) -> None:
        context.allocate, context.free = map(address_of, self._callbacks)

    def close(self) -> None:
        self._callbacks.clear()
        self.owners.clear()
        if self._failure is not None:
            raise self._failure from None

    def _allocate(self, context: int, address: int, dtype: int, ndim: int, extents: int) -> int:
        block = Block.from_address(address)
        try:
            if dtype == TEMPORARY or self._like is None:
                block.owner = self._device.allocate(block.size + ALLOCATION_ALIGNMENT)
                block.start = block.owner + -block.owner % ALLOCATION_ALIGNMENT
            else:
                shape = tuple((c_int64 * ndim).from_address(extents)) if block.size else (1,)
                owner, block.start = new_on_device(self._like, shape, dtype_named(NAMES[dtype]))
                self.owners[block.start] = owner
        except MemoryError:
            return OUT_OF_MEMORY
        except BaseException as error:
            self._failure = error
            return Result.UNKNOWN
        return Result.SUCCESS

    def _free(self, context: int, address: int) -> None:
        block = Block.from_address(address)
        try:
            if self.owners.pop(block.start, None) is None:
                self._device.free(block.owner)
        except BaseException as error:
            self._failure = error
