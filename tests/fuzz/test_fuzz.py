"""A short, seeded run of the differential fuzzer. `run.py` beside this file makes long ones."""

import pytest
from fuzzing.campaign import Tally, distinct_cases
from fuzzing.oracle import WITHOUT_GPU, check
from fuzzing.reproduction import script_of
from fuzzing.worker import Worker

_COMPILED, _COMPILED_ARRAYS, _COMPILED_NESTS = 18, 5, 8


@pytest.fixture
def worker():
    with Worker() as worker:
        yield worker


def require_no_failures(tally):
    if tally.failures:
        pytest.fail(f"{tally}\n\n{script_of(*next(iter(tally.failures.values()))[0])}", pytrace=False)


def test_random_kernels_mean_what_python_means(worker):
    tally = Tally()
    for number, case in enumerate(distinct_cases(_COMPILED, seed=0)):
        tally.add(case, worker.check(case, WITHOUT_GPU, inspect=number % 3 == 0))
    require_no_failures(tally)
    assert tally.compared >= 0.8 * _COMPILED
    assert tally.vectorised >= tally.inspected / 2


def test_random_array_programs_mean_what_numpy_means(worker):
    tally = Tally()
    for number, case in enumerate(distinct_cases(_COMPILED_ARRAYS, seed=0, longest=300, style="arrays")):
        tally.add(case, worker.check(case, ["cpu", ("sim", "unoptimised")[number % 2]]))
    require_no_failures(tally)
    assert tally.compared >= 0.8 * _COMPILED_ARRAYS


def test_random_nests_mean_the_same_once_transformed(worker):
    tally = Tally()
    for case in distinct_cases(_COMPILED_NESTS, seed=0, style="nests"):
        tally.add(case, worker.check(case, ["cpu"]))
    require_no_failures(tally)
    assert tally.compared >= 0.7 * _COMPILED_NESTS
    assert len(tally.transformations) >= 4


@pytest.mark.parametrize("style", ["loops", "arrays"])
def test_most_inputs_are_compared_and_run_to_the_end(style):
    tally = Tally()
    for case in distinct_cases(60, seed=1, style=style):
        tally.add(case, check(case, variants=[]))
    assert tally.returned > 4 * (tally.raised + tally.skipped.total())
    assert tally.raised
