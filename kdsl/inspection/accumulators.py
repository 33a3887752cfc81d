"""The reductions in some IR, as `explain()` tells of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, OpResult

from kdsl.analysis.reductions import SET, accumulating_values, reductions_of
from kdsl.dialects import array, kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import Loop, carried, inner_ops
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
    for update in inner_ops(op):
        if isinstance(update, kd.UpdateOp) and (name := update.array.name_hint):
            kind, type = _kind(update.combiner.data), array_type(update.array).element
            yield Accumulator(positions_of(update.location), kind, type, f"the elements of `{name}`")


def describe_reductions(
    traced: ModuleOp, loops: ModuleOp, scheduled: Sequence[Accumulator]
) -> Iterator[tuple[Positions, str]]:
    """Each once, though most show at several levels."""
    written = [each for module in (traced, loops) for op in module.walk() for each in accumulators_in(op)]
    found = [each for each in (*written, *scheduled) if each.kind != _OWN_FUNCTION]
    known = {each.positions[:depth] for each in found for depth in range(len(each.positions) + 1)}
    found += [each for each in written if each.positions not in known]
    unsigned = {  # which integer types do not say
        (positions_of(op.location), op.results[0].type): name
        for op in traced.walk()
        if kd.DTYPE in op.attributes and (name := text_of(op.attributes[kd.DTYPE])).startswith("uint")
    }
    told = set()
    for positions, kind, type, target in found:
        dtype = unsigned.get((positions, type)) or dtype_of(type).name
        if (positions, kind, dtype) not in told:
            told.add((positions, kind, dtype))
            yield positions, f"reduction: {kind}{target and f' into {target}'}, accumulated in {dtype}"
