"""Indexing with arrays of integers and with masks."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kdsl.language.arrays import allocate, at, compute, each, fold, put, stored, stretch, usually
from kdsl.library.arrays.registry import implements
from kdsl.library.arrays.shapes import flat, transpose

Value = Any
Picks = tuple[tuple[int, Any], ...]  # index arrays and masks, each with the first axis that it indexes

_CHUNK = 2048  # elements of a mask that one thread goes through


@implements(np.flatnonzero)
def flatnonzero(a: Value) -> Value:
    mask = flat(np.asarray(a, bool))
    chunks = (len(mask) + _CHUNK - 1) // _CHUNK

    def length(chunk: Value) -> Value:
        return min(len(mask) - chunk * _CHUNK, _CHUNK)

    def count(chunk: Value) -> Value:
        return fold((length(chunk),), lambda k: at(mask, chunk * _CHUNK + k), operator.add, np.int32(0))

    counts, starts, total = compute(chunks, count, np.int32), allocate(chunks, np.intp), 0
    for chunk in range(chunks):
        put(starts, (chunk,), total)
        total += int(at(counts, chunk))
    found = allocate(total, np.intp)

    def fill(chunk: Value) -> None:
        slot, k = at(starts, chunk), 0
        end = slot + at(counts, chunk)
        while (slot < end) & (k < length(chunk)):  # with no branch on the mask, which would be mispredicted
            put(found, (slot,), chunk * _CHUNK + k)
            slot, k = slot + at(mask, chunk * _CHUNK + k), k + 1

    each((chunks,), fill)
    return found


@implements(np.nonzero, method="nonzero")
def nonzero(a: Value) -> Value:
    a = np.asarray(a)
    if a.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    rest = flatnonzero(a)
    indices: list[Value] = []
    for extent in a.shape[:0:-1]:
        outer = rest // extent
        rest, indices = outer, [rest - outer * extent, *indices]
    return (rest, *indices)


def _require_shape(mask: Value, shape: Value, axis: int) -> None:
    for own, extent in list(zip(mask.shape, shape[axis:], strict=False)):
        if not usually(own == extent):
            raise IndexError(f"boolean index did not match indexed array; size of axis is {extent} but of mask {own}")


def _require_in_range(indices: Value, extent: Value, axis: int, is_used: Value) -> None:
    """Before any element moves, so that what follows cannot fail and is free to fuse."""

    def extremes(a: Value, b: Value) -> Value:
        return min(a[0], b[0]), max(a[1], b[1])

    limits = np.iinfo(indices.dtype)
    start = indices.dtype.type(limits.max), indices.dtype.type(limits.min)
    low, high = fold(indices.shape, lambda *i: (at(indices, *i),) * 2, extremes, start)
    if is_used & ((low < -extent) | (high >= extent)):
        worst = int(high) if high >= extent else int(low)
        raise IndexError(f"index {worst} is out of bounds for axis {axis} with size {extent}")


def in_range(index: Value, extent: Value) -> Value:
    """A checked index, counted from the start. The clamp keeps to the array whatever other threads do to the index."""
    index = int(index)
    return max(min(index + extent if index < 0 else index, extent - 1), 0)


def _located(a: Value, picks: Picks, adjacent: bool) -> tuple[Value, Value, Callable[..., Any]]:
    """`a` with its axes reordered, the shape of the selection, and the way from an index of that to one of `a`."""
    keys = []
    for axis, key in picks:
        if key.dtype.kind == "b":
            _require_shape(key, a.shape, axis)
            keys += [(axis + k, indices, False) for k, indices in enumerate(nonzero(key))]
        else:
            keys += [(axis, key.astype(np.intp) if key.dtype == np.uint64 else key.copy(), True)]
    common = _common_shape([key.shape for _, key, _ in keys])
    for axis, key, is_doubtful in keys:
        if is_doubtful:
            _require_in_range(key, a.shape[axis], axis, math.prod(common) > 0)
    axes = [axis for axis, _, _ in keys]
    others, first = [axis for axis in range(a.ndim) if axis not in axes], axes[0] if adjacent else 0
    a, last = transpose(a, [*others[:first], *axes, *others[first:]]), first + len(common)
    stretched = [(stretch(key, common), a.shape[first + k]) for k, (_, key, _) in enumerate(keys)]

    def place(*i: Value) -> Value:
        return (*i[:first], *[in_range(at(key, *i[first:last]), extent) for key, extent in stretched], *i[last:])

    return a, (*a.shape[:first], *common, *a.shape[first + len(keys) :]), place


def _common_shape(shapes: list[Value]) -> Value:
    """As `np.broadcast_shapes`, but with NumPy's error for indices."""
    for depth in list(range(1, 1 + max([len(shape) for shape in shapes]))):
        extents = [shape[-depth] for shape in shapes if len(shape) >= depth]
        for x, y in [(x, y) for k, x in enumerate(extents) for y in extents[:k]]:
            if (x != y) & (x != 1) & (y != 1):
                raise IndexError("shape mismatch: indexing arrays could not be broadcast together")
    return np.broadcast_shapes(*shapes)


def gather(a: Value, picks: Picks, adjacent: bool) -> Value:
    source, shape, place = _located(a, picks, adjacent)
    return compute(shape, lambda *i: at(source, *place(*i)), a.dtype)


def scatter(a: Value, picks: Picks, adjacent: bool, value: Value) -> None:
    """Of elements that are set twice, the later value stays."""
    is_number = not isinstance(value, np.ndarray | list | tuple | range)
    only_mask = len(picks) == 1 and picks[0][1].dtype.kind == "b"
    if is_number and only_mask:
        return _fill_where(a, picks[0][0], picks[0][1].copy(), stored(value, a.dtype))
    target, shape, place = _located(a, picks, adjacent)
    values = stretch(np.array(value, a.dtype), shape)
    if only_mask:
        return each(shape, lambda *i: put(target, place(*i), at(values, *i)))
    for i in np.ndindex(shape):
        put(target, place(*i), at(values, *i))
    return None


def _fill_where(a: Value, axis: int, mask: Value, number: Value) -> None:
    _require_shape(mask, a.shape, axis)
    each(a.shape, lambda *i: put(a, i, number) if at(mask, *i[axis : axis + mask.ndim]) else None)
