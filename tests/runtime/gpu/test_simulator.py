import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_double, c_float, c_int8, c_int16, c_int32

import numpy as np
import pytest
from device_programs import Host, binary, double

from kdsl.runtime.gpu import session
from kdsl.runtime.gpu.simulator.kernels import SimulatedKernel, kernels_of

INVALID_VALUE, INVALID_HANDLE, ILLEGAL_ADDRESS = 1, 400, 700
TWICE = binary("sim", workspace_bytes=64)

TAKE_TICKETS = """
define ptx_kernel void @tickets(ptr addrspace(1) %counter, ptr addrspace(1) %order) {
  %i = call i64 @global_index()
  %ticket = atomicrmw add ptr addrspace(1) %counter, i64 1 syncscope("device") monotonic, align 8
  %slot = getelementptr i64, ptr addrspace(1) %order, i64 %ticket
  store i64 %i, ptr addrspace(1) %slot, align 8
  ret void
}
"""

EVERY_FEATURE = """
@table = internal addrspace(1) constant [3 x double] [double 10.0, double 20.0, double 30.0], align 8
declare double @llvm.fma.f64(double, double, double)
declare double @llvm.sqrt.f64(double)

define ptx_kernel void @sum(ptr addrspace(1) %out, i8 %a, i16 %b, i32 %c, float %d, double %e) {
  %i = call i64 @global_index()
  %entry = getelementptr double, ptr addrspace(1) @table, i64 %i
  %weight = load double, ptr addrspace(1) %entry, align 8
  %a.f = sitofp i8 %a to double
  %b.f = sitofp i16 %b to double
  %c.f = sitofp i32 %c to double
  %d.f = fpext float %d to double
  %root = call double @llvm.sqrt.f64(double %e)
  %ab = call double @llvm.fma.f64(double %weight, double %a.f, double %b.f)
  %cd = call double @llvm.fma.f64(double %c.f, double %d.f, double %root)
  %total = fadd double %ab, %cd
  %old = atomicrmw fadd ptr addrspace(1) %out, double %total monotonic, align 8
  ret void
}

define ptx_kernel void @claim(ptr addrspace(1) %flag) {
  %old = cmpxchg ptr addrspace(1) %flag, i32 0, i32 7 monotonic monotonic, align 4
  ret void
}
"""


def test_every_parameter_type_with_tables_intrinsics_and_atomics(device_target):
    out, flag = np.zeros(1), np.zeros(1, np.int32)
    with session(device_target, {0: out, 1: flag}, frozenset({0, 1})) as call:
        host = Host(call.handle(binary(device_target, EVERY_FEATURE, ["claim", "sum"], arch=call.arch)))
        scalars = c_int8(-2), c_int16(-300), c_int32(70000), c_float(0.5), c_double(16)
        assert host.launch(1, 3, call.tensors[0].data, *scalars, function=1) == 0
        assert host.launch(2, 2, call.tensors[1].data, function=0) == 0
    assert out[0] == 60 * -2 + 3 * (-300 + 35000 + 4)
    assert flag[0] == 7


@pytest.mark.parametrize(
    ("grid", "block", "expected"),
    [(1, 1, [0]), (1, 6, [5, 3, 1, 0, 2, 4]), (5, 1, [3, 1, 0, 2, 4]), (2, 3, [4, 3, 5, 1, 0, 2])],
)
def test_threads_run_once_each_and_not_in_order(grid, block, expected):
    order = np.full(grid * block, -1)
    with session("sim", {0: np.zeros(1, np.int64), 1: order}, frozenset({1})) as call:
        host = Host(call.handle(binary("sim", TAKE_TICKETS, ["tickets"])))
        assert host.launch(grid, block, call.tensors[0].data, call.tensors[1].data) == 0
    assert order.tolist() == expected


def test_special_registers_of_three_axes():
    registers = [f"{name}.{axis}" for name in ("ctaid", "tid", "nctaid", "ntid") for axis in "xyz"]
    declared = ("ctaid.x", "tid.x", "ntid.x")
    lines = [f"declare i32 @llvm.nvvm.read.ptx.sreg.{name}()" for name in registers if name not in declared]
    lines.append("define ptx_kernel void @sums(ptr addrspace(1) %out) {")
    for position, name in enumerate(registers):
        lines += [
            f"%{name} = call i32 @llvm.nvvm.read.ptx.sreg.{name}()",
            f"%{name}.slot = getelementptr i32, ptr addrspace(1) %out, i32 {position}",
            f"%{name}.old = atomicrmw add ptr addrspace(1) %{name}.slot, i32 %{name} monotonic",
        ]
    shape, sums = (2, 3, 4, 5, 6, 7), np.zeros(12, np.int32)
    with session("sim", {0: sums}, frozenset({0})) as call:
        host = Host(call.handle(binary("sim", "\n".join([*lines, "ret void }"]), ["sums"])))
        assert host.launch(shape[:3], shape[3:], call.tensors[0].data) == 0
    indices = np.indices(shape).reshape(6, -1)
    assert sums.tolist() == [*indices.sum(axis=1), *(extent * indices.shape[1] for extent in shape)]


