"""CUDA exports, called through their C functions: against the stand-in driver, and on a GPU where there is one."""

import ctypes
import functools
import shutil
from collections import deque
from ctypes import byref, c_char_p, c_double, c_int64, c_void_p

import fake_cuda
import numpy as np
import pytest
from agreement import marked_line, whole
from driver_library import install_driver_library
from exported import tool

import kdsl
from kdsl.runtime.gpu import driver

VECTOR = kdsl.spec(np.float64, 1)
OFFSETS = np.array([10.0, 20.0, 30.0])


def scale(x, factor, out):
    for i in kdsl.parallel(len(x)):
        out[i] = x[i] * factor


def look_up(x, places):
    found = np.empty(len(places))
    for i in kdsl.parallel(len(places)):
        found[i] = x[int(places[i])] + OFFSETS[i % 3]  # <-
    return found, np.sum(found / np.max(x))


class LookedUp(ctypes.Structure):
    _fields_ = (("data", c_int64), ("length", c_int64), ("stride", c_int64), ("total", c_double), ("block", c_void_p))


class StandIn:
    def __init__(self, gpu):
        self._gpu, self.stream = gpu, gpu.new_stream()

    def put(self, values):
        return self._gpu.array(values).ctypes.data

    def get(self, address, length):
        self._gpu.drain(self.stream)
        return np.frombuffer(ctypes.string_at(address, 8 * length))

    def capture(self, function):
        graph = self._gpu.graphs[self.stream] = deque()
        function()
        del self._gpu.graphs[self.stream]
        return lambda: self._gpu.queue(self.stream).extend(graph)


class Hardware:
    def __init__(self, cupy):
        self._cupy, self._stream, self._arrays = cupy, cupy.cuda.Stream(non_blocking=True), []
        self.stream = self._stream.ptr

    def put(self, values):
        self._arrays.append(self._cupy.asarray(values))
        self._cupy.cuda.Device().synchronize()
        return self._arrays[-1].data.ptr

    def get(self, address, length):
        self._stream.synchronize()
        values, runtime = np.empty(length), self._cupy.cuda.runtime
        runtime.memcpy(values.ctypes.data, address, values.nbytes, runtime.memcpyDeviceToHost)
        return values

    def capture(self, function):
        self._stream.begin_capture()
        try:
            function()
        finally:
            graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream)


@pytest.fixture
def stand_in(gpu, tmp_path, monkeypatch):
    install_driver_library(gpu, tmp_path, monkeypatch)
    yield StandIn(gpu)
    assert gpu.thread.contexts == [None] and gpu.thread.capture_mode == 0


@pytest.fixture(params=["stand-in", "hardware"])
def device(request):
    if request.param == "hardware":
        return Hardware(request.getfixturevalue("cupy"))
    return request.getfixturevalue("stand_in")


def export(folder, function, *arguments, arch="sm_75"):
    tool("cc")
    kdsl.kernel(function).lower(*arguments, target="cuda", arch=arch).export(folder / "k.so", name="k")
    return load(folder / "k.so")


def load(path):
    library = ctypes.CDLL(path)
    library.kdsl_k_error.restype = c_char_p
    return library


def vector(address, length, stride=None):
    return c_void_p(address), (c_int64 * 1)(length), stride and (c_int64 * 1)(stride)


def test_layouts_overlaps_and_graphs(device, tmp_path):
    library, values, n = export(tmp_path, scale, VECTOR, 1.0, VECTOR), whole(1003), 1003
    x, out = device.put(values), device.put(np.zeros(n))

    def call(source, factor, destination):
        assert library.kdsl_k(*source, c_double(factor), *destination, c_void_p(device.stream)) == 0, (
            library.kdsl_k_error()
        )

    replay = device.capture(lambda: call(vector(x, n), 2, vector(out, n)))
    assert not device.get(out, n).any()
    replay()
    np.testing.assert_array_equal(device.get(out, n), 2 * values)
    call(vector(x + 8 * (n - 1), n, -1), 3, vector(out, n))
    np.testing.assert_array_equal(device.get(out, n), 3 * values[::-1])
    call(vector(x, n), 4, vector(x, n))
    call(vector(None, 0), 4, vector(None, 0))
    np.testing.assert_array_equal(device.get(x, n), 4 * values)


def test_results_captured_arrays_and_errors_from_the_device(device, tmp_path):
    library, result, stream = export(tmp_path, look_up, VECTOR, VECTOR), LookedUp(), c_void_p(device.stream)
    x, places = whole(50), whole(5000, low=-50, high=50)
    good, bad = ((*vector(device.put(x), 50), *vector(device.put(each), 5000)) for each in (places, places * 0 + 77))
    assert library.kdsl_k(*bad, byref(result), stream) == -1
    place = f"{__file__}:{marked_line(look_up)[0]}:"
    assert (
        library.kdsl_k_error()
        .decode()
        .startswith(f"IndexError: index 77 is out of bounds for axis 0 with size 50\n  at {place}")
    )
    assert library.kdsl_k(*good, byref(result), stream) == 0, library.kdsl_k_error()
    found, total = look_up(x, places)
    np.testing.assert_array_equal(device.get(result.data, result.length), found)
    assert result.total == pytest.approx(total) and library.kdsl_k_free(byref(result), stream) == 0
    device.capture(lambda: library.kdsl_k(*good, byref(result), stream))
    assert b"a CUDA graph cannot capture k: it waits" in library.kdsl_k_error()


def test_every_status_is_checked_and_nothing_leaks(gpu, stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(fake_cuda, "kernels_of", functools.cache(fake_cuda.kernels_of))  # each copy loads the same PTX
    library, result, stream = export(tmp_path, look_up, VECTOR, VECTOR), LookedUp(), c_void_p(stand_in.stream)
    arguments = *vector(stand_in.put(whole(9)), 9), *vector(stand_in.put(whole(7)), 7), byref(result), stream
    assert library.kdsl_k(*arguments) == 0 and library.kdsl_k_free(byref(result), stream) == 0
    gpu.drain_all()
    assert len(gpu.blocks) == 3  # the arguments and the captured array
    for name in set(gpu.calls):
        library = load(shutil.copy(tmp_path / "k.so", tmp_path / f"{name}.so"))  # one that has yet to connect
        before, gpu.failing = len(gpu.blocks), {name: 700}
        assert library.kdsl_k(*arguments) == -1, name
        assert b"error 700" in library.kdsl_k_error(), name
        gpu.failing, gpu.thread.contexts = {}, [None]
        assert library.kdsl_k(*arguments) == 0 and library.kdsl_k_free(byref(result), stream) == 0, name
        gpu.drain_all()
        assert len(gpu.blocks) == before + 1 or name in ("cuMemFreeAsync", "cuCtxPopCurrent_v2"), name


def test_the_current_device_must_be_new_enough(gpu, stand_in, tmp_path):
    library = export(tmp_path, scale, VECTOR, 1.0, VECTOR, arch="sm_90")
    gpu.thread.contexts.append(1)
    assert library.kdsl_k(*vector(None, 0), c_double(1), *vector(None, 0), None) == -1
    assert b"exported for sm_90, and this GPU is sm_86" in library.kdsl_k_error()
    assert gpu.thread.contexts.pop() == 1


def test_a_missing_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "LIBRARY", "libabsent.so.1")
    library = export(tmp_path, scale, VECTOR, 1.0, VECTOR)
    assert library.kdsl_k(*vector(None, 0), c_double(1), *vector(None, 0), None) == -1
    assert library.kdsl_k_error() == b"RuntimeError: k needs NVIDIA's driver, and libabsent.so.1 cannot be loaded"
