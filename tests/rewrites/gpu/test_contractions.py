"""Contractions on a GPU. The data are small whole numbers, so every order of summing gives the same bits."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from agreement import assert_agrees, assert_identical, fast_ir, whole
from cuda_cpp import nvcc

import kdsl
from kdsl.dialects.text import print_ir
from kdsl.interface.dtypes import dtype_named
from kdsl.rewrites.gpu.contraction import strategy, tilings

TARGET = "cuda" if "cuda" in os.environ.get("KDSL_TEST_TARGETS", "") else "sim"
f16, f32, bf16 = np.float16, np.float32, dtype_named("bfloat16").type


def product(a, b, out, wide):
    for i in kdsl.parallel(a.shape[0]):
        for j in range(b.shape[1]):
            total = wide(0)
            for k in range(a.shape[1]):
                total += wide(a[i, k]) * wide(b[k, j])
            out[i, j] = total


def operands(rows, depth, columns, types, order="CC"):
    ranges = [(0, 256) if type is np.uint8 else (-128, 128) if type is np.int8 else (-8, 9) for type in types]
    triples = zip([(rows, depth), (depth, columns)], types, ranges, order, strict=True)
    return [np.asarray(whole(*shape, dtype=t, low=low, high=high), order=o) for shape, t, (low, high), o in triples]


def assert_multiplies(kernel, a, b, wide, order="C"):
    """The result lies inside a larger array, whose border must stay as it is."""
    around = np.full((len(a) + 16, b.shape[1] + 16), 7, wide, order=order)
    want = around.copy()
    want[8:-8, 8:-8] = a.astype(float) @ b.astype(float)
    kernel(a, b, around[8:-8, 8:-8], wide)
    assert_identical(around, want)


def device_ir(function, *arguments, arch="sm_80", **options):
    return fast_ir(function, *arguments, options=options, target="cuda", arch=arch)


def tiled(function, *arguments, **options):
    assert "%tile" in device_ir(function, *arguments, **options)
    return kdsl.kernel(function, target=TARGET, cache=False, **options)


@pytest.fixture
def only(monkeypatch):
    """Leaves the scheduler one of its tilings, at any size."""

    def choose(position):
        def one(*arguments):
            return [tilings.tilings_for(*arguments)[position]]

        monkeypatch.setattr(strategy, "tilings_for", one)

    return choose


@pytest.mark.parametrize(("narrow", "wide"), [(f32, f32), (f16, f32)])
def test_any_extents(narrow, wide):
    kernel = kdsl.kernel(product, target=TARGET)
    aligned, odd = [(72, 40, 88), (64, 64, 64), (24, 1096, 16)], [(67, 35, 70), (65, 1, 33), (19, 777, 21)]
    for shape in (*aligned, *odd, (0, 40, 40), (40, 0, 40), (40, 40, 0), (2, 3, 2), (1, 70, 70)):
        assert_multiplies(kernel, *operands(*shape, (narrow, narrow)), wide)
    a, b = operands(40, 48, 48, (narrow, narrow))
    assert_multiplies(kernel, a[:, 1:41], b[:40, 3:43], wide)


@pytest.mark.parametrize(
    ("types", "wide", "order", "position"),
    [
        ((f32, f32), f32, "CCC", 0),
        ((np.float64, f32), np.float64, "FFF", 0),
        ((f16, f16), f32, "CCC", 0),
        ((bf16, bf16), f32, "FFC", 0),
        ((f16, f16), f32, "FCF", -1),
        ((np.int8, np.int8), np.int32, "CCC", 0),
        ((np.uint8, np.int8), np.int32, "FFC", 1),
        ((np.int8, np.uint8), np.int32, "FCC", -1),
    ],
)
def test_types_and_transposes(only, types, wide, order, position):
    only(position)
    a, b = operands(144, 272, 48, types, order[:2])
    assert_multiplies(kdsl.kernel(product, target=TARGET, cache=False), a, b, wide, order[2])


def matmul(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("narrow", "wide", "name"), [(f16, f32, "f16"), (bf16, f32, "bf16"), (np.int8, np.int32, "s8")]
)
def test_narrow_types_are_copied_ahead_and_go_to_the_tensor_cores(only, narrow, wide, name):
    only(1)
    kernel = kdsl.kernel(lambda a, b: np.matmul(a, b.T, dtype=wide) + 1, cache=False)
    ptx = kernel.lower(*[kdsl.spec(narrow, 2)] * 2, target="cuda").ptx()
    assert re.search(rf"mma\.sync\S*\.{name}\.{name}\.", ptx) and "cp.async.cg" in ptx


def min_plus(a, b):
    return (a[:, :, None] + b).min(1)


@pytest.mark.parametrize(
    ("function", "dtype", "arch"),
    [(matmul, f32, "sm_90"), (min_plus, f32, "sm_80"), (matmul, f16, "sm_80"), (matmul, f16, "sm_90")],
)
def test_ptxas_needs_no_spills_for_tiles(function, dtype, arch, tmp_path):
    matrix = kdsl.spec(dtype, 2)
    (tmp_path / "k.ptx").write_text(kdsl.kernel(function).lower(matrix, matrix, target="cuda", arch=arch).ptx())
    command = [Path(nvcc()).with_name("ptxas"), "-v", f"-arch={arch}", "k.ptx"]
    report = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    assert set(re.findall(r"(\d+) bytes spill stores.*\n.*used 1 barriers", report)) == {"0"}


def test_a_long_np_sum_stays_accurate(only):
    def sums(a, b):
        return (a[:, None] * b).sum(-1)

    only(-1)
    a, b = np.full((16, 40_001), 0.1, f32), np.ones((17, 40_001), f32)
    np.testing.assert_allclose(tiled(sums, a, b)(a, b), 40_001 * float(f32(0.1)), rtol=3e-7)


def test_strided_operands():
    a, b = operands(80, 90, 70, (f32, f32))
    assert_multiplies(kdsl.kernel(product, target=TARGET), a[::2, ::-3], b[::3, ::2], f32)


def test_sums_that_start_from_the_result_and_loops_that_start_late(only):
    def accumulate(a, b, out, first):
        for i, j in kdsl.parallel((range(1, len(out)), range(8, out.shape[1]))):
            for k in range(8, len(b) - 8):
                out[i, j] += a[i - 1, k + 8] * b[k, j - 8]

    only(1)
    for type in (f32, f16):
        a, b, out = (
            whole(30, 600, dtype=type, low=-1, high=2),
            whole(600, 40, dtype=type, low=-1, high=2),
            whole(30, 40, dtype=type),
        )
        want = out.copy()
        want[1:, 8:] += a[:-1, 16:] @ b[8:-8, :-8]
        tiled(accumulate, a, b, out, 0)(a, b, out, 0)
        assert_identical(out, want)


@pytest.mark.parametrize("position", [1, -1])
def test_batches_a_producer_and_an_epilogue(only, position):
    def layer(x, shift, scale, w, bias, out):
        for p in range(len(x)):
            rows = x[p]
            for i in range(x.shape[1]):
                for j in range(w.shape[1]):
                    total = f32(0)
                    for k in range(len(w)):
                        total += f32(f16(rows[i, k] * scale[i]) + shift[p]) * f32(w[k, j])
                    out[p, i, j] = max(total + bias[j], 0)

    only(position)
    x, w, bias = whole(3, 20, 40, dtype=f32), whole(40, 24, dtype=f16), whole(24, dtype=f32)
    arguments = x, whole(3, dtype=f16), whole(20, dtype=f32), w, bias, np.zeros((3, 20, 24), f32)
    assert "tile.mma" in device_ir(layer, *arguments)
    assert_agrees(tiled(layer, *arguments), arguments)


def test_the_nearest_point_of_a_min_plus_product():
    def shortest(a, b, lengths, via):
        for i, j in kdsl.parallel(lengths.shape):
            best, where = f32(np.inf), -1
            for k in range(len(b)):
                if (length := a[i, k] + b[k, j]) < best and i != j:
                    best, where = length, k
            lengths[i, j], via[i, j] = best, where

    a, b = operands(21, 37, 20, (f32, f32))
    a[3], b[5, 7] = np.inf, np.nan
    arguments = a, b, np.zeros((21, 20), f32), np.zeros((21, 20), np.int32)
    assert_agrees(tiled(shortest, *arguments), arguments)


def test_several_sums_over_a_long_depth(only):
    def distances(x, y, weights, squares, largest):
        for i in range(len(x)):
            for j in range(len(y)):
                total, most = f32(1), f32(3)
                for k in range(len(weights)):
                    total += weights[k] * (x[i, k] - y[j, k]) ** 2
                    most = max(most, abs(x[i, k] - y[j, k]))
                squares[i, j], largest[j, i] = total, most

    only(-1)
    x, y, weights = whole(20, 601, dtype=f32), whole(23, 601, dtype=f32), whole(601, dtype=f32)
    results = np.zeros((20, 23), f32), np.zeros((23, 20), f32)
    tiled(distances, x, y, weights, *results)(x, y, weights, *results)
    gaps = x[:, None] - y
    assert_identical(results, (1 + gaps**2 @ weights, np.abs(gaps).max(2).T))


def test_complex_numbers(only):
    only(0)
    a, b = (x + 1j * x[::-1] for x in operands(24, 20, 28, (f32, f32)))
    out = np.zeros((24, 28), np.complex64)
    tiled(product, a, b, out, np.complex64)(a, b, out, np.complex64)
    assert_identical(out, a @ b)


def test_strict_sums_keep_their_order(only):
    only(-1)
    a, b = (np.random.default_rng(0).standard_normal(shape).astype(f16) for shape in ((17, 530), (530, 17)))
    out, want = np.zeros((17, 17), f32), np.zeros((17, 17), f32)
    for k in range(len(b)):
        want += a[:, k, None].astype(f32) * b[k].astype(f32)
    tiled(product, a, b, out, f32, strict=True)(a, b, out, f32)
    assert_identical(out, want)


def test_a_check_after_the_sum_raises(only):
    def count(a, b, table, out):
        for i, j in kdsl.parallel(out.shape):
            total = 0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            out[i, j] = table[total]

    only(-1)
    a, b, out = np.ones((20, 9), int), np.ones((9, 20), int), np.zeros((20, 20))
    kernel = tiled(count, a, b, np.arange(10.0), out)
    assert_agrees(kernel, (a, b, np.arange(10.0), out))
    a[13, 4] = 2
    assert_agrees(kernel, (a, b, np.arange(10.0), out))


def no_reuse(a, b, out):
    for i, j in kdsl.parallel(out.shape):
        for k in range(len(b)):
            out[i, j] += a[i, k] * b[k, j] * b[i, j + k]


def triangular(a, b, out):
    for i, j in kdsl.parallel(out.shape):
        for k in range(i):
            out[i, j] += a[i, k] * b[k, j]


def guarded(a, b, out):
    for i, j in kdsl.parallel(out.shape):
        total = 0.0
        for k in range(len(b)):
            if a[i, k] > 0:
                total += b[k, j + 1]
        out[i, j] = total


@pytest.mark.parametrize("function", [no_reuse, triangular, guarded])
def test_other_nests_get_no_tiles(function):
    assert "%tile" not in device_ir(function, whole(8, 8), whole(8, 8), whole(8, 8), checks=False)


def test_the_scheduled_text_parses_back():
    a, b = operands(8, 8, 8, (f16, f16))
    text = kdsl.kernel(product).lower(a, b, a.copy(), f32, target="cuda").ir("scheduled")
    assert all(f"tile.{name}" in text for name in ("mma", "load_matrices", "copy_async", "wait_copies"))
    module = kdsl.parse(text)
    module.verify()
    assert print_ir(module).count("tile.") == text.count("tile.")
