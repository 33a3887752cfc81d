"""Rules by example. Many are wrong on purpose, so that the result shows where they applied."""

import math
import pickle

import cloudpickle
import ml_dtypes
import numpy as np
import pytest
from agreement import TARGETS, assert_identical, marked_line, whole
from xdsl.dialects import arith

import kdsl

log1p = kdsl.rule(lambda x: np.log(1 + x), lambda x: np.log1p(x))
minus = kdsl.rule(lambda a, b: a * b + 1, lambda a, b: a - b)


def run(function, rules, *arguments, **options):
    return kdsl.kernel(function, rewrites=rules if isinstance(rules, list) else [rules], **options)(*arguments)


def fired(function, rules, *arguments):
    """The names of those that apply, without compiling."""
    text = kdsl.kernel(function, rewrites=rules).lower(*arguments)._program.fired
    return [firing.name for firing in text]


def in_a_loop(x, y):
    out = np.empty_like(x)
    for i in kdsl.parallel(len(x)):
        out[i] = 1 + x[i] * y[i]
    return out


def on_arrays(x, y):
    product = np.multiply(x, y)
    return product + 1


@pytest.mark.filterwarnings("ignore::kdsl.KernelWarning")
@pytest.mark.parametrize("function", [in_a_loop, on_arrays])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, ml_dtypes.bfloat16, np.float32, np.complex128])
def test_one_rule_serves_each_style_and_dtype(function, dtype):
    x, y = whole(19, dtype=dtype, low=0), whole(19, dtype=dtype, low=0, seed=1)
    assert_identical(run(function, minus, x, y), x - y)


@pytest.mark.parametrize("target", TARGETS)
def test_a_rule_that_keeps_small_numbers(target):
    def logs(x):
        return np.log(x + 1), math.log(1.0 + x[0]), np.log(2 + x[0])

    got = run(logs, log1p, np.full(9, 1e-30), target=target)
    assert_identical(got, (np.full(9, 1e-30), 1e-30, np.log(2)))


def test_a_more_precise_spelling_stays_as_precise():
    x = np.arange(9, dtype=np.uint8)
    got = run(lambda x: (np.log(1.0 + x), math.log(1 + np.float32(x[3]))), log1p, x)
    np.testing.assert_allclose(got[0], np.log(1.0 + x), rtol=1e-15, strict=True)
    assert got[1] == pytest.approx(math.log(4), rel=1e-15)


@pytest.mark.parametrize(
    "before, function, applies",
    [
        (lambda x: x * 1, lambda x, n: n * 1, True),  # which the builder folds away
        (lambda x: x - 1, lambda x, n: n + -1, False),
        (lambda x: 1 - x, lambda x, n: x - 1, False),
        (lambda x: x + 1.0, lambda x, n: x + 1, True),
        (lambda x: x + 1.0, lambda x, n: n + 1, False),
        (lambda x: x + 0.0, lambda x, n: x + -0.0, False),
        (lambda x: x + 1, lambda x, n: x[1:].sum() + x[:n].size, False),
        (lambda x: x * x, lambda x, n: x[n] * x[n], True),
        (lambda x: x * x, lambda x, n: x[n] * x[n - 1], False),
        (lambda x: (x > 0) * 1, lambda x, n: (0 < n) * 1, True),
        (lambda x: abs(x), lambda x, n: np.abs(x), True),
        (lambda x: max(x, 0), lambda x, n: max(x[0], 0), True),
        (lambda x: np.where(x > 0, x, 0), lambda x, n: np.where(x > 0, x, 0), True),
        (lambda x: x.sum(), lambda x, n: np.sum(x, axis=None), True),
        (lambda x: x.sum(), lambda x, n: x.sum(keepdims=True)[0], False),
        (lambda x: x.sum() / len(x), lambda x, n: x.sum() / len(x), True),
        (lambda x: x.sum() / x.shape[0], lambda x, n: x.sum() / x.shape[0], True),
        (lambda x: x.sum() / len(x), lambda x, n: x.sum() / len(x[1:]), False),
        (lambda x: x[1:] - x[:-1], lambda x, n: x[1:] - x[:-1], True),
        (lambda x: x @ x, lambda x, n: x.dot(x), True),
        (lambda x: x.astype(np.float32), lambda x, n: x[0].astype(np.float32), True),
    ],
)
def test_what_matches(before, function, applies):
    assert bool(fired(function, [kdsl.rule(before, lambda x: 7)], whole(5), 2)) == applies


