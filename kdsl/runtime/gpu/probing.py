"""Finds where this build of CuPy keeps an array's fields, by looking at arrays whose fields are known."""

import ctypes
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from kdsl.runtime.objects import CupyOffsets

# Never accessed: an address, a device, a dtype, a shape and strides. No two fields of one sample look alike.
_SAMPLES = (
    (0x7001_2340_0000, 3, np.float32, (5, 7, 9), (2048, 128, 8)),
    (0x7005_6780_0000, 1, np.int16, (6, 10, 11, 13), (8192, 512, 32, 2)),
)


def cupy_offsets(cupy: ModuleType) -> CupyOffsets | None:
    """None unless each field is found at just one place."""
    try:
        first, second = (_candidates(cupy, *sample) for sample in _SAMPLES)
    except Exception:  # another version may make its arrays in another way
        return None
    found = {name: first[name] & second[name] for name in first}
    if any(len(offsets) != 1 for offsets in found.values()):
        return None
    return CupyOffsets(**{name: offsets.pop() for name, offsets in found.items()})


def _candidates(
    cupy: ModuleType, address: int, device: int, dtype: type, shape: tuple[int, ...], strides: tuple[int, ...]
) -> dict[str, set[int]]:
    memory = cupy.cuda.UnownedMemory(address - 256, 1 << 20, None, device)
    array = cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 256), strides)

    def holds(values: tuple[int, ...]) -> Callable[[Any], bool]:
        """As a `std::vector` does: the address of its first item, and then that of its end."""
        items = ctypes.c_int64 * len(values)
        return lambda at: (
            at[0] > 1 << 16 and at[1] - at[0] == 8 * len(values) and (*items.from_address(at[0]),) == values
        )

    return {
        "dtype": _offsets(array, ctypes.c_int64 * 1, lambda at: at[0] == id(array.dtype)),
        "pointer": _offsets(array, ctypes.c_int64 * 1, lambda at: at[0] == id(array.data)),
        "shape": _offsets(array, ctypes.c_int64 * 2, holds(shape)),
        "strides": _offsets(array, ctypes.c_int64 * 2, holds(strides)),
        "data": _offsets(array.data, ctypes.c_int64 * 1, lambda at: at[0] == address),
        "device": _offsets(array.data, ctypes.c_int32 * 1, lambda at: at[0] == device),
    }


def _offsets(value: object, kind: Any, matches: Callable[[Any], bool]) -> set[int]:
    places = range(object.__basicsize__, type(value).__basicsize__ - ctypes.sizeof(kind) + 1, ctypes.alignment(kind))
    return {offset for offset in places if matches(kind.from_address(id(value) + offset))}
