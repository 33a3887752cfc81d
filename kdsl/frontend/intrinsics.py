"""The builtins and kdsl names that the compiler itself implements. Each takes the trace first."""

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from kdsl.dialects import kd
from kdsl.frontend import collecting, iteration, objects, streams
from kdsl.frontend.arrays import PRIMITIVES
from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import as_type, cast, convert, truth
from kdsl.frontend.elements import shape_of
from kdsl.frontend.evaluation import run_python, special_method
from kdsl.frontend.operators import OPERATORS, operate, operate_in_place
from kdsl.frontend.outside import is_fixed
from kdsl.frontend.placement import BY_HAND
from kdsl.frontend.printing import print_values
from kdsl.frontend.ufuncs import apply_typed
from kdsl.frontend.values import (
    COMPLEX,
    FLOAT,
    INT,
    Array,
    Intrinsic,
    Scalar,
    Symbolic,
    Value,
    class_of,
    describe,
    numpy_type,
    part_type,
    promoted,
    required_type,
)
from kdsl.interface.program import ABSENT
from kdsl.language import primitives
from kdsl.language.arrays import running
from kdsl.language.errors import CompileError
from kdsl.language.loops import blocks, parallel, threads
from kdsl.language.marks import constant


def _len(t: Trace, value: Value, /) -> Value:
    if isinstance(value, Array) and value.ndim:
        return shape_of(t, value)[0]
    if isinstance(value, streams.Stream) and value.once is None:
        return streams.length_of(t, value)
    if isinstance(value, Symbolic):
        raise CompileError(f"TypeError: {describe(value)} has no length")
    if method := special_method(t, value, "len"):
        return t.call(method, value)
    return run_python(t, len, value)


def _int(t: Trace, value: Value, /) -> Scalar:
    if isinstance(value, Scalar) and value.type.dtype.kind == "u":
        return Scalar(cast(t.b, value.value, value.type.dtype, INT.dtype), INT)
    return Scalar(convert(t, value, INT.dtype, checked=True), INT)


def _index(t: Trace, value: Value, /) -> Scalar:
    if not hasattr(class_of(value), "__index__") or class_of(value) is np.bool_:
        raise CompileError(f"TypeError: {describe(value)} cannot be interpreted as an integer")
    return _int(t, value)


def _fma(t: Trace, *operands: Value) -> Scalar:
    type = numpy_type(functools.reduce(promoted, map(required_type, operands)).dtype)
    return Scalar(t.b.op("fma", *(as_type(t, operand, type).value for operand in operands)), type)


def _complex(t: Trace, real: Value = 0.0, imag: Value = None) -> Scalar:
    if imag is None:
        return as_type(t, real, COMPLEX)
    return Scalar(convert(t, real, FLOAT.dtype), COMPLEX, convert(t, imag, FLOAT.dtype))


def _complex_of(t: Trace, real: Value, imag: Value) -> Scalar:
    type = numpy_type(promoted(promoted(required_type(real), required_type(imag)), COMPLEX).dtype)
    return Scalar.of([convert(t, part, part_type(type).dtype) for part in (real, imag)], type)


def _rarely(t: Trace, condition: Value) -> Value:
    holds = truth(t, condition)
    if isinstance(holds, Scalar):
        t.rare.add(holds.value)
    return holds


def _require(t: Trace, condition: Value, message: str) -> None:
    if (holds := truth(t, condition)) is not True:
        raise (NeedsConstant if isinstance(holds, Scalar) else CompileError)(message)


def _hasattr(t: Trace, owner: Value, name: str, /) -> bool:
    if isinstance(owner, Symbolic):
        return bool(run_python(t, hasattr, class_of(owner), name))
    if isinstance(owner, ModuleType):
        t.outside.watch(vars(owner), name)
        return hasattr(owner, name)
    if hasattr(type(owner), "__getattr__") and not isinstance(owner, type):
        raise CompileError(f"`hasattr` cannot follow the `__getattr__` of {describe(owner)}.")
    if t.outside.holds(owner) and isinstance(getattr(owner, "__dict__", None), dict):
        t.outside.watch(vars(owner), name)
    if not is_fixed((kind := owner if isinstance(owner, type) else type(owner)).__module__):
        t.outside.watch_contents(kind)
    return run_python(t, inspect.getattr_static, owner, name, ABSENT) is not ABSENT


