"""Matrix products from plain loops and from `@`, beside OpenBLAS, in GFLOP/s. Each engine has a process of its own.

python benchmarks/products.py [--only float32 'A.T'] [--seconds 0.15] [--set STREAMS=8 SECOND_CACHE_SHARE=0.375]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from workers import worker_environment

import kdsl

ENGINES = ("OpenBLAS", "loops", "@")
SQUARE = [(n, n, n) for n in (64, 100, 128, 256, 512, 700, 1024, 2048)]
SKINNY = [(4, 2048, 2048), (16, 2048, 2048), (64, 2048, 2048), (2048, 2048, 8), (2048, 2048, 64), (2048, 32, 2048)]
VECTORS = [(1, 2048, 2048), (2048, 2048, 1)]
# The form, and then the batch if there is one, the rows, the depth and the columns.
SHAPES = [
    *(("A @ B", size) for size in (*SQUARE, *SKINNY, (64, 20000, 64), *VECTORS)),
    *(("A.T @ B", size) for size in ((128, 128, 128), (1024, 1024, 1024), (64, 20000, 64))),
    *(("A @ B.T", size) for size in ((128, 128, 128), (1024, 1024, 1024), (4, 2048, 2048))),
    *(("A @ B", size) for size in ((2000, 16, 16, 16), (200, 64, 64, 64), (8, 256, 256, 256))),
]
CASES = {
    f"{dtype} {form} {'x'.join(map(str, size))}": (dtype, form, size)
    for dtype in ("float32", "float64")
    for form, size in SHAPES
}


def loops(a, b, out):
    for i in kdsl.parallel(a.shape[0]):
        for j in range(b.shape[1]):
            total = out.dtype.type(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def batched_loops(a, b, out):
    for n in kdsl.parallel(len(a)):
        loops(a[n], b[n], out[n])


def operator(a, b, out):
    np.matmul(a, b, out=out)


def arguments(dtype, form, size):
    *batch, m, k, n = size
    rng = np.random.default_rng(0)
    a = rng.random((k, m), dtype).T if "A.T" in form else rng.random((*batch, m, k), dtype)
    b = rng.random((n, k), dtype).T if "B.T" in form else rng.random((*batch, k, n), dtype)
    return a, b, np.zeros((*batch, m, n), dtype)


def rate(function, a, b, out, seconds):
    function(a, b, out)
    probe = np.random.default_rng(1).random((out.shape[-1], 1))  # a check that wakes no other engine's threads
    got, middle = (np.einsum("...ij,jk", x, probe) for x in (out, b))
    np.testing.assert_allclose(got, np.einsum("...ij,...jk", a, middle), rtol=1e-3)
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        function(a, b, out)
        times.append(time.perf_counter() - start)
    return 2e-9 * out.size * a.shape[-1] / statistics.median(times)


def work(engine, names, options):
    if options.set:
        from kdsl.rewrites.cpu.contraction import sizes

        for name, value in (setting.split("=") for setting in options.set):
            setattr(sizes, name, type(getattr(sizes, name))(value))
    functions = {"OpenBLAS": [operator] * 2, "loops": map(kdsl.kernel, (loops, batched_loops))}
    plain, batched = functions.get(engine) or [kdsl.kernel(operator)] * 2
    for name in names:
        a, b, out = arguments(*CASES[name])
        yield rate(batched if out.ndim == 3 else plain, a, b, out, options.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[], help="keep the cases whose names have all of these texts")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each case and engine")
    parser.add_argument("--set", nargs="+", default=[], help="constants of kdsl/rewrites/cpu/contraction/sizes.py")
    parser.add_argument("--engine", choices=ENGINES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in CASES if all(text in name for text in options.only)]
    if not names:
        parser.error("no case has all of those texts")
    if options.engine:
        return print(json.dumps(list(work(options.engine, names, options))))
    with tempfile.TemporaryDirectory() as folder:
        commands = ([sys.executable, *sys.argv, "--engine", engine] for engine in ENGINES)
        columns = [json.loads(subprocess.check_output(each, env=worker_environment(folder))) for each in commands]
    print(f"| Product | {' | '.join(ENGINES)} | Ratio, loops | Ratio, @ |\n|---|{'--:|' * 5}")
    for name, blas, *ours in zip(names, *columns, strict=True):
        cells = [*(f"{each:.1f}" for each in (blas, *ours)), *(f"{each / blas:.2f}" for each in ours)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
