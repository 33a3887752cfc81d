import numpy as np
from agreement import like_python, whole
from array_cases import like_numpy, raising


def put(a, key, value):
    a = a.copy()
    a[key] = value
    return a


def add(a, key, value):
    a = a.copy()
    a[key] += value
    return a


def after(action, a, *args, **options):
    a = a.copy()
    action(a, *args, **options)
    return a


test_views = like_numpy(
    lambda a, n: a[::-1, 1::n],
    lambda t, n: t[..., None, -n:],
    lambda a, n: a[n:-n:-1],
    lambda x, n: x[::-n],
    lambda a: a[:, 100:],
    lambda z: z[...],
    lambda z: z[()],
    lambda z: z[None],
    lambda t: t[:, ::2][1:][..., ::-1],
    lambda a: a.real,
    lambda a: a.imag.copy(),
    lambda a: a[...],
    dtypes=["c16"],
)
test_integer_arrays = like_numpy(
    lambda a, i: a[i],
    lambda a, i, j: a[i, j],
    lambda a, i, j: a[i[:, None], j],
    lambda t, i, j: t[:, i, j],
    lambda t, j: t[[0, -1, 0, 0, 0], :, j],
    lambda t, j: t[0, :, j],
    lambda t, j: t[:, 0, j],
    lambda t, j: t[..., j, None],
    lambda t, i, j: t[0, ..., i, j],
    lambda a, i, j: a[i, None, j],
    lambda x: x[[]],
    lambda x: x[[[0, 1], [-1, 0]]],
    lambda a: a[(0, 1), :],
    lambda x, bins: x[bins % 3],
    lambda a, i, j: a[np.ix_(i, j)],
    lambda x: x[np.array(1)],
    lambda a: a[np.array(1)],
    lambda a, n: a[range(n)],
    lambda x, j: x[abs(j).astype(np.uint64) // 2],
)
test_masks = like_numpy(
    lambda a, mask: a[mask],
    lambda t, mask: t[:, mask],
    lambda u, a: a[u != 0],
    lambda x, a: a[:, x != 0],
    lambda x, t: t[0, :, x != 0],
    lambda u, a: a[u != 0, 0],
    lambda a, mask: a[np.nonzero(mask)],
    lambda x: np.where(x),
    lambda a: np.argwhere(a),
    lambda a: np.flatnonzero(a),
    dtypes=["i2"],
)
test_assignment = like_numpy(
    lambda x, a, i: put(a, i, x),
    lambda a, i, j: put(a, (i, j), np.arange(len(i))),
    lambda a, mask: put(a, mask, 1),
    lambda z, a, mask: put(a, mask, z),
    lambda a, b, mask: put(a, mask, b[~mask][:1]),
    lambda x, u, a: put(a, u != 0, x),
    lambda t, j: put(t, (..., j), 2),
    lambda a, mask: put(a, mask, np.arange(mask.sum())),
    lambda x, n: put(x, slice(2), [1, n]),
    lambda z: put(z, ..., 1),
    lambda z: put(z, (), 1),
    lambda x, y: put(x, ..., y[None, None]),
    lambda z, a, i, j: add(a, (i, j), z),
    lambda x, u, a: add(a, u != 0, x),
    lambda u, t, j: put(t, (0, slice(None), j), u),
)
test_ufunc_at = like_numpy(
    lambda z, x, j: after(np.add.at, x, j, z),
    lambda x, a, i, j: after(np.add.at, a, (i, j), x[j]),
    lambda x, a, i: after(np.subtract.at, a, i, x),
    lambda x, y, j: after(np.maximum.at, x, j, y[j]),
    lambda x, j: after(np.negative.at, x, j),
    lambda z, a, mask: after(np.multiply.at, a, mask, z),
    dtypes=["i4"],
    kinds="biufV",
)
test_taking = like_numpy(
    lambda a, j: np.take(a, j),
    lambda a, i: a.take(i, axis=0),
    lambda x, j: x.take(j * 3, mode="wrap"),
    lambda x, j: np.take(x, j * 3, mode="clip"),
    lambda points: np.take(points, 1, 1),
    lambda x, n: np.take(x, n),
    lambda a, mask: np.take_along_axis(a, mask.astype(int), 1),
    lambda u, a: np.compress(u != 0, a, 0),
    lambda a, mask: np.extract(mask, a),
    lambda a: np.delete(a, 1, 0),
    lambda x, j: np.delete(x, j),
    lambda u, a: np.insert(a, 1, u, 1),
    lambda x, n: np.insert(x, n, 1),
    lambda a, j: np.unravel_index(abs(j), a.shape),
    lambda t, n: np.unravel_index(n, t.shape),
    lambda a, i, j: np.ravel_multi_index((i, j), a.shape, mode="wrap"),
    lambda a, n: a.flat[n],
    lambda a: a.flat[1::3],
    lambda a, j: a.flat[j],
    lambda a, n: a.item(1, n),
    lambda z: z.item(),
    lambda z, x, a, b, mask: np.select([mask, a == b], [a, x], z),
    lambda x, mask: np.where(mask, x, 1),
    lambda x, a, mask: np.choose(mask, [a, x]),
    lambda a: np.apply_along_axis(np.cumsum, 0, a),
    lambda t: np.apply_along_axis(np.sum, 1, t),
)
test_putting = like_numpy(
    lambda a, j: after(np.put, a, j, [1, 2]),
    lambda a, mask: after(np.put_along_axis, a, mask[:, :1].astype(int), 1, 1),
    lambda x, a, mask: after(np.putmask, a, mask, x),
    lambda x, a, mask: after(np.copyto, a, x, where=mask),
    lambda a: after(np.fill_diagonal, a, 1),
    lambda x, s: after(np.fill_diagonal, s, x),
    lambda a: after(lambda c: c.fill(1), a),
)
test_errors = raising(
    lambda x, j: x[j + 6],
    lambda x, j: x[j - 7],
    lambda a, i, j: a[i, j[1:]],
    lambda a, mask: a[mask[1:]],
    lambda x, a: a[x > 0],
    lambda x: x[0, 0],
    lambda x, y, j: put(x, j, y),
    lambda x, a, mask: put(a, mask, x),
    lambda x, j: put(x, j * 9, 0),
    lambda x: np.take(x, 6),
    lambda a: a.flat[24],
    lambda x, j: after(np.add.at, x, j + 6, 1),
    lambda x, n: x[:: n - 2],
    lambda a: a.item(),
    lambda a: np.unravel_index(24, a.shape),
    lambda x: np.delete(x, 6),
    lambda x, y: put(x, 0, y),
    lambda bins: put(bins, bins > 1, 300),
    lambda a, i: a[:0][i],
)


@like_python((whole(9), np.array([8, 0, 3, 3, -2])), (whole(3), np.array([3])))
def test_indices_and_values_are_read_before_anything_is_written(x, order):
    x[order] = x[: len(order)]
    x[x > 0] = x[::-1][x > 0]
    order[order % len(order)] = order
