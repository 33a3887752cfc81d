"""Norms, and the factorisations that need no iteration."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.linalg import LinAlgError

from kdsl.language.arrays import at, each, put, usually
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_of, numpy_float, require_equal, squared_size
from kdsl.library.arrays.registry import Axis, Known, Value, implements

_SignAndSize = type(np.linalg.slogdet(np.eye(0)))


@implements(np.linalg.norm)
def norm(x: Value, ord: Value = None, axis: Axis = None, keepdims: Known = False) -> Value:
    x = np.asarray(x)
    x, axes = x.astype(numpy_float(x.dtype), copy=False), axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError("Improper number of dimensions to norm.")
    if ord is None or (ord == "fro" and len(axes) == 2):
        return _vector_norm(x, 2, axis, keepdims)
    if len(axes) == 1:
        if isinstance(ord, str):
            raise ValueError("Invalid norm order for vectors")
        return _vector_norm(x, ord, axis, keepdims)
    require(ord in (1, -1, math.inf, -math.inf), "The `norm` of a matrix takes a known `ord`: 'fro', ±1 or ±inf.")
    sums = np.sum(abs(x), axes[abs(ord) != 1], keepdims=True)
    return sums.max(axes, keepdims=keepdims, initial=0) if ord > 0 else sums.min(axes, keepdims=keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Value, /, *, axis: Axis = None, keepdims: Known = False, ord: Value = 2) -> Value:
    x = np.asarray(x)
    return _vector_norm(x.astype(numpy_float(x.dtype), copy=False), ord, axis, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Value, /, *, keepdims: Known = False, ord: Known = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


def _vector_norm(x: Value, ord: Value, axis: Value, keepdims: Known) -> Value:
    if ord == 2:
        return np.sqrt(np.sum(squared_size(x), axis, keepdims=keepdims))
    sizes = abs(x)
    if ord == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=keepdims)
    if (ord == 0) | (ord == 1):
        return np.sum(sizes if ord else (x != 0).astype(sizes.dtype), axis, keepdims=keepdims)
    power = sizes.dtype.type(ord)
    return np.sum(sizes**power, axis, keepdims=keepdims) ** (1 / power)


def _squares(a: Value) -> Value:
    a = np.asarray(a)
    if a.ndim < 2 or not usually(a.shape[-1] == a.shape[-2]):
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _types(*arrays: Value) -> Value:
    """That of the result, and that of the work, which NumPy does in double precision."""
    dtypes = [numpy_float(array.dtype) for array in arrays]
    require(min([dtype.itemsize for dtype in dtypes]) > 2, "TypeError: `linalg` does not take float16")
    return np.result_type(*dtypes), np.result_type(*dtypes, float)


def _each_matrix(action: Callable[..., Value], *stacks: Value) -> None:
    if stacks[0].ndim == 2:
        action(*stacks)
    else:
        each(stacks[0].shape[:-2], lambda *i: action(*[at(stack, *i) for stack in stacks]))


def _eliminate(m: Value) -> Value:
    """Makes the square at the left of `m` upper triangular, with partial pivoting. Gives the permutation's sign."""
    sign = 1
    for k in range(len(m)):
        column = m[k:, k]
        p = k + int(np.argmax(abs(column.real) + abs(column.imag) if m.dtype.kind == "c" else abs(column)))
        if p != k:
            each((m.shape[1] - k,), lambda j: _swap(m, k, p, k + j))  # noqa: B023  # called at once
            sign = -sign
        if at(m, k, k) != 0:
            m[k + 1 :, k + 1 :] -= (m[k + 1 :, k] / at(m, k, k))[:, None] * m[k, k + 1 :]
    return sign


def _swap(m: Value, first: Value, second: Value, column: Value) -> None:
    x, y = at(m, first, column), at(m, second, column)
    put(m, (first, column), y)
    put(m, (second, column), x)


def _solve_in_place(m: Value) -> None:
    _eliminate(m)
    x = m[:, len(m) :]
    for k in range(len(m) - 1, -1, -1):
        if at(m, k, k) == 0:
            raise LinAlgError("Singular matrix")
        x[k] = (x[k] - m[k, k + 1 : len(m)] @ x[k + 1 :]) / at(m, k, k)


@implements(np.linalg.solve)
def solve(a: Value, b: Value) -> Value:
    a, b = _squares(a), np.asarray(b)
    columns, (dtype, wide) = b[:, None] if b.ndim == 1 else b, _types(a, b)
    require_equal(a.shape[-1:], columns.shape[-2:-1], "solve: the operands' core dimensions differ")
    batch = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    joined = np.concatenate([np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, columns)], -1, dtype=wide)
    _each_matrix(_solve_in_place, joined)
    return (joined[..., -1] if b.ndim == 1 else joined[..., a.shape[-1] :]).astype(dtype)


@implements(np.linalg.inv)
def inv(a: Value) -> Value:
    a = _squares(a)
    return solve(a, np.eye(a.shape[-1], dtype=a.dtype))


def _pivots(a: Value) -> Value:
    """Numbers whose product is the determinant."""
    work = a.astype(_types(a)[1])

    def eliminate(m: Value) -> None:
        if _eliminate(m) < 0:
            put(m, (0, 0), -at(m, 0, 0))

    _each_matrix(eliminate, work)
    return work.diagonal(0, -2, -1)


@implements(np.linalg.slogdet)
def slogdet(a: Value) -> Value:
    a = _squares(a)
    pivots, dtype = _pivots(a), _types(a)[0]
    sign, size = np.prod(np.sign(pivots), -1) + 0.0, np.sum(np.log(abs(pivots)), -1)
    return _SignAndSize(sign.astype(dtype), size.astype(np.finfo(dtype).dtype))


@implements(np.linalg.det)
def det(a: Value) -> Value:
    """By way of logarithms, as in NumPy, so that no partial product overflows."""
    a = _squares(a)
    sign, size = slogdet(a.astype(_types(a)[1], copy=False))
    return (sign * np.exp(size)).astype(_types(a)[0])


def _factor_in_place(m: Value) -> None:
    for j in range(len(m)):
        column = m[j:, j] - m[j:, :j] @ m[j, :j].conj()
        square = at(column, 0).real
        if square <= 0:
            raise LinAlgError("Matrix is not positive definite")
        m[j:, j] = column / np.sqrt(square)
        put(m, (j, j), np.sqrt(square))


@implements(np.linalg.cholesky)
def cholesky(a: Value, /, *, upper: Known = False) -> Value:
    a = _squares(a)
    dtype, wide = _types(a)
    work = np.tril((a.mT if upper else a).astype(wide))
    _each_matrix(_factor_in_place, work)
    return (work.mT if upper else work).astype(dtype)


@implements(np.linalg.matrix_power)
def matrix_power(a: Value, n: Known) -> Value:
    a = _squares(a)
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    if n < 2:
        return a if n == 1 else matrix_power(inv(a), -n)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Value) -> Value:
    """Sizes are not known yet, so it starts from the right if a vector stands there, and else from the left."""
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if np.ndim(arrays[-1]) == 1:
        return functools.reduce(lambda right, left: np.dot(left, right), arrays[::-1])
    return functools.reduce(np.dot, arrays)
