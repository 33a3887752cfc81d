"""Writes out short loops of known length, so that the loop around them is the innermost."""

from xdsl.dialects import arith, func

from kdsl.analysis.costs import inner_loops, usual_ops
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import is_cooperative, is_placed, loops_in, replace
from kdsl.rewrites.watching import remark, step

_MOST_TRIPS, _MOST_OPS = 12, 600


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
        if lower is None or upper is None:
            continue
        trips = upper - lower
        if is_placed(loop) or (kd.INDEPENDENT in loop.attributes and trips > 1 and is_cooperative(loop)):
            continue  # its iterations are for different threads
        if trips <= 1 or (trips <= _MOST_TRIPS and trips * len(ops) <= _MOST_OPS and not inner_loops(loop)):
            remark(loop, "unrolled, as it has {}", f"{max(trips, 0)} iteration{'s' * (trips != 1)}")
            b = Builder.before(loop)
            values: Values = loop.iter_args
            for index in range(lower, upper):
                values = Copier(b).inline(loop.body.block, [b.constant(index), *values])
            replace(loop, values)
            changed = True
    return changed
