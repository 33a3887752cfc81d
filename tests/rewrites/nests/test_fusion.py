"""What is fused, what is stored, and that neither changes a result."""

import re

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, like_python, whole

import kdsl

X = whole(37, 45)


def allocations(function, *arguments, **where):
    """The ranks of the arrays that the fast version makes."""
    text = fast_ir(function, *arguments, **where)
    return sorted(int(rank) for rank in re.findall(r"kd\.alloc.*<\w+, (\d)", text))


def nests(function, *arguments):
    return fast_ir(function, *arguments).count("launch.tasks")


def chain(x, y):
    t = x * y + 1
    return np.where(t > 0, t, -t) - y[::-1]


def in_place(x, y):
    x[1:-1] += 2 * y[2:] - y[:-2]
    x[1:-1] *= y[1:-1]


def siblings(x, y):
    return x + y, x - y


def stencil_of_stencil(u):
    d = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:]
    return d[1:] - d[:-1]


def swapped(u, v, steps):
    for _ in range(steps):
        v[1:-1] = u[2:] - u[:-2]
        u, v = v, u


@pytest.mark.parametrize(
    ("function", "arguments", "made"),
    [
        (chain, (X, X + 1), [2]),
        (in_place, (X, X + 1), []),
        (siblings, (X, X + 1), [2, 2]),
        (stencil_of_stencil, (X,), [2]),
        (swapped, (X, X + 1, 3), []),
    ],
)
def test_one_nest_and_only_the_results(function, arguments, made):
    assert_agrees(kdsl.kernel(function), arguments)
    assert (allocations(function, *arguments), nests(function, *arguments)) == (made, 1)


def test_a_dear_producer_is_computed_once():
    def twice(x):
        e = np.exp(x)
        return e[1:] + e[:-1]

    assert kdsl.kernel(twice).lower(X).ir("loops").count("math.exp") == 1


def test_a_producer_is_not_repeated_along_an_axis_that_is_stretched_at_run_time():
    def shifted(x, w):
        return x + (w[:, :, None] * w[:, None, :]).sum(axis=1)

    assert_agrees(kdsl.kernel(shifted), (X, whole(1, 45)))
    assert kdsl.kernel(shifted).lower(X, X).ir("loops").count("kd.alloc") == 2


@like_python((X,), (whole(300, 7),), (whole(2, 9000),), (whole(0, 4),), (X.T,))
def test_rows_through_several_nests(x):
    top = x.max(axis=1, keepdims=True)
    weights = np.exp2(x - top)
    return weights / np.exp2(np.ceil(np.log2(weights.sum(axis=1, keepdims=True)))), top.sum()


