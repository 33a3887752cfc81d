import functools
import math

import numpy as np
from agreement import like_python, whole
from array_cases import like_numpy, raising


def into(function, *args, like, **options):
    out = np.ones_like(like)
    return function(*args, out=out, **options), out


test_ufuncs = like_numpy(
    lambda x, u, a: a * x + u[:, None],
    lambda z: z / z,
    lambda z, x: z + x,
    lambda x: np.add(x, [1]),
    lambda x, y: np.add(x, y, dtype=np.float64),
    lambda z, x, a: into(np.add, x, z, like=a),
    lambda a, b, mask: into(np.multiply, a, b, like=a, where=mask),
    lambda u, a: np.add.outer(u, a),
    lambda z, x: np.multiply.outer(z, x),
    lambda x: divmod(x, 3),
    lambda x: np.modf(x),
    lambda x: np.frexp(x),
    lambda x: x**2,
    lambda x: abs(x) ** 0.5,
    lambda x: 2.0**x,
    lambda x: x / 2,
    lambda x: x // 2,
    lambda x: np.logical_not(x),
    lambda x, y: (x > 0) & (y <= 1),
    lambda x, nans: np.maximum(nans, x),
    lambda x: np.exp(x),
    lambda x: np.sign(x),
    lambda x, a: np.arctan2(a, x),
    dtypes=["f4"],
    kinds="biufV",
)
test_other_functions = like_numpy(
    lambda x, a: np.clip(a, 0, x),
    lambda a: a.clip(max=1),
    lambda x: np.clip(x, 0, 1, np.empty_like(x)),
    lambda z: z[()] - (1, 2),
    lambda a: into(np.clip, a, 0, 2, like=a),
    lambda x: np.round(x / 3, 1),
    lambda x: (x / 3).round(),
    lambda nans: np.nan_to_num(nans),
    lambda a, b: np.isclose(a, b),
    lambda x: np.sinc(x),
    lambda a, b: np.allclose(a, b),
    lambda nans: np.array_equal(nans, nans, True),
    lambda x, u: np.array_equal(x, u),
    lambda x, a: np.array_equal(x, a),
    lambda x, u: np.polyval(u, x),
    lambda z: np.polyval([1, 2], z),
    lambda x: np.float32(x),
    lambda x: np.isneginf(x),
    kinds="biuf",
)
test_types = like_numpy(
    lambda a: a.astype(np.complex64),
    lambda a: a.astype(bool),
    lambda a: a.astype(complex, "F", "safe"),
    lambda a: a.astype(a.dtype, copy=False),
    lambda x: np.astype(x, "i2"),
    lambda z: z.astype(int),
    lambda a: a.conj(),
    lambda a: np.real(a),
    lambda x: np.imag(x) + 1,
    lambda x: np.angle(x),
    lambda x: abs(x),
    lambda a: a.view(),
    lambda a: a.copy().view(np.uint8),
    lambda z, a, n: (
        a.nbytes,
        a.size,
        a.itemsize,
        np.ndim(a),
        np.shape(z),
        np.size(a, 1),
        np.iscomplexobj(a),
        np.isscalar(z),
        np.isscalar(n),
    ),
    lambda a: np.zeros(2, np.result_type(a, 1.0, np.int8)),
    dtypes=["f4", "c8"],
)
test_memory_as_other_types = like_numpy(
    lambda a: a.astype(np.float32).view(np.int32),
    lambda a: a.copy().astype(complex).view(float),
    lambda x: np.repeat(x.astype(float), 2).view(complex),
    lambda a: a.view(f"u{a.itemsize}"),
    kinds="biufV",
)
test_builtins = like_numpy(
    lambda x: sum(x) + x,
    lambda points: sum(points.T),
    lambda u, points: sum(column * u for column in points.T),
    lambda a: sum(a[k] * k for k in range(2)),
    lambda x, y: sum([x, y]),
    lambda x: max(x),
    lambda a: min(row.sum() for row in a),
    lambda x: any(x > 3),
    lambda x: all(x),
    lambda x, a: sum(a, x),
    lambda t: math.prod(t.shape),
    lambda x, y: math.prod([x, y]),
    lambda a: functools.reduce(np.maximum, a),
    lambda a: float(sum(a.flat)),
    lambda a: max(a, key=np.sum),
    lambda z, a: z in a,
    lambda x: pow(x, 2),
    lambda a: float(sum(value * p - q for (p, q), value in np.ndenumerate(a))),
    lambda z: float(z),
    kinds="f",
)
test_errors = raising(
    lambda u, a: a + u,
    lambda x, a, b: into(np.add, a, b, like=x),
    lambda x, y, u: into(np.add, x, y, like=u),
    lambda x: bool(x),
    lambda bins: bins + 300,
    lambda j, n: j**-n,
    lambda a: a.T.view(np.uint8),
    lambda x, u, mask: np.where(mask, x, u),
)


@like_python((whole(4, 5, dtype=complex),))
def test_parts_of_complex_numbers_are_views(c):
    c.imag = c.real[::-1]
    c.real[1:] *= 2
    np.negative(c.imag, c.imag)
    return c.imag.T
