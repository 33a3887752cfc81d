"""Copies code for a team: its threads share out the parallel loops, and repeat what lies between them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import Allocation, accesses_in, written_in
from kdsl.analysis.reductions import reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import Loop, blocks_of, body_ops, enclosing, loop_counted_by
from kdsl.dialects.types import ArrayType
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.lockstep import DeviceCopier
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.sweeps import LOOPING_PIECES, Sweep, Workers, combine_all
from kdsl.rewrites.gpu.teams import Team


class Division:
    """Divides `ops` into the loops that a team shares out, the control flow around those, and the rest."""

    def __init__(self, scope: Scope, ops: Sequence[Operation]) -> None:
        self.scope, self.ops = scope, ops
        self.bands: dict[Operation, Band] = {}
        self.around: list[Operation] = []
        self.rest: list[Operation] = []
        self._divide(ops)
        self.arrays = [op for op in self.rest if isinstance(op, Allocation)]

    def _divide(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if isinstance(op, kd.ParallelOp):
                self.bands[op] = Band(op, self.scope)
            elif any(isinstance(inner, kd.ParallelOp) for inner in op.walk()):
                self.around.append(op)
                self._divide([inner for block in blocks_of(op) for inner in body_ops(block)])
            elif not is_arithmetic(op):
                self.rest.append(op)

    @property
    def is_possible(self) -> bool:
        """One thread cannot hand an array to the others."""
        results = (result for op in self.rest if op.regions for result in op.results)
        return bool(self.bands) and not any(isinstance(result.type, ArrayType) for result in results)

    @property
    def is_uniform(self) -> bool:
        """Whether all teams reach the same loops in the same order."""
        return all(map(self._is_uniform, self.around))

    def _is_uniform(self, op: Operation) -> bool:
        controls = op.operands[: 2 if isinstance(op, Loop) else 1]
        return not isinstance(op, scf.WhileOp) and all(map(self._is_same_for_all, controls))

    def _is_same_for_all(self, value: SSAValue, depth: int = 8) -> bool:
        if value not in self.scope.varying or loop_counted_by(value) in self.around:
            return True
        op = value.owner
        is_computed = isinstance(op, Operation) and is_arithmetic(op) and depth > 0
        return is_computed and all(self._is_same_for_all(each, depth - 1) for each in getattr(op, "operands", ()))

    def is_repeated(self, loop: Operation) -> bool:
        return any(op in self.around and not isinstance(op, scf.IfOp) for op in enclosing(loop))

    def sweeps(self, *, plain: bool = False) -> dict[Operation, Sweep]:
        return {loop: Sweep(self.scope, band, pieces=LOOPING_PIECES, plain=plain) for loop, band in self.bands.items()}


class Cooperation(DeviceCopier):
    """The team's threads all have the same values. Its leader does the writing outside the shared loops."""

    def __init__(self, copier: DeviceCopier, division: Division, sweeps: dict[Operation, Sweep], team: Team) -> None:
        super().__init__(copier.b, copier.overrides, copier.values)
        self.division, self.sweeps, self.team = division, sweeps, team
        self.active = self.b.constant(True, i1)
        """A team that is not active touches no memory, but keeps the others company at barriers."""
        self.may_write = self.active
        self.private: Collection[Operation] = ()
        """Accesses that no other thread can see."""
        self._unordered: set[_Touch] = set()  # since the last barrier

    def run_all(self) -> None:
        for op in self.division.ops:
            self.visit(op)

    def copy(self, op: Operation) -> Values:
        if is_arithmetic(op) or isinstance(op, Allocation):
            return super().copy(op)
        if op in self.division.around:
            touches = self._touches(op)
            # A barrier inside may be skipped, and a loop's iteration follows the one before.
            before = self._unordered = self._unordered | (set() if isinstance(op, scf.IfOp) else touches)
            results = super().copy(op)
            self._unordered = before | touches
            return results
        self._order(self._touches(op))
        if isinstance(op, kd.ParallelOp):
            return self._share(op)
        if not written_in(op):
            return self._only_if(self.active, op)
        return self.team.broadcast(self._only_if(self.b.all([self.active, self.may_write, self.team.is_leader]), op))

    def inline(self, block: Block, arguments: Values = ()) -> Values:
        before = self._unordered
        results = super().inline(block, arguments)
        self._unordered = before
        return results

    def _only_if(self, condition: SSAValue, op: Operation) -> Values:
        b = self.b
        return b.if_(condition, lambda: self.fork().copy(op), lambda: [b.nothing(type) for type in op.result_types])

    def _share(self, loop: kd.ParallelOp) -> Values:
        initial = self.get_all(loop.iter_args)
        pairs = zip(reductions_of(loop), initial, strict=True)
        combiners = [Combiner(reduction, value) for reduction, value in pairs if reduction]
        return combine_all(self.b, combiners, initial, self.reduce(loop, combiners))

    def reduce(self, loop: kd.ParallelOp, combiners: Sequence[Combiner]) -> Values:
        """Run the loop, and return its totals without their initial values."""
        workers = Workers(self.b.constant(0), 0, self.team.lane, self.team.bits)
        return self.team.combine(combiners, self.sweep(loop, combiners, workers, self.active))

    def sweep(self, loop: kd.ParallelOp, combiners: Sequence[Combiner], workers: Workers, runs: SSAValue) -> Values:
        sweep = self.sweeps[loop]
        shares = sweep.shares(sweep.band.counts(self), workers.lane_bits)
        return self.b.if_(
            runs,
            lambda: sweep.run(self, workers, shares, combiners),
            lambda: [each.start(self.b) for each in combiners],
        )

    def _touches(self, op: Operation) -> "set[_Touch]":
        return {touch for part in self._parts(op) for touch in _touches_of(part, self.private, self.division)}

    def _parts(self, op: Operation) -> Iterator[Operation]:
        if op in self.division.around:
            yield from (part for block in blocks_of(op) for inner in body_ops(block) for part in self._parts(inner))
        else:
            yield op

    def _order(self, touches: "set[_Touch]") -> None:
        overlaps = self.division.scope.overlaps_any
        if any(overlaps(x.array, (y.array for y in self._unordered if x.conflicts(y))) for x in touches):
            self.team.synchronise()
            self._unordered = set()
        self._unordered = self._unordered | touches


class _Touch(NamedTuple):
    array: SSAValue
    writes: bool
    by_leader: bool

    def conflicts(self, other: "_Touch") -> bool:
        return (self.writes or other.writes) and not (self.by_leader and other.by_leader)


def _touches_of(op: Operation, private: Collection[Operation], division: Division) -> Iterator[_Touch]:
    by_leader = op not in division.bands and bool(written_in(op))
    for access in accesses_in(op):
        if access not in private:
            yield _Touch(access.array, isinstance(access, kd.Write), by_leader)
