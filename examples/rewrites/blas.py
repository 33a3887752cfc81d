"""A rule that sends `a @ b` to a real BLAS: the OpenBLAS in NumPy's wheel."""

import ctypes
from pathlib import Path

import numpy as np

import kdsl

ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112  # from cblas.h
OPENBLAS = ctypes.CDLL(str(next(Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas64*"))))


def declare_gemm(letter, real):
    gemm, size, address = OPENBLAS[f"scipy_cblas_{letter}gemm64_"], ctypes.c_int64, ctypes.c_void_p
    gemm.argtypes = [*[ctypes.c_int] * 3, *[size] * 3, real, address, size, address, size, real, address, size]
    gemm.restype = None
    return gemm


GEMMS = {"float32": declare_gemm("s", ctypes.c_float), "float64": declare_gemm("d", ctypes.c_double)}


def for_blas(a):
    """A matrix as BLAS takes it: rows or columns without gaps, which lie a fixed number of elements apart."""
    down, across = (stride // a.itemsize for stride in a.strides)
    if across == 1 and down >= a.shape[1]:
        return a, AS_IT_IS, down
    if down == 1 and across >= a.shape[0]:
        return a, TRANSPOSED, across
    return a.copy(), AS_IT_IS, a.shape[1]


def product(a, b):
    (m, k), n = a.shape, b.shape[1]
    if m == 0 or n == 0 or k == 0:
        return np.zeros((m, n), a.dtype)
    (a, a_order, a_step), (b, b_order, b_step), out = for_blas(a), for_blas(b), np.empty((m, n), a.dtype)
    operands = a.ctypes.data, a_step, b.ctypes.data, b_step
    GEMMS[a.dtype.name](ROW_MAJOR, a_order, b_order, m, n, k, 1, *operands, 0, out.ctypes.data, n)
    return out


def suits(a, b):
    return a.ndim == b.ndim == 2 and a.dtype == b.dtype and a.dtype.name in GEMMS


blas = kdsl.rule(lambda a, b: a @ b, product, when=suits)


@kdsl.kernel(rewrites=[blas])
def network(x, first, second):
    return np.maximum(x @ first.T, 0) @ second


def main():
    random = np.random.default_rng(0)
    arguments = [random.normal(size=shape) for shape in ((200, 300), (100, 300), (100, 10))]
    print(calls := network.lower(*arguments).ir("traced").count("gemm64_"), "calls of OpenBLAS")
    np.testing.assert_allclose(network(*arguments), network.py_func(*arguments), atol=1e-9)
    return calls


if __name__ == "__main__":
    main()
