import ml_dtypes
import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, fast_ir, like_python, refused, whole

import kdsl

REALS = [bool, np.int8, np.uint16, np.int32, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
on_every_target = pytest.mark.parametrize("target", TARGETS)


def is_parallel(function, *arguments):
    return "launch.tasks" in fast_ir(function, *arguments) and "blocks of 1 " not in fast_ir(
        function, *arguments, target="sim"
    )


@on_every_target
def test_each_gives_the_old_value_in_every_dtype(target):
    def all_four(groups):
        for a, x, old in groups:
            for i in kdsl.parallel(len(x)):
                old[0, i] = kdsl.atomic_add(a, (0, i), x[i])
                old[1, i] = kdsl.atomic_min(a, (1, i), x[i])
                old[2, i] = kdsl.atomic_max(a, (-2, i), x[i])
                old[3, i] = kdsl.atomic_cas(a, (3, i), x[i], 1 > 0)

    groups = tuple(
        (whole(4, 40, dtype=t, low=-2, high=3), whole(40, dtype=t, low=-2, high=3), np.zeros((4, 40), t)) for t in REALS
    )
    assert_agrees(kdsl.kernel(all_four, target=target), (groups,))


def contend(x, total, least, most, tickets):
    for i in kdsl.parallel(len(x)):
        tickets[i] = kdsl.atomic_add(total, 0, 1)
        kdsl.atomic_min(least, i % 2, x[i])
        kdsl.atomic_max(most, (), x[i])


@on_every_target
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_no_update_is_lost(target, dtype):
    x = whole(20_000 if target == "sim" else 400_000, dtype=dtype, low=-(10**6), high=10**6)
    total, least, most, tickets = np.zeros(1, dtype), np.zeros(2, dtype), np.zeros((), dtype), np.zeros_like(x)
    kdsl.kernel(contend, target=target)(x, total, least, most, tickets)
    assert (total[0], most, *least) == (len(x), x.max(), x[::2].min(), x[1::2].min())
    np.testing.assert_array_equal(np.sort(tickets), np.arange(len(x)))
    assert is_parallel(contend, x, total, least, most, tickets)


def multiply_by_swapping(x, product):
    for i in kdsl.parallel(len(x)):
        old = product[0]
        while (seen := kdsl.atomic_cas(product, 0, old, old * x[i])) != old:
            old = seen


test_a_loop_of_swaps = like_python((2 * whole(30_000, dtype=int) + 1, np.ones(1, int)))(multiply_by_swapping)


def test_a_read_of_what_atomics_change_keeps_the_loop_parallel():
    assert is_parallel(multiply_by_swapping, np.ones(9, int), np.ones(1, int))


@like_python((np.zeros(1, np.int32), np.zeros(1, int), 3000))
def test_an_iteration_may_wait_for_a_lock(lock, count, n):
    for _ in kdsl.parallel(n):
        while kdsl.atomic_cas(lock, 0, 0, 1):
            pass
        kdsl.atomic_add(count, 0, 1)
        kdsl.atomic_cas(lock, 0, 1, 0)


@like_python((whole(50), np.zeros(1), np.zeros(50)))
def test_a_range_loop_keeps_their_order(x, total, before):
    for i in range(len(x)):
        total[0] = total[0] % 7
        before[i] = kdsl.atomic_add(total, 0, x[i])


@like_python((whole(300) + 1j, np.zeros(3, complex)), (whole(300, dtype=np.float32), np.zeros(3, np.complex64)))
def test_complex_sums_and_views(x, total):
    for i in kdsl.parallel(len(x)):
        kdsl.atomic_add(total[::-1], i % 3, x[i])
        kdsl.atomic_add(total.imag, 0, 2)


@like_python(
    (np.array([np.nan, 1.0, -0.0, 0.0]), np.array([1.0, np.nan, 0.0, -0.0])),
    (np.array([1e-40, 0], np.float32), np.array([1e-41, 1e-45], np.float32)),
)
def test_special_floats(a, x):
    outcomes = np.stack((a, a, a, a))
    for i in kdsl.parallel(len(x)):
        kdsl.atomic_add(outcomes, (0, i), x[i])
        kdsl.atomic_min(outcomes, (1, i), x[i])
        kdsl.atomic_cas(outcomes, (2, i), x[i], 5)
        kdsl.atomic_cas(outcomes, (3, i), a[i], 5)
    return outcomes


def read_only():
    return np.broadcast_to(np.uint8(0), 3), 0, 1


@like_python(*((np.zeros(3, np.uint8), *more) for more in [(-3, 255), (3, 1), (-4, 1), (0, 256), (0, -1)]), read_only)
def test_the_index_and_the_value_are_checked(a, index, v):
    return kdsl.atomic_add(a, index, v)


@refused("one integer for each of the array's 2 axes, not 1", np.zeros((2, 2)))
def test_a_row_is_refused(a):
    kdsl.atomic_add(a, 0, 1)  # <-


@refused("cannot put a value of float64 into an array of int64", np.zeros(2, int))
def test_a_fraction_is_refused(a):
    kdsl.atomic_max(a, 0, 0.5)  # <-


@refused("does not take an array of complex128", np.zeros(2, complex))
def test_complex_numbers_have_no_order(a):
    kdsl.atomic_min(a, 0, 1)  # <-


@refused("takes an array, not a run-time float", 1.0)
def test_a_scalar_is_refused(total):
    kdsl.atomic_add(total, 0, 1)  # <-


def test_python_refuses_the_same():
    with pytest.raises(TypeError, match="2 axes"):
        kdsl.atomic_add(np.zeros((2, 2)), 0, 1)
    with pytest.raises(TypeError, match="float64"):
        kdsl.atomic_cas(np.zeros(2, int), 0, 0, 0.5)


def test_their_text_parses():
    def both(a):
        return kdsl.atomic_cas(a, 0, kdsl.atomic_add(a, 1, 2), 3)

    text = kdsl.kernel(both).lower(np.zeros(2)).ir("loops")
    swap = next(op for op in kdsl.parse(text).walk() if op.name == "kd.compare_swap")
    assert swap.expected.owner.name == "kd.atomic"
