"""`@kdsl.rewrite` functions, primitives, and users' own ops."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, assert_identical, marked_line, whole
from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def
from xdsl.utils.exceptions import ParseError

import kdsl
from kdsl.dialects import array, kd

LEVELS = ["traced", "loops", "scheduled", "split"]


@kdsl.kernel
def thirds(x, out):
    for i in kdsl.parallel(len(x)):
        out[i] = x[i] / 3  # <-


def result_with(*rewrites, dtype=np.float64, **options):
    out = np.zeros(43, dtype)
    thirds.with_options(rewrites=rewrites, **options)(whole(43, dtype=dtype), out)
    return out


@kdsl.rewrite
def bend(op: arith.DivfOp, x, y):
    return np.where(x > 0, np.exp(x), x * kdsl.constant(y))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("level", LEVELS)
def test_one_function_serves_every_level(level, target):
    x = whole(43)
    got = result_with(kdsl.rewrite(bend, level=level), target=target)
    np.testing.assert_allclose(got, np.where(x > 0, np.exp(x), x * 3), rtol=1e-15)


def test_each_level_shows_what_its_rewrites_left():
    lowered = thirds.with_options(rewrites=[kdsl.rewrite(bend, level="scheduled")]).lower(whole(3), whole(3))
    assert ["arith.divf" in lowered.ir(level) for level in LEVELS] == [True, True, False, False]
    new = [op for op in lowered.module("scheduled").walk() if isinstance(op, math_ops.ExpOp)]
    assert {op.location.line.data for op in new} == {marked_line(thirds.py_func)[0]}


def test_a_function_that_branches_on_an_operand_is_traced():
    @kdsl.rewrite
    def root(op: "arith.DivfOp | arith.RemSIOp", x, y):
        return math.sqrt(x) if x > kdsl.constant(y) else np.float32(y)

    x = whole(43, dtype=np.float32)
    assert_identical(result_with(root, dtype=np.float32), np.where(x > 3, np.sqrt(abs(x)), 3))


@pytest.mark.parametrize(
    "give, want",
    [
        (lambda op, x: 2, lambda x: np.full(43, 2.0)),
        (lambda op, x: op.lhs, lambda x: x),
        (lambda op, x: arith.NegfOp(arith.MulfOp(op.lhs, (x + 1).value)), lambda x: -x * (x + 1)),
        (lambda op, x: [square := arith.MulfOp(op.lhs, op.lhs), arith.AddfOp(square, op.rhs)], lambda x: x * x + 3),
        (lambda op, x: x.astype(np.int8), lambda x: x),
    ],
)
def test_what_a_function_may_return(give, want):
    @kdsl.rewrite
    def edit(op: arith.DivfOp, x, y):
        return give(op, x)

    assert_identical(result_with(edit), want(whole(43)))


def test_integers_are_seen_as_written_and_with_their_dtypes():
    seen = []

    @kdsl.rewrite
    def halve(op: arith.SubiOp | arith.AddiOp, x, y):
        seen.append((op.name, x.dtype.name, kdsl.constant(y)))
        return x // 2

    def function(u, n):
        return u[1:-1] - 200, u[0].view(np.int8) + 0, n + 1 + 2

    got = kdsl.kernel(function, rewrites=[halve])(np.full(3, 250, np.uint8), 20)
    assert_identical(got, (np.full(1, 125, np.uint8), np.int8(-3), 5))
    assert seen[:3] == [("arith.subi", "uint8", 200), ("arith.addi", "int8", 0), ("arith.addi", "int64", 1)]
    assert 'kd.dtype = "uint8"' in kdsl.kernel(function).lower(np.zeros(3, np.uint8), 20).ir("traced")


def test_an_array_operand():
    @kdsl.rewrite
    def difference(op: array.MatmulOp, a, b, *shape):
        return a - b.T

    a, b = whole(4, 4), whole(4, 4, seed=1)
    assert_identical(kdsl.kernel(lambda a, b: a @ b + 1, rewrites=[difference])(a, b), a - b.T + 1)


def test_once_and_rewrites_that_undo_each_other():
    @kdsl.rewrite
    def there(op: arith.DivfOp, x, y):
        return x * y

    @kdsl.rewrite
    def back(op: arith.MulfOp, x, y):
        return x / (y + 1)

    with pytest.raises(kdsl.RewriteError, match=r"(there|back) never settles"):
        result_with(there, back)
    assert_identical(result_with(back, kdsl.rewrite(there, once=True)), whole(43) / 4)


@pytest.mark.parametrize(
    "give, saying",
    [
        (lambda op, x: x.missing, "edit failed on arith.divf: AttributeError"),
        (lambda op, x: arith.MulfOp(x, x), r"xDSL takes the `\.value` of a traced value"),
        (lambda op, x: x > 0, "gives bool in place of float64"),
        (lambda op, x: "x", "gives a str in place of a run-time float64"),
        (lambda op, x: (x, x), r"2 value\(s\) in place of 1"),
        (lambda op, x: [], r"0 value\(s\) cannot replace 1"),
        (lambda op, x: arith.ExtFOp(op.lhs, op.lhs.type), "edit left an invalid arith.extf"),
    ],
)
def test_a_faulty_function_is_named_with_the_line(give, saying):
    @kdsl.rewrite
    def edit(op: arith.DivfOp, x, y):
        return give(op, x)

    with pytest.raises(kdsl.RewriteError, match=saying) as caught:
        result_with(edit)
    assert marked_line(thirds.py_func)[1] in str(caught.value)


def test_mistakes_in_stating_one():
    with pytest.raises(TypeError, match="annotate the first parameter"):
        kdsl.rewrite(lambda op, x: x)
    with pytest.raises(ValueError, match="a level is one of"):
        kdsl.rewrite(level="llvm")
    with pytest.raises(TypeError, match="a function under"):
        thirds.with_options(rewrites=[lambda op: None])


def test_a_kernel_with_a_function_pickles():
    assert "math.exp" in pickle.loads(pickle.dumps(thirds.with_options(rewrites=[bend]))).lower(whole(3), whole(3)).ir(
        "traced"
    )


class Pair(NamedTuple):
    low: object
    high: object


@kdsl.primitive
def split(x, at=1):
    if x[0] > 99:
        raise ValueError("too large")
    x[0] += 1
    return Pair(x[:at], x[at:] * 2), x[-1] * 1j, "done"


@kdsl.primitive
def scale(x, factor=2):
    return x * factor


def with_primitives(x, n):
    pair, z, _ = split(x, n)
    total = 0.0
    for i in kdsl.parallel(len(x)):
        total += scale(x[i])
    return pair.low, scale(pair.high, z), total


@pytest.mark.parametrize("target", TARGETS)
def test_primitives_mean_what_they_did(target):
    kernel = kdsl.kernel(with_primitives, target=target)
    assert_agrees(kernel, (whole(9), 3))
    assert_agrees(kernel, (np.full(9, 100.0), 3))


def test_primitives_are_ops_at_traced_alone():
    lowered = kdsl.kernel(with_primitives).lower(whole(9), 3)
    assert lowered.ir("traced").count("kd.primitive scale") == 2 and "kd.primitive" not in lowered.ir("loops")
    assert kdsl.parse(lowered.ir("traced")).is_structurally_equivalent(lowered.module("traced"))


def test_a_list_that_a_primitive_returns_cannot_be_changed_behind_its_back():
    @kdsl.primitive
    def same(items):
        return items

    def function(x):
        returned = same(items := [x])
        items.append(x)
        return len(returned)

    with pytest.raises(kdsl.CompileError, match="cannot change a list"):
        kdsl.kernel(function)(1.0)


def test_a_primitive_costs_no_fusion():
    kernel = kdsl.kernel(lambda x: scale(x + 1).sum())
    assert "kd.alloc" not in kernel.lower(whole(9)).ir("loops")


def test_rules_and_functions_match_primitives():
    @kdsl.rewrite
    def shift(op: scale, x, factor):
        return x + factor

    def function(x):
        return scale(x), scale(x[0], 1j + x[1]), split(x)[1]

    x = whole(5)
    got = kdsl.kernel(function, rewrites=[shift])(x.copy())
    assert_identical(got, (x + 2, x[0] + x[1] + 1j, x[-1] * 1j))

    @kdsl.primitive
    def log(x):
        x[0] = 1

    kernel = kdsl.kernel(lambda x: log(x), rewrites=[kdsl.rule(log, lambda x: None)])
    kernel(x)
    assert_identical(x, whole(5))


@pytest.mark.parametrize("start", [None, 1])
def test_a_primitive_that_returns_its_argument_or_a_view(start):
    @kdsl.primitive
    def part(x):
        return x if start is None else x[start:]

    @kdsl.rewrite
    def negate(op: part, x):
        return -x

    kernel, x = kdsl.kernel(lambda x: part(x)), whole(9)
    assert_agrees(kernel, (x,))
    got = kernel.with_options(rewrites=[negate])(x)
    assert_identical(got, -x)
    assert got.base is not x


@irdl_op_definition
class CubeOp(IRDLOperation):
    name = "mine.cube"
    operand = operand_def()
    result = result_def()
    assembly_format = "$operand attr-dict `:` type($operand) `->` type($result)"


@kdsl.rewrite
def introduce(op: arith.DivfOp):
    return CubeOp.create(operands=[op.lhs], result_types=op.result_types)


@kdsl.rewrite
def lower_cube(op: CubeOp, x):
    return x * x * x


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("level", LEVELS)
def test_an_own_op_is_lowered_at_any_level(level, target):
    assert_identical(result_with(kdsl.rewrite(lower_cube, level=level), introduce, target=target), whole(43) ** 3)


def test_an_own_op_prints_and_parses_and_must_be_lowered():
    kernel = thirds.with_options(rewrites=[introduce])
    text = kernel.lower(whole(3), whole(3)).ir("loops")
    with kdsl.register(Dialect("mine", [CubeOp])):
        assert any(isinstance(op, CubeOp) for op in kdsl.parse(text).walk())
    with pytest.raises((ParseError, kdsl.CompileError), match=r"mine\.cube"):
        kdsl.parse(text)
    with pytest.raises(
        kdsl.RewriteError, match=r"Nothing has lowered `mine.cube`, which the rewrite introduce"
    ) as caught:
        kernel(whole(3), whole(3))
    assert marked_line(thirds.py_func)[1] in str(caught.value)
    with pytest.raises(ValueError, match="choose another name"):
        kdsl.register(Dialect("kd", [CubeOp]))


def test_a_late_rewrite_may_write_to_any_array():
    @kdsl.rewrite(level="scheduled", once=True)
    def clear(op: kd.LoadOp, x, i):
        return [op, kd.StoreOp.create(operands=[(x.dtype.type(0) * 1 + x[i] * 0).value, op.array, *op.indices])]

    x = whole(5)
    assert kdsl.kernel(lambda x: x[1], rewrites=[clear], target=TARGETS[-1])(x) == whole(5)[1]
    assert x[1] == 0 != whole(5)[1]


def test_primitives_of_one_name_are_told_apart():
    def scaling(factor):
        return kdsl.primitive(lambda x: x * factor)

    double, triple = scaling(2), scaling(3)

    @kdsl.rewrite
    def negate(op: double, x):
        return -x

    assert kdsl.kernel(lambda x: (double(x), triple(x)), rewrites=[negate])(1.0) == (-1, 3)


def test_a_traced_array_is_updated_in_place():
    @kdsl.primitive
    def clear(a):
        a[:] = 0

    @kdsl.rewrite
    def double(op: clear, a):
        a += a
        return []

    kdsl.kernel(lambda a: clear(a), rewrites=[double])(a := whole(5))
    assert_identical(a, 2 * whole(5))


def test_a_function_cannot_turn_a_primitives_view_into_a_copy():
    tail = kdsl.primitive(lambda a: a[1:])

    @kdsl.rewrite
    def shorter(op: tail, a):
        return a[2:]

    with pytest.raises(kdsl.RewriteError, match="gives an operand or a view of one"):
        kdsl.kernel(lambda a: tail(a), rewrites=[shorter])(whole(5))


def test_false_is_not_taken_for_zero():
    @kdsl.rewrite
    def halve(op: arith.DivfOp, x, y):
        return kdsl.constant(y) == 2 and x * 0.5

    with pytest.raises(kdsl.RewriteError, match="gives bool in place of float64"):
        thirds.with_options(rewrites=[halve])(whole(3), whole(3))


@kdsl.rewrite
def product(op: arith.DivfOp, x, y):
    return x * y


def test_a_function_that_is_placed_again_pickles():
    kernel = thirds.with_options(rewrites=[kdsl.rewrite(product, level="loops")])
    assert "arith.divf" not in pickle.loads(pickle.dumps(kernel)).lower(whole(3), whole(3)).ir("loops")
