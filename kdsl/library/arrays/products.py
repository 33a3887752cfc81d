"""Sums of products."""

import numpy as np

from kdsl.language.arrays import at, compute, fold, rounded, stretch, usually
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import axes_of, axis_of, into, loop_type, require_equal, scalar_if_0d, widened
from kdsl.library.arrays.contractions import contracted, multiplied
from kdsl.library.arrays.registry import Known, Value, implements
from kdsl.library.arrays.reshaping import flat
from kdsl.library.arrays.shapes import with_rank


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Value, x2: Value, /, out: Value = None, *, dtype: Value = None) -> Value:
    a, b = np.asarray(x1), np.asarray(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: Input operand does not have enough dimensions")
    depth = b.shape[-min(b.ndim, 2)]
    if not usually(a.shape[-1] == depth):
        raise ValueError(f"matmul: the operands' core dimensions differ: {a.shape[-1]} and {depth}")
    dtype = loop_type(np.matmul, np.result_type(a, b)) if dtype is None else np.dtype(dtype)
    for source, target in [(a.dtype, dtype), (b.dtype, dtype), (dtype, dtype if out is None else out.dtype)]:
        require(np.can_cast(source, target, "same_kind"), "TypeError: `matmul` cannot cast to a dtype of a lower kind")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = [stretch(x, (*batch, *x.shape[-2:])) if x.ndim > 2 else x for x in (a, b)]
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return into(out, scalar_if_0d(multiplied(a, b, shape, dtype)))


@implements(np.tensordot)
def tensordot(a: Value, b: Value, axes: Known = 2) -> Value:
    a, b = np.asarray(a), np.asarray(b)
    left, right = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    left, right = axes_of(left, a.ndim), axes_of(right, b.ndim)
    require_equal([a.shape[k] for k in left], [b.shape[k] for k in right], "shapes are not aligned for the sum")
    labels = [left[right.index(k)] if k in right else a.ndim + k for k in range(b.ndim)]
    kept = [label for label in (*range(a.ndim), *labels) if label not in left]
    return contracted(a, list(range(a.ndim)), b, labels, kept, np.result_type(a, b))


@implements(np.dot, method="dot")
def dot(a: Value, b: Value, out: Value = None) -> Value:
    a, b = np.asarray(a), np.asarray(b)
    if out is not None and out.dtype != np.result_type(a, b):
        raise ValueError("output array is not acceptable: it must have the result's dtype")
    if not (a.ndim and b.ndim):
        return into(out, a * b)
    return matmul(a, b, out, dtype=np.result_type(a, b)) if b.ndim <= 2 else into(out, tensordot(a, b, (-1, -2)))


@implements(np.inner)
def inner(a: Value, b: Value, /) -> Value:
    a, b = np.asarray(a), np.asarray(b)
    return scalar_if_0d(tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def vdot(a: Value, b: Value, /) -> Value:
    return dot(flat(a).conj(), flat(b))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Value, x2: Value, /, *, axis: Known = -1) -> Value:
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    return matmul(a.conj()[..., None, :], b[..., None])[..., 0, 0][()]


@implements(getattr(np, "matvec", None))
def matvec(x1: Value, x2: Value, /) -> Value:
    require(np.ndim(x1) > 1 and np.ndim(x2) > 0, "`matvec` takes matrices and vectors.")
    return matmul(x1, x2) if np.ndim(x2) == 1 else matmul(x1, np.asarray(x2)[..., None])[..., 0]


@implements(getattr(np, "vecmat", None))
def vecmat(x1: Value, x2: Value, /) -> Value:
    return matvec(np.matrix_transpose(x2), np.asarray(x1).conj())


@implements(np.outer)
def outer(a: Value, b: Value, out: Value = None) -> Value:
    return np.multiply(flat(a)[:, None], flat(b), out)


@implements(np.kron)
def kron(a: Value, b: Value) -> Value:
    a, b = np.asarray(a), np.asarray(b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = np.expand_dims(a, list(range(1, 2 * a.ndim, 2))) * np.expand_dims(b, list(range(0, 2 * a.ndim, 2)))
    return blocks.reshape([x * y for x, y in zip(a.shape, b.shape, strict=True)]) if a.ndim else blocks


@implements(np.cross, np.linalg.cross)
def cross(a: Value, b: Value, axisa: Known = -1, axisb: Known = -1, axisc: Known = -1, axis: Known = None) -> Value:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if not (usually(a.shape[-1] == 3) & usually(b.shape[-1] == 3)):
        raise ValueError("the cross product in a kernel takes vectors of 3 components")
    dtype, shape = np.result_type(a, b), (*np.broadcast_shapes(a.shape[:-1], b.shape[:-1]), 3)
    a, b = stretch(a.astype(dtype, copy=False), shape), stretch(b.astype(dtype, copy=False), shape)

    def component(*i: Value) -> Value:
        second, third = (*i[:-1], (i[-1] + 1) % 3), (*i[:-1], (i[-1] + 2) % 3)
        # Without a fused multiplication, parallel vectors give exactly 0.
        return rounded(at(a, *second) * at(b, *third)) - rounded(at(a, *third) * at(b, *second))

    return np.moveaxis(compute(shape, component, dtype), -1, axis_of(axisc, len(shape)) if len(shape) > 1 else 0)


def _convolved(a: Value, v: Value, mode: str, is_correlation: bool) -> Value:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if mode not in ("full", "same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    if a.ndim > 1 or v.ndim > 1 or (len(a) == 0) | (len(v) == 0):
        raise ValueError("convolve and correlate take vectors that are not empty")
    dtype, n, m = np.result_type(a, v), len(a), len(v)
    v, total = v[::-1].conj() if is_correlation else v, widened(dtype).type
    centre = (min(n, m) - 1 + (is_correlation & (m > n))) // 2
    start = {"full": 0, "same": centre, "valid": min(n, m) - 1}[mode]
    length = {"full": n + m - 1, "same": max(n, m), "valid": abs(n - m) + 1}[mode]

    def terms(i: Value, low: Value, high: Value) -> Value:
        return fold((high - low,), lambda k: total(at(a, i - low - k)) * total(at(v, low + k)), np.add, total(0))

    def element(i: Value) -> Value:
        i += start
        if (i >= m - 1) & (i < n):  # away from the ends, all lanes take the same steps
            return terms(i, 0, m)
        return terms(i, max(i - n + 1, 0), min(i + 1, m))

    return compute(length, element, dtype)


@implements(np.convolve)
def convolve(a: Value, v: Value, mode: str = "full") -> Value:
    return _convolved(a, v, mode, is_correlation=False)


@implements(np.correlate)
def correlate(a: Value, v: Value, mode: str = "valid") -> Value:
    return _convolved(a, v, mode, is_correlation=True)
