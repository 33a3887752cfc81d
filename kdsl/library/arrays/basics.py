"""Small steps that many of the array functions share."""

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kdsl.language.arrays import at_compile_time, usually, view
from kdsl.language.primitives import require
from kdsl.library.arrays.registry import Value

SEQUENCES: Value = np.ndarray | list | tuple | range


def axis_of(axis: Value, ndim: int) -> Value:
    return at_compile_time(normalize_axis_index, axis, ndim)


def axes_of(axis: Value, ndim: int) -> Value:
    """A tuple of axes that are not negative. None stands for all."""
    return at_compile_time(normalize_axis_tuple, range(ndim) if axis is None else axis, ndim)


def _moved_last(axes: tuple[int, ...], ndim: int) -> list[int]:
    return [*[axis for axis in range(ndim) if axis not in axes], *axes]


def permuted(a: Value, order: Value) -> Value:
    if tuple(order) == tuple(range(a.ndim)):
        return a
    shape = a.shape
    return view(a, [shape[axis] for axis in order], [{axis: 1} for axis in order])


def axes_last(a: Value, axes: Value) -> Value:
    return permuted(a, at_compile_time(_moved_last, axes, a.ndim))


def along(a: Value, axis: int, key: Value) -> Value:
    """`a[:, ..., :, key]`, which is always a view."""
    return a[(*[slice(None)] * axis, key, ...)]


def replaced(items: Value, position: int, *new: Value) -> Value:
    return (*items[:position], *new, *items[position + 1 :])


def as_tuple(items: Value) -> Value:
    """Of a shape, or of anything else for which one number may stand."""
    is_number = items.ndim == 0 if isinstance(items, np.ndarray) else not isinstance(items, SEQUENCES)
    return (items,) if is_number else tuple(items)


def as_indices(items: Value) -> Value:
    """Unlike `np.asarray`, it takes an empty sequence for one of integers."""
    return np.asarray(items, np.intp if isinstance(items, list | tuple) and not items else None)


def is_fortran(order: str) -> bool:
    require(order in ("C", "F"), "This function takes only the order 'C' or 'F' in a kernel.")
    return order == "F"


def flat_index(index: Value, shape: Value) -> Value:
    return flat_index(index[:-1], shape[:-1]) * shape[-1] + index[-1] if index else 0


def clamped(index: Value, extent: Value) -> Value:
    """Keeps an index to its axis, whatever NaNs or other threads have done to it."""
    return max(min(index, extent - 1), 0)


def leading_count(length: Value, holds: Callable[[Value], Value]) -> Value:
    """For how many indices a condition holds that is true and then false. Every lane takes the same steps."""
    count = 0
    while length > 0:
        half = length >> 1
        count += length - half if holds(count + half) else 0
        length = half
    return count


def require_equal(first: Value, second: Value, message: str) -> None:
    """Of two shapes."""
    if len(first) != len(second):
        raise ValueError(message)
    for x, y in list(zip(first, second, strict=True)):
        if not usually(x == y):
            raise ValueError(f"{message}: {x} and {y}")


def into(out: Value, result: Value) -> Value:
    """What a function returns that takes `out`."""
    if out is None:
        return result
    result = np.asarray(result)
    require_equal(out.shape, result.shape, "`out` has another shape than the result")
    out[...] = result
    return out


def scalar_if_0d(a: Value) -> Value:
    return a if a.ndim else a[()]


def is_exact(dtype: Value) -> Value:
    return dtype.kind in "biu"


def inexact(dtype: Value) -> Value:
    return np.dtype(float) if dtype.kind in "biu" else dtype


def numpy_float(dtype: Value) -> Value:
    """As `inexact`, for the functions to which bfloat16 is no float."""
    return dtype if dtype.kind in "fc" else np.dtype(float)


def loop_type(ufunc: Value, dtype: Value) -> Value:
    """What a ufunc gives for two operands of that dtype."""
    return at_compile_time(np.ufunc.resolve_dtypes, ufunc, (dtype, dtype, None))[-1]


def widened(dtype: Value) -> Value:
    """16-bit floats accumulate in float32."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype


def squared_size(x: Value) -> Value:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