def test_array_rules_take_views_and_scalar_rules_do_not_hide_them():
    def function(a, b, v):
        return (a.T @ b[:, ::2]) @ v, np.sqrt((a * a).sum()), a.T.T[0]

    rules = [
        kdsl.rule(lambda a, b, c: (a @ b) @ c, lambda a, b, c: -a @ (b @ c)),
        kdsl.rule(lambda x: np.sqrt((x * x).sum()), lambda x: np.abs(x).max()),
        kdsl.rule(lambda x: x.T.T, lambda x: x[::-1]),
    ]
    a, b, v = whole(4, 3), whole(4, 10), whole(5)
    assert_identical(run(function, rules, a, b, v), (-a.T @ b[:, ::2] @ v, abs(a).max(), a[-1]))


def test_the_checks_of_what_was_matched_stay():
    with pytest.raises(ValueError, match="core dimensions"):
        run(lambda a, b: a @ b, kdsl.rule(lambda a, b: a @ b, lambda a, b: a - b), whole(2, 3), whole(2, 3))


def test_a_result_is_a_new_array_of_the_old_shape_and_dtype():
    def function(x, y):
        return x + y, x * 0

    rules = [kdsl.rule(lambda x, y: x + y, lambda x, y: x), kdsl.rule(lambda x: x * 0, lambda x: 0)]
    for x in whole(1, 4, dtype=np.int32), whole(3, 4):
        first, zeros = run(function, rules, x, whole(3, 4))
        assert_identical((first, zeros), (np.broadcast_to(x, (3, 4)).astype(float), np.zeros_like(x)))
        assert not np.shares_memory(first, x)


def writes_operand(x, other):
    t = x + 1
    x[0] = 5
    return np.log(t)


def writes_alias(x, other):
    t = x + 1
    if other[1] < 9:
        other[0] = 5
    return np.log(t)


def writes_result(x, other):
    t = x + 1
    t *= 2
    return np.log(t)


def writes_later_in_a_loop(x, other):
    t = x + 1
    for i in range(len(x)):
        other[i] = np.log(t)[0]
        t[0] += 1


def writes_elsewhere(x, other):
    t, u = x + 1, np.zeros(3)
    u[0] = 2
    return np.log(t), u


@pytest.mark.parametrize("function", [writes_operand, writes_alias, writes_result, writes_later_in_a_loop])
def test_no_match_crosses_a_write(function):
    assert not fired(function, [log1p], whole(5), whole(5))
    assert fired(writes_elsewhere, [log1p], whole(5), whole(5)) == ["log1p"]


def test_two_reads_with_a_write_between_differ():
    def function(x):
        first = x[0]
        x[0] = 3
        return first * x[0]

    assert not fired(function, [kdsl.rule(lambda x: x * x, lambda x: x)], whole(5))


def test_updates_in_place():
    def function(x, y):
        x *= y
        np.multiply(x, 2, out=y)
        y[0] *= 3

    x, y = whole(9), whole(9, seed=1)
    want = x + y, x + y + 2 + 3 * (np.arange(9) == 0)
    run(function, kdsl.rule(lambda a, b: a * b, lambda a, b: a + b), x, y)
    assert_identical((x, y), want)


def test_a_scalar_replacement_may_branch_on_arrays_too():
    def soft(x):
        return math.sqrt(x) if x > 0 else 0

    x = whole(3, 7, dtype=np.float32)
    assert_identical(run(lambda x: np.exp(x), kdsl.rule(np.exp, soft), x), np.sqrt(np.maximum(x, 0)))


def test_a_replacement_for_arrays_gets_them_whole():
    x = whole(9)
    assert_identical(run(lambda x: -x, kdsl.rule(lambda x: -x, lambda x: x - x.max()), x), x - x.max())


