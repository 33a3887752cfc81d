"""Copies host arrays to a device for one call, and back."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.runtime.dlpack import ArrayView
from kdsl.runtime.gpu.device import Device, allocate_like
from kdsl.runtime.placement import Placement, alias_groups, close_gaps, copy_elements, gather, span, within


def copy_in(
    device: Device, arrays: Mapping[int, NDArray[Any]], unread: Collection[int]
) -> tuple[dict[int, ArrayView], set[int]]:
    """Device copies that alias each other as the arrays do, and the positions of those that were left blank."""
    views, blank = {}, set()
    for group in alias_groups(arrays):
        on_host = {position: Placement.of(arrays[position]) for position in group}
        plan = close_gaps(on_host)
        block = span(plan.values())
        address = allocate_like(device.allocate, len(block), block.start)
        if len(group) == 1 and group[0] in unread:
            blank.add(group[0])
        elif plan != on_host:
            image = gather(arrays, plan, block)
            device.upload(address, image.ctypes.data, len(block))
        elif block:
            device.upload(address, block.start, len(block))
        for position, placement in plan.items():
            array, first = arrays[position], address + placement.first - block.start
            read_only = not array.flags.writeable
            views[position] = ArrayView(array.dtype, array.shape, placement.strides, first, read_only, owner=device)
    return views, blank


def copy_out(
    device: Device, arrays: Mapping[int, NDArray[Any]], views: Mapping[int, ArrayView], written: Collection[int]
) -> None:
    """Only the written arrays' own elements change: other threads may be using the gaps between them."""
    for position, array in arrays.items():
        view = views[position]
        if position not in written or view.read_only or not array.size:
            continue
        if array.flags.forc:
            device.download(array.ctypes.data, view.address, array.nbytes)
            continue
        placement = Placement(view.address, view.shape, view.strides, array.itemsize)
        block = span([placement])
        image = np.empty(len(block), np.uint8)
        device.download(image.ctypes.data, block.start, len(block))
        copy_elements(array, within(image, block, placement, array.dtype))
