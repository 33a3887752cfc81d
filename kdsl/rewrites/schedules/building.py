"""Builds the loops of a plan."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, counter
from kdsl.dialects.types import ArrayType, array_type, dtype_of
from kdsl.rewrites.schedules.axes import Axis, Split
from kdsl.rewrites.schedules.buffers import Buffer, Footprint
from kdsl.rewrites.schedules.kinds import Kind, Kinds
from kdsl.rewrites.schedules.legality import Judge
from kdsl.rewrites.schedules.places import Element, Place
from kdsl.rewrites.schedules.plans import Node, Path
from kdsl.rewrites.schedules.statements import Statement, Variable, inputs_of

_LINE_BYTES = 64
_MOST_UNROLLED_PREFETCHES = 8
type _Body = Callable[[Place, Place], object]
"""Takes the places before and after entering the loop."""


class Source(Copier):
    """Copies the source's ops, with the nests that have plans built anew, and staged accesses going to their copies."""

    def __init__(
        self,
        builder: Builder,
        judges: Mapping[Operation, Judge],
        *,
        on_gpu: bool,
        redirect: Callable[[Access], Element | None] = lambda _: None,
    ) -> None:
        super().__init__(builder)
        self.judges, self.on_gpu, self.redirect = judges, on_gpu, redirect

    def copy(self, op: Operation) -> Values:
        if op in self.judges:
            return _NestBuilder(self, self.judges[op]).build()
        if isinstance(op, kd.LoadOp) and (element := self.redirect(op)):
            return [self.b.load(*element)]
        if isinstance(op, kd.StoreOp) and (element := self.redirect(op)):
            self.b.store(self.get(op.value), *element)
            return ()
        return super().copy(op)


