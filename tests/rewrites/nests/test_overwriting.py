import re

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole

import kdsl


def normalise(x):
    e = np.floor(np.exp(x % 5))
    return e / e.max()


def read_later(x):
    e = np.floor(np.exp(x % 5))
    return e / e.max(), e


def read_elsewhere(x):
    e = np.floor(np.exp(x % 5))
    return (e + e[::-1]) / e.max()


def read_across(x):
    e = np.floor(np.exp(x % 5))
    return (e + e[0]) / e.max()


def in_a_loop(x):
    e, total = np.floor(np.exp(x % 5)), 0.0
    for k in range(int(x[0, 0]) % 2 + 2):
        scaled = np.floor(np.exp((e + k) % 5))
        total += (scaled - scaled.max()).min()
    return total


@pytest.mark.parametrize(
    ("function", "arrays"), [(normalise, 1), (read_later, 2), (read_elsewhere, 2), (read_across, 2), (in_a_loop, 2)]
)
def test_a_result_takes_the_place_of_a_temporary_only_if_that_is_done_with(function, arrays):
    x = whole(37, 41)
    assert_agrees(kdsl.kernel(function), (x,))
    assert len(re.findall(r"kd.alloc .*f64, 2", fast_ir(function, x))) == arrays
