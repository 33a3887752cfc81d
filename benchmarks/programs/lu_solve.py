"""A dense linear system, by LU factorisation with partial pivoting."""

import numpy as np

SIZE, SMALL, TOLERANCE = 400, 19, 1e-13


def lu_factor(A):
    LU = A.copy()
    n = LU.shape[0]
    piv = np.arange(n)
    sign = 1
    for k in range(n - 1):
        p = k + np.argmax(np.abs(LU[k:, k]))
        if LU[p, k] == 0:
            raise ValueError("matrix is singular")
        if p != k:
            LU[[k, p]] = LU[[p, k]]
            piv[k], piv[p] = piv[p], piv[k]
            sign = -sign
        LU[k + 1 :, k] /= LU[k, k]
        LU[k + 1 :, k + 1 :] -= np.outer(LU[k + 1 :, k], LU[k, k + 1 :])
    return LU, piv, sign


def forward_substitution(L, b):
    y = np.zeros_like(b)
    for i in range(len(b)):
        y[i] = b[i] - np.dot(L[i, :i], y[:i])
    return y


def back_substitution(U, y):
    x = np.zeros_like(y)
    for i in reversed(range(len(y))):
        x[i] = (y[i] - U[i, i + 1 :] @ x[i + 1 :]) / U[i, i]
    return x


def lu_solve(A, b):
    """Return the solution of A x = b, the row order, and the determinant's sign and logarithm."""
    LU, piv, sign = lu_factor(A)
    L = np.tril(LU, -1) + np.eye(len(A))
    U = np.triu(LU)
    x = back_substitution(U, forward_substitution(L, b[piv]))
    pivots = np.diag(U)
    return x, piv, sign * np.prod(np.sign(pivots)), np.sum(np.log(np.abs(pivots)))


def inputs(rng, size):
    A = rng.standard_normal((size, size)) + 4 * np.sqrt(size) * np.eye(size)
    return rng.permutation(A), rng.standard_normal(size)
