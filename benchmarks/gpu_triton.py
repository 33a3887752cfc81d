"""Those cases of suite.py that are commonly written in Triton, for contiguous tensors."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def saxpy_blocks(a, x, y, out, n, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def saxpy(a, x, y, out):
    saxpy_blocks[(triton.cdiv(len(x), BLOCK),)](a, x, y, out, len(x), BLOCK)


@triton.jit
def gelu_blocks(values, out, n, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    x = tl.load(values + i, i < n)
    tl.store(out + i, x * tl.sigmoid(2 * 0.7978846 * (x + 0.044715 * x * x * x)), i < n)


def gelu(x):
    out = torch.empty_like(x)
    gelu_blocks[(triton.cdiv(len(x), BLOCK),)](x, out, len(x), BLOCK)
    return out


@triton.jit
def softmax_rows(x, out, cols: tl.constexpr, block: tl.constexpr):
    j = tl.arange(0, block)
    at = tl.program_id(0) * cols + j
    row = tl.load(x + at, j < cols, -float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), j < cols)


def softmax(x, out):
    softmax_rows[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))


@triton.jit
def layer_norm_rows(x, gain, bias, out, cols: tl.constexpr, block: tl.constexpr):
    j = tl.arange(0, block)
    at, inside = tl.program_id(0) * cols + j, j < cols
    row = tl.load(x + at, inside, 0.0)
    centred = tl.where(inside, row - tl.sum(row, 0) / cols, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / cols + 1e-5)
    tl.store(out + at, centred * scale * tl.load(gain + j, inside) + tl.load(bias + j, inside), inside)


def layer_norm(x, gain, bias, out):
    layer_norm_rows[(len(x),)](x, gain, bias, out, x.shape[1], triton.next_power_of_2(x.shape[1]))


@triton.jit
def transpose_tiles(x, out, n, m, side: tl.constexpr):
    i = (tl.program_id(1) * side + tl.arange(0, side))[:, None]
    j = (tl.program_id(0) * side + tl.arange(0, side))[None, :]
    inside = (i < n) & (j < m)
    tl.store(out + i * m + j, tl.load(x + j * n + i, inside), inside)


def transpose(x, out):
    n, m = out.shape
    transpose_tiles[triton.cdiv(m, 64), triton.cdiv(n, 64)](x, out, n, m, 64)


@triton.jit
def matmul_tiles(a, b, out, n, m, depth, side: tl.constexpr, step: tl.constexpr):
    i = (tl.program_id(1) * side + tl.arange(0, side))[:, None]
    j = (tl.program_id(0) * side + tl.arange(0, side))[None, :]
    total = tl.zeros((side, side), tl.float32)
    for start in range(0, depth, step):
        k = start + tl.arange(0, step)
        left = tl.load(a + i * depth + k[None, :], (i < n) & (k[None, :] < depth), 0.0)
        right = tl.load(b + k[:, None] * m + j, (k[:, None] < depth) & (j < m), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + i * m + j, total, (i < n) & (j < m))


def matmul(a, b, out):
    n, m = out.shape
    matmul_tiles[triton.cdiv(m, 128), triton.cdiv(n, 128)](a, b, out, n, m, len(b), 128, 16, num_warps=8)


LAUNCHES = {each.__name__: each for each in (saxpy, gelu, softmax, layer_norm, transpose, matmul)}
