"""Reductions over some or all axes."""

import functools
import math
from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import at, compute, fold, selection_of, stored
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_last, axes_of, axis_of, flat_index, into, is_exact, loop_type, widened
from kdsl.library.arrays.registry import Axis, Known, Value, implements

Combine = Callable[[Value, Value], Value]

_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
_IDENTITIES: dict[Value, float] = {np.add: 0, np.multiply: 1, np.hypot: 0}
_IDENTITIES |= {np.bitwise_and: -1, np.bitwise_or: 0, np.bitwise_xor: 0}
_IDENTITIES |= {np.logical_and: 1, np.logical_or: 0, np.logical_xor: 0, np.logaddexp: -math.inf, np.gcd: 0}
_EXTREMES = (np.maximum, np.fmax, np.minimum, np.fmin)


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
    kept = len(shape) - len(axes)
    mask, *arrays = [axes_last(np.broadcast_to(array, shape), axes) for array in (mask, *arrays)]

    def element(*index: Value) -> Value:
        items = tuple([type(first)(at(array, *index)) for array, first in zip(arrays, start, strict=True)])
        return items if where is None or at(mask, *index) else start

    def total(*outer: Value) -> Value:
        return fold(mask.shape[kept:], lambda *inner: element(*outer, *inner), combine, start)

    results = compute(mask.shape[:kept], total) if kept else total()
    return results if isinstance(results, tuple) else tuple([np.empty(results.shape, type(x)) for x in start])


def over_axes(a: Value, axis: Value, keepdims: bool, total: Callable[[Value], Value], dtype: Value) -> Value:
    """`total` of the part of `a` that lies at each index of the other axes."""
    axes = sorted(axes_of(axis, a.ndim))
    moved, kept = axes_last(a, axes), a.ndim - len(axes)
    moved = moved if axes else moved[..., None]
    result = compute(moved.shape[:kept], lambda *i: total(at(moved, *i)), dtype) if kept else total(moved)
    return result[tuple([None if each in axes else slice(None) for each in range(a.ndim)])] if keepdims else result


def _folded(a: Value, combine: Combine, identity: Value, axis: Value, keepdims: bool, where: Value = True) -> Value:
    """In the type of `identity`."""
    a = a.astype(type(identity), copy=False)
    a = a if where is True else np.asarray(np.where(np.broadcast_to(where, a.shape), a, identity))

    def total(part: Value) -> Value:
        return fold(part.shape, lambda *i: at(part, *i), combine, identity)

    return over_axes(a, axis, keepdims, total, type(identity))


def count_along(a: Value, axis: Value) -> Value:
    return math.prod([a.shape[each] for each in axes_of(axis, a.ndim)])


def total_type(ufunc: Value, source: Value, dtype: Value, out: Value = None) -> Value:
    """In which a ufunc reduces or accumulates."""
    if dtype is None and ufunc in _LOGICAL:
        return np.dtype(bool)
    if dtype is None and out is None and ufunc in (np.add, np.multiply) and is_exact(source):
        return np.dtype(np.uint64 if source.kind == "u" else np.int64)
    if dtype is None:
        return loop_type(ufunc, source if out is None else np.result_type(source, out))
    return np.dtype(dtype)


def identity_of(ufunc: Value, dtype: Value) -> Value:
    """None for a ufunc whose order matters."""
    if ufunc in _IDENTITIES:
        return np.dtype(type(_IDENTITIES[ufunc])).type(_IDENTITIES[ufunc]).astype(dtype)
    if ufunc not in _EXTREMES:
        return None
    greatest = ufunc in (np.maximum, np.fmax)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if greatest else np.iinfo(dtype).max)
    if dtype.kind == "b":
        return dtype.type(not greatest)
    return dtype.type(math.nan if ufunc in (np.fmax, np.fmin) else -math.inf if greatest else math.inf)


