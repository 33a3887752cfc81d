"""Conjugate gradients with a Jacobi preconditioner, for a sparse matrix in compressed rows."""

import numpy as np

SIZE, SMALL, TOLERANCE = 200, 9, 1e-13


def matvec(data, indices, indptr, x):
    return np.add.reduceat(data * x[indices], indptr[:-1])


def diagonal(data, indices, indptr):
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return data[rows == indices]


def conjugate_gradients(data, indices, indptr, b, tol, max_iter):
    """Return the solution, the number of iterations, and the relative residual before each."""
    M_inv = 1.0 / diagonal(data, indices, indptr)
    x = np.zeros_like(b)
    r = b - matvec(data, indices, indptr, x)
    z = M_inv * r
    p = z.copy()
    rz_old = r @ z
    b_norm = np.linalg.norm(b)
    history = np.zeros(max_iter)
    k = 0
    while k < max_iter and np.linalg.norm(r) > tol * b_norm:
        history[k] = np.linalg.norm(r) / b_norm
        Ap = matvec(data, indices, indptr, p)
        alpha = rz_old / np.dot(p, Ap)
        x += alpha * p
        r -= alpha * Ap
        z = M_inv * r
        rz_new = r @ z
        p = z + (rz_new / rz_old) * p
        rz_old = rz_new
        k += 1
    return x, k, history[:k]


def inputs(rng, size):
    """An implicit step of the heat equation on a square grid whose heat capacity varies."""
    n = size * size
    cells = np.pad(np.arange(n, dtype=np.int32).reshape(size, size), 1, constant_values=-1)
    stencil = cells[:-2, 1:-1], cells[1:-1, :-2], cells[1:-1, 1:-1], cells[1:-1, 2:], cells[2:, 1:-1]
    columns = np.stack(stencil, axis=-1).reshape(n, 5)
    values = np.full((n, 5), -1.0)
    values[:, 2] = 4 + rng.uniform(0.05, 0.5, n)
    inside = columns >= 0
    indptr = np.append(0, np.cumsum(inside.sum(axis=1))).astype(np.int32)
    return values[inside], columns[inside], indptr, rng.standard_normal(n), 1e-13, 500
