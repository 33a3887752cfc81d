"""A call of a `@kdsl.primitive`, which becomes one op around what the helper does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import DenseArrayBase, StringAttr, i64
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Nesting, Values
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.regions import ORIGINS, PrimitiveOp
from kdsl.dialects.types import text_attr
from kdsl.frontend.context import PathEnds, Trace
from kdsl.frontend.conversions import as_type
from kdsl.frontend.elements import in_ir, origin_of
from kdsl.frontend.values import Array, Scalar, Symbolic, Value, describe, is_known, name_of, number_type
from kdsl.interface.signature import NEW_ARRAY, take_apart
from kdsl.language.errors import CompileError

_LABELS = WeakKeyDictionary[FunctionType, StringAttr]()


def label_of(primitive: FunctionType) -> StringAttr:
    """One object for each, which clones of an op share, so that `is` tells apart primitives of one name."""
    return _LABELS.setdefault(primitive, text_attr(primitive.__name__))


def call_primitive(t: Trace, primitive: FunctionType, arguments: Sequence[Value], run: Callable[[], Value]) -> Value:
    """The body takes the arguments from around it, so all that is known of them stays known."""
    leaves = [_operand(t, leaf) for leaf in leaves_of(tuple(arguments))]
    operands = [value for leaf in leaves if leaf for value in leaf[1]]
    result: Value = PathEnds

    def fill(_: Values) -> Values:
        nonlocal result
        try:
            result = _mapped(t, run(), lambda leaf: _yieldable(t, primitive.__name__, leaf))
        except PathEnds:
            return ()
        return [value for leaf in leaves_of(result) for value in _values_of(leaf)]

    positions = t.positions
    with t.on_new_path():
        body = t.b.block((), Nesting.BRANCH, kd.YieldOp, fill)
    t.move_to(positions)
    assert body.last_op is not None
    dtypes = " ".join(leaf[0] for leaf in leaves if leaf)
    op = t.b.create(PrimitiveOp, operands, body.last_op.operand_types, [body], label=label_of(primitive), dtypes=dtypes)
    if result is PathEnds:
        raise PathEnds
    outputs = iter(op.results)
    result = _mapped(t, result, lambda leaf: _taken_from(outputs, leaf))
    origins = [leaf.origin for leaf in leaves_of(result) if isinstance(leaf, Array)]
    if positions_of_origins := [output.index for output in op.results if output in origins]:
        op.attributes[ORIGINS] = DenseArrayBase.from_list(i64, positions_of_origins)
    return result


def leaves_of(value: Value) -> Iterator[Value]:
    parts = None if isinstance(value, Symbolic) else take_apart(value)
    if parts or type(value) is list:
        for item in parts[1] if parts else value:
            yield from leaves_of(item)
    else:
        yield value


def _mapped(t: Trace, value: Value, function: Callable[[Value], Value]) -> Value:
    if is_known(value):
        return value
    t.freeze(value)  # its copy would not see a change
    if type(value) is list:
        return [_mapped(t, item, function) for item in value]
    if not isinstance(value, Symbolic) and (parts := take_apart(value)):
        return parts[0].fill([_mapped(t, field, function) for field in parts[1]])
    return function(value)


def _operand(t: Trace, leaf: Value) -> tuple[str, list[SSAValue]] | None:
    if isinstance(leaf, Array):
        return "array", [in_ir(t, leaf)]
    if (type := number_type(leaf)) is None or (isinstance(leaf, int) and not -(2**63) <= leaf < 2**63):
        return None
    return name_of(type), as_type(t, leaf, type).parts


def _yieldable(t: Trace, name: str, leaf: Value) -> Scalar | Array:
    if isinstance(leaf, Array):
        return Array(in_ir(t, leaf), origin_of(t, leaf), None, leaf.writable)
    if not isinstance(leaf, Scalar):
        raise CompileError(f"The primitive `{name}` can return numbers, arrays and records, but not {describe(leaf)}.")
    return leaf


def _varying_fields(array: Array) -> dict[str, Any]:
    origin = {} if integer_of(array.origin) == 2 * NEW_ARRAY else {"origin": array.origin}
    return {"base": array.base} | origin | ({} if isinstance(array.writable, bool) else {"writable": array.writable})


def _values_of(leaf: Value) -> list[SSAValue]:
    if isinstance(leaf, Array):
        return list(_varying_fields(leaf).values())
    return leaf.parts if isinstance(leaf, Scalar) else []


def _taken_from(outputs: Iterator[SSAValue], leaf: Scalar | Array) -> Scalar | Array:
    if isinstance(leaf, Scalar):
        return Scalar.of([next(outputs) for _ in leaf.parts], leaf.type)
    fields: dict[str, Any] = {name: next(outputs) for name in _varying_fields(leaf)}
    return replace(leaf, **fields)
