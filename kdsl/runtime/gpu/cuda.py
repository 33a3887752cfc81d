"""A CUDA GPU, and what kdsl keeps on it for the life of the process."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import NoReturn

from kdsl.interface.abi import FETCHED_BYTES, OUT_OF_MEMORY, RECORD_BYTES
from kdsl.interface.program import Binary
from kdsl.native.machine import KNOWN_CAPABILITIES
from kdsl.runtime.gpu.driver import Constant, Driver, PoolProperties, address_of, connect, device_context
from kdsl.runtime.gpu.graphs import GraphKeeper
from kdsl.runtime.gpu.libraries import Library
from kdsl.runtime.gpu.modules import load_functions
from kdsl.runtime.launching import DRIVER_FUNCTIONS, NOT_CAPTURABLE, Launch
from kdsl.runtime.lock import COMPILING

_KEPT_SHARE = 8  # the pool keeps up to an eighth of the device's memory while it is idle


def arch_for(capability: int) -> str:
    """The driver compiles PTX for any device at least as new as the PTX's target."""
    if capability < KNOWN_CAPABILITIES[0]:
        raise RuntimeError(f"this GPU is sm_{capability}, and kdsl needs sm_{KNOWN_CAPABILITIES[0]} or newer")
    return f"sm_{max(known for known in KNOWN_CAPABILITIES if known <= capability)}"


def gpu_at(index: int | None) -> "Gpu":
    """None stands for the calling thread's current device."""
    driver = connect()
    if index is None:
        index = driver.ask(c_int, "cuCtxGetDevice") if driver.ask(c_void_p, "cuCtxGetCurrent") else 0
    if index not in driver.gpus:
        with COMPILING:
            driver.gpus[index] = driver.gpus.get(index) or Gpu(driver, index)
    gpu: Gpu = driver.gpus[index]
    return gpu


class Gpu:
    """It works in the device's primary context, as CuPy and PyTorch do."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self.index = driver, index
        device = driver.ask(c_int, "cuDeviceGet", index)
        attribute = functools.partial(driver.ask, c_int, "cuDeviceGetAttribute")
        major = attribute(Constant.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        self.arch = arch_for(10 * major + attribute(Constant.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        self._shared_bytes = attribute(Constant.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device)
        self._context = driver.ask(c_void_p, "cuDevicePrimaryCtxRetain", device)
        self._mailboxes, self._keeper = _Mailboxes(driver), GraphKeeper(driver)
        # Never unloaded: a graph may hold any function that was ever launched.
        self._functions: dict[str, ctypes.Array[c_void_p]] = {}
        with self.current():
            has_pools = attribute(Constant.DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device)
            self.pool = self._new_pool(device) if has_pools else 0

    def _new_pool(self, device: int) -> int:
        """The default pool gives all its memory back at every wait, and its settings are not kdsl's to change."""
        properties = PoolProperties(Constant.MEM_ALLOCATION_TYPE_PINNED, 0, Constant.MEM_LOCATION_TYPE_DEVICE, device)
        pool = self.driver.ask(c_void_p, "cuMemPoolCreate", byref(properties))
        kept = c_uint64(self.driver.ask(c_size_t, "cuDeviceTotalMem_v2", device) // _KEPT_SHARE)
        self.driver.call("cuMemPoolSetAttribute", pool, Constant.MEMPOOL_ATTR_RELEASE_THRESHOLD, byref(kept))
        return pool

    @contextmanager
    def current(self) -> Iterator[None]:
        """Meanwhile this thread may load code and take memory, even if a graph is being captured."""
        mode = c_int(Constant.STREAM_CAPTURE_MODE_RELAXED)
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            self.driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                self.driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))
        finally:
            self.driver.ask(c_void_p, "cuCtxPopCurrent_v2")

    def launch_of(self, binary: Binary, library: Library | None, stream: int | None) -> Launch:
        """For `stream`, or else for the one that is current in the library at each call."""
        context = device_context(self.driver.functions, stream or 0, self._functions_of(binary), 0)
        context.shared_bytes = self._shared_bytes
        objects: dict[str, object] = {"device": self.index, "ptr": "ptr", "fail": self._fail}
        if binary.waits:
            objects["mailbox"] = functools.partial(getattr, self._mailboxes, "address")
        if library:
            objects.update(
                makers=library.makers(self.index), locate=library.locate, out_of_memory=library.out_of_memory
            )
        if library and not library.knows_graphs:
            objects["keep_for_graph"] = self._keeper.keep
        if library and stream is None:
            objects["current_stream"] = library.current_stream
        launch = Launch(
            context=context,
            cuda_context=self._context,
            pool=self.pool,
            workspace_bytes=binary.workspace_bytes,
            **{name: address_of(self.driver.functions[name]) for name in DRIVER_FUNCTIONS},
            **{name: id(value) for name, value in objects.items()},
        )
        launch.kept = objects
        return launch

    def _functions_of(self, binary: Binary) -> int:
        if binary.device_code not in self._functions:
            with self.current():
                handles = load_functions(self.driver, binary, self._shared_bytes) if binary.device_functions else []
            self._functions.setdefault(binary.device_code, (c_void_p * len(handles))(*handles))
        return ctypes.addressof(self._functions[binary.device_code])

    def _fail(self, name: str, status: int) -> NoReturn:
        if status == NOT_CAPTURABLE:
            raise RuntimeError(
                "this kernel waits for the GPU, so a CUDA graph cannot capture it: it reads back a scalar, or keeps a "
                "check that depends on the data. Write scalars to an array, and pass checks=False for such checks"
            )
        if status == OUT_OF_MEMORY:
            raise MemoryError("Unable to allocate the kernel's workspace on the GPU")
        raise self.driver.error(name, status)


class _Mailboxes(threading.local):
    """For each thread, page-locked memory that the device can reach. A call waits before it lets anything else run."""

    __slots__ = ("_driver", "_idle")  # slots are shared by all threads

    def __init__(self, driver: Driver) -> None:
        if not hasattr(self, "_driver"):
            self._driver = driver
            self._idle: list[int] = []

    @functools.cached_property
    def address(self) -> int:
        try:
            address = self._idle.pop()
        except IndexError:
            size = RECORD_BYTES + FETCHED_BYTES
            address = self._driver.ask(c_void_p, "cuMemHostAlloc", size, Constant.MEMHOSTALLOC_DEVICEMAP)
        self._lease = threading.Event()  # any object: it goes when the thread ends
        weakref.finalize(self._lease, self._idle.append, address)
        return address
