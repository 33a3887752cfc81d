"""Loops whose order matters, and which a grid runs all the same: scatters and running totals."""

import numpy as np
import pytest
from agreement import whole
from on_device import DEVICE_TARGETS, on_device, traffic_of

import kdsl
from kdsl.rewrites.gpu import scans


def picks(*shape, extent):
    return whole(*shape, dtype=int, low=-extent, high=extent)


def assign(a, indices, values):
    a[indices] = values


test_the_last_of_equal_indices_wins = on_device(
    (whole(50), picks(700, extent=50), np.arange(700.0)),
    (whole(5000), picks(700, extent=5000), np.arange(700.0)),
    (whole(50), picks(9, extent=50), np.arange(9.0)),
    (whole(50), picks(700, extent=51), np.arange(700.0)),
    (whole(20, 7) + 0j, picks(30, extent=20), np.arange(210).reshape(30, 7) * (1 + 2j)),
)(assign)


@on_device((whole(6, 3, 5), picks(9, 8, extent=6), picks(8, extent=5), np.arange(216.0).reshape(9, 8, 3)))
def test_a_scatter_along_two_axes(a, rows, columns, values):
    a[rows, :, columns] = values


def assign_in_a_loop(a, indices):
    for i in range(3, len(indices)):
        a[indices[i]] = i
        a[indices[i - 1] // 2] = -i


test_a_scatter_that_is_written_as_a_loop = on_device(
    (whole(50), picks(700, extent=50)), (whole(50), np.arange(700) * 7 % 90)
)(assign_in_a_loop)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (assign, (whole(50), picks(700, extent=50), np.arange(700.0))),
        (assign, (whole(50, 9), picks(700, extent=50), whole(700, 9))),
        (assign_in_a_loop, (whole(50), picks(700, extent=50))),
    ],
)
def test_a_long_scatter_takes_a_few_launches_of_many_threads(function, arguments):
    launches = traffic_of(function, *arguments).launches
    assert len(launches) < 9 and all(threads > 1 for _, _, threads, _ in launches)


def test_a_scatter_that_reads_what_it_writes_stays_in_order():
    def chase(a, indices):
        for i in range(len(indices)):
            a[indices[i]] = a[i % 50] + 1

    assert [launch[1:3] for launch in traffic_of(chase, whole(50), picks(700, extent=50)).launches] == [(1, 1)]


@on_device((whole(0),), (whole(1024),), (whole(1025),), (whole(9001),), (np.r_[whole(1500), np.nan, whole(99)],))
def test_running_totals(x):
    return np.cumsum(2 * x), np.maximum.accumulate(x + np.arange(len(x)) // 9)


@on_device((whole(3, 2, 1300),), (whole(2, 0, 1300),), (whole(2, 3, 50),), (whole(1, 1, 4100, dtype=np.int8),))
def test_running_totals_of_rows(x):
    return np.cumsum(x, axis=2)


@on_device((whole(2048, dtype=int),), (whole(7001, dtype=int),))
def test_a_running_total_of_integers(x):
    return np.cumsum(x)


@pytest.mark.parametrize(("axis", "shape", "blocks"), [(1, (17, 1100), 3), (1, (17, 1000), 1), (0, (1100, 17), 1)])
def test_a_long_row_gets_a_warp(axis, shape, blocks):
    (launch,) = traffic_of(lambda x: np.cumsum(x, axis), whole(*shape)).launches
    assert launch[1] == blocks


def cumsum(x):
    return np.cumsum(x)


def test_a_long_running_sum_takes_several_turns(monkeypatch):
    monkeypatch.setattr(scans, "_GROUP", 2)
    x = whole(140_001, dtype=np.float32)
    launches = traffic_of(kdsl.kernel(cumsum, target="sim", cache=False), x).launches
    assert [launch[1] for launch in launches] == [35, 1, 35]


@pytest.mark.parametrize("target", DEVICE_TARGETS)
def test_a_running_sum_of_positive_numbers_never_falls(target):
    rng = np.random.default_rng(0)
    x = (rng.random(40_000) * (rng.random(40_000) < 0.3)).astype(np.float32)
    sums = kdsl.kernel(cumsum, target=target)(x)
    assert (np.diff(sums) >= 0).all() and not np.diff(sums)[x[1:] == 0].any()
    np.testing.assert_allclose(sums, np.cumsum(x, dtype=float), rtol=1e-6)
    assert np.array_equal(kdsl.kernel(cumsum, target=target, strict=True)(x), np.cumsum(x))
