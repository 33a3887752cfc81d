"""How values would differ between the lanes, if the iterations of a loop became lanes."""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import Allocation, foreign_calls_in, is_opaque
from kdsl.dialects import foreign, kd
from kdsl.dialects.opcodes import integer_of, opcode_of
from kdsl.dialects.structure import (
    AnyLoop,
    Loop,
    blocks_of,
    body_ops,
    carried,
    counter,
    enclosing,
    inner_ops,
    sources,
    yielded,
)
from kdsl.dialects.types import ArrayType

_LARGEST_STRIDE = 1 << 20


class Lanes:
    def __init__(self, loop: Loop) -> None:
        self._strides: dict[SSAValue, int | None] = {counter(loop): 1, **dict.fromkeys(carried(loop))}
        self._changed = True
        while self._changed:
            self._changed = False
            self._visit(loop.body.block)
        ops = [op for op in inner_ops(loop) if not _is_only_call(op, loop)]
        self.possible = not any(map(_needs_own_thread, ops)) and not any(
            isinstance(value.type, ArrayType) and stride != 0 for value, stride in self._strides.items()
        )

    def stride(self, value: SSAValue) -> int | None:
        """What each lane adds to the one before it: 0 for a uniform value, and None where there is no such rule."""
        return self._strides.get(value, 0)

    def is_uniform(self, *values: SSAValue) -> bool:
        return all(self._strides.get(value, 0) == 0 for value in values)

    def diverges(self, op: Operation) -> bool:
        """Whether lanes may take different ways through a branch or loop."""
        if isinstance(op, scf.WhileOp):
            return not self.is_uniform(yielded(op.before_region.block)[0])
        return not self.is_uniform(*op.operands[: 1 if isinstance(op, scf.IfOp) else 2])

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
        if all(stride == 0 for stride in strides):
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
    return waits or is_opaque(op) or isinstance(op, Allocation)
