import pytest
from agreement import TARGETS
from random_schedules import NESTS, try_seed


@pytest.mark.parametrize("seed", range(len(NESTS)))
def test_each_is_refused_or_keeps_the_result(seed):
    assert try_seed(seed, TARGETS[seed % 3 == 2 and -1])
