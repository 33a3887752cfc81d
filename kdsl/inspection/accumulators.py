"""The reductions in some IR, as `explain()` tells of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, OpResult

from kdsl.analysis.nests import Sources
from kdsl.analysis.reductions import SET, accumulating_values, element_update, reductions_of
from kdsl.dialects import array, kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import AnyLoop, Loop, carried, enclosing, inner_ops
from kdsl.dialects.types import array_type, dtype_of, text_of
from kdsl.language.errors import SourcePosition

type Positions = tuple[SourcePosition, ...]
_KINDS = {"add": "sum", "mul": "product", "min": "minimum", "max": "maximum", SET: "flag"}
_KINDS |= {name: f"`{sign}`" for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"))}
_OWN_FUNCTION = "combination"


class Accumulator(NamedTuple):
    positions: Positions  # of the op that adds to it
    kind: str
    type: Attribute
    target: str = ""


def _kind(combiner: str) -> str:
    return next(kind for start, kind in _KINDS.items() if combiner.startswith(start))


def accumulators_in(op: Operation) -> Iterator[Accumulator]:
    """Those of one loop or reduction."""
    if isinstance(op, array.ReduceOp):
        yield from (Accumulator(positions_of(op.location), _OWN_FUNCTION, type) for type in op.result_types)
    if not isinstance(op, Loop):
        return
    for position, (value, reduction) in enumerate(zip(carried(op), reductions_of(op), strict=True)):
        steps = [each.op for each in accumulating_values(op, position) if isinstance(each, OpResult)]
        if reduction and steps:
            step = next((each for each in steps if not each.regions), steps[0])
            name = "" if kd.INDEPENDENT in op.attributes else value.name_hint
            yield Accumulator(positions_of(step.location), _kind(reduction.combiner), value.type, name and f"`{name}`")
    for write in inner_ops(op):
        if isinstance(write, kd.Write) and (name := write.array.name_hint) and (combiner := _combiner(write, op)):
            type = array_type(write.array).scalar
            yield Accumulator(positions_of(write.location), _kind(combiner), type, f"the elements of `{name}`")


def _combiner(write: kd.Write, loop: Loop) -> str | None:
    """If iterations update one element, as in `out[i] += x[i, k]` for each `k`."""
    if isinstance(write, kd.UpdateOp):
        return write.combiner.data
    is_own = next(outer for outer in enclosing(write) if isinstance(outer, AnyLoop)) is loop
    update = element_update(write) if is_own and isinstance(write, kd.StoreOp) else None
    return update.reduction.combiner if update and Sources()(*write.indices).isdisjoint(loop.body.block.args) else None


def describe_reductions(
    traced: ModuleOp, loops: ModuleOp, scheduled: Sequence[Accumulator]
) -> Iterator[tuple[Positions, str]]:
    """Each once, though most show at several levels."""
    written = [each for module in (traced, loops) for op in module.walk() for each in accumulators_in(op)]
    found = [each for each in (*written, *scheduled) if each.kind != _OWN_FUNCTION]
    known = {each.positions[:depth] for each in found for depth in range(len(each.positions) + 1)}
    found += [each for each in written if each.positions not in known]
    unsigned = {(positions_of(op.location), type): name for op in traced.walk() for type, name in _unsigned_in(op)}
    told: set[object] = set()
    for positions, kind, type, target in found:
        dtype = unsigned.get((positions, type)) or dtype_of(type).name
        # An element's store and the op that adds to it have other columns.
        keys = {(positions, kind, dtype), (tuple(position[:2] for position in positions), kind, dtype)}
        if told.isdisjoint(keys):
            told.update(keys if target else [(positions, kind, dtype)])
            yield positions, f"reduction: {kind}{target and f' into {target}'}, accumulated in {dtype}"


def _unsigned_in(op: Operation) -> Iterator[tuple[Attribute, str]]:
    """The dtype that it computes or stores, where its signless type would pass for another."""
    if isinstance(op, kd.Write) and (type := array_type(op.array)).dtype.kind == "u":
        yield type.scalar, type.dtype.name
    elif kd.DTYPE in op.attributes and (name := text_of(op.attributes[kd.DTYPE])).startswith("uint"):
        yield op.results[0].type, name
