"""Nests with the reuse of a matrix product give Python's answer with every kind of tail, and get tiles and blocks."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
from agreement import assert_agrees, assert_identical, fast_ir, whole

import kdsl
from kdsl.native.machine import cpu_machine
from kdsl.native.processor import Processor

f32 = np.float32
AVX2 = {"arch": "x86-64-v3"}
TILE = r"scf\.for .*-> \((vector<16xf32>, ){5}vector<16xf32>\)"
MATRIX = kdsl.spec(f32, 2)
# Rows, depth and columns. With small caches, the last three have several blocks of each.
SIZES = [(0, 5, 9), (9, 0, 20), (9, 5, 0), (5, 7, 6), (7, 9, 24), (16, 35, 37)]
SIZES += [(11, 70, 150), (61, 37, 90), (200, 67, 41)]


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    use_processor(monkeypatch, Processor.of(cpu_machine(None)))


def use_processor(monkeypatch, processor):
    small = dataclasses.replace(processor, first_cache=2048, second_cache=8192, cores=3)
    usual = Processor.of
    monkeypatch.setattr(Processor, "of", lambda machine: small if machine == cpu_machine(None) else usual(machine))


def compiled(function, **options):
    return kdsl.kernel(function, cache=False, **options)


def operands(size, dtype=f32, orders="CCC"):
    m, k, n = size
    shapes = zip([(m, k), (k, n), (m, n)], orders, strict=True)
    return tuple(np.asarray(whole(*shape, dtype=dtype), order=order) for shape, order in shapes)


def is_tiled(function, *arguments):
    return "%packed" in fast_ir(function, *arguments, **AVX2)


def by_elements(a, b, out):
    for i in kdsl.parallel(a.shape[0]):
        for j in range(b.shape[1]):
            total = out[i, j]
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def by_rows(a, b, out):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] *= 2
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
        for j in range(b.shape[1]):
            out[i, j] /= 2


def by_steps(a, b, out):
    for k in range(a.shape[1]):
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


def with_operator(a, b, out):
    out += a @ b


@pytest.mark.parametrize(
    ("function", "dtype", "orders"),
    [
        *((by_elements, f32, orders) for orders in ("CCC", "FCC", "CFC", "FFF")),
        (by_rows, f32, "CCC"),
        (by_steps, np.float64, "CFC"),
        (with_operator, np.float64, "FCC"),
        (with_operator, np.int32, "CCC"),
        (with_operator, np.int8, "CFC"),
        (with_operator, np.complex64, "CCC"),
    ],
)
def test_products_with_every_tail(function, dtype, orders):
    kernel = compiled(function)
    for size in SIZES:
        a, b, out = operands(size, dtype, orders)
        want = a @ b + out if function is not by_rows else (a @ b + 2 * out) / 2
        kernel(a, b, out)
        assert np.array_equal(out, want), size


@pytest.mark.parametrize("function", [by_elements, by_rows, by_steps, with_operator])
def test_every_order_of_the_loops_gets_a_tile_and_packing(function):
    text = fast_ir(function, MATRIX, MATRIX, MATRIX, **AVX2)
    assert re.search(TILE, text) and "%packed" in text


def test_a_short_depth_stays_a_loop_where_its_operand_is_transposed():
    def distances(a, b):
        return ((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2)

    arguments = whole(130, 8, dtype=f32), whole(141, 8, dtype=f32)
    assert is_tiled(distances, *arguments)
    assert_agrees(compiled(distances), arguments)


def test_a_transposed_operand_is_packed_with_shuffles():
    assert "simd.load_rows" in fast_ir(lambda a, b: a @ b.T, MATRIX, MATRIX, **AVX2)


@pytest.mark.parametrize("arch", ["x86-64-v2", "x86-64-v4", "aarch64"])
def test_the_tiles_of_other_processors(arch, monkeypatch):
    use_processor(monkeypatch, Processor.of(cpu_machine(arch)))
    kernel = compiled(lambda a, b: (a @ b, a @ a.T))
    for a, b, _ in map(operands, SIZES[3:]):
        assert_identical(kernel(a, b), kernel.py_func(a, b))


def cheapest_step(a, b, out):
    for i in kdsl.parallel(1, a.shape[0]):
        for j in range(2, b.shape[1]):
            best, where = f32(99), -1
            for k in range(3, a.shape[1]):
                if a[i, k] + b[k, j] < best:
                    best, where = a[i, k] + b[k, j], k
            out[i, j] = best + f32(where + j)


def weighted_distance(a, b, out):
    for j in range(b.shape[1]):
        for i in range(a.shape[0]):
            total = f32(0)
            for k in range(a.shape[1]):
                total += abs(a[i, k] - b[b.shape[0] - 1 - k, j] * 2) * a[0, k]
            if total > 30:
                out[i, j] = np.exp2(np.floor(total / 512))


@pytest.mark.parametrize("function", [cheapest_step, weighted_distance])
def test_other_arithmetic_bounds_and_endings(function):
    kernel = compiled(function)
    assert is_tiled(function, *operands(SIZES[5]))
    for size in (7, 9, 24), (23, 37, 19):
        assert_agrees(kernel, operands(size))


def layer(x, weights, out):
    for image in kdsl.parallel(out.shape[0]):
        for o, i, j in kdsl.parallel(out.shape[1:]):
            total = f32(0)
            for c in range(weights.shape[1]):
                for u in range(weights.shape[2]):
                    for v in range(weights.shape[3]):
                        total += x[image, c, i + u, j + v] * weights[o, c, u, v]
            out[image, o, i, j] = max(total, f32(0))


def test_a_depth_of_several_loops():
    arguments = whole(2, 3, 4, 23, dtype=f32), whole(7, 3, 3, 5, dtype=f32), whole(2, 7, 2, 19, dtype=f32)
    assert is_tiled(layer, *arguments)
    assert_agrees(compiled(layer), arguments)
    kernel = compiled(lambda a, b: np.tensordot(a, b, ((1, 2), (1, 2))))
    for inner in 0, 7:
        assert_agrees(kernel, (whole(13, 9, inner), whole(21, 9, inner)))


def test_a_depth_with_an_unrolled_window():
    def small_layer(x, weights, out):
        for o, i, j in kdsl.parallel(out.shape):
            total = f32(0)
            for c in range(len(x)):
                for u in range(2):
                    for v in range(2):
                        total += x[c, i + u, j + v] * weights[o, c, u, v]
            out[o, i, j] = total

    arguments = whole(19, 3, 20, dtype=f32), whole(9, 19, 2, 2, dtype=f32), whole(9, 2, 19, dtype=f32)
    assert is_tiled(small_layer, *arguments)
    assert_agrees(compiled(small_layer), arguments)


def test_batches_and_tiles_of_rows_share_a_packed_operand():
    def function(a, b, c):
        scores = a[0] @ b
        return a @ b, a @ c, (scores - scores.max(axis=1, keepdims=True)) @ b.T

    kernel = compiled(function)
    for batch, (m, k, n) in itertools.product((2, 5), [(5, 40, 50), (61, 37, 90)]):
        assert_agrees(kernel, (whole(batch, m, k), whole(k, n), whole(batch, k, n)))


def test_products_in_a_lone_tile_of_rows_get_the_threads():
    def layers(x, first, second):
        return np.maximum(x @ first, 0) @ second

    text = fast_ir(layers, MATRIX, MATRIX, MATRIX, **AVX2)
    assert re.search(r"^ {10,}launch\.tasks", text, re.MULTILINE) and not re.search(r"work %c-1", text)
    kernel = compiled(layers)
    for rows in 5, 61:
        assert_agrees(kernel, (whole(rows, 150), whole(150, 333), whole(333, 70)))


def test_halves_are_converted_while_they_are_packed():
    kernel = compiled(lambda a, b: a @ b)
    assert_agrees(kernel, operands(SIZES[-2], np.float16)[:2])


def test_an_update_may_read_other_parts_of_its_array():
    def trailing(m, n):
        for i in kdsl.parallel(n, len(m)):
            for j in kdsl.parallel(n, len(m)):
                total = 0.0
                for k in range(n):
                    total += m[i, k] * m[k, j]
                m[i, j] -= total

    assert_agrees(compiled(trailing), (whole(43, 43), 20))


def test_steps_that_feed_later_steps_keep_their_order():
    def shortest_paths(d):
        for k in range(len(d)):
            for i in range(len(d)):
                for j in range(len(d)):
                    d[i, j] = min(d[i, j], d[i, k] + d[k, j])

    assert_agrees(compiled(shortest_paths), (whole(21, 21, low=1, high=99),))


def test_strict_sums_keep_their_order_across_blocks():
    a, b, out = (np.random.default_rng(0).random(shape, f32) for shape in [(7, 90), (90, 19), (7, 19)])
    assert_agrees(compiled(by_elements, strict=True), (a, b, out))


def test_the_bits_are_the_same_for_any_number_of_threads():
    kernel, rng = compiled(lambda a, b: a @ b), np.random.default_rng(0)
    a, b, before = rng.random((130, 300), f32), rng.random((300, 170), f32), kdsl.get_num_threads()
    try:
        results = [kdsl.set_num_threads(count) or kernel(a, b) for count in (1, 2, 5)]
    finally:
        kdsl.set_num_threads(before)
    assert_identical(results[0], results[1])
    assert_identical(results[0], results[2])


def test_a_tiled_sum_is_about_as_accurate_as_numpys():
    def function(a, b):
        return (a[:, None, :] * b[None, :, :]).sum(axis=2)

    kernel, a, b = compiled(function), np.full((7, 1 << 17), 0.1, f32), np.ones((19, 1 << 17), f32)
    assert is_tiled(function, a, b)
    assert np.allclose(kernel(a, b), float(a[0, 0]) * a.shape[1], rtol=1e-6, atol=0)
    a, b = whole(23, 70, dtype=f32, low=1), whole(37, 70, dtype=f32, low=1)
    a[3, 5] = np.inf
    assert_agrees(kernel, (a, b))


def test_a_long_sum_does_not_stall():
    a = np.full((5, 1 << 18), 0.1, f32)
    assert np.allclose(compiled(lambda a: a @ a.T)(a), f32(0.1) ** 2 * (1 << 18), rtol=3e-4)


def by_columns(x, b, out):
    for j in kdsl.parallel(1, b.shape[1]):
        total, top = out[j], -99.0
        for k in range(2, len(b)):
            total += x[k] * b[k, j]
            top = max(top, b[k, j])
        out[j] = total + top


def test_columns_are_reduced_a_few_rows_at_a_time():
    kernel = compiled(by_columns)
    assert "a few iterations" in kernel.lower(whole(9), whole(9, 70), whole(70)).explain()
    for k, n in (0, 5), (5, 0), (9, 70), (40, 900), (2000, 20), (3, 13000):
        assert_agrees(kernel, (whole(k), whole(k, n), whole(n)))


def test_a_product_with_one_column_or_row_is_one_with_a_vector():
    def function(a, b):
        return a @ b

    kernel = compiled(function)
    for size in (37, 45, 1), (1, 200, 45), (0, 9, 1):
        assert_agrees(kernel, operands(size)[:2])
    assert "does not lie along memory" in kernel.lower(*operands((37, 45, 1))[:2]).explain()


def correlate(image, taps, out):
    for i in kdsl.parallel(out.shape[0]):
        for j in range(out.shape[1]):
            total = f32(0)
            for u in range(taps.shape[0]):
                for v in range(taps.shape[1]):
                    total += taps[u, v] * image[i + u, j + v]
            out[i, j] = total


def convolve(image, taps, out):
    for i in kdsl.parallel(out.shape[0]):
        for j in range(out.shape[1]):
            total = f32(0)
            for u in range(taps.shape[0]):
                for v in range(taps.shape[1]):
                    total = total / 2 + taps[u, v] * image[i + taps.shape[0] - u, j + v] + image[i, j]
            out[i, j] = total


@pytest.mark.parametrize("function", [correlate, convolve])
def test_two_rows_of_a_window_share_their_loads(function):
    kernel = compiled(function, strict=True)
    for rows, height in itertools.product((1, 4, 5), (0, 1, 3)):
        shapes = (rows + height, 43), (height, 2), (rows, 42)
        assert_agrees(kernel, tuple(whole(*shape, dtype=f32) for shape in shapes))
    if function is correlate:
        text = fast_ir(function, MATRIX, MATRIX, MATRIX, **AVX2)
        both = re.search(r"scf\.for %v\w* .*-> \(vector<32xf32>, vector<32xf32>\)((?:.*\n)*?) *scf\.yield", text)
        assert (both[1].count("simd.load"), both[1].count("math.fma")) == (1, 2)
