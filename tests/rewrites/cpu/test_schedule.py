"""Each kernel gives Python's answer on sizes that leave tails, and gets the schedule that it should."""

import re

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole
from processors import ARCHITECTURES, plan_for

import kdsl

SIZES = (0, 1, 7, 33, 70)
AVX2 = {"arch": "x86-64-v3"}


def masked(x, out):
    for i in range(len(x)):
        if x[i] > 2:
            out[i] = x[len(x) - 1 - i]
        elif x[i] < -2:
            out[i] += 1


def divergent_while(x, out):
    for i in kdsl.parallel(len(x)):
        v, steps = x[i], 0
        while v < 50 and steps < 9:
            v += v * v
            steps += 1
            if v == 6:
                break
        out[i] = steps + min(v, 99)


def divergent_for(x, out):
    for i in kdsl.parallel(len(x)):
        v = x[i]
        for k in range(i % 5, i % 7 + 3):
            v = np.floor(np.sqrt(abs(v) * k) / 2) + k
        out[i] = v


def gathered(x, out):
    for i in kdsl.parallel(len(x)):
        out[len(x) - 1 - i] = np.floor(np.sqrt(abs(x[(i * 7) & 0])) / 3) + x[i // 2] / 4


def interleaved(x, out):
    for i in range(len(x) // 3):
        out[i] = x[3 * i] + x[3 * i + 1] * x[3 * i + 2] - x[2 * i]


def reduced(x, out):
    total, top = x.dtype.type(0), x.dtype.type(-99)
    for i in range(len(x)):
        if x[i] > 0:
            total += x[i] * x[i]
        top = max(top, x[i])
    return total, top


def periodic(x, out):
    n = len(x)
    for i in range(n):
        out[i] = x[i - 1] + x[(i + 2) % n] + x[max(i - 3, 0)] + x[i + 1 if i < n - 1 else 0]


def padded(x, out):
    for i in range(len(x)):
        if i == 0 or i >= len(x) - 2:
            out[i] = -1
            continue
        for k in range(-3, 4):
            if 0 <= i + k < len(x):
                out[i] += x[i + k]


VECTOR_KERNELS = [padded, masked, divergent_while, divergent_for, gathered, interleaved, reduced, periodic]


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("function", VECTOR_KERNELS)
def test_lanes_at_every_width(function, arch, monkeypatch):
    plan_for(arch, monkeypatch)
    kernel = kdsl.kernel(function, cache=False)
    for size in SIZES:
        assert_agrees(kernel, (whole(size, dtype=np.float32), whole(size, dtype=np.float32, seed=1)))


@pytest.mark.parametrize("function", VECTOR_KERNELS)
def test_they_are_vectorised_and_threaded(function):
    text = fast_ir(function, *[kdsl.spec(np.float32, 1)] * 2, **AVX2)
    assert "simd.load" in text and "launch.tasks" in text


@pytest.mark.parametrize(
    "arch, register", [("x86-64-v2", "%xmm"), ("x86-64-v3", "%ymm"), ("x86-64-v4", "%zmm"), ("aarch64", r"v\d+\.4s")]
)
def test_the_width_comes_from_the_target(arch, register):
    assert re.search(register, kdsl.kernel(reduced).lower(*[kdsl.spec(np.float32, 1)] * 2, arch=arch).asm())


def test_vectors_survive_the_polls_of_a_long_loop():
    @kdsl.kernel
    def count(out, steps):
        for i in kdsl.parallel(len(out)):
            v = out[i]
            for _ in range(steps):
                v = v + 1 if v < 999 else 0
            out[i] = v

    out = np.arange(32, dtype=np.float32)
    count(out, 40_000_000)
    np.testing.assert_array_equal(out, np.arange(32))


def test_a_recurrence_is_left_in_order():
    def recurrence(x, out):
        for i in range(3, len(x)):
            x[i] = x[i - 3] + 1

    assert "simd." not in fast_ir(recurrence, whole(1), whole(1))
    assert_agrees(kdsl.kernel(recurrence), (whole(99), whole(1)))


def product(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


def test_a_product_keeps_a_tile_of_sums_in_registers():
    text = fast_ir(product, *[kdsl.spec(np.float32, 2)] * 3, **AVX2)
    assert re.search(r"scf.for %k\w* .*-> \((vector<16xf32>, ){5}vector<16xf32>\)", text)
    kernel = kdsl.kernel(product)
    for n, k, m in ((13, 5, 37), (6, 0, 16), (1, 3, 1), (50, 40, 45)):
        assert_agrees(kernel, tuple(whole(*shape, dtype=np.float32) for shape in ((n, k), (k, m), (n, m))))


def test_the_interior_needs_no_masks():
    text = fast_ir(padded, *[kdsl.spec(np.float32, 1)] * 2, **AVX2)
    assert "kd.border" in text and "xf32>" in text and not re.search(r"simd.apply.*vector<32x", text)


def test_a_short_outer_loop_is_shared_out_with_the_inner_ones():
    @kdsl.kernel
    def shift(x):
        total = np.float64(0)
        for a, b, c in kdsl.parallel((range(1, x.shape[0]), x.shape[1], range(2, x.shape[2]))):
            x[a, b, c] += a * b - c
            total += x[a, b, c]
        return total

    for shape in ((2, 1, 20_011), (3, 5, 2500), (90, 2, 3), (2, 300, 9), (1, 4, 4), (3, 0, 9), (3, 3, 1)):
        assert_agrees(shift, (whole(*shape),))


def test_a_transpose_and_a_batch():
    @kdsl.kernel
    def turn(x, out):
        for b, c, i, j in kdsl.parallel(out.shape):
            out[b, c, i, j] = x[b, c, j, i]

    assert_agrees(turn, (whole(2, 3, 37, 19), np.zeros((2, 3, 19, 37))))


def test_bytes_are_summed_in_narrow_lanes():
    def blur(x, out):
        for i in range(len(x)):
            out[i] = sum(int(x[min(max(i + k, 0), len(x) - 1)]) for k in (-1, 0, 1)) // 3

    text = fast_ir(blur, *[kdsl.spec(np.uint8, 1)] * 2, **AVX2)
    assert re.search(r"arith.divui .* : vector<\d+xi16>", text)
    for size in SIZES:
        assert_agrees(kdsl.kernel(blur), (whole(size, low=0, high=256, dtype=np.uint8), np.zeros(size, np.uint8)))


def test_sums_have_the_same_bits_for_every_thread_count_and_alignment():
    @kdsl.kernel
    def sums(x, keys, bins):
        total = np.float32(0)
        for i in kdsl.parallel(len(x)):
            total += x[i] * x[i]
            bins[keys[i]] += x[i]
        return total

    data, keys = np.random.default_rng(0).normal(size=400_003).astype(np.float32), whole(400_003, dtype=np.int8)
    usual, seen = kdsl.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            kdsl.set_num_threads(threads)
            x, bins = np.empty(len(data) + threads, np.float32)[threads:], np.zeros(17, np.float32)
            x[:] = data
            seen.add((sums(x, keys, bins).tobytes(), bins.tobytes()))
    finally:
        kdsl.set_num_threads(usual)
    assert len(seen) == 1


@pytest.mark.parametrize("function", VECTOR_KERNELS)
def test_with_every_optimisation_off(function):
    kernel = kdsl.kernel(function, optimise=False)
    assert_agrees(kernel, (whole(33), whole(33, seed=1)))
    assert not re.search(r"simd\.|launch\.", kernel.lower(whole(1), whole(1)).ir("scheduled"))
