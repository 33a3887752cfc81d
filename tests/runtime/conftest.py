import pytest
from fake_cuda import FakeCuda

import kdsl
from kdsl.runtime.gpu import driver


@pytest.fixture
def gpu(monkeypatch):
    """Stand-ins for CuPy, PyTorch and the driver. The test fails if the driver is misused."""
    fake = FakeCuda()
    fake.install(monkeypatch)
    yield fake
    assert fake.misuses == []


@pytest.fixture
def cupy():
    """The real CuPy, on a machine with a GPU."""
    try:
        driver.connect()
    except RuntimeError as error:
        pytest.skip(str(error).partition(". ")[0])
    return pytest.importorskip("cupy")


@pytest.fixture(params=["sim", "stand-in", "hardware"])
def device_target(request):
    if request.param == "sim":
        return "sim"
    request.getfixturevalue("gpu" if request.param == "stand-in" else "cupy")
    return "cuda"


@pytest.fixture
def four_threads():
    before = kdsl.get_num_threads()
    kdsl.set_num_threads(4)
    yield
    kdsl.set_num_threads(before)
