"""The shape, elements and views of an array, at indices that are known to be in range."""

from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import i1, i64
from xdsl.ir import SSAValue

from kdsl.dialects import array as ops
from kdsl.dialects import kd
from kdsl.dialects.builder import Nesting, Operand, Values
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import ArrayType
from kdsl.frontend.context import Trace
from kdsl.frontend.values import INT, Array, Indices, Scalar, Value, View, numpy_type


def extents_of(t: Trace, array: Array) -> Indices:
    return array.extents(t.b)


def number_of(index: SSAValue) -> int | Scalar:
    known = integer_of(index)
    return Scalar(index, INT) if known is None else known


def shape_of(t: Trace, array: Array) -> tuple[int | Scalar, ...]:
    return tuple(map(number_of, extents_of(t, array)))


def viewed(array: Array, shape: Indices, place: Callable[[Indices], Indices], part: int | None = None) -> Array:
    """The view whose element at `indices` is that of `array` at `place(indices)`."""
    if (inner := array.view) is None:
        return Array(array.base, array.origin, View(shape, place, part), array.writable)
    part = inner.part if part is None else part
    return replace(array, view=View(shape, lambda indices: inner.place(place(indices)), part))


def element_at(t: Trace, array: Array, indices: Indices) -> Value:
    """An element, or a view where there are fewer indices than axes."""
    if len(indices) < array.ndim:
        return viewed(array, extents_of(t, array)[len(indices) :], lambda rest: [*indices, *rest])
    return Scalar.of([t.b.load(array.base, part) for part in parts_at(array, indices)], numpy_type(array.dtype))


def store_at(t: Trace, array: Array, indices: Indices, parts: Values) -> None:
    for part, place in zip(parts, parts_at(array, indices), strict=True):
        t.b.store(part, array.base, place)


def is_writable(t: Trace, array: Array) -> SSAValue:
    return t.b.constant(array.writable, i1) if isinstance(array.writable, bool) else array.writable


def require_writable(t: Trace, array: Array) -> None:
    if array.writable is not True:
        t.check(is_writable(t, array), ValueError, "assignment destination is read-only")


def parts_at(array: Array, indices: Indices) -> list[tuple[Operand, ...]]:
    element = tuple(indices if array.view is None else array.view.place(indices))
    if array.view is not None and array.view.part is not None:
        return [(*element, array.view.part)]
    return [(*element, 0), (*element, 1)] if array.dtype.kind == "c" else [element]


def in_ir(t: Trace, array: Array) -> SSAValue:
    """The array as one value."""
    if (view := array.view) is None:
        return array.base
    part = [] if view.part is None else [t.b.constant(view.part)]
    body = t.b.block([i64] * array.ndim, Nesting.LOOP, kd.YieldOp, lambda indices: [*view.place(indices), *part])
    return t.b.create(ops.ViewOp, [array.base, *view.shape], [ArrayType.of(array.dtype, array.ndim)], [body]).result


def origin_of(t: Trace, array: Array) -> SSAValue:
    return array.origin if array.view is None else t.b.op("ori", array.origin, 1)
