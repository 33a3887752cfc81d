"""The parts of a block's body: loops that its threads share out, control flow that they all follow, and its arrays."""

import bisect
import math
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Allocation, accesses_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd, sim
from kdsl.dialects.structure import Access, Loop, blocks_of, body_ops, defined_in, inner_ops
from kdsl.dialects.types import ArrayType
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.scopes import Scope

PRODUCT, TENSOR = "kd.product", "kd.tensor"
"""Attributes of a nest that adds the product of two of the block's arrays to a third, and may use tensor cores."""
_LONGEST = 1 << 16


def greatest(prover: Prover, extent: Polynomial, at: Operation) -> int | None:
    """A number that it never exceeds."""
    if extent.constant is not None:
        return max(extent.constant, 0)

    def is_enough(limit: int) -> bool:
        return prover.proves([-extent + limit], at)

    return bisect.bisect_left(range(_LONGEST), True, key=is_enough) if is_enough(_LONGEST) else None


def trips_of(prover: Prover, loop: Loop) -> Polynomial:
    return prover.form(loop.ub) - prover.form(loop.lb)


def is_shared_out(op: Operation) -> bool:
    """A loop that only happens to be parallel stays whole if it has work for the whole block inside."""
    if not isinstance(op, kd.ParallelOp) or kd.BLOCKS in op.attributes:
        return False
    marks = {kd.THREADS, kd.INDEPENDENT}
    inside = (mark for inner in inner_ops(op) for mark in inner.attributes)
    return not marks.isdisjoint(op.attributes) or (marks | {kd.SHARED}).isdisjoint(inside)


def is_only_accessed(array: SSAValue) -> bool:
    """Then nothing depends on its strides."""
    return all(isinstance(use.operation, Access | sim.ClaimOp) for use in array.uses)


def _holds_arrays(op: Operation) -> bool:
    """What one thread makes or chooses there could not be handed to the others."""
    chooses = bool(op.regions) and any(isinstance(result.type, ArrayType) for result in op.results)
    return chooses or any(isinstance(inner, Allocation) for inner in op.walk())


class Group(Band):
    """A perfect nest whose iterations go to different threads.

    If it has `children`, such as the loops along a row, each iteration goes to a team, which shares those out.
    """

    def __init__(self, loop: kd.ParallelOp, scope: Scope, parent: "Group | None" = None) -> None:
        self.parent, self.by_hand, loops = parent, kd.THREADS in loop.attributes, [loop]
        while (inner := sole_inner_loop(loops[-1], scope.aliasing)) and self._may_share(inner):
            if not defined_in(loop).isdisjoint((inner.lb, inner.ub)):
                break
            loops.append(inner)
        super().__init__(loop, scope, loops)
        self.inside: set[SSAValue] = parent.inside if parent else defined_in(loop)
        self.extents = {each: trips_of(scope.prover, each) for each in loops}
        self.bounds = {each: greatest(scope.prover, extent, each) for each, extent in self.extents.items()}
        is_leaf = parent or PRODUCT in loop.attributes or any(map(_holds_arrays, self.ops))
        inner_loops = [] if is_leaf else [op for op in self.ops if isinstance(op, kd.ParallelOp)]
        self.children: dict[Operation, Group] = {
            op: Group(op, scope, self) for op in inner_loops if self._may_share(op)
        }

    def _may_share(self, inner: kd.ParallelOp) -> bool:
        return kd.THREADS in inner.attributes or not self.by_hand

    @property
    def context(self) -> list[kd.ParallelOp]:
        return [*(self.parent.loops if self.parent else ()), *self.loops]

    @property
    def area(self) -> int | None:
        """The most iterations."""
        known = [bound for bound in self.bounds.values() if bound is not None]
        return math.prod(known) if len(known) == len(self.loops) else None

    def family(self) -> list["Group"]:
        return [self, *self.children.values()]


class Body:
    def __init__(self, scope: Scope, ops: Sequence[Operation]) -> None:
        self.scope, self.ops = scope, ops
        self.groups: dict[Operation, Group] = {}
        self.around: set[Operation] = set()
        self.arrays: dict[SSAValue, Allocation] = {}
        self._divide(ops)
        self.group_of = {access: group for group in self.all_groups() for access in accesses_in(group.outer)}
        """The innermost, for each access that stands in one."""
        self.bounds: dict[Loop, int | None] = {
            loop: bound for group in self.all_groups() for loop, bound in group.bounds.items()
        }

    def _divide(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if isinstance(op, Allocation):
                self.arrays[op.result] = op
            elif isinstance(op, kd.ParallelOp) and is_shared_out(op):
                self.groups[op] = Group(op, self.scope)
            elif _holds_arrays(op) or any(isinstance(inner, kd.ParallelOp) for inner in op.walk()):
                self.around.add(op)
                self._divide([inner for block in blocks_of(op) for inner in body_ops(block)])

    def all_groups(self) -> Iterator[Group]:
        return (each for group in self.groups.values() for each in group.family())

    def is_global(self, array: SSAValue) -> bool:
        return self.scope.varying.isdisjoint(self.scope.aliasing.roots(array))

    def global_accesses(self, group: Group) -> list[Access]:
        return [access for access in group.accesses if self.is_global(access.array)]
