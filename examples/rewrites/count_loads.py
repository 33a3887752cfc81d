"""Instruments a kernel, so that it counts the loads from each of its arrays."""

import numpy as np

import kdsl
from kdsl import ir


def counting(*names):
    """The kernel needs a parameter `counts`, with an element for each name."""

    @kdsl.rewrite(level="loops", once=True)
    def count_loads(op: ir.kd.LoadOp):
        arrays = [ir.parameter(op, name) for name in names]
        if op.array in arrays:
            ir.Builder.before(op).trace(kdsl.atomic_add, ir.parameter(op, "counts"), arrays.index(op.array), 1)
            return op

    return count_loads


@kdsl.kernel(rewrites=[counting("a", "x")])
def product(a, x, out, counts):
    for i in kdsl.parallel(len(out)):
        total = 0.0
        for j in range(len(x)):
            if a[i, j] != 0:
                total += a[i, j] * x[j]
        out[i] = total


def main(target=None):
    a, x, out, counts = np.tri(100), np.ones(100), np.empty(100), np.zeros(2, np.int64)
    product.with_options(target=target)(a, x, out, counts)
    print(f"{counts[0]} loads from a, and {counts[1]} from x")
    return out, counts


if __name__ == "__main__":
    main()