def test_a_row_is_kept_rather_than_the_array():
    def softmax(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    before, inside = fast_ir(softmax, X).split("launch.tasks")
    assert (before.count("kd.alloc"), inside.count("kd.alloc")) == (1, 3)
    assert fast_ir(softmax, X, target="sim").count("launch.grid") <= 3


@like_python((X, X + 1), lambda: (x := whole(37, 45), x), lambda: (x := whole(38, 45), x[::-1]))
def test_no_fusion_across_a_write(x, y):
    before = x * 2 + y
    x[:] = y[::-1] + 1
    total = x.sum(axis=0)
    y -= before
    x[1:] = x[:-1] + total
    return before, y[1:] - x[:-1]


@like_python((whole(50), np.arange(50) % 7), (whole(50), np.arange(50) + 1))
def test_a_check_stays_ahead_of_the_loop_that_it_guards(x, at):
    doubled = x * 2
    return doubled, x[at] + x


def test_all_uses_of_a_repeated_producer_see_one_value():
    @kdsl.kernel
    def gaps(x, y):
        scaled = x * y
        shifted = x * y + y
        return (scaled.max() - scaled).min(), (shifted == shifted.max()).any(), shifted.argmax()

    for seed in range(20):
        x, y = np.random.default_rng(seed).random((2, 100))
        assert gaps(x, y) == (0, True, (x * y + y).argmax())


@like_python(
    (whole(500, 21), whole(21)), (whole(127, 3), whole(3)), (whole(3000, 2), whole(2)), (whole(0, 3), whole(3))
)
def test_reductions_over_the_slow_axis(x, w):
    centred = x - x.sum(axis=0)
    return (centred * x).sum(axis=0), x.max(axis=0, initial=-9), (x @ w - 1) @ x


def test_a_gradient_reads_its_matrix_once():
    assert nests(lambda x, w: (x @ w - 1) @ x, X, whole(45)) == 3  # beside those that clear and copy the totals


@like_python(*((whole(n, k), whole(k, m), whole(m)) for n, k, m in [(50, 7, 37), (5, 1, 17), (101, 30, 3), (3, 0, 9)]))
def test_products_with_epilogues(a, b, bias):
    hidden = np.maximum(a @ b + bias, 0)
    return hidden @ b.T, np.exp2(np.clip(a @ b, -9, 9)), ((a[:, None, :] - b.T) ** 2).sum(axis=2)


@like_python((whole(3, 29, 8, dtype=np.float32), whole(8, 20, dtype=np.float32)))
def test_batched_products(a, b):
    scores = a @ a.transpose(0, 2, 1)
    return (scores - scores.max(axis=2, keepdims=True)) @ a @ b


def test_a_transposed_operand_is_packed_and_has_a_register_tile():
    text = fast_ir(lambda a, b: a @ b.T, X, X, arch="x86-64-v3")
    assert "%packed" in text
    assert re.search(r"scf\.for.*-> \((vector<8xf64>, ){5}vector<8xf64>\)", text)


def test_a_batch_packs_a_shared_operand_once():
    text = fast_ir(lambda a, b: a @ b, whole(3, 37, 45), X.T, arch="x86-64-v3")
    assert re.search(r"^    %packed = kd\.alloc", text, re.MULTILINE)


@like_python(*((whole(5, 6, dtype=np.int64).T, k) for k in (1, 3)))
def test_a_transposed_temporary_keeps_its_atomics(x, k):
    t = x + k
    kdsl.atomic_cas(t, (k, 2), x[k, 2] + 3, 70)
    return t + x


def _huge(*shape):
    return np.broadcast_to(1.0, shape)


@like_python((whole(3, 8, 8), whole(8, 8)), *(lambda n=n: (_huge(n, 8, 3_000_000), whole(8, 8)) for n in (0, 3)))
def test_packing_stays_behind_the_check_of_the_shapes(a, b):
    return kdsl.compute((len(a),), lambda i: (a[i] @ b).max(), np.float64)


@like_python((whole(3, 8, 8),), lambda: (np.zeros((1, 8, 8))[:0].reshape(0, 3000, 3000),))
def test_nothing_is_packed_for_an_empty_batch(a):
    return kdsl.compute((len(a),), lambda i: (a[i] @ a[0]).max(), np.float64)


@like_python(
    (X.T, X.T + 1), (X.T, X.T.copy()), (whole(5, 6, 7).T, whole(5, 6, 7).T), (whole(5, 6, 7).swapaxes(1, 2),) * 2
)
def test_other_layouts(x, y):
    t = np.exp2(x) + y
    y[1:] = t[:-1] - t[1:]
    return t, t.sum(), (x * 1j).copy()


def test_results_lie_in_memory_as_numpy_has_them():
    mapped, copied = kdsl.kernel(lambda x: (x + 1, x.copy()))(X.T)
    assert mapped.flags.f_contiguous and mapped.flags.owndata and copied.flags.c_contiguous


@like_python((whole(7),))
def test_writes_in_an_inlined_body_still_keep_their_place(x):
    def element(i):
        t = x * i
        before = t + 1
        t[:] = 50
        return before.sum() + t.sum()

    return kdsl.compute((5,), element)[2]
