"""What a parallel loop may share between its iterations, and what it may not."""

import math

import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, fast_ir, like_python, refused, whole

import kdsl

X = whole(50)


@refused("element of `a` that another reads", X)
def test_neighbour(a):
    for i in kdsl.parallel(len(a) - 1):
        a[i] = a[i + 1]  # <-


@refused("element of `a` that another reads", whole(5, 5))
def test_neighbouring_row(a):
    for i in kdsl.parallel(1, len(a)):
        for j in range(a.shape[1]):
            a[i, j] = a[i - 1, j]  # <-


@refused("another reads", X)
def test_element_that_one_iteration_writes(a):
    for i in kdsl.parallel(len(a)):
        a[i] /= a[0]  # <-


@refused("writes too", X, X.copy())
def test_one_place_for_all(a, out):
    for i in kdsl.parallel(len(a)):
        out[0] = a[i]  # <-


@refused("`total` passes from one iteration", X)
def test_running_total(a):
    total = 0.0
    for i in kdsl.parallel(len(a)):
        total += a[i]  # <-
        a[i] = total


@refused("`last` passes", X)
def test_private_value_after_the_loop(a):
    last = 0.0
    for i in kdsl.parallel(len(a)):
        last = a[i] * 2  # <-
    return last


@like_python(*((whole(n, dtype=np.int64),) for n in (0, 1, 45, 30_001)))
def test_every_kind_of_reduction(x):
    total, product, bits, parity, low, high, found, mark = 5, 1, 0, 0, 3, -99, False, 0
    for i in kdsl.parallel(len(x)):
        v = int(x[i])
        total -= v
        product = (-1 if v < 0 else 1) * product
        bits |= 1 << (v + 8)
        parity ^= v
        low = min(v, low)
        if v > high:
            high = v
        if v == 7:
            found = True
            mark = 12
    return total, product, bits, parity, low, high, found, mark


@like_python((np.array([1j, 1 + 1j, 2, -1j] * 5),))
def test_a_complex_product(z):
    product = 1
    for i, j in kdsl.parallel((len(z), 2)):
        if z[i].real < 2 or j:
            product *= z[i]
    return product


@like_python(*((np.where(np.arange(70) == at, math.nan, whole(70)),) for at in (0, 33, 69)))
def test_nan_in_reductions(x):
    kept = forgetful = spreading = x[0]
    for i in kdsl.parallel(len(x)):
        kept = max(kept, x[i])
        spreading = np.minimum(spreading, x[i])
    for i in kdsl.parallel(len(x)):
        forgetful = max(x[i], forgetful)
    return kept, forgetful, spreading


@like_python(*((whole(n, dtype=np.int32), np.ones((17, 2), np.float32), np.zeros(17, np.int8)) for n in (3, 200_000)))
def test_scatter_updates(keys, sums, most):
    for i in kdsl.parallel(len(keys)):
        sums[keys[i], 0] += 1
        sums[keys[i], 1] -= np.float64(i % 4)
        most[keys[i] + 8] = max(most[keys[i] + 8], np.int8(i % 101))


@like_python((whole(3000, 40), np.zeros(40), np.zeros(3000), np.zeros(1)))
def test_updates_along_either_axis(x, columns, rows, total):
    for i, j in kdsl.parallel(x.shape):
        columns[j] += x[i, j]
        rows[i] += x[i, j]
        total[0] += x[i, j]


@like_python((whole(50_000, dtype=np.int64), np.zeros(17, np.int64)))
def test_an_update_that_is_no_reduction_still_does_not_race(keys, state):
    for i in kdsl.parallel(len(keys)):
        state[keys[i]] = (state[keys[i]] * 3 + i) % 1009


@like_python((whole(50_000),))
def test_a_dependence_behind_a_branch_runs_in_order(a):
    for i in kdsl.parallel(len(a)):
        if i > 0:
            a[i] += a[i - 1]


@like_python((whole(20), 5, 4))
def test_a_flat_index_that_only_the_user_knows_to_be_distinct(a, n, m):
    for i, j in kdsl.parallel((range(n - 1, 0, -2), m)):
        a[j * n + i] = a[j * n + i] * 2 + 1


@like_python(
    *((np.ones(2, t), np.array([1, 2, 0.5, 1], u)) for t, u in ("ee", "il", "id", "fd", "bf")),
    (np.ones(2, complex), np.array([1j, 2, 1 + 1j])),
)
def test_updates_that_convert_or_fold_are_no_races(a, x):
    for i in kdsl.parallel(len(x)):
        a[0] += x[i]
    for i in kdsl.parallel(len(x)):
        a[1] *= x[i]
    for i in kdsl.parallel(len(x)):
        a[0] -= 0


@refused("another", X)
def test_a_recurrence_in_an_element(a):
    for i in kdsl.parallel(99):
        a[0] = a[0] * 2 + i  # <-


