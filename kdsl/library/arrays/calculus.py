"""Differences, integrals and interpolation of samples."""

import numpy as np

from kdsl.language.arrays import allocate, at, elementwise, same
from kdsl.language.primitives import complex_of, rarely, require
from kdsl.library.arrays.basics import (
    along,
    axes_of,
    axis_of,
    clamped,
    inexact,
    leading_count,
    numpy_float,
    replaced,
    require_equal,
)
from kdsl.library.arrays.grids import on_axis
from kdsl.library.arrays.registry import Axis, Known, Value, implements


@implements(np.diff)
def diff(a: Value, n: Value = 1, axis: Axis = -1, prepend: Value = None, append: Value = None) -> Value:
    a = np.asarray(a)
    axis = axis_of(axis, a.ndim)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if (prepend is not None or append is not None) and n > 0:
        edge = replaced(a.shape, axis, 1)
        parts = [x if np.ndim(x) else np.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None]
        a = np.concatenate(parts, axis)
    subtract = np.not_equal if a.dtype == bool else np.subtract
    for _ in [0] * n if same(n, 1) or same(n, 2) else range(n):  # written out, the steps fuse
        a = subtract(along(a, axis, slice(1, None)), along(a, axis, slice(-1)))
    return a


def _derivative(f: Value, axis: int, spacing: Value, edge_order: int) -> Value:
    if f.shape[axis] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    result, is_even = allocate(f.shape, f.dtype), np.ndim(spacing) == 0
    before, here, after = [along(f, axis, key) for key in (slice(-2), slice(1, -1), slice(2, None))]
    if is_even:
        along(result, axis, slice(1, -1))[...] = (after - before) / (2.0 * spacing)
    else:
        require_equal(np.shape(spacing), [f.shape[axis]], "distances must match the length of their dimension")
        spacing = diff(np.asarray(spacing, inexact(np.asarray(spacing).dtype)))
        p, q = on_axis(spacing[:-1], axis, f.ndim), on_axis(spacing[1:], axis, f.ndim)
        inside = -q / (p * (p + q)) * before + (q - p) / (p * q) * here + p / (q * (p + q)) * after
        along(result, axis, slice(1, -1))[...] = inside
    for end, inward in ((0, 1), (-1, -1)):
        samples = [along(f, axis, end + k * inward) for k in range(edge_order + 1)]
        steps = [spacing if is_even else spacing[end + k * inward] for k in range(edge_order)]
        along(result, axis, end)[...] = inward * _one_sided(*samples, *steps)
    return result


def _one_sided(*given: Value) -> Value:
    """The slope at the first of two or three samples, which the distances between them follow."""
    if len(given) == 3:
        return (given[1] - given[0]) / given[2]
    first, second, third, p, q = given
    return -(2.0 * p + q) / (p * (p + q)) * first + (p + q) / (p * q) * second - p / (q * (p + q)) * third


@implements(np.gradient)
def gradient(f: Value, *varargs: Value, axis: Axis = None, edge_order: Known = 1) -> Value:
    f = np.asarray(f)
    require(f.dtype != bool, "TypeError: `gradient` cannot subtract bools")
    f, axes = f.astype(numpy_float(f.dtype), copy=False), axes_of(axis, f.ndim)
    spacings = (varargs or (1.0,)) * (len(axes) if len(varargs) < 2 and not (varargs and np.ndim(varargs[0])) else 1)
    require(len(spacings) == len(axes), "TypeError: `gradient` takes one spacing, or one for each axis")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    results = [_derivative(f, each, spacing, edge_order) for each, spacing in zip(axes, spacings, strict=True)]
    return results[0] if len(axes) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: Value, x: Value = None, dx: Value = 1.0, axis: Axis = -1) -> Value:
    y = np.asarray(y)
    last = axis_of(axis, y.ndim)
    widths = dx if x is None else on_axis(diff(x), last, y.ndim) if np.ndim(x) == 1 else diff(x, axis=axis)
    return (widths * (along(y, last, slice(1, None)) + along(y, last, slice(-1))) / 2.0).sum(axis)


@implements(np.interp)
def interp(x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None) -> Value:
    if np.iscomplexobj(fp):
        parts = [[None if y is None else part(y) for y in (fp, left, right)] for part in (np.real, np.imag)]
        return elementwise(complex_of, *[interp(x, xp, *each) for each in parts])
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    if xp.ndim != 1 or len(xp) == 0:
        raise ValueError("the sample points must be a vector that is not empty")
    require_equal(xp.shape, fp.shape, "fp and xp are not of the same length")
    last = len(xp) - 1
    below, above = at(fp, 0) if left is None else np.float64(left), at(fp, last) if right is None else np.float64(right)

    density = last / (at(xp, last) - at(xp, 0))

    def value(x: Value) -> Value:
        j = clamped(int(((x - at(xp, 0)) * density).astype(np.intp)), last)  # right on an even grid
        if (x < at(xp, j)) & (j > 0) | (x >= at(xp, min(j + 1, last))) & (j + 1 < last):
            j = leading_count(last - 1, lambda k: at(xp, k + 1) <= x)
        x0, x1, y0, y1 = at(xp, j), at(xp, min(j + 1, last)), at(fp, j), at(fp, min(j + 1, last))
        slope = (y1 - y0) / (x1 - x0)
        y = slope * (x - x0) + y0
        if rarely((y != y) & (x >= x0) & (x < x1)):  # an infinite sample
            y = slope * (x - x1) + y1
            y = y0 if y != y and y0 == y1 else y
        y = y1 if (x == x1) | (last == 0) else y0 if x == x0 else y
        return x if (x != x) & (last > 0) else below if x < at(xp, 0) else above if x > at(xp, last) else y

    return elementwise(value, np.asarray(x, float))
