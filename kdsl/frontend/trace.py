"""Traces a function for one signature."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, SSAValue

from kdsl.dialects.functions import PYTHON, STRICT, Parameter, declare, function_of
from kdsl.dialects.locations import location_of
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import scalar_type, text_attr
from kdsl.frontend import calls
from kdsl.frontend.context import Observer, PathEnds, Trace
from kdsl.frontend.conversions import convert
from kdsl.frontend.elements import in_ir, origin_of
from kdsl.frontend.memory_order import orders_to_check
from kdsl.frontend.values import (
    INT,
    Array,
    Scalar,
    Symbolic,
    Value,
    class_of,
    describe,
    is_known,
    number_type,
    part_type,
    required_type,
)
from kdsl.interface.names import identifier
from kdsl.interface.program import Read
from kdsl.interface.signature import (
    Argument,
    ArrayResult,
    ArraySpec,
    Constant,
    Record,
    ScalarSpec,
    Shell,
    Signature,
    Spec,
    take_apart,
)
from kdsl.interface.spelling import spell
from kdsl.language.errors import CompileError, RewriteError, SourcePosition
from kdsl.language.sources import signature_of


@dataclass(frozen=True)
class Traced:
    module: ModuleOp
    result: Spec
    captured: tuple[Any, ...]
    reads: tuple[Read, ...]
    exceptions: dict[str, type[BaseException]]
    warned: bool


def trace_kernel(
    function: FunctionType,
    signature: Signature,
    spec_of: Callable[[Any, str], ArraySpec],
    *,
    checks: bool,
    observer: Observer | None = None,
    keeps_integers: bool = False,
    orders: frozenset[int] = frozenset(),
) -> Traced:
    """`spec_of` gives the type of an array that the function captures, from the array and its name."""
    t, code = Trace(calls.call, spec_of, checks=checks), function.__code__
    t.observer, t.keeps_integers, t.orders.to_check = observer, keeps_integers, orders
    start = (SourcePosition(code.co_filename, code.co_firstlineno, 1),)
    parameters: list[Parameter] = []
    names = signature_of(function).parameters
    named = list(zip(names, signature, strict=True))
    # All declared parameters come first: a compile-time argument may hold arrays, which are captured.
    arguments = iter([_parameter(t, name, spec, parameters) for pair in named for name, spec in _named_leaves(*pair)])
    variables = {name: _argument(t, name, spec, arguments) for name, spec in named}
    t.outside.watch(function, "__code__")
    results: list[tuple[SSAValue, np.dtype[Any]]] = []
    with _reporting(t, start):
        try:
            result = _result(t, calls.inline_function(t, function, variables), results, [])
        except PathEnds:
            result, results = Constant(None), []
    if not orders and (orders := orders_to_check(t)):
        options: dict[str, Any] = {"checks": checks, "observer": observer, "keeps_integers": keeps_integers}
        return trace_kernel(function, signature, spec_of, orders=orders, **options)
    t.b.create(func.ReturnOp, [value for value, _ in results])
    parameters += [Parameter(name, spec_of(array, name).dtype) for name, array in t.captured.items()]
    kernel = function_of(identifier(function.__name__.strip("<>")), t.body, location_of(start))
    if t.strict:
        kernel.attributes[STRICT] = UnitAttr()
    declare(kernel, parameters, [dtype for _, dtype in results])
    kernel.attributes[PYTHON] = text_attr(spell(signature_of(function), signature, result))
    warned = t.wrapping.warn()
    return Traced(ModuleOp([kernel]), result, tuple(t.captured.values()), t.outside.reads, t.exceptions, warned)


def trace_scalar_function(function: Callable[..., Any], types: Sequence[ScalarSpec]) -> Block:
    """The body of a library function from numbers to one number."""
    t = Trace(calls.call)
    result = t.call(function, *(Scalar(t.parameter(scalar_type(type.dtype), ""), type) for type in types))
    t.b.create(func.ReturnOp, [convert(t, result, types[0].dtype)])
    return t.body


@contextmanager
def _reporting(t: Trace, start: tuple[SourcePosition, ...]) -> Iterator[None]:
    try:
        yield
    except RewriteError:
        raise
    except CompileError as error:
        raise CompileError(error.message, error.positions or t.positions or start) from None
    except RecursionError:
        raise CompileError("This code nests too deeply. Split it into simpler steps.", t.positions[-1:]) from None


def _named_leaves(name: str, spec: Spec) -> Iterator[tuple[str, ArraySpec | ScalarSpec]]:
    if isinstance(spec, Record):
        keys = spec.shell.keys or getattr(spec.shell.kind, "_fields", None) or range(len(spec.fields))
        for key, field in zip(keys, spec.fields, strict=True):
            yield from _named_leaves(f"{name}.{key}", field)
    elif isinstance(spec, ArraySpec | ScalarSpec):
        yield name, spec


def _parameter(t: Trace, name: str, spec: ArraySpec | ScalarSpec, parameters: list[Parameter]) -> Array | Scalar:
    parameters.append(Parameter(name, spec.dtype))
    if isinstance(spec, ArraySpec):
        return t.array_parameter(spec, name)
    return Scalar(t.parameter(scalar_type(spec.dtype), name), spec)


def _argument(t: Trace, name: str, spec: Spec, arguments: Iterator[Array | Scalar]) -> Value:
    if isinstance(spec, Record):
        fields = [_argument(t, name, field, arguments) for field in spec.fields]
        if issubclass(spec.shell.kind, complex | np.complexfloating):
            return Scalar.of([part.value for part in fields], required_type(spec.shell.kind()))
        return spec.shell.fill(fields)
    return t.outside.adopt(spec.value, name) if isinstance(spec, Constant) else next(arguments)


def _result(t: Trace, value: Value, results: list[tuple[SSAValue, np.dtype[Any]]], arrays: list[Array]) -> Spec:
    if isinstance(value, Scalar):
        results += [(part, part_type(value.type).dtype) for part in value.parts]
        halves = (part_type(value.type),) * 2
        return value.type if value.imag is None else Record(Shell(class_of(value), ("real", "imag")), halves)
    if isinstance(value, Array):
        origin = origin_of(t, value)
        if (known := integer_of(origin)) is not None and known >= 0 and known % 2 == 0:
            return Argument(known // 2)
        results += [(in_ir(t, value), value.dtype), (origin, INT.dtype)]
        same_as = next((number for number, earlier in enumerate(arrays) if earlier is value), None)
        arrays.append(value)
        return ArrayResult(value.dtype, value.ndim, value.writable is False, same_as)
    if not isinstance(value, Symbolic) and (parts := take_apart(value)):
        return Record(parts[0], tuple(_result(t, field, results, arrays) for field in parts[1]))
    if number_type(value) or (is_known(value) and not isinstance(value, list | set | dict)):
        return Constant(value)
    raise CompileError(f"A kernel cannot return {describe(value)}. Return a tuple.")
