#!/usr/bin/env python3
"""Time the host's side of a GPU call on small arrays, beside CuPy's and PyTorch's own. Needs a GPU and either one."""

import importlib.util
import statistics
import timeit

import numpy as np

import kdsl

CALLS = 500  # fewer than the driver queues before it makes the host wait
SIZE = 1024
SAXPY = """extern "C" __global__ void saxpy(float a, const float *x, const float *y, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = a * x[i] + y[i];
}"""


@kdsl.kernel
def saxpy(a, x, y, out):
    for i in kdsl.parallel(len(x)):
        out[i] = a * x[i] + y[i]


@kdsl.kernel
def add(x, y):
    return x + y


@kdsl.kernel
def reverse(x):
    x[:] = x[::-1]


@kdsl.kernel
def total(x):
    result = np.float32(0)
    for i in kdsl.parallel(len(x)):
        result += x[i]
    return result


@kdsl.kernel
def gather(x, indices, out):
    for i in kdsl.parallel(len(indices)):
        out[i] = x[indices[i]]


@kdsl.kernel
def repeated(x, count):
    for _ in range(count):
        for i in kdsl.parallel(len(x)):
            x[i] *= -1


def report(name, library, synchronize, more=(), **names):
    x, y, out = (library(np.ones(SIZE, np.float32)) for _ in range(3))
    scope = globals() | names | {"x": x, "y": y, "out": out, "indices": library(np.arange(SIZE))}
    ours = ("saxpy(2.0, x, y, out)", "add(x, y)", "reverse(x)", "total(x)", "gather(x, indices, out)")
    print(name)
    statements = dict.fromkeys((*ours, "x + y", "x.sum().item()", *more), CALLS)
    statements[f"repeated(x, {CALLS})  # each launch"] = 1  # nearly all of this is the driver's time
    for statement, calls in statements.items():
        timer = timeit.Timer(statement, synchronize, globals=scope)
        timer.timeit(10)
        print(f"  {statement:50}{statistics.median(timer.repeat(21, calls)) / CALLS * 1e6:7.2f} µs")


def main():
    if importlib.util.find_spec("cupy"):
        import cupy

        raw = {"raw": cupy.RawKernel(SAXPY, "saxpy"), "a": np.float32(2)}
        report("CuPy", cupy.asarray, cupy.cuda.Device().synchronize, ["raw((4,), (256,), (a, x, y, out))"], **raw)
    if importlib.util.find_spec("torch"):
        import torch

        more = ["torch.add(y, x, alpha=2.0, out=out)"]
        report("PyTorch", lambda array: torch.from_numpy(array).cuda(), torch.cuda.synchronize, more, torch=torch)


if __name__ == "__main__":
    main()
