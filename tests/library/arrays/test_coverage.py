import runpy
from pathlib import Path

import numpy as np
import pytest
from agreement import like_python, refused, whole

import kdsl

X, A = whole(6), whole(4, 6)
HALF = np.float32(0.5)


def test_the_documented_table_is_current():
    script = runpy.run_path(Path(__file__).parents[3] / "scripts" / "list_array_functions.py")
    assert script["PAGE"].read_text() == script["current_page"](), "Run scripts/list_array_functions.py"


@pytest.mark.parametrize(
    ("saying", "function"),
    [
        ("`np.linalg.svd` is not supported", lambda a, n: np.linalg.svd(a)),
        ("`np.fft.fft` is not supported", lambda a, n: np.fft.fft(a)),
        ("`tobytes` is not supported", lambda a, n: a.tobytes()),
        ("`interp`.*period", lambda a, n: np.interp(a, a[0], a[1], period=2)),
        ("`order` of `add`", lambda a, n: np.add(a, a, order="F")),
        ("`pad`.*modes", lambda a, n: np.pad(a, 1, "mean")),
        ("`keepdims` of `sum` must be known.*Static", lambda a, n: a.sum(0, keepdims=n > 0)),
        ("`axis` of `stack` must be known.*Static", lambda a, n: np.stack([a, a], n)),
        ("`squeeze` needs `axis`", lambda a, n: a.squeeze()),
        ("run-time length.*writes to arrays", lambda a, n: np.array([np.add(a, 1, out=a) for _ in range(n)])),
        ("cannot be indexed with a 1-d float64", lambda a, n: a[a[0]]),
    ],
)
def test_refusals_name_their_cause(saying, function):
    with pytest.raises(kdsl.CompileError, match=saying):
        kdsl.kernel(function)(A, 1)


@pytest.mark.parametrize(("extent", "stride"), [(7, 8), (2, -8), (2, 4), (5, 1 << 62)])
def test_as_strided_stays_inside_its_array(extent, stride):
    with pytest.raises(ValueError, match="in a kernel"):
        kdsl.kernel(lambda x, n, step: np.lib.stride_tricks.as_strided(x, (n,), (step,)).sum())(X, extent, stride)


@like_python((X.astype(np.float32),))
def test_captured_numpy_scalars_are_numbers(x):
    return HALF if x[0] > 0 else x[1], np.finfo(x.dtype).eps


@like_python((whole(5, 37, dtype=np.float32), whole(37, dtype=np.uint8, low=0)))
def test_a_sample_under_the_optimiser(a, bins):
    return a[:, bins], a.argmax(1), np.sort(a), np.bincount(bins, a[0]), np.pad(a, 2, "reflect"), bins.sum(), a[a > 0]


@like_python((X,))
def test_silenced_warnings(x):
    total = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        for k in range(len(x)):
            if k == 4:
                break
            total += x[k]
        return total / (x - x)


@refused("`with` statement", X)
def test_warnings_cannot_become_errors(x):
    with np.errstate(divide="raise"):  # <-
        return 1 / x
