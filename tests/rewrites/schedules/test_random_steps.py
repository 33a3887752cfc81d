import pytest
from agreement import TARGETS
from random_schedules import NESTS, try_seed


@pytest.mark.parametrize("seed", range(len(NESTS)))
def test_each_is_refused_or_keeps_the_result(seed):
    """A GPU's code takes longer to compile, so few go to it."""
    assert try_seed(seed, TARGETS[-1] if seed % 8 == 2 else TARGETS[0])
