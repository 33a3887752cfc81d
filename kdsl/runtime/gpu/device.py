"""What a call needs from a device. CUDA and the simulator both provide it."""

from collections.abc import Callable
from typing import Protocol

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

    def upload(self, device_address: int, host_address: int, size: int) -> None:
        """Copy in stream order, and wait for the copy."""

    def download(self, host_address: int, device_address: int, size: int) -> None:
        """Copy in stream order, and wait for the copy."""

    def handle(self, binary: Binary) -> int:
        """What the native entry needs to run the binary: the address of a `DeviceContext`, or for CUDA a `Launch`."""


def allocate_like(allocate: Callable[[int], int], size: int, address: int) -> int:
    """Memory that starts at the same distance from an aligned address as `address`, whatever the allocator gives."""
    start = allocate(size + ALLOCATION_ALIGNMENT - 1)
    return start + (address - start) % ALLOCATION_ALIGNMENT
