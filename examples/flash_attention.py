"""Attention that never stores the whole matrix of scores: each block keeps a running softmax for a tile of queries.

The body is plain NumPy on tiles. On a GPU the products of 16-bit floats go to the tensor cores, and the scores and the
running totals stay in registers.
"""

import argparse

import numpy as np

import kdsl


@kdsl.kernel
def flash_attention(q, k, v, out, width: kdsl.Static[int], rows: kdsl.Static[int] = 64, step: kdsl.Static[int] = 64):
    """The arrays have the axes (heads, length, width)."""
    scale = width**-0.5
    for head, tile in kdsl.blocks((len(q), -(-q.shape[1] // rows))):
        own = slice(tile * rows, (tile + 1) * rows)
        queries = q[head, own, :width].copy()
        peak = np.full(len(queries), -np.inf, np.float32)
        total = np.zeros(len(queries), np.float32)
        mixed = np.zeros((len(queries), width), np.float32)
        for start in range(0, k.shape[1], step):
            keys, values = k[head, start : start + step, :width], v[head, start : start + step, :width]
            scores = np.matmul(queries, keys.T, dtype=np.float32) * scale
            new_peak = np.maximum(peak, scores.max(axis=1))
            weights = np.exp(scores - new_peak[:, None])
            fade = np.exp(peak - new_peak)
            total = total * fade + weights.sum(axis=1)
            mixed = mixed * fade[:, None] + np.matmul(weights.astype(v.dtype), values, dtype=np.float32)
            peak = new_peak
        out[head, own, :width] = mixed / total[:, None]


def plain_attention(q, k, v):
    scores = q.astype(float) @ k.astype(float).swapaxes(1, 2) / np.sqrt(q.shape[2])
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    return weights / weights.sum(axis=2, keepdims=True) @ v.astype(float)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "sim"])
    parser.add_argument("--dtype", default="float32", choices=["float16", "float32"])
    parser.add_argument("--length", type=int, default=200)
    options = parser.parse_args()
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, options.length, 64)).astype(options.dtype)
    out = np.empty_like(q)
    flash_attention.with_options(target=options.target)(q, k, v, out, width=64)
    print(f"The largest difference from plain NumPy is {np.abs(out - plain_attention(q, k, v)).max():.1e}")


if __name__ == "__main__":
    main()
