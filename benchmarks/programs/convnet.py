"""The forward pass of a small convolutional classifier, on images laid out as (batch, height, width, channel)."""

import numpy as np

SIZE, SMALL, TOLERANCE = 128, 2, 3e-6


def conv2d(x, w, padding=1):
    kh, kw, _, c_out = w.shape
    x = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    n, height, width, _ = x.shape
    h_out, w_out = height - kh + 1, width - kw + 1
    out = np.zeros((n, h_out, w_out, c_out), dtype=x.dtype)
    for i in range(kh):
        for j in range(kw):
            out += np.tensordot(x[:, i : i + h_out, j : j + w_out, :], w[i, j], axes=([3], [0]))
    return out


def batch_norm(x, gamma, beta, eps=1e-5):
    mean = x.mean(axis=(0, 1, 2), dtype=np.float64).astype(x.dtype)
    var = x.var(axis=(0, 1, 2), dtype=np.float64).astype(x.dtype)
    return gamma * (x - mean) / np.sqrt(var + eps) + beta


def relu(x):
    return np.maximum(x, 0)


def max_pool(x, size=2):
    n, h, w, c = x.shape
    return x.reshape(n, h // size, size, w // size, size, c).max(axis=(2, 4))


def softmax(z):
    e = np.exp(z - np.max(z, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


def convnet(images, w1, b1, w2, gamma, beta, w3, b3, w4, b4):
    """Return each image's class probabilities and its likeliest class."""
    x = images.astype(np.float32) / 255.0 - 0.5
    x = max_pool(relu(conv2d(x, w1, padding=2) + b1))
    x = max_pool(relu(batch_norm(conv2d(x, w2), gamma, beta)))
    x = x.reshape(x.shape[0], -1)
    x = relu(x @ w3 + b3)
    probs = softmax(x @ w4 + b4)
    return probs, probs.argmax(axis=1)


def inputs(rng, size):
    def weights(*shape):
        return rng.normal(0, np.sqrt(1 / np.prod(shape[:-1])), shape).astype(np.float32)

    def bias(n):
        return rng.normal(0, 0.1, n).astype(np.float32)

    images = rng.integers(0, 256, (size, 24, 24, 3), dtype=np.uint8)
    convolutions = weights(5, 5, 3, 16), bias(16), weights(3, 3, 16, 32), 1 + bias(32), bias(32)
    return images, *convolutions, weights(6 * 6 * 32, 64), bias(64), weights(64, 10), bias(10)
