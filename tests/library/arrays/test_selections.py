import numpy as np
import pytest
from agreement import TARGETS, like_python, refused, whole
from array_cases import like_numpy

import kdsl

PAIRS = [(whole(5, 37), whole(5, 37, seed=1)), (whole(2, 3, low=-8, high=0), whole(2, 3)), (whole(0, 3), whole(0, 3))]

test_arithmetic_and_reductions = like_numpy(
    lambda a, mask: a[mask].sum(),
    lambda a, b, mask: np.mean(a[mask] * b[mask] + 1),
    lambda a, b: (a[a > 0] - b[a > 0]).std(),
    lambda a, mask: (len(a[mask]), a[mask].astype(np.int8).max(initial=-9), np.count_nonzero(a[mask])),
    lambda a, mask: a[mask].sum(keepdims=True),
    lambda a, mask: divmod(a[mask], 3),
    lambda a, mask: np.where(a[mask] > 1, a[mask], 0)[::-1],
    lambda a, mask: a[mask] + np.arange(mask.sum()),
    lambda a, mask: a[mask][a[mask] > 0].sum(),
    kinds="iuf",
)


def update(a, b):
    m = a > 0
    a[m] = a[m] ** 2 + b[m]
    b[b < 0] *= a[b < 0]
    b[m] += 1
    return a[m].sum()


test_updates = like_python(*PAIRS)(update)


def test_updates_and_sums_move_no_elements_together():
    assert "scf.while" not in kdsl.kernel(update).lower(*PAIRS[0]).ir("traced")


@like_python(*PAIRS, optimise=False)
def test_later_writes_are_seen_only_where_numpy_sees_them(a, b):
    m = a > 0
    kept = same = a[m]
    double = kept * 2
    a[...] = b
    same += 1
    total = kept.sum()
    m[...] = m[::-1]
    b[m] = kept
    kept[:1] = 100
    return total, double, kept.sum(), (kept + a[m]).sum()


@like_python(*PAIRS, optimise=False)
def test_a_write_in_a_loop_reaches_the_next_iteration(a, b):
    kept, total = a[a > 0], np.float64(0)
    for _ in range(len(b)):
        total += kept.sum() + len(kept)
        kept[:2] += 1
    return total, kept.sum() if total > 0 else total


@like_python(
    (np.array([1.0, -2, 3, -4]), np.array([-1.0, 2, 3, -4])),
    (np.array([1.0, 2, 3]), np.array([1.0, 2, -3])),
    optimise=False,
)
def test_masks_that_only_look_alike(x, y):
    first = x[x > 0]
    x[:] = y
    y[y < 0] = x[y > 0]
    return first * x[x > 0]


@like_python((np.array([2, -1, 3]), 0), (np.array([2, -1, 3]), -2), optimise=False)
def test_elements_that_are_not_selected_raise_nothing(x, least):
    return (2 ** x[x > least]).sum()


@like_python((np.array([1, 2], np.uint8), 300), (np.array([1, 2], np.uint8), 3))
def test_an_empty_selection_still_checks_its_operand(x, n):
    return (x[x > 5] + n).sum()


@pytest.mark.parametrize("target", TARGETS)
def test_in_a_parallel_loop(target):
    @kdsl.kernel(target=target)
    def positive_sums(a, out):
        for i in kdsl.parallel(len(a)):
            out[i] = a[i][a[i] > 0].sum()

    a, out = PAIRS[0][0], np.empty(5)
    positive_sums(a, out)
    assert out.tolist() == np.maximum(a, 0).sum(1).tolist()


@refused("Cannot cast `add`", np.arange(3))
def test_an_update_keeps_the_casting_rule(x):
    x[x > 0] += 0.5  # <-


@like_python(*[(whole(3, 4), np.zeros(shape, bool)) for shape in [(0, 4), (3, 0), (0, 5)]])
def test_an_empty_axis_of_a_mask_fits_any(a, mask):
    a[mask] += 1
    a[mask] = 2
    return a[mask].sum(), a[:, mask.any(axis=0)]
