"""An op of one's own: one rewrite introduces it, it prints and parses, and another lowers it."""

import numpy as np
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def

import kdsl


@irdl_op_definition
class SaturatingAddOp(IRDLOperation):
    name = "pixel.saturating_add"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    assembly_format = "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)"


PIXEL = Dialect("pixel", [SaturatingAddOp])


@kdsl.primitive
def add_light(a, b):
    """What it means, in Python and in any kernel that lacks the rewrites."""
    return np.uint8(min(int(a) + int(b), 255))


@kdsl.rewrite
def introduce(op: add_light):
    return SaturatingAddOp.create(operands=op.operands, result_types=op.result_types)


@kdsl.rewrite(level="loops")
def lower(op: SaturatingAddOp, a, b):
    a, b = a.view(np.uint8), b.view(np.uint8)  # the IR's integers have no sign
    return a + np.minimum(b, ~a)  # with no wider type


@kdsl.kernel(rewrites=[introduce, lower])
def blend(x, y, out):
    for i in kdsl.parallel(len(out)):
        out[i] = add_light(x[i], y[i])


def main():
    x, y, out = np.uint8([10, 100, 200]), np.uint8([20, 200, 55]), np.zeros(3, np.uint8)
    text = blend.lower(x, y, out).ir("traced")
    with kdsl.register(PIXEL):
        print(kdsl.parse(text))
    blend(x, y, out)
    print(out)
    return out


if __name__ == "__main__":
    main()
