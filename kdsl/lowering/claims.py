"""For the simulator: marks the accesses for which a parallel loop's promise is taken on trust."""

from collections.abc import Iterator

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import DenseArrayBase, i32, i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.dependences import Dependences
from kdsl.analysis.memory import Aliasing, accesses_in, is_independent_by_making
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd, sim
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import Access, Loop, counter, defined_in, enclosing, loops_in, replace, terminator
from kdsl.interface.simulation import Touch
from kdsl.rewrites.watching import step


@step
def claim_doubtful_accesses(function: func.FuncOp, prover: Prover) -> None:
    aliasing = Aliasing(function)
    loops = [loop for loop in loops_in(function) if isinstance(loop, kd.ParallelOp)]
    doubtful = {loop: found for loop in loops if (found := _doubtful(loop, prover, aliasing))}
    for outer in dict.fromkeys(op for loop in doubtful for op in enclosing(loop)):
        if isinstance(outer, scf.WhileOp):
            _count_iterations(outer)
    for number, (loop, accesses) in enumerate(doubtful.items()):
        counters = list(_counters(loop))[::-1]
        for access in accesses:
            stored = [access.value] if isinstance(access, kd.StoreOp) else []
            sizes = DenseArrayBase.from_list(i32, [1, len(access.indices), len(counters), len(stored)])
            Builder.before(access).create(
                sim.ClaimOp,
                [access.array, *access.indices, *counters, *stored],
                touch=int(_touch(access)),
                loop=number,
                loop_location=loop.location,
                operandSegmentSizes=sizes,
            )


def _touch(access: Access) -> Touch:
    if isinstance(access, kd.StoreOp):
        return Touch.WRITE
    return Touch.ATOMIC if isinstance(access, kd.Write) else Touch.READ


def _doubtful(loop: kd.ParallelOp, prover: Prover, aliasing: Aliasing) -> list[Access]:
    if is_independent_by_making(loop, aliasing) or (prover.form(loop.ub) - prover.form(loop.lb)).constant == 1:
        return []
    conflicts = Dependences(loop, prover, aliasing).conflicts()
    roots = {root for conflict in conflicts for root in aliasing.roots(conflict.write.array)}
    found: dict[Access, None] = {}
    for root in roots - defined_in(loop):  # what an iteration makes is its own
        accesses = [access for access in accesses_in(loop) if root in aliasing.roots(access.array)]
        if any(_touch(access) is not Touch.ATOMIC for access in accesses):
            found |= dict.fromkeys(accesses)
    return [access for access in accesses_in(loop) if access in found]


def _counters(loop: Operation) -> Iterator[SSAValue]:
    inner = loop
    for op in (loop, *enclosing(loop)):
        if isinstance(op, Loop):
            yield counter(op)
        elif isinstance(op, scf.WhileOp) and inner.parent is not None:
            yield inner.parent.args[-1]
        inner = op


def _count_iterations(loop: scf.WhileOp) -> None:
    """Give both blocks a counter as their last argument."""
    blocks = [region.detach_block(0) for region in loop.regions]
    for block in blocks:
        end = terminator(block)
        end.set_operands([*end.operands, Builder.before(end).add(block.insert_arg(i64, len(block.args)), 1)])
    b = Builder.before(loop)
    counted = b.create(scf.WhileOp, [*loop.operands, b.constant(0)], [*loop.result_types, i64], blocks)
    counted.attributes.update(loop.attributes)
    replace(loop, counted.results[:-1])
