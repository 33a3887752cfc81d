import numpy as np
import pytest

import kdsl
from kdsl.analysis.brevity import brief_extent
from kdsl.dialects.functions import kernel_of
from kdsl.interface.program import NEVER_BRIEF
from kdsl.interface.signature import MAX_EXTENT


def straight(x, n):
    x[0] = n


def one_pass(x, n):
    for i in range(len(x)):
        x[i] += n


def expression(x, n):
    return x[1:] + x[:-1] * n


def three_deep(x, n):
    for i in range(len(x)):
        for j in range(i):
            for k in range(len(x)):
                x[i] += x[j] * x[k]


def counted_by_an_argument(x, n):
    for _ in range(n):
        x[0] *= x[1]


def counted_by_data(x, n):
    for _ in range(int(x[2])):
        x[0] *= x[1]


def long_constant(x, n):
    for _ in range(10**7):
        x[0] *= x[1]


def new_array(x, n):
    return np.ones(n)


def waits(x, n):
    while x[0] < n:
        x[0] *= x[1]


def prints(x, n):
    print(n)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (straight, MAX_EXTENT),
        (one_pass, 1024),
        (expression, 1024),
        (three_deep, 16),
        *((each, NEVER_BRIEF) for each in (counted_by_an_argument, counted_by_data, long_constant, new_array)),
        *((each, NEVER_BRIEF) for each in (waits, prints)),
    ],
)
def test_only_work_that_the_extents_bound_is_brief(function, expected):
    assert brief_extent(kernel_of(kdsl.kernel(function).lower(np.ones(3), 2).module("loops"))) == expected
