"""Gaussian process regression, by a Cholesky factorisation."""

import numpy as np

SIZE, SMALL, TOLERANCE = 800, 21, 1e-12


def rbf(X, Y, length_scale):
    sqdist = np.sum(X**2, axis=1).reshape(-1, 1) + np.sum(Y**2, axis=1) - 2 * np.dot(X, Y.T)
    return np.exp(-0.5 * sqdist / length_scale**2)


def factor(A):
    n = A.shape[0]
    L = np.zeros((n, n))
    for j in range(n):
        d = A[j, j] - np.dot(L[j, :j], L[j, :j])
        assert d > 0, "matrix is not positive definite"
        L[j, j] = np.sqrt(d)
        L[j + 1 :, j] = (A[j + 1 :, j] - L[j + 1 :, :j] @ L[j, :j]) / L[j, j]
    return L


def solve_triangular(T, B, lower=True):
    n = T.shape[0]
    X = B.copy()
    if lower:
        for i in range(n):
            X[i] = (X[i] - T[i, :i] @ X[:i]) / T[i, i]
    else:
        for i in range(n - 1, -1, -1):
            X[i] = (X[i] - T[i, i + 1 :] @ X[i + 1 :]) / T[i, i]
    return X


def cholesky(X, y, X_test, length_scale, noise):
    """Return the posterior's mean and deviation at the test points, and the log marginal likelihood."""
    n = len(X)
    K = rbf(X, X, length_scale)
    K[np.diag_indices(n)] += noise**2
    L = factor(K)
    alpha = solve_triangular(L.T, solve_triangular(L, y), lower=False)
    K_star = rbf(X, X_test, length_scale)
    V = solve_triangular(L, K_star)
    variance = 1.0 - np.einsum("ij,ij->j", V, V)
    log_likelihood = -0.5 * y.dot(alpha) - np.log(L.diagonal()).sum() - n / 2 * np.log(2 * np.pi)
    return K_star.T @ alpha, np.sqrt(np.maximum(variance, 0)), log_likelihood


def inputs(rng, size):
    X = rng.uniform(-3, 3, (size, 3))
    y = np.sin(X).sum(axis=1) + 0.3 * rng.standard_normal(size)
    return X, y, rng.uniform(-3, 3, (size // 8, 3)), 1.0, 0.3
