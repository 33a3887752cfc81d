"""A pre-norm transformer block with causal attention over several heads."""

import math

import numpy as np

SIZE, SMALL, TOLERANCE = 256, 7, 3e-6


def layer_norm(x, gain, bias, eps=1e-5):
    mean = np.mean(x, axis=-1, keepdims=True)
    variance = np.var(x, axis=-1, keepdims=True)
    return gain * (x - mean) / np.sqrt(variance + eps) + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def split_heads(x, n_heads):
    batch, length, width = x.shape
    return x.reshape(batch, length, n_heads, width // n_heads).transpose(0, 2, 1, 3)


def attention(x, w_qkv, w_out, n_heads):
    batch, length, width = x.shape
    q, k, v = [split_heads(t, n_heads) for t in np.split(x @ w_qkv, 3, axis=-1)]
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    causal = np.tril(np.ones((length, length), dtype=bool))
    weights = softmax(np.where(causal, scores, -np.inf))
    heads = np.matmul(weights, v)
    return heads.transpose(0, 2, 1, 3).reshape(batch, length, width) @ w_out


def transformer_block(x, gains, biases, w_qkv, w_out, w_up, b_up, w_down, b_down, n_heads):
    x = x + attention(layer_norm(x, gains[0], biases[0]), w_qkv, w_out, n_heads)
    hidden = gelu(layer_norm(x, gains[1], biases[1]) @ w_up + b_up)
    return x + hidden @ w_down + b_down


def inputs(rng, size):
    def normal(scale, *shape):
        return rng.normal(0, scale, shape).astype(np.float32)

    d = 128
    norms = 1 + normal(0.1, 2, d), normal(0.1, 2, d)
    projections = normal(d**-0.5, d, 3 * d), normal(d**-0.5, d, d)
    feed_forward = normal(d**-0.5, d, 4 * d), normal(0.1, 4 * d), normal(0.5 * d**-0.5, 4 * d, d), normal(0.1, d)
    return normal(1, 4, size, d), *norms, *projections, *feed_forward, 8
