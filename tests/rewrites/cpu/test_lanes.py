"""Loops that become lanes though they have arrays of their own, windows, dependences or integer division."""

import re

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole
from processors import ARCHITECTURES, plan_for

import kdsl

AVX2 = {"arch": "x86-64-v3"}


def edit_distances(words, query, out):
    for w in kdsl.parallel(len(words)):
        row, following = np.arange(len(query) + 1), np.empty(len(query) + 1, np.int64)
        for i in range(words.shape[1]):
            following[0] = i + 1
            for j in range(len(query)):
                change = row[j] + (1 if words[w, i] != query[j] else 0)
                following[j + 1] = min(following[j] + 1, row[j + 1] + 1, change)
            row, following = following, row
        out[w] = row[len(query)]


def test_each_lane_has_its_own_arrays():
    assert "vector<" in fast_ir(edit_distances, kdsl.spec("u1", 2), kdsl.spec("u1", 1), kdsl.spec("i8", 1), **AVX2)
    kernel = kdsl.kernel(edit_distances)
    for count, length, asked in ((37, 13, 7), (3, 2, 0), (17, 1, 9000)):
        words, query = whole(count, length, dtype="u1", low=0, high=3), whole(asked, dtype="u1", low=0, high=3)
        assert_agrees(kernel, (words, query, np.zeros(count, int)))


def test_lanes_index_their_own_arrays_differently():
    @kdsl.kernel
    def commonest(x, out):
        for i in kdsl.parallel(len(x)):
            counts, level = np.zeros(4, np.float32), np.float32(0)
            for t in range(40):
                if x[i] * t % 3:
                    counts[(x[i] + t * t) & 3] += 1
                level = np.floor(np.sqrt(level + counts[t & 3]))
            out[i] = level + 10 * counts[x[i] & 3]

    assert_agrees(commonest, (whole(53, dtype=int), np.zeros(53, "f4")))


def erode(image, radius, out):
    n, m = image.shape
    for i in kdsl.parallel(n):
        for j in range(m):
            least = 99.0
            for u in range(max(i - radius, 0), min(i + radius + 1, n)):
                for v in range(max(j - radius, 0), min(j + radius + 1, m)):
                    least = min(least, image[u, v])
            out[i, j] = least


def trailing_sums(x, window, out):
    for i in kdsl.parallel(len(x)):
        total = 0.0
        for k in range(max(0, i - window), i + 1):
            total += x[k] * (k - i)
        out[i] = total


def test_windows_slide_with_the_lanes():
    lowered = kdsl.kernel(erode).lower(whole(1, 1), 1, whole(1, 1, seed=1), **AVX2)
    assert "loop j: vectorised" in lowered.explain()
    eroding, summing = kdsl.kernel(erode), kdsl.kernel(trailing_sums)
    for radius in (-1, 0, 2, 30):
        assert_agrees(eroding, (whole(4, 45), radius, np.zeros((4, 45))))
        assert_agrees(summing, (whole(70), radius, np.zeros(70)))


def roll_back(values, levels):
    for level in range(levels, 0, -1):
        for i in range(level):
            values[i] = max(values[i + 1] - 1, values[i])


def relay(a, b):
    for i in range(len(a) - 1):
        b[i] = a[i] + 1
        a[i + 1] = b[i]


def test_dependences_that_run_forwards():
    assert "simd.store" in fast_ir(roll_back, whole(1), 1, **AVX2)
    assert_agrees(kdsl.kernel(roll_back), (whole(70, high=99), 69))
    assert "simd." not in fast_ir(relay, whole(1), whole(1, seed=1), **AVX2)
    assert_agrees(kdsl.kernel(relay), (whole(70), whole(70, seed=1)))


def test_all_iterations_depend_on_one():
    def relax(d, first, last):
        for k in range(first, last):
            for i in range(len(d)):
                for j in range(2, len(d) - 1):
                    d[i, j] = min(d[i, j], d[i, k] + d[k, j])

    text = fast_ir(relax, kdsl.spec(float, 2), 0, 1, **AVX2)
    assert "simd.store" in text and "launch.tasks" in text
    assert_agrees(kdsl.kernel(relax), (whole(41, 41), 0, 7))  # with negative cycles, the order shows
    assert_agrees(kdsl.kernel(relax), (whole(41, 41), 35, 41))


