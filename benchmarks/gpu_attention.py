#!/usr/bin/env python3
"""Time examples/flash_attention.py on a GPU, beside PyTorch's scaled_dot_product_attention.

Each result is checked against attention in float64 first. A ratio above 1 means that kdsl is faster.
"""

import argparse
import runpy
import sys
from functools import partial
from pathlib import Path

from gpu_race import seconds_of

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parent.parent / "examples" / "flash_attention.py"))
CASES = [  # dtype, heads, length, width
    ("float16", 64, 4096, 64),
    ("float16", 32, 4096, 128),
    ("float16", 256, 1000, 64),
    ("bfloat16", 64, 4096, 64),
    ("float32", 32, 2048, 64),
]
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}


def race(dtype, heads, length, width, **tiles):
    import torch

    attention = torch.nn.functional.scaled_dot_product_attention
    q, k, v = torch.randn(3, heads, length, width, dtype=getattr(torch, dtype), device="cuda")
    ours = partial(EXAMPLE["flash_attention"], q, k, v, out := torch.empty_like(q), width, **tiles)
    ours()
    error = (out[-2:] - attention(*(each[-2:].double() for each in (q, k, v)))).abs().max().item()
    times = seconds_of(ours), seconds_of(partial(attention, q[None], k[None], v[None]))
    rates = "".join(f"{4 * heads * length**2 * width / seconds / 1e12:8.1f}" for seconds in times)
    print(f"{dtype:9}{heads:6}{length:7}{width:6}{rates}{times[1] / times[0]:7.2f}{error:9.1e}")
    return error <= TOLERANCES[dtype]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=64, help="queries in a block")
    parser.add_argument("--step", type=int, default=64, help="keys at a time")
    tiles = vars(parser.parse_args())
    print("dtype     heads length width    kdsl   torch  ratio    error   (rates in TFLOP/s)")
    results = [race(*case, **tiles) for case in CASES]
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
