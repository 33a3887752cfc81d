"""Array results that the native entry leaves to Python: where the kernel saw copies, or arrays that are not NumPy's.

The classes are called as `Row.convert_step` describes.
"""

from collections.abc import Mapping, Sequence
from ctypes import c_int64
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.interface.abi import Block, PackedArray
from kdsl.interface.signature import NEW_ARRAY, ArrayResult
from kdsl.runtime import pytorch
from kdsl.runtime.arrays import Array
from kdsl.runtime.dlpack import ArrayView
from kdsl.runtime.gpu import Session
from kdsl.runtime.gpu.arrays import device_index
from kdsl.runtime.gpu.libraries import Library, cupy_library, library_of, view_on_device
from kdsl.runtime.libraries import from_device, from_host
from kdsl.runtime.objects import view_of
from kdsl.runtime.placement import Placement, span, translate, within

_BYTE = np.dtype(np.uint8)


def _read_result(spec: ArrayResult, address: int) -> tuple[PackedArray, Placement]:
    packed, itemsize = PackedArray.from_address(address), spec.dtype.itemsize
    axes = (c_int64 * (4 * spec.ndim)).from_address(address + PackedArray.axes.offset)[1::2]
    strides = tuple(step * itemsize for step in axes[spec.ndim :])
    return packed, Placement(packed.data, tuple(axes[: spec.ndim]), strides, itemsize)


@dataclass(frozen=True)
class TensorConverter:
    """For native calls on the CPU with tensors among their arrays."""

    specs: Sequence[ArrayResult]

    def __call__(self, number: int, address: int, made: Any, base: Any) -> Any:
        if made is not None:
            return pytorch.tensor_over(made)
        spec = self.specs[number]
        _, placement = _read_result(spec, address)
        if isinstance(base, np.ndarray):
            return view_of(base, placement, spec.dtype, read_only=spec.read_only or not base.flags.writeable)
        return pytorch.view(base, placement, spec.dtype)


@dataclass(frozen=True)
class DeviceConverter:
    """Gives arrays of CuPy or PyTorch."""

    specs: Sequence[ArrayResult]
    library: Library
    device: int

    @staticmethod
    def like(specs: Sequence[ArrayResult], array: Any) -> "DeviceConverter":
        return DeviceConverter(specs, library_of(array) or cupy_library(), device_index(array))

    def __call__(self, number: int, address: int, made: Any, base: Any) -> Any:
        if made is not None:
            return made
        dtype, (packed, placement) = self.specs[number].dtype, _read_result(self.specs[number], address)
        if packed.origin < 0 and not all(placement.shape):
            return self.library.maker(self.device, dtype)(placement.shape)
        return view_on_device(base, placement, dtype)


@dataclass(frozen=True)
class Converter:
    """For one call on the Python path."""

    specs: Sequence[ArrayResult]
    originals: Mapping[int, Array]
    seen: Mapping[int, Array | ArrayView]  # what the kernel had in their place
    like: Array | None  # the argument whose kind new arrays take
    session: Session | None
    _downloads: dict[int, NDArray[Any]] = field(default_factory=dict)  # by the block's start

    def __call__(self, number: int, address: int, made: Any, base: Any) -> Any:
        spec = self.specs[number]
        packed, placement = _read_result(spec, address)
        like = self.originals[packed.origin // 2] if packed.origin >= 0 else self.like
        if like and like.on_device:
            return from_device(like.given, DeviceConverter.like(self.specs, like.given)(number, address, made, base))
        if packed.origin >= 0:
            return self._view(packed.origin // 2, placement, spec)
        if self.session:
            made = self._download(self.session, packed, placement, spec)
        return from_host(like and like.given, made)

    def _view(self, position: int, placement: Placement, spec: ArrayResult) -> Any:
        original, seen = self.originals[position], self.seen[position]
        given, host = original.given, original.host
        assert host is not None
        copy = Placement(seen.address or 0, seen.shape, seen.strides, host.itemsize)
        if moved := translate(placement, copy, Placement.of(host)):
            if pytorch.is_torch(given):
                return pytorch.view(given, moved, spec.dtype)
            base = given if isinstance(given, np.ndarray) else host
            return from_host(given, view_of(base, moved, spec.dtype, read_only=spec.read_only or original.read_only))
        # Only the copy's layout allowed a view. NumPy would have copied too.
        if self.session is None:
            return from_host(given, view_of(host, placement, spec.dtype, read_only=True).copy())
        block = span([placement])
        image = self.session.download(block.start, (len(block),), _BYTE)
        return from_host(given, within(image, block, placement, spec.dtype).copy())

    def _download(self, session: Session, packed: PackedArray, placement: Placement, spec: ArrayResult) -> NDArray[Any]:
        if not all(placement.shape):
            return np.empty(placement.shape, spec.dtype)
        block = Block.from_address(packed.block)
        if block.start not in self._downloads:
            if packed.origin == 2 * NEW_ARRAY and placement.is_row_major and len(span([placement])) == block.size:
                array = self._downloads[block.start] = session.download(block.start, placement.shape, spec.dtype)
                array.flags.writeable = not spec.read_only
                return array
            self._downloads[block.start] = session.download(block.start, (block.size,), _BYTE)
        image = self._downloads[block.start]
        moved = replace(placement, first=placement.first - block.start + image.ctypes.data)
        return view_of(image, moved, spec.dtype, read_only=spec.read_only)
