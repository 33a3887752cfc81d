"""What must hold of a plan for it to mean what the source means. Each check raises ScheduleError."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import is_opaque
from kdsl.dialects import kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import Access, Failing, Loop, counter, enclosing, is_placed
from kdsl.dialects.types import ArrayType
from kdsl.language.errors import ScheduleError
from kdsl.rewrites.schedules.axes import Axis
from kdsl.rewrites.schedules.buffers import Buffer, Footprint, accesses_below, expansions, prefetched, staged
from kdsl.rewrites.schedules.orderings import EARLIER, LATER, SAME, Dependence, Leeway, Orderings, crosses
from kdsl.rewrites.schedules.plans import BLOCK_AXES, PARALLELIZE, THREAD_AXES, UNROLL, VECTORIZE, Node, Plan
from kdsl.rewrites.schedules.statements import Variable
from kdsl.rewrites.unroll import UNROLLED_STEPS

_MOST_COPIES = 1024  # of a statement, by unrolling
_BINDING = (Leeway.NONE, Leeway.STRICT)


class Judge:
    def __init__(self, plan: Plan, orderings: Orderings) -> None:
        self.plan, self.orderings = plan, orderings
        self._nodes = list(plan.tree.inner())

    @cached_property
    def expansions(self) -> dict[Variable, Buffer]:
        return expansions(self.plan)

    @cached_property
    def staged(self) -> list[Footprint]:
        return staged(self.plan)

    @cached_property
    def prefetched(self) -> list[tuple[Footprint, int]]:
        return prefetched(self.plan)

    def check_all(self) -> None:
        """A step can spoil what an earlier one relied on, so every step has to pass every check."""
        self.check_bounds()
        self.check_order()
        self.check_expansions()
        self.check_staging()
        self.check_prefetching()
        self.check_independence()
        self.check_lanes()
        self.check_bindings()
        self.check_unrolling()

    def check_bounds(self) -> None:
        """Each loop stands inside those from which its bounds follow."""
        for node in self._nodes:
            self._require_bounds(node.axis, node.path[:-1], "cannot stand outside it")

    def _require_bounds(self, axis: Axis, known: Sequence[Axis], consequence: str) -> None:
        for loop in axis.loops:
            for outer in self.plan.nest.loops_bounding(loop):
                if not self.plan.leaves_of([outer]) <= set(known):
                    names = (self.plan.sources[each].name for each in (loop, outer))
                    message = "The bounds of `{}` are computed in `{}`, so `{}` {}."
                    raise _refusal(message.format(*names, axis.name, consequence), loop)

    def check_order(self) -> None:
        """Of two iterations that depend on each other, the earlier one still runs first."""
        plan = self.plan
        for each in self.orderings.all:
            if each.leeway not in (*_BINDING, Leeway.PARALLEL):
                continue
            path = plan.around([each.source, each.sink]).path
            for level, axis in enumerate(path):
                if crosses(plan, each, {**dict.fromkeys(path[:level], SAME), axis: EARLIER}):
                    raise self._broken(each, f"With `{axis.name}` there, the later one would run first.")
            statements = plan.nest.statements
            if statements.index(each.source) > statements.index(each.sink):
                if crosses(plan, each, dict.fromkeys(path, SAME)):
                    raise self._broken(each, "The step would pull the loop apart, and the later one would run first.")

    def carried_by(self, node: Node) -> list[Dependence]:
        """Those between different iterations of one run of the loop."""
        same = dict.fromkeys(node.path[:-1], SAME)
        return [
            each
            for each in self._within(node)
            if any(crosses(self.plan, each, {**same, node.axis: side}) for side in (LATER, EARLIER))
        ]

    def _within(self, node: Node) -> Iterator[Dependence]:
        return (each for each in self.orderings.all if each.source in node.statements and each.sink in node.statements)

    def obstacle(self, node: Node) -> Dependence | None:
        """What keeps the loop's iterations from running at once."""
        copies = [each for each in self.staged if each.is_written and each.home in (node, *node.inner())]
        private = {each.first.array for each in copies}  # so not even a reduction would reach the array
        carried = (each for each in self.carried_by(node) if each.leeway in _BINDING or each.subject in private)
        # Inside a parallel loop, later passes take the order of all errors to be open.
        errors = (each for each in self._within(node) if isinstance(each.first, Failing) and each.leeway in _BINDING)
        return next(itertools.chain(carried, errors), None)

    def check_independence(self) -> None:
        """The iterations of a loop that goes to threads or lanes are independent, or only reduce."""
        for node in self._nodes:
            if self.plan.marks_of(node.axis) - {UNROLL} and (found := self.obstacle(node)):
                raise self._broken(found, f"So the iterations of `{node.axis.name}` cannot run at once.")

    def check_expansions(self) -> None:
        """A variable that has to keep a value for each iteration of some loops can be given a buffer."""
        for variable, buffer in self.expansions.items():
            name = f"`{variable.value.name_hint}`" if variable.value.name_hint else "a value"
            if isinstance(variable.value.type, ArrayType):
                message = (
                    f"The step would need {name}, an array, for all iterations of `{buffer.axes[0].name}` at once."
                )
                raise _refusal(message, variable.carrier or variable.value.owner)  # type: ignore[arg-type]
            self._require_size(buffer, name)

    def _require_size(self, buffer: Buffer, name: str) -> None:
        for axis in buffer.axes:
            if not buffer.is_fixed(axis):
                self._require_bounds(axis, buffer.home.path, f"gives the buffer for {name} no size outside it")

    def check_staging(self) -> None:
        """While a copy stands in for some elements, nothing else reaches them, nor does a second copy."""
        for copy in self.staged:
            array, at = copy.first.array, copy.home.axis.name
            self._require_size(copy, f"`{array.name_hint}`")
            for op in (op for each in copy.home.statements for op in each.walk()):
                if self._bypasses(op, copy):
                    message = f"This could reach `{array.name_hint}` itself while `{at}` works on a copy of it."
                    raise _refusal(message, op)
            if copy.is_written:
                self._require_one_place(copy)

    def _bypasses(self, op: Operation, copy: Footprint) -> bool:
        array, aliasing = copy.first.array, self.plan.nest.aliasing
        if isinstance(op, Access) and op.array is array:
            return isinstance(op, kd.Atomic | kd.UpdateOp)
        if not (is_opaque(op) or isinstance(op, kd.Write) or (isinstance(op, Access) and copy.is_written)):
            return False
        arrays = (value for value in op.operands if isinstance(value.type, ArrayType))
        return any(aliasing.may_overlap(array, other) for other in arrays)

    def _require_one_place(self, copy: Footprint) -> None:
        array, same = copy.first.array, dict.fromkeys(copy.home.path, SAME)
        consequence = f"So a copy of `{array.name_hint}` for each `{copy.home.axis.name}` would hold it twice."
        for each in self._within(copy.home):
            ends = sum(op in copy.accesses for op in (each.first, each.second))
            steps = [{axis: side} for axis in copy.axes for side in (LATER, EARLIER)] if ends == 2 else [{}] * ends
            if any(crosses(self.plan, each, same | step) for step in steps):
                raise self._broken(each, consequence)
        for other in accesses_below(copy.home):
            if other.array is array and other not in copy.accesses and self._meet_at_once(copy.first, other):
                raise _refusal(f"These may be the same element. {consequence}", copy.first, other)
        for loop in enclosing(copy.first):
            if isinstance(loop, kd.ParallelOp) and not self._is_below(loop, copy.home):
                if any(each.write.array is array for each in self.orderings.analysis(loop, loop).conflicts()):
                    raise _refusal(
                        f"Iterations of the parallel loop `{counter(loop).name_hint}` may share elements of "
                        f"`{array.name_hint}`, so they cannot each write back a copy.",
                        copy.first,
                    )

    def _is_below(self, loop: Loop, node: Node) -> bool:
        if loop not in self.plan.sources:
            return self.plan.nest.root in enclosing(loop)
        return self.plan.leaves_of([loop]).isdisjoint(node.path)

    def _meet_at_once(self, first: Access, second: Access) -> bool:
        common = (loop for loop in enclosing(first) if loop in self.plan.sources and loop in enclosing(second))
        spans = (self.orderings.analysis(loop, loop).distance(first, second) for loop in common)
        return all(span and span[0] <= 0 <= span[1] for span in spans)

    def check_prefetching(self) -> None:
        """Its addresses can be computed ahead."""
        self.prefetched  # noqa: B018  # raises if not

    def check_lanes(self) -> None:
        """Nothing inside a vectorised loop needs a thread of its own."""
        homes = {each.home for each in (*self.expansions.values(), *self.staged)}
        for node in self._nodes:
            if VECTORIZE not in self.plan.marks_of(node.axis):
                continue
            name = node.axis.name
            for inner in node.inner():
                if marks := self.plan.marks_of(inner.axis) - {UNROLL}:
                    raise ScheduleError(
                        f"`{inner.axis.name}` ({min(marks)}) cannot stand inside the lanes of `{name}`."
                    )
            if not homes.isdisjoint((node, *node.inner())):
                raise ScheduleError(f"Each lane of `{name}` would need a buffer of its own. Move `{name}` further in.")
            for loop in node.axis.loops:
                if not Lanes(loop).possible:
                    raise _refusal(f"`{name}` makes or chooses arrays, or waits, so it cannot become lanes.", loop)

    def check_bindings(self) -> None:
        """Blocks hold threads, and no statement is bound to the same axis twice."""
        for path in self.plan.paths.values():
            bound = [(axis, binding) for axis in path if (binding := self.plan.binding(axis))]
            for (outer, first), (inner, second) in itertools.combinations(bound, 2):
                if first == second:
                    raise ScheduleError(
                        f"`{outer.name}` and `{inner.name}` cannot both be {first}: one is in the other."
                    )
                if first in THREAD_AXES and second in BLOCK_AXES:
                    raise ScheduleError(f"`{inner.name}` ({second}) cannot stand inside `{outer.name}` ({first}).")
        root = self.plan.nest.root
        if any(map(self.plan.binding, (node.axis for node in self._nodes))):
            if placed := next(filter(is_placed, (*enclosing(root), *root.walk())), None):
                raise _refusal("This loop has placed the work on blocks and threads already.", placed)

    def check_unrolling(self) -> None:
        """An unrolled loop is no loop any more, and the code stays of a size that compiles."""
        for node in self._nodes:
            marks = self.plan.marks_of(node.axis)
            if len(marks) > 1 and marks != {PARALLELIZE, VECTORIZE}:
                raise ScheduleError(f"`{node.axis.name}` cannot be both {' and '.join(sorted(marks))}. Split it first.")
            copies = math.prod(
                axis.length or UNROLLED_STEPS for axis in node.path if UNROLL in self.plan.marks_of(axis)
            )
            if copies > _MOST_COPIES:
                raise ScheduleError(f"That makes {copies} copies of the code, and {_MOST_COPIES} are the most.")

    def _broken(self, dependence: Dependence, consequence: str) -> ScheduleError:
        carrier = next(loop for loop, span in dependence.distances.items() if span != SAME)
        cause = _described(dependence, self.plan.sources[carrier].name)
        return _refusal(f"{cause} {consequence}{_advice(dependence)}", dependence.first, dependence.second)


