"""Functions that read or write chosen elements."""

import math

import numpy as np

from kdsl.language.arrays import compute, elementwise
from kdsl.language.primitives import require
from kdsl.library import numpy_functions
from kdsl.library.arrays.basics import (
    SEQUENCES,
    along,
    as_indices,
    as_tuple,
    axis_of,
    flat_index,
    into,
    replaced,
    scalar_if_0d,
)
from kdsl.library.arrays.grids import on_axis
from kdsl.library.arrays.registry import Axis, Known, Value, implements
from kdsl.library.arrays.reshaping import flat


def _in_mode(indices: Value, extent: Value, mode: str) -> Value:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    require(as_indices(indices).dtype.kind in "biu", "TypeError: indices must be integers")
    indices = np.asarray(indices, np.intp)
    return indices if mode == "raise" else indices % extent if mode == "wrap" else np.clip(indices, 0, extent - 1)


@implements(np.take, method="take")
def take(a: Value, indices: Value, axis: Axis = None, out: Value = None, mode: str = "raise") -> Value:
    a = flat(a) if axis is None else np.atleast_1d(a)
    axis = axis_of(axis or 0, a.ndim)
    taken = along(a, axis, _in_mode(indices, a.shape[axis], mode))
    return into(out, taken if np.ndim(indices) else taken.copy() if taken.ndim else taken[()])


def _key_along(arr: Value, indices: Value, axis: int) -> Value:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    others = [on_axis(np.arange(extent), each, arr.ndim) for each, extent in enumerate(arr.shape)]
    return replaced(others, axis_of(axis, arr.ndim), indices)


@implements(np.take_along_axis)
def take_along_axis(arr: Value, indices: Value, axis: Axis = -1) -> Value:
    arr = flat(arr) if axis is None else arr
    return arr[_key_along(arr, indices, axis or 0)]


@implements(np.put_along_axis)
def put_along_axis(arr: Value, indices: Value, values: Value, axis: Axis) -> None:
    require(axis is not None, "`put_along_axis` in a kernel needs an axis.")
    arr[_key_along(arr, indices, axis)] = values


def _unravelled(index: Value, shape: Value) -> Value:
    if len(shape) < 2:
        return (index,)[: len(shape)]
    outer, inner = divmod(index, max(shape[-1], 1))
    return (*_unravelled(outer, shape[:-1]), inner)


@implements(np.unravel_index)
def unravel_index(indices: Value, shape: Value) -> Value:
    indices, shape = _in_mode(indices, 0, "raise"), [int(extent) for extent in as_tuple(shape)]
    if np.any((indices < 0) | (indices >= math.prod(shape))):
        raise ValueError(f"index is out of bounds for array with size {math.prod(shape)}")
    return _unravelled(indices + 0, shape)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Value, dims: Value, mode: str = "raise") -> Value:
    shape = [int(extent) for extent in as_tuple(dims)]
    indices = [_in_mode(index, extent, mode) for index, extent in zip(multi_index, shape, strict=True)]
    for index, extent in list(zip(indices, shape, strict=True)):
        if np.any((index < 0) | (index >= extent)):
            raise ValueError("invalid entry in coordinates array")
    return flat_index(indices, shape)


def _flat_key(a: Value, key: Value) -> Value:
    """The key for `a` that picks what `a.flat[key]` does."""
    if a.ndim == 1:
        return key
    if isinstance(key, slice) or key is ... or np.asarray(key).dtype == bool:
        return _unravelled(np.arange(a.size)[key], a.shape)
    index = np.asarray(key, np.intp) if isinstance(key, SEQUENCES) else int(key)
    if np.any((index < -a.size) | (index >= a.size)):
        raise IndexError(f"index is out of bounds for size {a.size}")
    return _unravelled(index + a.size * (index < 0), a.shape)


def flat_item(a: Value, key: Value) -> Value:
    """`a.flat[key]`"""
    a = np.atleast_1d(a)
    found = a[_flat_key(a, key)]
    return found.copy() if found.ndim else found


def set_flat_item(a: Value, key: Value, value: Value) -> None:
    """`a.flat[key] = value`, which repeats or cuts short a sequence of values."""
    a = np.atleast_1d(a)
    key = _flat_key(a, key)
    if np.ndim(value) == 0:
        a[key] = value
    elif np.size(value) > 0:
        a[key] = np.resize(np.asarray(value, a.dtype), a[key].shape)


