"""New arrays: from a shape, from numbers, and from other arrays."""

from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import (
    allocate,
    at,
    at_compile_time,
    compute,
    elementwise,
    ordered_like,
    selection_of,
    stored,
    stretch,
)
from kdsl.language.primitives import lookup, require
from kdsl.library.arrays.basics import SEQUENCES, as_tuple, flat_index, is_fortran, require_equal
from kdsl.library.arrays.registry import Known, Value, implements
from kdsl.library.arrays.shapes import with_rank


def _laid_out(order: Value, shape: Value, make: Callable[[Value], Value]) -> Value:
    require(order in (None, "C", "F", "K"), "New arrays in a kernel take the order 'C', 'F' or 'K'.")
    return make(as_tuple(shape)[::-1]).T if order == "F" else make(as_tuple(shape))


def _kept(order: Value, new: Value, model: Value) -> Value:
    return ordered_like(new, model if order == "K" else None)


@implements(np.asarray, np.asanyarray)
def asarray(a: Value, dtype: Value = None, order: Known = None) -> Value:
    a = _kept(order or "K", _converted(a, dtype), a) if _needs_copy(a, dtype) else a
    return (
        a
        if order in (None, "K") or a.ndim == 0
        else np.asfortranarray(a)
        if is_fortran(order)
        else np.ascontiguousarray(a)
    )


def collected(length: Value, item: Callable[[Value], Value], are_arrays: bool) -> Value:
    """`np.array([item(k) for k in range(length)])`"""
    if not are_arrays:
        return compute(length, item)
    if length == 0:
        raise ValueError("an empty list makes a vector, but a kernel needs the shape of its items here")
    first = asarray(item(0))
    result = allocate((length, *first.shape), first.dtype)
    result[0] = first
    for k in range(1, length):
        row = asarray(item(k))
        require_equal(first.shape, row.shape, "the requested array has an inhomogeneous shape")
        result[k] = row
    return result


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


def _scalar(number: Value, dtype: Value) -> Value:
    """Unlike an assignment, this wraps a NumPy scalar."""
    dtype = np.dtype(type(number) if dtype is None else dtype)
    return number.astype(dtype) if isinstance(number, np.generic) else stored(number, dtype)


def _converted(items: Value, dtype: Value) -> Value:
    if isinstance(items, np.ndarray):
        return astype(items, items.dtype if dtype is None else dtype)
    if isinstance(items, range):
        return np.arange(items.start, items.stop, items.step, dtype=dtype)
    if not isinstance(items, list | tuple):
        number = _scalar(items, dtype)
        return compute((), lambda: number)
    if _holds_arrays(items):
        return np.stack([asarray(item, dtype) for item in items])
    shape, leaves = _nesting(items)
    numbers = [leaf[()] if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    if dtype is None:
        dtype = at_compile_time(np.result_type, *[type(number) for number in numbers]) if numbers else float
    table = tuple([stored(x, dtype) for x in numbers])
    return compute(shape, lambda *i: lookup(table, flat_index(i, shape)), dtype) if table else allocate(shape, dtype)


@implements(np.array)
def array(object: Value, dtype: Value = None, *, copy: Known = True, order: Known = "K", ndmin: Known = 0) -> Value:
    if copy is False and _needs_copy(object, dtype):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    require(order == "K" or copy, "`array` takes `order` only where it copies.")
    a = _kept(order, _converted(object, dtype), object) if copy else asarray(object, dtype)
    return with_rank(a if order in ("K", "C") else copy_(a, order), ndmin)


def _needs_copy(a: Value, dtype: Value) -> Value:
    return not (isinstance(a, np.ndarray) and (dtype is None or a.dtype == dtype))


@implements(np.astype, method="astype")
def astype(a: Value, /, dtype: Value, order: Known = "K", casting: Known = "unsafe", *, copy: Known = True) -> Value:
    if casting != "unsafe":
        require(np.can_cast(a.dtype, dtype, casting), "TypeError: `astype` cannot cast with this casting rule")
    if not isinstance(a, np.ndarray):
        return a.astype(dtype)
    if order != "K":
        return copy_(astype(a, dtype), order) if copy else asarray(a, dtype, order)
    if not copy and a.dtype == dtype:
        return a
    if selection_of(a):
        return elementwise(lambda element: element.astype(dtype), a)
    source = a.real if a.dtype.kind == "c" and np.dtype(dtype).kind not in "cb" else a
    return ordered_like(compute(a.shape, lambda *i: at(source, *i), dtype), a)


@implements(np.copy)
def copy_as_it_lies(a: Value, order: str = "K") -> Value:
    return copy_(a, order)


@implements(method="copy")
def copy_(a: Value, order: str = "C") -> Value:
    if order in ("C", "K"):
        return _kept(order, _converted(a, None), a)
    return _laid_out(order, np.shape(a), lambda _: copy_(asarray(a).T))


@implements(np.empty)
def empty(shape: Value, dtype: Value = None, order: str = "C") -> Value:
    return _laid_out(order, shape, lambda extents: allocate(extents, np.dtype(dtype)))


@implements(np.ndarray)
def ndarray(shape: Value, dtype: Value = None, *, order: str = "C") -> Value:
    return empty(shape, dtype, order)


@implements(np.full)
def full(shape: Value, fill_value: Value, dtype: Value = None, order: str = "C") -> Value:
    if isinstance(fill_value, SEQUENCES):
        return copy_(stretch(asarray(fill_value, dtype), as_tuple(shape)), order)
    element = _scalar(fill_value, dtype)
    return _laid_out(order, shape, lambda extents: compute(extents, lambda *_: element))


@implements(np.zeros)
def zeros(shape: Value, dtype: Value = None, order: str = "C") -> Value:
    return full(shape, 0, np.dtype(dtype), order)


@implements(np.ones)
def ones(shape: Value, dtype: Value = None, order: str = "C") -> Value:
    return full(shape, 1, np.dtype(dtype), order)


def _like(a: Value, dtype: Value, shape: Value) -> tuple[Value, Value]:
    return asarray(a).shape if shape is None else shape, asarray(a).dtype if dtype is None else dtype


@implements(np.empty_like)
def empty_like(prototype: Value, dtype: Value = None, order: str = "K", *, shape: Value = None) -> Value:
    return _kept(order, empty(*_like(prototype, dtype, shape), order), prototype)


@implements(np.zeros_like)
def zeros_like(a: Value, dtype: Value = None, order: str = "K", *, shape: Value = None) -> Value:
    return _kept(order, zeros(*_like(a, dtype, shape), order), a)


@implements(np.ones_like)
def ones_like(a: Value, dtype: Value = None, order: str = "K", *, shape: Value = None) -> Value:
    return _kept(order, ones(*_like(a, dtype, shape), order), a)


@implements(np.full_like)
def full_like(a: Value, fill_value: Value, dtype: Value = None, order: str = "K", *, shape: Value = None) -> Value:
    shape, dtype = _like(a, dtype, shape)
    return _kept(order, full(shape, fill_value, dtype, order), a)
