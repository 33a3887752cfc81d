"""Sorting, and searching what is sorted. NaN comes last."""

import numpy as np

from kdsl.language.arrays import allocate, at, compute, each, elementwise, put
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_last, axis_of, is_exact, leading_count, require_equal
from kdsl.library.arrays.registry import Axis, Known, Value, implements
from kdsl.library.arrays.reshaping import flat

_PIECE = 256  # elements of a merge that one thread writes


def precedes(x: Value, y: Value) -> Value:
    return x < y if is_exact(x.dtype) else (x < y) | ((y != y) & (x == x))


def _merge_runs(sources: Value, targets: Value, width: Value) -> None:
    """Merges neighbouring runs along the last axis. The first array holds the keys, and the others follow it."""
    keys, length, piece = sources[0], sources[0].shape[-1], min(2 * width, _PIECE)

    def merge(*i: Value) -> None:
        row, start = i[:-1], i[-1] * piece
        first = start & -(2 * width)
        middle, end = min(first + width, length), min(first + 2 * width, length)
        # `left + right` is always `middle + slot`. A search finds where this piece takes over from the one before.
        least = max(first, middle + start - end)
        left = least + leading_count(
            min(start, middle) - least,
            lambda k: ~precedes(at(keys, *row, middle + start - least - k - 1), at(keys, *row, least + k)),
        )
        for slot in range(start, min(start + piece, length)):
            right = middle + slot - left
            x, y = at(keys, *row, min(left, length - 1)), at(keys, *row, min(right, length - 1))
            takes_left = (left < middle) & ((right >= end) | ~precedes(y, x))
            put(targets[0], (*row, slot), x if takes_left else y)
            for source, target in list(zip(sources[1:], targets[1:], strict=True)):
                put(target, (*row, slot), at(source, *row, left if takes_left else right))
            left += int(takes_left)

    each((*keys.shape[:-1], (length + piece - 1) // max(piece, 1)), merge)


def _merge_sorted(*arrays: Value) -> Value:
    """Stable. It takes the arrays over."""
    require(arrays[0].dtype.kind != "c", "Complex numbers have no order, so a kernel cannot `sort` them.")
    spare, width = tuple([allocate(array.shape, array.dtype) for array in arrays]), 1
    while width < arrays[0].shape[-1]:
        _merge_runs(arrays, spare, width)
        arrays, spare, width = spare, arrays, 2 * width
    return arrays


def sorted_with_order(rows: Value) -> Value:
    return _merge_sorted(rows.copy(), compute(rows.shape, lambda *i: i[-1], np.intp))


def by_rows(a: Value, axis: Value, function: Value) -> Value:
    """`function`, which works along the last axis of an array and keeps its shape."""
    a = flat(a) if axis is None else np.asarray(a)
    axis = axis_of(axis or 0, a.ndim)
    result = function(axes_last(a, (axis,)))
    return result if axis == a.ndim - 1 else np.moveaxis(result, -1, axis).copy()


@implements(np.sort)
def sort(a: Value, axis: Axis = -1, kind: Value = None, *, stable: Value = None) -> Value:
    return by_rows(a, axis, lambda rows: _merge_sorted(rows.copy())[0])


@implements(method="sort")
def _sort_in_place(a: Value, axis: Axis = -1, kind: Value = None, *, stable: Value = None) -> None:
    a[...] = sort(a, axis_of(axis, a.ndim))


@implements(np.argsort, method="argsort")
def argsort(a: Value, axis: Axis = -1, kind: Value = None, *, stable: Value = None) -> Value:
    return by_rows(np.atleast_1d(a), axis, lambda rows: sorted_with_order(rows)[1])


@implements(np.lexsort)
def lexsort(keys: Value) -> Value:
    keys = keys if isinstance(keys, np.ndarray) else [np.asarray(key) for key in keys]
    order = argsort(keys[0])
    for key in keys[1:]:
        require_equal(key.shape, order.shape, "all keys need to be the same shape")
        order = np.take_along_axis(order, argsort(np.take_along_axis(key, order, -1)), -1)
    return order


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Value, v: Value, side: str = "left", sorter: Value = None) -> Value:
    a, v = np.asarray(a), np.asarray(v)
    if side not in ("left", "right") or a.ndim != 1:
        raise ValueError("searchsorted takes a vector, and the side 'left' or 'right'")
    if sorter is not None and (len(sorter) != len(a) or np.any((sorter < 0) | (sorter >= len(a)))):
        raise ValueError("the sorter does not fit the array")
    a, kind = a if sorter is None else a[sorter], np.result_type(a, v).type

    def position(x: Value) -> Value:
        if side == "left":
            return np.intp(leading_count(len(a), lambda k: precedes(kind(at(a, k)), kind(x))))
        return np.intp(leading_count(len(a), lambda k: ~precedes(kind(x), kind(at(a, k)))))

    return elementwise(position, v)


@implements(np.digitize)
def digitize(x: Value, bins: Value, right: Known = False) -> Value:
    bins, side = np.asarray(bins), "left" if right else "right"
    rises = np.all(bins[:-1] <= bins[1:])
    if not (rises or np.all(bins[:-1] >= bins[1:])):
        raise ValueError("bins must be monotonically increasing or decreasing")
    found = searchsorted(bins[:: 1 if rises else -1], x, side)
    return np.where(rises, found, len(bins) - found)


@implements(np.unique)
def unique(
    ar: Value, return_index: Known = False, return_inverse: Known = False, return_counts: Known = False
) -> Value:
    values, order = sorted_with_order(flat(ar)) if return_index or return_inverse else (sort(ar, None),) * 2
    begins = compute(len(values), lambda i: i == 0 or precedes(at(values, i - 1), at(values, i)), bool)
    results = [values[begins]]
    if return_index:
        results.append(order[begins])
    if return_inverse:
        inverse, ranks = allocate(len(values), np.intp), np.cumsum(begins)
        each(inverse.shape, lambda i: put(inverse, (at(order, i),), at(ranks, i) - 1))
        results.append(inverse.reshape(np.shape(ar)))
    if return_counts:
        results.append(np.diff(np.flatnonzero(begins), append=len(values)))
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.isin)
def isin(element: Value, test_elements: Value, assume_unique: Value = False, invert: Value = False) -> Value:
    element, known = np.asarray(element), sort(test_elements, None)
    places = np.asarray(searchsorted(known, element))

    def is_found(*i: Value) -> Value:
        return (at(places, *i) < len(known) and at(known, at(places, *i)) == at(element, *i)) != bool(invert)

    return compute(element.shape, is_found, bool)


@implements(np.union1d)
def union1d(ar1: Value, ar2: Value) -> Value:
    return unique(np.concatenate((ar1, ar2), None))


@implements(np.intersect1d)
def intersect1d(ar1: Value, ar2: Value) -> Value:
    values = unique(np.asarray(ar1).astype(np.result_type(np.asarray(ar1), np.asarray(ar2))))
    return values[isin(values, ar2)]


@implements(np.setdiff1d)
def setdiff1d(ar1: Value, ar2: Value) -> Value:
    values = unique(ar1)
    return values[isin(values, ar2, invert=True)]
