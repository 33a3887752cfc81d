"""Takes loads that are safe anyway out of branches, so that lanes need no mask for them and scalars no jump."""

from xdsl.dialects import func, scf

from kdsl.analysis.memory import Aliasing, is_opaque, written_in
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import AnyLoop, blocks_of, body_ops, defined_in, enclosing, inner_ops
from kdsl.dialects.types import is_float
from kdsl.rewrites.invariants import is_in_range
from kdsl.rewrites.watching import step

_MOST_OPS = 40  # in a branch; one that is longer is better skipped whole


@step
def speculate_loads(function: func.FuncOp, prover: Prover) -> None:
    """if c: f(x[i])  ->  v = x[i]; if c: f(v)"""
    aliasing = Aliasing(function)
    for branch in [op for op in function.walk(region_first=True) if isinstance(op, scf.IfOp) and not op.attributes]:
        around, ops = list(enclosing(branch)), list(inner_ops(branch))
        if not any(isinstance(op, AnyLoop) for op in around) or any(kd.BORDER in op.attributes for op in around):
            continue
        if len(ops) > _MOST_OPS or any(isinstance(op, AnyLoop) or is_opaque(op) for op in ops):
            continue
        inside = defined_in(branch)
        for block in blocks_of(branch):
            written = []
            for op in body_ops(block):
                written += written_in(op)
                if not inside.isdisjoint(op.operands):
                    continue
                if isinstance(op, kd.LoadOp):
                    moves = not aliasing.overlaps_any(op.array, written) and is_in_range(op.operands, branch, prover)
                else:
                    moves = is_arithmetic(op) and not is_float(op.results[0].type)
                if moves:
                    Builder.before(branch).insert(op)
                    inside.difference_update(op.results)
