"""A rule swaps a cheaper `tanh` into a kernel, for float32 only. The script measures the gain and the error."""

import timeit

import numpy as np

import kdsl


def rough_tanh(x):
    """Lambert's continued fraction, cut off after seven terms."""
    x = min(max(x, -4.97), 4.97)  # where the fraction reaches 1
    s = x * x
    return x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)))


cheaper = kdsl.rule(np.tanh, rough_tanh, when=lambda x: x.dtype == np.float32)


@kdsl.kernel
def gelu(x, out):
    out[:] = 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def main(size=100_000, repeats=200):
    x = np.linspace(-6, 6, size, dtype=np.float32)
    kernels = {"np.tanh": gelu, "rough_tanh": gelu.with_options(rewrites=[cheaper])}
    results, seconds = {name: np.empty_like(x) for name in kernels}, {}
    for name, kernel in kernels.items():
        seconds[name] = min(timeit.repeat(lambda: kernel(x, results[name]), number=1, repeat=1 + repeats))  # noqa: B023
        print(f"{name:10} {seconds[name] * 1e6:8.1f} µs")
    error = abs(results["np.tanh"] - results["rough_tanh"]).max()
    print(f"{seconds['np.tanh'] / seconds['rough_tanh']:.2f} times as fast, and off by at most {error:.1e}")
    return error


if __name__ == "__main__":
    main()
