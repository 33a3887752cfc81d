"""Which arrays an op reads and writes, and which of them may be the same memory."""

from collections.abc import Iterable, Iterator

from xdsl.dialects import func, scf
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue, Use

from kdsl.dialects import device, foreign, kd, launch, simd
from kdsl.dialects.array import Iterating, MatmulOp, ViewOp
from kdsl.dialects.functions import DISJOINT
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.structure import Access, AnyLoop, Failing, defined_in, inner_ops, precedes, sources
from kdsl.dialects.types import ArrayType

Roots = frozenset[SSAValue]
_READS = (kd.LoadOp, kd.UpdateOp, kd.Atomic)
_WRITES = (kd.Write, simd.Store)
_STRUCTURE = (AnyLoop, scf.IfOp, scf.YieldOp, scf.ConditionOp, kd.YieldOp, func.ReturnOp, launch.TasksOp, launch.GridOp)
_ONLY_READ = (MatmulOp, ViewOp, PrimitiveOp, kd.PrintOp)
_VIEWS = (kd.ViewOp, kd.StridedOp)
Allocation = kd.AllocOp | kd.ScratchOp
_KNOWN = (Access, Failing, simd.Load, simd.Store, device.LoadOp, Allocation, kd.FreeOp, Iterating, *_STRUCTURE)


def roots_of(array: SSAValue) -> Roots:
    """The arguments and allocations that `array` may be, or be a view of."""
    seen, pending, roots = {array}, [array], set()
    while pending:
        value = pending.pop()
        inputs = sources(value)
        if not inputs and isinstance(value, OpResult):
            inputs = [operand for operand in value.op.operands if isinstance(operand.type, ArrayType)]
        if not inputs and not isinstance(value.owner, kd.AbsentOp):
            roots.add(value)
        pending += [other for other in inputs if other not in seen]
        seen.update(inputs)
    return frozenset(roots)


def is_opaque(op: Operation) -> bool:
    """Whether `op` is one whose effects kdsl does not know, such as a user's own. Nothing moves across it."""
    return not (is_arithmetic(op) or isinstance(op, (*_KNOWN, kd.PrefetchOp, simd.FenceOp)))


def accesses_in(op: Operation) -> list[Access]:
    return [inner for inner in op.walk() if isinstance(inner, Access)]


def written_in(op: Operation, *, visibly: bool = False) -> list[SSAValue]:
    """The arrays that `op`, or any op inside it, may write. `visibly` leaves out those not lent to foreign code."""
    arrays: dict[SSAValue, None] = {}
    for inner in op.walk():
        if type(inner) is foreign.OffloadOp:
            arrays.update(dict.fromkeys(inner.written))
        elif visibly and type(inner) is foreign.CallOp:
            arrays.update(dict.fromkeys(inner.lent))
        elif isinstance(inner, _WRITES) or ((inner is not op or not inner.regions) and is_opaque(inner)):
            arrays.update((operand, None) for operand in inner.operands if isinstance(operand.type, ArrayType))
    return list(arrays)


def writers_in(op: Operation) -> list[Operation]:
    """The ops in it that may write memory, also at `traced`."""
    return [it for it in op.walk() if isinstance(it, kd.Write) or (is_opaque(it) and not isinstance(it, _ONLY_READ))]


def foreign_calls_in(op: Operation) -> list[foreign.CallOp]:
    return [inner for inner in op.walk() if type(inner) is foreign.CallOp]


def written_outside(op: Operation) -> list[SSAValue]:
    """Those of the written arrays that `op` did not make for itself."""
    written = written_in(op)
    inside = defined_in(op) if written else set()
    return [each for each in written if not roots_of(each) <= inside]


def is_pure(op: Operation) -> bool:
    """Whether its regions cannot fail, and change nothing outside them."""
    return not any(isinstance(inner, Failing) or is_opaque(inner) for inner in inner_ops(op)) and not written_outside(
        op
    )


