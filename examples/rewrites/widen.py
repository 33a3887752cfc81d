"""A pass computes all of a float32 kernel in float64: its intermediates, temporary arrays and accumulators."""

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.passes import ModulePass

import kdsl
from kdsl import ir


class Widen(ModulePass):
    name = "widen"

    def apply(self, ctx, module):
        singles = [value for value in ir.values_in(module) if getattr(value.type, "element", value.type) == f32]
        ir.retype(singles, np.float64)  # parameters and results keep their types


@kdsl.kernel
def variance(x):
    total = squares = np.float32(0)
    for value in x:
        total += value
        squares += value * value
    return squares / len(x) - (total / len(x)) ** 2


def main(target=None):
    x = np.random.default_rng(0).normal(1000, 0.1, 10_000).astype(np.float32)
    wide = variance.with_options(rewrites=[kdsl.rewrite(Widen(), level="loops")], target=target)
    results = {"exact": x.astype(np.float64).var(), "float32": variance(x), "widened": wide(x)}
    for name, result in results.items():
        print(f"{name:8} {result:.7f}")
    return results


if __name__ == "__main__":
    main()
