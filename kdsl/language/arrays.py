"""`kdsl.compute`, and the few operations on arrays with which the library writes NumPy, as CPython runs them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = Sequence[int]


def compute(shape: Any, fn: Callable[..., Any], dtype: DTypeLike | None = None) -> Any:
    """The array whose element at `(i, j, ...)` is `fn(i, j, ...)`. If that is a tuple, a tuple of arrays.

    Without `dtype`, the elements' types are promoted. With no elements, CPython takes float64.
    """
    shape = np.empty(shape, bool).shape
    elements = [fn(*index) for index in np.ndindex(shape)]

    def filled(numbers: Sequence[Any]) -> Array:
        common = np.result_type(*{type(number): number for number in numbers}.values()) if numbers else float
        return np.array(numbers, common if dtype is None else dtype).reshape(shape)

    several = elements and isinstance(elements[0], tuple)
    return tuple(map(filled, zip(*elements, strict=True))) if several else filled(elements)


def fold(shape: Shape, element: Callable[..., Any], combine: Callable[[Any, Any], Any], initial: Any) -> Any:
    """`element(i, j, ...)` at every index, combined in any order, in the types of the identity `initial`."""

    def typed(value: Any) -> Any:
        if isinstance(initial, tuple):
            return tuple(np.result_type(like).type(item) for like, item in zip(initial, value, strict=True))
        return np.result_type(initial).type(value)

    total = typed(initial)
    for index in np.ndindex(*shape):
        total = typed(combine(total, typed(element(*index))))
    return total


def each(shape: Shape, action: Callable[..., object]) -> None:
    """`action(i, j, ...)` at every index. No call may touch an element that another writes."""
    for index in np.ndindex(*shape):
        action(*index)


def running(count: int) -> range:
    """`range(count)`, for a loop whose running sum may be taken in another order."""
    return range(count)


def elementwise(function: Callable[..., Any], /, *operands: Any) -> Any:
    """`function` of the broadcast elements. Numbers are passed as they are, so that Python's stay weak."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    views = [np.broadcast_to(x, shape) if np.ndim(x) else x for x in operands]
    result = compute(shape, lambda *index: function(*(x[index] if np.ndim(x) else x for x in views)))
    return result if shape or isinstance(result, tuple) else result[()]


def allocate(shape: Any, dtype: DTypeLike) -> Array:
    return np.empty(shape, dtype)


def at(array: Array, /, *index: Any) -> Any:
    """`array[index]` for integers from 0 to below their extents. Nothing checks them."""
    return array[index]


def put(array: Array, index: tuple[Any, ...], value: Any) -> None:
    """Sets one element, unchecked like `at`, to `value` cast as by `astype`."""
    array[index] = np.asarray(value).astype(array.dtype)


def stored(value: Any, dtype: DTypeLike) -> Any:
    """What `array[i] = value` stores in an array of that dtype; or its error."""
    element = np.empty(1, dtype)
    element[0] = value
    return element[0]


def view(array: Array, shape: Shape, steps: Sequence[Mapping[int, int]], writable: bool = True) -> Array:
    """The view in which one step along axis `k` is `steps[k][axis]` steps along each `axis` of the array.

    It starts at the array's first element, and must stay in range. If writable, no two of its elements may be one.
    """
    strides = [sum(array.strides[axis] * step for axis, step in each.items()) for each in steps]
    return as_strided(array, shape, strides, writeable=writable)


def stretch(array: Array, shape: Shape) -> Array:
    """The array broadcast to `shape`, as the value of an assignment is: further leading axes of extent 1 go."""
    return np.broadcast_to(array.reshape(array.shape[max(array.ndim - len(shape), 0) :]), shape)


def ordered_like(new: Any, /, *inputs: Any) -> Any:
    """`new`, whose axes NumPy would order in memory as those of `inputs` are."""
    return new


def strides_of(array: Array) -> Shape:
    """In elements."""
    return tuple(stride // array.itemsize for stride in array.strides)


def strided(array: Array, shape: Shape, strides: Shape, dtype: DTypeLike | None = None) -> Array:
    """The array's own memory under another shape, strides in elements, and dtype. Unlike a `view`, it never fuses."""
    first = as_strided(array, (2,), (array.itemsize,)).view(np.uint8).data
    dtype = np.dtype(array.dtype if dtype is None else dtype)
    return as_strided(np.ndarray((0,), dtype, first), shape, [stride * dtype.itemsize for stride in strides])


def product(a: Array, b: Array, shape: Shape, dtype: DTypeLike) -> Array:
    """`a @ b`, which has that `shape`, of real arrays that have the same batch axes or none."""
    return np.asarray(np.matmul(a, b, dtype=dtype))


def selection_of(array: Array) -> tuple[Array, Array] | None:
    """`(dense, mask)`, if the array is known at compile time to be `dense[mask]` and has no memory of its own yet."""
    return None


def rounded(number: Any) -> Any:
    """The number, which is rounded before it is used, and so is no part of a fused multiply-add."""
    return number


def usually(condition: Any) -> Any:
    """The condition, which is about shapes or strides. A fast version of the kernel may assume that it holds."""
    return condition


def same(x: Any, y: Any) -> bool:
    """Whether two integers are known at compile time to be equal."""
    return bool(x == y)


def at_compile_time(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a pure function rather than tracing it. Its arguments must be known."""
    return function(*args, **kwargs)
