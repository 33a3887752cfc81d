"""The arithmetic of a contraction's innermost loop, over one row of a thread's sums."""

from collections.abc import Mapping

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.contractions import Contraction
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import CASTS, opcode_of
from kdsl.dialects.structure import blocks_of, carried, counter, yielded
from kdsl.dialects.types import lanes_of
from kdsl.rewrites.gpu.contraction.registers import Step


class _RowCopier(Copier):
    """Values that differ along the row are vectors. Both arms of a branch run, since they only compute."""

    def copy(self, op: Operation) -> Values:
        if isinstance(op, scf.IfOp):
            arms = zip(*(self.inline(block) for block in blocks_of(op)), strict=True)
            return [self.b.op("select", *self._alike([self.get(op.cond), *pair])) for pair in arms]
        opcode = str(opcode_of(op))
        to = op.results[0].type if opcode in CASTS else None
        return [self.b.op(opcode, *self._alike(self.get_all(op.operands)), to=to)]

    def _alike(self, values: Values) -> Values:
        lanes = max(lanes_of(value.type) or 0 for value in values)
        return [self.b.broadcast(value, lanes) if lanes and not lanes_of(value.type) else value for value in values]


def row_step(
    b: Builder, contraction: Contraction, known: Mapping[SSAValue, SSAValue], top: SSAValue, start: SSAValue
) -> Step:
    """For the tile whose first counters are `top` and `start`. `known` has the values that a whole block shares."""
    depth, left_side, right_side = contraction.depth, contraction.left, contraction.right
    ops = [op for op in contraction.step if op.results[0] not in known]

    def step(sums: Values, left: Values, right: Values, row: SSAValue, columns: SSAValue, at: SSAValue) -> Values:
        copier, lanes = _RowCopier(b, known), lanes_of(columns.type) or 0
        copier.bind([*carried(depth), *left_side.values, *right_side.values], [*sums, *left, *right])
        copier.values[counter(left_side.loop)] = b.add(top, row)
        copier.values[counter(right_side.loop)] = b.add(b.broadcast(start, lanes), columns)
        copier.values[counter(depth)] = b.add(depth.lb, at)
        for op in ops:
            copier.visit(op)
        following = copier.get_all(yielded(depth.body.block))
        return [value if lanes_of(value.type) else b.broadcast(value, lanes) for value in following]

    return step
