import gc
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from fake_programs import Defer, FakeKernel, FakeProgram

import kdsl
from kdsl.interface.program import ABSENT, Binary, Layout, Read, Tier
from kdsl.interface.signature import Constant, ScalarSpec, spec
from kdsl.native.machine import host_machine

PYTHON_INT = ScalarSpec(np.dtype(int), python=True)


class Pair(NamedTuple):
    first: object
    second: object


@dataclass
class Box:
    content: object


def test_records_in_results_are_new_on_every_call():
    array, captured = np.zeros(3), np.ones(2)

    @kdsl.kernel
    def kernel(pair):
        n, given = pair
        return {"n": n, "inner": Pair(Box(n + 1), "text"), "arrays": (given, captured)}

    first, second = kernel((5, array)), kernel((5, array))
    for each in (first, second):
        assert (each["n"], each["inner"], type(each["inner"])) == (5, Pair(Box(6), "text"), Pair)
        assert each["arrays"][0] is array and each["arrays"][1] is captured
    assert first is not second and first["inner"].first is not second["inner"].first


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_tiers_are_built_when_first_reached(target):
    def body(tier_needed):
        if program.tier < tier_needed:
            raise Defer
        return int(program.tier)

    program = FakeProgram(body, PYTHON_INT)
    kernel = FakeKernel(lambda n: None, program, target)
    for needed, built in [(0, 1), (0, 1), (1, 2), (2, 3), (0, 3), (2, 3)]:
        assert kernel(needed) == needed
        assert program.builds == [(target, {}, Tier(tier)) for tier in range(built)]
    assert all((handle is None) == (target == "cpu") for _, _, handle, _ in program.runs)


def test_a_failed_build_is_raised_and_tried_again():
    class Flaky(FakeProgram):
        def build(self, *request):
            if failures:
                raise failures.pop()
            return super().build(*request)

    failures = [MemoryError("second"), MemoryError("first")]
    kernel = FakeKernel(lambda: None, Flaky())
    for message in ("first", "second"):
        with pytest.raises(MemoryError, match=message):
            kernel()
    assert kernel.natively() is None


def test_a_changed_read_drops_the_trace():
    names, module, cell, box = {"k": 1}, types.ModuleType("module"), types.CellType(1), Box(1)
    module.k, helper = 1, lambda: 1
    programs = []

    def trace():
        reads = [Read(names, name, names.get(name, ABSENT)) for name in ("k", "len")]
        reads += [Read(module, "k", module.k), Read(box, "content", box.content)]
        reads += [Read(cell, "cell_contents", cell.cell_contents), Read(helper, "__code__", helper.__code__)]
        program = FakeProgram(result=Constant(len(programs)), reads=tuple(reads))
        programs.append(weakref.ref(program))
        return program

    kernel = FakeKernel(lambda: None, trace)
    assert kernel.natively() == 0
    changes = [
        lambda: names.update(k=2),
        lambda: names.update(len=None),
        lambda: names.pop("k"),
        lambda: setattr(module, "k", 2),
        lambda: setattr(box, "content", 1.0),
        lambda: setattr(cell, "cell_contents", 2),
        lambda: setattr(helper, "__code__", (lambda: 2).__code__),
    ]
    for number, change in enumerate(changes, 1):
        change()
        assert kernel() == kernel.natively() == number
    gc.collect()
    assert [program() is not None for program in programs] == [False] * len(changes) + [True]


def test_a_captured_array_is_looked_at_on_every_call():
    captured = np.zeros(4)
    kernel = FakeKernel(lambda x: None, FakeProgram(captured=(captured,)))
    kernel.natively(captured)
    assert kernel.program.layouts[1] == Layout(0, same_as=0)
    kernel.natively(1)
    captured.resize((2, 2))
    kernel.natively(1)
    assert kernel.program.values[1].shape == (2, 2)
    assert len(kernel.signatures) == 3


def test_specialise_traces_and_builds_nothing():
    kernel = FakeKernel(lambda a, b, c, d: None)
    found = kernel.dispatcher.specialise((spec("f4", 2), spec("f4", 2), spec(int, 0)), {"d": np.zeros((2, 3)).T})
    assert (found.program, found.target) == (kernel.program, "cpu")
    assert found.layouts == {0: Layout(1), 1: Layout(1), 2: Layout(None), 3: Layout(0)}
    assert kernel.program.builds == []
    kernel(np.zeros((2, 2), "f4"), np.zeros((2, 2), "f4"), np.zeros((), int), np.zeros((2, 3)).T)
    assert len(kernel.signatures) == 1
    assert kernel.program.layouts == found.layouts


def test_first_calls_from_many_threads_trace_and_build_once():
    def trace():
        time.sleep(0.02)
        return program

    program = FakeProgram(lambda n: n, PYTHON_INT)
    kernel = FakeKernel(lambda n: None, trace)
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(kernel, range(100))) == list(range(100))
    assert len(kernel.signatures) == len(program.builds) == 1


def test_a_running_call_keeps_its_code_and_its_arrays():
    def body(array, wait):
        if wait:
            inside.set()
            assert go_on.wait(30)

    inside, go_on = threading.Event(), threading.Event()
    names, box = {"k": 0}, Box(np.zeros(3))
    kernel = FakeKernel(lambda box, wait: None, lambda: FakeProgram(body, reads=(Read(names, "k", names["k"]),)))
    kernel(box, False)
    caller = threading.Thread(target=kernel, args=(box, True))
    caller.start()
    assert inside.wait(30)
    array = weakref.ref(box.content)
    box.content, names["k"] = np.zeros(3), 1
    kernel(box, False)
    gc.collect()
    assert array() is not None
    go_on.set()
    caller.join()
    assert array() is None


def test_a_discarded_kernel_is_collected():
    kernel = FakeKernel(lambda x: None)
    kernel.natively(np.zeros(3))
    program = weakref.ref(kernel.program)
    del kernel
    gc.collect()
    assert program() is None


class _HoldsGil(FakeProgram):
    """Its result is whether the kernel runs with the GIL."""

    def build(self, target, arch, layouts, tier):
        source = """
            declare i32 @PyGILState_Check()
            define i32 @entry(ptr %handle, ptr %values, i32 %count, ptr %result) {
              %holds = call i32 @PyGILState_Check()
              %payload = getelementptr i64, ptr %result, i64 1
              store i32 %holds, ptr %payload
              ret i32 0
            }"""
        return Binary(host_machine().object_code(source), "entry", brief_extent=16)


@pytest.mark.parametrize(
    ("first", "second", "holds"), [(16, (16, 16), 1), (17, (1, 1), 0), (1, (17, 0), 0), (1, (2, 17), 0)]
)
def test_the_gil_is_kept_only_while_every_axis_is_short(first, second, holds):
    kernel = FakeKernel(lambda x, y: None, _HoldsGil(result=PYTHON_INT))
    assert kernel.natively(np.ones(first), np.ones(second)) == holds


def test_keywords_that_are_not_interned_match():
    kernel = FakeKernel(lambda first=0, other=0: None)
    for name, values in (("first", [1, 0]), ("other", [0, 1])):
        kernel.natively(**{name: 1})
        before = kernel.python_calls
        kernel(**{"".join(name): 1})
        assert (kernel.python_calls, kernel.program.values) == (before, values)
