"""The arrays that a plan needs: for variables whose loops were pulled apart, and for what it stages.

A buffer has one axis for each loop that tells its elements apart, in the order of the loops. So it is exactly as large
as what is used, and is packed in the order of its use, whatever the indices are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import Access, counter
from kdsl.language.errors import ScheduleError
from kdsl.rewrites.schedules.axes import Axis
from kdsl.rewrites.schedules.plans import Node, Path, Plan
from kdsl.rewrites.schedules.statements import Statement, Variable

_MOST_FIXED = 1 << 20  # elements


@dataclass(frozen=True, eq=False)
class Buffer:
    home: Node  # each of whose iterations has its own
    axes: Path

    def is_fixed(self, axis: Axis) -> bool:
        """Whether it has room for the whole length of that loop, however few iterations there turn out to be."""
        return axis.length is not None and math.prod(each.length or 1 for each in self.axes) <= _MOST_FIXED


@dataclass(frozen=True, eq=False)
class Footprint(Buffer):
    """What some accesses with the same indices touch in one iteration of `home`."""

    indices: Sequence[SSAValue]
    accesses: dict[Access, Statement]

    @property
    def first(self) -> Access:
        return next(iter(self.accesses))

    @property
    def is_written(self) -> bool:
        return any(isinstance(op, kd.Write) for op in self.accesses)

    def is_overwritten(self, plan: Plan) -> bool:
        """Whether no old element is needed."""
        covered = {*self.home.path, *self.axes}
        return all(
            isinstance(op, kd.StoreOp) and op in statement.ops and covered.issuperset(plan.paths[statement])
            for op, statement in self.accesses.items()
        )


def expansions(plan: Plan) -> dict[Variable, Buffer]:
    """The variables of which several values are needed at one time."""
    found = {}
    for variable in dict.fromkeys(plan.nest.variables.values()):
        users = [each for each in plan.nest.statements if variable in each.reads or variable in each.assigns]
        home, own = plan.around(users), plan.leaves_of(variable.loops)
        if axes := tuple(axis for axis in plan.paths[users[0]][len(home.path) :] if axis in own):
            found[variable] = Buffer(home, axes)
    return found


def accesses_below(node: Node) -> dict[Access, Statement]:
    return {op: each for each in node.statements for op in each.walk() if isinstance(op, Access)}


def staged(plan: Plan) -> list[Footprint]:
    return [
        footprint
        for node in plan.tree.inner()
        for array, at in plan.stagings
        if at is node.axis
        for footprint in _footprints(plan, node, array, unchecked=False)
    ]


def prefetched(plan: Plan) -> list[tuple[Footprint, int]]:
    """Each with its distance. A prefetch cannot fail, so it takes an index as it is before its check."""
    return [
        (footprint, distance)
        for node in plan.tree.inner()
        for array, at, distance in plan.prefetchings
        if at is node.axis
        for footprint in _footprints(plan, node, array, unchecked=True)
    ]


def _footprints(plan: Plan, node: Node, array: SSAValue, *, unchecked: bool) -> Iterator[Footprint]:
    groups: dict[tuple[SSAValue, ...], dict[Access, Statement]] = {}
    for op, statement in accesses_below(node).items():
        if op.array is array:
            raw = (x.owner.index if unchecked and isinstance(x.owner, kd.IndexOp) else x for x in op.indices)
            groups.setdefault(tuple(raw), {})[op] = statement
    for indices, accesses in groups.items():
        op, statement = next(iter(accesses.items()))
        if not _is_at_hand(plan, node, array) or (axes := _axes(plan, node, statement, indices)) is None:
            raise ScheduleError(
                f"At the top of `{node.axis.name}`, it is not known which elements of `{array.name_hint}` this uses. "
                "Its indices must follow from the loops' counters and from arrays that the nest does not write, and "
                "must need no check there.",
                positions_of(op.location),
            )
        yield Footprint(node, axes, indices, accesses)


def _is_at_hand(plan: Plan, node: Node, array: SSAValue) -> bool:
    if variable := plan.nest.variables.get(array):
        return not any(variable in each.assigns for each in node.statements)
    loops = plan.nest.loops_behind([array], early=True)
    return loops is not None and plan.leaves_of(loops) <= set(node.path)


def _axes(plan: Plan, node: Node, statement: Statement, values: Sequence[SSAValue]) -> Path | None:
    if (loops := plan.nest.loops_behind(values, early=True)) is None:
        return None
    leaves = plan.leaves_of(loops)
    axes = tuple(axis for axis in plan.paths[statement][len(node.path) :] if axis in leaves)
    fused_in = [counter(loop) for axis in axes for loop in axis.loops if loop not in loops]
    return _axes(plan, node, statement, [*values, *fused_in]) if fused_in else axes
