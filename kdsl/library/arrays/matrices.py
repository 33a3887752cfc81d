"""Diagonals and triangles."""

import operator

import numpy as np

from kdsl.language.arrays import at, compute, view
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_last, axes_of, require_equal
from kdsl.library.arrays.registry import Known, Value, implements
from kdsl.library.arrays.reshaping import flat


@implements(np.eye)
def eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = float) -> Value:
    return compute((N, N if M is None else M), lambda i, j: j - i == k, np.dtype(dtype))


@implements(np.identity)
def identity(n: Value, dtype: Value = None) -> Value:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Value, M: Value = None, k: Value = 0, dtype: Value = float) -> Value:
    return compute((max(N, 0), max(N if M is None else M, 0)), lambda i, j: j - i <= k, np.dtype(dtype))


def _triangle(m: Value, keeps: Value, k: Value) -> Value:
    m = np.asarray(m)
    require(m.ndim > 0, "TypeError: `tril` and `triu` take at least one axis")
    m = m if m.ndim > 1 else np.broadcast_to(m, m.shape * 2)
    return compute(m.shape, lambda *i: at(m, *i) if keeps(i[-1] - i[-2], k) else m.dtype.type(0), m.dtype)


@implements(np.tril)
def tril(m: Value, k: Value = 0) -> Value:
    return _triangle(m, operator.le, k)


@implements(np.triu)
def triu(m: Value, k: Value = 0) -> Value:
    return _triangle(m, operator.ge, k)


@implements(np.tril_indices)
def tril_indices(n: Value, k: Value = 0, m: Value = None) -> Value:
    return np.nonzero(tri(n, m, k, bool))


@implements(np.triu_indices)
def triu_indices(n: Value, k: Value = 0, m: Value = None) -> Value:
    return np.nonzero(~tri(n, m, k - 1, bool))


def _columns(arr: Value) -> Value:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return arr.shape[1]


@implements(np.tril_indices_from)
def tril_indices_from(arr: Value, k: Value = 0) -> Value:
    return tril_indices(len(arr), k, _columns(arr))


@implements(np.triu_indices_from)
def triu_indices_from(arr: Value, k: Value = 0) -> Value:
    return triu_indices(len(arr), k, _columns(arr))


@implements(np.diag_indices)
def diag_indices(n: Value, ndim: Known = 2) -> Value:
    return (np.arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Value) -> Value:
    _require_cube(arr)
    return diag_indices(len(arr), arr.ndim)


def _require_cube(a: Value) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    require_equal(a.shape[1:], a.shape[:-1], "All dimensions of input must be of equal length")


@implements(np.diagonal, method="diagonal")
def diagonal(a: Value, offset: Value = 0, axis1: Known = 0, axis2: Known = 1) -> Value:
    a, offset = np.asarray(a), int(offset)
    a = axes_last(a, axes_of((axis1, axis2), a.ndim))[..., max(-offset, 0) :, max(offset, 0) :]
    steps = [*[{axis: 1} for axis in range(a.ndim - 2)], {a.ndim - 2: 1, a.ndim - 1: 1}]
    return view(a, (*a.shape[:-2], min(a.shape[-2:])), steps, writable=False)


@implements(np.trace, method="trace")
def trace(
    a: Value, offset: Value = 0, axis1: Known = 0, axis2: Known = 1, dtype: Value = None, out: Value = None
) -> Value:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag)
def diag(v: Value, k: Value = 0) -> Value:
    v = np.asarray(v)
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return diagonal(v, k)
    size = len(v) + abs(int(k))
    return compute((size, size), lambda i, j: at(v, min(i, j)) if j - i == k else v.dtype.type(0), v.dtype)


@implements(np.diagflat)
def diagflat(v: Value, k: Value = 0) -> Value:
    return diag(flat(v), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Value, val: Value) -> None:
    if a.ndim != 2:
        _require_cube(a)
    view(a, (min(a.shape),), [{axis: 1 for axis in range(a.ndim)}]).flat[:] = val  # noqa: C420


@implements(np.vander)
def vander(x: Value, N: Value = None, increasing: Value = False) -> Value:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    dtype = np.promote_types(x.dtype, int)
    factors = compute((len(x), len(x) if N is None else N), lambda i, j: dtype.type(at(x, i) if j else 1), dtype)
    return np.cumprod(factors, 1)[:, :: 1 if increasing else -1].copy()
