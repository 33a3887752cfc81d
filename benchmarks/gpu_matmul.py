#!/usr/bin/env python3
"""Time matrix products on a GPU beside cuBLAS, through PyTorch. Arguments keep the cases whose names contain them."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

import kdsl

TOLERANCES = {"float32": 1e-5, "float64": 1e-13, "float16": 1e-3, "bfloat16": 8e-3, "int8": 0}  # tf32 gives 3e-4


def matmul(a, b):
    return a @ b


def loops(a, b):
    out = np.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in kdsl.parallel(out.shape):
        total = np.float32(0)
        for k in range(a.shape[1]):
            total += np.float32(a[i, k]) * np.float32(b[k, j])
        out[i, j] = total
    return out


def layer(a, b):
    return np.maximum(a @ b + b[0], 0)


def widened(a, b):
    return np.matmul(a, b, dtype=np.int32)


RIVALS = {layer: lambda a, b: torch.addmm(b[0], a, b).relu_(), widened: torch._int_mm}


@dataclass(frozen=True)
class Case:
    dtype: str
    sizes: tuple[int, ...]  # any batch, then rows, depth and columns
    function: Callable = matmul
    transposed: str = ""

    def __str__(self):
        flags = "".join(f" {name}.T" for name in self.transposed)
        return f"{self.dtype} {self.function.__name__}{flags} {'x'.join(map(str, self.sizes))}"

    def operands(self):
        *batch, rows, depth, columns = self.sizes
        for name, shape in (("a", (rows, depth)), ("b", (depth, columns))):
            flip = name in self.transposed
            values = torch.randn(*batch, *shape[:: -1 if flip else 1], device="cuda")
            values = (values * 20 if self.dtype == "int8" else values).to(getattr(torch, self.dtype))
            yield values.mT if flip else values

    @property
    def rival(self):
        return RIVALS.get(self.function, torch.matmul)

    def error(self, kernel, a, b):
        exact = RIVALS[layer](a.double(), b.double()) if self.function is layer else a.double() @ b.double()
        return float(torch.linalg.norm(kernel(a, b).double() - exact) / torch.linalg.norm(exact))


LARGE = (4096,) * 3
SHAPES = [(size,) * 3 for size in (8192, 4096, 3000, 2048, 1536, 1024, 512, 256, 2047, 1001)]
SHAPES += [(64, 512, 512, 512), (512, 128, 64, 128), (16, 4096, 4096), (4096, 4096, 16), (8192, 64, 8192)]
SHAPES += [(128, 65536, 128)]
CASES = [
    case
    for dtype in ("float32", "float16")
    for case in (
        *(Case(dtype, sizes) for sizes in SHAPES),
        *(Case(dtype, LARGE, function) for function in (loops, layer)),
        *(Case(dtype, LARGE, transposed=transposed) for transposed in ("a", "b")),
    )
]
CASES += [Case("bfloat16", LARGE), Case("int8", LARGE, widened, "b"), Case("float64", (2048,) * 3)]


def seconds(function, a, b):
    """The median over five replays of a CUDA graph with about 2 ms of calls, by events."""

    def timed(run):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    function(a, b)
    calls, graph = int(2e-3 / timed(lambda: function(a, b))) + 1, torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(calls):
            function(a, b)
        graph.capture_end()
    graph.replay()
    return statistics.median(timed(graph.replay) for _ in range(5)) / calls


def report(case, kernel):
    a, b = case.operands()
    error = case.error(kernel, a, b)
    ours, theirs = seconds(kernel, a, b), seconds(case.rival, a, b)
    rate, verdict = 2e-12 * np.prod(case.sizes, dtype=float), "" if error <= TOLERANCES[case.dtype] else "  WRONG"
    figures = f"{ours * 1e6:9.1f}{rate / ours:9.1f}{rate / theirs:9.1f}{theirs / ours:7.0%}{error:9.1e}"
    return f"{case!s:36}{figures}{verdict}"


def main():
    torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name():36}{'µs':>9}{'TFLOP/s':>9}{'cuBLAS':>9}{'share':>7}{'error':>9}")
    kernels = {case.function: kdsl.kernel(case.function) for case in CASES}
    for case in CASES:
        if all(word in str(case) for word in sys.argv[1:]):
            print(report(case, kernels[case.function]))


if __name__ == "__main__":
    main()
