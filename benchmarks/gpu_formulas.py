"""Array forms, for CuPy and PyTorch, of the cases that suite.py has only as loops. They change no argument."""


def mandelbrot(xp, limit, out):
    height, width = out.shape
    cx, cy = -2.0 + 3.0 * xp.arange(width) / width, -1.0 + 2.0 * xp.arange(height)[:, None] / height
    x, y, steps, inside = xp.zeros(out.shape), xp.zeros(out.shape), xp.zeros_like(out), xp.ones(out.shape, bool)
    for _ in range(limit):
        inside &= x * x + y * y <= 4.0
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        steps += inside
    return steps


def jacobi(xp, steps, a, b):
    a, b = a + 0, b + 0
    for _ in range(2 * steps):
        b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a, b = b, a
    return a


def clamped_blur(xp, image, out):
    n, m = image.shape
    tall = xp.concatenate([image[:1], image, image[-1:]])
    padded = xp.asarray(xp.concatenate([tall[:, :1], tall, tall[:, -1:]], 1), dtype=xp.int32)
    return xp.asarray(sum(padded[u : u + n, v : v + m] for u in range(3) for v in range(3)) // 9, dtype=xp.uint8)


def histogram(xp, x, counts):
    return counts + xp.bincount(xp.asarray(x * 256, dtype=xp.int32), minlength=len(counts))


def spmv(xp, starts, columns, values, x, out):
    if hasattr(xp, "sparse_csr_tensor"):
        return xp.sparse_csr_tensor(starts, columns, values, (len(out), len(x))) @ x
    from cupyx.scipy import sparse

    return sparse.csr_matrix((values, columns, starts), (len(out), len(x))) @ x


FORMULAS = {each.__name__: each for each in (mandelbrot, jacobi, clamped_blur, histogram, spmv)}
