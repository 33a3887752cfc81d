"""Runs scalar code on vectors, for what comes after the vectoriser."""

from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Region

from kdsl.analysis.lanes import Lanes
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Nesting, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import yielded
from kdsl.rewrites.cpu.widen import Widener


def in_lanes(b: Builder, scalar: Block, vectors: Values, width: int) -> Values:
    """What the block yields for each lane of `vectors`, which are its arguments."""
    constants = Block()
    location, apart = b.location, Builder(constants, hoist=False)
    body = apart.block(
        [i64, *scalar.arg_types, i64], Nesting.LOOP, kd.YieldOp, lambda it: Copier(apart).inline(scalar, it[1:-1])
    )
    # All that a loop carries varies from lane to lane, which is how the widener is told of the arguments.
    # The last one stands for the results.
    zero = apart.constant(0)
    loop = kd.ParallelOp.create(operands=[zero] * 3, regions=[Region(body)])
    for op in loop.walk():
        op.location = location
    widener = Widener(b, Lanes(loop), width)
    for op in constants.ops:
        op.location = location
        widener.visit(op)
    results = widener.run(body, [b.constant(0), *vectors, b.constant(0)], [body.args[-1]] * len(yielded(body)))
    loop.drop_all_references()
    constants.drop_all_references()
    return results
