"""What a call needs from a device. CUDA and the simulator both provide it."""

from collections.abc import Sequence
from typing import Protocol

from kdsl.interface.abi import DeviceContext
from kdsl.interface.program import Binary

ALLOCATION_ALIGNMENT = 256  # what CUDA's allocators give


class Device(Protocol):
    """A device and a stream on it, for the length of one call."""

    @property
    def index(self) -> int: ...

    @property
    def arch(self) -> str: ...

    def allocate(self, size: int) -> int:
        """The address of uninitialised memory, which lasts until the call's work on the stream is done."""

    def free(self, address: int) -> None:
        """Give an allocation back early, in stream order."""

    def upload(self, device_address: int, host_address: int, size: int) -> None:
        """Copy in stream order, and wait for the copy."""

    def download(self, host_address: int, device_address: int, size: int) -> None:
        """Copy in stream order, and wait for the copy."""

    def functions(self, binary: Binary) -> Sequence[int]:
        """The handles of `binary.device_functions`, valid until the call's work is done."""

    def context(self, functions: int, workspace: int) -> DeviceContext:
        """The device's driver functions and stream, beside these two addresses."""


def allocate_like(device: Device, size: int, address: int) -> int:
    """Memory that starts at the same distance from an aligned address as `address`, whatever the allocator gives."""
    start = device.allocate(size + ALLOCATION_ALIGNMENT - 1)
    return start + (address - start) % ALLOCATION_ALIGNMENT
