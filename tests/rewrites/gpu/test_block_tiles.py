"""Array expressions that the threads of a block compute together."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from agreement import TARGETS, fast_ir, like_python, whole
from on_device import DEVICE_TARGETS, fast_ptx, on_device, traffic_of

import kdsl

ATTENTION = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "flash_attention.py"))


def singles(*shape):
    return whole(*shape, dtype=np.float32)


@on_device(*((singles(n), singles(n)) for n in (1024, 2500, 2501)))
def test_slices_of_a_vector(x, out):
    for n in kdsl.blocks(-(-len(x) // 1024)):
        own = slice(n * 1024, (n + 1) * 1024)
        part = x[own] * 2
        out[own] += part - part.max() + part.sum()


@like_python((singles(50, 24), singles(50, 24), singles(3, 24)))
def test_rows_and_columns_of_a_tile(x, out, sums):
    for n in kdsl.blocks(len(sums)):
        own = slice(n * 20, (n + 1) * 20)
        tile = x[own, :24].copy()
        tile[:2] = 1
        tops = tile.max(axis=1)
        for _ in range(len(sums)):
            tile -= tops[:, None]
            tops = tile.sum(axis=1) % 5
        sums[n, :24] = tile.sum(axis=0)
        out[own, :24] = tile * sums[n, :24] + tops[:, None]


@on_device((whole(2, 12, 12, dtype=complex) * (1 + 2j),))
def test_a_tile_and_its_transpose(x):
    for n in kdsl.blocks(len(x)):
        tile = x[n, :12, :12].copy()
        x[n, :12, :12] = tile + tile.T * tile[3]


def tiled_product(a, b, out, rows: kdsl.Static[int], columns: kdsl.Static[int], step: kdsl.Static[int]):
    for i, j in kdsl.blocks((-(-len(a) // rows), -(-b.shape[1] // columns))):
        down, across = slice(i * rows, (i + 1) * rows), slice(j * columns, (j + 1) * columns)
        total = np.zeros(out[down, across].shape, out.dtype)
        for k in range(0, len(b), step):
            total += np.matmul(a[down, k : k + step], b[k : k + step, across], dtype=out.dtype)
        out[down, across] = total


def operands(rows, depth, columns, narrow, wide):
    return whole(rows, depth, dtype=narrow), whole(depth, columns, dtype=narrow), whole(rows, columns, dtype=wide)


@pytest.mark.parametrize("target", DEVICE_TARGETS)
@pytest.mark.parametrize(
    ("narrow", "wide", "tiling"),
    [(np.float16, np.float32, (64, 96, 32)), (np.int8, np.int32, (16, 64, 64)), (np.float32, np.float32, (40, 64, 8))],
)
def test_products_of_tiles(target, narrow, wide, tiling):
    kernel = kdsl.kernel(tiled_product, target=target)
    for sizes in (50, 80, 64), (19, 37, 21), (3, 0, 2):
        a, b, out = operands(*sizes, narrow, wide)
        kernel(a, b, out, *tiling)
        np.testing.assert_array_equal(out, a.astype(wide) @ b.astype(wide))


def test_halves_are_copied_asynchronously_and_go_to_the_tensor_cores():
    ptx = fast_ptx(tiled_product, *operands(32, 32, 32, np.float16, np.float32), 32, 32, 16)
    assert "mma.sync" in ptx and "cp.async" in ptx and ".local" not in ptx


@on_device(*(operands(*sizes, np.float16, np.float16) for sizes in ((70, 3, 90), (5, 70, 4), (4, 4, 0))))
def test_a_product_of_any_size(a, b, out):
    for _ in kdsl.blocks(1):
        out[:] = np.maximum((a // 4) @ (b // 4), 1)


@on_device((whole(2, 2, 20, 20), whole(2, 2, 20, 20)))
def test_other_contractions_and_batches(x, out):
    for n in kdsl.blocks(len(x)):
        out[n, :, :20, :20] = x[n, :, :20] @ x[n, :, :, :20]
        tile = kdsl.shared((20, 20), float)
        tile[:] = out[n, 0, :20, :20]
        out[n, 1, :20, :20] += (tile[:, :, None] + tile[None]).min(axis=1)


@on_device((whole(32, 64, dtype=np.float16), singles(32, 32)))
def test_a_tile_is_fetched_ahead_in_a_loop_that_runs_again(a, out):
    for _ in kdsl.blocks(1):
        for _ in range(len(out) // 10):
            for k in range(0, a.shape[1], 16):
                tile = a[:32, k : k + 16].copy()
                out[:32, :32] += np.matmul(tile, tile.T, dtype=np.float32)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float32, 2e-6)])
def test_flash_attention(target, dtype, tolerance):
    kernel = ATTENTION["flash_attention"].with_options(target=target)
    for length in 64, 45:
        q, k, v = np.random.default_rng(0).standard_normal((3, 2, length, 16)).astype(dtype)
        kernel(q, k, v, out := np.empty_like(q), width=16, rows=32, step=32)
        np.testing.assert_allclose(out, ATTENTION["plain_attention"](q, k, v), atol=tolerance)


def test_only_its_keys_and_values_pass_through_shared_memory():
    text = fast_ir(ATTENTION["flash_attention"].py_func, *np.zeros((4, 2, 64, 32), np.float16), 32, target="cuda")
    assert text.count("device.shared") == 2 and "tile.mma" in text
    assert len(re.findall(r"wait_copies.*\n.*device\.barrier", text)) == 1  # the next ones are on their way meanwhile


def whole_tiles(x, out):
    for n in kdsl.blocks(len(out)):
        tile, total = kdsl.shared(64, x.dtype), np.zeros(64, x.dtype)
        for k in range(0, x.shape[1], 64):
            tile[:] = x[n, k : k + 64]
            total += tile[::-1]
        out[n] = total


test_tiles_that_must_be_whole = like_python(*((whole(2, n), whole(2, 64)) for n in (0, 128, 129, 130)))(whole_tiles)


def slices_of_run_time_size(x, out, size):
    for n in kdsl.blocks((len(x) + size - 1) // size):
        out[n * size : (n + 1) * size] = 2 * x[n * size : (n + 1) * size]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(whole_tiles, (whole(2, 128), whole(2, 64))), (slices_of_run_time_size, (whole(300), whole(300), 128))],
)
def test_the_fast_version_takes_several_tiles(function, arguments):
    (launch,) = traffic_of(function, *arguments).launches
    assert "in_range" in launch[0]
    assert "could not broadcast" not in fast_ir(function, *arguments, target="cuda")


@on_device((whole(3000, 32), 3000), (whole(3000, 32), 7))
def test_registers_beside_a_long_axis(x, count):
    for _ in kdsl.blocks(1):
        shift = x[0, :32] + 1
        x[:3000, :32] += shift
        x[1:count, :32] *= shift


@on_device((singles(3, 50) / 7,), strict=True)
def test_strict_sums_keep_their_order(x):
    for n in kdsl.blocks(len(x)):
        scaled, total = x[n, :50] * 3, np.float32(0)
        for t in kdsl.threads(50):
            total += scaled[t]
        x[n, :50] = scaled * total
