import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, like_python, whole

import kdsl


@like_python(*((n, step) for n in (-3, 0, 1, 17) for step in (-3, -1, 0, 1, 4)))
def test_ranges_of_any_step(n, step):
    i, total = -1, 0
    for i in range(-2, n, step):
        total = total * 3 + i
    for k in range(n, -5, -2):
        total += k
    return i, total


@like_python(*((whole(n), wanted) for n in (0, 9) for wanted in (100.0, whole(9)[4])))
def test_for_else(xs, wanted):
    for at, x in enumerate(xs):
        if x == wanted:
            break
    else:
        at = -1
    return at


@like_python((0,), (5,), (40,))
def test_while_else_with_break_and_continue(n):
    k = total = 0
    while k < n:
        k += 1
        if k % 3 == 0:
            continue
        if k > 20:
            break
        total += k
    else:
        total = -total
    return k, total


@like_python((whole(5, 7), 8.0), (whole(5, 7), 99.0), (whole(0, 7), 1.0))
def test_return_from_nested_loops(a, wanted):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] == wanted:
                return i, j
    return -1, -1


@like_python((whole(6, 6),))
def test_jump_in_an_inner_else_belongs_to_the_outer_loop(a):
    rows = 0
    for row in a:
        for v in row:
            if v < -6:
                break
        else:
            continue
        rows += 1
    return rows


@like_python((27,), (1,))
def test_endless_loop_that_returns(n):
    steps = 0
    while True:
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


@like_python((1000,), (0,))
def test_assignment_in_a_test(n):
    digits = 0
    while (n := n // 10) > 0:
        digits += 1
        if digits == 7:
            break
    return digits, n


@like_python(*((x, y) for x in (0, 2, 7) for y in (0, 5)))
def test_and_or_give_their_operands(x, y):
    return x and y, x or y, not x, 1 < x <= y, x if y else -x, x in (2, 3), y not in range(3)


@like_python((whole(4), 2), (whole(4), 4))
def test_short_circuit_protects_an_index(a, i):
    return 1 if i < len(a) and a[i] > 0 else 0


@like_python((whole(0),), (whole(5),))
def test_a_name_that_may_be_unbound(xs):
    for i in range(len(xs)):
        if i:
            xs[i] += previous  # noqa: F821
        previous = xs[i]
    return previous


@like_python((whole(9), whole(7, seed=1), whole(9, dtype=np.int32)))
def test_zip_enumerate_and_reversed(a, b, c):
    total = 0.0
    for k, (x, y) in enumerate(zip(a, reversed(b), strict=False), 2):
        total += k * x * y
    for k in reversed(range(1, len(c), 3)):
        c[k] = k
    return total, sum(x * x for x in a), any(x > 7 for x in b)


@like_python((whole(33), np.zeros(33), 3), (whole(33), np.zeros(33), 0))
def test_arrays_swap_in_a_loop(a, b, steps):
    for _ in range(steps):
        for i in kdsl.parallel(1, len(a) - 1):
            b[i] = a[i - 1] + a[i + 1]
        a, b = b, a
    return a[1]


@pytest.mark.parametrize("target", TARGETS)
def test_the_run_decides_which_argument_is_returned(target):
    @kdsl.kernel(target=target)
    def f(steps, a, b):
        for _ in range(steps):
            a, b = b, a
        return a, b[0]

    arrays = whole(3), whole(4)
    for steps in (0, 1, 2, 5):
        assert f(steps, *arrays)[0] is arrays[steps % 2]


@like_python((whole(5), 0), (whole(5), 2), (whole(5), 9))
def test_run_time_break_in_an_unrolled_loop(a, stop):
    total = np.float64(0)
    for k, f in enumerate((abs, float, lambda v: v * v)):
        if k == stop:
            break
        total += f(a[k])
    return total


@like_python((whole(3), whole(4, dtype=np.int8)))
def test_a_loop_unrolls_where_it_needs_a_constant(a, b):
    arrays, firsts = (a, b), []
    for k in range(2):
        firsts.append(arrays[k][0])
    k = 0
    while k < 2:
        firsts.append(arrays[k][1])
        k += 1
    return tuple(firsts)


class Overheated(RuntimeError):
    pass


@like_python((1,), (-1,), (200,), (50,))
def test_raise_and_assert(n):
    if n < 0:
        raise ValueError
    if n > 100:
        raise Overheated(f"{n} is too much")
    return 7 // (n - 50)


def settles_after_two_iterations(x):
    total = lagging = 0
    for i in range(30_000):
        lagging, total = total, total + x * (i % 3)
    return total, lagging


def test_a_long_loop_is_peeled_until_its_variables_keep_their_forms():
    kernel, x = kdsl.kernel(settles_after_two_iterations), whole(3)
    assert_agrees(kernel, (x,))
    assert len(kernel.lower(x).ir("traced").splitlines()) < 500


@like_python((whole(3), 0), (whole(3), 5), (whole(3), 2000))
def test_a_peeled_iteration_may_break(x, stop):
    total = 0
    for i in range(1000):
        total += x * i
        if i == stop:
            break
    else:
        total = -total
    return total


@like_python((whole(3),))
def test_a_rank_that_changes_in_every_iteration(x):
    for _ in range(3):
        x = x[None] + 1
    return x


@like_python((whole(3), 0), (whole(3), 5), (whole(3), 2000))
def test_a_peeled_iteration_may_return(x, stop):
    total = 0
    for i in range(1000):
        total += x * i
        if i == stop:
            return total + 1
    return total
