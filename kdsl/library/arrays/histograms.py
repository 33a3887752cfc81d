"""Counting into bins."""

import operator
from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import at
from kdsl.language.loops import parallel
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import as_indices, clamped, inexact, leading_count, require_equal, widened
from kdsl.library.arrays.registry import Known, Value, implements


def _tally(shape: Value, bins: Value, bin_of: Callable[..., Value], weights: Value, dtype: Value) -> Value:
    """`bin_of(i, j, ...)` gives an element's bin, and whether the element counts."""
    totals = np.zeros(bins, dtype)
    for i in parallel(shape):
        index, counts = bin_of(*i)
        if counts:
            totals[index] += dtype.type(1 if weights is None else at(weights, *i))
    return totals


@implements(np.bincount)
def bincount(x: Value, /, weights: Value = None, minlength: Value = 0) -> Value:
    x = as_indices(x)
    require(x.dtype.kind in "biu", "TypeError: `bincount` takes integers")
    if x.ndim != 1 or minlength < 0:
        raise ValueError("bincount takes a vector, and a `minlength` that is not negative")
    if weights is not None:
        weights = np.asarray(weights)
        require(weights.dtype.kind != "c", "TypeError: `bincount` takes real weights")
        require_equal(x.shape, weights.shape, "The weights and list don't have the same length")
    most = int(x.max(initial=0))
    if (x.dtype.kind == "i" and x.min(initial=0) < 0) or most < 0:
        raise ValueError("'list' argument must have no negative elements")
    length, dtype = max(most + 1 if len(x) else 0, int(minlength)), np.dtype(np.intp if weights is None else float)
    return _tally(x.shape, length, lambda i: (clamped(int(at(x, i)), length), True), weights, dtype)


def _edges(a: Value, bins: Value, ends: Value) -> Value:
    require(not isinstance(bins, str), "A histogram in a kernel takes a number of bins, or their edges.")
    if np.ndim(bins) > 0:
        edges = np.asarray(bins)
        if edges.ndim > 1 or len(edges) == 0 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must be a vector that increases monotonically, when an array")
        return edges
    if operator.index(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = ends if ends is not None else (a.min(), a.max()) if a.size else (a.dtype.type(0), a.dtype.type(1))
    if not (np.isfinite(low) & np.isfinite(high) & (low <= high)):
        raise ValueError("the range of a histogram must be finite, and its ends in order")
    margin = 0.5 if low == high else 0.0
    dtype = inexact(np.result_type(low, high, a))
    return np.linspace(low - margin, high + margin, int(bins) + 1, dtype=dtype)


def _searched_bin(edges: Value, x: Value) -> Value:
    """The last bin holds its right edge too."""
    bins = len(edges) - 1
    return leading_count(bins - 1, lambda k: at(edges, k + 1) <= x), (x >= at(edges, 0)) & (x <= at(edges, bins))


def _even_bin(edges: Value, x: Value) -> Value:
    """Arithmetic finds the bin or its neighbour, and the edges decide."""
    bins, x = len(edges) - 1, edges.dtype.type(x)
    low, high = at(edges, 0), at(edges, bins)
    guess = clamped(int((np.float64(x - low) * (bins / np.float64(high - low))).astype(np.intp)), bins)
    index = guess - int(x < at(edges, guess)) + int(x >= at(edges, guess + 1))
    return clamped(index, bins), (x >= low) & (x <= high)


def _weights_for(a: Value, weights: Value) -> Value:
    if weights is not None:
        require_equal(a.shape, np.shape(weights), "weights should have the same shape as a")
    return None if weights is None else np.atleast_1d(weights)


@implements(np.histogram)
def histogram(a: Value, bins: Value = 10, range: Value = None, density: Known = None, weights: Value = None) -> Value:
    a = np.asarray(a)
    a, weights = np.atleast_1d(a.astype(np.uint8) if a.dtype == bool else a), _weights_for(a, weights)
    edges, find = _edges(a, bins, range), _searched_bin if np.ndim(bins) else _even_bin
    if np.ndim(bins) == 0 and np.any(edges[:-1] >= edges[1:]):
        raise ValueError("Too many bins for data range.")
    dtype = np.dtype(np.intp) if weights is None else weights.dtype
    wide = dtype if dtype.kind in "iu" else np.result_type(widened(dtype), float)
    shape = a.shape if len(edges) > 1 else (0,) * a.ndim
    counts = _tally(shape, len(edges) - 1, lambda *i: find(edges, at(a, *i)), weights, wide).astype(dtype, copy=False)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@implements(np.histogram2d)
def histogram2d(x: Value, y: Value, bins: Value = 10, range: Value = None, *, weights: Value = None) -> Value:
    x, y = np.asarray(x), np.asarray(y)
    require(x.ndim == 1 and not isinstance(bins, np.ndarray), "`histogram2d` takes vectors, and `bins` for each.")
    require_equal(x.shape, y.shape, "x and y must have the same length")
    dtype, bins = np.result_type(x, y), bins if isinstance(bins, list | tuple) and len(bins) == 2 else (bins, bins)
    samples = [x.astype(dtype, copy=False), y.astype(dtype, copy=False)]
    rows, columns = [
        _edges(a if range is None else a.astype(float), own, None if range is None else range[k])
        for k, (a, own) in enumerate(zip(samples, bins, strict=True))
    ]

    def bin_of(i: Value) -> Value:
        (row, in_rows), (column, in_columns) = _searched_bin(rows, at(x, i)), _searched_bin(columns, at(y, i))
        return (row, column), in_rows & in_columns

    shape = len(rows) - 1, len(columns) - 1
    return _tally(x.shape, shape, bin_of, _weights_for(x, weights), np.dtype(float)), rows, columns