@implements(np.put, method="put")
def put(a: Value, ind: Value, v: Value, mode: str = "raise") -> None:
    set_flat_item(a, flat(_in_mode(ind, a.size, mode)), v)


@implements(method="fill")
def fill(a: Value, value: Value) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


@implements(np.copyto)
def copyto(dst: Value, src: Value, casting: Known = "same_kind", where: Value = True) -> None:
    source = np.asarray(src, None if isinstance(src, SEQUENCES | np.generic) else np.result_type(dst, src))
    require(np.can_cast(source.dtype, dst.dtype, casting), "TypeError: `copyto` cannot cast with this casting rule")
    if where is True:
        dst[...] = source
    else:
        dst[...] = np.where(np.broadcast_to(where, dst.shape), source.astype(dst.dtype, copy=False), dst)


@implements(np.putmask)
def putmask(a: Value, /, mask: Value, values: Value) -> None:
    if np.size(mask) != a.size:
        raise ValueError("putmask: mask and data must be the same size")
    if np.size(values) > 0:
        copyto(a, np.resize(np.asarray(values, a.dtype), a.shape), where=np.reshape(mask, a.shape))


@implements(np.choose, method="choose")
def choose(a: Value, choices: Value) -> Value:
    a, options = _in_mode(a, 0, "raise"), list(choices)
    if np.any((a < 0) | (a >= len(options))):
        raise ValueError("invalid entry in choice array")
    return scalar_if_0d(select([a == k for k in range(len(options))], options, options[0]))


@implements(np.compress)
def compress(condition: Value, a: Value, axis: Known = None) -> Value:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: Value, arr: Value) -> Value:
    return take(arr, np.flatnonzero(condition))


@implements(np.delete)
def delete(arr: Value, obj: Value, axis: Axis = None) -> Value:
    a = flat(arr) if axis is None else np.asarray(arr)
    axis = axis_of(axis or 0, a.ndim)
    kept = np.ones(a.shape[axis], bool)
    kept[obj] = False
    return along(a, axis, kept)


@implements(np.insert)
def insert(arr: Value, obj: Value, values: Value, axis: Axis = None) -> Value:
    require(isinstance(obj, int | np.integer), "`insert` in a kernel takes one position.")
    a = flat(arr) if axis is None else np.asarray(arr)
    axis = axis_of(axis or 0, a.ndim)
    if (obj < -a.shape[axis]) | (obj > a.shape[axis]):
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {a.shape[axis]}")
    new = np.moveaxis(np.array(values, a.dtype, ndmin=a.ndim), 0, axis)
    new = np.broadcast_to(new, replaced(a.shape, axis, new.shape[axis]))
    return np.concatenate((along(a, axis, slice(obj)), new, along(a, axis, slice(obj, None))), axis)


@implements(np.where)
def where(condition: Value, x: Value = None, y: Value = None, /) -> Value:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    return elementwise(numpy_functions.where, condition, x, y)


@implements(np.select)
def select(condlist: Value, choicelist: Value, default: Value = 0) -> Value:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one")
    choices = [np.asarray(each) if isinstance(each, SEQUENCES) else each for each in (*choicelist, default)]
    dtype = np.result_type(*choices)
    result = np.asarray(choices[-1]).astype(dtype)
    for condition, choice in list(zip(condlist, choices, strict=False))[::-1]:
        require(np.asarray(condition).dtype == bool, "TypeError: the conditions of `select` must be boolean")
        result = np.where(condition, np.asarray(choice).astype(dtype), result)
    return np.asarray(result)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Value, axis: Known, arr: Value, *args: Value, **kwargs: Value) -> Value:
    axis = axis_of(axis, np.ndim(arr))
    rows = np.moveaxis(arr, axis, -1)
    if math.prod(rows.shape[:-1]) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(rows[(0,) * (rows.ndim - 1)], *args, **kwargs))
    result = compute((*rows.shape[:-1], *first.shape), lambda *i: first[i[rows.ndim - 1 :]], first.dtype)
    for i in np.ndindex(rows.shape[:-1]):
        if sum(i) > 0:
            result[i] = np.asarray(func1d(rows[i], *args, **kwargs))
    return np.moveaxis(result, range(rows.ndim - 1, result.ndim), range(axis, axis + first.ndim))
