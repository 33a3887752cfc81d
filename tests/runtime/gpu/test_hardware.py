"""Device arrays on a real GPU; skipped without one. Tests that take `device_target` run on one too."""

import gc

import numpy as np
import pytest
from device_programs import binary, double

import kdsl
from kdsl.runtime.gpu import describe, session
from kdsl.runtime.gpu.cuda import gpu_at

COUNT = 1 << 22


def test_cupy_arrays_on_a_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.arange(COUNT, dtype=np.float64), cupy.zeros(COUNT)
        with session("cuda", {0: x, 1: out[::-1]}, frozenset({1})) as call:
            assert call.tensors[0].data == x.data.ptr
            program = binary("cuda", arch=call.arch)
            double(call, program)
        np.testing.assert_array_equal(out.get(), 2 * np.arange(COUNT)[::-1])


def test_pytorch_tensors_on_a_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(COUNT, dtype=torch.float64, device="cuda")
        out = torch.zeros_like(x)
        with session("cuda", {0: x, 1: out}, frozenset({1})) as call:
            program = binary("cuda", arch=call.arch)
            double(call, program)
        assert torch.equal(out, 2 * x)
    with pytest.raises(TypeError, match="requires grad"):
        describe(x.requires_grad_())


def slow_increment(x, out, rounds):
    for i in kdsl.parallel(len(x)):
        value = x[i]
        for _ in range(rounds):
            value = np.sqrt(value * value)
        out[i] = value + 1


@pytest.mark.parametrize("cupy_first", [True, False])
def test_two_libraries_on_two_streams_take_turns(cupy, torch, cupy_first):
    """Each step takes a millisecond or more, so the host is far ahead and only the streams keep the order."""
    kernel = kdsl.kernel(slow_increment)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        x, out = (cupy.zeros(256), torch.zeros(256, dtype=torch.float64, device="cuda"))[:: 1 if cupy_first else -1]
        for _ in range(10):
            kernel(x, x, 20_000)
            kernel(x, out, 20_000)
            kernel(out, out, 20_000)
            out += 1
            kernel(out, x, 0)
        assert x.tolist() == [50] * 256


def with_temporaries(x, indices):
    backward = (x + 1)[::-1]
    backward[0] = x[indices].sum()
    return backward * 2, backward[1:]


def test_no_device_memory_stays_behind(cupy, torch):
    def in_use():
        gc.collect()
        torch.cuda.synchronize()
        own = cupy.cuda.runtime.memPoolGetAttribute(gpu_at(0).pool, cupy.cuda.runtime.cudaMemPoolAttrUsedMemCurrent)
        return own, cupy.get_default_memory_pool().used_bytes(), torch.cuda.memory_allocated()

    kernel, host = kdsl.kernel(with_temporaries, target="cuda"), (np.ones(1 << 16), np.arange(9), np.full(9, 1 << 20))
    arrays = [host, [cupy.asarray(each) for each in host], [torch.from_numpy(each).cuda() for each in host]]
    before = in_use()
    for x, good, bad in arrays * 20:
        assert kernel(x, good)[0][:2].tolist() == [18, 4]
        with pytest.raises(IndexError):
            kernel(x, bad)
    assert in_use() == before
