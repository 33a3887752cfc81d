#!/usr/bin/env python3
"""Print the bandwidth of memory-bound kernels, as a share of that of a threaded copy in C with streaming stores.

Bytes are those that a kernel must read and write. Each kernel takes turns with the copy, since memory's speed drifts.
It needs an x86-64 C compiler with OpenMP.
"""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time

import numpy as np

import kdsl

SIDE, TURNS = 6000, 15
COPY = """
#include <immintrin.h>
void copy(const float *from, float *to, long count) {
#pragma omp parallel for
    for (long i = 0; i < count; i += 4) _mm_stream_ps(to + i, _mm_load_ps(from + i));
}
"""


def scale(x, y, out):
    out[:] = 2 * x


def triad(x, y, out):
    out[:] = x + 3 * y


def add_in_place(x, y, out):
    out += x


def dot(x, y, out):
    return (x * y).sum()


def column_sums(x, y, out):
    return x.sum(axis=0)


def laplacian(x, y, out):
    out[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]


def transpose(x, y, out):
    out[:] = x.T


ARRAYS_MOVED = {scale: 2, triad: 3, add_in_place: 3, dot: 2, column_sums: 1, laplacian: 2, transpose: 2}


def streaming_copy():
    os.environ["OMP_WAIT_POLICY"] = "passive"  # or its threads would spin while a kernel runs
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-fopenmp", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/copy.so"]
        subprocess.run(command, input=COPY, text=True, check=True)
        copy = ctypes.CDLL(f"{folder}/copy.so").copy
    copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long]
    return copy


def seconds(function, *arguments):
    time.sleep(0.001)
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main():
    copy, (x, y, out) = streaming_copy(), (np.ones((SIDE, SIDE), np.float32) for _ in range(3))
    print("| Kernel | GB/s | The copy's | Share |\n|---|--:|--:|--:|")
    for function, count in ARRAYS_MOVED.items():
        kernel = kdsl.kernel(function)
        kernel(x, y, out)
        turns = [
            (seconds(kernel, x, y, out), seconds(copy, x.ctypes.data, out.ctypes.data, x.size)) for _ in range(TURNS)
        ]
        ours, theirs = (
            arrays * x.nbytes / statistics.median(times)
            for arrays, times in zip((count, 2), zip(*turns, strict=True), strict=True)
        )
        print(f"| {function.__name__} | {ours / 1e9:.0f} | {theirs / 1e9:.0f} | {ours / theirs:.0%} |")


if __name__ == "__main__":
    main()
