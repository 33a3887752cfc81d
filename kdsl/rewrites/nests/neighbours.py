"""Finds the loops of array operations that can share their iterations, and moves them next to each other."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import (
    Aliasing,
    Allocation,
    accesses_in,
    is_independent_by_making,
    is_opaque,
    read_in,
    written_in,
)
from kdsl.analysis.nests import array_loops_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import may_reorder, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import Access, Failing, captured_by, counter, defined_in, ops_after, ops_between

_LOOK_BACK = 8  # groups, so that the search stays linear
_MOST_OPS = 500  # in a group, beyond which registers and compile time suffer

Group = list[scf.ForOp]


class _Effects(NamedTuple):
    inputs: frozenset[SSAValue]
    reads: Sequence[SSAValue]
    writes: Sequence[SSAValue]
    is_fixed: bool  # it holds a check or an unknown op, which nothing may pass
    size: int


class Neighbours:
    def __init__(self, function: func.FuncOp, prover: Prover) -> None:
        self.prover, self.aliasing, self.strict = prover, Aliasing(function), STRICT in function.attributes
        self._effects: dict[Operation, _Effects] = {}

    def groups(self, block: Block, suit: Callable[[Group, scf.ForOp], bool]) -> list[Group]:
        """Each loop that is free to move joins the nearest earlier group that it suits and shares an array with."""
        groups: list[Group] = []
        for loop in filter(self.is_free, array_loops_in(block)):
            pinned = {member for group in groups[-2 * _LOOK_BACK :] if len(group) > 1 for member in group}
            for group in groups[: -_LOOK_BACK - 1 : -1]:
                if self._shares(group, loop) and suit(group, loop) and self._bring(group, loop, pinned):
                    group.append(loop)
                    break
            else:
                groups.append([loop])
        return groups

    def is_free(self, loop: scf.ForOp) -> bool:
        """Whether its iterations can run in any order."""
        reorders = all(may_reorder(each, strict=self.strict) for each in reductions_of(loop))
        return reorders and is_independent_by_making(loop, self.aliasing) and not self._of(loop).is_fixed

    def run_alike(self, first: scf.ForOp, second: scf.ForOp) -> bool:
        forms = ([self.prover.form(bound, modular=True) for bound in (loop.lb, loop.ub)] for loop in (first, second))
        return next(forms) == next(forms)

    def in_step(self, nests: tuple[Operation, Operation], loops: tuple[scf.ForOp, scf.ForOp]) -> bool:
        """Whether the nests share elements, that one of them writes, only between equal iterations of these loops."""
        return self.run_alike(*loops) and self.out_of_step(nests, loops) is None

    def out_of_step(
        self, nests: tuple[Operation, Operation], loops: tuple[scf.ForOp, scf.ForOp]
    ) -> tuple[Access, Access] | None:
        inside = defined_in(nests[0]) | defined_in(nests[1])

        def moving(access: Access, loop: scf.ForOp) -> set[tuple[int, Polynomial, Polynomial]]:
            splits = (self.prover.form(index, modular=True).split(counter(loop)) for index in access.indices)
            steady = ((axis, parts) for axis, parts in enumerate(splits) if parts and parts[0].constant)
            return {(axis, *parts) for axis, parts in steady if inside.isdisjoint(parts[1])}

        def agree(x: Access, y: Access) -> bool:
            if (isinstance(x, kd.LoadOp) and isinstance(y, kd.LoadOp)) or not self.aliasing.may_overlap(
                x.array, y.array
            ):
                return True
            return x.array is y.array and not moving(x, loops[0]).isdisjoint(moving(y, loops[1]))

        later = accesses_in(nests[1])
        return next(((x, y) for x in accesses_in(nests[0]) for y in later if not agree(x, y)), None)

    def _of(self, op: Operation) -> _Effects:
        if op not in self._effects:
            ops = list(op.walk())
            inputs = frozenset([*op.operands, *(captured_by(op) if op.regions else ())])
            is_fixed = any(isinstance(inner, Failing) or is_opaque(inner) for inner in ops)
            self._effects[op] = _Effects(inputs, read_in(op), written_in(op), is_fixed, len(ops))
        return self._effects[op]

    def _shares(self, group: Group, loop: scf.ForOp) -> bool:
        own, others = self._of(loop), list(map(self._of, group))
        small = own.size + sum(other.size for other in others) <= _MOST_OPS
        return small and any({*own.reads, *own.writes} & {*other.reads, *other.writes} for other in others)

    def _depends(self, later: Operation, earlier: Operation) -> bool:
        second, first, overlaps = self._of(later), self._of(earlier), self.aliasing.overlaps_any
        if not second.inputs.isdisjoint(earlier.results):
            return True
        if any(overlaps(array, first.writes) for array in (*second.reads, *second.writes)):
            return True
        return any(overlaps(array, second.writes) for array in first.reads)

    def _bring(self, group: Group, loop: scf.ForOp, pinned: set[scf.ForOp]) -> bool:
        """Move `loop` to just after the group. What it needs on the way, and every check, goes before the group."""
        if not any(op is loop for op in ops_after(group[-1])):
            return False
        ahead: list[Operation] = []
        for op in reversed(ops_between(group[-1], loop)):
            if isinstance(op, Failing) or any(self._depends(later, op) for later in (loop, *ahead)):
                movable = is_arithmetic(op) or isinstance(op, Failing | Allocation | kd.LoadOp)
                if not movable and not (isinstance(op, scf.ForOp) and op not in pinned and self.is_free(op)):
                    return False
                ahead.append(op)
            elif self._of(op).is_fixed:
                return False
        if any(self._depends(op, member) for op in ahead for member in group):
            return False
        if any(not self._of(loop).inputs.isdisjoint(member.results) for member in group):
            return False
        for op in reversed(ahead):
            Builder.before(group[0]).insert(op)
        if group[-1].next_op is not loop:
            Builder.after(group[-1]).insert(loop)
        return True

    def forget(self) -> None:
        """After a rewrite has replaced ops."""
        self._effects.clear()