def test_guards():
    def function(x, y):
        return x / 4, x / 3, x / y, y / 4

    def is_exact(x, c):
        return x.dtype == c.dtype == np.float32 and kdsl.constant(c) in (2, 4)

    x, y = whole(5, dtype=np.float32), whole(5, low=1)
    got = run(function, kdsl.rule(lambda x, c: x / c, lambda x, c: x * c, when=is_exact), x, y)
    assert_identical(got, (x * 4, x / 3, x / y, y / 4))


def test_rules_apply_to_what_rules_and_functions_give():
    unroll = kdsl.rule(lambda x, n: x**n, lambda x, n: x * x ** (n - 1), when=lambda x, n: n > 1)

    @kdsl.rewrite
    def as_sum(op: arith.DivfOp, x, y):
        return x * y + 1

    x = whole(5)
    assert_identical(run(lambda x: x**3 + 1, [minus, unroll], x), x - x * x)
    assert_identical(run(lambda x: x / 3, [minus, as_sum], x), x - 3)


def test_once():
    double = kdsl.rule(lambda x, y: x + y, lambda x, y: 2 * (x + y))
    assert run(lambda x: x + 1 + 1, kdsl.rewrite(double, once=True), 1) == 10
    with pytest.raises(kdsl.RewriteError, match="double never settles"):
        run(lambda x: x + 1, double, 1)
    with pytest.raises(kdsl.RewriteError, match="never settles"):
        run(on_arrays, kdsl.rule(np.multiply, lambda x, y: on_arrays(x, y)), 1, 2)


def test_a_list_counts_as_it_was():
    def function(x):
        total = sum(items := [x, x])
        items.append(x)
        return -total

    assert run(function, kdsl.rule(lambda items: -sum(items), lambda items: len(items)), 5) == 2


@pytest.mark.parametrize("level", ["loops", "scheduled", "split"])
def test_a_rule_at_a_later_level(level):
    def function(x):
        return np.sqrt(x) / 3

    def bent(x):
        return np.exp(x) if x > 2 else x

    x = whole(43, low=0)
    got = run(function, kdsl.rewrite(kdsl.rule(lambda x: np.sqrt(x) / 3, bent), level=level), x)
    np.testing.assert_allclose(got, np.where(x > 2, np.exp(x), x), rtol=1e-15)


def test_a_replacement_may_capture_an_array_and_fails_at_the_kernels_line():
    table = np.array([3.0, 5.0])

    def function(x):
        return np.exp(x)  # <-

    kernel = kdsl.kernel(function, rewrites=[kdsl.rule(np.exp, lambda x: table[int(x)])])
    assert list(kernel(np.array([1.0, 0.0]))) == [5, 3]
    with pytest.raises(IndexError, match=f"line {marked_line(function)[0]}"):
        kernel(np.array([2.0]))


