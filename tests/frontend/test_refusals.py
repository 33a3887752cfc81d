"""What kdsl cannot compile faithfully is refused at the user's line, with a way out."""

import random
import time

import numpy as np
import pytest
from agreement import marked_line, refused, whole

import kdsl

X = whole(5)
LOG = []


@refused("not known to be pure", X)
def test_numpy_random(x):
    x[0] = np.random.rand()  # <-


@refused("not known to be pure", X)
def test_standard_random(x):
    x[0] = random.uniform(0, 1)  # <-


@refused("`time`.*outside the kernel", X)
def test_clock(x):
    x[0] = time.time()  # <-


@refused("did not just make", X)
def test_changing_a_global_list(x):
    LOG.append(1)  # <-


@refused("run-time control", X)
def test_appending_in_a_loop(x):
    kept = []
    for v in x:
        kept.append(v)  # <-


@refused("Take one of its elements", X)
def test_array_for_a_number(x):
    return float(x)  # <-


@refused("cannot be indexed with a 1-d float64 array", X)
def test_array_of_floats_as_index(x):
    return x[x]  # <-


@refused("`np.linalg.eigh` is not supported", X)
def test_other_numpy_functions(x):
    return np.linalg.eigh(x)  # <-


@refused("`try`", X)
def test_try(x):
    try:  # <-
        x[9] = 1
    except IndexError:
        pass


@refused("`global`", X)
def test_global(x):
    global X  # <-
    X = x


@refused("None on one path and a run-time float64 on another", X)
def test_none_meets_a_number(x):
    best = None
    for v in x:
        best = v
    return best  # <-


@refused("float64 array on one path and a 1-d int8 array", X, whole(5, dtype=np.int8))
def test_two_kinds_of_array_meet(x, y):
    z = x if x[0] > 0 else y  # <-
    return z[0]


@refused(r"`int\(...\)`.*`np.uint8\(...\)`", whole(5, dtype=np.uint8))
def test_a_counter_that_would_narrow(x):
    total = 0
    for v in x:
        total = total + v  # <-
    return total


@refused("Use `int", X)
def test_float_index(x):
    return x[len(x) / 2]  # <-


@refused("only once", X)
def test_iterator_used_twice(x):
    pairs = enumerate(x)
    for _ in pairs:
        pass
    for _ in pairs:  # <-
        pass


@refused("NameError.*missing", X)
def test_unknown_name(x):
    return missing  # noqa: F821  # <-


@refused(r"kdsl.parallel\(\(h, w\)\)", whole(2, 3))
def test_extents_without_a_tuple(x):
    h, w = x.shape
    for i, j in kdsl.parallel(h, w):  # <-
        x[i, j] = 0


@refused("Set a flag", X)
def test_break_in_a_parallel_loop(x):
    for i in kdsl.parallel(len(x)):
        for _ in range(3):
            break
        if x[i]:
            break  # <-


@refused("private", X)
def test_parallel_counter_after_its_loop(x):
    for i in kdsl.parallel(len(x)):
        x[i] = 0
    return i  # <-


@refused("unrolls more than", X)
def test_unrolling_has_a_limit(x):
    return tuple([x[0] for _ in range(10**9)])  # <-


@refused("`is` cannot compare", 1.0)
def test_identity_of_merged_records(x):
    p = (x, 1)
    return (p if x > 0 else (x, 2)) is p  # <-


class Noisy:
    def __repr__(self):
        LOG.append("repr")
        return "noisy"


NOISY = Noisy()


@pytest.mark.parametrize("use", [lambda: print(NOISY), lambda: str((NOISY,)), lambda: f"{NOISY}", lambda: 1 in [NOISY]])
def test_no_method_of_the_users_runs_at_compile_time(use):
    with pytest.raises(kdsl.CompileError, match=r"Noisy\.__repr__"):
        kdsl.kernel(use)()
    assert not LOG


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@refused("run-time depth", 5)
def test_recursion_to_a_run_time_depth(n):
    return factorial(n)  # <-


def test_the_error_leads_through_the_helpers_to_a_caret():
    def inner(v):
        return 1 + open(v)  # <-

    def outer(x):
        return inner(x[0])  # <-

    with pytest.raises(kdsl.CompileError) as caught:
        kdsl.kernel(outer)(X)
    assert [entry.name for entry in caught.traceback] == [test_the_error_leads_through_the_helpers_to_a_caret.__name__]
    assert [position.line for position in caught.value.positions] == [marked_line(f)[0] for f in (outer, inner)]
    assert str(caught.value).endswith("    return 1 + open(v)  # <-\n               ^")
