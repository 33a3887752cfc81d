import numpy as np
from array_cases import like_numpy, raising

test_differences = like_numpy(
    lambda x: np.diff(x),
    lambda a: np.diff(a, 2, 0),
    lambda x, n: np.diff(x, n + 1),
    lambda a: np.diff(a, prepend=0),
    lambda a: np.gradient(a),
    lambda x: np.gradient(x, 0.5, edge_order=2),
    lambda points: np.gradient(points, [0, 1, 3], axis=1),
    lambda a: np.trapezoid(a, dx=0.5),
    lambda x, y: np.trapezoid(x, y),
    lambda x, nans, bins: np.interp(nans.real, np.r_[-4, np.cumsum(bins) - 3.0], np.r_[1, x]),
    lambda x, nans: np.interp(nans.real, np.linspace(-3, 3, len(x) + 1), np.r_[1, x], right=9),
    lambda n: np.interp(1.5, [1, 2], [3, n], left=0),
)
test_sorting = like_numpy(
    lambda nans: np.sort(nans),
    lambda t: np.sort(t, 0),
    lambda a: np.argsort(a, None, kind="stable"),
    lambda nans: np.unique(nans),
    lambda a: np.unique(a, True, True, True),
    lambda u, a: np.isin(a, u),
    lambda x, n: np.partition(x, n)[n],
    lambda x, n: x[np.argpartition(x, -n)[-n]],
    lambda x, nans: np.searchsorted(np.sort(x), nans),
    lambda z: np.searchsorted([1, 2, 2], z, "right"),
    lambda a: np.digitize(a, [0, 1, 3]),
    lambda x: np.digitize(x, [3, 1], True),
    kinds="biuf",
)
test_sets = like_numpy(
    lambda x, y: np.lexsort((x, y)),
    lambda x, u: np.union1d(x, u),
    lambda x: np.intersect1d(x, [1, 2]),
    lambda x, u: np.setdiff1d(x, u),
    kinds="biuf",
)
test_quantiles = like_numpy(
    lambda x: np.median(x),
    lambda nans: np.median(nans, 1),
    lambda nans: np.nanmedian(nans, 0, keepdims=True),
    lambda a: np.percentile(a, 30),
    lambda nans: np.quantile(nans, [0.1, 1.0], 1),
    lambda nans: np.nanpercentile(np.append(nans, 1), np.arange(3) * 45),
    lambda t: np.nanquantile(t, 0.5, (0, 2)),
    kinds="iuf",
)
test_histograms = like_numpy(
    lambda bins: np.bincount(bins),
    lambda x, bins: np.bincount(bins, x, 12).astype(float),
    lambda a: np.histogram(a),
    lambda nans, n: np.histogram(nans, n, (-1, 2)),
    lambda x, y: np.histogram(x, [-1, 0, 2.5], weights=y),
    lambda a: np.histogram(a, 3, density=True),
    lambda x, y, n: np.histogram2d(x, y, (3, n)),
    kinds="iuf",
)
test_errors = raising(
    lambda j: np.bincount(j),
    lambda nans: np.histogram(nans),
    lambda x, n: np.histogram(x, n - 2),
    lambda x, y: np.histogram(x, y),
    lambda x, y, u: np.interp(x, y, u),
    lambda x, n: np.quantile(x, n * 1.0),
    lambda x: np.gradient(x[:1]),
    lambda x, y: np.digitize(x, y),
    lambda x: np.partition(x, 6),
)
