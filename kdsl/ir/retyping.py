"""Changes the width of values, along with all that must change with them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import CASTS, COMPARISONS, opcode_of
from kdsl.dialects.structure import AnyLoop, blocks_of, passed_on, replace, sources
from kdsl.dialects.types import ArrayType, dtype_of, element_of, is_float, lanes_of, scalar_type, with_lanes
from kdsl.frontend.conversions import cast
from kdsl.interface.dtypes import kind_of
from kdsl.rewrites.user.lifting import is_number, type_of

_RESIZES = frozenset({"extf", "truncf", "extsi", "extui", "trunci"})


def values_in(op: Operation, type: Attribute | None = None) -> list[SSAValue]:
    """All results and block arguments within `op`, or those of one type."""
    found = (
        value
        for inner in op.walk()
        for value in (*inner.results, *(argument for block in blocks_of(inner) for argument in block.args))
    )
    return [value for value in found if type is None or value.type == type]


def retype(values: SSAValue | Iterable[SSAValue], dtype: Any) -> None:
    """Compute the values in another width: a float as a float, or an integer as an integer.

    A value that loops or branches carry changes everywhere that they carry it, and so does the arithmetic that updates
    it. A temporary array changes with its loads and stores. All else keeps its type, and is converted where they meet.
    The old objects are no longer in the IR afterwards.
    """
    dtype = np.dtype(dtype)
    given = [values] if isinstance(values, SSAValue) else list(values)
    for value in given:
        type = value.type.scalar if isinstance(value.type, ArrayType) else value.type
        if not is_number(type) or kind_of(dtype) not in ("f" if is_float(type) else "iu"):
            raise ValueError(f"retype changes a width, and cannot make {dtype} of {value.type}")
    members = _members(given)
    slots = {slot: None for value in members for slot in _slots_of(value)}
    users = {(use.operation, use.index): None for value in members for use in value.uses}
    old = {(op, at): op.operands[at] for op, at in slots | users if not isinstance(op.operands[at].type, ArrayType)}
    # Found first, since the types of the makers tell which integers are unsigned.
    dtypes = {slot: type_of(value, slot[0]).dtype for slot, value in old.items()}
    for value in members:
        Rewriter.replace_value_with_new_type(value, _retyped(value.type, dtype))
    for (op, at), value in old.items():
        source, target = (dtype if is_new else dtypes[op, at] for is_new in (value in members, (op, at) in slots))
        b = Builder.before(op)
        if opcode_of(op) in _RESIZES and value in members:  # with no detour through the old width
            replace(op, [cast(b, op.operands[at], source, dtype_of(element_of(op.results[0].type)))])
        else:
            op.operands[at] = cast(b, op.operands[at], source, target)
        if (op, at) in slots and kd.DTYPE in op.attributes:
            del op.attributes[kd.DTYPE]


def _retyped(type: Attribute, dtype: np.dtype[Any]) -> Attribute:
    if isinstance(type, ArrayType):
        return ArrayType.of(dtype, type.rank, type.unit_axis)
    return with_lanes(scalar_type(dtype), lanes_of(type))


def _computes(op: object) -> bool:
    """Whether it is arithmetic whose result has the type of its operands."""
    return opcode_of(op) not in (None, *CASTS, *COMPARISONS) and not isinstance(op, kd.SHAPE_OPS)


def _is_temporary(value: SSAValue) -> bool:
    plain = kd.LoadOp | kd.StoreOp | kd.DimOp | kd.PrefetchOp | kd.FreeOp
    is_real = isinstance(value.type, ArrayType) and not value.type.is_complex
    return (
        is_real and isinstance(value.owner, kd.AllocOp) and all(isinstance(use.operation, plain) for use in value.uses)
    )


def _receivers(op: Operation, at: int) -> Iterable[SSAValue]:
    """To which a loop or a branch hands this operand."""
    owner = op if op.regions else op.parent_op()
    return (passed_on(op, at) or ()) if isinstance(owner, AnyLoop | scf.IfOp) else ()


def _members(given: Iterable[SSAValue]) -> dict[SSAValue, None]:
    """The values that change."""
    members: dict[SSAValue, None] = {}
    pending = list(given)
    while pending:
        if (value := pending.pop()) in members:
            continue
        if isinstance(value.type, ArrayType):
            if _is_temporary(value):
                loads = [use.operation.result for use in value.uses if isinstance(use.operation, kd.LoadOp)]
                members |= dict.fromkeys([value, *loads])
        elif inputs := sources(value):
            members[value] = None
            pending += [each for each in inputs if sources(each)]
            pending += [each for slot in _handing_to(value) for each in _receivers(*slot)]
            pending += [each for use in value.uses for each in _receivers(use.operation, use.index)]
            pending += _updates_of(value) if isinstance(value, BlockArgument) else ()
        elif _computes(value.owner):
            members[value] = None
    return members


def _handing_to(value: SSAValue) -> list[tuple[Operation, int]]:
    uses = (use for source in sources(value) for use in source.uses)
    return [(use.operation, use.index) for use in uses if value in _receivers(use.operation, use.index)]


def _updates_of(carried: SSAValue) -> set[SSAValue]:
    """The values on the way from a loop's argument to its next value."""

    def reached(start: Iterable[SSAValue], step: Any) -> set[SSAValue]:
        seen, pending = set[SSAValue](), list(start)
        while pending:
            if (value := pending.pop()) not in seen and value.type == carried.type:
                seen.add(value)
                pending += step(value)
        return seen

    def later(value: SSAValue) -> Iterator[SSAValue]:
        for use in value.uses:
            yield from use.operation.results if _computes(use.operation) else _receivers(use.operation, use.index)

    def earlier(value: SSAValue) -> Iterable[SSAValue]:
        return value.owner.operands if isinstance(value.owner, Operation) and _computes(value.owner) else sources(value)

    return reached([carried], later) & reached(sources(carried), earlier)


def _slots_of(value: SSAValue) -> Iterator[tuple[Operation, int]]:
    """The operands that must have the new type because `value` has."""
    if isinstance(value.type, ArrayType):
        yield from ((use.operation, 0) for use in value.uses if isinstance(use.operation, kd.StoreOp))
        return
    yield from _handing_to(value)
    if isinstance(op := value.owner, Operation) and _computes(op):
        yield from ((op, at) for at, operand in enumerate(op.operands) if operand.type == value.type)
    for use in value.uses:
        if opcode_of(use.operation) in COMPARISONS:
            yield from ((use.operation, at) for at in range(2))
