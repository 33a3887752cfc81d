"""Schedules a float32 matrix product by hand, one idea at a time, and compares each stage with NumPy's BLAS.

The tile sizes suit AVX2. For one core on both sides:

    KDSL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python examples/scheduled_matmul.py [size]
"""

import sys
import timeit
from functools import partial

import numpy as np

import kdsl

ROWS, COLUMNS = 6, 16  # of a register tile: 12 vectors of totals, which leaves 4 registers for the operands
DEPTH, BLOCK_ROWS = 256, 96  # a panel of `b` fits the first cache, and a block of `a` the second


def matmul(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


def along_rows(s):
    """Walk along the rows of `b` and `out`, in SIMD lanes."""
    s.reorder("i", "k", "j")
    s.vectorize("j")


def tiles(s):
    io, jo, ii, ji = s.tile("i", "j", ROWS, COLUMNS)
    s.reorder("k", ii, ji)
    s.unroll(ii)
    s.vectorize(ji)
    return io, jo


def registers(s):
    """Keep 6 x 16 totals in registers while `k` runs, so that each load serves several products."""
    _, jo = tiles(s)
    s.stage("out", at=jo)


def blocks(s):
    """Cut `k` and the rows into blocks, whose operands stay in the caches."""
    io, jo = tiles(s)
    ko, _ = s.split("k", DEPTH)
    block, tile = s.split(io, BLOCK_ROWS // ROWS)
    s.reorder(ko, block, jo, tile)
    s.stage("out", at=tile)
    s.parallelize(block)
    return ko


def packed(s):
    """Copy `b` into panels that lie in memory as the loops read them."""
    s.stage("b", at=blocks(s))


STAGES = (along_rows, registers, blocks, packed)


def gflops(run, size, repeats):
    return 2 * size**3 / min(timeit.repeat(run, number=1, repeat=repeats)) / 1e9


def main(size=1024, repeats=10):
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    out, expected, rates = np.empty_like(a), a.astype(np.float64) @ b, {}
    for schedule in (None, *STAGES):
        kernel = kdsl.kernel(matmul, schedule=schedule)
        out[:] = 0
        kernel(a, b, out)
        np.testing.assert_allclose(out, expected, rtol=1e-4)
        title = schedule.__doc__ if schedule else "No schedule: kdsl decides."
        rates[title] = gflops(partial(kernel, a, b, out), size, repeats)
    blas = gflops(partial(np.matmul, a, b, out=out), size, repeats)  # last, since its threads spin on afterwards
    print(f"{size} x {size} x {size} in float32, on {kdsl.get_num_threads()} thread(s)\nGFLOP/s  of BLAS")
    for title, rate in {**rates, "NumPy's BLAS.": blas}.items():
        print(f"{rate:7.1f}  {rate / blas:7.0%}  {title}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
