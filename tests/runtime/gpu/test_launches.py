"""Kernels on the arrays of CuPy and PyTorch: the stand-ins, and the real ones where there is a GPU."""

import gc
import itertools
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_libraries import CupyArray, DLPackArray, TorchTensor

import kdsl
from kdsl.runtime.dispatch import Dispatcher
from kdsl.runtime.gpu.libraries import library_of


def scale(a, x, out):
    for i in kdsl.parallel(len(x)):
        out[i] = a * x[i]


def doubled(x):
    return x + x


def through_a_temporary(x, out):
    temporary = x * 2
    temporary[0] = -1
    out[:] = temporary[::-1]


def gather_and_sum(x, indices):
    total = 0.0
    for i in kdsl.parallel(len(indices)):
        total += x[indices[i]]
    return total


def parts(x):
    new = x + 1
    return new[1:], new, new, x[::2], x, new[:0]


def iterated(x, count):
    for _ in range(count):
        x = x[::-1] + 1
    return x


def sized(x, n):
    return np.zeros(n, x.dtype)


@pytest.fixture
def python_calls(monkeypatch):
    calls, call = [], Dispatcher._prepare_and_run
    monkeypatch.setattr(Dispatcher, "_prepare_and_run", lambda *args: calls.append(None) or call(*args))
    return calls


def test_later_calls_are_native_and_follow_the_current_stream(library, python_calls):
    kernel, x, out = kdsl.kernel(scale), library.put(np.zeros(1000)), library.put(np.zeros(1000))
    for value in range(1, 4):
        with library.new_stream():
            library.fill(x, value)
            kernel(2.0, x, out)
            assert (library.get(out) == 2 * value).all()
    assert len(python_calls) == 1


def test_a_captured_host_array_follows_the_arguments(library):
    table = np.arange(4.0)
    kernel, x = kdsl.kernel(lambda x: x * table), library.put(np.full(4, 2.0))
    for value in (1, 5):
        table[0] = value
        assert type(result := kernel(x)) is type(x)
        assert library.get(result).tolist() == [2 * value, 2, 4, 6]
        assert kernel(np.ones(4)).tolist() == [value, 1, 2, 3]


def test_a_row_takes_only_the_arrays_that_it_was_made_for(library):
    kernel = kdsl.kernel(doubled)
    for _ in range(2):
        for shape, dtype in [(5, "f8"), (5, "i8"), ((2, 3), "f8"), ((2, 1), "f8"), (0, "f8"), (7, "c8")]:
            x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
            result = kernel(given := library.put(x))
            assert type(result) is type(given)
            np.testing.assert_array_equal(library.get(result), x + x, strict=True)


def test_results_and_views(library):
    if not library.has_views:
        pytest.skip("the stand-in for PyTorch has no storages")
    kernel = kdsl.kernel(parts)
    for _ in range(2):
        x = library.put(np.arange(4.0))
        tail, new, again, even, itself, empty = kernel(x)
        assert new is again and itself is x and empty.shape == (0,)
        assert {type(each) for each in (tail, new, even, empty)} == {type(x)}
        library.fill(tail, 9)
        library.fill(even, 7)
        assert library.get(new).tolist() == [1, 9, 9, 9] and library.get(x).tolist() == [7, 1, 7, 3]
        del new, again
        kernel(x)
        assert library.get(tail).tolist() == [9, 9, 9]


def test_scalars_and_errors_on_many_threads_and_streams(library):
    kernel, x = kdsl.kernel(gather_and_sum), library.put(np.arange(50.0))

    def work(number):
        with library.new_stream():
            good, bad = library.put(np.full(600, number)), library.put(np.full(600, 50 + number))
            for _ in range(3):
                with pytest.raises(IndexError, match=f"index {50 + number} is out"):
                    kernel(x, bad)
                assert kernel(x, good) == 600 * number

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.parametrize("warm", [False, True])
def test_a_graph_replays_with_its_temporaries(library, warm):
    kernel, x, out = kdsl.kernel(through_a_temporary), library.put(np.zeros(100)), library.put(np.zeros(100))
    if warm:
        kernel(x, out)
    replay = library.capture(lambda: kernel(x, out))
    kernel = None
    gc.collect()
    for value in (3, 4):
        library.fill(x, value)
        replay()
        assert library.get(out).tolist() == [2 * value] * 99 + [-1]


