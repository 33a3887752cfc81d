"""Keeps an array alive for as long as a CUDA graph may use it, where its library knows nothing of graphs."""

import ctypes
from ctypes import byref, c_int, c_void_p

from kdsl.runtime.gpu.driver import Constant, Driver, address_of

_SEMAPHORE_WORDS = 4
_libc = ctypes.PyDLL(None)


class GraphKeeper:
    """A graph's end is told on a thread of the driver, which must not wait for the GIL. So it posts a semaphore."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._kept: dict[int, tuple[object, object]] = {}  # by the semaphore's address

    def keep(self, stream: int, owner: object) -> None:
        """`stream` is being captured. What ended graphs held is dropped now."""
        for address, (semaphore, _) in list(self._kept.items()):
            if _libc.sem_trywait(semaphore) == 0:
                del self._kept[address]
        semaphore, graph = (ctypes.c_int64 * _SEMAPHORE_WORDS)(), c_void_p()
        _libc.sem_init(semaphore, 0, 0)
        self._kept[ctypes.addressof(semaphore)] = semaphore, owner
        driver, post = self._driver, address_of(_libc.sem_post)
        driver.call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), None, byref(graph), None, None)
        token = driver.ask(c_void_p, "cuUserObjectCreate", semaphore, post, 1, Constant.USER_OBJECT_NO_DESTRUCTOR_SYNC)
        driver.call("cuGraphRetainUserObject", graph, token, 1, Constant.GRAPH_USER_OBJECT_MOVE)
