"""Shapes, memory and sums of array operations."""

import ctypes
import math
import resource

import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, fast_ir, like_python, refused, whole
from memory import drop_spares
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import kdsl

X = whole(9, 11)


def solver(a, b, steps):
    x, r = np.zeros_like(b), b.copy()
    for k in range(steps):
        x = x + r
        r = b - np.sign(a @ x)
        a[k + 1 :, k] -= a[k, k + 1 :]
    return x


@pytest.mark.parametrize("target", TARGETS)
def test_carried_arrays_and_slices(target):
    for steps in (0, 1, 5, 10):
        assert_agrees(kdsl.kernel(solver, target=target), (whole(9, 9), whole(9), steps))


def test_the_fast_version_has_settled_every_shape():
    text = fast_ir(solver, whole(9, 9), whole(9), 3)
    assert "kd.check" not in text and "kd.index" not in text


@like_python((whole(40), 3), (whole(7), 5), (whole(1), 2))
def test_carried_arrays_that_change_their_shape(x, steps):
    y = x
    for _ in range(steps):
        x, y = x[1:] + x[:-1], y[::2] * 2
    return x, y, x[:1] + y


@like_python((X, X[:1]), (X[:, :1], X), (X[:1, :1], X), (X, X[:2]), (X[:0], X[:1]))
def test_extents_of_one(a, b):
    return (a + b).sum(axis=1), a[1:] - b[:1]


@like_python(
    *(
        (X, i, j, k)
        for i, j, k in [(1, 7, 2), (-3, 99, 1), (7, -99, -3), (5, 2, 1), (-(2**63), 2**63 - 1, 2**62), (0, 1, 0)]
    )
)
def test_slices_of_run_time_bounds(x, i, j, k):
    return x[i:j:k] + 1, x[:, j:i], x[i:, ::k][::-1, :j]


@like_python(lambda: (as_strided(whole(6), (4, 3), (8, 8)),), lambda: (as_strided(whole(2) * 1j, (5,), (0,)),))
def test_updates_of_an_argument_that_overlaps_itself(a):
    a += 1
    a[1:] *= 2


@like_python((whole(200, 5), np.arange(200) % 3, np.zeros((3, 5)), np.zeros(5)))
def test_array_updates_in_a_parallel_loop_are_reductions(x, labels, sums, total):
    for i in kdsl.parallel(len(x)):
        sums[labels[i]] += x[i]
        total -= 2 * x[i]


@refused("another reads", X)
def test_array_statements_can_race(x):
    for i in kdsl.parallel(1, len(x)):
        x[i] = x[i - 1] + 1  # <-


@like_python((X,))
def test_a_number_becomes_an_array_in_a_loop_of_known_length(x):
    total = 0
    for k in range(3):
        total += x[k : k + 4]
    return total


@refused("final dtype and number of axes", X)
def test_but_not_in_another(x):
    total = 0
    for k in range(len(x)):
        total += x[k]  # <-
    return total


def test_a_view_chosen_at_run_time_is_not_written_if_it_is_read_only():
    @kdsl.kernel
    def clear(x, own):
        y = np.ones(3) if own else x[2:]
        y[1] = 0

    x = np.ones(9)
    x.flags.writeable = False
    clear(x, True)
    with pytest.raises(ValueError, match="read-only"):
        clear(x, False)


@like_python((X, 3), (X, 1))
def test_a_reshape_of_a_read_only_view_is_writable_where_it_copies(x, size):
    columns = sliding_window_view(x, (size, size)).reshape(-1, size * size)
    columns -= columns[0]
    return columns


def test_a_read_only_view_that_a_loop_replaces_is_writable():
    @kdsl.kernel
    def doubled(x, steps, clears):
        d = np.diag(x)
        for _ in range(steps):
            d = d * 2
        if clears:
            d[0] = 0
        return d

    for steps, clears in [(0, False), (0, True), (2, True)]:
        assert_agrees(doubled, (X, steps, clears))
    assert doubled(X, 2, False).flags.writeable


