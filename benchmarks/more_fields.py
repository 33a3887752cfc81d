"""Kernels from images, finance, particles, signals and networks, for `race.py --suite benchmarks/more_fields.py`."""

import math

import numpy as np
from case import blank, case, pixels, uniform

parallel = range  # race.py rebinds this
f32 = np.float32


@case(lambda r, n: (pixels(r, n, n), blank(n, n, dtype=np.uint8)), 1500, 13, tolerance=0)
def sobel(image, out):
    for i in parallel(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            gx = gy = 0
            for d in range(-1, 2):
                weight = 2 - abs(d)
                gx += weight * (np.int64(image[i + d, j + 1]) - np.int64(image[i + d, j - 1]))
                gy += weight * (np.int64(image[i + 1, j + d]) - np.int64(image[i - 1, j + d]))
            out[i, j] = min(abs(gx) + abs(gy), 255)


@case(lambda r, n: (pixels(r, n, n, 4), pixels(r, n, n, 3), blank(n, n, 3, dtype=np.uint8)), 1000, 13, tolerance=0)
def alpha_blend(top, bottom, out):
    for i in parallel(out.shape[0]):
        for j in range(out.shape[1]):
            alpha = np.int64(top[i, j, 3])
            for c in range(3):
                out[i, j, c] = (alpha * top[i, j, c] + (255 - alpha) * bottom[i, j, c]) // 255


@case(lambda r, n: (uniform(r, n, n), blank(3 * n // 2, 3 * n // 2)), 800, 13, tolerance=1e-3)
def resize(image, out):
    n, m = image.shape
    for i in parallel(out.shape[0]):
        y = f32(i) * f32((n - 1) / out.shape[0])
        top = int(y)
        for j in range(out.shape[1]):
            x = f32(j) * f32((m - 1) / out.shape[1])
            left = int(x)
            down, right = y - f32(top), x - f32(left)
            upper = image[top, left] + right * (image[top, left + 1] - image[top, left])
            lower = image[top + 1, left] + right * (image[top + 1, left + 1] - image[top + 1, left])
            out[i, j] = upper + down * (lower - upper)


@case(lambda r, n: (pixels(r, n, n), 2, blank(n, n, dtype=np.uint8)), 1000, 13, tolerance=0)
def erode(image, radius, out):
    n, m = image.shape
    for i in parallel(n):
        for j in range(m):
            least = 255
            for u in range(max(i - radius, 0), min(i + radius + 1, n)):
                for v in range(max(j - radius, 0), min(j + radius + 1, m)):
                    least = min(least, np.int64(image[u, v]))
            out[i, j] = least


def _max_pool(xp, x, out):
    return xp.maximum(xp.maximum(x[:, ::2, ::2], x[:, ::2, 1::2]), xp.maximum(x[:, 1::2, ::2], x[:, 1::2, 1::2]))


@case(lambda r, n: (uniform(r, n, 112, 112), blank(n, 56, 56)), 128, 2, formula=_max_pool)
def max_pool(x, out):
    for c in parallel(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                best = x[c, 2 * i, 2 * j]
                for u in range(2):
                    for v in range(2):
                        best = max(best, x[c, 2 * i + u, 2 * j + v])
                out[c, i, j] = best


@case(lambda r, n: (pixels(r, n, n, 3), uniform(r, 3), uniform(r, 3, low=1, high=2), blank(3, n, n)), 800, 13)
def to_planes(image, mean, scale, out):
    for c in parallel(3):
        for i in range(image.shape[0]):
            for j in range(image.shape[1]):
                out[c, i, j] = (f32(image[i, j, c]) / f32(255) - mean[c]) / scale[c]


@case(lambda r, n: (20, 0.2, *(uniform(r, n, n) for _ in range(2))), 2400, 13, out=2, tolerance=1e-3)
def wave(steps, courant, now, before):
    n, m = now.shape
    for _ in range(steps):
        for i in parallel(1, n - 1):
            for j in range(1, m - 1):
                bend = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - f32(4) * now[i, j]
                before[i, j] = f32(2) * now[i, j] - before[i, j] + f32(courant) * bend
        now, before = before, now


@case(lambda r, n: (uniform(r, n, low=80, high=120, dtype=float), 200, blank(n, dtype=float)), 500, 3, tolerance=1e-9)
def binomial(strikes, steps, out):
    up = math.exp(0.2 * math.sqrt(1 / steps))
    chance = (1 - 1 / up) / (up - 1 / up)
    for k in parallel(len(strikes)):
        values = np.empty(steps + 1)
        for i in range(steps + 1):
            values[i] = max(100 * up ** (2.0 * i - steps) - strikes[k], 0.0)
        for level in range(steps, 0, -1):
            for i in range(level):
                values[i] = chance * values[i + 1] + (1 - chance) * values[i]
        out[k] = values[0]


@case(lambda r, n: (uniform(r, n, 1000, low=1, high=2, dtype=float), blank(n, dtype=float)), 1000, 9, tolerance=1e-12)
def drawdown(prices, out):
    for k in parallel(len(prices)):
        peak, worst = prices[k, 0], 0.0
        for t in range(prices.shape[1]):
            peak = max(peak, prices[k, t])
            worst = max(worst, 1 - prices[k, t] / peak)
        out[k] = worst


@case(lambda r, n: (uniform(r, n, 1000), blank(n, 1000)), 2000, 9, formula=lambda xp, x, out: xp.cumsum(x, 1))
def running_totals(x, out):
    for i in parallel(len(x)):
        total = f32(0)
        for j in range(x.shape[1]):
            total += x[i, j]
            out[i, j] = total


@case(lambda r, n: (uniform(r, n, 1000), blank(n, dtype=np.int64)), 2000, 9, formula=lambda xp, x, out: x.argmax(1))
def row_argmax(x, out):
    for i in parallel(len(x)):
        best, at = x[i, 0], 0
        for j in range(1, x.shape[1]):
            if x[i, j] > best:
                best, at = x[i, j], j
        out[i] = at


@case(lambda r, n: (uniform(r, n, dtype=float), 20, blank(n - 19, dtype=float)), 500_000, 41, tolerance=1e-9)
def rolling_deviation(x, window, out):
    for i in parallel(len(out)):
        mean = 0.0
        for k in range(window):
            mean += x[i + k]
        mean /= window
        spread = 0.0
        for k in range(window):
            spread += (x[i + k] - mean) ** 2
        out[i] = math.sqrt(spread / window)


@case(lambda r, n: (uniform(r, n), blank(256)), 100_000, 300, tolerance=1e-3)
def autocorrelation(x, out):
    for lag in parallel(len(out)):
        total = f32(0)
        for t in range(len(x) - lag):
            total += x[t] * x[t + lag]
        out[lag] = total


def _density(xp, samples, grid, out):
    return xp.exp(-200 * (grid[:, None] - samples[None, :]) ** 2).mean(1)


@case(
    lambda r, n: (uniform(r, n, dtype=float), uniform(r, 500, dtype=float), blank(500, dtype=float)),
    4000,
    9,
    formula=_density,
    tolerance=1e-10,
)
def kernel_density(samples, grid, out):
    for g in parallel(len(grid)):
        total = 0.0
        for s in range(len(samples)):
            total += math.exp(-200 * (grid[g] - samples[s]) ** 2)
        out[g] = total / len(samples)


@case(lambda r, n: (uniform(r, n, 3), uniform(r, n, 3, low=-1), f32(0.01)), 500_000, 41, out=0)
def bounce(position, velocity, dt):
    for i in parallel(len(position)):
        for d in range(3):
            position[i, d] += velocity[i, d] * dt
            if position[i, d] < 0 or position[i, d] > 1:
                velocity[i, d] = -velocity[i, d]


@case(lambda r, n: (uniform(r, n, 3), uniform(r, 4, 4), blank(n, 3)), 500_000, 41)
def project(points, matrix, out):
    for i in parallel(len(points)):
        w = matrix[3, 3] + matrix[3, 0] * points[i, 0] + matrix[3, 1] * points[i, 1] + matrix[3, 2] * points[i, 2]
        for row in range(3):
            total = matrix[row, 3]
            for k in range(3):
                total += matrix[row, k] * points[i, k]
            out[i, row] = total / w


@case(lambda r, n: (r.integers(0, 2**32, n, np.uint32), 1000, blank(n, dtype=np.int64)), 2_000_000, 41, tolerance=0)
def hash_buckets(keys, buckets, out):
    for i in parallel(len(keys)):
        h = np.int64(keys[i])
        h = ((h ^ (h >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
        h = ((h ^ (h >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
        out[i] = (h ^ (h >> 16)) % buckets


@case(
    lambda r, n: (r.integers(0, 4, (n, 60), np.uint8), r.integers(0, 4, 60, np.uint8), blank(n, dtype=np.int32)),
    1000,
    3,
    tolerance=0,
)
def edit_distances(words, query, out):
    for w in parallel(len(words)):
        row = np.empty(len(query) + 1, np.int32)
        for j in range(len(query) + 1):
            row[j] = j
        for i in range(words.shape[1]):
            diagonal = row[0]
            row[0] = i + 1
            for j in range(len(query)):
                best = min(row[j] + 1, row[j + 1] + 1, diagonal + (1 if words[w, i] != query[j] else 0))
                diagonal = row[j + 1]
                row[j + 1] = best
        out[w] = row[len(query)]


@case(
    lambda r, n: (uniform(r, 20_000, 64), r.integers(0, 20_000, (n, 20)), blank(n, 64)),
    10_000,
    5,
    formula=lambda xp, table, ids, out: table[ids].sum(1),
)
def embedding_bag(table, ids, out):
    for i in parallel(len(ids)):
        for d in range(table.shape[1]):
            total = f32(0)
            for k in range(ids.shape[1]):
                total += table[ids[i, k], d]
            out[i, d] = total


@case(
    lambda r, n: (uniform(r, n, 4, 4), uniform(r, n, 4, 4), blank(n, 4, 4)),
    100_000,
    5,
    formula=lambda xp, a, b, out: a @ b,
)
def small_products(a, b, out):
    for k in parallel(len(a)):
        for i in range(a.shape[1]):
            for j in range(b.shape[2]):
                total = f32(0)
                for p in range(a.shape[2]):
                    total += a[k, i, p] * b[k, p, j]
                out[k, i, j] = total


@case(
    lambda r, n: (uniform(r, n), uniform(r, 10), blank(n)),
    1_000_000,
    41,
    formula=lambda xp, x, c, out: sum(c[k] * x ** (9 - k) for k in range(10)),
)
def horner(x, coefficients, out):
    for i in parallel(len(x)):
        total = f32(0)
        for k in range(len(coefficients)):
            total = total * x[i] + coefficients[k]
        out[i] = total


@case(lambda r, n: (n, 100), 20_000, 41, out=None, tolerance=0)
def count_hits(streams, draws):
    hits = 0
    for s in parallel(streams):
        state = s * 2654435761 % 2147483647 + 1
        for _ in range(draws):
            state = state * 48271 % 2147483647
            x = state / 2147483647
            state = state * 48271 % 2147483647
            y = state / 2147483647
            if x * x + y * y < 1:
                hits += 1
    return hits


@case(lambda r, n: (pixels(r, n, n), pixels(r, 256), blank(n, n, dtype=np.uint8)), 2000, 13, tolerance=0)
def tone_curve(image, curve, out):
    for i in parallel(image.shape[0]):
        for j in range(image.shape[1]):
            out[i, j] = curve[image[i, j]]


@case(lambda r, n: (uniform(r, n, n), f32(2), f32(0.1), blank(n, n)), 300, 9)
def bilateral(image, spatial, tonal, out):
    n, m = image.shape
    for i in parallel(2, n - 2):
        for j in range(2, m - 2):
            total = weights = f32(0)
            for u in range(-2, 3):
                for v in range(-2, 3):
                    gap = image[i + u, j + v] - image[i, j]
                    weight = np.exp(-f32(u * u + v * v) / (spatial * spatial) - gap * gap / (tonal * tonal))
                    total += weight * image[i + u, j + v]
                    weights += weight
            out[i, j] = total / weights


@case(lambda r, n: (pixels(r, n, n), pixels(r, 8, 8), blank(n - 7, n - 7, dtype=np.int32)), 600, 13, tolerance=0)
def block_matching(image, patch, out):
    for i in parallel(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0
            for u in range(patch.shape[0]):
                for v in range(patch.shape[1]):
                    total += abs(np.int64(image[i + u, j + v]) - np.int64(patch[u, v]))
            out[i, j] = total


@case(
    lambda r, n: (
        uniform(r, n, 30, high=9, dtype=float),
        uniform(r, n, low=50, high=90, dtype=float),
        blank(n, dtype=float),
    ),
    20_000,
    9,
    tolerance=1e-9,
)
def bond_yields(coupons, prices, out):
    for b in parallel(len(prices)):
        rate = 0.05
        for _ in range(8):
            value = slope = 0.0
            discount = 1.0
            for t in range(coupons.shape[1]):
                discount /= 1 + rate
                value += coupons[b, t] * discount
                slope -= (t + 1) * coupons[b, t] * discount / (1 + rate)
            rate -= (value - prices[b]) / slope
        out[b] = rate


@case(
    lambda r, n: (
        uniform(r, n, 3, high=10, dtype=float),
        r.integers(0, n, (n, 24), np.int32),
        blank(n, 3, dtype=float),
    ),
    30_000,
    17,
    tolerance=1e-9,
)
def springs(position, neighbours, force):
    for i in parallel(len(position)):
        fx = fy = fz = 0.0
        for k in range(neighbours.shape[1]):
            j = neighbours[i, k]
            dx, dy, dz = (
                position[j, 0] - position[i, 0],
                position[j, 1] - position[i, 1],
                position[j, 2] - position[i, 2],
            )
            pull = 1 - 1 / math.sqrt(dx * dx + dy * dy + dz * dz + 0.1)
            fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
        force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


@case(lambda r, n: (uniform(r, n, n) < 0.1,), 300, 13, out=None, tolerance=0)
def triangles(adjacent):
    count = 0
    for i in parallel(len(adjacent)):
        for j in range(len(adjacent)):
            if adjacent[i, j]:
                for k in range(len(adjacent)):
                    if adjacent[i, k] and adjacent[j, k]:
                        count += 1
    return count


@case(lambda r, n: (uniform(r, 64, n, low=-1), uniform(r, 5, high=0.3), blank(64, n)), 30_000, 41, tolerance=1e-3)
def biquad(x, c, out):
    for channel in parallel(len(x)):
        first = second = f32(0)
        for t in range(x.shape[1]):
            y = c[0] * x[channel, t] + first
            first = c[1] * x[channel, t] - c[3] * y + second
            second = c[2] * x[channel, t] - c[4] * y
            out[channel, t] = y


@case(lambda r, n: (uniform(r, n, dtype=float) * (1 + 2j), 0.01, blank(n, dtype=complex)), 300_000, 41, tolerance=1e-10)
def mix_down(signal, frequency, out):
    for t in parallel(len(signal)):
        out[t] = signal[t] * complex(math.cos(frequency * t), -math.sin(frequency * t))


@case(lambda r, n: (uniform(r, n), uniform(r, n)), 2000, 17, out=None, tolerance=0)
def kendall(x, y):
    agree = 0
    for i in parallel(len(x)):
        for j in range(i + 1, len(x)):
            product = (x[i] - x[j]) * (y[i] - y[j])
            if product > 0:
                agree += 1
            elif product < 0:
                agree -= 1
    return agree


@case(
    lambda r, n: (uniform(r, n, high=0.999), uniform(r, n, high=0.999), blank(64, 64, dtype=np.int32)),
    2_000_000,
    41,
    tolerance=0,
)
def joint_histogram(x, y, counts):
    for i in range(len(x)):
        counts[int(x[i] * f32(64)), int(y[i] * f32(64))] += 1


@case(lambda r, n: (uniform(r, n, 58, 58), uniform(r, n, 3, 3), blank(n, 56, 56)), 256, 2)
def depthwise(x, weights, out):
    for c in parallel(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = f32(0)
                for u in range(weights.shape[1]):
                    for v in range(weights.shape[2]):
                        total += x[c, i + u, j + v] * weights[c, u, v]
                out[c, i, j] = min(max(total, f32(0)), f32(6))


@case(
    lambda r, n: (
        r.integers(-128, 128, (n, 256), np.int8),
        r.integers(-128, 128, 256, np.int8),
        blank(n, dtype=np.int32),
    ),
    20_000,
    5,
    tolerance=0,
)
def quantised_scores(table, query, out):
    for i in parallel(len(table)):
        total = 0
        for d in range(len(query)):
            total += np.int64(table[i, d]) * np.int64(query[d])
        out[i] = total


@case(lambda r, n: (uniform(r, n, 1000, low=-4, high=4),), 2000, 3, out=None, style="arrays")
def log_sum_exp(logits):
    top = np.amax(logits, axis=1, keepdims=True)
    return np.log(np.sum(np.exp(logits - top), axis=1)) + top[:, 0]


@case(lambda r, n: (uniform(r, n, 1024, low=-1), uniform(r, n, 1024, low=-1)), 1500, 3, out=None, style="arrays")
def swiglu(gate, value):
    return gate / (f32(1) + np.exp(-gate)) * value


@case(lambda r, n: tuple(uniform(r, n) for _ in range(4)), 2_000_000, 41, out=None, style="arrays")
def adam_step(weights, gradient, mean, square):
    mean = f32(0.9) * mean + f32(0.1) * gradient
    square = f32(0.999) * square + f32(0.001) * gradient * gradient
    return weights - f32(0.001) * mean / (np.sqrt(square) + f32(1e-8))


@case(lambda r, n: (uniform(r, n, 3, low=-1, dtype=float),), 500_000, 41, out=None, tolerance=1e-12, style="arrays")
def unit_vectors(v):
    return v / np.sqrt(np.sum(v * v, axis=1))[:, None]


@case(lambda r, n: (uniform(r, n, n, 3),), 700, 13, out=None, style="arrays")
def srgb(image):
    return np.where(image < f32(0.0031308), f32(12.92) * image, f32(1.055) * image ** f32(1 / 2.4) - f32(0.055))


@case(lambda r, n: (uniform(r, n, n, dtype=float),), 1500, 13, out=None, tolerance=1e-12, style="arrays")
def symmetrise(a):
    return 0.5 * (a + a.T)


@case(lambda r, n: (uniform(r, n, 64, dtype=float),), 20_000, 9, out=None, tolerance=1e-10, style="arrays")
def covariance(x):
    centred = x - np.sum(x, axis=0) / x.shape[0]
    return centred.T @ centred / (x.shape[0] - 1)


@case(lambda r, n: (uniform(r, n, 4), uniform(r, n, 4)), 1000, 9, out=None, style="arrays")
def box_overlap(a, b):
    width = np.minimum(a[:, None, 0] + a[:, None, 2], b[None, :, 0] + b[None, :, 2]) - np.maximum(
        a[:, None, 0], b[None, :, 0]
    )
    height = np.minimum(a[:, None, 1] + a[:, None, 3], b[None, :, 1] + b[None, :, 3]) - np.maximum(
        a[:, None, 1], b[None, :, 1]
    )
    common = np.clip(width, f32(0), f32(9)) * np.clip(height, f32(0), f32(9))
    return common / (a[:, None, 2] * a[:, None, 3] + b[None, :, 2] * b[None, :, 3] - common)


@case(lambda r, n: (uniform(r, n, 512, low=-1), uniform(r, 512)), 3000, 3, out=None, style="arrays")
def rms_norm(x, gain):
    return x / np.sqrt(np.sum(x * x, axis=1) / f32(x.shape[1]) + f32(1e-6))[:, None] * gain


@case(lambda r, n: (uniform(r, n, 10, low=-3, high=3),), 200_000, 3, out=None, style="arrays")
def class_scores(logits):
    e = np.exp(logits)
    return e / np.sum(e, axis=1)[:, None]


@case(lambda r, n: (uniform(r, n, n),), 1500, 13, out=None, style="arrays")
def slope(height):
    dx, dy = height[1:-1, 2:] - height[1:-1, :-2], height[2:, 1:-1] - height[:-2, 1:-1]
    return np.arctan(f32(0.5) * np.sqrt(dx * dx + dy * dy))


@case(
    lambda r, n: (uniform(r, n, 250, low=1, high=2, dtype=float),), 4000, 5, out=None, tolerance=1e-10, style="arrays"
)
def volatility(prices):
    returns = np.log(prices[:, 1:] / prices[:, :-1])
    return np.sqrt(np.sum(returns * returns, axis=1) / returns.shape[1])