@implements(ufunc_method="reduce")
def reduce_with(
    ufunc: Value,
    array: Value,
    axis: Known = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Known = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    a = np.asarray(array)
    dtype, axis = total_type(ufunc, a.dtype, dtype, out), None if a.ndim == 0 and axis in (0, -1) else axis
    if ufunc not in _IDENTITIES and initial is None:
        if where is not True:
            raise ValueError("to use a where mask one has to specify 'initial'")
        if count_along(a, axis) == 0:
            raise ValueError("zero-size array to a reduction operation which has no identity")
    a, identity = a.astype(dtype, copy=False), identity_of(ufunc, dtype if ufunc in _EXTREMES else widened(dtype))
    if identity is None:
        require(initial is None and len(axes_of(axis, a.ndim)) == 1, "This `reduce` takes one axis and no `initial`.")
        return into(out, over_axes(a, axis, keepdims, lambda part: functools.reduce(ufunc, part), dtype))
    if (parts := selection_of(a)) and axis in (None, 0, -1) and where is True and not keepdims:
        (a, where), axis = parts, None
    total = _folded(a, ufunc, identity, axis, keepdims, where)
    return into(out, (total if initial is None else ufunc(stored(initial, dtype), total)).astype(dtype, copy=False))


@implements(np.sum, method="sum")
def sum_(
    a: Value,
    axis: Axis = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Known = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    return reduce_with(np.add, a, axis, dtype, out, keepdims, initial, where)


@implements(np.prod, method="prod")
def prod(
    a: Value,
    axis: Axis = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Known = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    return reduce_with(np.multiply, a, axis, dtype, out, keepdims, initial, where)


@implements(np.max, np.amax, method="max")
def max_(
    a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False, initial: Value = None, where: Value = True
) -> Value:
    return reduce_with(np.maximum, a, axis, None, out, keepdims, initial, where)


@implements(np.min, np.amin, method="min")
def min_(
    a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False, initial: Value = None, where: Value = True
) -> Value:
    return reduce_with(np.minimum, a, axis, None, out, keepdims, initial, where)


@implements(getattr(np, "minmax", None))
def minmax(a: Value, axis: Axis = None, *, keepdims: Known = False) -> Value:
    return min_(a, axis, None, keepdims), max_(a, axis, None, keepdims)


@implements(np.ptp)
def ptp(a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False) -> Value:
    return into(out, np.subtract(max_(a, axis, None, keepdims), min_(a, axis, None, keepdims)))


@implements(np.any, method="any")
def any_(a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False, *, where: Value = True) -> Value:
    return reduce_with(np.bitwise_or, a, axis, bool, out, keepdims, None, where)


@implements(np.all, method="all")
def all_(a: Value, axis: Axis = None, out: Value = None, keepdims: Known = False, *, where: Value = True) -> Value:
    return reduce_with(np.bitwise_and, a, axis, bool, out, keepdims, None, where)


@implements(np.count_nonzero)
def count_nonzero(a: Value, axis: Axis = None, *, keepdims: Known = False) -> Value:
    return sum_(np.asarray(a, bool), axis, keepdims=keepdims)


def _position(a: Value, ufunc: Value, axis: Value, keepdims: bool) -> Value:
    """Of the first extreme element. Two reductions, unlike one over pairs, become lanes and threads."""
    a = np.asarray(a)
    axis = None if axis is None or (a.ndim == 0 and axis in (0, -1)) else axis_of(axis, a.ndim)
    last = count_along(a, axis) - 1
    hits = np.asarray((a == reduce_with(ufunc, a, axis, keepdims=axis is not None and a.ndim > 1)) | (a != a))

    def candidate(*i: Value) -> Value:
        return (flat_index(i, a.shape) if axis is None else i[axis]) if at(hits, *i) else last

    return _folded(compute(a.shape, candidate, np.intp), np.minimum, np.intp(last), axis, keepdims)


@implements(np.argmax, method="argmax")
def argmax(a: Value, axis: Axis = None, out: Value = None, *, keepdims: Known = False) -> Value:
    return into(out, _position(a, np.maximum, axis, keepdims))


@implements(np.argmin, method="argmin")
def argmin(a: Value, axis: Axis = None, out: Value = None, *, keepdims: Known = False) -> Value:
    return into(out, _position(a, np.minimum, axis, keepdims))
