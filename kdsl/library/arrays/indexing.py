"""What `a[key]` does where the key holds arrays of integers or masks."""

import math
from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import at, compute, each, fold, ordered_like, put, stored, stretch, usually
from kdsl.language.loops import parallel
from kdsl.library.arrays.basics import SEQUENCES, clamped, permuted, widened
from kdsl.library.arrays.masks import nonzero
from kdsl.library.arrays.registry import Value

Picks = tuple[tuple[int, Value], ...]  # index arrays and masks, each with the first axis that it indexes


def require_shape(mask: Value, shape: Value, axis: int) -> None:
    """As in NumPy, an empty axis of a mask fits any."""
    for own, extent in list(zip(mask.shape, shape[axis:], strict=False)):
        if not (usually(own == extent) | (own == 0)):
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


def _in_range(index: Value, extent: Value) -> Value:
    """A checked index, counted from the start."""
    index = int(index)
    return clamped(index + extent if index < 0 else index, extent)


def _located(a: Value, picks: Picks, adjacent: bool) -> tuple[Value, Value, Callable[..., Value]]:
    """`a` with its axes reordered, the shape of the selection, and the way from an index of that to one of `a`."""
    keys = []
    for axis, key in picks:
        if key.dtype.kind == "b":
            require_shape(key, a.shape, axis)
            keys += [(axis + k, indices, False) for k, indices in enumerate(nonzero(key))]
        else:
            keys += [(axis, key.astype(np.intp) if key.dtype == np.uint64 else key.copy(), True)]
    common = _common_shape([key.shape for _, key, _ in keys])
    for axis, key, is_doubtful in keys:
        if is_doubtful:
            _require_in_range(key, a.shape[axis], axis, math.prod(common) > 0)
    axes = [axis for axis, _, _ in keys]
    others, first = [axis for axis in range(a.ndim) if axis not in axes], axes[0] if adjacent else 0
    a, last = permuted(a, [*others[:first], *axes, *others[first:]]), first + len(common)
    stretched = [(stretch(key, common), a.shape[first + k]) for k, (_, key, _) in enumerate(keys)]

    def place(*i: Value) -> Value:
        return (*i[:first], *[_in_range(at(key, *i[first:last]), extent) for key, extent in stretched], *i[last:])

    return a, (*a.shape[:first], *common, *a.shape[first + len(keys) :]), place


def _common_shape(shapes: list[Value]) -> Value:
    """As `np.broadcast_shapes`, but with NumPy's error for indices."""
    for depth in list(range(1, 1 + max([len(shape) for shape in shapes]))):
        extents = [shape[-depth] for shape in shapes if len(shape) >= depth]
        for x, y in [(x, y) for k, x in enumerate(extents) for y in extents[:k]]:
            if (x != y) & (x != 1) & (y != 1):
                raise IndexError("shape mismatch: indexing arrays could not be broadcast together")
    return np.broadcast_shapes(*shapes)


def _only_mask(picks: Picks) -> Value:
    return picks[0][1] if len(picks) == 1 and picks[0][1].dtype.kind == "b" else None


def gather(a: Value, picks: Picks, adjacent: bool) -> Value:
    source, shape, place = _located(a, picks, adjacent)
    new = compute(shape, lambda *i: at(source, *place(*i)), a.dtype)
    if adjacent and picks[0][0]:  # NumPy puts the picked axes first in memory
        return ordered_like(new, new.T)
    return ordered_like(new, *[key for _, key in picks], a if a.ndim > 2 else None)  # with two axes left


def scatter(a: Value, picks: Picks, adjacent: bool, value: Value) -> None:
    """Of elements that are set twice, the later value stays."""
    mask = _only_mask(picks)
    if mask is not None and not isinstance(value, SEQUENCES):
        return fill_where(a, picks[0][0], mask.copy(), stored(value, a.dtype))
    target, shape, place = _located(a, picks, adjacent)
    values = stretch(np.array(value, a.dtype), shape)
    if mask is not None:
        return each(shape, lambda *i: put(target, place(*i), at(values, *i)))
    for i in np.ndindex(shape):
        put(target, place(*i), at(values, *i))
    return None


def fill_where(a: Value, axis: int, mask: Value, source: Value) -> None:
    """`source` is a number, or an array of the same shape."""
    require_shape(mask, a.shape, axis)

    def fill(*i: Value) -> None:
        if at(mask, *i[axis : axis + mask.ndim]):
            put(a, i, at(source, *i) if np.ndim(source) else source)

    each((*a.shape[:axis], *mask.shape, *a.shape[axis + mask.ndim :]), fill)


def update_at(ufunc: Value, a: Value, picks: Picks, adjacent: bool, *operand: Value) -> None:
    """`ufunc.at`: an element that is picked several times is updated as often."""
    target, shape, place = _located(a, picks, adjacent) if picks else (a, a.shape, lambda *i: i)
    values = [np.broadcast_to(np.array(each), shape) for each in operand]
    is_sum = ufunc in (np.add, np.subtract) and a.dtype.kind != "b" and widened(a.dtype) == a.dtype
    common = np.result_type(a, *values)
    if is_sum and shape and (common == a.dtype or common.kind in "iu"):  # integers wrap alike in any width
        for i in parallel(shape):
            term = at(values[0], *i).astype(a.dtype)
            target[place(*i)] += term if ufunc is np.add else -term
    else:
        for i in np.ndindex(shape):
            where = place(*i)
            put(target, where, ufunc(at(target, *where), *[at(each, *i) for each in values]))
