"""Reductions over some or all axes."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kdsl.language.arrays import at, compute, fold
from kdsl.library.arrays.registry import implements
from kdsl.library.arrays.shapes import axes_of, flat, transpose

Value = Any
Combine = Callable[[Any, Any], Any]


def reduce(combine: Combine, values: Value, init: Value, axis: Value = None, where: Value = None) -> Value:
    """Combines the elements of `values` along `axis`, or along all axes, in any order.

    `combine(a, b)` is associative and commutative, and `init` is its identity. `values`, `init`, `a`, `b` and the
    result may all be tuples. Elements count only where `where` is true. The arrays broadcast against each other.
    """
    if not isinstance(values, tuple):
        return reduce(lambda a, b: (combine(a[0], b[0]),), (values,), (init,), axis, where)[0]
    arrays = [np.asarray(each) for each in values]
    start = tuple([np.result_type(array, first).type(first) for array, first in zip(arrays, init, strict=True)])
    start = tuple([np.result_type(*pair).type(pair[0]) for pair in zip(start, combine(start, start), strict=True)])
    mask = np.asarray(True if where is None else where, bool)
    shape = np.broadcast_shapes(mask.shape, *[array.shape for array in arrays])
    axes = sorted(axes_of(axis, len(shape)))
    kept = [each for each in range(len(shape)) if each not in axes]
    mask, *arrays = [transpose(np.broadcast_to(array, shape), [*kept, *axes]) for array in (mask, *arrays)]

    def element(*index: Value) -> Value:
        items = tuple([type(first)(at(array, *index)) for array, first in zip(arrays, start, strict=True)])
        return items if where is None or at(mask, *index) else start

    def total(*outer: Value) -> Value:
        return fold(mask.shape[len(kept) :], lambda *inner: element(*outer, *inner), combine, start)

    results = compute(mask.shape[: len(kept)], total) if kept else total()
    return results if isinstance(results, tuple) else tuple([np.empty(results.shape, type(x)) for x in start])


def _reduced(a: Value, combine: Combine, identity: Value, axis: Value, keepdims: bool, where: Value = True) -> Value:
    """In the type of `identity`."""
    axes = sorted(axes_of(axis, a.ndim))
    kept = [each for each in range(a.ndim) if each not in axes]
    a = a.astype(type(identity), copy=False)
    a = transpose(a if where is True else np.where(np.broadcast_to(where, a.shape), a, identity), [*kept, *axes])

    def total(*outer: Value) -> Value:
        return fold(a.shape[len(kept) :], lambda *inner: at(a, *outer, *inner), combine, identity)

    result = compute(a.shape[: len(kept)], total, type(identity)) if kept else total()
    return result[tuple([None if each in axes else slice(None) for each in range(a.ndim)])] if keepdims else result


def into(out: Value, result: Value) -> Value:
    """What a function returns that takes `out`."""
    if out is None:
        return result
    if np.shape(out) != np.shape(result):
        raise ValueError("`out` has the wrong shape")
    out[...] = np.asarray(result)
    return out


def total_type(source: Value, dtype: Value) -> Value:
    """Of a sum or a product."""
    if dtype is not None:
        return np.dtype(dtype)
    return np.dtype(np.uint64 if source.kind == "u" else np.int64 if source.kind in "bi" else source)


def widened(dtype: Value) -> Value:
    """16-bit floats accumulate in float32."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype


def _accumulated(
    a: Value, combine: Combine, identity: int, axis: Value, dtype: Value, keepdims: bool, initial: Value, where: Value
) -> Value:
    a = np.asarray(a)
    dtype = total_type(a.dtype, dtype)
    total = _reduced(a.astype(dtype, copy=False), combine, widened(dtype).type(identity), axis, keepdims, where)
    return (total if initial is None else combine(dtype.type(initial), total)).astype(dtype, copy=False)


