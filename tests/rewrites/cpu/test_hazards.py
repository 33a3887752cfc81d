"""Loops that come close to what lanes may do, and would go wrong if their accesses were moved or repeated."""

import ctypes

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, whole
from fuzzing.memory import guarded
from processors import plan_for

import kdsl


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    plan_for("x86-64-v3", monkeypatch, last_cache=1 << 11)


def before_a_guard_page(values):
    array = guarded(values.nbytes, at_end=True).view(values.dtype)
    array[:] = values
    return array


@ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_int64)
def peek(address, index):
    return ctypes.c_double.from_address(address + 8 * index).value


def test_a_dependence_from_one_arm_of_a_branch_to_the_other():
    def mark(a, flags):
        for i in range(len(a) - 1):
            if flags[i] > 0:
                a[i + 1] = flags[i]
            else:
                a[i] = np.sqrt(flags[i] * flags[i]) + 20

    assert "simd.store" in fast_ir(mark, whole(1, dtype="f4"), whole(1, dtype="f4"))
    assert_agrees(kdsl.kernel(mark, cache=False), (np.zeros(200, "f4"), whole(200, dtype="f4")))


def test_a_call_reads_what_the_iteration_before_wrote():
    def chain(x, out):
        for i in range(1, len(x)):
            out[i] = peek(out.ctypes.data, i - 1) + np.exp(x[i])

    assert_agrees(kdsl.kernel(chain, cache=False), (np.zeros(100), np.zeros(100)))


def test_a_call_between_the_stores_of_a_row():
    def twice(x, out):
        for i in kdsl.parallel(len(x)):
            out[i, 0] = np.sqrt(x[i])
            out[i, 1] = peek(out.ctypes.data, 2 * i)

    assert_agrees(kdsl.kernel(twice, cache=False), (np.ones(600), np.zeros((600, 2))))


def test_no_call_is_repeated_to_align_the_stores():
    calls = []
    note = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: calls.append(x) or x)

    @kdsl.kernel(cache=False)
    def fill(x, out):
        for i in kdsl.parallel(len(x)):
            for j in kdsl.parallel(x.shape[1]):
                out[i, j] = note(x[i, j]) + np.exp(x[i, j])

    fill(np.zeros((40, 201)), np.zeros((40, 201)))
    assert len(calls) == 40 * 201


def test_a_row_is_not_read_before_its_length_is_checked():
    @kdsl.kernel(cache=False)
    def products(x, out):
        for i in kdsl.parallel(len(out)):
            lead = x[2 * i]
            first, second = x[2 * i : 2 * i + 2]
            out[i] = lead + first * second

    with pytest.raises(ValueError, match="unpack"):
        products(before_a_guard_page(whole(127)), np.zeros(64))


def test_a_search_does_not_read_ahead_where_a_record_moves_its_index():
    @kdsl.kernel(checks=False, cache=False)
    def search(x, ahead):
        best = 0
        for i in range(len(x)):
            if x[i + (ahead & 15)] > best:
                best, ahead = x[i + (ahead & 15)], 0
        return best

    assert search(before_a_guard_page(np.arange(16)), 15) == 15
