"""The same elements with their axes moved, added, dropped or reversed. All of these are views."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from kdsl.language.arrays import at, at_compile_time, same, stretch, usually, view
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import along, as_tuple, axes_of, axis_of, permuted, replaced
from kdsl.library.arrays.registry import Axis, Known, Value, implements


@implements(np.transpose, np.permute_dims, property="T")
def transpose(a: Value, axes: Known = None) -> Value:
    a = np.asarray(a)
    order = axes_of(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return permuted(a, order)


@implements(method="transpose")
def _transpose_method(a: Value, *axes: Known) -> Value:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Value, axis1: Axis, axis2: Axis) -> Value:
    a = np.asarray(a)
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return permuted(a, replaced(replaced(tuple(range(a.ndim)), first, second), second, first))


@implements(np.matrix_transpose, np.linalg.matrix_transpose, property="mT")
def matrix_transpose(x: Value, /) -> Value:
    return swapaxes(x, -1, -2)


def _moved_order(ndim: int, source: Value, destination: Value) -> tuple[int, ...]:
    """Read off an array whose extents are its axes' numbers."""
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


@implements(np.moveaxis)
def moveaxis(a: Value, source: Known, destination: Known) -> Value:
    a = np.asarray(a)
    return permuted(a, at_compile_time(_moved_order, a.ndim, source, destination))


@implements(np.flip)
def flip(m: Value, axis: Axis = None) -> Value:
    m = np.asarray(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if each in axes else 1) for each in range(m.ndim)])]


@implements(np.flipud)
def flipud(m: Value) -> Value:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Value) -> Value:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Value, k: Value = 1, axes: Known = (0, 1)) -> Value:
    first, second = axes_of(axes, np.ndim(m))
    if k % 2:
        return swapaxes(flip(m, second) if k % 4 == 1 else flip(m, first), first, second)
    return flip(m, axes) if k % 4 else np.asarray(m)[:]


@implements(np.expand_dims)
def expand_dims(a: Value, axis: Known) -> Value:
    a = np.asarray(a)
    ndim = a.ndim + len(as_tuple(axis))
    new = axes_of(axis, ndim)
    return a[(*[None if each in new else slice(None) for each in range(ndim)], ...)]


@implements(np.squeeze, method="squeeze")
def squeeze(a: Value, axis: Axis = None) -> Value:
    a = np.asarray(a)
    if axis is None:
        axis = [each for each in range(a.ndim) if same(a.shape[each], 1)]
        require(axis or a.ndim == 0, "`squeeze` needs `axis` here, since the rank of its result depends on sizes.")
        require_rank(*[a.shape[each] for each in range(a.ndim) if each not in axis])
    axes = axes_of(axis, a.ndim)
    for each in axes:
        if not usually(a.shape[each] == 1):
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return a[(*[0 if each in axes else slice(None) for each in range(a.ndim)], ...)]


def require_rank(*extents: Value) -> None:
    """Where NumPy squeezes a result."""
    for extent in extents:
        if extent == 1:
            raise ValueError("NumPy drops an axis of size 1 here, but in a kernel no rank can depend on sizes")


def with_rank(a: Value, ndim: int) -> Value:
    """With leading axes of extent 1, until there are that many."""
    return a[(None,) * (ndim - a.ndim)] if a.ndim < ndim else a


def _one_or_all(arrays: list[Value]) -> Value:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements(np.atleast_1d)
def atleast_1d(*arys: Value) -> Value:
    return _one_or_all([with_rank(np.asarray(a), 1) for a in arys])


@implements(np.atleast_2d)
def atleast_2d(*arys: Value) -> Value:
    return _one_or_all([with_rank(np.asarray(a), 2) for a in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: Value) -> Value:
    return _one_or_all([atleast_2d(a)[..., None] if np.ndim(a) < 3 else np.asarray(a) for a in arys])


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: Value) -> Value:
    array, shape = np.asarray(array), as_tuple(shape)
    if array.ndim > len(shape):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    return stretch(array, shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Value) -> Value:
    arrays = [np.asarray(each) for each in args]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    return tuple([stretch(array, shape) for array in arrays])


@implements(sliding_window_view)
def sliding_windows(x: Value, window_shape: Value, axis: Known = None) -> Value:
    x, windows = np.asarray(x), [int(window) for window in as_tuple(window_shape)]
    axes = at_compile_time(normalize_axis_tuple, range(x.ndim) if axis is None else axis, x.ndim, allow_duplicate=True)
    if len(axes) != len(windows):
        raise ValueError("window_shape must have one extent for each axis")
    shape = x.shape
    for each, window in list(zip(axes, windows, strict=True)):
        if (window < 0) | (window > shape[each]):
            raise ValueError("window shape cannot be negative, or larger than input array shape")
        shape = replaced(shape, each, shape[each] - window + 1)
    return view(x, (*shape, *windows), [{each: 1} for each in (*range(x.ndim), *axes)], writable=False)


@implements(np.array_split)
def array_split(ary: Value, indices_or_sections: Value, axis: Axis = 0) -> Value:
    axis, cuts = axis_of(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        require(cuts > 0, "The number of sections in a split must be positive, and known at compile time.")
        size, longer = divmod(ary.shape[axis], cuts)
        cuts = [k * size + min(k, longer) for k in range(1, cuts)]
    return [along(ary, axis, slice(*ends)) for ends in zip((0, *cuts), (*cuts, None), strict=True)]


@implements(np.split)
def split(ary: Value, indices_or_sections: Value, axis: Axis = 0) -> Value:
    parts = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) > 0:
        return parts
    axis = axis_of(axis, ary.ndim)
    size, rest = divmod(ary.shape[axis], len(parts))
    if rest:
        raise ValueError("array split does not result in an equal division")
    # The parts get the very same extent, so that they are known to fit each other.
    shape, steps = replaced(ary.shape, axis, size), [{each: 1} for each in range(ary.ndim)]
    sections = view(ary, (len(parts), *shape), [{axis: size}, *steps])
    return [at(sections, k) for k in range(len(parts))]


@implements(np.vsplit)
def vsplit(ary: Value, indices_or_sections: Value) -> Value:
    if ary.ndim < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections)


@implements(np.hsplit)
def hsplit(ary: Value, indices_or_sections: Value) -> Value:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.dsplit)
def dsplit(ary: Value, indices_or_sections: Value) -> Value:
    return split(ary, indices_or_sections, 2)
