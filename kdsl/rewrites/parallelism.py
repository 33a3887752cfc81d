"""Decides which loops are parallel: the promised ones that can be, and the others where that is proved."""

import functools

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from kdsl.analysis.dependences import Dependences
from kdsl.analysis.memory import Aliasing, is_independent_by_making, is_opaque, is_repeatable
from kdsl.analysis.promises import Verdict, judge_arrays
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import may_reorder, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import REORDERS_ERRORS, STRICT
from kdsl.dialects.structure import Failing, Loop, enclosing, inner_ops, loops_in, replace, terminator


def settle_parallelism(function: func.FuncOp, prover: Prover) -> None:
    aliasing, strict = Aliasing(function), STRICT in function.attributes
    loops = [
        loop for loop in loops_in(function) if not any(kd.BORDER in op.attributes for op in (loop, *enclosing(loop)))
    ]
    promised = {loop for loop in loops if isinstance(loop, kd.ParallelOp)}
    # Which error is raised is open only inside a parallel loop. Elsewhere the general version has to find the first.
    repeatable = aliasing.disjoint and is_repeatable(function)
    any_error = {loop for loop in loops if not promised.isdisjoint(enclosing(loop))}
    around_promise = {outer for loop in promised for outer in enclosing(loop)}

    reorders = functools.partial(may_reorder, strict=strict)

    def keeps_promise(loop: Loop) -> bool:
        verdicts = judge_arrays(loop, Dependences(loop, prover, aliasing))
        if any(not verdict.is_safe or not all(map(reorders, verdict.reductions)) for verdict in verdicts):
            return False
        for verdict in verdicts:
            _form_updates(verdict)
        return True

    def is_independent(loop: Loop) -> bool:
        reorders_errors = loop not in any_error and any(isinstance(op, Failing) for op in inner_ops(loop))
        if loop in around_promise or (reorders_errors and not repeatable):
            return False
        if not is_independent_by_making(loop, aliasing) and any(Dependences(loop, prover, aliasing).conflicts()):
            return False
        if reorders_errors:
            function.attributes[REORDERS_ERRORS] = UnitAttr()
        return True

    for loop in loops:
        possible = all(map(reorders, reductions_of(loop))) and not any(map(is_opaque, inner_ops(loop)))
        parallel = possible and (keeps_promise(loop) if loop in promised else is_independent(loop))
        if parallel != (loop in promised):
            set_parallel(loop, parallel)


def _form_updates(verdict: Verdict) -> None:
    for load in [load for load in verdict.watchers if load.parent]:
        b, type = Builder.before(load), load.result.type
        replace(load, b.create(kd.AtomicOp, [b.nothing(type), *load.operands], [type], combiner=kd.KEEP).results)
    for store, update in verdict.updates.items():
        b = Builder.before(store)
        value = update.operand
        if update.subtracts:
            value = b.op("negf", value) if update.reduction.rounds else b.sub(0, value)
        b.create(kd.UpdateOp, [value, *store.operands[1:]], combiner=update.reduction.combiner)
        replace(store)
        for op in update.ops:
            op.detach()
            op.erase()


def make_serial(function: func.FuncOp) -> None:
    for loop in loops_in(function):
        if isinstance(loop, kd.ParallelOp):
            set_parallel(loop, False)


def set_parallel(loop: Loop, parallel: bool) -> None:
    """Exchange `scf.for` and `kd.parallel` around the same body."""
    b, block = Builder.before(loop), loop.body.detach_block(0)
    end = terminator(block)
    kinds: tuple[type[Operation], type[Operation]] = (
        (kd.ParallelOp, kd.YieldOp) if parallel else (scf.ForOp, scf.YieldOp)
    )
    Builder.before(end).create(kinds[1], end.operands)
    replace(end)
    other = b.create(kinds[0], loop.operands, loop.result_types, [block])
    other.attributes.update(loop.attributes)
    replace(loop, other.results)
