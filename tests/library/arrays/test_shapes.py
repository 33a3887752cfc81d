import numpy as np
import pytest
from agreement import assert_agrees, whole
from array_cases import like_numpy, raising
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import kdsl

test_moving_axes = like_numpy(
    lambda t: t.T,
    lambda t: t.transpose(1, 0, 2),
    lambda t: np.transpose(t, axes=(2, 0, 1)),
    lambda t: t.swapaxes(0, -1),
    lambda t: t.mT,
    lambda t: np.moveaxis(t, 0, -1),
    lambda z: z.T,
    lambda t: np.flip(t, (0, 2)),
    lambda a: np.flipud(a),
    lambda a: np.fliplr(a),
    lambda z: np.flip(z),
    lambda a: np.rot90(a),
    lambda a, n: np.rot90(a, n),
    lambda a: np.expand_dims(a, (0, -1)),
    lambda a: a[:, :1].squeeze(1),
    lambda n: np.ones((1, 3, 1)).squeeze() * n,
    lambda z, x: np.atleast_2d(x, z),
    lambda a: np.atleast_3d(a),
    lambda x, n: np.broadcast_to(x, (n, len(x))),
    lambda x, a: np.broadcast_arrays(x, a),
    lambda a, n: sliding_window_view(a, (2, n)),
    lambda a: tuple(np.array_split(a, 3, 1)),
    lambda x, n: tuple(np.split(x, [1, n])),
    lambda a: tuple(np.hsplit(a[:, :4], 2)),
    lambda a: tuple(np.vsplit(a, [1])),
    lambda t: tuple(np.dsplit(t, [1])),
    lambda x: as_strided(np.tile(x, 3), (len(x), 2 * len(x)), (x.itemsize,) * 2),
    lambda a: as_strided(c := a.copy(), a.shape[::-1], c.strides[::-1]),
    lambda a: a.diagonal(-1),
    lambda a, n: np.diag(a, n),
    lambda t: np.diagonal(t, 0, 2, 0),
)
test_reshaping = like_numpy(
    lambda a: a.reshape(-1),
    lambda a: a.ravel(),
    lambda a: a.flatten("F"),
    lambda t: t.reshape(len(t), -1),
    lambda t: t.reshape(-1, t.shape[-1]),
    lambda a: a.T.reshape(a.shape),
    lambda a: a.reshape(a.shape[::-1], order="F"),
    lambda x, n: x[:4].reshape(n, n),
    lambda x: x.reshape(-1, 1),
    lambda z: z.reshape(1, 1),
    lambda x: x[:1].reshape(()),
    lambda t: t[:, ::2].reshape(-1),
    lambda a: a[:4, :6].reshape(2, 2, 3, 2),
    lambda a: np.reshape(a, (1, *a.shape)),
    lambda x: x[::2].ravel(),
    lambda a: np.ascontiguousarray(a),
    lambda a: np.asfortranarray(a),
    lambda z: z.ravel(),
)


@pytest.mark.parametrize("shape", [(24,), (6, 4), (2, 12), (4, 6), (2, 2, 3, 2)])
def test_reshape_gives_a_view_where_numpy_does(shape):
    kernel = kdsl.kernel(lambda t, shape: t.reshape(shape), optimise=False)
    for key in np.s_[:2, :3, :4], np.s_[::2, :3, :4], np.s_[:2, :3, 3::-1], np.s_[:2, ::2, :4]:
        for outer in (4, 3, 4), (4, 6, 4), (4, 6, 8):
            assert_agrees(kernel, lambda: (whole(*outer)[key], shape))  # noqa: B023


test_joining = like_numpy(
    lambda x, u: np.concatenate((x, u, [1])),
    lambda a, mask: np.concatenate([a, mask], 1),
    lambda x, a: np.concatenate((a, x), None),
    lambda t: np.concatenate(t),
    lambda a, b: np.stack((a, b), -1),
    lambda z: np.stack([z, z]),
    lambda z, x: np.hstack((x, z)),
    lambda x, a: np.vstack((a, x)),
    lambda a, b: np.dstack((a, b)),
    lambda u, a: np.column_stack((u, a)),
    lambda a, b, s: np.block([[a, b], [s, s]]),
    lambda x: np.append(x, 1),
    lambda x: np.r_[0, x, 1:3],
    lambda x, y: np.c_[x, y],
    lambda x: np.stack([x * k for k in range(3)]),
)
test_repeating = like_numpy(
    lambda x, n: np.tile(x, n),
    lambda a, n: np.tile(a, (2, 1, n)),
    lambda a, n: np.repeat(a, n, 0),
    lambda a: a.repeat(2),
    lambda a, bins: np.repeat(a, bins, 1),
    lambda x, n: np.resize(x, (n, 5)),
    lambda x, n: np.roll(x, -n),
    lambda a: np.roll(a, 7),
    lambda t, n: np.roll(t, (1, n), (2, 0)),
    lambda z: np.roll(z, 1),
    lambda x, n: np.pad(x, n),
    lambda a, n: np.pad(a, ((1, 0), (n, 3)), constant_values=((1, 2), (3, 4))),
    lambda a: np.pad(a, 1, "edge"),
    lambda a: np.pad(a, 9, "reflect"),
    lambda x: np.pad(x, (1, 14), "symmetric"),
    lambda a: np.pad(a, 7, mode="wrap"),
)
test_errors = raising(
    lambda a: a.reshape(5, -1),
    lambda a, n: a.reshape(n, n),
    lambda a: a.reshape(-1, -1),
    lambda x, n: x.reshape(4, n),
    lambda a: a[:0].reshape(0, -1),
    lambda a, n: a.reshape(n << 40, n << 40),
    lambda a: a.squeeze(0),
    lambda a: a.transpose(0),
    lambda a: np.swapaxes(a, 0, 2),
    lambda x: np.broadcast_to(x, (3,)),
    lambda a: np.concatenate((a, a.T)),
    lambda x, a: np.concatenate((a, x)),
    lambda x, u: np.stack((x, u)),
    lambda x: np.split(x, 4)[0],
    lambda x, n: np.pad(x, -n),
    lambda x, n: np.repeat(x, -n),
    lambda x, j: np.repeat(x, j),
    lambda x: sliding_window_view(x, 7),
    lambda a: np.diag(a).fill(0),
    lambda x, n: np.tile(x, -n),
)
