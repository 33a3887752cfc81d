"""How many threads kernels use, and the process's one pool of them."""

import ctypes
import operator
import os

from kdsl.cache.toolchain import runtime_code
from kdsl.interface import abi
from kdsl.native.loader import load
from kdsl.runtime.entry import runtime_symbols
from kdsl.runtime.lock import COMPILING
from kdsl.runtime.pool import MAX_THREADS, POOL, Pool, pool_source


class _LoadedPool:
    def __init__(self, thread_limit: int) -> None:
        self._library = load(runtime_code("pool", pool_source), runtime_symbols())
        self.run_tasks = self._library.address(abi.RUN_TASKS)
        self.state = Pool.from_address(self._library.address(POOL))
        self.state.thread_limit = thread_limit
        os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        """Only the forking thread lives on in a child, so no worker exists and no call is under way."""
        thread_limit = self.state.thread_limit
        ctypes.memset(ctypes.addressof(self.state), 0, ctypes.sizeof(Pool))
        self.state.thread_limit = thread_limit


_count: int | None = None
_pool: _LoadedPool | None = None


def get_num_threads() -> int:
    """The most threads that a kernel uses, the calling one included."""
    global _count
    with COMPILING:
        if _count is None:
            _count = _default_count()
        return _count


def set_num_threads(count: int) -> None:
    """Let kernels use up to `count` threads, the calling one included. It may exceed the number of cores."""
    global _count
    count = operator.index(count)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    with COMPILING:
        _count = count
        if _pool is not None:
            _pool.state.thread_limit = count


def run_tasks_address() -> int:
    """The address of `abi.RUN_TASKS`, for the life of the process."""
    global _pool
    with COMPILING:
        if _pool is None:
            _pool = _LoadedPool(get_num_threads())
        return _pool.run_tasks


def _default_count() -> int:
    text = os.environ.get("KDSL_NUM_THREADS", "").strip()
    if not text:
        return min(len(os.sched_getaffinity(0)), _share_of_worker())
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ValueError(f"KDSL_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


def _share_of_worker() -> int:
    """Dask, joblib and torchrun give each worker its share of the cores in OpenMP's variable, which may be a list."""
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(text) or MAX_THREADS, MAX_THREADS) if text.isdecimal() else MAX_THREADS