def read_in(op: Operation) -> list[SSAValue]:
    return list(dict.fromkeys(inner.array for inner in op.walk() if isinstance(inner, _READS)))


def is_repeatable(function: func.FuncOp) -> bool:
    """Whether a run that was cut short leaves no trace in another: the function reads no argument that it writes."""
    aliasing = Aliasing(function)
    written = [each for each in written_in(function) if aliasing.may_be_argument(each)]
    if any(map(is_opaque, inner_ops(function))):
        return False
    return not any(aliasing.overlaps_any(each, written) for each in read_in(function))


def can_run_twice(loop: Operation, aliasing: "Aliasing") -> bool:
    """Whether it leaves the same behind if some iterations are repeated: it only stores, and reads none of that."""
    written = written_in(loop)
    if loop.results or any(map(is_opaque, inner_ops(loop))):
        return False
    return not any(aliasing.overlaps_any(each, written) for each in read_in(loop))


def base_of(view: SSAValue) -> SSAValue:
    while isinstance(view.owner, _VIEWS):
        view = view.owner.array
    return view


def uses_with_views(array: SSAValue) -> Iterator[Use[SSAValue]]:
    for use in array.uses:
        yield use
        if isinstance(use.operation, _VIEWS):
            yield from uses_with_views(use.operation.result)


class Aliasing:
    def __init__(self, function: func.FuncOp) -> None:
        self.disjoint = DISJOINT in function.attributes
        self._roots: dict[SSAValue, Roots] = {}
        self._overlaps: dict[tuple[SSAValue, SSAValue], bool] = {}

    def roots(self, array: SSAValue) -> Roots:
        if array not in self._roots:
            self._roots[array] = roots_of(array)
        return self._roots[array]

    def may_be_argument(self, array: SSAValue) -> bool:
        return any(isinstance(root, BlockArgument) for root in self.roots(array))

    def is_plain(self, array: SSAValue) -> bool:
        """Whether its memory can be reached only in ways that the IR shows."""
        return self.disjoint or not self.may_be_argument(array)

    def may_overlap(self, first: SSAValue, second: SSAValue) -> bool:
        """At one time. Two arrays that a loop swaps never do, nor does a new array with one from before it."""
        if first is second:
            return True
        if (known := self._overlaps.get((first, second))) is None:
            known = self._overlaps[first, second] = self._may_meet(first, second, set())
        return known

    def _may_meet(self, x: SSAValue, y: SSAValue, apart: set[frozenset[SSAValue]]) -> bool:
        """By induction over the iterations of loops, for which the pairs in `apart` are taken not to."""
        x, y = base_of(x), base_of(y)
        if x is y:
            return True
        if (self.roots(x).isdisjoint(self.roots(y)) and (self.is_plain(x) or self.is_plain(y))) or {x, y} in apart:
            return False
        apart.add(frozenset((x, y)))
        if x.owner is y.owner:
            pairs = list(zip(sources(x), sources(y), strict=True))
            return not pairs or any(self._may_meet(*pair, apart) for pair in pairs)
        if not precedes(x, y):
            x, y = y, x
        return not precedes(x, y) or any(self._may_meet(x, source, apart) for source in sources(y))

    def overlaps_any(self, array: SSAValue, others: Iterable[SSAValue]) -> bool:
        return any(self.may_overlap(array, other) for other in others)


def promise_covers(loop: Operation, op: Operation, aliasing: Aliasing) -> bool:
    """Whether `op` is a foreign call that the loop's iterations may make at once. No promise covers overlap."""
    return isinstance(loop, kd.ParallelOp) and isinstance(op, foreign.CallOp) and all(map(aliasing.is_plain, op.lent))


def is_independent_by_making(loop: Operation, aliasing: Aliasing) -> bool:
    """Whether it is the loop of an array operation, and what that takes for granted holds."""
    return kd.INDEPENDENT in loop.attributes and (aliasing.disjoint or all(map(aliasing.is_plain, written_in(loop))))
