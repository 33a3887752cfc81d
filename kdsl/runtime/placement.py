"""Plans where copies of host arrays go, so that they overlap as the arrays do and take little memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALL_BYTES = 1 << 20  # gaps are left in anything smaller
_WORTHWHILE_SAVING = 4
# Exact overlap is NP-hard: past this effort, arrays are taken to overlap. NumPy's stubs wrongly allow no limit.
_OVERLAP_EFFORT: Any = 1000


@dataclass(frozen=True)
class Placement:
    """Where an array's elements lie, in bytes from any origin."""

    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @staticmethod
    def of(array: NDArray[Any]) -> "Placement":
        return Placement(array.ctypes.data, array.shape, array.strides, array.itemsize)

    @property
    def start(self) -> int:
        return self.first + sum(min(reach, 0) for reach in self._reaches())

    @property
    def stop(self) -> int:
        last = self.first + sum(max(reach, 0) for reach in self._reaches())
        return last + self.itemsize if all(self.shape) else last

    @property
    def is_row_major(self) -> bool:
        steps = (self.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return all(extent == 1 or a == b for extent, a, b in zip(self.shape, self.strides, steps, strict=True))

    @property
    def may_repeat(self) -> bool:
        """Unless each axis steps over all that those with shorter strides reach."""
        covered = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= covered:
                return True
            covered += stride * (extent - 1)
        return False

    def _reaches(self) -> list[int]:
        if not all(self.shape):
            return []
        return [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]


Plan = dict[int, Placement]
"""Arrays that share one block of memory, by their positions in the call."""


def span(placements: Iterable[Placement]) -> range:
    starts, stops = zip(*((placement.start, placement.stop) for placement in placements), strict=True)
    return range(min(starts), max(stops))


def alias_groups(arrays: Mapping[int, NDArray[Any]]) -> list[list[int]]:
    """The positions of arrays that share an address or an element, directly or through others."""
    groups: list[list[int]] = []
    for position, array in arrays.items():
        met = [group for group in groups if any(_alias(array, arrays[other]) for other in group)]
        groups = [group for group in groups if group not in met]
        groups.append([*(other for group in met for other in group), position])
    return groups


def _alias(left: NDArray[Any], right: NDArray[Any]) -> bool:
    try:
        return left.ctypes.data == right.ctypes.data or np.shares_memory(left, right, _OVERLAP_EFFORT)
    except (np.exceptions.TooHardError, OverflowError):
        return True


def close_gaps(plan: Plan) -> Plan:
    """Pack thin views of a large array. Two elements meet afterwards exactly where they met before."""
    while (size := len(span(plan.values()))) > _SMALL_BYTES:
        pitches = {abs(stride) for placement in plan.values() for stride in placement.strides} - {0}
        candidates = (_narrow_rows(plan, pitch) for pitch in sorted(pitches))
        best = min(candidates, key=lambda candidate: len(span(candidate.values())), default=plan)
        if len(span(best.values())) * _WORTHWHILE_SAVING > size:
            break
        plan = best
    return plan


def _narrow_rows(plan: Plan, pitch: int) -> Plan:
    """See memory as rows of `pitch` bytes, and cut from every row the columns that no array uses."""
    rows = [
        replace(placement, strides=tuple(stride if stride % pitch else 0 for stride in placement.strides))
        for placement in plan.values()
    ]
    width, origin = min(
        (max((row.start - edge.start) % pitch + row.stop - row.start for row in rows), edge.start) for edge in rows
    )
    width += (pitch - width) % max(row.itemsize for row in rows)  # so that elements stay aligned
    if not 0 < width < pitch:
        return plan

    def move(placement: Placement) -> Placement:
        row, column = divmod(placement.first - origin, pitch)
        strides = tuple(stride if stride % pitch else stride // pitch * width for stride in placement.strides)
        return replace(placement, first=origin + row * width + column, strides=strides)

    return {position: move(placement) for position, placement in plan.items()}


def translate(view: Placement, copy: Placement, original: Placement) -> Placement | None:
    """Where a view of a copy lies in the original; None if no strides can say it."""
    if not all(view.shape):
        return replace(view, first=original.first)
    if copy.strides == original.strides:
        return replace(view, first=view.first - copy.first + original.first)
    axes = sorted(zip(copy.strides, original.strides, copy.shape, strict=True), key=lambda axis: -abs(axis[0]))
    forward = [(abs(own), -other if own < 0 else other, extent) for own, other, extent in axes if own]
    origin = original.first + sum(other * (extent - 1) for own, other, extent in axes if own < 0)

    def move(offset: int) -> int | None:
        found = _locate(view.first + offset - copy.start, forward, copy.itemsize)
        return None if found is None else origin + found

    steps = [stride if extent > 1 else 0 for stride, extent in zip(view.strides, view.shape, strict=True)]
    if (first := move(0)) is None:
        return None
    moved = Placement(first, view.shape, tuple((move(step) or 0) - first for step in steps), view.itemsize)
    ends = [(0, 0), *zip(view._reaches(), moved._reaches(), strict=True), (sum(view._reaches()), sum(moved._reaches()))]
    last_byte = view.itemsize - 1
    return moved if all(move(own + last_byte) == first + other + last_byte for own, other in ends) else None


def _locate(offset: int, axes: Sequence[tuple[int, int, int]], itemsize: int) -> int | None:
    """Finds the element that holds a byte, and gives that byte's offset under the other strides."""
    if not axes:
        return offset if 0 <= offset < itemsize else None
    (own, other, extent), *rest = axes
    reach = itemsize - 1 + sum(stride * (length - 1) for stride, _, length in rest)
    for index in range(min(offset // own, extent - 1), max(-((reach - offset) // own), 0) - 1, -1):
        if (found := _locate(offset - index * own, rest, itemsize)) is not None:
            return index * other + found
    return None


def gather(arrays: Mapping[int, NDArray[Any]], plan: Plan, block: range) -> NDArray[np.uint8]:
    image = np.empty(len(block), np.uint8)
    for position, placement in plan.items():
        if (array := arrays[position]).size:
            copy_elements(within(image, block, placement, array.dtype), array)
    return image


def within(image: NDArray[np.uint8], block: range, placement: Placement, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The placed array, in an image of the block that holds it."""
    return np.ndarray(placement.shape, dtype, image, placement.first - block.start, placement.strides)


def copy_elements(target: NDArray[Any], source: NDArray[Any]) -> None:
    # A broadcast axis may be far longer than any memory, so its one element is copied once.
    distinct = (*(slice(None if stride else 1) for stride in source.strides), ...)
    target[distinct] = source[distinct]
