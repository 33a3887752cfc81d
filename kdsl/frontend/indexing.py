"""`array[key]`, to read and to write. Integer arrays and masks are left to the library."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import UnitAttr, i64
from xdsl.ir import SSAValue

from kdsl.analysis.memory import accesses_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import integer_of
from kdsl.frontend.broadcasting import assign, is_array_like, snapshot
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_element, as_index, as_number
from kdsl.frontend.elements import element_at, extents_of, require_writable, shape_of, store_at, viewed
from kdsl.frontend.selections import Selection, are_equal, selection_of
from kdsl.frontend.streams import is_range
from kdsl.frontend.values import Array, Indices, Value, describe, number_type
from kdsl.interface.dtypes import kind_of
from kdsl.interface.signature import MAX_EXTENT
from kdsl.language.errors import CompileError
from kdsl.library.arrays.basics import as_indices
from kdsl.library.arrays.indexing import fill_where, gather, require_shape, scatter, update_at


@dataclass
class _Place:
    view: Array  # what integers, slices and `None` leave
    is_element: bool
    picks: list[tuple[int, Array]] = field(default_factory=list)  # index arrays, each with its first axis in `view`
    adjacent: bool = True  # whether they, and the integers, stand side by side in the key


def checked_index(t: Trace, index: SSAValue, extent: SSAValue, axis: int) -> SSAValue:
    number, size = integer_of(index), integer_of(extent)
    if number is not None and size is not None and -size <= number < size:
        return t.b.constant(number % size)
    return t.b.create(kd.IndexOp, [index, extent], [i64], axis=axis).result


def get_item(t: Trace, array: Array, key: Value) -> Value:
    found = _select(t, array, key)
    if mask := _whole_mask(t, found):
        return Selection(t, mask, snapshot(t, viewed(found.view, extents_of(t, mask), lambda at: at)))
    if found.picks:
        return t.call(gather, found.view, tuple(found.picks), found.adjacent)
    if found.is_element:
        return element_at(t, found.view, ())
    return snapshot(t, found.view) if any(isinstance(item, Array) for item in _as_tuple(key)) else found.view


def set_item(t: Trace, array: Array, key: Value, value: Value) -> None:
    require_writable(t, array)
    found, value = _select(t, array, key), value if key is ... else as_number(t, value)
    if found.picks:
        _set_picked(t, found, value)
    elif not found.is_element:
        assign(t, found.view, value)
    elif is_array_like(value):
        t.fail(ValueError, "setting an array element with a sequence.")
    else:
        store_at(t, found.view, (), as_element(t, value, array.dtype))


def _set_picked(t: Trace, found: _Place, value: Value) -> None:
    start = t.b.mark()
    if (parts := selection_of(value)) and (mask := _whole_mask(t, found)) and are_equal(parts[1], mask):
        t.call(fill_where, found.view, 0, *parts[::-1])
    else:
        t.call(scatter, found.view, tuple(found.picks), found.adjacent, value)
    for access in (access for op in t.b.built_since(start) or () for access in accesses_in(op)):
        if isinstance(access, kd.StoreOp) and access.array is found.view.base:
            access.attributes[kd.PICKED] = UnitAttr()


def _whole_mask(t: Trace, found: _Place) -> Array | None:
    """A copy of the key, if that is one mask of the array's shape."""
    mask = found.picks[0][1] if len(found.picks) == 1 else None
    if mask is None or not _is_mask(mask) or mask.ndim != found.view.ndim:
        return None
    t.call(require_shape, mask, shape_of(t, found.view), 0)
    return snapshot(t, mask)


def ufunc_at(t: Trace, ufunc: Value, array: Value, key: Value, /, *operand: Value) -> None:
    if not isinstance(array, Array) or len(operand) != ufunc.nin - 1:
        raise CompileError(f"TypeError: `{ufunc.__name__}.at` takes an array, indices, and {ufunc.nin - 1} operand(s)")
    require_writable(t, array)
    found = _select(t, array, key)
    t.call(update_at, ufunc, found.view, tuple(found.picks), found.adjacent, *operand)


