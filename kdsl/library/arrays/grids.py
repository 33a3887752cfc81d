"""Evenly spaced numbers, and arrays of coordinates."""

import math
import operator
from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import at, compute, rounded, stored
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import as_indices, as_tuple, axis_of, inexact, is_exact, widened
from kdsl.library.arrays.registry import Known, Value, implements


def _number(x: Value) -> Value:
    return x[()] if isinstance(x, np.ndarray) else x


@implements(np.arange)
def arange(start: Value = None, stop: Value = None, step: Value = None, dtype: Value = None) -> Value:
    start, stop = (0, _number(start)) if stop is None else (0 if start is None else _number(start), _number(stop))
    step = 1 if step is None else _number(step)
    natural = np.result_type(np.intp, type(start), type(stop), type(step))
    dtype = natural if dtype is None else np.dtype(dtype)
    require(natural.kind != "c" and dtype.kind != "b", "`arange` in a kernel takes real numbers, and gives no bools.")
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if is_exact(natural):
        start, stop, step = int(start), int(stop), int(step)
        length = max(stop - start if step == 1 else -((start - stop) // step), 0)
        if dtype == np.intp:
            return compute(length, lambda i: start + i * step, dtype)
    else:
        length = _steps(stop - start, step)
    # As NumPy does, this repeats the difference of the first two elements.
    first, second = stored(start if length > 0 else 0, dtype), stored(start + step if length > 1 else 0, dtype)
    wide = widened(dtype).type
    delta = wide(second) - wide(first)
    return compute(length, lambda i: second if i == 1 else wide(first) + rounded(wide(np.intp(i)) * delta), dtype)


def _steps(distance: Value, step: Value) -> Value:
    ratio = float(distance / step)
    if not abs(ratio) < 2.0**62:
        raise ValueError("arange: cannot compute length")
    return int(math.copysign(1, ratio) > 0) if ratio == 0 and distance != 0 else max(math.ceil(ratio), 0)


@implements(np.linspace)
def linspace(
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    retstep: Known = False,
    dtype: Value = None,
    axis: Known = 0,
) -> Value:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    ends = [np.asarray(x) if isinstance(x, list | tuple) else _number(x) for x in (start, stop)]
    kind, intervals = inexact(np.result_type(*ends)).type, num - 1 if endpoint else num
    first, last = [kind(x) for x in ends]
    step = (last - first) / intervals if intervals > 0 else (last - first) * math.nan
    shape = np.shape(step)
    underflows = np.any(step == 0) if shape else step == 0
    ends = [np.broadcast_to(x, shape) for x in (first, last, step)] if shape else [first, last, step]

    def sample(i: Value, *rest: Value) -> Value:
        low, high, size = [at(x, *rest) if rest else x for x in ends]
        offset = kind(i) / max(intervals, 1) * (high - low) if underflows | (intervals < 1) else kind(i) * size
        return high if (i == intervals) & (i > 0) else rounded(offset) + low  # a midpoint of 0 stays 0

    samples = np.moveaxis(compute((num, *shape), sample), 0, axis_of(axis, 1 + len(shape)))
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Value, stop: Value, num: Value = 50, endpoint: Value = True, base: Value = 10.0, dtype: Value = None
) -> Value:
    require(np.ndim(base) == 0, "`logspace` in a kernel takes one base.")
    return np.asarray(np.power(base, linspace(start, stop, num, endpoint)), dtype)


def _window(count: Value, height: Callable[[Value], Value]) -> Value:
    """`height` takes an angle from -π to π."""
    step = math.pi / (count - 1.0)
    return compute(max(count, 0), lambda i: height((2 * i + 1 - count) * step) if count > 1 else 1.0, float)


@implements(np.hanning)
def hanning(M: Value) -> Value:
    return _window(M, lambda angle: 0.5 + 0.5 * math.cos(angle))


@implements(np.hamming)
def hamming(M: Value) -> Value:
    return _window(M, lambda angle: 0.54 + 0.46 * math.cos(angle))


@implements(np.blackman)
def blackman(M: Value) -> Value:
    return _window(M, lambda angle: 0.42 + 0.5 * math.cos(angle) + 0.08 * math.cos(2 * angle))


def on_axis(a: Value, axis: int, ndim: int) -> Value:
    """A vector as that axis of an array whose other extents are 1."""
    return a[tuple([slice(None) if each == axis else None for each in range(ndim)])]


def _grid(vectors: Value, sparse: bool) -> list[Value]:
    shape = [len(vector) for vector in vectors]
    views = [on_axis(vector, axis, len(shape)) for axis, vector in enumerate(vectors)]
    return views if sparse else [np.broadcast_to(each, shape) for each in views]


@implements(np.meshgrid)
def meshgrid(*xi: Value, copy: Known = True, sparse: Known = False, indexing: str = "xy") -> Value:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    grids = _grid([np.reshape(x, -1) for x in xi], sparse)
    grids = [each.swapaxes(0, 1) for each in grids] if indexing == "xy" and len(xi) > 1 else grids
    return tuple([each.copy() if copy else each for each in grids])


def _stacked(vectors: Value, dtype: Value) -> Value:
    """Unlike `np.stack`, it is computed where it is read, so that `mgrid[...][0]` takes no memory."""

    def coordinate(axis: Value, *i: Value) -> Value:
        found = at(vectors[0], i[0])
        for k in list(range(1, len(i))):
            found = at(vectors[k], i[k]) if axis == k else found
        return found

    shape = (len(vectors), *[len(vector) for vector in vectors])
    return compute(shape, coordinate, dtype) if vectors else np.empty(0, dtype)


def _counters(shape: Value, dtype: Value) -> list[Value]:
    return [compute(extent, lambda i: np.intp(i), np.dtype(dtype)) for extent in as_tuple(shape)]


@implements(np.indices)
def indices(dimensions: Value, dtype: Value = int, sparse: Known = False) -> Value:
    vectors = _counters(dimensions, dtype)
    return tuple(_grid(vectors, sparse=True)) if sparse else _stacked(vectors, dtype)


@implements(np.fromfunction)
def fromfunction(function: Value, shape: Value, *, dtype: Value = float, **kwargs: Value) -> Value:
    return function(*[each.copy() for each in _grid(_counters(shape, dtype), sparse=False)], **kwargs)


@implements(np.ix_)
def ix_(*args: Value) -> Value:
    vectors = [as_indices(each) for each in args]
    if [vector for vector in vectors if vector.ndim != 1]:
        raise ValueError("Cross index must be 1 dimensional")
    return tuple(_grid([np.flatnonzero(each) if each.dtype == bool else each for each in vectors], sparse=True))


def _bounds(key: Value) -> Value:
    """Of a slice, and whether its step is imaginary, which stands for a number of points."""
    counts = isinstance(key.step, complex | np.complexfloating)
    step = 1 if key.step is None else abs(key.step) if counts else key.step
    return 0 if key.start is None else key.start, key.stop, step, counts


def _points(key: Value, dtype: Value) -> Value:
    start, stop, step, counts = _bounds(key)
    length = int(step) if counts else math.ceil((stop - start) / step)
    size = ((stop - start) / float(length - 1) if length != 1 else 1) if counts else step
    return compute(length, lambda i: rounded(dtype.type(i) * size) + start, dtype)


def _axes_of_grid(keys: Value) -> list[Value]:
    dtype = np.result_type(0, *[bound for key in keys for bound in _bounds(key)[:3]])
    return [_points(key, dtype) for key in keys]


def _line(key: Value) -> Value:
    start, stop, step, counts = _bounds(key)
    return _axes_of_grid([key])[0] if counts else arange(start, stop, step)


@implements(subscript="mgrid")
def mgrid(key: Value) -> Value:
    if isinstance(key, slice):
        return _line(key)
    vectors = _axes_of_grid(key)
    return _stacked(vectors, vectors[0].dtype)


@implements(subscript="ogrid")
def ogrid(key: Value) -> Value:
    return _line(key) if isinstance(key, slice) else tuple(_grid(_axes_of_grid(key), sparse=True))


def _pieces(key: Value) -> list[Value]:
    """The items of `np.r_[...]`, in their common dtype. Python's numbers are weak."""

    def piece(item: Value) -> Value:
        require(not isinstance(item, str), "`r_` and `c_` in a kernel take no strings.")
        if not isinstance(item, slice):
            return np.asarray(item) if isinstance(item, list | tuple | range) else item
        start, stop, step, counts = _bounds(item)
        return linspace(start, stop, int(step)) if counts else arange(start, stop, step)

    items = [piece(item) for item in (key if isinstance(key, tuple) else (key,))]
    return [np.asarray(item, np.result_type(*items)) for item in items]


@implements(subscript="r_")
def r_(key: Value) -> Value:
    return np.concatenate([np.atleast_1d(piece) for piece in _pieces(key)])


@implements(subscript="c_")
def c_(key: Value) -> Value:
    return np.concatenate([piece if piece.ndim > 1 else piece.reshape(-1, 1) for piece in _pieces(key)], -1)


@implements(subscript="s_")
def s_(key: Value) -> Value:
    return key
