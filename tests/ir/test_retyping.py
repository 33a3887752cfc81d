"""`ir.retype` follows a value through the loops and branches that carry it."""

import numpy as np
import pytest
from agreement import TARGETS, assert_identical
from xdsl.passes import ModulePass

import kdsl
from kdsl import ir


def retyped(function, choose, dtype, **options):
    class Retype(ModulePass):
        name = "retype"

        def apply(self, ctx, module):
            ir.retype(choose(ir.values_in(module)), dtype)

    return kdsl.kernel(function, rewrites=[kdsl.rewrite(Retype(), level="loops")], **options)


def last_result_of_a_loop(values):
    return [value for value in values if getattr(value.owner, "regions", None)][:1]


@pytest.mark.parametrize("target", TARGETS)
def test_an_accumulator_changes_through_nested_loops_and_branches(target):
    def total(x, steps):
        s = np.float32(2**24)
        for i in range(len(x)):
            k = 0
            while k < steps:
                if x[i] > 0:
                    s += x[i] * x[i]
                    x[i] = x[i] + 0
                k += 1
        return s

    x = np.full(4, 1 + 2**-13, np.float32)  # whose square is still rounded to float32
    assert kdsl.kernel(total, strict=True)(np.ones(4, np.float32), 3) == 2**24
    got = retyped(total, last_result_of_a_loop, np.float64, strict=True, target=target)(x, 3)
    assert_identical(got, np.float32(2**24 + 12))


def test_unsigned_integers_are_extended_as_such():
    def mean(x):
        s = np.uint8(0)
        for value in x:
            s += value
        return s // 4

    def narrow(values):
        return [value for value in values if str(value.type) == "i8"]

    assert_identical(retyped(mean, narrow, np.uint32)(np.full(4, 200, np.uint8)), np.uint8(200))


def test_a_temporary_array_changes_and_a_result_does_not():
    def function(x):
        kept = np.empty_like(x)
        for i in range(len(x)):
            kept[i] = x[i] + 2**24
        return kept[::-1] - 2**24

    def singles(values):
        return [value for value in values if "f32" in str(value.type)]

    x = np.float32([0.25, 1, 3])
    assert_identical(retyped(function, singles, np.float64)(x), x[::-1])


def test_only_the_width_can_change():
    with pytest.raises(kdsl.RewriteError, match="cannot make int32 of f64"):
        retyped(lambda x: x + 1, lambda values: values[-1], np.int32)(1.0)
