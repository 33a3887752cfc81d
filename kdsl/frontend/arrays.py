"""An array's attributes, ufuncs on arrays, and the primitives on which the library builds the rest of NumPy."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kdsl.dialects import array as ops
from kdsl.dialects.types import ArrayType, array_type
from kdsl.frontend import broadcasting, computing
from kdsl.frontend.broadcasting import assign, cast_element, elementwise, require_castable
from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import as_element, as_index, truth
from kdsl.frontend.elements import (
    element_at,
    extents_of,
    in_ir,
    number_of,
    require_writable,
    shape_of,
    store_at,
    viewed,
)
from kdsl.frontend.evaluation import run_python
from kdsl.frontend.memory_order import ordered_like
from kdsl.frontend.pointers import interface_of
from kdsl.frontend.selections import selection_of
from kdsl.frontend.ufuncs import apply_ufunc, loop_kinds
from kdsl.frontend.values import (
    BOOL,
    INT,
    Array,
    Bound,
    Flat,
    Indices,
    Scalar,
    Value,
    is_known,
    numpy_type,
    required_type,
)
from kdsl.language import arrays as primitives
from kdsl.language.errors import CompileError
from kdsl.library.replacements import ARRAY_METHODS, ARRAY_PROPERTIES

_PLACE_OF_OUT: dict[Value, int] = {np.clip: 3, np.round: 2, np.around: 2}


def array_attribute(t: Trace, array: Array, name: str) -> Value:
    match name:
        case "shape":
            return shape_of(t, array)
        case "size":
            return number_of(t.b.product(extents_of(t, array)))
        case "ndim" | "dtype":
            return getattr(array, name)
        case "itemsize":
            return array.dtype.itemsize
        case "ctypes":
            return interface_of(t, array)
        case "strides":
            t.orders.asked.add(array.base)
        case "flat":
            return Flat(array)
        case "real" | "imag" if array.dtype.kind == "c":
            return viewed(array, extents_of(t, array), lambda indices: indices, int(name == "imag"))
    if name in ARRAY_PROPERTIES:
        return t.call(ARRAY_PROPERTIES[name], array)
    if name in ARRAY_METHODS:
        return Bound(ARRAY_METHODS[name], array)
    problem = "is not supported in a kernel" if hasattr(np.ndarray, name) else "does not exist"
    raise CompileError(f"The array attribute `{name}` {problem}.")


def call_ufunc(t: Trace, ufunc: np.ufunc, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    name, operands = ufunc.__name__, args[: ufunc.nin]
    options: dict[str, Value] = {
        "out": tuple(args[ufunc.nin :]) or None,
        "where": True,
        "dtype": None,
        "casting": "same_kind",
    }
    if unknown := kwargs.keys() - options.keys():
        raise CompileError(f"The argument `{min(unknown)}` of `{name}` is not supported in a kernel.")
    out, where, dtype, casting = (options | dict(kwargs)).values()
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    if len(outs) != ufunc.nout or not all(isinstance(each, Array | None) for each in outs):
        raise CompileError(f"TypeError: `out` of `{name}` takes {ufunc.nout} array(s)")
    if where is not True and None in outs:
        raise CompileError(f"`{name}` with `where` leaves elements unset. Give it `out` too, or use `np.where`.")

    def on_numbers(*numbers: Value) -> Value:
        if dtype is None:
            return apply_ufunc(t, ufunc, numbers)
        kinds = loop_kinds(list(map(required_type, numbers)))
        signature = (*[None] * ufunc.nin, *[run_python(t, np.dtype, dtype)] * ufunc.nout)
        loop = run_python(t, ufunc.resolve_dtypes, (*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)
        return apply_ufunc(t, ufunc, [cast_element(t, *pair) for pair in zip(numbers, loop, strict=False)])

    results = elementwise(t, on_numbers, operands)
    results = results if isinstance(results, tuple) else (results,)
    for result, target in zip(results, outs, strict=True):
        if target is not None:
            _put_result(t, name, result, target, where, casting)
    results = tuple(result if target is None else target for result, target in zip(results, outs, strict=True))
    return results if ufunc.nout > 1 else results[0]


def _put_result(t: Trace, name: str, result: Value, target: Array, where: Value, casting: Value) -> None:
    result = t.call(np.asarray, result)
    require_castable(name, result.dtype, target.dtype, casting)
    if result.ndim > target.ndim:
        t.fail(ValueError, "non-broadcastable output operand: it has fewer axes than the operands")
    if where is not True:
        result = t.call(np.where, where, t.call(ARRAY_METHODS["astype"], result, target.dtype), target)
    assign(t, target, result)


def lifted(t: Trace, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    """A function of numbers, called for each element of those arguments that are arrays."""
    kwargs = dict(kwargs)
    place = _PLACE_OF_OUT.get(function, len(args))
    args, out = (args[:place], args[place]) if len(args) == place + 1 else (args, kwargs.pop("out", None))

    def on_numbers(*numbers: Value) -> Value:
        return t.call(function, *numbers[: len(args)], **dict(zip(kwargs, numbers[len(args) :], strict=True)))

    result = elementwise(t, on_numbers, [*args, *kwargs.values()])
    if out is None:
        return result
    _put_result(t, function.__name__, result, out, True, "same_kind")
    return out


def _indices(t: Trace, numbers: Sequence[Value]) -> Indices:
    return [as_index(t, number) for number in numbers]


def _extents(t: Trace, shape: Sequence[Value]) -> Indices:
    return [t.b.op("extent", extent) for extent in _indices(t, shape)]


def _of_indices(t: Trace, function: Value) -> computing.Element:
    return lambda indices: t.call(function, *(Scalar(index, INT) for index in indices))


def _dtype(t: Trace, dtype: Value) -> np.dtype[Any]:
    if not is_known(dtype):
        raise CompileError("A dtype must be known at compile time.")
    return numpy_type(run_python(t, np.dtype, dtype)).dtype


def _compute(t: Trace, shape: Value, fn: Value, dtype: Value = None) -> Value:
    return computing.compute(t, computing.new_shape(t, shape), _of_indices(t, fn), dtype and _dtype(t, dtype))


def _fold(t: Trace, shape: Value, element: Value, combine: Value, initial: Value) -> Value:
    return computing.fold(t, _extents(t, shape), _of_indices(t, element), functools.partial(t.call, combine), initial)


def _each(t: Trace, shape: Value, action: Value) -> None:
    computing.each(t, _extents(t, shape), _of_indices(t, action))


def _put(t: Trace, array: Array, index: Value, value: Value) -> None:
    require_writable(t, array)
    store_at(t, array, _indices(t, index), cast_element(t, value, array.dtype).parts)


def _stored(t: Trace, value: Value, dtype: Value) -> Value:
    type = numpy_type(_dtype(t, dtype))
    if is_known(value):
        return run_python(t, primitives.stored, value, type.dtype)
    return Scalar.of(as_element(t, value, type.dtype), type)


def _view(t: Trace, array: Array, shape: Value, steps: Value, writable: bool = True) -> Array:
    moves = [[(axis, as_index(t, step)) for axis, step in each.items()] for each in steps]

    def place(indices: Indices) -> Indices:
        result = [t.b.constant(0)] * array.ndim
        for index, own in zip(indices, moves, strict=True):
            for axis, step in own:
                result[axis] = t.b.add(result[axis], t.b.mul(index, step))
        return result

    return replace(viewed(array, _extents(t, shape), place), writable=writable and array.writable)


def _strided(t: Trace, array: Array, shape: Value, strides: Value, dtype: Value = None) -> Array:
    b, base = t.b, in_ir(t, array)
    type = ArrayType.of(array.dtype if dtype is None else _dtype(t, dtype), len(shape))
    first = [b.constant(0)] * array_type(base).index_count
    view = b.strided(base, first, _extents(t, shape), _indices(t, strides), type)
    return Array(view, b.op("ori", array.origin, 1), None, array.writable)


def _product(t: Trace, a: Array, b: Array, shape: Value, dtype: Value) -> Array:
    operands, type = [in_ir(t, a), in_ir(t, b), *_extents(t, shape)], ArrayType.of(_dtype(t, dtype), len(shape))
    return computing.new_array(t, t.b.create(ops.MatmulOp, operands, [type]).result)


def _broadcast_shapes(t: Trace, *shapes: Value) -> Value:
    return tuple(map(number_of, broadcasting.broadcast_shapes(t, [computing.new_shape(t, each) for each in shapes])))


def _usually(t: Trace, condition: Value) -> Value:
    holds = truth(t, condition)
    if not isinstance(holds, Scalar):
        return holds
    known = number_of(hinted := t.b.op("usually", holds.value))
    return Scalar(hinted, BOOL) if isinstance(known, Scalar) else bool(known)


def _rounded(t: Trace, number: Value) -> Value:
    if not isinstance(number, Scalar) or number.type.dtype.kind in "biu":
        return number
    return Scalar.of([t.b.op("rounded", part) for part in number.parts], number.type)


def _at_compile_time(t: Trace, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if not is_known((args, kwargs)):
        raise NeedsConstant(
            "Axes, dtypes and other options must be known at compile time. Annotate with `kdsl.Static`."
        )
    return run_python(t, function, *args, **kwargs)


PRIMITIVES: dict[Any, Callable[..., Value]] = {
    primitives.compute: _compute,
    primitives.fold: _fold,
    primitives.each: _each,
    primitives.allocate: lambda t, shape, dtype: computing.allocate(t, computing.new_shape(t, shape), _dtype(t, dtype)),
    primitives.at: lambda t, array, /, *index: element_at(t, array, _indices(t, index)),
    primitives.put: _put,
    primitives.stored: _stored,
    primitives.view: _view,
    primitives.stretch: lambda t, array, shape: broadcasting.broadcast_to(t, array, computing.new_shape(t, shape)),
    primitives.strides_of: lambda t, array: tuple(map(number_of, t.b.strides(in_ir(t, array)))),
    primitives.ordered_like: ordered_like,
    primitives.strided: _strided,
    primitives.product: _product,
    primitives.elementwise: lambda t, function, /, *operands: elementwise(
        t, functools.partial(t.call, function), operands
    ),
    primitives.selection_of: lambda t, array: selection_of(array),
    primitives.rounded: _rounded,
    primitives.usually: _usually,
    primitives.same: lambda t, x, y: as_index(t, x) is as_index(t, y),
    primitives.at_compile_time: _at_compile_time,
    np.broadcast_shapes: _broadcast_shapes,
}
