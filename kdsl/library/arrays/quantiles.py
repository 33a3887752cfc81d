"""The elements of given ranks, found in linear time."""

import math
from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import allocate, at, compute, each, fold, put
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_last, axes_of, clamped, inexact, into, is_exact, scalar_if_0d, widened
from kdsl.library.arrays.reductions import count_along, over_axes
from kdsl.library.arrays.registry import Axis, Known, Value, implements
from kdsl.library.arrays.sorting import by_rows, precedes


def _mirrored(bits: Value) -> Value:
    """Between a float's bits and an integer that is ordered as the float is, in either direction."""
    return bits ^ ((bits >> (8 * bits.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _key(x: Value, kind: Value) -> Value:
    return kind(x) if is_exact(x.dtype) else kind(np.iinfo(kind).max) if x != x else _mirrored(x.view(kind))


def _of_rank(a: Value, rank: Value) -> Value:
    """The elements that sorting would put at `rank` and after it.

    Each pass is a reduction, and at least halves the range of keys in which they lie.
    """
    require(a.dtype.kind != "c", "Complex numbers have no order, and so no median, quantiles or partition.")
    kind = a.dtype.type if a.dtype.kind in "iu" else np.dtype(f"i{a.itemsize}").type
    least, most = kind(np.iinfo(kind).min), kind(np.iinfo(kind).max)

    def split(pivot: Value) -> Value:
        """How many keys are at most `pivot`, the greatest of those, and the least of the others."""

        def element(*i: Value) -> Value:
            key = _key(at(a, *i), kind)
            return key <= pivot, key if key <= pivot else least, most if key <= pivot else key

        return fold(a.shape, element, lambda p, q: (p[0] + q[0], max(p[1], q[1]), min(p[2], q[2])), (0, least, most))

    low, high = least, most
    while low < high:
        count, below, above = split((low & high) + ((low ^ high) >> 1))
        low, high = (below, above) if count == rank + 1 else (low, below) if count > rank else (above, high)
        if count == rank + 1:
            break
    return tuple([key.astype(a.dtype) if is_exact(a.dtype) else _mirrored(key).view(a.dtype) for key in (low, high)])


def _counted(part: Value, skips_nan: bool) -> Value:
    """How many elements take part: none, if a NaN decides the result."""
    numbers = part.size if is_exact(part.dtype) else int(np.sum(part == part))
    return numbers if skips_nan or numbers == part.size else 0


def _median(a: Value, axis: Value, keepdims: bool, skips_nan: bool) -> Value:
    dtype = inexact(a.dtype)

    def middle(part: Value) -> Value:
        count = _counted(part, skips_nan)
        low, high = [widened(dtype).type(x) for x in _of_rank(part, max(count - 1, 0) // 2)]
        return dtype.type(math.nan if count == 0 else low if count % 2 else (low + high) / 2)

    return over_axes(a, axis, keepdims, middle, dtype)


@implements(np.median)
def median(a: Value, axis: Axis = None, out: Value = None, *, keepdims: Known = False) -> Value:
    return into(out, _median(np.asarray(a), axis, keepdims, skips_nan=False))


@implements(np.nanmedian)
def nanmedian(a: Value, axis: Axis = None, out: Value = None, *, keepdims: Known = False) -> Value:
    return into(out, _median(np.asarray(a), axis, keepdims, skips_nan=True))


def _interpolated(count: Value, q: Value, neighbours: Callable[[Value], Value], is_weak: bool) -> Value:
    place = (count - 1) * q
    rank = clamped(np.floor(place).astype(np.intp), count)
    low, high = neighbours(int(rank))
    high, share = high if rank + 1 < count else low, (place - rank).astype(place.dtype)
    share = float(share) if is_weak else share
    result = high - (high - low) * (1 - share) if share >= 0.5 else low + (high - low) * share
    return result if count else type(result)(math.nan)


def _quantiles(a: Value, q: Value, whole: int, axis: Value, method: str, keepdims: bool, skips_nan: bool) -> Value:
    require(method == "linear", "Quantiles and percentiles in a kernel take only the method 'linear'.")
    a, is_weak, are_few = np.asarray(a), type(q) in (int, float), not isinstance(q, np.ndarray)
    require(whole > 1 or np.asarray(q).dtype.kind == "f", "`quantile` in a kernel takes floats for `q`.")
    q, axes = np.asarray(np.true_divide(q, whole)), sorted(axes_of(axis, a.ndim))
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError(f"Quantiles must be in the range [0, {whole}]")
    if not skips_nan and count_along(a, axis) == 0:
        raise IndexError("an empty axis has no quantiles")
    parts = axes_last(a, axes) if axes else a[..., None]
    shape = parts.shape[: a.ndim - len(axes)]
    parts = parts if are_few else np.sort(parts.reshape(*shape, count_along(a, axis)))
    counts = compute(shape, lambda *i: _counted(at(parts, *i) if i else parts, skips_nan), np.intp)

    def element(*i: Value) -> Value:
        part = at(parts, *i[q.ndim :]) if shape else parts

        def neighbours(rank: Value) -> Value:
            if are_few:
                return _of_rank(part, rank)
            return tuple([at(part, clamped(k, len(part))) if len(part) else a.dtype.type(0) for k in (rank, rank + 1)])

        return _interpolated(int(at(counts, *i[q.ndim :])), at(q, *i[: q.ndim]), neighbours, is_weak)

    result = compute((*q.shape, *shape), element) if q.ndim or shape else np.asarray(element())
    return scalar_if_0d(np.expand_dims(result, [q.ndim + each for each in axes]) if keepdims else result)


@implements(np.quantile)
def quantile(a: Value, q: Value, axis: Axis = None, *, method: str = "linear", keepdims: Known = False) -> Value:
    return _quantiles(a, q, 1, axis, method, keepdims, skips_nan=False)


@implements(np.percentile)
def percentile(a: Value, q: Value, axis: Axis = None, *, method: str = "linear", keepdims: Known = False) -> Value:
    return _quantiles(a, q, 100, axis, method, keepdims, skips_nan=False)


@implements(np.nanquantile)
def nanquantile(a: Value, q: Value, axis: Axis = None, *, method: str = "linear", keepdims: Known = False) -> Value:
    return _quantiles(a, q, 1, axis, method, keepdims, skips_nan=True)


@implements(np.nanpercentile)
def nanpercentile(a: Value, q: Value, axis: Axis = None, *, method: str = "linear", keepdims: Known = False) -> Value:
    return _quantiles(a, q, 100, axis, method, keepdims, skips_nan=True)


def _partition_order(rows: Value, kth: Value) -> Value:
    """What is less than the element of that rank, then what equals it, then the rest, each in its old order."""
    require(np.ndim(kth) == 0, "`partition` and `argpartition` in a kernel take one `kth`.")
    length, order = rows.shape[-1], allocate(rows.shape, np.intp)
    if ((kth < -length) | (kth >= length)) & (rows.size > 0):
        raise ValueError(f"kth(={kth}) out of bounds ({length})")

    def arrange(*i: Value) -> None:
        row = at(rows, *i) if i else rows
        pivot = _of_rank(row, int(kth) + length * (kth < 0))[0]
        less, equal, greater = 0, int(np.sum(precedes(row, pivot))), int(np.sum(~precedes(pivot, row)))
        for k in range(length):
            is_less, is_greater = precedes(at(row, k), pivot), precedes(pivot, at(row, k))
            put(order, (*i, clamped(less if is_less else greater if is_greater else equal, length)), k)
            less, equal, greater = less + int(is_less), equal + int(~(is_less | is_greater)), greater + int(is_greater)

    each(rows.shape[:-1], arrange)
    return order


@implements(np.argpartition, method="argpartition")
def argpartition(a: Value, kth: Value, axis: Axis = -1) -> Value:
    return by_rows(a, axis, lambda rows: _partition_order(rows, kth))


@implements(np.partition)
def partition(a: Value, kth: Value, axis: Axis = -1) -> Value:
    return by_rows(a, axis, lambda rows: np.take_along_axis(rows, _partition_order(rows, kth), -1))
