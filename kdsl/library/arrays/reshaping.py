"""The same elements in the same order, under another shape."""

import math
import operator

import numpy as np

from kdsl.language.arrays import same, strided, strides_of, usually, view
from kdsl.library.arrays.basics import as_tuple, is_fortran
from kdsl.library.arrays.registry import Value, implements

Shape = tuple[Value, ...]


def _c_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _shared_length(first: Shape, second: Shape) -> int:
    return 1 + _shared_length(first[1:], second[1:]) if first and second and same(first[0], second[0]) else 0


def _completed(shape: Shape, old: Shape, others: Value) -> Shape:
    """`shape` with its negative extent worked out, to replace `old` beside axes that have `others` elements."""
    size = math.prod(old)
    known = math.prod([1 if extent < 0 else extent for extent in shape])
    unknowns = sum([int(extent < 0) for extent in shape])
    if unknowns > 1:
        raise ValueError("can only specify one unknown dimension")
    missing = size // max(known, 1)
    fits = usually(known * missing == size if unknowns else known == size)
    if (not fits or known * others == 0) if unknowns else (not fits and others != 0):
        raise ValueError(f"cannot reshape array of size {size * others} into a shape of size {known * others}")
    if sum([float(extent == 0) for extent in shape]) == 0 and math.prod([abs(float(n)) for n in shape]) > 2.0**62:
        raise ValueError("the new shape is too large")
    return tuple([missing if extent < 0 else extent for extent in shape])


@implements(np.reshape)
def reshape(a: Value, /, shape: Value, order: str = "C") -> Value:
    """A view if NumPy would make one, and else a copy. Only one that splits a single axis fuses with its source."""
    a, shape = np.asarray(a), tuple([operator.index(extent) for extent in as_tuple(shape)])
    if is_fortran(order):
        return reshape(a.T, shape[::-1]).T
    old = [axis for axis in range(a.ndim) if not same(a.shape[axis], 1)]
    new = [axis for axis in range(len(shape)) if not same(shape[axis], 1)]
    have, want = tuple([a.shape[axis] for axis in old]), tuple([shape[axis] for axis in new])
    head = _shared_length(have, want)
    tail = _shared_length(have[head:][::-1], want[head:][::-1])
    others = math.prod((*have[:head], *have[len(have) - tail :]))
    middle = _completed(want[head : len(want) - tail], have[head : len(have) - tail], others)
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
        contiguous = contiguous & (stride == wanted)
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
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


def is_c_contiguous(a: Value) -> Value:
    """As NumPy's flag, to which the strides of axes with one element do not matter."""
    contiguous = True
    for extent, stride, wanted in list(zip(a.shape, strides_of(a), _c_strides(a.shape), strict=True)):
        contiguous = contiguous & ((extent == 1) | (stride == wanted))
    return contiguous | (a.size == 0)


def _contiguous(a: Value) -> Value:
    return a if _is_contiguous(a) or is_c_contiguous(a) else a.copy()


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Value, dtype: Value = None) -> Value:
    a = np.atleast_1d(np.asarray(a, dtype))
    return strided(_contiguous(a), a.shape, _c_strides(a.shape))


@implements(np.asfortranarray)
def asfortranarray(a: Value, dtype: Value = None) -> Value:
    return ascontiguousarray(np.asarray(a).T, dtype).T


@implements(np.ravel, method="ravel")
def ravel(a: Value, order: str = "C") -> Value:
    """Unlike `reshape`, it copies whatever is not contiguous."""
    a = np.asarray(a).T if is_fortran(order) else np.asarray(a)
    return strided(_contiguous(a), (a.size,), (1,))


@implements(method="flatten")
def flatten(a: Value, order: str = "C") -> Value:
    copy = (a.T if is_fortran(order) else a).copy()
    return copy if a.ndim == 1 else strided(copy, (a.size,), (1,))


def flat(a: Value) -> Value:
    """The elements in one axis, only to be read."""
    a = np.asarray(a)
    return a if a.ndim == 1 else strided(a if _is_contiguous(a) else a.copy(), (a.size,), (1,))
