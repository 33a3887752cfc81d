import operator

import numpy as np
from agreement import assert_identical, like_python, whole
from array_cases import like_numpy, raising

import kdsl

test_sums = like_numpy(
    lambda a: a.sum(),
    lambda t: t.sum((0, -1), keepdims=True),
    lambda a: np.sum(a, 0, np.complex128),
    lambda a, mask: a.sum(1, where=mask, initial=2),
    lambda z: z.sum(),
    lambda n: np.sum([1, n]),
    lambda a: a.sum(()),
    lambda x, a: np.sum(a, 0, out=np.empty(len(x), complex)),
    lambda points: points.prod(1),
    lambda a: a.any(0),
    lambda t: np.all(t, (1, 2)),
    lambda a: np.count_nonzero(a),
    lambda a: np.count_nonzero(a, 1),
    lambda a: np.add.reduce(a),
    lambda points: np.subtract.reduce(points, 1),
    lambda a: np.logical_xor.reduce(a, None),
    lambda a, n: a.sum(n - 3),
    dtypes=["f2"],
)
test_extremes = like_numpy(
    lambda nans: nans.max(),
    lambda nans: nans.min(1),
    lambda t: t.max((0, 1), keepdims=True),
    lambda a, mask: a.max(initial=1, where=mask),
    lambda a: np.ptp(a, 0),
    *[lambda a: np.minmax(a, 1)] * hasattr(np, "minmax"),
    lambda nans: np.fmax.reduce(nans, 1),
    lambda z: z.max(),
    lambda a: a.argmax(),
    lambda nans: nans.argmin(),
    lambda nans: nans.argmax(1),
    lambda t: np.argmin(t, 1, keepdims=True),
    lambda a: a.argmax(keepdims=True),
    lambda x: x.argmin(0, keepdims=True),
    lambda z: z.argmax(),
    dtypes=["f4"],
    kinds="biufV",
)
test_statistics = like_numpy(
    lambda a: a.mean(),
    lambda t: t.mean((0, 2), keepdims=True),
    lambda a, mask: a.mean(0, where=mask),
    lambda a: a.var(1, ddof=1),
    lambda a: a.std(),
    lambda t: np.std(t, 0, keepdims=True),
    lambda z: z.var(),
    lambda x, y: np.mean([x, y], axis=0),
    lambda a: np.average(a),
    lambda a, bins: np.average(a, 1, bins + 1, returned=True),
    lambda x, bins: np.average(x, weights=bins + 1),
    lambda points: np.cov(points.T),
    lambda x, y: np.cov(x, y, bias=True),
    lambda x: np.cov(x),
    lambda points: np.corrcoef(points.T),
    lambda points: np.cov(points, rowvar=False),
    dtypes=["f4"],
)
test_skipping_nan = like_numpy(
    lambda nans: np.nansum(nans),
    lambda nans: np.nanprod(nans[:, :3], 1),
    lambda nans: np.nanmean(nans, 0),
    lambda nans: np.nanstd(nans, 1),
    lambda nans: np.nanvar(nans, ddof=1),
    lambda nans: np.nanmax(nans),
    lambda nans: np.nanmin(nans, 0),
    lambda nans: np.nanargmax(nans, 1),
    lambda nans: np.nanargmin(nans),
    lambda nans: np.nancumsum(nans, 1),
    kinds="biuf",
)
test_scans = like_numpy(
    lambda x: x.cumsum(),
    lambda a: np.cumsum(a),
    lambda t: t.cumsum(1),
    lambda a: np.cumulative_sum(a, axis=1, include_initial=True),
    lambda points: np.cumprod(points, -1),
    lambda z: z.cumsum(),
    lambda nans: np.maximum.accumulate(nans, 1),
    lambda x: np.cumsum(x, dtype=np.float32),
    lambda a: np.add.reduceat(a, [0, 3, 1], 1),
    lambda x: np.subtract.accumulate(x),
    dtypes=["i4"],
    kinds="biufV",
)
test_own_reductions = like_numpy(
    lambda a: kdsl.reduce(operator.add, a, 0),
    lambda a, mask: kdsl.reduce(max, a, 0, axis=0, where=mask),
    lambda t: kdsl.reduce(np.minimum, t, 3, axis=(0, 2)),
    lambda x, a: kdsl.reduce(lambda p, q: (min(p[0], q[0]), p[1] + q[1]), (a, x), (9, 0.0), axis=1),
    lambda x: kdsl.reduce(lambda p, q: p if p > q else q, (x, np.arange(len(x))), (0, -1)),
    lambda z: kdsl.compute((2, 3), lambda p, q: z * p + q),
    lambda z, n: kdsl.compute(n, lambda p: (p, z * 0.5)),
    lambda z: kdsl.compute((), lambda: z[()]),
    kinds="iuf",
)
test_errors = raising(
    lambda a: a[:0].max(),
    lambda a: a[:0].argmin(0),
    lambda a: a.sum(2),
    lambda a, n: a.sum(n),
    lambda a: a.sum((0, 0)),
    lambda u, a: np.sum(a, 0, out=u),
    lambda a, mask: a.max(where=mask),
    lambda x: np.nanargmax(x * np.nan),
    lambda x: np.average(x, weights=x * 0),
    lambda x: np.add.reduceat(x, [6]),
)


@like_python((whole(5000, dtype=np.int16),), (whole(4096, dtype=np.int16),))
def test_scans_and_masks_over_several_chunks(x):
    return x.cumsum(), np.maximum.accumulate(x), x[x > 0]


def test_reduce_and_compute_in_plain_python():
    a = kdsl.compute((2, 3), lambda i, j: np.int8(3 * i - j))
    assert_identical(a, np.array([[0, -1, -2], [3, 2, 1]], np.int8))
    totals = kdsl.reduce(lambda p, q: (max(p[0], q[0]), p[1] + q[1]), (a, a), (-9, 0.0), axis=0, where=a != 2)
    assert_identical(totals, (np.array([3, -1, 1], np.int8), np.array([3.0, -1, -1])))
    assert_identical(kdsl.reduce(operator.mul, a[:0], 1), np.int8(1))
