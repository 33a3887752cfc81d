"""The "cuda" path, against stand-ins that put off all work until something waits for it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from device_programs import binary, double
from fake_libraries import CupyArray, DLPackArray, TorchTensor

import kdsl
from kdsl.interface.program import Binary
from kdsl.runtime.gpu import cuda, driver, session

WRITES_SECOND = frozenset({1})


def vectors(gpu, device=0):
    return gpu.array(np.arange(50.0), device), gpu.array(np.zeros(50), device)


def test_cupy_arrays_are_used_in_place_on_the_current_stream_with_no_wait(gpu):
    (x, out), program = vectors(gpu), binary("cuda")
    stream = gpu.thread.cupy_streams[0] = gpu.new_stream()
    gpu.queue(stream).append(lambda: x.fill(4))
    with session("cuda", {0: CupyArray(x), 1: CupyArray(out[::-1])}, WRITES_SECOND) as call:
        assert call.tensors[1].data == out[::-1].ctypes.data
        double(call, program)
    assert not out.any()
    assert not [name for name in gpu.calls if "Memcpy" in name or "Synchronize" in name]
    gpu.drain(stream)
    assert (out == 8).all()


@pytest.mark.parametrize("cupy_has_a_stream", [False, True])
@pytest.mark.parametrize("torch_has_a_stream", [False, True])
@pytest.mark.parametrize("awaited", ["cupy_streams", "torch_streams"])
def test_two_libraries_streams_are_ordered_both_ways(gpu, cupy_has_a_stream, torch_has_a_stream, awaited):
    (x, out), program = vectors(gpu), binary("cuda")
    gpu.thread.cupy_streams[0] = gpu.new_stream() if cupy_has_a_stream else 0
    stream = gpu.thread.torch_streams[0] = gpu.new_stream() if torch_has_a_stream else 0
    gpu.queue(stream).append(lambda: x.fill(4))
    with session("cuda", {0: CupyArray(x), 1: TorchTensor(gpu, out)}, WRITES_SECOND) as call:
        double(call, program)
    assert not out.any()
    gpu.drain(getattr(gpu.thread, awaited)[0])
    assert (out == 8).all()


def test_another_librarys_arrays_are_waited_for_and_finished(gpu):
    (x, out), program, stream = vectors(gpu), binary("cuda"), gpu.new_stream()
    gpu.queue(stream).append(lambda: x.fill(4))
    with session("cuda", {0: DLPackArray(gpu, x, own_stream=stream), 1: CupyArray(out)}, WRITES_SECOND) as call:
        double(call, program)
    assert (out == 8).all()


def test_a_host_array_may_change_as_soon_as_the_call_returns(gpu):
    x, out, program = np.ones(50), gpu.array(np.zeros(50)), binary("cuda")
    with session("cuda", {0: x, 1: CupyArray(out)}, WRITES_SECOND) as call:
        double(call, program)
    x[:] = 100
    gpu.drain(0)
    assert (out == 2).all()


def test_arrays_choose_the_device_and_the_current_one_is_restored(gpu):
    (x, out), program = vectors(gpu, device=1), binary("cuda")
    stream = gpu.thread.cupy_streams[1] = gpu.new_stream(device=1)
    with session("cuda", {0: CupyArray(x, 1), 1: TorchTensor(gpu, out, 1)}, WRITES_SECOND) as call:
        assert (call.arch, call.tensors[0].device_id) == ("sm_86", 1)
        double(call, program)
    assert gpu.device == 0
    gpu.drain(stream)
    np.testing.assert_array_equal(out, 2 * x)


def test_arrays_on_two_devices(gpu):
    arrays = {0: CupyArray(vectors(gpu)[0]), 1: CupyArray(vectors(gpu, 1)[0], 1)}
    with pytest.raises(TypeError, match=r"devices \[0, 1\]"), session("cuda", arrays, WRITES_SECOND):
        pass


def test_the_simulator_refuses_device_arrays(gpu):
    with pytest.raises(TypeError, match="copy them to the host"):
        with session("sim", {0: CupyArray(vectors(gpu)[0])}, frozenset()):
            pass


@pytest.mark.parametrize(("offset", "stride"), [(4, 8), (0, 12)])
def test_a_misaligned_device_array_is_refused(gpu, offset, stride):
    kernel, memory = kdsl.kernel(lambda x: len(x)), gpu.allocate(64, 0)
    assert kernel(CupyArray(memory.view(np.float64))) == 8
    with pytest.raises(ValueError, match="not aligned to its element size"):
        kernel(CupyArray(np.ndarray(3, np.float64, memory, offset, (stride,))))


def test_a_new_thread_gets_a_context(gpu):
    x, out, program = np.ones(3), np.zeros(3), binary("cuda")

    def run():
        with session("cuda", {0: x, 1: out}, WRITES_SECOND) as call:
            double(call, program)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()
    assert (out == 2).all()


def test_a_module_is_loaded_once_for_each_device(gpu):
    program, outputs = binary("cuda"), []
    for device in (0, 1, 0, 1):
        x, out = vectors(gpu, device)
        outputs.append(out)
        with session("cuda", {0: CupyArray(x, device), 1: CupyArray(out, device)}, WRITES_SECOND) as call:
            double(call, program)
    assert gpu.calls.count("cuModuleLoadDataEx") == len(gpu.modules) == 2
    assert gpu.thread.contexts == [None]
    gpu.drain_all()
    assert [out[1] for out in outputs] == [2] * 4


def test_rejected_ptx_shows_the_drivers_log(gpu):
    with pytest.raises(RuntimeError, match=r"error 218 \(CUDA_ERROR_INVALID_PTX\)\nptxas fatal"):
        with session("cuda", {}, frozenset()) as call:
            call.handle(Binary(b"", "", "not PTX", ("k",)))


def test_a_failed_copy_back_is_an_error_but_does_not_hide_an_earlier_one(gpu):
    gpu.failing["cuMemcpyDtoHAsync_v2"] = 700
    with pytest.raises(RuntimeError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        with session("cuda", {1: np.zeros(3)}, WRITES_SECOND):
            pass
    with pytest.raises(IndexError), session("cuda", {1: np.zeros(3)}, WRITES_SECOND):
        raise IndexError


@pytest.mark.parametrize("missing", ["CuPy, which cannot be imported", "driver is not installed", "NO_DEVICE"])
def test_what_is_missing_is_named_with_the_install_command(gpu, monkeypatch, missing):
    def fail(*_):
        raise OSError

    if "CuPy" in missing:
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif "driver" in missing:
        monkeypatch.setattr(driver, "CDLL", fail)
    else:
        gpu.failing["cuInit"] = 100
    with pytest.raises(RuntimeError, match=rf"{missing}.*pip install cupy-cuda12x.*cupy-cuda13x"):
        with session("cuda", {0: DLPackArray(gpu, vectors(gpu)[0])}, frozenset()):
            pass


def test_a_device_gets_the_newest_known_arch_not_above_it():
    assert [cuda.arch_for(capability) for capability in (75, 90, 107, 130)] == ["sm_75", "sm_90", "sm_103", "sm_121"]
    with pytest.raises(RuntimeError, match="sm_50 or newer"):
        cuda.arch_for(37)


def test_llvm_knows_every_listed_arch(capfd):
    for capability in cuda.KNOWN_CAPABILITIES:
        assert f".target sm_{capability}\n" in binary("cuda", arch=f"sm_{capability}").device_code
    assert "not a recognized processor" not in capfd.readouterr().err
