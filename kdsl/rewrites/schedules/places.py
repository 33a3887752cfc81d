"""Where the code that is being built stands among a plan's loops, and what that says of the others."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import Access, loop_counted_by
from kdsl.rewrites.schedules.axes import Axis, Fusion, Split
from kdsl.rewrites.schedules.plans import Plan
from kdsl.rewrites.schedules.statements import Variable


class Element(NamedTuple):
    array: SSAValue
    indices: Values


class Storage(Protocol):
    def outside(self, value: SSAValue) -> SSAValue: ...

    def read(self, place: "Place", variable: Variable) -> SSAValue: ...

    def redirect(self, place: "Place", op: Access) -> Element | None:
        """Where a staged access goes."""


@dataclass(frozen=True)
class Place:
    """Each loop runs over just those values with which the loops inside it have work, so tails are in the bounds."""

    b: Builder
    plan: Plan
    storage: Storage
    counts: Mapping[Axis, SSAValue] = field(default_factory=dict)
    whole: frozenset[Split] = frozenset()
    """The splits whose tails are known not to lie here."""
    in_tail: bool = False

    def value(self, value: SSAValue, known: dict[SSAValue, SSAValue] | None = None) -> SSAValue:
        """The copy of a value of the source. What has to be computed for it is added to `known`."""
        known = {} if known is None else known
        if value not in known:
            location, known[value] = self.b.location, self._computed(value, known)
            self.b.location = location
        return known[value]

    def _computed(self, value: SSAValue, known: dict[SSAValue, SSAValue]) -> SSAValue:
        if value not in self.plan.nest.inside:
            return self.storage.outside(value)
        if variable := self.plan.nest.variables.get(value):
            return self.storage.read(self, variable)
        if loop := loop_counted_by(value):
            return self.b.add(self.value(loop.lb, known), self.counts[self.plan.sources[loop]])
        op = value.owner
        assert isinstance(op, Operation)
        if isinstance(op, kd.LoadOp) and (element := self.storage.redirect(self, op)):
            return self.b.load(*element)
        copier = Copier(self.b, {operand: self.value(operand, known) for operand in op.operands})
        copier.visit(op)
        return copier.get(value)

    def extent(self, axis: Axis) -> SSAValue:
        b, origin = self.b, self.plan.relations.origin(axis)
        if axis.length is not None:
            return b.constant(axis.length)
        if isinstance(origin, Split):
            return self._steps(self.extent(origin.whole), origin.factor)
        if isinstance(origin, Fusion):
            return b.mul(self.extent(origin.outer), self.extent(origin.inner))
        return b.trip_count(self.value(axis.loops[0].lb), self.value(axis.loops[0].ub))

    def _steps(self, room: SSAValue, size: int) -> SSAValue:
        """Rounded up, and right for a negative `room` too."""
        return self.b.add(self.b.op("floordivsi", self.b.sub(room, 1), size), 1)

    def _start(self, axis: Axis) -> SSAValue:
        """Its count, with the loops that have not been entered at zero."""
        if axis not in self.counts and isinstance(split := self.plan.relations.fate(axis), Split):
            return self.b.add(self.b.mul(self._start(split.outer), split.factor), self._start(split.inner))
        return self.counts.get(axis) or self.b.constant(0)

    def _room(self, split: Split) -> SSAValue:
        return self.b.sub(self.extent(split.whole), self._start(split.whole))

    def _open(self, axis: Axis) -> dict[Split, int]:
        """The splits whose tails may cut it short, each with the weight of its steps."""
        above = self.plan.relations.splits_above(axis)
        return {split: weight for split, weight in above if split.has_tail and split not in self.whole}

    def trips(self, axis: Axis) -> SSAValue:
        trips = self.extent(axis)
        limits = [self._steps(self._room(split), weight) for split, weight in self._open(axis).items()]
        for limit in limits[1:]:
            limits[0] = self.b.op("minsi", limits[0], limit)
        return self.b.op("minsi", limits[0], trips) if limits else trips

    def entered(self, axis: Axis, count: SSAValue) -> "Place":
        b, relations, counts = self.b, self.plan.relations, {**self.counts, axis: count}
        for each in reversed(relations):
            if isinstance(each, Split) and each.whole not in counts and {each.outer, each.inner} <= counts.keys():
                counts[each.whole] = b.add(b.mul(counts[each.outer], each.factor), counts[each.inner])
            elif isinstance(each, Fusion) and each.whole in counts and each.outer not in counts:
                width = self.extent(each.inner)
                counts[each.outer] = b.op("divui", counts[each.whole], width)
                counts[each.inner] = b.sub(counts[each.whole], b.mul(counts[each.outer], width))
        return replace(self, counts=counts)

    def has_work(self, before: "Place") -> SSAValue:
        """No bound keeps the parts of a fused loop out of the tails of their splits."""
        fusions = (each for each in self.plan.relations if isinstance(each, Fusion))
        new = (each for each in fusions if each.whole in self.counts and each.whole not in before.counts)
        splits = {split: None for each in new for part in (each.outer, each.inner) for split in self._open(part)}
        return self.b.all([self.b.op("sgt", self._room(split), 0) for split in splits])

    def tiles(self, fixed: Collection[Axis], entering: Axis) -> dict[Split, int]:
        """The splits of which only `fixed` loops are left once `entering` is entered, and how far those reach."""
        relations = self.plan.relations

        def reach(axis: Axis) -> int | None:
            fate, left = relations.fate(axis), [x for x in relations.leaves(axis) if x not in (*self.counts, entering)]
            if not left:
                return 0
            if isinstance(fate, Split):
                outer, inner = reach(fate.outer), reach(fate.inner)
                return None if outer is None or inner is None else outer * fate.factor + inner
            return axis.length - 1 if axis.length and all(leaf in fixed for leaf in left) else None

        begun = (each for axis in (*self.counts, entering) for each in relations.history(axis))
        splits = (each for each in begun if isinstance(each, Split) and each not in self.whole)
        return {split: far for split in splits if split.has_tail and (far := reach(split.whole))}

    def are_whole(self, tiles: Mapping[Split, int]) -> SSAValue:
        return self.b.all([self.b.op("sgt", self._room(split), far) for split, far in tiles.items()])

    def whole_trips(self, axis: Axis, tiles: Mapping[Split, int]) -> SSAValue | None:
        """How many of its first iterations have whole tiles. None if they are not the first."""
        b, weights, trips = self.b, self._open(axis), self.trips(axis)
        if not tiles.keys() <= weights.keys():
            return None
        for split, far in tiles.items():
            trips = b.op("minsi", self._steps(b.sub(self._room(split), far), weights[split]), trips)
        return b.op("maxsi", trips, 0)

    def knowing_whole(self, splits: Iterable[Split]) -> "Place":
        return replace(self, whole=self.whole.union(splits))

    def as_tail(self) -> "Place":
        return replace(self, in_tail=True)
