"""The reductions in some IR, as `explain()` tells of them."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, OpResult

from kdsl.analysis.reductions import SET, accumulating_values, reductions_of
from kdsl.dialects import array, kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import Loop, carried, inner_ops
from kdsl.dialects.types import array_type
from kdsl.language.errors import SourcePosition

_KINDS = {"add": "sum", "mul": "product", "min": "minimum", "max": "maximum", SET: "flag"}
_KINDS |= {name: f"`{sign}`" for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"))}
OWN_FUNCTION = "combination"


class Accumulator(NamedTuple):
    positions: tuple[SourcePosition, ...]  # of the op that adds to it
    kind: str
    type: Attribute
    target: str = ""


def _kind(combiner: str) -> str:
    return next(kind for start, kind in _KINDS.items() if combiner.startswith(start))


def accumulators_in(op: Operation) -> Iterator[Accumulator]:
    """Those of one loop or reduction."""
    if isinstance(op, array.ReduceOp):
        yield from (Accumulator(positions_of(op.location), OWN_FUNCTION, type) for type in op.result_types)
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
