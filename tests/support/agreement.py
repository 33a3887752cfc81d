"""Runs a function in CPython and as a kernel, and compares all that a caller could see."""

import copy
import inspect
import itertools
import os
import warnings

import ml_dtypes
import numpy as np
import pytest

import kdsl

TARGETS = tuple(os.environ.get("KDSL_TEST_TARGETS", "cpu,sim").split(","))


def whole(*shape, dtype=np.float64, low=-8, high=9, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def assert_identical(got, want, ulps=0):
    """With `ulps`, floats may differ by that many steps of the largest finite element, or of 1."""
    assert type(got) is type(want)
    if isinstance(want, tuple | dict):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_identical(got[key], want[key], ulps)
    elif not isinstance(want, np.ndarray | np.generic | float | complex):
        assert got == want
    elif ulps and np.result_type(want).kind not in "biu":
        assert np.result_type(got) == np.result_type(want)
        step = float(ml_dtypes.finfo(np.result_type(want)).eps)
        got, want = np.asarray(got).astype(complex), np.asarray(want).astype(complex)
        size = np.max(abs(want), initial=1, where=np.isfinite(want))
        np.testing.assert_allclose(got, want, rtol=0, atol=ulps * step * size, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def _arrays(value):
    if isinstance(value, tuple | dict):
        return [array for item in (value.values() if isinstance(value, dict) else value) for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _aliasing(results, arguments):
    """The pairs of a result and an argument that share memory."""
    pairs = itertools.product(enumerate(_arrays(results)), enumerate(_arrays(arguments)))
    return [(i, j) for (i, result), (j, argument) in pairs if np.shares_memory(result, argument)]


def assert_agrees(kernel, arguments, ulps=0):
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
        got = kernel(*ours)
        assert_identical(got, want, ulps)
        assert_identical(ours, theirs, ulps)
        assert _aliasing(got, ours) == _aliasing(want, theirs)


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
