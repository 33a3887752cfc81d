"""Tables of short array expressions. Each is a function whose parameters' names say which samples it takes."""

import inspect
import os
import warnings

import ml_dtypes
import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, whole

import kdsl

DTYPES = [*map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()), np.dtype(ml_dtypes.bfloat16)]
ULPS = 16

# The extents of `t`, and how the elements lie in memory.
USUAL = [((2, 4, 6), "C"), ((3, 5, 37), "C")]
EMPTY = [((2, 0, 3), "C"), ((2, 3, 0), "C")]
UNUSUAL = [((2, 4, 6), "F"), ((3, 5, 37), "strided"), ((1, 1, 1), "C"), ((2, 3, 1), "C"), ((2, 1, 3), "F")]
UNUSUAL += [((0, 0, 0), "C"), ((2, 2, 300), "C")]


def samples(dtype, extents, layout):
    depth, rows, columns = extents

    def laid_out(array):
        if layout != "strided":
            return array.copy(layout)
        return np.repeat(np.flip(array), 2, -1)[..., ::2][(slice(None, None, -1),) * array.ndim]

    def numbers(*shape, seed=0):
        real, imag = (whole(*shape, seed=seed + k, low=0 if dtype.kind in "bu" else -4, high=5) for k in (0, 9))
        return laid_out(
            (real % 2 if dtype.kind == "b" else real + 1j * imag if dtype.kind == "c" else real).astype(dtype)
        )

    with_nan = numbers(rows, columns, seed=2)
    if dtype.kind not in "biu":
        with_nan[1::2, 1::4] = np.nan
    positive = whole(columns, columns, low=-1, high=2)
    return {
        "z": np.array(3, dtype),
        "x": numbers(columns),
        "y": numbers(columns, seed=1),
        "u": numbers(rows, seed=3),
        "a": numbers(rows, columns),
        "b": numbers(rows, columns, seed=1),
        "nans": with_nan,
        "s": numbers(columns, columns),
        "definite": laid_out((positive @ positive.T + 2 * columns * np.eye(columns)).astype(dtype)),
        "t": numbers(depth, rows, columns),
        "points": numbers(rows, 3),
        "i": whole(5 * (rows * columns > 0), dtype=np.int32, low=-rows, high=max(rows, 1)),  # rows, some twice
        "j": whole(5 * (rows * columns > 0), dtype=np.int64, low=-columns, high=max(columns, 1), seed=1),
        "bins": whole(columns, dtype=np.uint8, low=0),
        "mask": laid_out(whole(rows, columns, seed=4) > 0),
        "n": 2,
    }


def _names(case):
    return tuple(inspect.signature(case).parameters)


def _source(case):
    return inspect.getsource(case).strip()


def assert_all_agree(cases, dtype, target="cpu", shapes=USUAL, **options):
    """In one kernel, which is quicker to compile than many. For a shape on which one raises, only that is compared."""
    pairs = tuple((case, _names(case)) for case in cases)
    used = sorted({name for _, names in pairs for name in names})

    def together(given):
        return tuple([case(*[given[name] for name in names]) for case, names in pairs])

    def arguments(shape):
        every = samples(np.dtype(dtype), *shape)
        return ({name: every[name] for name in used},)

    kernel = kdsl.kernel(together, target=target, **options)
    try:
        for shape in shapes:
            assert_agrees(kernel, lambda: arguments(shape), ULPS)  # noqa: B023
    except (Exception, pytest.fail.Exception) as error:
        for case in cases if len(cases) > 1 else ():
            assert_all_agree([case], dtype, target, shapes, **options)
        error.add_note(f"With {dtype} and {shape}, in:\n" + "\n".join(map(_source, cases)))
        raise


def is_defined(case, dtype, shape=USUAL[0]):
    every = samples(np.dtype(dtype), *shape)
    try:
        with warnings.catch_warnings(action="ignore"):
            case(*[every[name] for name in _names(case)])
    except Exception:
        return False
    return True


def like_numpy(*cases, dtypes=("f8",), kinds="biufcV"):
    """A test that all cases agree with NumPy, also on empty arrays. It leaves out the CPU's optimiser and `sim`.

    With KDSL_TEST_DTYPES=all, each case runs by itself, with both, for many shapes and every dtype of those `kinds`.
    """
    exhaustive = os.environ.get("KDSL_TEST_DTYPES") == "all"
    dtypes = [dtype for dtype in DTYPES if dtype.kind in kinds] if exhaustive else dtypes
    targets = [target for target in TARGETS if target != "sim" or exhaustive]

    @pytest.mark.parametrize("target", targets)
    @pytest.mark.parametrize("dtype", dtypes, ids=str)
    def test(dtype, target):
        if exhaustive:
            for case in cases:
                if is_defined(case, dtype):
                    assert_all_agree([case], dtype, target, USUAL + EMPTY + UNUSUAL)
        else:
            assert all(is_defined(case, dtype, shape) for case in cases for shape in USUAL)
            assert_all_agree(cases, dtype, target, USUAL + EMPTY, optimise=target != "cpu")

    test.cases, test.kinds = cases, kinds
    return test


def raising(*cases):
    """A test that each case raises what it does in NumPy."""
    pairs = tuple((case, _names(case)) for case in cases)

    def chosen(which, given):
        for position, (case, names) in enumerate(pairs):
            if which == position:
                case(*[given[name] for name in names])

    def test():
        kernel, dtype = kdsl.kernel(chosen, optimise=False), np.dtype(float)
        for position, case in enumerate(cases):
            assert not is_defined(case, dtype), _source(case)
            try:
                assert_agrees(kernel, (position, samples(dtype, *USUAL[0])))
            except (Exception, pytest.fail.Exception) as error:
                error.add_note(_source(case))
                raise

    test.cases, test.kinds = cases, "f"
    return test
