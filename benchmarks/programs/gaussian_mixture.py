"""Fitting a mixture of Gaussians with diagonal covariances by expectation-maximisation."""

import numpy as np

SIZE, SMALL, TOLERANCE = 10_000, 120, 1e-13


def logsumexp(a, axis):
    a_max = np.amax(a, axis=axis, keepdims=True)
    return np.log(np.sum(np.exp(a - a_max), axis=axis)) + np.squeeze(a_max, axis=axis)


def e_step(X, weights, means, variances):
    n, d = X.shape
    log_prob = np.empty((n, len(weights)))
    for k, (mu, var) in enumerate(zip(means, variances, strict=True)):
        mahalanobis = np.sum((X - mu) ** 2 / var, axis=1)
        log_prob[:, k] = -0.5 * (d * np.log(2 * np.pi) + np.log(var).sum() + mahalanobis)
    log_prob += np.log(weights)
    log_norm = logsumexp(log_prob, axis=1)
    return np.exp(log_prob - log_norm[:, np.newaxis]), log_norm.mean()


def m_step(X, resp, reg=1e-6):
    nk = resp.sum(axis=0) + 10 * np.finfo(resp.dtype).eps
    means = resp.T @ X / nk[:, None]
    diff = X[:, None, :] - means
    variances = np.einsum("nk,nkd->kd", resp, diff**2) / nk[:, None] + reg
    return nk / len(X), means, variances


def gaussian_mixture(X, means, max_iter, tol):
    """Return the weights, means and variances, heaviest component first, and the mean log likelihood."""
    n_components = means.shape[0]
    weights = np.ones(n_components) / n_components
    variances = np.tile(X.var(axis=0), (n_components, 1))
    previous = -np.inf
    for _ in range(max_iter):
        resp, log_likelihood = e_step(X, weights, means, variances)
        weights, means, variances = m_step(X, resp)
        if abs(log_likelihood - previous) < tol:
            break
        previous = log_likelihood
    order = np.argsort(weights)[::-1]
    return weights[order], means[order], variances[order], log_likelihood


def inputs(rng, size):
    k, d = 5, 6
    means, deviations = rng.normal(0, 2, (k, d)), rng.uniform(0.7, 1.3, (k, d))
    labels = rng.choice(k, size, p=[0.1, 0.15, 0.2, 0.25, 0.3])
    return rng.normal(means[labels], deviations[labels]), means + rng.normal(0, 0.5, (k, d)), 15, 1e-8
