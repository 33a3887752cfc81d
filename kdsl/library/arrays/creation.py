"""New arrays: from a shape, from numbers, and from other arrays."""

from typing import Any

import numpy as np

from kdsl.language.arrays import allocate, at, at_compile_time, compute, stored, stretch
from kdsl.language.primitives import lookup, require
from kdsl.library.arrays.registry import implements

Value = Any


@implements(np.result_type)
def result_type(*values: Value) -> Value:
    numbers = int | float | complex | np.generic
    kinds = [x.dtype if isinstance(x, np.ndarray) else type(x)(0) if isinstance(x, numbers) else x for x in values]
    return at_compile_time(np.result_type, *kinds)


@implements(np.shape)
def shape_of(a: Value) -> Value:
    return asarray(a).shape


@implements(np.ndim)
def ndim(a: Value) -> Value:
    return asarray(a).ndim


@implements(np.size)
def size(a: Value, axis: Value = None) -> Value:
    return asarray(a).size if axis is None else asarray(a).shape[axis]


@implements(np.asarray, np.asanyarray)
def asarray(a: Value, dtype: Value = None) -> Value:
    return a if isinstance(a, np.ndarray) and (dtype is None or a.dtype == dtype) else array(a, dtype)


def _nesting(items: Value) -> tuple[Value, list[Value]]:
    """The shape of nested sequences, and their innermost items in order."""
    if not isinstance(items, list | tuple):
        return (), [items]
    inner = [_nesting(item) for item in items]
    if len({shape for shape, _ in inner}) > 1:
        raise ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")
    return (len(items), *(inner[0][0] if inner else ())), [leaf for _, leaves in inner for leaf in leaves]


def _holds_arrays(items: Value) -> Value:
    if isinstance(items, list | tuple):
        return True in [_holds_arrays(item) for item in items]
    return isinstance(items, range) or (isinstance(items, np.ndarray) and items.ndim > 0)


@implements(np.array)
def array(object: Value, dtype: Value = None) -> Value:
    if isinstance(object, np.ndarray):
        return astype(object, object.dtype if dtype is None else dtype)
    if isinstance(object, range):
        return compute(len(object), lambda i: object.start + i * object.step, int if dtype is None else dtype)
    if _holds_arrays(object):
        return np.stack([asarray(item, dtype) for item in object])
    shape, leaves = _nesting(object)
    numbers = [leaf[()] if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    if dtype is None:
        dtype = result_type(*[np.dtype(type(number)) for number in numbers]) if numbers else float
    # Unlike an assignment, this wraps a NumPy scalar that stands alone.
    cast = np.dtype(dtype).type
    table = tuple([cast(x) if isinstance(x, np.generic) and not shape else stored(x, dtype) for x in numbers])
    return compute(shape, lambda *i: lookup(table, flat_index(i, shape)), dtype) if table else allocate(shape, dtype)


def flat_index(index: tuple[Value, ...], shape: tuple[Value, ...]) -> Value:
    return flat_index(index[:-1], shape[:-1]) * shape[-1] + index[-1] if index else 0


@implements(method="astype")
def astype(a: Value, dtype: Value, *, copy: bool = True) -> Value:
    if not copy and a.dtype == dtype:
        return a
    source = a.real if a.dtype.kind == "c" and np.dtype(dtype).kind not in "cb" else a
    return compute(a.shape, lambda *i: at(source, *i), dtype)


@implements(np.copy, method="copy")
def copy(a: Value, order: str = "C") -> Value:
    require(order in ("C", "K"), "New arrays in a kernel are in C order.")
    return array(a)


@implements(np.empty, np.ndarray)
def empty(shape: Value, dtype: Value = float) -> Value:
    return allocate(shape, dtype)


@implements(np.full)
def full(shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    value = asarray(fill_value, dtype)
    if value.ndim:
        return array(stretch(value, shape))
    element = value[()]
    return compute(shape, lambda *_: element)


@implements(np.zeros)
def zeros(shape: Value, dtype: Value = float) -> Value:
    return compute(shape, lambda *_: 0, np.dtype(dtype))


@implements(np.ones)
def ones(shape: Value, dtype: Value = float) -> Value:
    return compute(shape, lambda *_: 1, np.dtype(dtype))


def _like(a: Value, dtype: Value, shape: Value) -> tuple[Value, Value]:
    return asarray(a).shape if shape is None else shape, asarray(a).dtype if dtype is None else dtype


@implements(np.empty_like)
def empty_like(prototype: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    return empty(*_like(prototype, dtype, shape))


@implements(np.zeros_like)
def zeros_like(a: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    return zeros(*_like(a, dtype, shape))


@implements(np.ones_like)
def ones_like(a: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    return ones(*_like(a, dtype, shape))


@implements(np.full_like)
def full_like(a: Value, fill_value: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    shape, dtype = _like(a, dtype, shape)
    return full(shape, fill_value, dtype)
