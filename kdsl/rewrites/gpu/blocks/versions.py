"""Most tiles are not cut short, and deserve a copy of the code in which no slot is tested."""

import math
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import AnyLoop
from kdsl.rewrites.gpu.blocks.plans import Plan


def whole_tiles(plan: Plan, ops: Sequence[Operation]) -> tuple[int, dict[SSAValue, int]]:
    """From where on `ops` get that copy, and the extents that it assumes. No loop of the whole block is in it."""
    best: tuple[int, list[tuple[SSAValue, int]]] = len(ops), []
    found: list[tuple[SSAValue, int]] = []
    for at, op in reversed(list(enumerate(ops))):
        if op in plan.body.around and isinstance(op, AnyLoop):
            break
        found = [(value, bound) for value, bound in (*_ragged(plan, op), *found) if value.owner is not op]
        best = (at, found) if len(found) > len(best[1]) else best
    return best[0], dict(best[1])


def _ragged(plan: Plan, op: Operation) -> Iterator[tuple[SSAValue, int]]:
    group = plan.body.groups.get(op)
    if group is None or not plan.has_registers(group):
        return
    if any(1 < plan.slots(each) < math.inf for each in group.family()):
        for loop, bound in (pair for each in group.family() for pair in each.bounds.items()):
            if bound and integer_of(loop.lb) == 0 and integer_of(loop.ub) is None and loop.ub not in group.inside:
                yield loop.ub, bound
