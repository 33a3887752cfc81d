"""Builds the ops of the `array` dialect around functions of indices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import UnitAttr, i64
from xdsl.ir import Attribute, Block, SSAValue

from kdsl.dialects import array as ops
from kdsl.dialects import kd
from kdsl.dialects.builder import Nesting, Values, segments
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import ArrayType, scalar_type
from kdsl.frontend.context import PathEnds, Trace
from kdsl.frontend.conversions import as_index, as_number, as_type
from kdsl.frontend.values import Array, Indices, Scalar, Value, describe, number_type, numpy_type, part_count
from kdsl.interface.signature import MAX_EXTENT, NEW_ARRAY, ScalarSpec
from kdsl.language.errors import CompileError

MAX_RANK = 64
Element = Callable[[Indices], Value]


def new_shape(t: Trace, shape: Value) -> Indices:
    """From a number or a sequence of them, as NumPy's constructors take it."""
    b, extents = t.b, []
    for item in shape if isinstance(shape, tuple | list) else (shape,):
        extents.append(extent := b.op("extent", number := as_index(t, item)))
        if extent is not number or (integer_of(number) or 0) > MAX_EXTENT:
            t.check(b.op("sge", number, 0), ValueError, "negative dimensions are not allowed")
            t.check(b.op("sle", number, MAX_EXTENT), MemoryError, "cannot allocate an axis of {} elements", number)
    if len(extents) > MAX_RANK:
        t.fail(ValueError, f"maximum supported dimension for an ndarray is currently {MAX_RANK}")
    return extents


def new_array(t: Trace, base: SSAValue) -> Array:
    return Array(base, t.b.constant(2 * NEW_ARRAY))


def allocate(t: Trace, shape: Indices, dtype: np.dtype[Any]) -> Array:
    return new_array(t, t.b.create(kd.AllocOp, shape, [ArrayType.of(numpy_type(dtype).dtype, len(shape))]).result)


def _region(t: Trace, types: Sequence[Attribute], fill: Callable[[Values], Values], unread: Values = ()) -> Block:
    """`unread` is what it yields if it always raises."""

    def build(arguments: Values) -> Values:
        try:
            return fill(arguments)
        except PathEnds:
            return unread

    positions = t.positions
    with t.on_new_path():
        block = t.b.block(types, Nesting.LOOP, kd.YieldOp, build)
    t.move_to(positions)
    return block


def _numbers(t: Trace, value: Value) -> list[Value]:
    numbers = [as_number(t, item) for item in (value if isinstance(value, tuple) else (value,))]
    if not numbers or not all(map(number_type, numbers)):
        raise CompileError(f"Each element must be a number, or a tuple of numbers, not {describe(value)}.")
    return numbers


def _parts(t: Trace, numbers: Sequence[Value], types: Sequence[ScalarSpec]) -> list[SSAValue]:
    if len(numbers) != len(types):
        raise CompileError(f"Expected {len(types)} number(s) here, as in the initial value, not {len(numbers)}.")
    return [part for number, type in zip(numbers, types, strict=True) for part in as_type(t, number, type).parts]


def compute(t: Trace, shape: Indices, element: Element, dtype: np.dtype[Any] | None = None) -> Value:
    """A new array, or a tuple of them if the elements are tuples."""
    dtypes, several = [dtype or np.dtype(float)], False

    def fill(indices: Values) -> Values:
        nonlocal dtypes, several
        numbers = _numbers(t, value := element(indices))
        found = [dtype or type.dtype for type in map(number_type, numbers) if type]
        parts = _parts(t, numbers, list(map(numpy_type, found)))
        dtypes, several = found, isinstance(value, tuple)
        return parts

    body = _region(t, [i64] * len(shape), fill, [t.b.constant(0, scalar_type(dtypes[0]))] * part_count(dtypes[0]))
    op = t.b.create(ops.ComputeOp, shape, [ArrayType.of(each, len(shape)) for each in dtypes], [body])
    arrays = tuple(new_array(t, result) for result in op.results)
    return arrays if several else arrays[0]


def fold(t: Trace, shape: Indices, element: Element, combine: Callable[[Value, Value], Value], initial: Value) -> Value:
    """The elements and all totals take the types of `initial`, which is a number or a tuple of numbers."""
    numbers = _numbers(t, initial)
    types = [numpy_type(type.dtype) for type in map(number_type, numbers) if type]
    start = _parts(t, numbers, types)

    def totals(parts: Values) -> Value:
        remaining = iter(parts)
        items = [Scalar.of([next(remaining) for _ in range(part_count(type.dtype))], type) for type in types]
        return tuple(items) if isinstance(initial, tuple) else items[0]

    def combined(parts: Values) -> Values:
        return _parts(t, _numbers(t, combine(totals(parts[: len(start)]), totals(parts[len(start) :]))), types)

    body = _region(t, [i64] * len(shape), lambda indices: _parts(t, _numbers(t, element(indices)), types), start)
    results = [value.type for value in start]
    regions = [body, _region(t, results * 2, combined, start)]
    op = t.b.create(ops.ReduceOp, [*shape, *start], results, regions, **segments(shape, start))
    op.attributes[kd.ACCURATE] = UnitAttr()
    return totals(op.results)


def each(t: Trace, shape: Indices, action: Callable[[Indices], object]) -> ops.EachOp:
    def fill(indices: Values) -> Values:
        action(indices)
        return ()

    return t.b.create(ops.EachOp, shape, (), [_region(t, [i64] * len(shape), fill)])
