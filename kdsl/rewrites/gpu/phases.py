"""Splits a few long rows among several blocks each. The kernel is launched once for each of a row's loops."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import accesses_in, written_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.cooperation import Cooperation, Division
from kdsl.rewrites.gpu.indices import ceil_shifted, shifted_left
from kdsl.rewrites.gpu.sweeps import Workers, combine_all
from kdsl.rewrites.gpu.workspace import transient_arrays

PARTIAL_BITS = 15  # as a power of two, the most parts of all rows together
WHOLE = -1


def can_split(division: Division) -> bool:
    """A phase repeats what precedes its loop, but for the writing. That waits for a phase after the last loop."""
    ops, overlaps = list(division.ops), division.scope.overlaps_any
    if division.around or any(isinstance(op, kd.AllocOp) and op not in division.arrays for op in division.scope.walk()):
        return False
    last = max(map(ops.index, division.bands))
    for at, op in enumerate(ops[:last]):
        if op in division.bands or not (accesses := accesses_in(op)):
            continue
        if written_in(op):
            touched = [
                each.array for later in ops[at + 1 :] if _is_read_early(later, division) for each in accesses_in(later)
            ]
            if op.results or any(overlaps(array, touched) for array in written_in(op)):
                return False
        later = [array for loop in ops[at:] if loop in division.bands for array in written_in(loop)]
        if any(overlaps(access.array, later) for access in accesses):
            return False
    return True


def _is_read_early(op: Operation, division: Division) -> bool:
    return op in division.bands or not written_in(op)


def count_phases(division: Division, has_totals: bool) -> int:
    last = max(map(list(division.ops).index, division.bands))
    remains = any(map(written_in, division.rest)) or not all(map(is_arithmetic, division.ops[last + 1 :]))
    return len(division.bands) + (remains or has_totals)


@dataclass(frozen=True)
class Phase:
    number: SSAValue  # that of the loop to run, or WHOLE
    part_bits: SSAValue
    partials: dict[Operation, Values]

    @staticmethod
    def arrays(b: Builder, division: Division, beside: Values) -> dict[Operation, Values]:
        types = [type for loop in division.bands for type in loop.result_types]
        arrays = iter(transient_arrays(b, types, 1 << PARTIAL_BITS, beside))
        return {loop: [next(arrays) for _ in loop.results] for loop in division.bands}


class PhasedCooperation(Cooperation):
    def run(self, phase: Phase, row: SSAValue, part: SSAValue) -> None:
        b, self._phase, self._part = self.b, phase, part
        self._first = shifted_left(b, row, phase.part_bits)
        self._is_whole = b.op("eq", phase.number, WHOLE)
        self.may_write = b.any([self._is_whole, b.op("eq", phase.number, len(self.division.bands))])
        self.run_all()

    def reduce(self, loop: kd.ParallelOp, combiners: Sequence[Combiner]) -> Values:
        b, phase, team = self.b, self._phase, self.team
        number, partials = list(self.division.bands).index(loop), phase.partials[loop]
        is_due = b.all([self.active, b.op("eq", phase.number, number)])
        is_past = b.all([self.active, b.op("sgt", phase.number, number)])
        workers = Workers(self._part, phase.part_bits, team.lane, team.bits)
        totals = self.sweep(loop, combiners, workers, b.any([is_due, b.all([self.active, self._is_whole])]))
        self.active = b.all([self.active, b.not_(is_due)])
        if not combiners:
            return ()

        def gather(turn: SSAValue, totals: Values) -> Values:
            at = b.add(b.add(self._first, team.lane), shifted_left(b, turn, team.bits))
            return combine_all(b, combiners, totals, [b.load(array, [at]) for array in partials])

        def keep() -> Values:
            for total, array in zip(totals, partials, strict=True):
                b.store(total, array, [b.add(self._first, self._part)])
            return ()

        parts = b.select(is_past, shifted_left(b, 1, phase.part_bits), 0)
        totals = b.loop(0, ceil_shifted(b, b.sub(parts, team.lane), team.bits), totals, gather, name="part")
        totals = team.combine(combiners, totals)
        b.if_(b.all([is_due, team.is_leader]), keep)
        return totals
