"""Lanes that lie in different rows: short rows of points and pixels, and loops that walk along long ones."""

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole
from processors import ARCHITECTURES, plan_for

import kdsl

AVX2 = {"arch": "x86-64-v3"}


def mix_columns(x, out):
    for i in kdsl.parallel(len(x)):
        for c in range(out.shape[1]):
            out[i, c] = x[i, c] ^ x[i, 0] if x.dtype.kind in "biu" else x[i, c] * x[i, 0] + x[i, -1]


@pytest.mark.parametrize(
    "dtype, length",
    [("u1", 3), ("u1", 4), ("u1", 11), ("?", 2), ("i2", 5), ("f4", 2), ("f4", 3), ("f4", 7), ("f8", 3), ("c8", 3)],
)
def test_short_rows_packed_and_apart(dtype, length):
    kernel, x = kdsl.kernel(mix_columns), whole(557, length + 1, dtype=dtype, low=0)
    assert_agrees(kernel, (x[:, :length].copy(), np.zeros((557, length), dtype)))
    assert_agrees(kernel, lambda: (x.copy()[:, 1:], np.zeros((557, length + 2), dtype)[::-1, :length]))


def test_short_rows_are_transposed_in_registers():
    text = fast_ir(mix_columns, *[whole(999, 3, dtype="f4") for _ in range(2)], **AVX2)
    assert "simd.load_rows" in text and "simd.store_rows" in text and "steps [0, 3]" in text


def pairs(x, out):
    for i in range(len(out) // 2 - 1):
        out[2 * i] = x[2 * i] - x[2 * i + 2]
        out[2 * i + 1] = x[2 * i + 1] * x[2 * i + 3]


def update_in_place(x, out):
    for i in kdsl.parallel(len(x) // 3):
        x[3 * i] += x[3 * i + 2]
        x[3 * i + 1] = x[3 * i] * 2
        out[i] = x[3 * i + 1]
        x[3 * i + 2] = x[3 * i + 1] + x[3 * i]


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("function", [pairs, update_in_place])
def test_neighbours_on_one_axis(function, arch, monkeypatch):
    plan_for(arch, monkeypatch)
    kernel = kdsl.kernel(function, cache=False)
    for size in (0, 5, 97, 210):
        assert_agrees(kernel, (whole(size, dtype="f4"), whole(size, dtype="f4", seed=1)))


def test_gathered_rows():
    @kdsl.kernel
    def lengths(points, edges, out):
        for e in kdsl.parallel(len(edges)):
            a, b, total = edges[e, 0], edges[e, 1], np.float32(0)
            for d in range(3):
                total += (points[a, d] - points[b, d]) ** 2
            out[e] = np.floor(np.sqrt(total))

    assert_agrees(lengths, (whole(9, 3, dtype="f4"), whole(77, 2, dtype="i4"), np.zeros(77, "f4")))


def scan_rows(x, out):
    for i in kdsl.parallel(len(x)):
        peak = x[i, 0]
        for t in range(1, x.shape[1] - 1):
            peak = max(peak, x[i, t + 1])
            out[len(x) - 1 - i, t] += peak - x[i, t - 1]


def turn(x, out):
    for i, j in kdsl.parallel(out.shape):
        out[i, j] = x[j, i]


def nearest(points, centres, out):
    for i in kdsl.parallel(len(points)):
        best, found = np.float32(np.inf), -1
        for c in range(len(centres)):
            distance = np.float32(0)
            for d in range(points.shape[1]):
                distance += abs(points[i, d] - centres[c, d])
            if distance < best:
                best, found = distance, c
        out[i] = found


SHAPES = ((1, 3), (5, 21), (45, 1), (37, 19), (70, 601))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_scan_along_each_row(arch, monkeypatch):
    plan_for(arch, monkeypatch)
    kernel = kdsl.kernel(scan_rows, cache=False)
    for shape in SHAPES:
        assert_agrees(kernel, (whole(*shape, dtype="f4"), whole(*shape, dtype="f4", seed=1)))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "i8"])
def test_a_transpose(dtype):
    kernel = kdsl.kernel(turn)
    for shape in (*SHAPES, (601, 70)):
        assert_agrees(kernel, (whole(*shape, dtype=dtype, low=0), np.zeros(shape[::-1], dtype)))


def test_a_tile_serves_all_iterations_of_the_loop_around():
    kernel = kdsl.kernel(nearest)
    for count, centres, depth in ((41, 5, 19), (9, 3, 300), (33, 0, 20), (33, 2, 0)):
        points = whole(count, depth, dtype="f4")
        assert_agrees(kernel, (points, whole(centres, depth, dtype="f4", seed=1), np.zeros(count, int)))


@pytest.mark.parametrize("function, ranks", [(scan_rows, (2, 2)), (turn, (2, 2)), (nearest, (2, 2, 1))])
def test_walks_go_through_tiles(function, ranks):
    text = fast_ir(function, *(kdsl.spec(np.float32, rank) for rank in ranks), **AVX2)
    assert "%tile" in text and ("simd.load_rows" in text or "simd.store_rows" in text)


def test_a_row_that_reads_what_it_wrote_is_not_read_ahead():
    @kdsl.kernel
    def accumulate(x):
        for i in kdsl.parallel(len(x)):
            for t in range(1, x.shape[1]):
                x[i, t] += x[i, t - 1]

    assert_agrees(accumulate, (whole(37, 50),))


def test_long_rows_have_lanes_of_their_own():
    def best_places(x, out):
        for i in kdsl.parallel(len(x)):
            best, at = x[i, 0], 0
            for j in range(x.shape[1]):
                if x[i, j] > best:
                    best, at = x[i, j], j
            out[i] = at

    kernel = kdsl.kernel(best_places)
    assert "or the lanes go to loop j" in kernel.lower(kdsl.spec("f4", 2), kdsl.spec(int, 1), **AVX2).explain()
    for shape in ((37, 200), (37, 201), (2, 999)):
        assert_agrees(kernel, (whole(*shape, dtype="f4", high=500), np.zeros(shape[0], int)))
