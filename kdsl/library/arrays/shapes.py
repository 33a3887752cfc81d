"""The same elements under other indices."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kdsl.language.arrays import at_compile_time, same, stretch, strided, strides_of, usually, view
from kdsl.language.primitives import require
from kdsl.library.arrays.registry import implements

Value = Any
Shape = tuple[Any, ...]


def axes_of(axis: Value, ndim: int) -> Value:
    """A tuple of axes that are not negative. None stands for all."""
    return tuple(range(ndim)) if axis is None else at_compile_time(normalize_axis_tuple, axis, ndim)


def _one_or_many(arguments: tuple[Value, ...]) -> Value:
    return arguments[0] if len(arguments) == 1 else arguments


@implements(np.transpose, np.permute_dims, property="T")
def transpose(a: Value, axes: Value = None) -> Value:
    a = np.asarray(a)
    order = axes_of(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return view(a, [a.shape[axis] for axis in order], [{axis: 1} for axis in order])


@implements(method="transpose")
def _transpose_method(a: Value, *axes: Value) -> Value:
    return transpose(a, _one_or_many(axes) if axes else None)


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: Value) -> Value:
    array, shape = np.asarray(array), shape if isinstance(shape, tuple | list) else (shape,)
    if array.ndim > len(shape):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    return stretch(array, shape)


def _c_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _shared_length(first: Shape, second: Shape) -> int:
    return 1 + _shared_length(first[1:], second[1:]) if first and second and same(first[0], second[0]) else 0


def _completed(shape: Shape, old: Shape) -> Shape:
    """`shape` with its negative extent worked out, for as many elements as `old` has."""
    size = math.prod(old)
    known = math.prod([1 if extent < 0 else extent for extent in shape])
    unknowns = sum([int(extent < 0) for extent in shape])
    if unknowns > 1:
        raise ValueError("can only specify one unknown dimension")
    missing = size // max(known, 1)
    if not usually(known * missing == size if unknowns else known == size) or (unknowns and known == 0):
        raise ValueError(f"cannot reshape array of size {size} into a shape of size {known}")
    if sum([float(extent == 0) for extent in shape]) == 0 and math.prod([abs(float(n)) for n in shape]) > 2.0**62:
        raise ValueError("the new shape is too large")
    return tuple([missing if extent < 0 else extent for extent in shape])


@implements(np.reshape)
def reshape(a: Value, /, shape: Value, order: str = "C") -> Value:
    """A view if NumPy would make one, and else a copy. Only one that splits a single axis fuses with its source."""
    require(order == "C", "`reshape` in a kernel takes only C order.")
    a = np.asarray(a)
    shape = tuple([int(extent) for extent in (shape if isinstance(shape, tuple | list) else (shape,))])
    old = [axis for axis in range(a.ndim) if not same(a.shape[axis], 1)]
    new = [axis for axis in range(len(shape)) if not same(shape[axis], 1)]
    have, want = tuple([a.shape[axis] for axis in old]), tuple([shape[axis] for axis in new])
    head = _shared_length(have, want)
    tail = _shared_length(have[head:][::-1], want[head:][::-1])
    middle = _completed(want[head : len(want) - tail], have[head : len(have) - tail])
    want = (*want[:head], *middle, *want[len(want) - tail :])
    shape = tuple([want[new.index(axis)] if axis in new else 1 for axis in range(len(shape))])
    if len(have) - head - tail > 1:
        return _merged(a, shape)
    split = [{old[head]: step} if len(have) > head + tail else {} for step in _c_strides(middle)]
    steps = [*[{axis: 1} for axis in old[:head]], *split, *[{axis: 1} for axis in old[len(old) - tail :]]]
    return view(a, shape, [steps[new.index(axis)] if axis in new else {} for axis in range(len(shape))])


def _is_contiguous(a: Value) -> Value:
    contiguous = True
    for stride, wanted in list(zip(strides_of(a), _c_strides(a.shape), strict=True)):
        contiguous = contiguous & usually(stride == wanted)
    return contiguous


def _merged(a: Value, shape: Shape) -> Value:
    if _is_contiguous(a):
        return strided(a, shape, _c_strides(shape))
    # Each new stride is the distance to the element that one step leads to. They hold for all steps if every axis
    # that does not continue the one inside it begins where a new one does.
    sizes, strides, inner = _c_strides(a.shape), strides_of(a), _c_strides(shape)

    def offset(flat: Value) -> Value:
        return sum([flat // max(sizes[k], 1) % max(a.shape[k], 1) * strides[k] for k in range(a.ndim)])

    fits = True
    for extent, size, stride in list(zip(a.shape, sizes, strides, strict=True)):
        begins = sum([int(size == each) for each in inner]) > 0
        fits = fits & ((extent == 1) | _continues(a, size, stride) | begins)
    if fits | (a.size == 0):
        return strided(a, shape, [offset(size) for size in inner])
    return strided(a.copy(), shape, inner)


def _continues(a: Value, size: Value, stride: Value) -> Value:
    """Whether an axis around `size` elements has the stride that merges it with the next longer one inside it."""
    found = size == 1
    for extent, own, step in list(zip(a.shape, _c_strides(a.shape), strides_of(a), strict=True)):
        found = found | ((extent > 1) & (extent * own == size) & (extent * step == stride))
    return found


@implements(method="reshape")
def _reshape_method(a: Value, *shape: Value, order: str = "C") -> Value:
    return reshape(a, _one_or_many(shape), order)


@implements(np.ravel, method="ravel")
def ravel(a: Value) -> Value:
    """Unlike `reshape`, it copies whatever is not contiguous."""
    a = np.asarray(a)
    if _is_contiguous(a):
        return strided(a, (a.size,), (1,))
    contiguous = True
    for extent, stride, wanted in list(zip(a.shape, strides_of(a), _c_strides(a.shape), strict=True)):
        contiguous = contiguous & ((extent == 1) | (stride == wanted))
    return strided(a if contiguous | (a.size == 0) else a.copy(), (a.size,), (1,))


def flat(a: Value) -> Value:
    """The elements in one axis, only to be read."""
    return reshape(a, -1)
