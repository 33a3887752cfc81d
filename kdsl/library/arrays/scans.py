"""Running totals, and totals of segments."""

import numpy as np

from kdsl.language.arrays import allocate, at, compute, each, fold, put, running
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import as_indices, axes_last, axis_of, clamped, into, is_exact, replaced, widened
from kdsl.library.arrays.reductions import identity_of, total_type
from kdsl.library.arrays.registry import Axis, Known, Value, implements
from kdsl.library.arrays.reshaping import flat

CHUNK = 2048  # elements of a long axis that one thread goes through


def chunk_count(length: Value) -> Value:
    return (length + CHUNK - 1) // CHUNK


def chunk_length(chunk: Value, length: Value) -> Value:
    return min(length - chunk * CHUNK, CHUNK)


def _neutral(ufunc: Value, dtype: Value) -> Value:
    """What leaves every first element exactly as it is, if there is such a number."""
    if is_exact(dtype):
        return None if ufunc is np.gcd else identity_of(ufunc, dtype)
    if dtype.kind != "f" or dtype.itemsize < 4 or ufunc not in (np.add, np.maximum, np.minimum):
        return None
    return dtype.type(-0.0) if ufunc is np.add else identity_of(ufunc, dtype)


def _scan_in_order(ufunc: Value, a: Value, axis: int) -> Value:
    result, neutral = allocate(a.shape, a.dtype), _neutral(ufunc, a.dtype)
    source, target = axes_last(a, (axis,)), axes_last(result, (axis,))

    def scan(*i: Value) -> None:
        total = a.dtype.type(0) if neutral is None else neutral
        for k in running(a.shape[axis]):
            element = at(source, *i, k)
            total = ufunc(total, element).astype(a.dtype) if neutral is not None or k else element
            put(target, (*i, k), total)

    each(source.shape[:-1], scan)
    return result


def _scan_in_chunks(ufunc: Value, a: Value, identity: Value) -> Value:
    def chunk_total(chunk: Value) -> Value:
        return fold((chunk_length(chunk, len(a)),), lambda k: at(a, chunk * CHUNK + k), ufunc, identity)

    chunks, result = chunk_count(len(a)), allocate(len(a), a.dtype)
    before = _scan_in_order(ufunc, compute(max(chunks - 1, 0), chunk_total, a.dtype), 0)

    def scan(chunk: Value) -> None:
        total = at(before, chunk - 1) if chunk > 0 else identity
        for k in range(chunk_length(chunk, len(a))):
            total = ufunc(total, at(a, chunk * CHUNK + k))
            put(result, (chunk * CHUNK + k,), total)

    each((chunks,), scan)
    return result


@implements(ufunc_method="accumulate")
def accumulate(ufunc: Value, array: Value, axis: Known = 0, dtype: Value = None, out: Value = None) -> Value:
    """Floats are not taken in chunks, since the running sum of positive numbers must never fall."""
    a = np.asarray(array)
    require(a.ndim > 0, "TypeError: cannot `accumulate` on a scalar")
    a, axis = a.astype(total_type(ufunc, a.dtype, dtype, out), copy=False), axis_of(axis, a.ndim)
    identity = _neutral(ufunc, a.dtype) if is_exact(a.dtype) else None
    in_chunks = a.ndim == 1 and identity is not None
    return into(out, _scan_in_chunks(ufunc, a, identity) if in_chunks else _scan_in_order(ufunc, a, axis))


@implements(np.cumsum, method="cumsum")
def cumsum(a: Value, axis: Axis = None, dtype: Value = None, out: Value = None) -> Value:
    return accumulate(np.add, flat(a) if axis is None else np.atleast_1d(a), axis or 0, dtype, out)


@implements(np.cumprod, method="cumprod")
def cumprod(a: Value, axis: Axis = None, dtype: Value = None, out: Value = None) -> Value:
    return accumulate(np.multiply, flat(a) if axis is None else np.atleast_1d(a), axis or 0, dtype, out)


@implements(getattr(np, "cumulative_sum", None))
def cumulative_sum(x: Value, /, *, axis: Axis = None, dtype: Value = None, include_initial: Known = False) -> Value:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    sums = cumsum(x, axis, dtype)
    return np.insert(sums, 0, 0, axis) if include_initial else sums


@implements(ufunc_method="reduceat")
def reduceat(
    ufunc: Value, array: Value, indices: Value, axis: Known = 0, dtype: Value = None, out: Value = None
) -> Value:
    a, starts = np.asarray(array), as_indices(indices)
    require(np.can_cast(starts.dtype, np.intp) and starts.ndim == 1, "`reduceat` takes a vector of integers.")
    axis, dtype = axis_of(axis, a.ndim), total_type(ufunc, a.dtype, dtype, out)
    a, extent, wide = a.astype(dtype, copy=False), a.shape[axis], widened(dtype)
    if np.any((starts < 0) | (starts >= extent)):
        raise IndexError(f"an index of reduceat is out-of-bounds [0, {extent})")

    def segment(*i: Value) -> Value:
        start = clamped(int(at(starts, i[axis])), extent)
        end = min(int(at(starts, i[axis] + 1)), extent) if i[axis] + 1 < len(starts) else extent
        total = wide.type(at(a, *replaced(i, axis, start)))
        for k in range(start + 1, end):
            total = ufunc(total, wide.type(at(a, *replaced(i, axis, k)))).astype(wide)
        return total

    return into(out, compute(replaced(a.shape, axis, len(starts)), segment, dtype))