def _getattr(t: Trace, owner: Value, name: str, default: Value = ABSENT, /) -> Value:
    present = default is ABSENT or _hasattr(t, owner, name)
    return objects.get_attribute(t, owner, name) if present else default


def _getter(get: Callable[[Trace, Value, Value], Value]) -> Callable[..., Intrinsic]:
    def make(_: Trace, key: Value, /, *more: Value) -> Intrinsic:
        return Intrinsic(lambda t, x: tuple(get(t, x, each) for each in (key, *more)) if more else get(t, x, key))

    return make


def _follow_attributes(t: Trace, owner: Value, path: str) -> Value:
    return functools.reduce(functools.partial(objects.get_attribute, t), path.split("."), owner)


def _in_double(name: str) -> Callable[..., Value]:
    return lambda t, x, /: apply_typed(t, name, [as_type(t, x, FLOAT)])


STRUCTURAL: dict[Any, Callable[..., Value]] = {
    # These look at no number, so they serve for known arguments too.
    len: _len,
    range: streams.make_range,
    parallel: streams.make_parallel,
    running: lambda t, count: streams.Stream(0, count, lambda k: k, is_range=True, placement=kd.RUNNING),
    blocks: lambda t, /, *bounds: streams.make_parallel(t, *bounds, placement=kd.BLOCKS),
    threads: lambda t, /, *bounds: streams.make_parallel(t, *bounds, placement=kd.THREADS),
    np.ndenumerate: collecting.ndenumerate,
    np.ndindex: streams.make_ndindex,
    slice: lambda t, /, *bounds: run_python(t, slice, *bounds),
    enumerate: streams.enumerated,
    zip: streams.zipped,
    map: streams.mapped,
    reversed: streams.reversed_,
    tuple: lambda t, items=(), /: tuple(streams.items_of(t, items)),
    list: lambda t, items=(), /: t.fresh(streams.items_of(t, items)),
    dict: lambda t, items=(), /, **more: t.fresh(
        run_python(t, dict, items if isinstance(items, dict) else streams.items_of(t, items), **more)
    ),
    type: lambda t, value, /: class_of(value),
    isinstance: lambda t, value, kinds, /: run_python(t, issubclass, class_of(value), kinds),
    itertools.product: iteration.product,
    functools.reduce: iteration.reduce,
    getattr: _getattr,
    hasattr: _hasattr,
    iter: lambda t, items, /: replace(streams.stream_of(t, items), once=t.path),
    bool: lambda t, value=False, /: truth(t, value),
    print: print_values,
    constant: lambda t, value, /: constant(value),
    primitives.rarely: _rarely,
    primitives.require: _require,
    primitives.lookup: objects.lookup,
    **PRIMITIVES,
    **BY_HAND,
    **{
        entry.function: functools.partial(lambda n, t, *args: operate(t, n, *args), name)
        for name, entry in OPERATORS.items()
    },
    **{
        function: functools.partial(lambda n, t, target, operand, /: operate_in_place(t, n, target, operand), name)
        for name in OPERATORS
        if (function := getattr(operator, f"__i{name}__", None))
    },
    abs: lambda t, value, /: operate(t, "abs", value),
    operator.getitem: objects.get_item,
    operator.setitem: objects.set_item,
    operator.call: lambda t, function, /, *args, **kwargs: t.call(function, *args, **kwargs),
    operator.itemgetter: _getter(objects.get_item),
    operator.attrgetter: _getter(_follow_attributes),
}

NUMERIC: dict[Any, Callable[..., Value]] = {
    int: _int,
    operator.index: _index,
    float: lambda t, value, /: as_type(t, value, FLOAT),
    sum: collecting.sum_,
    min: iteration.chooser("min"),
    max: iteration.chooser("max"),
    math.erf: _in_double("erf"),
    math.erfc: _in_double("erfc"),
    complex: _complex,
    primitives.complex_of: _complex_of,
    primitives.fma: _fma,
}
