"""Keeps the tests' kernels out of the user's own cache folder, and runs them from CUDA C++ if asked to."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if os.environ.get("KDSL_TEST_CUDA_CPP"):
            from cuda_cpp import use_cuda_cpp

            use_cuda_cpp(patch, os.environ["KDSL_CACHE_DIR"])
        yield
