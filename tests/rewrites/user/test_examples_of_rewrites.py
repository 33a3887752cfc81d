"""The scripts in examples/rewrites show what they claim."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, whole

import kdsl


def main_of(name):
    return runpy.run_path(str(Path(__file__).parents[3] / "examples" / "rewrites" / f"{name}.py"))["main"]


def test_accuracy():
    errors = main_of("accuracy")()
    assert errors["as written"].max() > 0.5 and errors["with the rules"].max() < 1e-6


def test_fast_tanh(capsys):
    assert 1e-5 < main_of("fast_tanh")(size=999, repeats=1) < 1e-3
    assert "times as fast" in capsys.readouterr().out


def test_own_op(capsys):
    assert list(main_of("own_op")()) == [30, 255, 255]
    assert "pixel.saturating_add" in capsys.readouterr().out


@pytest.mark.parametrize("target", TARGETS)
def test_count_loads(target):
    out, counts = main_of("count_loads")(target)
    assert list(out) == list(range(1, 101)) and list(counts) == [100 * 100, 100 * 101 // 2]


@pytest.mark.parametrize("target", TARGETS)
def test_widen(target):
    results = main_of("widen")(target)
    assert type(results["widened"]) is np.float32 and results["widened"] == pytest.approx(results["exact"], rel=1e-5)
    assert results["float32"] != pytest.approx(results["exact"], rel=0.5)


def test_blas_takes_any_layout(capfd):
    main = main_of("blas")
    assert main() == 2
    kernel = kdsl.kernel(lambda a, b: (a @ b, (a * 2) @ b + 1), rewrites=[main.__globals__["blas"]])
    layouts = [
        lambda m, n: whole(m, n, dtype=np.float32),
        lambda m, n: whole(n + 3, m + 2, dtype=np.float32).T[1:-1, 3:],
        lambda m, n: whole(m, 2 * n, dtype=np.float32)[::-1, ::2],
        lambda m, n: np.broadcast_to(whole(n, dtype=np.float32), (m, n)),
    ]
    for left, right in zip(layouts, [*layouts[1:], layouts[0]], strict=True):
        for m, k, n in [(5, 7, 3), (1, 4, 1), (3, 0, 2)]:
            assert_agrees(kernel, lambda: (left(m, k), right(k, n)))  # noqa: B023
    assert_agrees(kernel, (whole(2, 3, dtype=np.float32), whole(4, 2, dtype=np.float32)))
    assert "illegal" not in "".join(capfd.readouterr())  # as BLAS says of an argument
