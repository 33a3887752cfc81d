"""What each value of a nest varies with, and which ops it takes to compute it elsewhere."""

from collections.abc import Container, Iterable, Sequence

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import Loop, body_ops, captured_by

_WITHOUT_EFFECT = (kd.LoadOp, scf.IfOp, scf.ForOp, kd.ParallelOp, scf.YieldOp, kd.YieldOp)


def inputs_of(op: Operation) -> list[SSAValue]:
    return [*op.operands, *captured_by(op)] if op.regions else list(op.operands)


def is_pure(op: Operation) -> bool:
    """Whether `op` only reads and computes, cannot fail, and ends."""
    return all(is_arithmetic(inner) or isinstance(inner, _WITHOUT_EFFECT) for inner in op.walk())


def loads_in(ops: Iterable[Operation]) -> list[kd.LoadOp]:
    return [inner for op in ops for inner in op.walk() if isinstance(inner, kd.LoadOp)]


class Slices:
    """For loops of which each stands in the body of the one before. Any other op with regions counts as one op."""

    def __init__(self, loops: Sequence[Loop]) -> None:
        self.ops: list[Operation] = []
        """In the order in which they run, without the loops themselves."""
        self._variables: dict[SSAValue, frozenset[SSAValue]] = {}
        self._enter(loops)
        self._places = {op: place for place, op in enumerate(self.ops)}

    def _enter(self, loops: Sequence[Loop]) -> None:
        loop, block = loops[0], loops[0].body.block
        self._variables.update((value, frozenset({value})) for value in (*block.args, *loop.results))
        for op in body_ops(block):
            if op in loops[1:2]:
                self._enter(loops[1:])
            else:
                self.ops.append(op)
                self._variables.update(dict.fromkeys(op.results, self.variables(*inputs_of(op))))

    def is_inside(self, value: SSAValue) -> bool:
        return value in self._variables

    def variables(self, *values: SSAValue) -> frozenset[SSAValue]:
        """The counters, carried values and results of the loops on which these depend."""
        return frozenset().union(*(self._variables.get(value, ()) for value in values))

    def needed_for(self, values: Iterable[SSAValue], known: Container[SSAValue] = ()) -> list[Operation]:
        """The ops that compute `values` from the `known` ones, the loops' variables and what is outside, in order."""
        found: set[Operation] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            op = value.owner
            if isinstance(op, Operation) and op in self._places and op not in found and value not in known:
                found.add(op)
                pending += inputs_of(op)
        return sorted(found, key=self._places.__getitem__)