def test_a_graph_keeps_the_arrays_that_might_have_been_returned(gpu):
    kernel, x, results = kdsl.kernel(iterated), CupyArray(gpu.array(np.zeros(9))), []
    stream = gpu.thread.cupy_streams[0] = gpu.new_stream()
    for _ in range(3):
        gpu.graphs[stream] = deque()
        results[:] = [kernel(x, 4)]
        graph = gpu.graphs.pop(stream)
        gpu.queue(stream).extend(graph)
        gpu.drain(stream)
        assert results[0].elements.tolist() == [4] * 9
        del graph
        assert len(gpu.blocks) <= 6  # no earlier graph's


def test_a_graph_returns_arrays(library):
    kernel, x, results = kdsl.kernel(iterated), library.put(np.zeros(100)), []
    replay = library.capture(lambda: results.append(kernel(x, 3)))
    for value in (1, 2):
        library.fill(x, value)
        replay()
        assert (library.get(results[0]) == value + 3).all()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_kernel_that_waits_is_not_captured(library):
    kernel, x, indices = kdsl.kernel(gather_and_sum), library.put(np.ones(3)), library.put(np.zeros(5, int))
    with pytest.raises(RuntimeError, match="a CUDA graph cannot capture it"):
        library.capture(lambda: kernel(x, indices))
    assert kernel(x, indices) == 5


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_copy_of_a_host_array_is_not_captured(library):
    kernel, on_host, on_device = kdsl.kernel(scale, target="cuda"), np.ones(3), library.put(np.zeros(3))
    for x, out in (on_host, on_device), (on_device, on_host):
        with pytest.raises(RuntimeError, match="cannot capture it: it copies a host array"):
            library.capture(lambda x=x, out=out: kernel(2.0, x, out))
    kernel(2.0, on_host, on_device)
    assert library.get(on_device).tolist() == [2, 2, 2]


def test_an_array_of_another_library_is_not_captured(gpu):
    x, out = CupyArray(gpu.array(np.ones(3))), DLPackArray(gpu, gpu.array(np.zeros(3)))
    stream = gpu.thread.cupy_streams[0] = gpu.new_stream()
    gpu.graphs[stream] = deque()
    with pytest.raises(RuntimeError, match="cannot capture it: a DLPackArray is neither"):
        kdsl.kernel(scale)(2.0, x, out)
    assert not gpu.graphs.pop(stream)


def test_too_large_a_result_is_a_memory_error(library):
    kernel, x = kdsl.kernel(sized), library.put(np.ones(1))
    for _ in range(2):
        with pytest.raises(MemoryError, match=rf"shape \({2**40},\)"):
            kernel(x, 2**40)
    assert library.get(kernel(x, 2)).tolist() == [0, 0]


def test_real_cupy_arrays_are_read_from_their_fields(request, monkeypatch, python_calls):
    cupy, gpu = pytest.importorskip("cupy"), request.getfixturevalue("gpu")
    monkeypatch.setattr(cupy.cuda, "get_current_stream", sys.modules["cupy"].cuda.get_current_stream)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    kernel, gpu.capabilities = kdsl.kernel(scale), [90, 90]
    for device, dtype, part in itertools.product((0, 1), ("f4", "f8"), (np.s_[:], np.s_[3:], np.s_[::-2], np.s_[1::3])):
        x = gpu.array(np.arange(9, dtype=dtype), device)
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(x.ctypes.data, x.nbytes, None, device), 0)
        array, expected = cupy.ndarray(x.shape, dtype, memory)[part], x.copy()
        expected[part] *= 2
        kernel(2.0, array, array)
        gpu.drain_all()
        assert x.tolist() == expected.tolist()
    assert library_of(array).offsets and len(python_calls) == 8


def test_a_native_launch_neither_waits_nor_copies(gpu):
    kernel, x = kdsl.kernel(scale), CupyArray(gpu.array(np.ones(9)))
    gpu.thread.contexts[-1] = 0
    kernel(2.0, x, x)
    gpu.calls.clear()
    kernel(2.0, x, x)
    assert gpu.calls == ["cuCtxGetCurrent", "cuLaunchKernel"]


