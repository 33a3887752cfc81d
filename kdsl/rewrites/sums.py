"""Keeps long sums of floats accurate, whatever their loops have become."""

import math

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue

from kdsl.analysis.reductions import accumulating_values, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import AnyLoop, loops_in, replace
from kdsl.rewrites.watching import step

_RUN, _RUN_OF_LOOPS = 32, 4  # iterations in a row that add, or that have loops which add


@step
def sum_in_runs(function: func.FuncOp) -> None:
    """for i: s += x[i]  ->  for each run: {t = what s lost to rounding last time; for i in run: t += x[i]; s += t}"""
    for loop in loops_in(function):
        if not isinstance(loop, scf.ForOp) or (mark := loop.attributes.pop(kd.ACCURATE, None)) is None:
            continue
        sums = [at for at, each in enumerate(reductions_of(loop)) if each and each.combiner == "addf"]
        length = _RUN_OF_LOOPS if _has_inner_sums(loop, sums) else _RUN
        if isinstance(mark, IntegerAttr):  # how many values an unrolled iteration adds
            length = math.ceil(_RUN / mark.value.data)
        if sums and kd.BORDER not in loop.attributes and not _is_within(loop, length):
            replace(loop, _in_runs(Builder.before(loop), loop, sums, length))


def _has_inner_sums(loop: scf.ForOp, sums: list[int]) -> bool:
    return any(isinstance(value.owner, AnyLoop) for at in sums for value in accumulating_values(loop, at))


def _is_within(loop: scf.ForOp, length: int) -> bool:
    lower, upper = integer_of(loop.lb), integer_of(loop.ub)
    return lower is not None and upper is not None and upper - lower <= length * (integer_of(loop.step) or 1)


def add_with_loss(b: Builder, total: SSAValue, part: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Their sum, and what that lost of `part` to rounding."""
    new = b.op("addf", total, part)
    lost = b.op("subf", part, b.op("subf", new, total))
    return new, b.select(b.op("f.olt", b.op("absf", lost), math.inf), lost, b.constant(-0.0, lost.type))


def _in_runs(b: Builder, loop: scf.ForOp, sums: list[int], length: int) -> Values:
    step, count = integer_of(loop.step) or 1, len(loop.iter_args)

    def run(values: Values) -> Values:
        start, carried, totals = values[0], values[1 : 1 + count], values[1 + count :]
        stop = b.op("minsi", b.add(start, length * step), loop.ub)

        def body(index: SSAValue, current: Values) -> Values:
            return Copier(b).inline(loop.body.block, [index, *current])

        results = b.loop(start, stop, carried, body, step=step, like=loop)
        return [b.op("slt", stop, loop.ub), stop, *results, *totals]

    def flush(values: Values) -> Values:
        carried, totals = list(values[1 : 1 + count]), []
        for at, total in zip(sums, values[1 + count :], strict=True):
            new, carried[at] = add_with_loss(b, total, carried[at])
            totals.append(new)
        return [values[0], *carried, *totals]

    initial = [b.constant(-0.0, value.type) if at in sums else value for at, value in enumerate(loop.iter_args)]
    finals = b.while_([loop.lb, *initial, *(initial[at] for at in sums)], run, flush)
    results = list(finals[1 : 1 + count])
    for at, total in zip(sums, finals[1 + count :], strict=True):
        # What came before is added last, so that a loop around this one has a plain sum too.
        results[at] = b.op("addf", loop.iter_args[at], b.op("addf", total, results[at]))
    return results