def first_extremes(x, log):
    best, at, least, count = x[0], 0, x[0], 0
    for i in range(1, len(x)):
        if x[i] > best:
            best, at = x[i], i
        if x[i] < least:
            least = x[i]
            log[count] = i
            count += 1
    return best, at, count


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_search_skips_what_breaks_no_record(dtype):
    assert "simd.any" in fast_ir(first_extremes, kdsl.spec(dtype, 1), kdsl.spec(int, 1), **AVX2)
    kernel = kdsl.kernel(first_extremes)
    for x in (whole(1), whole(999, low=-300, high=300), np.arange(70), -np.arange(70), np.repeat([3, 5, 1, 5], 50)):
        assert_agrees(kernel, (x.astype(dtype), np.zeros(70, int)))
    assert_agrees(kernel, (-np.arange(70, dtype=dtype), np.zeros(5, int)))


def test_a_search_passes_over_nan():
    x = whole(200, high=999)
    x[[7, 64, 150]] = np.nan
    for each in (x, x[7:]):
        assert_agrees(kdsl.kernel(first_extremes), (each, np.zeros(70, int)))


def divide(x, y, by):
    return x // y, x % y, x // by, x % by, x % 1000, x // 7


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "u8"])
def test_division_in_lanes_is_exact(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    sizes = np.repeat(np.arange(limits.bits), 64).astype(dtype)
    x, y = (rng.integers(limits.min, limits.max, len(sizes), dtype, endpoint=True) >> sizes for _ in range(2))
    kernel = kdsl.kernel(divide if limits.bits > 8 else lambda x, y, by: (x // y, x % y, x // by, x % by))
    for divisor in (abs(y), abs(y[::-1]), y):
        for by in (1, 3, 49, 127, 0):
            assert_agrees(kernel, (x, divisor, x.dtype.type(by)))
    whole_quotients = x // abs(y[::-1] | 1) * abs(y[::-1] | 1)
    assert_agrees(kernel, (np.r_[whole_quotients, whole_quotients - 1], np.tile(abs(y[::-1] | 1), 2), y[0]))


@pytest.mark.parametrize("arch", ARCHITECTURES[:2])
def test_conversions_of_int64_in_lanes_are_exact(arch, monkeypatch):
    def convert(x, start, singles, doubles, back, counted):
        for i in kdsl.parallel(len(x)):
            singles[i], doubles[i] = np.float32(x[i]), np.float64(x[i])
            back[i] = int(doubles[i] / 3) + int(singles[i] / np.float32(2))
            counted[i] = np.float32(np.int64(start + 3 * i))

    plan_for(arch, monkeypatch)
    kernel = kdsl.kernel(convert, cache=False)
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 2048) >> np.repeat(np.arange(64), 32)
    for start in (0, 2**30 - 99, 2**31 - 99, -(2**31) - 99, 2**60):
        assert_agrees(kernel, (x, start, *(np.zeros(len(x), dtype) for dtype in ("f4", "f8", "i8", "f4"))))


def test_both_arms_store_without_a_mask():
    def threshold(image, other, out):
        for i in kdsl.parallel(len(image)):
            if image[i] > 100:
                out[i] = other[i]
            elif image[i] > 50:
                out[i] = 7
            else:
                out[i] = 0

    assert (
        "llvm.masked" not in kdsl.kernel(threshold).lower(*[kdsl.spec("u1", 1)] * 3, **AVX2).llvm().split("disjoint")[0]
    )
    image = whole(99, dtype="u1", low=0, high=200)
    assert_agrees(kdsl.kernel(threshold), (image, image[::-1].copy(), np.ones(99, "u1")))
    assert_agrees(kdsl.kernel(threshold), (image // 2, image[:3], np.ones(99, "u1")))


def differences(a, b, out):
    for i in kdsl.parallel(len(a)):
        total = 7
        for k in range(a.shape[1]):
            if a[i, k] > 0:
                total += int(a[i, k]) * int(b[k])
            else:
                total -= 3
        out[i] = total


def test_small_terms_are_summed_in_32_bits_while_that_is_enough():
    text = fast_ir(differences, kdsl.spec("u1", 2), kdsl.spec("u1", 1), kdsl.spec("i8", 1), **AVX2)
    assert re.search(r"iter_args.*-> \(vector<\d+xi32>\)", text)
    kernel = kdsl.kernel(differences)
    assert_agrees(kernel, (whole(9, 70, dtype="u1", low=0, high=3), whole(70, dtype="u1", low=0), np.zeros(9, int)))
    for length in (16_500, 16_513, 40_000):
        kernel(np.full((2, length), 255, "u1"), np.full(length, 255, "u1"), out := np.zeros(2, int))
        assert list(out) == [7 + 255 * 255 * length] * 2
