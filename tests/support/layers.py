"""Matrix products with epilogues, for the tests of `kdsl.contrib.cutlass`."""

import math

import numpy as np

import kdsl


def product(x, w, bias):
    return x @ w


def relu(x, w, bias):
    return np.maximum(x @ w + bias, 0)


def gelu_by_tanh(x, w, bias):
    h = x @ w + bias
    return 0.5 * h * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))


def gelu_by_erf(x, w, bias):
    h = x @ w + bias
    return 0.5 * h * (1 + kdsl.compute(h.shape, lambda i, j: np.float32(math.erf(h[i, j] / math.sqrt(2)))))


def operands(dtype, m, n, k, orders="CC"):
    """Their sums are exact, in any order."""
    random = np.random.default_rng([m, n, k])
    x, w, bias = (random.integers(-2, 3, shape) for shape in ((m, k), (k, n), n))
    return (x / 4).astype(dtype, orders[0]), (w / 4).astype(dtype, orders[1]), (bias / 8).astype(dtype)
