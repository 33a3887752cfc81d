"""The dependences of a nest, found once on the source's loops, and which loops of a plan they then cross."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.dependences import ANY_DISTANCE, Dependences, Span
from kdsl.analysis.memory import is_independent_by_making, is_opaque, is_repeatable, promise_covers
from kdsl.analysis.promises import judge_arrays
from kdsl.analysis.reductions import Reduction, element_update, may_reorder
from kdsl.dialects import kd
from kdsl.dialects.functions import STRICT
from kdsl.dialects.structure import Access, Failing, Loop, enclosing
from kdsl.rewrites.schedules.axes import Axis, Fusion, Split
from kdsl.rewrites.schedules.plans import Plan
from kdsl.rewrites.schedules.statements import Nest, Statement, Variable, bounds_of

SAME: Span = 0, 0
LATER: Span = 1, math.inf
EARLIER: Span = -math.inf, -1
type Distances = Mapping[Loop, Span]
type _Occurrence = tuple[Statement, Operation]


class Leeway(Enum):
    NONE = auto()
    STRICT = auto()  # none, for `strict=True` alone
    PARALLEL = auto()  # as for a reduction over several statements: iterations may be shared out, but not pulled apart
    REDUCTION = auto()
    PROMISED = auto()  # the indices may meet, but the loop is a `kdsl.parallel`, or both store the same
    RERUN = auto()  # of errors, where the general version can run again to find the first


@dataclass(frozen=True)
class Dependence:
    """An iteration of `sink` must follow one of `source` that lies `distances` before it."""

    source: Statement
    sink: Statement
    first: Operation
    second: Operation
    subject: SSAValue | Variable | None  # an array or a variable; None for errors and effects
    distances: Distances
    leeway: Leeway


def crosses(plan: Plan, dependence: Dependence, spans: Mapping[Axis, Span]) -> bool:
    """Whether its two ends may lie that far apart along these loops of the plan."""
    cases = [dict(spans)]
    for relation in reversed(plan.relations):
        cases = [case | further for case in cases for further in _spans_before(relation, case)]
    return any(
        all(_meet(case.get(plan.sources[loop], ANY_DISTANCE), span) for loop, span in dependence.distances.items())
        for case in cases
    )


def _spans_before(relation: Split | Fusion, spans: Mapping[Axis, Span]) -> Iterator[dict[Axis, Span]]:
    if isinstance(relation, Split):
        outer, most = spans.get(relation.outer, ANY_DISTANCE), relation.factor - 1
        if inner := _meet(spans.get(relation.inner, ANY_DISTANCE), (-most, most)):
            # Different places in their tiles are never the same iteration, which one span could not say.
            sides = [outer] if _meet(inner, SAME) else filter(None, (_meet(outer, x) for x in (EARLIER, SAME, LATER)))
            for low, high in sides:
                yield {relation.whole: (low * relation.factor + inner[0], high * relation.factor + inner[1])}
    elif (whole := spans.get(relation.whole, ANY_DISTANCE)) == ANY_DISTANCE:
        yield {}
    else:
        yield {relation.outer: SAME, relation.inner: whole}
        yield from ({relation.outer: side} for side in (LATER, EARLIER) if _meet(side, whole))


def _meet(first: Span, second: Span) -> Span | None:
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low <= high else None


class Orderings:
    """Each list is made when a step first needs it."""

    def __init__(self, nest: Nest, function: func.FuncOp) -> None:
        self._nest, self._function, self._strict = nest, function, STRICT in function.attributes
        self.analysis = functools.cache(self._analysis)
        self._trusted = functools.cache(self._trusted_arrays)

    def _analysis(self, loop: Loop, within: Loop) -> Dependences:
        return Dependences(loop, self._nest.prover, self._nest.aliasing, within=within)

    @functools.cached_property
    def all(self) -> list[Dependence]:
        """Those that a loop carries. The others hold because statements keep their order."""
        return [*self._of_arrays(), *self._of_variables(), *self._of_errors(), *self._of_effects()]

    def _occurrences(self) -> list[_Occurrence]:
        return [(each, op) for each in self._nest.statements for op in each.walk()]

    def _of_arrays(self) -> Iterator[Dependence]:
        accesses = [(each, op) for each, op in self._occurrences() if isinstance(op, Access)]
        updates = {op: reduction for each in self._nest.statements for op, reduction in _updates(each)}
        for (source, first), (sink, second) in itertools.product(accesses, repeat=2):
            if not (isinstance(first, kd.Write) or isinstance(second, kd.Write)):
                continue
            reduction = updates.get(first) if first.array is second.array else None
            leeway = self._reduction_leeway(reduction if reduction == updates.get(second) else None)
            if self._store_the_same(first, second):
                leeway = Leeway.PROMISED
            written = first.array if isinstance(first, kd.Write) else second.array
            for carrier, distances in self._carried(_common(source, sink), first, second):
                is_promised = leeway is Leeway.NONE and written in self._trusted(carrier)
                own = leeway
                if is_promised:  # atomics in two statements may be a lock around those between
                    are_atomic = isinstance(first, kd.Atomic) or isinstance(second, kd.Atomic)
                    own = Leeway.PARALLEL if are_atomic and source is not sink else Leeway.PROMISED
                yield Dependence(source, sink, first, second, written, distances, own)

    def _store_the_same(self, first: Access, second: Access) -> bool:
        if not (isinstance(first, kd.StoreOp) and isinstance(second, kd.StoreOp)):
            return False
        return first.value is second.value and first.value not in self._nest.inside

    def _carried(self, loops: Sequence[Loop], first: Access, second: Access) -> Iterator[tuple[Loop, Distances]]:
        for level, carrier in enumerate(loops):
            if (span := self.analysis(carrier, carrier).distance(first, second)) is None:
                return
            if (ahead := _meet(span, LATER)) and not is_independent_by_making(carrier, self._nest.aliasing):
                inner = {loop: self.analysis(loop, carrier).distance(first, second) for loop in loops[level + 1 :]}
                if None not in inner.values():
                    known = {loop: span for loop, span in inner.items() if span}
                    yield carrier, {**dict.fromkeys(loops[:level], SAME), carrier: ahead, **known}
            if not _meet(span, SAME):
                return

    def _reduction_leeway(self, reduction: Reduction | None) -> Leeway:
        if may_reorder(reduction, strict=self._strict):
            return Leeway.REDUCTION
        return Leeway.STRICT if may_reorder(reduction, strict=False) else Leeway.NONE

    def _trusted_arrays(self, loop: Loop) -> set[SSAValue]:
        """Those for which the automatic scheduler, too, takes a parallel loop at its word."""
        verdicts = judge_arrays(loop, self.analysis(loop, loop)) if isinstance(loop, kd.ParallelOp) else ()
        return {verdict.array for verdict in verdicts if verdict.is_safe and not verdict.reductions}

    def _of_variables(self) -> Iterator[Dependence]:
        for variable in dict.fromkeys(self._nest.variables.values()):
            if (carrier := variable.carrier) is None:
                continue
            users = [each for each in self._nest.statements if variable in (*each.reads, *each.assigns)]
            users = [each for each in users if carrier in each.loops]
            leeway = self._reduction_leeway(variable.reduction)
            leeway = Leeway.PARALLEL if leeway is Leeway.REDUCTION and len(users) > 1 else leeway
            for source, sink in itertools.product(users, repeat=2):
                if variable in source.assigns or variable in sink.assigns:
                    for distances in _every_way(_common(source, sink), variable.loops):
                        yield Dependence(source, sink, carrier, carrier, variable, distances, leeway)

    def _of_errors(self) -> Iterator[Dependence]:
        """Outside parallel loops, the error to raise is the first that Python meets."""
        checks = [(each, op) for each, op in self._occurrences() if isinstance(op, Failing)]
        leeway = Leeway.RERUN if checks and is_repeatable(self._function) else Leeway.NONE
        for (source, first), (sink, second) in itertools.product(checks, repeat=2):
            loops, deciding = _common(source, sink), self._deciding(source, first) | self._deciding(sink, second)
            for distances in _every_way(loops, [loop for loop in loops if loop not in deciding]):
                carrier = next(loop for loop in loops if distances[loop] == LATER)
                if not any(isinstance(op, kd.ParallelOp) for op in (carrier, *enclosing(carrier))):
                    yield Dependence(source, sink, first, second, None, distances, leeway)

    def _deciding(self, statement: Statement, check: Operation) -> set[Loop]:
        """Along the other loops, a check that fails at all does so in the first iteration."""
        inputs = [*check.operands, *bounds_of(statement.loops)]
        loops = self._nest.loops_behind(inputs) if check in statement.ops else None
        return set(statement.loops) if loops is None else loops

    def _of_effects(self) -> Iterator[Dependence]:
        effects = {each: op for each, op in self._occurrences() if is_opaque(op)}
        for (statement, op), other in itertools.product(effects.items(), self._nest.statements):
            for distances in _every_way(_common(statement, other), ()):
                carrier = next(loop for loop, span in distances.items() if span == LATER)
                opaque = filter(is_opaque, statement.walk())
                is_promised = all(promise_covers(carrier, each, self._nest.aliasing) for each in opaque)
                leeway = Leeway.PARALLEL if is_promised else Leeway.NONE
                yield Dependence(statement, other, op, op, None, distances, leeway)
                yield Dependence(other, statement, op, op, None, distances, leeway)


def _common(first: Statement, second: Statement) -> list[Loop]:
    return [loop for loop in first.loops if loop in second.loops]


def _every_way(loops: Sequence[Loop], fixed: Sequence[Loop]) -> Iterator[Distances]:
    """From any iteration to any later one, within one iteration of the `fixed` loops."""
    free = [loop for loop in loops if loop not in fixed]
    for level, carrier in enumerate(free):
        yield {**dict.fromkeys(loops, SAME), carrier: LATER, **dict.fromkeys(free[level + 1 :], ANY_DISTANCE)}


def _updates(statement: Statement) -> Iterator[tuple[Operation, Reduction]]:
    """The loads and stores of each `a[k] op= v` that lies wholly in the statement."""
    ops = set(statement.walk())
    for op in ops:
        if isinstance(op, kd.UpdateOp):
            yield op, Reduction(op.combiner.data)
        elif isinstance(op, kd.StoreOp) and (update := element_update(op)) and update.ops[-1] in ops:
            yield from ((access, update.reduction) for access in (op, update.ops[-1]))
