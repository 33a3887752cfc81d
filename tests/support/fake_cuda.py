"""A stand-in for NVIDIA's driver, which checks how it is called and runs kernels on the simulator.

Queued work runs as late as CUDA allows, only once something waits for it, so a missing wait gives a wrong answer.
"""

import ctypes
import functools
import itertools
import re
import sys
import threading
import weakref
from collections import defaultdict, deque
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from typing import ClassVar

import numpy as np
from fake_libraries import fake_cupy, fake_torch

from kdsl.interface.program import Binary
from kdsl.native.machine import Machine
from kdsl.runtime.gpu import cuda, driver
from kdsl.runtime.gpu.simulator.kernels import kernels_of

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
ERROR_NAMES = {100: b"CUDA_ERROR_NO_DEVICE", 218: b"CUDA_ERROR_INVALID_PTX", 700: b"CUDA_ERROR_ILLEGAL_ADDRESS"}
MEMORY_BYTES, SHARED_BYTES, DEFAULT_SHARED_BYTES = 1 << 30, 100 << 10, 48 << 10
_CONTEXTS, _POOLS, _RELAXED = 0xC0, 0xB0, 2
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuGetErrorName", "cuCtxGetCurrent", "cuCtxPushCurrent")


class _ThreadState(threading.local):
    def __init__(self):
        self.contexts = [None]  # a stack of device indices; a new thread has no context
        self.capture_mode = 0
        self.cupy_streams = defaultdict(int)  # by device
        self.torch_streams = defaultdict(int)


