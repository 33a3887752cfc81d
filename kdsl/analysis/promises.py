"""What a parallel loop's accesses say about its promise, array by array."""

from dataclasses import dataclass, field
from itertools import takewhile

from xdsl.ir import SSAValue

from kdsl.analysis.dependences import Certainty, Conflict, Dependences
from kdsl.analysis.memory import accesses_in
from kdsl.analysis.nests import Sources
from kdsl.analysis.reductions import ElementUpdate, Reduction, element_update, only_accumulates
from kdsl.analysis.slices import Slices, loads_in
from kdsl.dialects import kd
from kdsl.dialects.structure import Access, Loop, counter, defined_in, enclosing, inner_ops, is_placed
from kdsl.dialects.types import array_type


@dataclass
class Verdict:
    array: SSAValue
    is_safe: bool  # to run in parallel, given the promise and once `updates` are `kd.update` ops
    race: Conflict | None = None  # one that the indices alone show
    updates: dict[kd.StoreOp, ElementUpdate] = field(default_factory=dict)
    reductions: set[Reduction] = field(default_factory=set)
    watchers: list[kd.LoadOp] = field(default_factory=list)  # of what atomics change, which must be atomic too
    conflict: Conflict = field(init=False)  # the most certain one


def judge_arrays(loop: Loop, dependences: Dependences) -> list[Verdict]:
    """One verdict for each array on which the iterations are not provably independent."""
    inside = defined_in(loop)
    by_array: dict[SSAValue, list[Conflict]] = {}
    for conflict in dependences.conflicts():
        write, other = conflict.write, conflict.other
        same_value = isinstance(write, kd.StoreOp) and isinstance(other, kd.StoreOp) and write.value is other.value
        if not (same_value and write.value not in inside and conflict.certainty is not Certainty.OVERLAP):
            by_array.setdefault(write.array, []).append(conflict)
    verdicts = [_judge(loop, array, conflicts) for array, conflicts in by_array.items()]
    for verdict, conflicts in zip(verdicts, by_array.values(), strict=True):
        verdict.conflict = max(conflicts, key=lambda conflict: conflict.certainty)
    return verdicts


def _judge(loop: Loop, array: SSAValue, conflicts: list[Conflict]) -> Verdict:
    if any(conflict.certainty is Certainty.OVERLAP for conflict in conflicts):
        return Verdict(array, is_safe=False)
    accesses = [access for access in accesses_in(loop) if access.array is array]
    if any(isinstance(conflict.write, kd.Atomic) for conflict in conflicts):
        return _judge_atomics(conflicts)
    updates = {op: update for op in accesses if isinstance(op, kd.StoreOp) and (update := element_update(op))}
    formed = [op for op in accesses if isinstance(op, kd.UpdateOp)]
    if len(accesses) == 2 * len(updates) + len(formed):
        reductions = {update.reduction for update in updates.values()} | {Reduction(op.combiner.data) for op in formed}
        alone = array not in defined_in(loop) and all(conflict.other.array is array for conflict in conflicts)
        return Verdict(array, alone and len(reductions) == 1, None, updates, reductions)
    worst = max(conflicts, key=lambda conflict: conflict.certainty)
    self_conflicts = [conflict.write for conflict in conflicts if conflict.write is conflict.other]
    loads = [op for op in accesses if isinstance(op, kd.LoadOp)]
    if loads and any(kd.PICKED in write.attributes for write in self_conflicts):  # as in `a[indices] += v`
        return Verdict(array, is_safe=False)
    # Exchanges between neighbours, as in a tree or a sorting network, are what `threads` loops are written for.
    is_by_hand = is_placed(loop) and kd.SCHEDULED not in loop.attributes
    if is_by_hand and worst.certainty is not Certainty.CERTAIN and not formed:
        rows = [write for write in self_conflicts if _is_chosen_row(loop, write)]
        if not any(_accumulates(write, accesses) for write in self_conflicts) and not _rewrite(loop, rows, loads):
            return Verdict(array, is_safe=True)
    if only_accumulates(accesses):  # but not in a form whose parts could be reordered
        return Verdict(array, is_safe=False)
    # To read and then write an element that another iteration may share is a race too common to take on trust.
    rewrites = bool(formed) or _rewrite(loop, self_conflicts, loads)
    return Verdict(
        array,
        worst.certainty is Certainty.UNKNOWN and not rewrites,
        worst if worst.certainty is Certainty.CERTAIN else None,
    )


def _rewrite(loop: Loop, writes: list[kd.Write], loads: list[kd.LoadOp]) -> bool:
    """Whether a write has the indices of a load, but for those that array operations run through."""
    inner = (op for op in inner_ops(loop) if isinstance(op, Loop) and kd.INDEPENDENT in op.attributes)
    counters, sources = set(map(counter, inner)), Sources()

    def outline(access: Access) -> tuple[SSAValue | None, ...]:
        return tuple(index if counters.isdisjoint(sources(index)) else None for index in access.indices)

    return not set(map(outline, writes)).isdisjoint(map(outline, loads))


def _is_chosen_row(loop: Loop, write: kd.Write) -> bool:
    """Whether an array operation writes where the data says, as in `a[k[i]] = a[k[i]] + row`."""
    slices, around = Slices([loop]), takewhile(lambda op: op is not loop, enclosing(write))
    return any(kd.INDEPENDENT in op.attributes for op in around) and bool(loads_in(slices.needed_for(write.indices)))


def _accumulates(write: kd.Write, accesses: list[Access]) -> bool:
    rank = array_type(write.array).rank
    return only_accumulates([each for each in accesses if each.indices[:rank] == write.indices[:rank]])


def _judge_atomics(conflicts: list[Conflict]) -> Verdict:
    """Atomics never race with each other, nor with a read. Beside a plain write they run in order."""
    others = dict.fromkeys(op for each in conflicts for op in (each.write, each.other) if not isinstance(op, kd.Atomic))
    watchers = [op for op in others if isinstance(op, kd.LoadOp)]
    return Verdict(conflicts[0].write.array, len(watchers) == len(others), watchers=watchers)


def updated_together(dependences: Dependences) -> list[SSAValue]:
    """The arrays of which several iterations may update one element."""
    return [conflict.write.array for conflict in dependences.conflicts() if isinstance(conflict.write, kd.UpdateOp)]
