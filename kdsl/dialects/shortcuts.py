"""Quicker equivalents of the few parts of xDSL in which a compilation spends much of its time.

They hold for the whole process, so none may change what xDSL does. They are written against the pinned release.
"""

import functools
from abc import ABCMeta
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from xdsl.dialects.builtin import IntegerType, LocationAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, core
from xdsl.irdl import IRDLOperation, OptAttributeDef, OptPropertyDef, VarIRConstruct, operations

_new, _item = object.__new__, tuple.__getitem__
_union = functools.lru_cache(1024)(type.__or__)
_UNKNOWN = UnknownLoc()
_attach_checked, _construct_by_name = Block._attach_op, operations.BaseAccessor.__get__


class _Nominal(type(Protocol)):  # type: ignore[misc]  # so that an op may still inherit from a protocol
    """`ABCMeta` without virtual subclasses, the search for which makes `isinstance` several times as slow."""

    __instancecheck__ = type.__instancecheck__

    def __or__(cls, other: Any) -> Any:
        """`isinstance(op, A | B)` makes its union each time."""
        return (_union if isinstance(other, type) else type.__or__)(cls, other)


def _make_nominal(kind: Any) -> None:
    if type(kind) is ABCMeta:
        kind.__class__ = _Nominal
    for subclass in kind.__subclasses__():
        _make_nominal(subclass)


def _initialise(
    op: Any,
    *,
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    properties: Mapping[str, Attribute] = {},
    attributes: Mapping[str, Attribute] = {},
    location: LocationAttr | None = None,
    successors: Sequence[Block] = (),
    regions: Sequence[Region] = (),
) -> None:
    op.set_operands(operands)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(result_types)])
    op.properties, op.attributes, op.regions = dict(properties), dict(attributes), ()
    op.location = _UNKNOWN if location is None else location
    if successors:
        op.successors = successors
    for region in regions:
        op.add_region(region)
    op.__post_init__()


def _set_operands(op: Any, new: Sequence[SSAValue]) -> None:
    operands: SSAValues = SSAValues(new)
    for index, use in enumerate(op._operand_uses):
        _item(op._operands, index).remove_use(use)
    uses = []
    for index, operand in enumerate(operands):
        use = _new(core._Operand)
        use._operation, use._index = op, index
        operand.add_use(use)
        uses.append(use)
    op._operands, op._operand_uses = operands, tuple(uses)


@functools.cache
def _defaults(kind: type[IRDLOperation]) -> list[tuple[str, str, Attribute]]:
    definition = kind.get_irdl_definition()
    groups: dict[str, Mapping[str, Any]] = {"properties": definition.properties, "attributes": definition.attributes}
    return [
        (group, name, field.default_value)
        for group, fields in groups.items()
        for name, field in fields.items()
        if not isinstance(field, OptPropertyDef | OptAttributeDef) and field.default_value is not None
    ]


def _fill_defaults(op: IRDLOperation) -> None:
    for group, name, value in _defaults(type(op)):
        getattr(op, group).setdefault(name, value)
    Operation.__post_init__(op)  # which an `ImplicitBuilder` replaces


def _attach(block: Block, op: Operation) -> None:
    if op.parent is not None or op.regions:
        return _attach_checked(block, op)
    op.parent = block


def _walk(region: Region, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
    """Like xDSL, it notes what follows before it yields, so that the op may be moved."""
    next_block = region._last_block if reverse else region._first_block
    while (block := next_block) is not None:
        next_block, following = (block._prev_block, block._last_op) if reverse else (block._next_block, block._first_op)
        while (op := following) is not None:
            following = op._prev_op if reverse else op._next_op
            if not region_first:
                yield op
            for inner in op.regions[::-1] if reverse else op.regions:
                yield from _walk(inner, reverse=reverse, region_first=region_first)
            if region_first:
                yield op


def _value_at(values: SSAValues, index: int | slice) -> Any:
    return SSAValues(_item(values, index)) if type(index) is slice else _item(values, index)


def _operand_at(operands: core.OpOperands, index: int | slice) -> Any:
    values = operands._op._operands
    return _item(values, index) if type(index) is int else values[index]


def _construct(accessor: operations.BaseAccessor, op: Operation, kind: type[Operation] | None = None) -> Any:
    if accessor.construct is VarIRConstruct.OPERAND:
        return accessor.index(op._operands)
    if accessor.construct is VarIRConstruct.RESULT:
        return accessor.index(op.results)
    return _construct_by_name(accessor, op, kind)


def install() -> None:
    for root in (core._IRNode, SSAValue, Attribute):
        _make_nominal(root)
    by_identity = {"__eq__": object.__eq__, "__hash__": object.__hash__}  # as xDSL defines them, but not in Python
    is_valid_name_hint: Any = functools.lru_cache(4096)(vars(core.IRWithName)["is_valid_name_hint"].__func__)
    replacements: dict[type, Mapping[str, object]] = {
        core._IRNode: by_identity,
        core.Use: by_identity,
        SSAValue: by_identity,
        IRDLOperation: {**by_identity, "__post_init__": _fill_defaults},
        Operation: {"__init__": _initialise, "set_operands": _set_operands},
        Block: {"_attach_op": _attach},
        Region: {"walk": _walk},
        SSAValues: {"__getitem__": _value_at},
        core.OpOperands: {"__getitem__": _operand_at},
        operations.BaseAccessor: {"__get__": _construct},
        IntegerType: {"__hash__": lambda type: type.width.data},
        core.IRWithName: {"is_valid_name_hint": classmethod(is_valid_name_hint)},
    }
    for kind, members in replacements.items():
        for name, member in members.items():
            setattr(kind, name, member)
