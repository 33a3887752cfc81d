"""The array results of a call on the Python path, where the kernel saw copies, or arrays that are not NumPy's."""

from collections.abc import Mapping, Sequence
from ctypes import c_int64
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.interface.abi import Block, PackedArray
from kdsl.interface.signature import NEW_ARRAY, ArrayResult
from kdsl.runtime.arrays import Array
from kdsl.runtime.dlpack import ArrayView, ndarray_over
from kdsl.runtime.gpu import Session
from kdsl.runtime.libraries import from_device, from_host, view_on_device
from kdsl.runtime.placement import Placement, span, translate, within


def read_result(spec: ArrayResult, address: int) -> tuple[PackedArray, Placement]:
    packed, itemsize = PackedArray.from_address(address), spec.dtype.itemsize
    axes = (c_int64 * (4 * spec.ndim)).from_address(address + PackedArray.axes.offset)[1::2]
    strides = tuple(step * itemsize for step in axes[spec.ndim :])
    return packed, Placement(packed.data, tuple(axes[: spec.ndim]), strides, itemsize)


class Converter:
    """`Row.convert_step`, for one call. `like` is the argument whose kind new arrays take, or None."""

    def __init__(
        self,
        specs: Sequence[ArrayResult],
        originals: Mapping[int, Array],
        seen: Mapping[int, Array | ArrayView],
        like: Any,
        session: Session | None,
    ) -> None:
        self._specs, self._originals, self._seen, self._like, self._session = specs, originals, seen, like, session
        self._new: dict[object, Any] = {}
        self._downloads: dict[int, NDArray[Any]] = {}

    def __call__(self, number: int, address: int, on_host: NDArray[Any] | None) -> Any:
        spec = self._specs[number]
        packed, placement = read_result(spec, address)
        if packed.origin >= 0:
            return self._view(packed.origin // 2, placement, spec)
        key = (placement, spec) if packed.origin == 2 * NEW_ARRAY else number  # one array may be returned twice
        if key not in self._new:
            made = self._from_device(packed, placement, spec) if on_host is None else from_host(self._like, on_host)
            self._new[key] = made
        return self._new[key]

    def _view(self, position: int, placement: Placement, spec: ArrayResult) -> Any:
        original, seen = self._originals[position], self._seen[position]
        if original.host is None:
            return from_device(original.given, view_on_device(original.given, placement, spec.dtype))
        copy = Placement(seen.address or 0, seen.shape, seen.strides, original.host.itemsize)
        if (moved := translate(placement, copy, Placement.of(original.host))) is None:
            # Only the copy's layout allowed a view. NumPy would have copied too.
            return from_host(original.given, self._read(placement, spec.dtype).copy())
        return from_host(original.given, _over(original.host, moved, spec.dtype, spec.read_only or original.read_only))

    def _read(self, placement: Placement, dtype: np.dtype[Any]) -> NDArray[Any]:
        if self._session is None:
            return _over(None, placement, dtype, read_only=True)
        block = span([placement])
        return within(self._session.download(block.start, (len(block),), np.dtype(np.uint8)), block, placement, dtype)

    def _from_device(self, packed: PackedArray, placement: Placement, spec: ArrayResult) -> Any:
        assert self._session is not None
        block = Block.from_address(packed.block) if packed.block else Block()
        if (owner := self._session.owner_of(block.start)) is not None:
            return from_device(self._like, view_on_device(owner, placement, spec.dtype))
        is_whole = packed.origin == 2 * NEW_ARRAY and placement.is_row_major and len(span([placement])) == block.size
        if is_whole and block.start not in self._downloads:
            array = self._downloads[block.start] = self._session.download(block.start, placement.shape, spec.dtype)
            array.flags.writeable = not spec.read_only
            return from_host(self._like, array)
        if block.start not in self._downloads:
            self._downloads[block.start] = self._session.download(block.start, (block.size,), np.dtype(np.uint8))
        image = self._downloads[block.start]
        moved = replace(placement, first=placement.first - block.start + image.ctypes.data)
        return from_host(self._like, _over(image, moved, spec.dtype, spec.read_only))


def _over(owner: object, placement: Placement, dtype: np.dtype[Any], read_only: bool) -> NDArray[Any]:
    return ndarray_over(ArrayView(dtype, placement.shape, placement.strides, placement.first, read_only, owner))