@pytest.mark.parametrize(
    "rule, saying",
    [
        (kdsl.rule(lambda x: x + 1, lambda x: x / 2, name="half"), "half failed on add: it gives float64 in place of"),
        (kdsl.rule(lambda x: x + 1, lambda x: (x, x)), "test_rules.py:.* gives a tuple of 2"),
        (kdsl.rule(lambda x: x + 1, lambda x: x + 1 // 0), "always raises ZeroDivisionError"),
        (kdsl.rule(lambda x: x + 1, lambda x: np.random.rand()), "cannot call `rand`"),
        (kdsl.rule(lambda x: x + 1, lambda x: x, when=lambda x: x > 0), "guard depends on a value"),
        (kdsl.rule(lambda x: x + 1, lambda x: x, when=lambda x: 1 / 0), "raised ZeroDivisionError on add"),
    ],
)
def test_a_faulty_rule_is_named_with_the_line(rule, saying):
    def function(n):
        return n + 1  # <-

    with pytest.raises(kdsl.RewriteError, match=saying) as caught:
        run(function, rule, 1)
    assert marked_line(function)[1] in str(caught.value)


@pytest.mark.parametrize(
    "before, saying",
    [(lambda x: x, "computes one value"), (lambda x: 2, "computes one value"), (lambda x: x or 1, "cannot branch")],
)
def test_an_example_that_is_no_pattern(before, saying):
    with pytest.raises(kdsl.RewriteError, match=saying):
        run(lambda n: n + 1, kdsl.rule(before, lambda x: x), 1)


def test_the_sides_must_agree():
    with pytest.raises(TypeError, match="same 1 argument"):
        kdsl.rule(lambda x: x + 1, lambda x, y: x)


def test_a_kernel_with_rules_pickles():
    kernel = kdsl.kernel(on_arrays, rewrites=[kdsl.rule(np.multiply, np.subtract)])
    assert pickle.loads(pickle.dumps(kernel))(5, 3) == 3


def test_a_rule_travels_with_its_source():
    kernel = kdsl.kernel(on_arrays, rewrites=[kdsl.rule(lambda x: x + 1, lambda x: -x)])
    assert pickle.loads(cloudpickle.dumps(kernel))(5, 3) == -15


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**2.0,
        lambda x: x ** np.int64(2),
        lambda x: x * (2 + 0j),
        lambda x: math.pow(x[0], 2),
        lambda x: np.fabs(x),
    ],
)
def test_a_rule_does_not_wrap_what_the_kernel_computes_in_wider_numbers(function):
    rules = [
        kdsl.rule(lambda x: x**2, lambda x: x * x),
        kdsl.rule(lambda x: x * 2, lambda x: x + x),
        kdsl.rule(abs, lambda x: np.maximum(x, -x)),
    ]
    x = np.int8([100, -128])
    assert_identical(run(function, rules, x), function(x))


def test_a_call_that_has_written_its_operand_is_not_made_twice():
    def sums(x, out):
        return np.cumsum(x, out=out)

    x = whole(5)
    assert_identical(run(lambda x: sums(x, x), kdsl.rewrite(kdsl.rule(sums, sums), once=True), x.copy()), x.cumsum())


def test_a_result_is_in_c_order():
    def function(a):
        product = a @ a
        product.reshape(-1)[1] = 99
        return product

    transposed = kdsl.rewrite(kdsl.rule(lambda a, b: a @ b, lambda a, b: (b.T @ a.T).T), once=True)
    assert_identical(run(function, transposed, whole(3, 3)), function(whole(3, 3)))


def test_a_primitive_is_not_called_again_after_a_write_to_what_it_captures():
    table = np.ones(1)

    @kdsl.primitive
    def entry(i):
        return table[i]

    def function(i):
        first = entry(i)
        table[0] = 5
        return -first

    assert run(function, kdsl.rule(lambda i: -entry(i), lambda i: 0 - entry(i)), 0) == -1


def test_a_primitive_that_returns_its_argument_still_does():
    @kdsl.primitive
    def tail(a):
        return a[1:]

    @kdsl.primitive
    def square(a):
        return a @ a

    def function(a):
        tail(a)[0] = 7
        square(a)[0] = 9

    a = np.zeros((3, 3))
    run(function, [kdsl.rule(tail, lambda a: a[2:]), kdsl.rule(square, lambda a: a)], a)
    assert list(a[:, 0]) == [0, 0, 7]


def test_selections_by_a_mask():
    def function(x):
        kept, updated, written = x[x > 0] + 1, x[x > 0] + 1, x[x > 0] + 1
        updated *= 2
        written[0] = 1
        return np.log(kept), np.log(updated), np.log(written)

    def in_place(x):
        x[x > 0] = np.log(1 + x[x > 0])

    x = np.array([-1, 1e-30])
    assert_identical(run(function, log1p, x)[1:], function(x)[1:])
    run(in_place, log1p, x)
    assert list(x) == [-1, 1e-30]


@pytest.mark.parametrize("view", [lambda a: a.ravel(), lambda a: np.ascontiguousarray(a), lambda a: a.view(np.int64)])
def test_a_view_stays_a_view(view):
    def function(a):
        view(a)[1] = 0

    got, want = np.ones((2, 2)), np.ones((2, 2))
    run(function, kdsl.rewrite(kdsl.rule(view, view), once=True), got)
    function(want)
    assert_identical(got, want)
