"""Sums of products."""

from typing import Any

import numpy as np

from kdsl.language.arrays import product, stretch, usually
from kdsl.language.primitives import require
from kdsl.library.arrays.reductions import into
from kdsl.library.arrays.registry import implements
from kdsl.library.arrays.shapes import flat

Value = Any


def _factor(a: Value, dtype: Value) -> Value:
    """Narrow elements are widened as they are used, which tensor cores do by themselves."""
    return a if a.itemsize <= 2 and np.can_cast(a.dtype, dtype) else a.astype(dtype, copy=False)


@implements(np.matmul)
def matmul(a: Value, b: Value, /, out: Value = None, *, dtype: Value = None) -> Value:
    a, b = np.asarray(a), np.asarray(b)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: Input operand does not have enough dimensions")
    depth = b.shape[-min(b.ndim, 2)]
    if not usually(a.shape[-1] == depth):
        raise ValueError(f"matmul: the operands' core dimensions differ: {a.shape[-1]} and {depth}")
    dtype = np.result_type(a, b) if dtype is None else np.dtype(dtype)
    a, b = _factor(a, dtype), _factor(b, dtype)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = [stretch(x, (*batch, *x.shape[-2:])) if x.ndim > 2 else x for x in (a, b)]
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if dtype.kind != "c":
        result = product(a, b, shape, dtype)
        return into(out, result if shape else result[()])
    a, b, part = a.astype(dtype, copy=False), b.astype(dtype, copy=False), np.finfo(dtype).dtype
    result = np.empty(shape, dtype)
    result.real = product(a.real, b.real, shape, part) - product(a.imag, b.imag, shape, part)
    result.imag = product(a.real, b.imag, shape, part) + product(a.imag, b.real, shape, part)
    return into(out, result if shape else result[()])


@implements(np.dot, method="dot")
def dot(a: Value, b: Value, out: Value = None) -> Value:
    a, b = np.asarray(a), np.asarray(b)
    require(b.ndim <= 2, "`dot` takes at most two axes in its second operand. Use `@` or `np.einsum`.")
    return matmul(a, b, out) if a.ndim and b.ndim else into(out, a * b)


@implements(np.outer)
def outer(a: Value, b: Value, out: Value = None) -> Value:
    return np.multiply(flat(a)[:, None], flat(b), out)
