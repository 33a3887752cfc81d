"""CUTLASS itself: nvcc builds what `offload` writes, and a GPU runs it where there is one."""

import ctypes
import importlib.util
import subprocess

import layers
import numpy as np
import pytest
from agreement import assert_identical
from cuda_cpp import nvcc
from ml_dtypes import bfloat16

import kdsl
from kdsl.codegen.cuda.offloads import unit_of
from kdsl.contrib import cutlass
from kdsl.interface.imports import DECLINED
from kdsl.ir import foreign
from kdsl.runtime.gpu import driver
from kdsl.runtime.gpu.nvcc import entry_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("cutlass_library"), reason="nvidia-cutlass is missing")


def offloaded(function):
    return kdsl.kernel(function, rewrites=[cutlass.offload])


@pytest.mark.parametrize(
    ("function", "dtype", "orders", "instruction"),
    [
        (layers.gelu_by_erf, np.float16, "CF", "f32.f16.f16.f32"),
        (layers.gelu_by_tanh, np.float32, "FC", "fma.rn.f32"),
    ],
)
def test_nvcc_builds_and_links_it(function, dtype, orders, instruction, monkeypatch):
    lowered = offloaded(function).lower(*layers.operands(dtype, 16, 16, 16, orders), target="cuda", arch="sm_80")
    op = next(op for op in lowered.module("split").walk() if isinstance(op, foreign.OffloadOp))
    run, programs = subprocess.run, []

    def run_and_keep(command, cwd, **options):
        done = run([*command, "--keep"], cwd=cwd, **options)
        programs.extend(path.read_text() for path in cwd.glob("*.ptx"))
        return done

    nvcc()
    monkeypatch.setattr(subprocess, "run", run_and_keep)
    entry = entry_of(unit_of(op), "sm_80")
    (ptx,) = programs
    assert instruction in ptx and "tf32" not in ptx and ".ftz" not in ptx.replace(".approx.ftz", "")
    assert entry(None, (ctypes.c_int64 * 32)()) == DECLINED  # empty arrays


def test_gelu_with_scipys_erf_is_one_group():
    from scipy.special import erf

    def layer(x, w, bias):
        h = x @ w + bias
        return h / 2 * (1 + erf(h * 0.5**0.5))

    text = offloaded(layer).lower(*layers.operands(np.float32, 2, 2, 2), target="cuda", arch="sm_80").cuda()
    assert "int cutlass_gemm_bias_gelu(" in text and "erff(" in text


@pytest.fixture
def torch():
    try:
        driver.connect()
    except RuntimeError as error:
        pytest.skip(str(error).partition(". ")[0])
    return pytest.importorskip("torch")


def on_gpu(torch, array):
    bits = torch.from_numpy(array.view(f"i{array.itemsize}")).cuda()
    return bits.view(getattr(torch, array.dtype.name))


def on_host(torch, tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).cpu().numpy().view(np.dtype(name))


@pytest.fixture
def statuses(monkeypatch):
    """What each call of a generated function has answered."""
    seen, prototype = [], ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)

    def watched(unit, arch):
        entry = ctypes.cast(entry_of(unit, arch), prototype)
        return prototype(lambda *arguments: seen.append(entry(*arguments)) or seen[-1])

    monkeypatch.setattr("kdsl.runtime.linking.entry_of", watched)
    return seen


@pytest.mark.parametrize(
    ("function", "dtype", "orders"),
    [
        (layers.relu, np.float16, "CC"),
        (layers.product, bfloat16, "FF"),
        (layers.gelu_by_erf, np.float16, "CF"),
        (layers.gelu_by_tanh, np.float16, "FC"),
        (layers.relu, np.float32, "CF"),
    ],
)
def test_a_gpu_runs_it(torch, statuses, function, dtype, orders):
    kernel = offloaded(function)

    def check(arrays):
        got = on_host(torch, kernel(*(on_gpu(torch, array) for array in arrays)))
        with np.errstate(all="ignore"):
            want = function(*arrays).astype(got.dtype)  # ml_dtypes gives products in float32
        assert_identical(got, want, ulps=2 * ("gelu" in function.__name__))

    x, w, bias = layers.operands(dtype, 200, 264, 72, orders)
    x[3, 5] = np.nan
    x[7, 1] *= 1 + 2.0**-14  # which tf32 would lose
    check((x, w, bias))
    assert statuses == [0]
    check(layers.operands(dtype, 37, 21, 13, orders))
    assert statuses == [0, 0 if dtype == np.float32 else DECLINED]


def test_a_gpu_captures_its_first_call_in_a_graph(torch, statuses):
    arrays = layers.operands(np.float16, 128, 64, 32)
    x, w, bias = (on_gpu(torch, array) for array in arrays)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = offloaded(layers.relu)(x, w, bias)
    x *= 2
    graph.replay()
    assert_identical(on_host(torch, out), layers.relu(2 * arrays[0], *arrays[1:]))
    assert statuses == [0]
