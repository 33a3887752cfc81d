"""Takes away the ops that only name some code."""

from xdsl.ir import Operation

from kdsl.dialects.builder import Builder
from kdsl.dialects.regions import PrimitiveOp, RegionOp
from kdsl.dialects.structure import body_ops, replace, yielded
from kdsl.rewrites.watching import step


@step
def inline_regions(root: Operation) -> bool:
    """kd.primitive { f(x) }  ->  f(x), and likewise `kd.region`."""
    found = [op for op in root.walk() if type(op) is PrimitiveOp or type(op) is RegionOp]
    for op in found:
        b = Builder.before(op)
        for inner in body_ops(op.body.block):
            b.insert(inner)
        replace(op, yielded(op.body.block))
    return bool(found)
