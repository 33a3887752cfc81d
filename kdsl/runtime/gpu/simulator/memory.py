"""The simulated device's memory."""

import numpy as np
from numpy.typing import NDArray

from kdsl.runtime.gpu.simulator.native.state import GARBAGE


class Memory:
    """Host allocations that nothing but the simulated device uses."""

    def __init__(self) -> None:
        self._blocks: dict[int, NDArray[np.uint8]] = {}

    def allocate(self, size: int) -> int:
        block = np.full(size, GARBAGE, np.uint8)
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address: int) -> None:
        del self._blocks[address]

    def holds(self, address: int, size: int) -> bool:
        """Whether the range lies within one allocation."""
        return any(start <= address <= start + len(block) - size for start, block in self._blocks.items())

    def allocations(self) -> list[range]:
        return [range(start, start + len(block)) for start, block in self._blocks.items()]

    def release(self) -> None:
        self._blocks.clear()
