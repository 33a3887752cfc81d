"""Code that is to run on the device, and what the host can know of it."""

from collections.abc import Iterable, Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing, Allocation, written_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import definition
from kdsl.dialects.structure import Loop, defined_in, sources
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.gpu.nests import Nest

_LARGEST_SIZE = 1 << 36


class Scope:
    def __init__(self, b: Builder, ops: Sequence[Operation], prover: Prover, aliasing: Aliasing) -> None:
        self.b, self.ops, self.prover, self.aliasing = b, ops, prover, aliasing
        self.varying: set[SSAValue] = {value for op in ops for value in (*defined_in(op), *op.results)}
        """The values that the host does not have."""
        self.written = [array for op in ops for array in written_in(op)]

    @staticmethod
    def of(nest: Nest) -> "Scope":
        return Scope(nest.b, [nest.loop], nest.prover, nest.aliasing)

    def walk(self) -> list[Operation]:
        return [inner for op in self.ops for inner in op.walk()]

    def is_constant(self, array: SSAValue) -> bool:
        return not self.overlaps_any(array, self.written)

    def overlaps_any(self, array: SSAValue, others: Iterable[SSAValue]) -> bool:
        """At any two times: arrays that a loop swaps do."""
        roots = self.aliasing.roots
        return any(
            self.aliasing.may_overlap(array, other)
            or (self.varying.issuperset((array, other)) and not roots(array).isdisjoint(roots(other)))
            for other in others
        )

    def has_bounded_arrays(self) -> bool:
        return all(self.most_elements(op) for op in self.walk() if isinstance(op, kd.AllocOp))

    def most_trips(self, loop: Loop) -> SSAValue | None:
        """This and the following are bounds, which the host computes."""
        bound = self._above(self.prover.form(loop.ub) - self.prover.form(loop.lb))
        return bound and self.b.op("maxsi", bound, 0)

    def most_elements(self, op: Allocation) -> SSAValue | None:
        """At least 1. A size that is absurd stays so, and cannot wrap."""
        b, size = self.b, self.b.constant(1)
        for extent in op.shape:
            if (limit := self._greatest(extent, 8)) is None:
                return None
            limit = b.op("maxsi", limit, 1)
            size = b.select(b.op("ult", limit, b.op("divui", _LARGEST_SIZE, size)), b.mul(size, limit), _LARGEST_SIZE)
        return size

    def _above(self, polynomial: Polynomial) -> SSAValue | None:
        bound = self.prover.bound(polynomial, lambda atom: atom not in self.varying, lower=False)
        return None if bound is None else evaluate(self.b, bound, {}, i64)

    def _greatest(self, value: SSAValue, depth: int) -> SSAValue | None:
        if (bound := self._above(self.prover.form(value))) is not None or depth <= 0:
            return bound
        (opcode, operands), owner = definition(value), value.owner
        if isinstance(owner, kd.DimOp):
            return self._longest(owner.array, owner.axis.value.data, depth - 1)
        if isinstance(owner, scf.IfOp) or opcode == "select":
            opcode, operands = "maxsi", operands[1:] or sources(value)
        if opcode not in ("maxsi", "minsi"):
            return None
        limits = [limit for operand in operands if (limit := self._greatest(operand, depth - 1)) is not None]
        return self.b.op(opcode, *limits) if len(limits) == 2 else limits[0] if limits and opcode == "minsi" else None

    def _longest(self, array: SSAValue, axis: int, depth: int) -> SSAValue | None:
        """Over all the arrays that this one may be."""
        b, longest, seen, pending = self.b, self.b.constant(0), {array}, [array]
        while pending:
            array = pending.pop()
            limit: SSAValue | None = longest
            if array not in self.varying:
                limit = b.dim(array, axis)
            elif isinstance(owner := array.owner, Allocation | kd.StridedOp):
                query = owner.shape[axis].owner
                if not (isinstance(query, kd.DimOp) and query.array in seen and query.axis.value.data == axis):
                    limit = self._greatest(owner.shape[axis], depth)
            elif isinstance(owner, kd.ViewOp):
                limit = self._longest(owner.array, axis + len(owner.indices), depth - 1) if depth > 0 else None
            elif inputs := sources(array):
                pending += [source for source in inputs if source not in seen]
                seen.update(inputs)
            elif not isinstance(owner, kd.AbsentOp):
                return None
            if limit is None:
                return None
            longest = b.op("maxsi", longest, limit)
        return longest
