"""Means, spreads and covariances, and the reductions that skip NaN."""

import math

import numpy as np

from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_of, inexact, into, is_exact, require_equal, squared_size, widened
from kdsl.library.arrays.reductions import count_along, reduce_with
from kdsl.library.arrays.registry import Axis, Known, Value, implements
from kdsl.library.arrays.shapes import require_rank


def _count(a: Value, axis: Value, keepdims: Known, where: Value) -> Value:
    return count_along(a, axis) if where is True else np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)


def _divided(total: Value, count: Value, dtype: Value) -> Value:
    """As NumPy does it, in double precision."""
    return (total / np.float64(count)).astype(dtype, copy=False)


@implements(np.mean, method="mean")
def mean(
    a: Value, axis: Axis = None, dtype: Value = None, out: Value = None, keepdims: Known = False, *, where: Value = True
) -> Value:
    a = np.asarray(a)
    dtype = inexact(a.dtype) if dtype is None else np.dtype(dtype)
    total = np.sum(a, axis, widened(dtype), None, keepdims, where=where)
    return into(out, _divided(total, _count(a, axis, keepdims, where), dtype))


def _variance(a: Value, axis: Value, dtype: Value, ddof: Value, keepdims: Known, where: Value) -> Value:
    centred = a - mean(a, axis, dtype, None, axis is not None, where=where)
    squares = squared_size(centred)
    dtype = squares.dtype if dtype is None else np.dtype(dtype)
    total = np.sum(squares, axis, widened(dtype), None, keepdims, where=where)
    return _divided(total, np.maximum(_count(a, axis, keepdims, where) - ddof, 0), dtype)


@implements(np.var, method="var")
def var(
    a: Value,
    axis: Axis = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Known = False,
    *,
    where: Value = True,
) -> Value:
    return into(out, _variance(np.asarray(a), axis, dtype, ddof, keepdims, where))


@implements(np.std, method="std")
def std(
    a: Value,
    axis: Axis = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Known = False,
    *,
    where: Value = True,
) -> Value:
    return into(out, _root(var(a, axis, dtype, None, ddof, keepdims, where=where)))


def _root(variance: Value) -> Value:
    return np.sqrt(variance).astype(variance.dtype, copy=False)


@implements(np.average)
def average(
    a: Value, axis: Axis = None, weights: Value = None, returned: Known = False, *, keepdims: Known = False
) -> Value:
    a = np.asarray(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = result.dtype.type(count_along(a, axis))
    else:
        weights, axes = np.asarray(weights), axes_of(axis, a.ndim)
        if weights.ndim == a.ndim:
            require_equal(weights.shape, a.shape, "the shapes of `a` and its weights differ")
        else:
            require(axis is not None, "TypeError: `average` needs `axis` where the shapes of `a` and `weights` differ")
            require_equal(weights.shape, [a.shape[each] for each in axes], "the weights do not fit the axes of `a`")
            weights = weights.transpose([axes.index(each) for each in sorted(axes)])
            weights = np.expand_dims(weights, [each for each in range(a.ndim) if each not in axes])
        dtype = np.result_type(a, weights, np.float64 if is_exact(a.dtype) else a.dtype)
        scale = weights.sum(axis, dtype, keepdims=keepdims)
        if np.any(scale == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    return (result, np.full_like(result, scale) if result.ndim else scale) if returned else result


def _variables(m: Value, rowvar: bool, dtype: Value) -> Value:
    if m.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    return np.atleast_2d(m if rowvar else m.T).astype(dtype, copy=False)


@implements(np.cov)
def cov(
    m: Value, y: Value = None, rowvar: Known = True, bias: Value = False, ddof: Value = None, *, dtype: Value = None
) -> Value:
    arrays = [np.asarray(each) for each in (m, y) if each is not None]
    dtype = np.result_type(*arrays, np.float64) if dtype is None else dtype
    if y is not None and not rowvar and arrays[1].ndim == 2:
        require_rank(len(arrays[1]))  # NumPy takes a single row of `y` for a variable
    rows = [_variables(each, rowvar, dtype) for each in arrays]
    x = rows[0] if y is None else np.concatenate(rows)
    x = x - mean(x, 1, keepdims=True)
    freedom = max(x.shape[1] - ((0 if bias else 1) if ddof is None else ddof), 0)
    result = (x @ x.T.conj() * (1 / np.float64(freedom))).astype(x.dtype, copy=False)
    if y is None and arrays[0].ndim < 2:
        return result[0, 0, ...]
    require_rank(len(result))
    return result


@implements(np.corrcoef)
def corrcoef(x: Value, y: Value = None, rowvar: Known = True, *, dtype: Value = None) -> Value:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(c.diagonal().real)
    c = c / deviations[:, None] / deviations
    for part in [c.real, c.imag] if c.dtype.kind == "c" else [c]:
        np.clip(part, -1, 1, out=part)
    return c


def _without_nan(a: Value, substitute: Value) -> Value:
    a = np.asarray(a)
    return a if is_exact(a.dtype) else np.where(a != a, a.dtype.type(substitute), a)


@implements(np.nansum)
def nansum(a: Value, axis: Axis = None, dtype: Value = None, out: Value = None, keepdims: Known = False) -> Value:
    return np.sum(_without_nan(a, 0), axis, dtype, out, keepdims)


@implements(np.nanprod)
def nanprod(a: Value, axis: Axis = None, dtype: Value = None, out: Value = None, keepdims: Known = False) -> Value:
    return np.prod(_without_nan(a, 1), axis, dtype, out, keepdims)


@implements(np.nancumsum)
def nancumsum(a: Value, axis: Axis = None, dtype: Value = None, out: Value = None) -> Value:
    return np.cumsum(_without_nan(a, 0), axis, dtype, out)


@implements(np.nanmax)
def nanmax(a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False) -> Value:
    return reduce_with(np.fmax, a, axis, None, out, keepdims)


@implements(np.nanmin)
def nanmin(a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False) -> Value:
    return reduce_with(np.fmin, a, axis, None, out, keepdims)


def _comparable(a: Value, axis: Value, substitute: float) -> Value:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return _without_nan(a, substitute)


@implements(np.nanargmax)
def nanargmax(a: Value, axis: Axis = None, out: Value = None, *, keepdims: Known = False) -> Value:
    return np.argmax(_comparable(a, axis, -math.inf), axis, out, keepdims=keepdims)


@implements(np.nanargmin)
def nanargmin(a: Value, axis: Axis = None, out: Value = None, *, keepdims: Known = False) -> Value:
    return np.argmin(_comparable(a, axis, math.inf), axis, out, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(a: Value, axis: Axis = None, dtype: Value = None, out: Value = None, keepdims: Known = False) -> Value:
    return mean(a, axis, dtype, out, keepdims, where=~np.isnan(a))


@implements(np.nanvar)
def nanvar(
    a: Value, axis: Axis = None, dtype: Value = None, out: Value = None, ddof: Value = 0, keepdims: Known = False
) -> Value:
    a, counted = np.asarray(a), ~np.isnan(a)
    result = _variance(a, axis, dtype, ddof, keepdims, counted)
    if is_exact(a.dtype):
        return into(out, result)
    return into(out, np.where(_count(a, axis, keepdims, counted) > ddof, result, result.dtype.type(math.nan)))


@implements(np.nanstd)
def nanstd(
    a: Value, axis: Axis = None, dtype: Value = None, out: Value = None, ddof: Value = 0, keepdims: Known = False
) -> Value:
    return into(out, _root(nanvar(a, axis, dtype, None, ddof, keepdims)))
