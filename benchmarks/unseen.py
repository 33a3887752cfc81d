"""Kernels that no tuning has seen, for `race.py --suite benchmarks/unseen.py`. One that guides a change moves out."""

import math

import numpy as np
from case import blank, case, pixels, uniform

parallel = range  # race.py rebinds this
f32 = np.float32


@case(lambda r, n: (pixels(r, n, n, 3), blank(n // 2, n // 2, 3, dtype=np.uint8)), 1600, 12, tolerance=0)
def halve(image, out):
    for i in parallel(out.shape[0]):
        for j in range(out.shape[1]):
            for c in range(3):
                total = 2
                for u in range(2):
                    for v in range(2):
                        total += np.int64(image[2 * i + u, 2 * j + v, c])
                out[i, j, c] = total // 4


@case(lambda r, n: (r.integers(0, 4096, (n, n), np.uint16), blank(n, n, dtype=np.uint8)), 1200, 13, tolerance=0)
def census(depth, out):
    n, m = depth.shape
    for i in parallel(n):
        for j in range(m):
            bits = 0
            for u in range(-1, 2):
                for v in range(-1, 2):
                    if u != 0 or v != 0:
                        other = depth[min(max(i + u, 0), n - 1), min(max(j + v, 0), m - 1)]
                        bits = 2 * bits + (1 if other > depth[i, j] else 0)
            out[i, j] = bits


@case(lambda r, n: (uniform(r, n, low=2, high=12, dtype=float), blank(n, dtype=float)), 50_000, 9, tolerance=1e-6)
def implied_volatility(prices, out):
    for i in parallel(len(prices)):
        low, high = 0.01, 2.0
        for _ in range(20):
            vol = 0.5 * (low + high)
            if 100 * math.erf(vol * 0.35355339059327373) > prices[i]:
                high = vol
            else:
                low = vol
        out[i] = low


@case(
    lambda r, n: (np.asfortranarray(uniform(r, n, 500, dtype=float)), blank(n, dtype=float)), 4000, 9, tolerance=1e-10
)
def weighted_average(prices, out):
    for k in parallel(len(prices)):
        level = prices[k, 0]
        for t in range(1, prices.shape[1]):
            level += 0.1 * (prices[k, t] - level)
        out[k] = level


def _potential(xp, atoms, points, out):
    gaps = points[:, None, :] - atoms[None, :, :3]
    return (atoms[None, :, 3] / xp.sqrt((gaps * gaps).sum(-1) + 0.01)).sum(1)


@case(lambda r, n: (uniform(r, 500, 4), uniform(r, n, 3), blank(n)), 10_000, 9, formula=_potential)
def potential(atoms, points, out):
    for p in parallel(len(points)):
        total = f32(0)
        for a in range(len(atoms)):
            square = f32(0.01)
            for d in range(3):
                square += (points[p, d] - atoms[a, d]) * (points[p, d] - atoms[a, d])
            total += atoms[a, 3] / np.sqrt(square)
        out[p] = total


def _graph(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 20, n))])
    return starts, rng.integers(0, n, starts[-1]), uniform(rng, n, 32), blank(n, 32)


@case(_graph, 30_000, 9)
def neighbour_means(starts, targets, features, out):
    for node in parallel(len(out)):
        for f in range(out.shape[1]):
            out[node, f] = 0
        for edge in range(starts[node], starts[node + 1]):
            for f in range(out.shape[1]):
                out[node, f] += features[targets[edge], f] / f32(starts[node + 1] - starts[node])


@case(lambda r, n: (uniform(r, 8 * n + 64), uniform(r, 32), blank(n)), 100_000, 9)
def decimate(signal, taps, out):
    for i in parallel(len(out)):
        total = f32(0)
        for k in range(len(taps)):
            total += taps[k] * signal[4 * i + k]
        out[i] = total


@case(
    lambda r, n: (uniform(r, n, 40, dtype=float), uniform(r, 40, 40, dtype=float), blank(n, 40, dtype=float)),
    2000,
    5,
    tolerance=1e-12,
    formula=lambda xp, scores, moves, out: xp.amax(scores[:, :, None] + moves[None], 1),
)
def viterbi_step(scores, moves, out):
    for s in parallel(len(scores)):
        for after in range(moves.shape[1]):
            best = -1e300
            for before in range(moves.shape[0]):
                best = max(best, scores[s, before] + moves[before, after])
            out[s, after] = best


@case(lambda r, n: (uniform(r, n, 300, dtype=float)[:, ::2],), 6000, 9, out=None, tolerance=1e-8, style="arrays")
def skewness(x):
    centred = x - (np.sum(x, axis=1) / x.shape[1])[:, None]
    return np.sum(centred**3, axis=1) / np.sum(centred**2, axis=1) ** 1.5


@case(lambda r, n: (uniform(r, n, 64, low=-1), uniform(r, 200, 64, low=-1)), 5000, 9, out=None, style="arrays")
def cosine_scores(queries, keys):
    lengths = np.sqrt(np.sum(queries * queries, axis=1))[:, None] * np.sqrt(np.sum(keys * keys, axis=1))[None, :]
    return queries @ keys.T / lengths


@case(lambda r, n: tuple(uniform(r, n, 256, low=-3, high=3) for _ in range(4)), 2000, 3, out=None, style="arrays")
def lstm_cell(forget, admit, candidate, cell):
    return cell / (f32(1) + np.exp(-forget)) + np.tanh(candidate) / (f32(1) + np.exp(-admit))


@case(lambda r, n: (uniform(r, n, n), uniform(r, n, n)), 1200, 13, out=None, style="arrays")
def reaction_step(u, v):
    inner = u[1:-1, 1:-1]
    spread = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - f32(4) * inner
    return inner + f32(0.16) * spread - inner * v[1:-1, 1:-1] ** 2 + f32(0.035) * (f32(1) - inner)
