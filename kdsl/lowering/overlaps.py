"""Keeps `a += b` right for an argument that overlaps itself, where NumPy reads every element before it writes one."""

from xdsl.dialects import func, scf
from xdsl.ir import SSAValue

from kdsl.analysis.memory import Aliasing
from kdsl.analysis.nests import array_loops_in, chain_from
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import body_ops, counter, defined_in, replace
from kdsl.dialects.types import ArrayType, dtype_of
from kdsl.rewrites.nests.fusion import outer_blocks
from kdsl.rewrites.watching import step


@step
def read_before_updating(function: func.FuncOp) -> None:
    """for i: a[i] += 1  ->  for i: old[i] = a[i];  for i: a[i] = old[i] + 1"""
    aliasing = Aliasing(function)
    for chain in [chain_from(loop) for block in outer_blocks(function) for loop in array_loops_in(block)]:
        ops = [op for op in body_ops(chain[-1].body.block) if isinstance(op, kd.LoadOp | kd.StoreOp)]
        stored = {
            tuple(op.operands[1:]) for op in ops if isinstance(op, kd.StoreOp) and not aliasing.is_plain(op.array)
        }
        for load in [op for op in ops if isinstance(op, kd.LoadOp) and tuple(op.operands) in stored]:
            _load_early(chain, load)


def _load_early(chain: list[scf.ForOp], load: kd.LoadOp) -> None:
    b, inside, counters = Builder.before(chain[0]), defined_in(chain[0]), list(map(counter, chain))
    type = ArrayType.of(dtype_of(load.result.type), len(chain))
    old = b.create(kd.AllocOp, [loop.ub for loop in chain], [type]).result

    def nest(indices: list[SSAValue]) -> None:
        if len(indices) == len(chain):
            copier = Copier(b, dict(zip(counters, indices, strict=True)))
            return b.store(copier.recompute(load.result, inside.__contains__), old, indices)
        b.independent(0, chain[len(indices)].ub, lambda index: nest([*indices, index]))

    nest([])
    replace(load, [Builder.before(load).load(old, counters)])
