"""Lloyd's k-means, started from points that lie far apart."""

import numpy as np

SIZE, SMALL, TOLERANCE = 20_000, 90, 1e-5


def farthest_points(X, k):
    centers = np.empty((k, X.shape[1]), dtype=X.dtype)
    centers[0] = X[0]
    nearest = np.full(len(X), np.inf)
    for j in range(1, k):
        nearest = np.minimum(nearest, np.square(X - centers[j - 1]).sum(axis=1))
        centers[j] = X[np.argmax(nearest)]
    return centers


def assign(X, centers):
    distances = ((X[:, None, :] - centers[None, :, :]) ** 2).sum(axis=2)
    labels = np.argmin(distances, axis=1)
    return labels, distances[np.arange(len(X)), labels].sum()


def kmeans(X, k, max_iter, tol):
    """Return the centres, each point's cluster, the clusters' sizes and the inertia."""
    centers = farthest_points(X, k)
    for _ in range(max_iter):
        labels, _ = assign(X, centers)
        new_centers = centers.copy()
        for j in range(k):
            members = labels == j
            if members.any():
                new_centers[j] = X[members].mean(axis=0)
        converged = np.allclose(new_centers, centers, atol=tol)
        centers = new_centers
        if converged:
            break
    labels, inertia = assign(X, centers)
    return centers, labels, np.bincount(labels, minlength=k), inertia


def inputs(rng, size):
    # Clusters lie well apart, so that rounding moves no point from one to another.
    k, dimensions = 12, 16
    centers = 4 * rng.standard_normal((k, dimensions))
    X = centers[rng.permutation(size) % k] + rng.standard_normal((size, dimensions))
    return X.astype(np.float32), k, 20, 1e-4
