"""Users' xDSL patterns and passes."""

import numpy as np
import pytest
from agreement import TARGETS, marked_line, whole
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import f16, i32
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern, op_type_rewrite_pattern
from xdsl.transforms.dead_code_elimination import DeadCodeEliminationPass

import kdsl
from kdsl import ir
from kdsl.interface.rewrites import LEVELS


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


def editing(edit, level="traced"):
    """The kernel, with a pass that calls `edit` on its first op of each name."""

    class Edit(ModulePass):
        name = "edit"

        def apply(self, ctx, module):
            edit({op.name: op for op in module.walk(reverse=True)})

    return grow.with_options(rewrites=[kdsl.rewrite(Edit(), level=level)])


def build(name, make):
    return lambda ops: make(ir.Builder.before(ops[name]), ops[name])


def yields_another_type(b, store):
    b.if_(b.op("eq", store.indices[0], 0), lambda: [store.value], lambda: [store.indices[0]])


@pytest.mark.parametrize(
    "edit, level, saying",
    [
        (lambda ops: ops["kd.yield"].detach(), "traced", "kd.parallel: its body does not end in a terminator"),
        (
            lambda ops: ops["math.exp"].set_operands(ops["arith.addf"].results),
            "loops",
            "exp: it uses a value that is not defined",
        ),
        (lambda ops: ops["kd.store"].set_operands(ops["kd.store"].operands[:2]), "loops", "takes 1 indices"),
        (build("kd.store", yields_another_type), "traced", r"scf.if: it yields \(i64\) where \(f64\) is needed"),
        (build("kd.store", lambda b, op: b.loop(0, 9, (), lambda i, _: (), step=2)), "loops", "its step must be 1"),
        (build("kd.store", lambda b, op: b.dim(op.array, 5)), "traced", "has no axis 5"),
        (build("kd.store", lambda b, op: b.ramp(4)), "loops", "vectors, tasks and grids belong to `scheduled`"),
        (build("simd.store", lambda b, op: b.shuffle(op.value, [99])), "scheduled", "must name a lane"),
        (build("simd.store", lambda b, op: b.op("truncf", op.value, to=i32)), "split", "cannot make i32 of f64"),
        (lambda ops: ops["func.func"].detach(), "traced", "changed the kernel's name, parameters or results"),
        (lambda ops: ops["missing"], "split", "raised KeyError"),
    ],
)
def test_a_faulty_pass_is_named(edit, level, saying):
    with pytest.raises(kdsl.RewriteError, match=f"The rewrite Edit .*{saying}") as caught:
        editing(edit, level)(whole(3))
    assert __file__ in str(caught.value)


def test_valid_ir_that_cannot_be_compiled_is_still_blamed():
    def in_halves(b, store):
        half = b.op("truncf", store.value, to=f16)
        store.operands[0] = b.op("extf", b.op("mulf", half, half), to=store.value.type)

    with pytest.raises(kdsl.RewriteError, match="kdsl cannot compile what Edit left"):
        editing(build("simd.store", in_halves), "split")(whole(3))


def test_an_array_operation_that_comes_too_late_is_blamed():
    def double(x):
        x *= 2

    with pytest.raises(kdsl.RewriteError, match=r"Nothing has lowered `array.each`, which the rewrite Edit made"):
        editing(build("simd.store", lambda b, op: b.trace(double, op.array)), "scheduled")(whole(3))


def test_stock_passes_of_xdsl_run():
    kernel = grow.with_options(rewrites=[kdsl.rewrite(DeadCodeEliminationPass(), level=level) for level in LEVELS])
    kernel(x := whole(41))
    np.testing.assert_allclose(x, np.exp(whole(41)) + 1, rtol=1e-15)


def test_a_returned_array_keeps_its_true_owner():
    class Skip(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: ir.array.MatmulOp, rewriter):
            rewriter.replace(op, [], [op.lhs])

    @kdsl.rewrite
    def negate(op: ir.array.ViewOp, base, *shape):
        return -base

    a = whole(3, 3)
    assert kdsl.kernel(lambda a: a @ a, rewrites=[Skip()])(a) is a
    negated = kdsl.kernel(lambda a: a.T, rewrites=[negate])(a)
    assert (negated == -a).all() and negated.base is not a
