"""Decides which loops are parallel: the promised ones that can be, and the others where that is proved."""

import functools

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from kdsl.analysis.dependences import Certainty, Conflict, Dependences
from kdsl.analysis.memory import (
    Aliasing,
    foreign_calls_in,
    is_independent_by_making,
    is_opaque,
    is_repeatable,
    promise_covers,
)
from kdsl.analysis.promises import Verdict, judge_arrays
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import Reduction, may_reorder, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import REORDERS_ERRORS, STRICT
from kdsl.dialects.structure import (
    Failing,
    Loop,
    carried,
    enclosing,
    inner_ops,
    is_placed,
    loops_in,
    replace,
    terminator,
)
from kdsl.rewrites.watching import Topic, remark, step


@step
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

    def is_possible(loop: Loop) -> bool:
        for value, reduction in zip(carried(loop), reductions_of(loop), strict=True):
            if not reorders(reduction):
                return _in_order(loop, _why_carried_in_order(reduction), value)
        opaque = next((op for op in inner_ops(loop) if is_opaque(op) and not promise_covers(loop, op, aliasing)), None)
        return opaque is None or _in_order(loop, "{} has effects that must keep their order", opaque)

    def keeps_promise(loop: Loop) -> bool:
        if kd.PROVED in loop.attributes:
            return True
        if is_placed(loop) and (prover.form(loop.ub) - prover.form(loop.lb)).constant == 1:
            return True  # a lone block
        verdicts = judge_arrays(loop, Dependences(loop, prover, aliasing))
        lent = [array for call in foreign_calls_in(loop) for array in call.lent]
        for verdict in verdicts:
            is_watched = verdict.updates and aliasing.overlaps_any(verdict.array, lent)  # so it can have no copies
            if not verdict.is_safe or not all(map(reorders, verdict.reductions)) or is_watched:
                return _depends(loop, verdict.conflict)
        for verdict in verdicts:
            _form_updates(verdict)
        return True

    def is_independent(loop: Loop) -> bool:
        if kd.SERIAL in loop.attributes:
            return _in_order(loop, "the schedule binds other loops")
        if loop in around_promise:
            return _in_order(loop, "it is not marked parallel, and a loop inside it is")
        failing = None if loop in any_error else next((op for op in inner_ops(loop) if isinstance(op, Failing)), None)
        by_making = is_independent_by_making(loop, aliasing)
        if not by_making and (conflict := next(Dependences(loop, prover, aliasing).conflicts(), None)):
            return _depends(loop, conflict)
        if failing and not repeatable:
            return _in_order(loop, "{} may raise, and the error must be that of the first iteration that does", failing)
        if failing:
            function.attributes[REORDERS_ERRORS] = UnitAttr()
        return True

    for loop in loops:
        parallel = is_possible(loop) and (keeps_promise(loop) if loop in promised else is_independent(loop))
        if parallel:
            remark(loop, "", topic=Topic.PARALLEL)
        if parallel != (loop in promised):
            set_parallel(loop, parallel)


def _in_order(loop: Loop, why: str, *mentioned: object) -> bool:
    remark(loop, why, *mentioned, topic=Topic.IN_ORDER)
    return False


def _why_carried_in_order(reduction: Reduction | None) -> str:
    if reduction is None:
        return "a dependence: each iteration needs {} from the one before"
    if reduction.in_order:
        return "with NaN, {} depends on the order; `max(s, v)` or `min(s, v)`, with the variable first, would not"
    return "`strict=True` keeps the order in which {} is rounded"


def _depends(loop: Loop, conflict: Conflict) -> bool:
    if conflict.certainty is Certainty.OVERLAP:
        return _in_order(loop, "{} writes an argument that may overlap itself or another", conflict.write)
    writes = "writes" if conflict.certainty is Certainty.CERTAIN else "may write"
    does = "reads" if isinstance(conflict.other, kd.LoadOp) else "writes"
    text = f"a dependence: {{}} {writes} an element that {{}} {does} in another iteration"
    return _in_order(loop, text, conflict.write, conflict.other)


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


@step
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