class _NestBuilder:
    def __init__(self, outer: Source, judge: Judge) -> None:
        self._b, self._outer, self._judge, self._plan = outer.b, outer, judge, judge.plan
        self._kinds = Kinds(judge, on_gpu=outer.on_gpu)
        self._scalars: dict[Variable, SSAValue] = {}
        self._arrays: dict[Buffer, SSAValue] = {}  # of those that are in use, from the outside in

    def build(self) -> Values:
        place = Place(self._b, self._plan, self)
        self._inside(self._plan.tree, place, place)
        return [self._scalars[self._plan.nest.variables[result]] for result in self._plan.nest.root.results]

    def _element(self, place: Place, buffer: Buffer) -> Element:
        return Element(self._arrays[buffer], [place.counts[axis] for axis in buffer.axes])

    def outside(self, value: SSAValue) -> SSAValue:
        return self._outer.get(value)

    def read(self, place: Place, variable: Variable) -> SSAValue:
        buffer = self._judge.expansions.get(variable)
        return self._b.load(*self._element(place, buffer)) if buffer else self._scalars[variable]

    def redirect(self, place: Place, op: Access) -> Element | None:
        copies = (each for each in reversed(self._arrays) if isinstance(each, Footprint) and op in each.accesses)
        copy = next((each for each in copies if place.counts.keys() >= set(each.axes)), None)
        return self._element(place, copy) if copy else self._outer.redirect(op)

    def _located(self, place: Place, op: Access, indices: Sequence[SSAValue]) -> Element:
        return self.redirect(place, op) or Element(place.value(op.array), list(map(place.value, indices)))

    def _statement(self, statement: Statement, place: Place) -> None:
        outer = self._outer
        source = Source(self._b, outer.judges, on_gpu=outer.on_gpu, redirect=functools.partial(self.redirect, place))
        for op in statement.ops:
            for value in inputs_of(op):  # no earlier, since a load may rely on a check before it
                place.value(value, source.values)
            source.visit(op)
        for variable, value in [(each, place.value(new, source.values)) for each, new in statement.assigns.items()]:
            if buffer := self._judge.expansions.get(variable):
                self._b.store(value, *self._element(place, buffer))
            else:
                self._scalars[variable] = value

    def _inside(self, node: Node, before: Place, place: Place) -> None:
        """One iteration."""
        judge, arrays = self._judge, dict(self._arrays)
        for variable, buffer in judge.expansions.items():
            if buffer.home is node:
                self._arrays[buffer] = self._allocate(place, buffer, variable.value.type, variable.value.name_hint)
        for footprint, distance in judge.prefetched:
            if footprint.home is node:
                self._prefetch(before, place.counts[node.axis], footprint, distance)
        copies = [each for each in judge.staged if each.home is node]
        for copy in copies:
            array = copy.first.array
            made = self._allocate(place, copy, array_type(array).scalar, array.name_hint and f"{array.name_hint}_copy")
            if not copy.is_overwritten(self._plan):
                self._transfer(place, copy, made, inwards=True)
            self._arrays[copy] = made
        for child in node.children:
            self._node(child, place) if isinstance(child, Node) else self._statement(child, place)
        for copy in reversed(copies):
            made = self._arrays.pop(copy)
            if copy.is_written:
                self._transfer(place, copy, made, inwards=False)
        self._arrays = arrays

    def _allocate(self, place: Place, buffer: Buffer, scalar: Attribute, name: str | None) -> SSAValue:
        b, rank = self._b, len(buffer.axes)
        shape = [
            place.extent(axis) if buffer.is_fixed(axis) else b.op("maxsi", place.trips(axis), 0) for axis in buffer.axes
        ]
        op = b.create(kd.AllocOp, shape, [ArrayType.of(dtype_of(scalar), rank, rank - 1 if rank else None)])
        op.result.name_hint = name or ""
        return op.result

    def _node(self, node: Node, place: Place) -> None:
        assigned = {variable for each in node.statements for variable in each.assigns}
        carried = [variable for variable in self._scalars if variable in assigned]
        body = functools.partial(self._inside, node)
        self._loop(place, node.axis, self._kinds.of(node), self._kinds.fixed_in(node), carried, body)

    def _loop(
        self, place: Place, axis: Axis, kind: Kind, fixed: Sequence[Axis], carried: Sequence[Variable], body: _Body
    ) -> None:
        """Whole tiles get code of their own, in which the `fixed` loops have their full lengths."""
        b, tiles = self._b, {} if place.in_tail else place.tiles(fixed, axis)

        def guarded(before: Place, inside: Place) -> None:
            self._branch(inside.has_work(before), carried, lambda: body(before, inside), lambda: None)

        def run(first: SSAValue, last: SSAValue, before: Place, kind: Kind, each: _Body) -> None:
            self._counted(before, axis, kind, (first, last), carried, lambda at: each(before, before.entered(axis, at)))

        def tested(before: Place, inside: Place) -> None:
            self._branch(
                inside.are_whole(tiles),
                carried,
                lambda: guarded(before.knowing_whole(tiles), inside.knowing_whole(tiles)),
                lambda: guarded(before.as_tail(), inside.as_tail()),
            )

        def masked(before: Place, inside: Place) -> None:
            self._branch(b.op("slt", inside.counts[axis], trips), carried, lambda: each(before, inside), lambda: None)

        each, trips = tested if tiles else guarded, place.trips(axis)
        if axis.length and integer_of(trips) is None and self._kinds.keeps_length(axis, kind):
            run(b.constant(0), b.constant(axis.length), place, kind, masked)
        elif tiles and not self._kinds.is_one_piece(kind) and (count := place.whole_trips(axis, tiles)) is not None:
            run(b.constant(0), count, place.knowing_whole(tiles), kind, guarded)
            run(count, trips, place.as_tail(), Kind(), guarded)
        else:
            run(b.constant(0), trips, place, kind, each)

    def _with(self, carried: Sequence[Variable], values: Values, action: Callable[[], object]) -> Values:
        """What `action` makes of the values. The variables that it introduces end with it."""
        outer, self._scalars = self._scalars, self._scalars | dict(zip(carried, values, strict=True))
        action()
        results, self._scalars = self._current(carried), outer
        return results

    def _current(self, carried: Sequence[Variable]) -> Values:
        return [self._scalars[variable] for variable in carried]

    def _branch(self, condition: SSAValue, carried: Sequence[Variable], *arms: Callable[[], object]) -> None:
        builds = (functools.partial(self._with, carried, self._current(carried), arm) for arm in arms)
        self._scalars.update(zip(carried, self._b.if_(condition, *builds), strict=True))

    def _counted(
        self,
        place: Place,
        axis: Axis,
        kind: Kind,
        counts: Values,
        carried: Sequence[Variable],
        body: Callable[[SSAValue], object],
    ) -> None:
        b, source = self._b, axis.loops[0]
        offset = place.value(source.lb) if axis is self._plan.sources[source] else b.constant(0)
        lower, upper = (b.add(offset, count) for count in counts)
        if axis is self._plan.sources[source]:  # as analyses of the loop's bounds know them
            upper = place.value(source.ub)
        b.location = source.location

        def iteration(index: SSAValue, values: Values) -> Values:
            for variable, value in zip(carried, values, strict=True):
                value.name_hint = variable.value.name_hint
            return self._with(carried, values, lambda: body(b.sub(index, offset)))

        results = b.loop(lower, upper, self._current(carried), iteration, parallel=kind.is_parallel, name=axis.name)
        b.last.attributes.update(kind.attributes)
        if axis.length is not None and integer_of(upper) is None:  # a tail, which is not worth the code
            b.last.attributes.pop(kd.UNROLLED, None)
        self._scalars.update(zip(carried, results, strict=True))

    def _transfer(self, place: Place, copy: Footprint, made: SSAValue, *, inwards: bool) -> None:
        b, op, is_safe = self._b, copy.first, self._plan.nest.is_safe(copy.first)

        def move(place: Place) -> Values:
            b.location = op.location
            own, copied = self._located(place, op, op.indices), Element(made, [place.counts[x] for x in copy.axes])
            source, target = (own, copied) if inwards else (copied, own)
            b.store(b.load(*source), *target)
            return ()

        def sweep(place: Place, axes: Path) -> None:
            if axes:
                kind, fixed = self._kinds.of_transfer(copy, axes[0]), self._kinds.fixed_among(axes[1:])
                return self._loop(place, axes[0], kind, fixed, (), lambda _, inside: sweep(inside, axes[1:]))
            # The access itself may stand under a condition, or in a loop that is empty.
            shape = [] if is_safe else b.shape(place.value(op.array))
            tests = [b.op("ult", place.value(index), size) for index, size in zip(op.indices, shape, strict=False)]
            b.if_(b.all(tests), lambda: move(place))

        sweep(place, copy.axes)

    def _prefetch(self, before: Place, count: SSAValue, footprint: Footprint, distance: int) -> None:
        b, at, op = self._b, footprint.home.axis, footprint.first
        count = b.add(count, distance)
        counters = (counter(loop) for axis in footprint.axes for loop in axis.loops)
        if self._plan.nest.loads_behind([*footprint.indices, *counters], through_bounds=True):  # keep them in range
            before = replace(before, whole=frozenset[Split]())
            count = b.op("minsi", count, b.sub(before.trips(at), 1))

        def sweep(before: Place, place: Place, axes: Path) -> Values:
            def run() -> Values:
                if not axes:
                    b.location = op.location
                    array, indices = self._located(place, op, footprint.indices)
                    return b.create(kd.PrefetchOp, [array, *indices]).results
                step = max(_LINE_BYTES // array_type(op.array).dtype.itemsize, 1) if self._walks(op, axes[0]) else 1
                lines = b.op("floordivsi", b.add(place.trips(axes[0]), step - 1), step)
                b.each(0, lines, lambda line: sweep(place, place.entered(axes[0], b.mul(line, step)), axes[1:]))
                b.last.attributes[kd.BORDER] = UnitAttr()
                if (axes[0].length or 0) in range(1, step * _MOST_UNROLLED_PREFETCHES + 1) and not place.in_tail:
                    b.last.attributes[kd.UNROLLED] = UnitAttr()
                return ()

            return b.if_(place.has_work(before), run)

        sweep(before, before.entered(at, count), footprint.axes)

    def _walks(self, op: Access, axis: Axis) -> bool:
        """Whether the loop's steps take the access from one element to the next in memory."""
        relations, loop, type = self._plan.relations, axis.loops[0], array_type(op.array)
        if len(axis.loops) > 1 or any(weight != 1 for _, weight in relations.splits_above(axis)):
            return False
        forms = [self._plan.nest.prover.form(index).split(counter(loop)) for index in op.indices]
        slopes = [form and form[0].constant for form in forms]
        return slopes == [at == type.unit_axis for at in range(len(slopes))]