@like_python((np.full((2, 40), -1, np.float32), np.zeros(1, int), np.full(40, 1 + 2.0**-30)))
def test_a_wide_value_is_added_before_it_is_rounded(a, at, x):
    for i in kdsl.parallel(len(at)):
        for j in range(len(x)):
            a[at[i], j] += x[j]
    for i in kdsl.parallel(len(at)):
        a[at[i] + 1, 0] += x[i]


@like_python((whole(30, dtype=int),), (whole(30, dtype=int, low=0),))
def test_a_reduction_beside_a_raise(x):
    total = np.int64(0)
    for i in kdsl.parallel(len(x)):
        if x[i] < 0 or x[i] > 9:
            raise ValueError
        else:
            total += x[i]
    return total


@like_python((whole(30_000), whole(90, 90), 3))
def test_dependences_that_cannot_be_ruled_out_run_in_order(a, m, k):
    for i in kdsl.parallel(len(a)):
        a[i] -= a[k]
    for i in kdsl.parallel(k, len(a)):
        a[i] = a[i - k] + 1
    for i in kdsl.parallel(len(a)):
        a[i] = a[i // 2] + a[(i - 1) % len(a)] % 2
    for i in kdsl.parallel(len(a)):
        a[i // 3] = i
    for i, j in kdsl.parallel(m.shape):
        m[i, j] = m[j, i] + 1


def eliminate(m, k):
    for i in kdsl.parallel(k + 1, len(m)):
        factor = m[i, k] / m[k, k]
        for j in range(k, len(m)):
            m[i, j] -= factor * m[k, j]


def test_an_elimination_step_is_proved_independent():
    assert "launch.tasks" in (text := fast_ir(eliminate, whole(3, 3), 0)) and "simd.store" in text
    assert text.index("launch.tasks") < text.index("scf.for %i")


@like_python((whole(9, 4), np.zeros(9)), (whole(9, 0), np.zeros(9)))
def test_a_name_that_an_iteration_may_not_bind_is_private(x, out):
    for _ in range(2):
        for i in kdsl.parallel(len(x)):
            for j in range(x.shape[1]):
                last = x[i, j]
            out[i] += last + j


@refused("`last` cannot be read here: it is private", X)
def test_a_private_name_after_its_loop(a):
    for i in kdsl.parallel(len(a)):
        last = a[i]
    return last  # <-


def red_black(a):
    for i in kdsl.parallel(1, len(a) - 1, 2):
        a[i] = a[i - 1] + a[i + 1]


def mirror(a):
    for i in kdsl.parallel(len(a) // 2):
        a[i], a[len(a) - 1 - i] = a[len(a) - 1 - i], a[i]


def flag(a):
    for i in kdsl.parallel(1, len(a)):
        if a[i] > 7:
            a[0] = 1


def grand_total(a):
    for i in kdsl.parallel(1, len(a)):
        for j in range(len(a)):
            a[0] += i - j


@pytest.mark.parametrize("function", [red_black, mirror, flag, grand_total])
def test_independent_iterations_are_accepted_and_shared_out(function):
    like_python((whole(101),))(function)("cpu")
    assert "launch.tasks" in fast_ir(function, X)


def test_numbas_prange_is_a_parallel_loop():
    numba = pytest.importorskip("numba")

    @numba.njit
    def twice(v):
        return 2 * v

    def shift(a, step):
        for i in numba.prange(len(a)):
            a[i] = twice(a[i - step])

    a = whole(40)
    kdsl.kernel(shift)(a, 0)
    np.testing.assert_array_equal(a, 2 * whole(40))
    assert "kd.parallel" in kdsl.kernel(shift).lower(a, 0).ir("traced")


@like_python((whole(1, 5),))
def test_a_lone_iteration_meets_no_other(a):
    for i in kdsl.parallel(1):
        a[0, 0] = a[i, 1]


CORNERS = np.argsort(whole(50, 9), axis=1)[:, :3].copy()


@pytest.mark.parametrize("loop", [kdsl.parallel, kdsl.blocks])
@pytest.mark.parametrize("target", TARGETS)
def test_an_update_through_indices_loses_nothing(loop, target):
    def assemble(corners, forces, total):
        for i in loop(len(corners)):
            total[corners[i]] += forces[i]

    assert_agrees(kdsl.kernel(assemble, target=target), (CORNERS, whole(50, 3), np.zeros(9)))


@like_python((CORNERS, whole(50, 3), np.zeros((9, 3)), 99))
def test_a_row_that_is_read_and_written_by_separate_nests_loses_nothing(labels, x, sums, width):
    for i in kdsl.parallel(len(x)):
        sums[labels[i, 0]] = sums[labels[i, 0]] + x[i, :width]
