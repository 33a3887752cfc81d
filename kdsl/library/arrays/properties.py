"""What an array is, and its memory as other types."""

import numpy as np

from kdsl.language.arrays import at, at_compile_time, strided, strides_of, usually
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import SEQUENCES, axis_of
from kdsl.library.arrays.registry import Known, Value, implements
from kdsl.library.arrays.reshaping import is_c_contiguous


@implements(np.result_type)
def result_type(*values: Value) -> Value:
    numbers = int | float | complex | np.generic
    kinds = [x.dtype if isinstance(x, np.ndarray) else type(x)(0) if isinstance(x, numbers) else x for x in values]
    return at_compile_time(np.result_type, *kinds)


@implements(np.shape)
def shape(a: Value) -> Value:
    return np.asarray(a).shape if isinstance(a, SEQUENCES) else ()


@implements(np.ndim)
def ndim(a: Value) -> Value:
    return len(shape(a))


@implements(np.size)
def size(a: Value, axis: Known = None) -> Value:
    return np.asarray(a).size if axis is None else shape(a)[axis_of(axis, ndim(a))]


@implements(property="nbytes")
def nbytes(a: Value) -> Value:
    return a.size * a.itemsize


@implements(property="strides")
def strides_in_bytes(a: Value) -> Value:
    return tuple([stride * a.itemsize for stride in strides_of(a)])


@implements(np.lib.stride_tricks.as_strided)
def as_strided(x: Value, shape: Value, strides: Value, *, writeable: Value = True) -> Value:
    """The result is read-only, since its elements may overlap."""
    shape, strides = [int(extent) for extent in shape], [int(stride) for stride in strides]
    if not is_c_contiguous(x):
        raise ValueError("as_strided in a kernel takes a C-contiguous array")
    reaches = [float(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]  # floats do not wrap
    if min([1, *shape]) > 0 and (min([0.0, *reaches]) < 0 or sum(reaches) >= x.nbytes):
        raise ValueError("as_strided in a kernel cannot reach outside its array")
    if sum([stride % x.itemsize for stride in strides]):
        raise ValueError("a view in a kernel needs strides that are multiples of its element size")
    shape = np.broadcast_shapes(shape)  # which checks the extents
    return np.broadcast_to(strided(x, shape, [stride // x.itemsize for stride in strides]), shape)


@implements(np.isscalar)
def isscalar(element: Value) -> Value:
    return isinstance(element, int | float | complex | str | bytes | np.generic)


@implements(np.iscomplexobj)
def iscomplexobj(x: Value) -> Value:
    return np.asarray(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Value) -> Value:
    return not iscomplexobj(x)


@implements(np.real, property="real")
def real(val: Value) -> Value:
    a = np.asarray(val)
    return a.real if a.dtype.kind == "c" else a


@implements(np.imag, property="imag")
def imag(val: Value) -> Value:
    a = np.asarray(val)
    return a.imag if a.dtype.kind == "c" else np.broadcast_to(a.dtype.type(0), a.shape)


@implements(method="conj")
@implements(method="conjugate")
def conj(a: Value) -> Value:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@implements(method="item")
def item(a: Value, *index: Value) -> Value:
    key = index[0] if len(index) == 1 else index
    if index:
        return (a[key] if isinstance(key, tuple) else a.flat[key]).item()
    if a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return at(a, *[0] * a.ndim).item()


@implements(method="view")
def view(a: Value, dtype: Value = None) -> Value:
    if dtype is None or a.dtype == dtype:
        return a[...]
    old, new, strides = a.itemsize, np.dtype(dtype).itemsize, strides_of(a)
    if old == new:
        return strided(a, a.shape, strides, dtype)
    # Nothing tells whether the memory is aligned for anything wider than its own numbers.
    require(
        np.dtype(dtype).alignment <= a.dtype.alignment,
        "`view` cannot widen elements, except real ones to pairs. Use shifts, or make the view outside the kernel.",
    )
    if a.ndim == 0:
        raise ValueError("Changing the dtype of a 0d array is only supported if the itemsize is unchanged")
    if not (usually(strides[-1] == 1) or a.shape[-1] == 1 or a.size == 0):
        raise ValueError("To change to a dtype of a different size, the last axis must be contiguous")
    if a.shape[-1] * old % new:
        raise ValueError("When changing to a larger dtype, its size must divide the last axis's size in bytes")
    for extent, stride in list(zip(a.shape[:-1], strides, strict=False)):
        if (extent > 1) & (stride * old % new != 0) & (a.size > 0):
            raise ValueError("a view in a kernel needs strides that are multiples of its element size")
    return strided(a, (*a.shape[:-1], a.shape[-1] * old // new), (*[n * old // new for n in strides[:-1]], 1), dtype)