def _described(dependence: Dependence, loop: str) -> str:
    subject, first, second = dependence.subject, dependence.first, dependence.second
    if isinstance(subject, Variable):
        return f"There is a dependence: `{subject.value.name_hint}` passes from one iteration of `{loop}` to the next."
    if isinstance(subject, SSAValue):
        does, later = ("reads" if isinstance(op, kd.LoadOp) else "writes" for op in (first, second))
        name = f"`{subject.name_hint}`" if subject.name_hint else "an array"
        return f"There is a dependence: an iteration of `{loop}` {does} an element of {name} that a later one {later}."
    if isinstance(first, Failing):
        return f"There is a dependence between errors: the first iteration of `{loop}` that fails a check must raise."
    return f"There is a dependence: what `{first.name}` does must keep its order over the iterations of `{loop}`."


def _advice(dependence: Dependence) -> str:
    if dependence.leeway is Leeway.STRICT:
        return " It is a reduction, but `strict=True` keeps its order."
    if isinstance(dependence.first, Failing):
        return " Use `kdsl.parallel` if any of the errors will do, or `checks=False`."
    return ""


def _refusal(message: str, first: Operation, second: Operation | None = None) -> ScheduleError:
    positions = positions_of(first.location) + (positions_of(second.location)[-1:] if second else ())
    return ScheduleError(message, list(dict.fromkeys(positions)))
