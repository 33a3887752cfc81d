"""The loop cases of suite.py for numba-cuda, written as its manual teaches.

A thread takes an element, and neighbours touch neighbours. A block takes a row, and sums meet in shared memory.
"""

import math

import numpy as np
from numba import cuda

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 looks for it, and NumPy 2.5 has removed it
    np.row_stack = np.vstack

f32 = np.float32
BLOCK, WARPS, TILE, MANY_BLOCKS = 256, 8, (32, 8), 2048
LAUNCHES = {}


def convert(value):
    return cuda.as_cuda_array(value, sync=False) if hasattr(value, "__cuda_array_interface__") else value


def for_elements(out):
    if out.ndim == 1:
        return -(-len(out) // BLOCK), BLOCK
    return (-(-out.shape[1] // TILE[0]), -(-out.shape[0] // TILE[1])), TILE


def for_rows(out):
    return len(out), BLOCK


def launched(shape):
    """`shape` gives the grid and the block from the last argument."""

    def register(function):
        kernel = cuda.jit(function)
        LAUNCHES[function.__name__] = lambda *args: kernel[shape(args[-1])](*args)
        return kernel

    return register


@cuda.jit
def across_block(value, greatest):
    parts = cuda.shared.array(WARPS, np.float32)
    for bit in range(5):
        other = cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << bit)
        value = max(value, other) if greatest else value + other
    if cuda.threadIdx.x % 32 == 0:
        parts[cuda.threadIdx.x // 32] = value
    cuda.syncthreads()
    value = parts[0]
    for warp in range(1, WARPS):
        value = max(value, parts[warp]) if greatest else value + parts[warp]
    cuda.syncthreads()
    return value


@launched(for_elements)
def saxpy(a, x, y, out):
    i = cuda.grid(1)
    if i < len(out):
        out[i] = a * x[i] + y[i]


@cuda.jit
def add_products(x, y, out):
    total = f32(0)
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        total += x[i] * y[i]
    total = across_block(total, False)
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(out, 0, total)


def dot(x, y):
    import cupy

    out = cupy.zeros(1, f32)
    add_products[MANY_BLOCKS, BLOCK](x, y, convert(out))
    return out[0]


@launched(for_elements)
def black_scholes(spot, strike, years, rate, vol, out):
    i = cuda.grid(1)
    if i < len(out):
        spread = vol * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * vol * vol) * years[i]) / spread
        n1 = 0.5 + 0.5 * math.erf(d1 * 0.7071067811865476)
        n2 = 0.5 + 0.5 * math.erf((d1 - spread) * 0.7071067811865476)
        out[i] = spot[i] * n1 - strike[i] * math.exp(-rate * years[i]) * n2


@launched(for_elements)
def mandelbrot(limit, out):
    (j, i), (height, width) = cuda.grid(2), out.shape
    if i < height and j < width:
        cx, cy = -2.0 + 3.0 * j / width, -1.0 + 2.0 * i / height
        x, y, steps = 0.0, 0.0, 0
        while steps < limit and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            steps += 1
        out[i, j] = steps


@launched(lambda out: (-(-len(out) // 64), 64))
def nbody(pos, mass, out):
    i = cuda.grid(1)
    if i < len(out):
        ax = ay = az = f32(0)
        for j in range(len(pos)):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + f32(0.01)
            pull = mass[j] / (r2 * math.sqrt(r2))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@launched(for_elements)
def matmul(a, b, out):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        total = f32(0)
        for k in range(len(b)):
            total += a[i, k] * b[k, j]
        out[i, j] = total


@launched(for_elements)
def min_plus(a, b, out):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        best = f32(1e30)
        for k in range(len(b)):
            best = min(best, a[i, k] + b[k, j])
        out[i, j] = best


@launched(for_rows)
def softmax(x, out):
    i, first, cols = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
    top, total = x[i, 0], f32(0)
    for j in range(first, cols, BLOCK):
        top = max(top, x[i, j])
    top = across_block(top, True)
    for j in range(first, cols, BLOCK):
        out[i, j] = math.exp(x[i, j] - top)
        total += out[i, j]
    total = across_block(total, False)
    for j in range(first, cols, BLOCK):
        out[i, j] /= total


@launched(for_rows)
def layer_norm(x, gain, bias, out):
    i, first, cols = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
    mean = var = f32(0)
    for j in range(first, cols, BLOCK):
        mean += x[i, j]
    mean = across_block(mean, False) / f32(cols)
    for j in range(first, cols, BLOCK):
        var += (x[i, j] - mean) * (x[i, j] - mean)
    scale = f32(1) / math.sqrt(across_block(var, False) / f32(cols) + f32(1e-5))
    for j in range(first, cols, BLOCK):
        out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]


@cuda.jit
def relax(a, b):
    j, i = cuda.grid(2)
    if 0 < i < a.shape[0] - 1 and 0 < j < a.shape[1] - 1:
        b[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def jacobi(steps, a, b):
    for _ in range(2 * steps):
        relax[for_elements(a)](a, b)
        a, b = b, a


@launched(for_elements)
def convolve(image, taps, out):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        total = f32(0)
        for u in range(taps.shape[0]):
            for v in range(taps.shape[1]):
                total += taps[u, v] * image[i + u, j + v]
        out[i, j] = total


@launched(for_elements)
def clamped_blur(image, out):
    (j, i), (n, m) = cuda.grid(2), image.shape
    if i < n and j < m:
        total = 0
        for u in range(-1, 2):
            for v in range(-1, 2):
                total += image[min(max(i + u, 0), n - 1), min(max(j + v, 0), m - 1)]
        out[i, j] = total // 9


@launched(lambda counts: (MANY_BLOCKS, BLOCK))
def histogram(x, counts):
    own = cuda.shared.array(BLOCK, np.int32)
    own[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        cuda.atomic.add(own, int(x[i] * f32(256)), 1)
    cuda.syncthreads()
    cuda.atomic.add(counts, cuda.threadIdx.x, own[cuda.threadIdx.x])


@launched(for_elements)
def spmv(starts, columns, values, x, out):
    i = cuda.grid(1)
    if i < len(out):
        total = f32(0)
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


@launched(for_elements)
def nearest_centre(points, centres, out):
    i = cuda.grid(1)
    if i < len(out):
        best, nearest = f32(1e30), 0
        for c in range(len(centres)):
            distance = f32(0)
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[c, d]) * (points[i, d] - centres[c, d])
            if distance < best:
                best, nearest = distance, c
        out[i] = nearest


@launched(lambda out: ((-(-out.shape[1] // 32), -(-out.shape[0] // 32)), TILE))
def transpose(x, out):
    tile = cuda.shared.array((32, 33), np.float32)
    top, left, across = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32, cuda.threadIdx.x
    for down in range(cuda.threadIdx.y, 32, 8):
        if left + down < x.shape[0] and top + across < x.shape[1]:
            tile[down, across] = x[left + down, top + across]
    cuda.syncthreads()
    for down in range(cuda.threadIdx.y, 32, 8):
        if top + down < out.shape[0] and left + across < out.shape[1]:
            out[top + down, left + across] = tile[across, down]


LAUNCHES |= {"dot": dot, "jacobi": jacobi}
