"""Writes out loops: short ones, so that the loop around them is the innermost, and those that a schedule names."""

from xdsl.dialects import arith, func
from xdsl.ir import BlockArgument, SSAValue

from kdsl.analysis.costs import inner_loops, usual_ops
from kdsl.analysis.nests import is_depth_of_rows
from kdsl.analysis.reductions import Reduction, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop, is_cooperative, is_placed, loops_in, replace
from kdsl.rewrites.watching import remark, step

UNROLLED_STEPS = 4  # of a loop whose length is not known
_FEW_TRIPS, _MOST_TRIPS, _MOST_OPS = 4, 12, 600


@step
def unroll_short_loops(function: func.FuncOp) -> bool:
    """for k in range(2): f(k)  ->  f(0); f(1)"""
    changed = False
    for loop in loops_in(function):
        lower, upper, ops = (
            integer_of(loop.lb),
            integer_of(loop.ub),
            [op for op in usual_ops(loop.body.block) if not isinstance(op, arith.ConstantOp)],
        )
        if lower is None or upper is None or kd.NAME in loop.attributes:
            continue
        trips = upper - lower
        if is_placed(loop) or (kd.INDEPENDENT in loop.attributes and trips > 1 and is_cooperative(loop)):
            continue  # its iterations are for different threads
        if _FEW_TRIPS < trips <= _MOST_TRIPS and is_depth_of_rows(loop):
            continue  # tiles and packing need the loop
        if trips <= 1 or (trips <= _MOST_TRIPS and trips * len(ops) <= _MOST_OPS and not inner_loops(loop)):
            remark(loop, "unrolled, as it has {}", f"{max(trips, 0)} iteration{'s' * (trips != 1)}")
            replace(loop, _written_out(Builder.before(loop), loop, trips))
            changed = True
    return changed


@step
def unroll_marked_loops(function: func.FuncOp) -> None:
    """for k in range(n): f(k)  ->  for g in range(n // 4): f(4 * g); ...; f(4 * g + 3);  for k in the rest: f(k)"""
    for loop in loops_in(function):
        if loop.attributes.pop(kd.UNROLLED, None) is not None:
            replace(loop, _unrolled(Builder.before(loop), loop))


def _written_out(b: Builder, loop: Loop, trips: int) -> Values:
    """A part of a long sum is added up first, so that the loop around it still rounds its total only once."""
    is_part = [
        kd.ACCURATE in loop.attributes and trips > 1 and isinstance(value, BlockArgument) and each == Reduction("addf")
        for value, each in zip(loop.iter_args, reductions_of(loop), strict=True)
    ]
    initial = [b.constant(-0.0, x.type) if part else x for x, part in zip(loop.iter_args, is_part, strict=True)]
    triples = zip(loop.iter_args, _in_a_row(b, loop, loop.lb, trips, initial), is_part, strict=True)
    return [b.op("addf", before, total) if part else total for before, total, part in triples]


def _unrolled(b: Builder, loop: Loop) -> Values:
    count = b.trip_count(loop.lb, loop.ub)
    if (trips := integer_of(count)) is not None:
        return _in_a_row(b, loop, loop.lb, trips, loop.iter_args)

    def body(group: SSAValue, values: Values) -> Values:
        return _in_a_row(b, loop, b.add(loop.lb, b.mul(group, UNROLLED_STEPS)), UNROLLED_STEPS, values)

    groups = b.op("floordivsi", count, UNROLLED_STEPS)
    values = b.loop(0, groups, loop.iter_args, body, like=loop)
    return Copier(b).copy_loop(loop, b.add(loop.lb, b.mul(groups, UNROLLED_STEPS)), loop.ub, values).results


def _in_a_row(b: Builder, loop: Loop, first: SSAValue, trips: int, values: Values) -> Values:
    for trip in range(trips):
        values = Copier(b).inline(loop.body.block, [b.add(first, trip), *values])
    return values
