"""Compiled kernels on every kind of device: the simulator, the stand-in driver, and a GPU where there is one."""

import numpy as np
import pytest
from fake_libraries import CupyArray, TorchTensor

import kdsl
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import replace
from kdsl.interface.dtypes import dtype_named
from kdsl.lowering import pipeline
from kdsl.rewrites.gpu.grids import launch_grid


def scale(a, x, out):
    for i in kdsl.parallel(len(x)):
        out[i] = a * x[i]
    return out


def gather_and_sum(x, indices):
    total = 0.0
    for i in kdsl.parallel(len(indices)):
        total += x[indices[i]]
    return total


@pytest.mark.parametrize("name", ["float32", "bfloat16", "complex64"])
def test_a_launch_on_host_arrays(device_target, name):
    x = np.arange(700).astype(dtype_named(name))[::-1]
    out = kdsl.kernel(scale, target=device_target)(x.dtype.type(2), x, np.zeros_like(x))
    assert out.tobytes() == (x + x).tobytes()


def test_a_reduction_and_an_error_on_the_device(device_target):
    kernel, x, indices = kdsl.kernel(gather_and_sum, target=device_target), np.arange(50.0), np.arange(3000) % 50
    assert kernel(x, indices) == x[indices].sum()
    indices[2345] = 77
    with pytest.raises(IndexError, match="index 77 is out of bounds for axis 0 with size 50") as raised:
        kernel(x, indices)
    assert "total += x[indices[i]]" in raised.value.__notes__[0]
    assert kernel(x, indices[:0]) == 0


def test_device_arrays_choose_the_target_and_are_not_waited_for(gpu):
    x, out = gpu.array(np.arange(300.0)), TorchTensor(gpu, gpu.array(np.zeros(300)))
    assert kdsl.kernel(scale)(2.0, CupyArray(x), out) is out
    assert not out.elements.any()
    gpu.drain(0)
    np.testing.assert_array_equal(out.elements, 2 * x)


def test_a_complex_device_array_that_is_aligned_only_to_its_parts(gpu):
    x = gpu.array(np.arange(8.0))[1:-1].view(complex)
    kdsl.kernel(scale)(1j, CupyArray(x), CupyArray(x))
    gpu.drain(0)
    assert list(x) == [-2 + 1j, -4 + 3j, -6 + 5j]


def test_shared_memory_up_to_the_devices_limit(device_target, monkeypatch):
    def lower(function, *_):
        (loop,) = [op for op in function.walk() if isinstance(op, kd.ParallelOp)]
        b, (a, _, out) = Builder.before(loop), function.args
        (length,) = b.shape(out)

        def body(grid):
            shared, last = grid.shared(np.dtype(float), [length]), grid.b.sub(length, 1)
            grid.b.store(a, shared, [last])
            grid.b.store(grid.b.load(shared, [last]), out, [last])

        launch_grid(b, 1, 1, body)
        replace(loop)

    monkeypatch.setattr(pipeline, "map_to_grids", lower)
    kernel = kdsl.kernel(scale, target=device_target, cache=False)
    assert kernel(2.0, np.ones(1), np.zeros(8000))[-1] == 2
    with pytest.raises(RuntimeError, match=r"needs 800000 bytes of shared memory, and this GPU has \d+"):
        kernel(2.0, np.ones(1), np.zeros(100_000))


def test_a_launch_that_the_driver_refuses(gpu):
    gpu.failing["cuLaunchKernel"] = 700
    with pytest.raises(RuntimeError, match="cuLaunchKernel failed with CUDA driver error 700"):
        kdsl.kernel(scale, target="cuda")(2.0, np.ones(3), np.zeros(3))