@pytest.mark.parametrize(
    ("grid", "block"),
    [(0, 1), (1, 0), (2**31, 1), (1, 1025), ((1, 65536, 1), 1), (1, (1, 1, 65)), (1, (64, 32, 1))],
)
def test_launch_limits(grid, block):
    with session("sim", {}, frozenset()) as call:
        assert Host(call.handle(TWICE)).launch(grid, block, 0, 1, 0, 1, 0) == INVALID_VALUE


def test_the_largest_launch_is_allowed(monkeypatch):
    monkeypatch.setattr(SimulatedKernel, "run", lambda *_: None)  # it would take hours
    nothing = binary("sim", "define ptx_kernel void @nothing() { ret void }", ["nothing"])
    with session("sim", {}, frozenset()) as call:
        host = Host(call.handle(nothing))
        assert host.launch(2**31 - 1, 1024, shared_bytes=163 * 1024) == 0
        assert host.launch(1, 1, shared_bytes=163 * 1024 + 1) == INVALID_VALUE


def test_host_memory_is_not_device_memory():
    x = np.ones(4)
    with session("sim", {0: x}, frozenset({0})) as call:
        host, on_device, on_host = Host(call.handle(TWICE)), call.tensors[0].data, x.ctypes.data
        assert host.launch(1, 4, on_device, 1, on_host, 1, 4) == ILLEGAL_ADDRESS
        assert host.memset(on_host, 0, 8) == INVALID_VALUE
        assert host.memset(on_device, 0, 4096) == INVALID_VALUE
        assert host.copy_to_host(on_host, on_host, 8) == INVALID_VALUE
        assert host.copy_to_host(on_device, on_device, 8) == INVALID_VALUE
        assert host.copy_to_host(on_host, on_device - 4096, 8) == INVALID_VALUE
    assert x.tolist() == [1] * 4


def test_a_pointer_into_an_empty_array_may_be_anything():
    with session("sim", {0: np.empty((3, 0))}, frozenset({0})) as call:
        assert Host(call.handle(TWICE)).launch(1, 1, call.tensors[0].data - 2**30, 1, 0, 1, 0) == 0


def test_another_calls_stream_and_functions_are_refused():
    with session("sim", {}, frozenset()) as call, session("sim", {}, frozenset()) as other:
        host = Host(call.handle(binary("sim", TAKE_TICKETS, ["tickets"])))
        foreign = Host(other.handle(TWICE)).context
        host.context.functions = foreign.functions
        assert host.launch(1, 1, 0, 1, 0, 1, 0) == INVALID_HANDLE
        host.context.stream = foreign.stream
        assert host.synchronize() == INVALID_HANDLE


def test_fresh_memory_is_garbage():
    with session("sim", {}, frozenset()) as call:
        host = Host(call.handle(TWICE))
        assert (np.frombuffer(host.read(host.context.workspace, 64), np.float32) > 1e30).all()


def test_the_host_functions_error_gets_the_reason():
    with pytest.raises(RuntimeError, match=r"status 1\n.*the block \(2048, 1, 1\) is empty or larger"):
        with session("sim", {}, frozenset()) as call:
            raise RuntimeError(f"status {Host(call.handle(TWICE)).launch(1, 2048, 0, 1, 0, 1, 0)}")


def test_an_interrupt_during_a_launch_reaches_the_caller(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SimulatedKernel, "run", interrupt)
    with pytest.raises(KeyboardInterrupt), session("sim", {}, frozenset()) as call:
        if status := Host(call.handle(TWICE)).launch(1, 1, 0, 1, 0, 1, 0):
            raise RuntimeError(status)


@pytest.mark.parametrize("name", ["llvm.nvvm.read.ptx.sreg.smid", "rand"])
def test_a_function_that_the_simulator_lacks_is_named(name):
    code = f"declare i32 @{name}()\ndefine ptx_kernel void @k() {{ %r = call i32 @{name}()\nret void }}"
    with pytest.raises(NotImplementedError, match=name), session("sim", {}, frozenset()) as call:
        call.handle(binary("sim", code, ["k"]))


def test_threads_share_a_binary():
    def run(seed):
        x, out = np.arange(200_000.0 + seed), np.zeros(200_000 + seed)
        for _ in range(5):
            out[:] = 0
            with session("sim", {0: x, 1: out}, frozenset({1})) as call:
                double(call, TWICE)
            np.testing.assert_array_equal(out, 2 * x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))


def test_compiled_code_lasts_as_long_as_its_binary():
    program = binary("sim", workspace_bytes=1)
    kernel = weakref.ref(kernels_of(program)[0])
    assert kernels_of(program)[0] is kernel()
    del program
    gc.collect()
    assert kernel() is None


def test_the_simulator_needs_neither_cupy_nor_xdsl():
    script = (
        "import sys, numpy\n"
        "from kdsl.runtime.gpu import session\n"
        "with session('sim', {0: numpy.ones(3)}, frozenset({0})): pass\n"
        "assert not {'cupy', 'xdsl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
