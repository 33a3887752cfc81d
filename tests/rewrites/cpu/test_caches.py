"""What is done for arrays that outgrow the caches. The caches are made small, so that small arrays do."""

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole
from processors import plan_for

import kdsl


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    plan_for("x86-64-v3", monkeypatch, second_cache=1 << 14, last_cache=1 << 11)


def differences(x, out, signs):
    for i in kdsl.parallel(len(x)):
        for j in range(1, x.shape[1] - 1):
            out[i, j] = x[i, j + 1] - x[i, j - 1]
            signs[i, j - 1] = x[i, j] > 0


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8"])
def test_streaming_stores_at_every_alignment(dtype):
    assert "simd.streaming" in fast_ir(differences, *[kdsl.spec(dtype, 2)] * 3)
    kernel = kdsl.kernel(differences, cache=False)
    for length in (3, 131, 1026, 2051, 16_391):
        x = whole(5, length, dtype=dtype)
        assert_agrees(kernel, (x, np.full_like(x, 99), np.ones(x.shape, bool)))


def test_what_is_read_again_is_not_streamed():
    def twice(x):
        for i in kdsl.parallel(len(x)):
            x[i] *= 2

    assert "simd.streaming" not in fast_ir(twice, whole(1))


def two_sweeps(a, b, steps):
    n, m = a.shape
    for t in range(steps):
        for i in kdsl.parallel(1, n - 1):
            for j in range(m):
                b[i, j] = (a[i - 1, j] + 2 * a[i + 1, j] + t) & 1023
        for i in range(2, n - 3):
            for j in range(1, m):
                a[i, j] ^= b[i - 2, j - 1] + b[i + 1, j]


def swapped(a, b, steps):
    level = 0
    for _ in range(3, steps):
        level = level * 2 + 1
        for i in kdsl.parallel(1, len(a) - 1):
            for j in range(a.shape[1]):
                b[i, j] = (a[i - 1, j] + 3 * a[i + 1, j] - b[i, j] + level) & 1023
        a, b = b, a
    return a, level


def in_slices(a, b, steps):
    for _ in range(steps):
        a[1:-1] = (a[:-2] + 3 * a[2:] + b[1:-1]) & 1023


@pytest.mark.parametrize("function", [two_sweeps, swapped, in_slices])
def test_time_steps_run_band_by_band(function):
    assert "%band" in fast_ir(function, kdsl.spec(int, 2), kdsl.spec(int, 2), 1)
    kernel = kdsl.kernel(function, cache=False)
    for shape, steps in (((3, 1), 5), ((9, 20), 0), ((131, 33), 4), ((777, 1), 7), ((530, 21), 11)):
        assert_agrees(kernel, (whole(*shape, dtype=int), whole(*shape, dtype=int, seed=1), steps))


def test_a_long_line_is_tiled_too():
    kernel = kdsl.kernel(in_slices, cache=False)
    assert_agrees(kernel, (whole(50_001, dtype=int), whole(50_001, dtype=int, seed=1), 41))


def test_steps_whose_rows_wrap_around_are_not_tiled():
    def ring(a, b, steps):
        for _ in range(steps):
            for i in kdsl.parallel(len(a)):
                for j in range(a.shape[1]):
                    b[i, j] = a[i - 1, j] + 1
            a, b = b, a

    assert "%band" not in fast_ir(ring, kdsl.spec(int, 2), kdsl.spec(int, 2), 1)
    assert_agrees(kdsl.kernel(ring, cache=False), (whole(99, 20), whole(99, 20, seed=1), 5))


def turn_and_add(x, out):
    for b, j, i in kdsl.parallel((len(x), x.shape[1], range(1, x.shape[2]))):
        out[b, i, j] = x[b, j, i - 1] + x[b, j, i] + i


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8"])
def test_a_large_transpose_goes_by_blocks(dtype):
    assert "kd.prefetch" in fast_ir(turn_and_add, *[kdsl.spec(dtype, 3)] * 2)
    kernel = kdsl.kernel(turn_and_add, cache=False)
    for rows, columns in ((3, 5), (1, 99), (300, 70), (67, 101)):
        assert_agrees(kernel, (whole(2, rows, columns, dtype=dtype), np.zeros((2, columns, rows), dtype)))


def test_loops_over_transposed_arrays_are_exchanged():
    def blend(x, gains, out):
        for i, j in kdsl.parallel((range(1, len(x)), x.shape[1])):
            out[i, j] = x[i - 1, j] * gains[i] + j

    def arguments(rows, columns):
        return lambda: (whole(columns, rows).T, whole(rows), np.zeros((columns, rows)).T)

    kernel = kdsl.kernel(blend, cache=False)
    assert "loop i: moved innermost" in kernel.lower(*arguments(9, 9)()).explain()
    for shape in ((1, 5), (2, 40), (70, 33)):
        assert_agrees(kernel, arguments(*shape))
