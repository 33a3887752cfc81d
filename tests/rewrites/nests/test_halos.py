"""Chains of stencils, whose temporaries shrink to a tile of rows and those around it."""

import re

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole

import kdsl


def cross(u):
    return u[:-2, 1:-1] + 2 * u[2:, 1:-1] + u[1:-1, :-2] - u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def thrice(u):
    return cross(cross(cross(u)))


def two_ways(u):
    first = cross(u)
    return cross(cross(first)) + first[1:-3, 2:-2] * first[4:, 4:]


def changed_meanwhile(u):
    first = cross(u)
    u[0] = 7
    return cross(first)


def written_back(u):
    u[2:-2, 2:-2] = cross(cross(u))


def also_returned(u):
    first = cross(u)
    return cross(first), first


@pytest.mark.parametrize("function", [thrice, two_ways, changed_meanwhile, written_back, also_returned])
def test_chains_of_stencils(function):
    kernel = kdsl.kernel(function)
    for shape in ((7, 7), (9, 40), (131, 23), (700, 17)):
        assert_agrees(kernel, (whole(*shape),))
    assert_agrees(kernel, (np.asfortranarray(whole(40, 131)),))


def test_the_temporaries_belong_to_the_tasks():
    text = fast_ir(thrice, kdsl.spec(float, 2))
    assert text.count("launch.tasks") == 1
    assert len(re.findall("kd.alloc", text.partition("launch.tasks")[0])) == 1