class FakeCuda:
    """Two GPUs. `misuses` collects the driver calls that broke a rule, and `calls` the names of all."""

    sources: ClassVar = {}  # the LLVM IR of each PTX; a later test may find the PTX in the disk cache

    def __init__(self):
        self.capabilities, self.has_pools = [90, 86], True
        self.thread = _ThreadState()
        self.calls, self.misuses = [], []
        self.failing = {}  # the status that a driver function returns, by name
        self.modules, self.blocks, self.mapped, self.events = {}, {}, {}, {}
        self.graphs = {}  # the work so far, by the stream that is being captured
        self._functions, self._shared_limits, self._stream_devices = {}, {}, {}
        self._user_objects = {}
        self._queues = defaultdict(deque)
        self._handles = itertools.count(0x1000)
        self._library = {name: self._export(name) for name in driver.PROTOTYPES}

    def install(self, monkeypatch):
        assemble = Machine.assembly

        def assemble_and_remember(machine, text):
            ptx = assemble(machine, text)
            self.sources[ptx] = text
            return ptx

        def open_library(name):
            assert name == "libcuda.so.1"
            return self._library

        monkeypatch.setattr(Machine, "assembly", assemble_and_remember)
        monkeypatch.setattr(driver, "CDLL", open_library)
        monkeypatch.setattr(cuda, "connect", functools.cache(driver.connect.__wrapped__))
        monkeypatch.setitem(sys.modules, "cupy", fake_cupy(self))
        monkeypatch.setitem(sys.modules, "torch", fake_torch(self))

    # Devices and streams

    @property
    def device(self):
        return self.thread.contexts[-1] or 0

    def new_stream(self, device=0):
        stream = next(self._handles)
        self._stream_devices[stream] = device
        return stream

    def queue(self, stream, captured=True):
        if captured and stream in self.graphs:
            return self.graphs[stream]
        if stream == PER_THREAD_STREAM:
            return self._queues[self.device, (threading.get_ident(),)]
        if stream in (0, None, LEGACY_STREAM):
            return self._queues[self.device, LEGACY_STREAM]
        return self._queues[self._stream_devices[stream], stream]

    def drain(self, stream):
        assert stream not in self.graphs, "the stream is being captured"
        queue = self.queue(stream)
        while queue:
            queue.popleft()()

    def drain_all(self):
        for queue in list(self._queues.values()):
            while queue:
                queue.popleft()()

    def record(self, stream):
        """A function that runs the stream as far as it is queued now."""
        queue, reached = self.queue(stream), []
        queue.append(lambda: reached.append(True))

        def wait():
            while not reached:
                queue.popleft()()

        return wait

    # Memory

    def allocate(self, size, device):
        block = _aligned(size)
        self.blocks[block.ctypes.data] = block, device
        return block

    def array(self, values, device=0):
        """An ndarray over device memory, for the libraries' classes to wrap."""
        elements = self.allocate(values.nbytes, device).view(values.dtype).reshape(values.shape)
        elements[...] = values
        return elements

    def _require_memory(self, address, size, device):
        assert any(
            start <= address <= start + len(block) - size and owner == device
            for start, (block, owner) in (self.blocks | self.mapped).items()
        ), f"{size} bytes at {address:#x} are not live memory of device {device}"

    # The driver

    def _export(self, name):
        def checked(*arguments):
            self.calls.append(name)
            if name in self.failing:
                return self.failing[name]
            try:
                assert self.thread.contexts[-1] is not None or name.startswith(_NEED_NO_CONTEXT), "no context"
                return getattr(self, f"_{name}")(*arguments) or 0
            except Exception as error:
                self.misuses.append(f"{name}: {error!r}")
                return 1

        return driver.PROTOTYPES[name](checked)

    def _enqueue(self, stream, work):
        assert self._stream_devices.get(stream, self.device) == self.device, "the stream is another device's"
        self.queue(stream).append(work)

    def _enqueue_on_memory(self, stream, address, size, action):
        device = self.device

        def work():
            self._require_memory(address, size, device)
            action()

        self._enqueue(stream, work)

    def _new_handle(self, answer):
        assert not self.graphs or self.thread.capture_mode == _RELAXED, "this would end a capture"
        handle = c_void_p.from_address(answer).value = next(self._handles)
        return handle

    def _cuInit(self, flags):
        assert flags == 0

    def _cuGetErrorName(self, status, text):
        c_char_p.from_address(text).value = ERROR_NAMES.get(status)

    def _cuDeviceGet(self, device, index):
        c_int.from_address(device).value = range(len(self.capabilities))[index]

    def _cuDeviceGetCount(self, count):
        c_int.from_address(count).value = len(self.capabilities)

    def _cuDriverGetVersion(self, version):
        c_int.from_address(version).value = 12040

    def _cuDeviceGetAttribute(self, answer, attribute, device):
        major, minor = divmod(self.capabilities[device], 10)
        c_int.from_address(answer).value = {75: major, 76: minor, 97: SHARED_BYTES, 115: self.has_pools}[attribute]

    def _cuDeviceTotalMem_v2(self, size, device):
        c_uint64.from_address(size).value = MEMORY_BYTES

    def _cuDevicePrimaryCtxRetain(self, context, device):
        c_void_p.from_address(context).value = _CONTEXTS + device

    def _cuCtxGetCurrent(self, context):
        c_void_p.from_address(context).value = None if self.thread.contexts[-1] is None else _CONTEXTS + self.device

    def _cuCtxGetDevice(self, device):
        c_int.from_address(device).value = self.device

    def _cuCtxPushCurrent_v2(self, context):
        self.thread.contexts.append(context - _CONTEXTS)

    def _cuCtxPopCurrent_v2(self, context):
        self._cuCtxGetCurrent(context)
        self.thread.contexts.pop()

    def _cuCtxSynchronize(self):
        self.drain_all()

    def _cuThreadExchangeStreamCaptureMode(self, address):
        mode = c_int.from_address(address)
        mode.value, self.thread.capture_mode = self.thread.capture_mode, mode.value

    def _cuStreamIsCapturing(self, stream, status):
        c_int.from_address(status).value = stream in self.graphs

    def _cuStreamGetCaptureInfo_v2(self, stream, status, number, graph, *dependencies):
        assert stream in self.graphs
        c_int.from_address(status).value, c_void_p.from_address(graph).value = 1, stream

    def _cuUserObjectCreate(self, token, argument, destructor, references, flags):
        assert (references, flags) == (1, 1)
        handle = c_void_p.from_address(token).value = next(self._handles)
        self._user_objects[handle] = functools.partial(ctypes.CFUNCTYPE(None, c_void_p)(destructor), argument)

    def _cuGraphRetainUserObject(self, graph, token, references, flags):
        assert (references, flags) == (1, 1)
        weakref.finalize(self.graphs[graph], self._user_objects.pop(token)).atexit = False

    def _cuStreamSynchronize(self, stream):
        self.drain(stream)

    def _cuEventCreate(self, event, flags):
        self.events[self._new_handle(event)] = None

    def _cuEventRecord(self, event, stream):
        self.events[event] = self.record(stream)

    def _cuStreamWaitEvent(self, stream, event, flags):
        self._enqueue(stream, self.events[event])

    def _cuEventDestroy_v2(self, event):
        del self.events[event]

    def _cuMemPoolCreate(self, pool, properties):
        pinned, handles, on_device, device, *rest = (c_int * 22).from_address(properties)
        assert self.has_pools and (pinned, handles, on_device) == (1, 0, 1) and not any(rest)
        self._new_handle(pool)
        c_void_p.from_address(pool).value = _POOLS + device

    def _cuMemPoolSetAttribute(self, pool, attribute, value):
        assert attribute == 4 and c_uint64.from_address(value).value < MEMORY_BYTES

    def _cuMemAllocFromPoolAsync(self, address, size, pool, stream):
        assert size and pool == _POOLS + self.device
        if size > MEMORY_BYTES:
            return 2
        block, device = _aligned(size), self.device
        start = c_uint64.from_address(address).value = block.ctypes.data
        self._enqueue(stream, lambda: self.blocks.update({start: (block, device)}))
        return 0

    def _cuMemFreeAsync(self, address, stream):
        self._enqueue(stream, lambda: self.blocks.pop(address)[0].fill(0x7F))

    def _cuMemHostAlloc(self, address, size, flags):
        assert flags & 2, "the memory is not mapped"
        block = _aligned(size)
        c_uint64.from_address(address).value = block.ctypes.data
        self.mapped[block.ctypes.data] = block, self.device

    def _cuMemsetD8Async(self, address, byte, size, stream):
        self._enqueue_on_memory(stream, address, size, lambda: ctypes.memset(address, byte, size))

    def _cuMemcpyHtoDAsync_v2(self, address, host_address, size, stream):
        self._enqueue_on_memory(stream, address, size, lambda: ctypes.memmove(address, host_address, size))

    def _cuMemcpyDtoHAsync_v2(self, host_address, address, size, stream):
        self._enqueue_on_memory(stream, address, size, lambda: ctypes.memmove(host_address, address, size))

    def _cuModuleLoadDataEx(self, module, image, count, options, values):
        settings = dict(
            zip((c_int * count).from_address(options), (c_uint64 * count).from_address(values), strict=True)
        )
        ptx = image.decode()
        if ptx not in self.sources:
            log, log_size = settings[5], settings[6]
            (ctypes.c_char * log_size).from_address(log).value = b"ptxas fatal: line 1"
            return 218
        assert int(re.search(r"\.target sm_(\d+)", ptx)[1]) <= self.capabilities[self.device]
        self.modules[self._new_handle(module)] = ptx, self.device
        return 0

    def _cuModuleGetFunction(self, function, module, name):
        ptx, _ = self.modules[module]
        declaration = re.search(rf"\.entry {re.escape(name.decode())}\(([^)]*)\)", ptx)[1]
        sizes = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declaration)]
        (kernel,) = kernels_of(Binary(b"", "", self.sources[ptx], (name.decode(),)))
        self._functions[self._new_handle(function)] = module, kernel, sizes

    def _cuFuncGetAttribute(self, answer, attribute, function):
        assert attribute == 1 and function in self._functions
        c_int.from_address(answer).value = 0

    def _cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= SHARED_BYTES
        self._shared_limits[function] = value

    def _cuLaunchKernel(self, function, *arguments):
        grid, block, (shared_bytes, stream, parameters, extra) = arguments[:3], arguments[3:6], arguments[6:]
        module, kernel, sizes = self._functions[function]
        assert all(grid) and all(block) and extra is None
        assert shared_bytes <= self._shared_limits.get(function, DEFAULT_SHARED_BYTES)
        device = self.device
        slots = (c_void_p * len(sizes)).from_address(parameters or 0)
        values = [ctypes.create_string_buffer(ctypes.string_at(*pair)) for pair in zip(slots, sizes, strict=True)]

        def work():
            assert self.modules[module][1] == device, "the function is another context's"
            for position in kernel.pointer_parameters:
                if pointer := c_uint64.from_buffer(values[position]).value:
                    self._require_memory(pointer, 0, device)
            kernel.run((c_void_p * len(values))(*map(ctypes.addressof, values)), grid, block)

        self._enqueue(stream, work)


def _aligned(size):
    memory = np.full(size + 256, 0x7F, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:size]
