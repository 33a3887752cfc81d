"""Allocations, frees and the arrays that leave a kernel, from IR that places them by hand."""

import ctypes
import functools
import gc
import weakref

import numpy as np
import pytest
from agreement import TARGETS
from ir_kernels import ir_kernel

from kdsl.interface.signature import ArrayResult, Record, Shell

VECTOR = ArrayResult(np.dtype(float), 1)

# Each step adds one into a new array. The results are its odd elements, and itself.
STEPS = """
func.func @steps(%x: VECTOR, %count: i64, %n: i64, %fail: i1) -> (VECTOR, i64, VECTOR, i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %new = arith.constant -2 : i64
  %step = arith.constant 1.0 : f64
  %true = arith.constant true
  %length = kd.dim %x, 0 : VECTOR
  %last, %origin = scf.for %t = %zero to %count step %one iter_args(%old = %x, %o = %zero) -> (VECTOR, i64) : i64 {
    %forgotten = kd.alloc(%n) : VECTOR
    %next = kd.alloc(%length) {kd.result} : VECTOR
    kd.parallel %i : i64 = %zero : i64 to %length : i64 step %one : i64 {
      %value = kd.load %old[%i] : VECTOR -> f64
      %sum = arith.addf %value, %step : f64
      kd.store %sum, %next[%i] : f64 -> VECTOR
    }
    kd.free %next : VECTOR keeping %next : VECTOR
    kd.free %old : VECTOR keeping %next : VECTOR
    scf.yield %next, %new : VECTOR, i64
  }
  %fine = arith.xori %fail, %true : i1
  kd.check %fine else "ValueError" "asked to"()
  %half = arith.divui %length, %two : i64
  %stride = kd.stride %last, 0 : VECTOR
  %double = arith.muli %stride, %two : i64
  %odd = kd.strided %last[%one] shape(%half) strides(%double) : VECTOR -> VECTOR
  %view = arith.addi %origin, %one : i64
  func.return %odd, %view, %last, %origin : VECTOR, i64, VECTOR, i64
}
"""


@functools.cache
def _steps(target):
    return ir_kernel(STEPS, Record(Shell(tuple, ()), (VECTOR, VECTOR)), target)


@pytest.fixture(params=TARGETS)
def steps(request):
    kernel = _steps(request.param)
    return lambda x, count, n=1, fail=False: [kernel(x, count, n, fail) for _ in range(2)][-1]  # natively, if it can


class _MallocInfo(ctypes.Structure):
    _fields_ = [(f"field{at}", ctypes.c_size_t) for at in range(10)]


def allocated_bytes():
    gc.collect()
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    info = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo2", ctypes.CDLL(None)))()
    return info.field4 + info.field7  # mapped, and in the heap


def test_results_that_share_a_block_alias_and_keep_it(steps):
    odd, last = steps(np.arange(6.0), 3)
    assert last.tolist() == [3, 4, 5, 6, 7, 8]
    last[1] = -1
    del last
    steps(np.zeros(6), 3)
    assert odd.tolist() == [-1, 6, 8]


def test_a_whole_block_is_an_array_that_owns_its_data():
    for _ in range(2):
        odd, last = _steps("cpu")(np.arange(6.0), 1, 1, False)
        assert last.flags.owndata and last.base is None and odd.base is last and last.ctypes.data % 64 == 0
        del odd
        last.resize(100_000)
        assert last[:8].tolist() == [1, 2, 3, 4, 5, 6, 0, 0]


def misaligned(values):
    records = np.zeros(len(values), "u1,f8")
    records["f1"] = values
    return records["f1"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.arange(6.0),
        lambda: np.arange(18.0)[::-3],
        lambda: misaligned(np.arange(6.0)),
        lambda: misaligned(np.arange(6.0))[::-1],
        lambda: np.zeros((6, 100_000))[:, 5],
    ],
)
@pytest.mark.parametrize("writable", [True, False])
def test_an_argument_comes_back_as_itself_and_its_view_aliases_it(steps, make, writable):
    x = make()
    x.flags.writeable = writable
    odd, last = steps(x, 0)
    assert last is x
    assert odd.__array_interface__ == x[1::2].__array_interface__
    memory = weakref.ref(x if x.base is None else x.base)
    del x, last
    gc.collect()
    assert memory() is not None
    del odd
    gc.collect()
    assert memory() is None


def test_empty_results(steps):
    assert [array.shape for array in steps(np.zeros(0), 2, 0)] == [(0,), (0,)]


@pytest.mark.parametrize("extent", [2**48, 2**48 + 1, 2**61, 2**63 - 1])
def test_an_impossible_size_is_a_memory_error(steps, extent):
    with pytest.raises(MemoryError, match=rf"shape \({extent},\) and data type float64"):
        steps(np.zeros(2), 1, extent)


def test_nothing_leaks_on_any_path(steps):
    x = np.zeros(1 << 14)

    def run():
        steps(x, 3, len(x))
        with pytest.raises(ValueError, match="asked to"):
            steps(x, 3, len(x), fail=True)

    run()
    before = allocated_bytes()
    for _ in range(10):
        run()
    assert allocated_bytes() - before < 4 * x.nbytes


def test_tensors_give_tensors(steps):
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0, dtype=torch.float64)
    odd, last = steps(x, 1)
    last[1] = -1
    assert type(odd) is torch.Tensor and odd.tolist() == [-1, 4, 6]
    odd, last = steps(x, 0)
    assert last is x and odd.data_ptr() == x[1:].data_ptr() and odd.tolist() == [1, 3, 5]
