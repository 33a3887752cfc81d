#!/usr/bin/env python3
"""Time one computation through each way of calling it, on small and large arrays. It needs torch and apache-tvm-ffi."""

import functools
import tempfile
import timeit

import numpy as np
import torch
import tvm_ffi

import kdsl

SIDES = 8, 1000


@kdsl.kernel
def blend(x, y, out):
    for i, j in kdsl.parallel(out.shape):
        out[i, j] = np.sqrt(x[i, j]) + 2 * y[i, j]


@kdsl.kernel
def blend_by_hand(x, y, out):
    for i in kdsl.blocks(out.shape[0]):
        for j in kdsl.threads(out.shape[1]):
            out[i, j] = np.sqrt(x[i, j]) + 2 * y[i, j]


def exported():
    with tempfile.TemporaryDirectory() as folder:
        blend.lower(*[kdsl.spec(np.float32, 2)] * 3).export(f"{folder}/blend.so")
        return tvm_ffi.load_module(f"{folder}/blend.so")["blend"]


def calls(side, library):
    x, y, out = arrays = [np.full((side, side), 4, np.float32) for _ in range(3)]
    return {
        "NumPy arrays": (blend, arrays),
        "With a keyword": (functools.partial(blend, out=out), [x, y]),
        "Tensors": (blend, list(map(torch.from_numpy, arrays))),
        "Exported, through tvm-ffi": (library, list(map(tvm_ffi.from_dlpack, arrays))),
        "`blocks` and `threads`": (blend_by_hand, arrays),
        "All transposed": (blend, [each.T for each in arrays]),
        "One transposed": (blend, [x.T, y, out]),
        "Every second column": (blend, [np.repeat(each, 2, axis=1)[:, ::2] for each in arrays]),
    }


def microseconds(function, arguments):
    timer = timeit.Timer(functools.partial(function, *arguments))
    timer.timeit(1)
    count = max(timer.autorange()[0] // 10, 1)
    return min(timer.repeat(5, count)) / count * 1e6


def main():
    library = exported()
    columns = [{name: microseconds(*call) for name, call in calls(side, library).items()} for side in SIDES]
    print("| µs |", *(f"{side} by {side} |" for side in SIDES))
    print("|---|" + "--:|" * len(SIDES))
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.3g} |" for column in columns))


if __name__ == "__main__":
    main()
