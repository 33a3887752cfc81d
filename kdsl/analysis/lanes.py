"""How values would differ between the lanes, if the iterations of a loop became lanes."""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from kdsl.analysis.memory import Allocation, foreign_calls_in, is_opaque
from kdsl.dialects import foreign, kd, simd
from kdsl.dialects.functions import PITCHES
from kdsl.dialects.opcodes import integer_of, opcode_of
from kdsl.dialects.structure import (
    Access,
    AnyLoop,
    Loop,
    blocks_of,
    body_ops,
    carried,
    counter,
    defined_in,
    enclosing,
    inner_ops,
    passed_on,
    sources,
    yielded,
)
from kdsl.dialects.types import ArrayType, array_type, lanes_of

_LARGEST_STRIDE = 1 << 20


class Lanes:
    def __init__(self, loop: Loop, *, holds_carried: bool = False) -> None:
        """With `holds_carried`, all lanes begin with the same values of what the loop carries."""
        self._strides: dict[SSAValue, int | None] = dict.fromkeys(carried(loop), 0 if holds_carried else None)
        self._strides[counter(loop)] = 1
        self._changed = True
        while self._changed:
            self._changed = False
            self._visit(loop.body.block)
        ops = [op for op in inner_ops(loop) if not _is_only_call(op, loop)]
        self.allocations = [op for op in ops if isinstance(op, Allocation)]
        """Each gets one more axis, along which the lanes have their own elements. So its stride is 1."""
        arrays = [value for value, stride in self._strides.items() if stride != 0 and isinstance(value.type, ArrayType)]
        self.possible = not any(map(_needs_own_thread, ops)) and all(map(self._can_have_lanes, arrays))
        if self.allocations and not defined_in(loop).isdisjoint(n for op in self.allocations for n in op.shape):
            self.possible = False

    def _can_have_lanes(self, array: SSAValue) -> bool:
        def is_plain(op: Operation, index: int) -> bool:
            if any(kd.RARELY in outer.attributes for outer in enclosing(op)):  # which runs lane by lane
                return False
            return isinstance(op, kd.LoadOp | kd.StoreOp | kd.DimOp) or passed_on(op, index) is not None

        plain = all(is_plain(use.operation, use.index) for use in array.uses)
        return plain and self._strides[array] == 1 and not array_type(array).is_complex

    def stride(self, value: SSAValue) -> int | None:
        """What each lane adds to the one before it: 0 for a uniform value, and None where there is no such rule."""
        return self._strides.get(value, 0)

    def is_uniform(self, *values: SSAValue) -> bool:
        return all(self._strides.get(value, 0) == 0 for value in values)

    def diverges(self, op: Operation) -> bool:
        """Whether lanes may take different ways through a branch or loop."""
        if isinstance(op, scf.WhileOp):
            return not self.is_uniform(yielded(op.before_region.block)[0])
        if isinstance(op, Loop):  # bounds that move together, as those of a window do, give all lanes one length
            return self.stride(op.lb) is None or self.stride(op.lb) != self.stride(op.ub)
        return not self.is_uniform(op.operands[0])

    def _set(self, value: SSAValue, stride: int | None) -> None:
        known = self._strides.setdefault(value, stride)
        if known != stride and known is not None:
            self._strides[value], self._changed = None, True

    def _join(self, value: SSAValue, inputs: Sequence[SSAValue]) -> None:
        for source in inputs:
            self._set(value, self.stride(source))

    def _visit(self, block: Block) -> None:
        for op in body_ops(block):
            if op.regions:
                self._visit_structured(op)
            else:
                for result in op.results:
                    self._set(result, self._transfer(op))

    def _visit_structured(self, op: Operation) -> None:
        if isinstance(op, Loop):
            self._set(counter(op), self.stride(op.lb))
        for block in blocks_of(op):
            for argument in block.args:
                self._join(argument, sources(argument)[:1])
            self._visit(block)
        diverges = self.diverges(op)
        for block in blocks_of(op):
            for argument in block.args:
                self._join(argument, sources(argument))
        if isinstance(op, Loop) and diverges:  # lanes that have finished keep their values
            for argument in carried(op):
                self._set(argument, None)
        for result in op.results:
            self._set(result, None) if diverges else self._join(result, sources(result))

    def _transfer(self, op: Operation) -> int | None:
        strides = [self.stride(operand) for operand in op.operands]
        if isinstance(op, kd.Atomic | foreign.CallOp):
            return None
        if isinstance(op, Allocation):
            return 1
        if all(stride == 0 for stride in strides) or (isinstance(op, kd.DimOp) and strides == [1]):
            return 0
        if len(strides) != 2 or strides[0] is None or strides[1] is None or op.results[0].type != i64:
            return None
        factor = integer_of(op.operands[1])
        match opcode_of(op):
            case "addi":
                stride = strides[0] + strides[1]
            case "subi":
                stride = strides[0] - strides[1]
            case "muli" if factor is not None:
                stride = strides[0] * factor
            case _:
                return None
        return stride if abs(stride) <= _LARGEST_STRIDE else None


def _is_only_call(op: Operation, loop: Loop) -> bool:
    """Lanes take turns at it, and so keep the order of a thread's calls. Two calls might be a lock and its release."""
    if type(op) is not foreign.CallOp or any(isinstance(inner, Allocation) for inner in inner_ops(loop)):
        return False
    nearest = next(outer for outer in enclosing(op) if isinstance(outer, AnyLoop))
    return nearest is loop and len(foreign_calls_in(loop)) == 1


def _needs_own_thread(op: Operation) -> bool:
    """A loop around an atomic may wait for another iteration, which as a lane would never come."""
    waits = isinstance(op, scf.WhileOp) and any(isinstance(inner, kd.Atomic) for inner in inner_ops(op))
    return waits or is_opaque(op) or is_in_lanes(op)


def is_in_lanes(op: Operation) -> bool:
    """Whether it works on vectors already."""
    return isinstance(op, simd.Store) or any(lanes_of(result.type) for result in op.results)


def inner_axis(array: SSAValue) -> int | None:
    """The index that counts neighbours in memory."""
    type = array_type(array)
    return type.rank if type.is_complex else type.unit_axis


def known_strides(array: SSAValue) -> dict[int, int]:
    """For those of its indices whose stride is a constant."""
    type, strides = array_type(array), {}
    if type.unit_axis is not None:
        strides[type.unit_axis] = len(type.parts)
    if type.rank > 1 and type.unit_axis == type.rank - 1 and (pitch := _pitch(array)):
        strides[type.rank - 2] = pitch * len(type.parts)
    return strides | {type.rank: 1} if type.is_complex else strides


def _pitch(array: SSAValue) -> int | None:
    if isinstance(array.owner, Allocation):
        return integer_of(array.owner.shape[-1])
    function = array.block.parent_op() if isinstance(array, BlockArgument) else None
    pitches = function.attributes.get(PITCHES) if function else None
    return int(pitches.get_values()[array.index]) if isinstance(pitches, DenseArrayBase) else None  # type: ignore[attr-defined]


def element_step(op: Access, lanes: Lanes) -> int | None:
    """How many scalars lie from one lane's to the next one's in memory, if that is a constant."""
    if not lanes.is_uniform(op.array):
        return lanes.stride(op.array) if lanes.is_uniform(*op.indices) else None
    strides, total = known_strides(op.array), 0
    for axis, step in enumerate(map(lanes.stride, op.indices)):
        if step is None or (step and axis not in strides):
            return None
        total += step * strides.get(axis, 0)
    return total
