"""Users' xDSL patterns and passes."""

import numpy as np
import pytest
from agreement import TARGETS, marked_line, whole
from xdsl.dialects import arith, math
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern, op_type_rewrite_pattern

import kdsl


@kdsl.kernel
def grow(x):
    for i in kdsl.parallel(len(x)):
        x[i] = np.exp(x[i]) + 1  # <-


def pattern(make):
    class Edit(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: math.ExpOp, rewriter):
            rewriter.replace(op, make(op))

    return Edit()


@pytest.mark.parametrize("target", TARGETS)
def test_a_pattern_changes_the_result_and_keeps_the_location(target):
    kernel, x = grow.with_options(rewrites=[pattern(lambda op: math.AbsFOp(op.operand))], target=target), whole(41)
    kernel(x)
    np.testing.assert_array_equal(x, abs(whole(41)) + 1)
    (new,) = (op for op in kernel.lower(x).module("traced").walk() if isinstance(op, math.AbsFOp))
    assert new.location.line.data == marked_line(grow.py_func)[0]


def test_a_pass_runs_too():
    class Swap(ModulePass):
        name = "swap"

        def apply(self, ctx, module):
            (add,) = (op for op in module.walk() if isinstance(op, arith.AddfOp))
            add.set_operands([add.rhs, add.rhs])

    x = whole(3)
    grow.with_options(rewrites=[Swap()])(x)
    assert list(x) == [2, 2, 2]


@pytest.mark.parametrize(
    "make, saying",
    [
        (lambda op: math.ExpOp(op.operand), "Edit never settles"),
        (lambda op: 1 / 0, "Edit raised ZeroDivisionError on math.exp"),
        (lambda op: math.AbsFOp(op.result.first_use.operation), "not defined before it"),
        (lambda op: arith.CmpfOp(op.operand, op.operand, "oeq"), "Edit left an invalid arith.addf"),
    ],
)
def test_a_faulty_pattern_is_named_with_the_line(make, saying):
    with pytest.raises(kdsl.RewriteError, match=saying) as caught:
        grow.with_options(rewrites=[pattern(make)])(whole(3))
    assert marked_line(grow.py_func)[1] in str(caught.value)
