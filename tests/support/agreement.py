"""Runs a function in CPython and as a kernel, and compares all that a caller could see."""

import copy
import inspect
import os
import warnings

import numpy as np
import pytest

import kdsl

TARGETS = tuple(os.environ.get("KDSL_TEST_TARGETS", "cpu,sim").split(","))


def whole(*shape, dtype=np.float64, low=-8, high=9, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def assert_identical(got, want):
    assert type(got) is type(want)
    if isinstance(want, tuple | dict):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_identical(got[key], want[key])
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want


def assert_agrees(kernel, arguments):
    """`arguments` is a tuple, which is copied, or a function that makes one, where layouts or overlaps matter."""
    make = arguments if callable(arguments) else lambda: copy.deepcopy(arguments)
    ours, theirs = make(), make()
    try:
        with warnings.catch_warnings(action="ignore"):
            want = kernel.py_func(*theirs)
    except Exception as error:
        with pytest.raises(type(error)):
            kernel(*ours)
    else:
        assert_identical(kernel(*ours), want)
        assert_identical(ours, theirs)


def like_python(*cases, **options):
    """Makes a kernel's function a test: on every target, and for each case of arguments, it does as CPython does."""

    def make_test(function):
        @pytest.mark.parametrize("target", TARGETS)
        def test(target):
            kernel = kdsl.kernel(function, target=target, **options)
            for case in cases:
                assert_agrees(kernel, case)

        return test

    return make_test


def marked_line(function):
    """The number and the code of the line that ends in `# <-`."""
    lines, first = inspect.getsourcelines(function)
    return next((first + at, line.partition("#")[0].strip()) for at, line in enumerate(lines) if "# <-" in line)


def refused(saying, *arguments):
    """Makes a kernel's function a test: it is refused at its marked line, with a message that matches."""

    def make_test(function):
        def test():
            with pytest.raises(kdsl.CompileError, match=saying) as caught:
                kdsl.kernel(function)(*arguments)
            number, code = marked_line(function)
            assert f'"{function.__code__.co_filename}", line {number}\n    {code}' in str(caught.value)

        return test

    return make_test


def fast_ir(function, *arguments, level="scheduled", options=None, **where):
    """The text of the version that runs under the guard."""
    text = kdsl.kernel(function, **options or {}).lower(*arguments, **where).ir(level)
    return "".join(part for part in text.split("  func.func ") if ".in_range" in part.partition("(")[0])