@pytest.mark.parametrize("has_pools", [True, False])
def test_device_memory_is_given_back_on_every_path(gpu, has_pools):
    gpu.has_pools = has_pools
    x, indices = CupyArray(gpu.array(np.ones(9))), CupyArray(gpu.array(np.arange(10)))
    kernels, before = [kdsl.kernel(each) for each in (through_a_temporary, parts, gather_and_sum)], set(gpu.blocks)
    for _ in range(2):
        kernels[0](x, x)
        kernels[0].with_options(target="cuda")(np.ones(9), np.ones(9))
        kernels[1](x)
        kernels[1].with_options(target="cuda")(np.ones(9))
        with pytest.raises(IndexError):
            kernels[2](x, indices)
    gc.collect()
    gpu.drain_all()
    assert set(gpu.blocks) == before


def test_what_the_pool_lacks_comes_from_the_library(gpu):
    x = CupyArray(gpu.array(np.arange(3.0)))
    gpu.failing["cuMemAllocFromPoolAsync"] = 2
    kdsl.kernel(through_a_temporary)(x, x)
    gpu.drain(0)
    assert x.elements.tolist() == [4, 2, -1]


@pytest.mark.parametrize(
    "name", ["cuCtxGetCurrent", "cuStreamIsCapturing", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"]
)
def test_no_status_of_a_native_launch_is_lost(gpu, name):
    kernel, x, indices = kdsl.kernel(gather_and_sum), CupyArray(gpu.array(np.ones(9))), gpu.array(np.arange(9))
    assert kernel(x, CupyArray(indices)) == 9
    gpu.failing[name] = 700
    with pytest.raises(RuntimeError, match=f"{name} failed.* 700"):
        kernel(x, CupyArray(indices))
    assert gpu.thread.contexts == [None]


def test_each_device_has_its_own_row(gpu, python_calls):
    kernel = kdsl.kernel(doubled)
    gpu.capabilities = [90, 90]
    results = [kernel(CupyArray(gpu.array(np.ones(3), device), device)) for device in (0, 1, 0, 1)]
    gpu.drain_all()
    assert [(each.data.device_id, each.elements[0]) for each in results] == [(0, 2), (1, 2), (0, 2), (1, 2)]
    assert len(python_calls) == 2


def test_two_libraries_share_a_row_only_while_they_share_a_stream(gpu, python_calls):
    kernel, x, out = kdsl.kernel(scale), CupyArray(gpu.array(np.ones(9))), TorchTensor(gpu, gpu.array(np.ones(9)))
    kernel(2.0, x, out)
    kernel(3.0, x, out)
    assert len(python_calls) == 1
    stream = gpu.thread.torch_streams[0] = gpu.new_stream()
    kernel(4.0, x, out)
    gpu.drain(stream)
    assert (out.elements == 4).all() and not gpu.events


@pytest.mark.parametrize(("flag", "way_out"), [("requires_grad", "detach"), ("negated", "resolve_neg")])
def test_a_row_never_loses_a_gradient_or_a_sign(gpu, flag, way_out):
    kernel, x = kdsl.kernel(doubled), TorchTensor(gpu, gpu.array(np.ones(9)))
    kernel(x)
    setattr(x, flag, True)
    with pytest.raises(TypeError, match=way_out):
        kernel(x)


def test_autograd_hears_of_each_write(gpu):
    @kdsl.kernel
    def copy(x, out):
        out[:] = x

    x, out = (TorchTensor(gpu, gpu.array(np.ones(9))) for _ in range(2))
    for count in (1, 2):
        copy(x, out)
        assert (x.version, out.version) == (0, count)


def test_another_library_gets_its_own_kind_back(gpu):
    x = DLPackArray(gpu, gpu.array(np.arange(4.0)))
    tail, new, _, even, *_ = kdsl.kernel(parts)(x)
    assert {type(each) for each in (tail, new, even)} == {DLPackArray}
    assert tail.elements.tolist() == [2, 3, 4] and np.shares_memory(even.elements, x.elements)
