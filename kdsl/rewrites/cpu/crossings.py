"""Makes a loop parallel whose iterations depend on just one of them, such as a pivot's."""

from xdsl.dialects import func, scf
from xdsl.ir import SSAValue

from kdsl.analysis.dependences import Certainty, Conflict, Dependences
from kdsl.analysis.memory import Aliasing, is_opaque
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import Failing, Loop, counter, defined_in, enclosing, inner_ops, loops_in
from kdsl.rewrites.parallelism import set_parallel
from kdsl.rewrites.watching import Topic, remark, step

_LEFT_ALONE = (kd.BORDER, kd.SERIAL, kd.SCHEDULED)


@step
def split_at_crossings(function: func.FuncOp, prover: Prover) -> None:
    """for j: d[j] = f(d[j], d[k])  ->  for j < k, j = k and j > k in turn: parallel j: d[j] = f(d[j], d[k])"""
    aliasing = Aliasing(function)
    serial = [loop for loop in loops_in(function) if isinstance(loop, scf.ForOp) and not loop.iter_args]
    for loop, crossing in [(loop, _crossing(loop, prover, aliasing)) for loop in serial if aliasing.disjoint]:
        if crossing is not None:
            remark(loop, "split in three around one iteration", topic=Topic.DESPITE)
            remark(loop, "", topic=Topic.PARALLEL)
            _split(loop, crossing)


def _crossing(loop: Loop, prover: Prover, aliasing: Aliasing) -> SSAValue | None:
    """The value that the counter has in one of any two iterations that touch the same element."""
    if any(mark in op.attributes for op in (loop, *enclosing(loop)) for mark in _LEFT_ALONE):
        return None
    if any(isinstance(op, Failing | kd.UpdateOp | kd.Atomic) or is_opaque(op) for op in inner_ops(loop)):
        return None
    index, inside = counter(loop), defined_in(loop)

    def candidates(conflict: Conflict) -> set[SSAValue]:
        write, other = conflict.write, conflict.other
        if write.array is not other.array or write.array in inside or conflict.certainty is Certainty.OVERLAP:
            return set()
        return {y for x, y in zip(write.indices, other.indices, strict=True) if x is index and y not in inside}

    common: set[SSAValue] | None = None
    for conflict in Dependences(loop, prover, aliasing).conflicts():
        if not (common := candidates(conflict) if common is None else common & candidates(conflict)):
            return None
    return common.pop() if common and len(common) == 1 else None


def _split(loop: Loop, crossing: SSAValue) -> None:
    b = Builder.after(loop)
    start, end = loop.lb, b.op("maxsi", loop.ub, loop.lb)
    before = b.clamp(crossing, start, end)
    after = b.select(b.op("slt", before, end), b.add(before, 1), end)

    def run(part: SSAValue) -> None:
        first, second = b.op("eq", part, 0), b.op("eq", part, 1)
        lower = b.select(first, start, b.select(second, before, after))
        loop.set_operands([lower, b.select(first, before, b.select(second, after, end)), loop.step])
        b.insert(loop)

    b.each(0, 3, run)
    set_parallel(loop, True)