@implements(np.sum, method="sum")
def sum_(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: bool = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    return into(out, _accumulated(a, np.add, 0, axis, dtype, keepdims, initial, where))


@implements(np.prod, method="prod")
def prod(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: bool = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    return into(out, _accumulated(a, np.multiply, 1, axis, dtype, keepdims, initial, where))


def _count(a: Value, axis: Value) -> Value:
    return math.prod([a.shape[each] for each in axes_of(axis, a.ndim)])


def _extreme(a: Value, ufunc: Value, axis: Value, keepdims: bool, initial: Value, where: Value) -> Value:
    a, greatest = np.asarray(a), ufunc is np.maximum
    if initial is None and where is not True:
        raise ValueError("to use a where mask one has to specify 'initial'")
    if initial is None and _count(a, axis) == 0:
        raise ValueError("zero-size array to a reduction operation which has no identity")
    identity: Value
    if a.dtype.kind in "iu":
        identity = np.iinfo(a.dtype).min if greatest else np.iinfo(a.dtype).max
    else:
        identity = not greatest if a.dtype.kind == "b" else -math.inf if greatest else math.inf
    result = _reduced(a, ufunc, a.dtype.type(identity), axis, keepdims, where)
    return result if initial is None else ufunc(result, a.dtype.type(initial))


@implements(np.max, np.amax, method="max")
def max_(
    a: Value, axis: Value = None, out: Value = None, keepdims: bool = False, initial: Value = None, where: Value = True
) -> Value:
    return into(out, _extreme(a, np.maximum, axis, keepdims, initial, where))


@implements(np.min, np.amin, method="min")
def min_(
    a: Value, axis: Value = None, out: Value = None, keepdims: bool = False, initial: Value = None, where: Value = True
) -> Value:
    return into(out, _extreme(a, np.minimum, axis, keepdims, initial, where))


@implements(np.any, method="any")
def any_(a: Value, axis: Value = None, out: Value = None, keepdims: bool = False, *, where: Value = True) -> Value:
    return into(out, _reduced(np.asarray(a), operator.or_, np.False_, axis, keepdims, where))


@implements(np.all, method="all")
def all_(a: Value, axis: Value = None, out: Value = None, keepdims: bool = False, *, where: Value = True) -> Value:
    return into(out, _reduced(np.asarray(a), operator.and_, np.True_, axis, keepdims, where))


def _mean_type(source: Value, dtype: Value) -> Value:
    return np.dtype(dtype if dtype is not None else float if source.kind in "biu" else source)


def _divided(total: Value, count: Value, dtype: Value) -> Value:
    """As NumPy does it, in double precision."""
    return (total / np.float64(count)).astype(dtype, copy=False)


@implements(np.mean, method="mean")
def mean(a: Value, axis: Value = None, dtype: Value = None, out: Value = None, keepdims: bool = False) -> Value:
    a = np.asarray(a)
    dtype = _mean_type(a.dtype, dtype)
    return into(out, _divided(sum_(a, axis, widened(dtype), None, keepdims), _count(a, axis), dtype))


@implements(np.var, method="var")
def var(
    a: Value, axis: Value = None, dtype: Value = None, out: Value = None, ddof: Value = 0, keepdims: bool = False
) -> Value:
    a = np.asarray(a)
    centred = a - mean(a, axis, dtype, None, keepdims=axis is not None)
    squares = centred.real**2 + centred.imag**2 if centred.dtype.kind == "c" else centred * centred
    total = sum_(squares, axis, dtype, None, keepdims)
    return into(out, _divided(total, max(_count(a, axis) - ddof, 0), total.dtype))


@implements(np.std, method="std")
def std(
    a: Value, axis: Value = None, dtype: Value = None, out: Value = None, ddof: Value = 0, keepdims: bool = False
) -> Value:
    return into(out, np.sqrt(var(a, axis, dtype, None, ddof, keepdims)))


def _position(a: Value, ufunc: Value, axis: Value, keepdims: bool) -> Value:
    """Of the first extreme element. Two reductions, unlike one over pairs, become lanes and threads."""
    a = np.asarray(a)
    if axis is None:
        found = _position(flat(a), ufunc, 0, False)
        return found[(None,) * a.ndim] if keepdims else found
    (axis,) = axes_of(axis, a.ndim)
    last = a.shape[axis] - 1
    hits = (a == _extreme(a, ufunc, axis, a.ndim > 1, None, True)) | (a != a)
    positions = compute(a.shape, lambda *i: i[axis] if at(hits, *i) else last, np.intp)
    return _reduced(positions, np.minimum, np.intp(last), axis, keepdims)


@implements(np.argmax, method="argmax")
def argmax(a: Value, axis: Value = None, out: Value = None, *, keepdims: bool = False) -> Value:
    return into(out, _position(a, np.maximum, axis, keepdims))


@implements(np.argmin, method="argmin")
def argmin(a: Value, axis: Value = None, out: Value = None, *, keepdims: bool = False) -> Value:
    return into(out, _position(a, np.minimum, axis, keepdims))
