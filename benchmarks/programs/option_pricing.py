"""Path-dependent options by Monte Carlo from given normal draws, and an American put on a binomial tree."""

import numpy as np

SIZE, SMALL, TOLERANCE = 20_000, 60, 1e-12


def simulate_paths(Z, S0, r, sigma, T):
    Z = np.concatenate([Z, -Z])  # antithetic variates
    n_paths, n_steps = Z.shape
    dt = T / n_steps
    log_returns = (r - 0.5 * sigma**2) * dt + sigma * np.sqrt(dt) * Z
    return S0 * np.hstack([np.ones((n_paths, 1)), np.exp(np.cumsum(log_returns, axis=1))])


def estimate(payoff, discount):
    pairs = discount * payoff.reshape(2, -1).mean(axis=0)
    return pairs.mean(), pairs.std(ddof=1) / np.sqrt(pairs.size)


def american_put(S0, K, r, sigma, T, n):
    dt = T / n
    u = np.exp(sigma * np.sqrt(dt))
    d = 1 / u
    q = (np.exp(r * dt) - d) / (u - d)
    S = S0 * u ** np.arange(n, -1, -1) * d ** np.arange(n + 1)
    V = np.maximum(K - S, 0.0)
    for _ in range(n):
        S = S[:-1] * d
        V = np.maximum(np.exp(-r * dt) * (q * V[:-1] + (1 - q) * V[1:]), K - S)
    return V[0]


def option_pricing(Z, S0, K, barrier, r, sigma, T, tree_steps):
    """Return four calls' prices and standard errors, the 95th percentile of drawdowns, and the put's price."""
    S = simulate_paths(Z, S0, r, sigma, T)
    european = np.maximum(S[:, -1] - K, 0)
    asian = (S[:, 1:].mean(axis=1) - K).clip(min=0)
    up_and_out = np.where(np.any(barrier <= S, axis=1), 0.0, european)
    lookback = S[:, -1] - S.min(axis=1)

    prices, errors = np.zeros(4), np.zeros(4)
    for i, payoff in enumerate((european, asian, up_and_out, lookback)):
        prices[i], errors[i] = estimate(payoff, np.exp(-r * T))
    drawdown = np.max(1 - S / np.maximum.accumulate(S, axis=1), axis=1)
    return prices, errors, np.percentile(drawdown, 95), american_put(S0, K, r, sigma, T, tree_steps)


def inputs(rng, size):
    return rng.standard_normal((size, 52)), 100.0, 100.0, 130.0, 0.05, 0.2, 1.0, size // 20 + 10
