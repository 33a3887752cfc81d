"""An export computes what Python does, through its C function, on this CPU and on AArch64."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from agreement import assert_agrees, marked_line, whole
from exported import Exported
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

import kdsl


def shift(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = x[i, j] * 2 + 1  # <-
    return out, x[::-1, 1:], x


def test_every_layout_and_overlap(tmp_path):
    kernel = Exported(shift, tmp_path, lowered_for=[kdsl.spec(np.float64, 2)] * 2)
    for views in [
        lambda a, b: (a, b),
        lambda a, b: (a.T, b.T),
        lambda a, b: (a[::-1, ::-2], b[:, ::2]),
        lambda a, b: (a, a),
        lambda a, b: (a[:, :-1], a[:, 1:]),
        lambda a, b: (a[::-1], a),
        lambda a, b: (np.broadcast_to(a[0], a.shape), b),
        lambda a, b: (a, as_strided(b, b.shape, (8, 8))),
        lambda a, b: (a[:0], b[:0]),
    ]:
        assert_agrees(kernel, lambda views=views: views(whole(9, 21), whole(9, 21, seed=1)))
    with pytest.raises(IndexError) as caught:
        kernel(whole(2, 3), whole(3, 3))
    place = f"{__file__}:{marked_line(shift)[0]}:"
    assert str(caught.value).startswith(f"index 2 is out of bounds for axis 0 with size 2\n  at {place}")


class Point(NamedTuple):
    x: float
    y: np.float32


@dataclass
class Settings:
    origin: Point
    weights: np.ndarray
    mode: str


TABLE = np.arange(12.0).reshape(3, 4).T[::-1]


def mixed(settings, z, big, half, brain, flag, small, cell, n: kdsl.Static[int]):
    made = settings.weights * z
    numbers = big + np.uint64(1), half + half, brain * brain, not flag, -small, z * settings.origin.y, cell[()] + n
    return {"made": made, "tail": made[1:], "numbers": numbers, "row": TABLE[small] * settings.origin.x, "n": (n, None)}


@pytest.mark.parametrize("arch", ["x86-64-v2", "aarch64"])
def test_records_constants_captured_arrays_and_all_kinds_of_scalars(arch, tmp_path):
    settings = Settings(Point(0.5, np.float32(2)), whole(5, dtype=np.complex64), "same")
    numbers = 1 - 2j, np.uint64(2**63 + 5), np.float16(0.1), bfloat16(1.5), True, np.int8(-3), np.array(4)
    got = Exported(mixed, tmp_path, arch)(settings, *numbers, 7)
    want = mixed(settings, *numbers, 7)
    np.testing.assert_equal(got, want)
    assert list(map(type, got["numbers"])) == list(map(type, want["numbers"]))


def functions(x):
    return np.exp(x) + np.sin(x * 9), np.log(abs(x) + 1) * np.tanh(x), np.floor(x * 4).astype(np.int32) // 3


def reductions(x, pixels):
    counts = np.zeros(16, np.int64)
    for i in kdsl.parallel(len(pixels)):
        counts[pixels[i] >> 4] += 1
    return x.sum(), x.max(axis=0), counts


def escape(c, out):
    for i in kdsl.parallel(len(c)):
        z, steps = 0.0, 0
        while steps < 40 and z < 4:
            z, steps = z * z + c[i], steps + 1
        if steps % 3:
            out[i] = steps + int(math.sqrt(z * z))


def product(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("function", "arguments", "ulps"),
    [
        (functions, (np.linspace(-3, 3, 1003, dtype=np.float32),), 4),
        (reductions, (whole(301, 203, dtype=np.float32), whole(50_001, dtype=np.uint8, low=0, high=256)), 0),
        (escape, (np.linspace(0.3, 1, 5003), np.zeros(5003, np.int16)), 0),
        (product, (whole(70, 45, dtype=np.float32), whole(45, 83, dtype=np.float32)), 0),
    ],
    ids=["functions", "reductions", "masks", "product"],
)
def test_neon_and_threads_on_aarch64(function, arguments, ulps, tmp_path):
    assert_agrees(Exported(function, tmp_path, "aarch64"), arguments, ulps)


def show(reals, integers):
    for x in reals:
        single, half, z = np.float32(x), np.float16(x), complex(x, -x)
        print(x, single, half, bfloat16(x), z, np.complex64(z), (single, np.complex64(z), x > 0), complex(0, x))
        print(f"{single} {x:.3f} {x:+12.4e} {x:é^14,.1f} {x:015_.2f} {x:.3} {x:#.1} {x:z.0%} {x:G} {half!s:>9.4}|")
    for n in integers:
        print(
            f"{n} {int(n):,} {n:#012_x} {n:<6}| {n: b} {n:09,d} {n:.1f} {n > 0} {n > 0:3} {n!r}", np.uint64(n), sep="%{"
        )


def test_print_writes_what_python_writes(tmp_path, capsys):
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.1, 100.0, 999.5, 1e3, 1e-4, 1e6, 1e16, 5e-324, 1.7e308, -1e-9]
    reals = np.array([*special, *2.0 ** np.arange(-60, 60), *rng.normal(size=300) * 10.0 ** rng.integers(-9, 20, 300)])
    integers = np.array([0, 7, -1234, 1234567, 2**63 - 1, -(2**63)])
    with np.errstate(all="ignore"):
        show(reals, integers)
    want = capsys.readouterr().out
    Exported(show, tmp_path)(reals, integers)
    assert capsys.readouterr().out.splitlines() == want.splitlines()