def test_small_temporaries_are_on_the_stack_or_gone():
    def turn(points, out, k):
        for i in kdsl.parallel(len(points)):
            total, seen = np.zeros(3), np.zeros(10, np.float32)
            for j in range(len(points)):
                total += points[j, :3] * points[i, 0]
            seen[k] = 1
            out[i] = total @ total + seen[k - 1]

    assert_agrees(kdsl.kernel(turn), (X, np.zeros(9), 2))
    text = fast_ir(turn, X, np.zeros(9), 2)
    assert (text.count("kd.alloc"), text.count("kd.scratch")) == (0, 2)  # `seen`, for lanes and for the scalar tail
    assert "alloca [40 x i8], align 64" in kdsl.kernel(turn).lower(X, np.zeros(9), 2).llvm()


def test_temporaries_leave_their_loop_and_share_memory():
    def smooth(u, steps):
        for _ in range(steps):
            u[1:-1] = u[2:] + u[:-2]
            u[1:-1] = u[2:] - u[:-2]

    assert_agrees(kdsl.kernel(smooth), (whole(50), 3))
    text = fast_ir(smooth, whole(50), 3)
    assert text.count("kd.alloc") == text.count("kd.free") == 1
    assert text.index("kd.alloc") < text.index("scf.while") < text.index("kd.free")


class _Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f in_use g h".split()]


def _bytes_in_use():
    drop_spares()
    heap = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.CDLL(None)))()
    return heap.mapped + heap.in_use


def test_memory_is_freed_on_every_path():
    @kdsl.kernel
    def churn(x, steps, last):
        kept = x + 0
        for k in range(steps):
            x = x[::-1] + 1 if k % 3 else kept[:]
            if k == last:
                return x[1:]
            assert k != -last
            kept = x * 2 if k % 5 == 0 else kept
        return kept

    x = np.zeros(100_000)

    def run():
        assert_agrees(churn, (x, 20, 99))
        assert_agrees(churn, (x, 20, 7))
        assert_agrees(churn, (x, 20, -7))

    run()
    before = _bytes_in_use()
    run()
    assert _bytes_in_use() - before < x.nbytes


def test_a_loop_frees_its_arrays_as_it_goes():
    @kdsl.kernel
    def repeat(x, steps):
        for k in range(steps):
            x = x[::-1] + 1 if k % 2 else x * 1
        return x

    x = np.zeros(1 << 17)
    repeat(x, 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert repeat(x, 2000)[0] == 1000  # two gigabytes in all
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100_000


@pytest.mark.parametrize("options", [{}, {"strict": True}, {"optimise": False}, {"target": "sim"}])
@pytest.mark.parametrize("shape", [(1_000_003,), (200_001, 5), (50_001, 21), (3, 300_001)])
def test_long_sums_are_as_accurate_as_numpy(shape, options):
    x = np.full(shape, 0.1, np.float32)
    total, means = kdsl.kernel(lambda x: (x.sum(), x.mean(axis=-1)), **options)(x)
    assert total == pytest.approx(x.size * float(x.flat[0]), rel=5e-7)
    np.testing.assert_allclose(means, x.flat[0], rtol=5e-7)


@like_python(*((np.r_[np.ones(500), odd, np.ones(500)],) for odd in (math.inf, math.nan, [math.inf, -math.inf])))
def test_long_sums_of_infinities(x):
    return x.sum(), (x * 1e308).sum()


def first_largest(a, b):
    return a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b


def locate(x):
    return kdsl.reduce(first_largest, (x, kdsl.compute(x.shape, lambda *i: sum(i), int)), (-np.inf, 2**62))


test_a_combiner_of_the_user = like_python((whole(700),), (X,), (whole(0),))(locate)


def test_a_combiner_of_the_user_runs_on_all_threads():
    assert "launch.tasks" in fast_ir(locate, whole(700))
    x = np.random.default_rng(0).random(200_001)
    assert kdsl.kernel(locate)(x) == (x.max(), x.argmax())
