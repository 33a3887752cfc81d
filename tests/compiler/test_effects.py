"""What `lowered.effects()` foretells, against what CPython returns."""

import math

import numpy as np
import pytest

import kdsl

TABLE = np.zeros(5)


def slices(x, n):
    return x[1:-1], x[::-2, n:], x[-n : n + 1 : 3, None], x[0], x


def broadcasts(x, n):
    return x + x[:, :1], x[:1] * x.T[:1, :1], x.sum(axis=0, keepdims=True), x.T @ x, TABLE * n


def rearranged(x, n):
    return x.reshape(-1), x.T.reshape(1, -1), np.concatenate((x, x[n:])), np.cumsum(x, axis=1), np.stack((x, x))


def computed(x, n):
    scaled = np.zeros((abs(n) % 3, math.ceil(len(x) / 2), int(len(x) * 1.5), round(len(x) * 0.5)))
    return scaled, np.arange(n, x.size, 2), np.ones(max(n, x.size >> 1))


def branches(x, n):
    y = x[1:] if x[0, 0] > 0 else x[:-1] * 2
    if n > 1:
        return y, x.T
    return y, x


def loops(x, n):
    u, v = x + 1, x * 2
    for _ in range(n):
        u, v = v + u, u
    while u.sum() < 50:
        u = u * 2
    return u, v


@pytest.mark.parametrize("function", [slices, broadcasts, rearranged, computed, branches, loops])
def test_shapes_follow_from_those_of_the_arguments(function):
    effects = kdsl.kernel(function).lower(kdsl.spec(np.float32, 2), 0).effects()
    for shape in ((1, 1), (2, 7), (6, 1), (5, 4)):
        for n in (-3, 0, 2, 9):
            found = effects.result({"x": shape, "n": n})
            expected = function(np.ones(shape, np.float32), n)
            assert [(each.dtype, each.shape) for each in found] == [(each.dtype, each.shape) for each in expected]


def test_an_extent_that_depends_on_the_data_is_unknown():
    @kdsl.kernel
    def shrink(x, mask):
        rows, last = x[mask], x
        while last[0, 0] > 0:
            last = last[1:]
        return rows, rows + 1, last, x if mask[0] else x[:, 1:]

    effects = shrink.lower(kdsl.spec(float, 2), kdsl.spec(bool, 1)).effects()
    found = effects.result({"x": (4, 3), "mask": (4,)}, unknown=iter("abc").__next__)
    assert [each.shape for each in found] == [("a", 3), ("a", 3), ("b", 3), (4, "c")]


def test_writes_records_and_numbers():
    @kdsl.kernel
    def fill(pair, z, label: kdsl.Static[int]):
        pair[1][:] = pair[0]
        return {"z": z * TABLE[0], "total": pair[0].sum(), "label": label, "table": TABLE}

    effects = fill.lower((np.ones(2, np.int8), np.ones(2)), 1j, 4).effects()
    assert (effects.arguments, effects.written) == (("pair.0", "pair.1", "z.real", "z.imag"), {"pair.1"})
    result = effects.result({})
    assert result.pop("label") == 4 and effects.captured["TABLE"] is TABLE
    assert [(each.dtype, each.shape) for each in result.values()] == [(complex, ()), (int, ()), (float, (5,))]