def _items(t: Trace, array: Array, key: Value) -> list[Value]:
    """With `...` where the key has none."""
    items = [_operand(t, item) for item in _as_tuple(key)]
    for item in items:
        type = number_type(item)
        kind = kind_of(item.dtype) if isinstance(item, Array) else type and kind_of(type.dtype)
        if not (item is None or item is ... or isinstance(item, slice) or kind in ("i", "u") or _is_mask(item)):
            raise CompileError(
                f"An array cannot be indexed with {describe(item)}. "
                "Use `int(...)`, or slices, `None`, `...`, and arrays of integers or bools."
            )
    if (ellipses := sum(item is ... for item in items)) > 1:
        t.fail(IndexError, "an index can only have a single ellipsis ('...')")
    if (used := sum(map(_axes_taken, items))) > array.ndim:
        t.fail(IndexError, f"too many indices for array: array is {array.ndim}-dimensional, but {used} were indexed")
    return items if ellipses else [*items, ...]


def _operand(t: Trace, item: Value) -> Value:
    item = t.call(np.asarray, item) if is_range(item) else item
    return as_number(t, t.call(as_indices, item) if isinstance(item, list | tuple | range) else item)


def _as_tuple(key: Value) -> tuple[Value, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_mask(item: Value) -> bool:
    return isinstance(item, Array) and item.dtype.kind == "b"


def _axes_taken(item: Value) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _select(t: Trace, array: Array, key: Value) -> _Place:
    items, extents = _items(t, array, key), extents_of(t, array)
    shape: list[SSAValue] = []
    places: list[Callable[[Indices], SSAValue]] = []  # for each axis of `array`
    picks = []

    def keep(extent: SSAValue, move: Callable[[SSAValue], SSAValue] = lambda index: index) -> None:
        axis = len(shape)
        shape.append(extent)
        places.append(lambda indices: move(indices[axis]))

    def fix(index: SSAValue) -> None:
        places.append(lambda _: index)

    for item in items:
        if item is None:
            shape.append(t.b.constant(1))
        elif isinstance(item, slice):
            keep(*_sliced(t, item, extents[len(places)]))
        elif item is ... or isinstance(item, Array):
            picks += [] if item is ... else [(len(shape), item)]
            for _ in range(array.ndim - sum(map(_axes_taken, items)) if item is ... else _axes_taken(item)):
                keep(extents[len(places)])
        else:
            fix(checked_index(t, as_index(t, item), extents[len(places)], len(places)))
    advanced = [at for at, item in enumerate(items) if isinstance(item, Array) or number_type(item)]
    return _Place(
        viewed(array, shape, lambda indices: [place(indices) for place in places]),
        is_element=not shape and len(items) > len(_as_tuple(key)),
        picks=picks,
        adjacent=not advanced or advanced[-1] - advanced[0] < len(advanced),
    )


def _sliced(t: Trace, key: slice, extent: SSAValue) -> tuple[SSAValue, Callable[[SSAValue], SSAValue]]:
    """The length, and the way from an index of the slice to one of the axis.

    A slice with a negative step is one with a positive step of the reversed axis, on which `k` is `~k`.
    """
    b = t.b
    step = b.constant(1) if key.step is None else b.clamp(_slice_number(t, key.step), -MAX_EXTENT, MAX_EXTENT)
    t.check(b.op("ne", step, 0), ValueError, "slice step cannot be zero")
    falls = b.op("slt", step, 0)
    if integer_of(falls) is None:
        falls = b.not_(b.op("usually", b.not_(falls)))
    start, stop = b.constant(0), extent
    if key.start is not None:
        start = _bound(b, _slice_number(t, key.start), falls, extent, is_start=True)
    if key.stop is not None:
        stop = _bound(b, _slice_number(t, key.stop), falls, extent, is_start=False)
    length, size = b.op("extent", b.sub(stop, start)), b.select(falls, b.sub(0, step), step)
    if integer_of(size) != 1:
        length = b.op("extent", b.op("floordivsi", b.add(length, b.sub(size, 1)), size))
    first = b.select(falls, b.sub(b.sub(extent, 1), start), start)
    return length, lambda index: b.add(b.mul(index, step), first)


def _slice_number(t: Trace, value: Value) -> SSAValue:
    return as_index(t, max(-MAX_EXTENT - 1, min(value, MAX_EXTENT + 1)) if type(value) is int else value)


def _bound(b: Builder, index: SSAValue, falls: SSAValue, extent: SSAValue, *, is_start: bool) -> SSAValue:
    """A constant needs no clamping on the side where it could only make the slice empty."""
    index = b.select(falls, b.op("xori", index, -1), index)
    number = integer_of(index)
    if number is None or (number >= 0) != is_start or abs(number) > MAX_EXTENT:
        return b.op("bound", index, extent)
    return index if is_start else b.add(extent, index)
