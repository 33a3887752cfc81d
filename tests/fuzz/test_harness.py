"""The fuzzer notices what it is meant to notice. Faulty Python functions stand in for compiled kernels."""

import ctypes

import pytest
from fuzzing import heap, oracle
from fuzzing.cases import Case
from fuzzing.heap import HEAP
from fuzzing.oracle import Failure, Report
from fuzzing.reproduction import script_of
from fuzzing.scalars import IMPORTS
from fuzzing.shrinking import shrink
from fuzzing.worker import Worker
from processes import run_python

import kdsl
from kdsl.interface.abi import Block

EVERY_OTHER = {
    **{"dtype": "float64", "shape": (4,), "strides": (16,), "start": 0, "read_only": False},
    **{"buffer": "a", "at_end": True, "values": "small", "limit": 0, "seed": 0},
}


def case_of(body, **changes):
    return Case(f"{IMPORTS}def kernel(a):\n    {body}\n", [{"a": EVERY_OTHER | changes}], strict=False)


@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        ("a[1] = 1.0", "a[1] = np.nextafter(1.0, 2)", "wrong array (float)"),
        ("return 1, 0.0", "return 1, -0.0", "wrong result (float, sign of zero)"),
        ("return 1, 2", "return 1, np.int64(2)", "wrong type of result"),
        ("pass", "np.lib.stride_tricks.as_strided(a, strides=(8,))[1] = 0", "write outside the arrays"),
        ("a[4]", "pass", "a result instead of IndexError"),
        ("pass", "raise kdsl.CompileError('no')", "refused: no"),
        ("a[4]", "a[4]", "internal IndexError"),  # which names no line of the kernel
        ("a[4]", "raise IndexError('File \"<fuzzed 0>\", line 1')", "another message of IndexError"),
    ],
)
def test_a_difference_is_found(monkeypatch, right, wrong, kind):
    monkeypatch.setattr(kdsl, "kernel", lambda *_, **__: oracle.load(case_of(wrong).source))
    assert oracle.check(case_of(right), ["cpu"]).failure.kind.startswith(kind)


@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        ("return a + 1", "return (a + 1)[None]", "wrong dtype or shape of result"),
        ("return a", "return a[:]", "wrong identity of result"),
        ("return a[1:]", "return a[1:].copy()", "wrong view of an argument"),
        ("a[:] = 0; return a[1:]", "a[:] = 0; return a[:-1]", "wrong view of an argument"),
        ("t = a + 1; return t, t[1:]", "return a + 1, a[1:] + 1", "wrong overlap of results"),
        ("return np.broadcast_to(a, 4)", "return a[:]", "wrong right to write result"),
    ],
)
def test_a_difference_in_array_results_is_found(monkeypatch, right, wrong, kind):
    monkeypatch.setattr(kdsl, "kernel", lambda *_, **__: oracle.load(case_of(wrong).source))
    assert oracle.check(case_of(right)._replace(whole_arrays=True), ["cpu"]).failure.kind == kind


@pytest.mark.parametrize(
    ("steps", "faults"),
    [
        ("allocate write free", []),
        ("allocate", ["a leak"]),
        ("allocate overrun free", ["a write outside a new array"]),
        ("allocate free write", ["a write after free"]),
        ("allocate free free", ["a free of what is not allocated"]),
    ],
)
def test_the_heap_notices_misuse(steps, faults):
    with HEAP.watching() as found:
        for step in steps.split():
            if step == "allocate":
                block = Block.from_address(address := HEAP.malloc(200))
                block.start, block.size, block.returned = (start := address + 100), 16, False
            elif step == "free":
                HEAP.free(address)
            else:
                ctypes.memset(start, 0, 16 + (step == "overrun"))
    assert found == faults


def test_kernels_allocate_on_the_watched_heap(monkeypatch):
    monkeypatch.setattr(heap, "_is_poison", lambda *_: False)
    assert oracle.check(case_of("return a + 1")._replace(whole_arrays=True), ["cpu"]).failure.kind.startswith("a write")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a *= 2.0**40", "would round"),
        ("a[::2][:] = a[:2]", "different strides"),
        ("b = a.astype(np.float32) * 0 + 2000; b @ (b[:, None] * np.array([1, -1, 1, -1], 'f')[:, None] * 2)", "round"),
        ("a0 = a[:, None]\n    for i in kdsl.parallel(4):\n        w1 = a0[i]\n        w1 += a0[0]", "promise"),
    ],
)
def test_an_array_program_that_may_differ_is_skipped(body, reason):
    [skipped] = oracle.check(case_of(body)._replace(whole_arrays=True), []).skipped
    assert reason in skipped


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return len(a) << 62", "beyond int64"),
        ("return 1.0 / (len(a) - 4)", "division by zero"),
        ("return np.uint8(a[0] + 1000)", "beyond the range"),
        ("s = 0.0; s = max(s, -0.0)", "sign of zero"),
        ("for i in kdsl.parallel(4): a[i] = a[i - 1]", "promise"),
    ],
)
def test_a_listed_difference_is_skipped(body, reason):
    [skipped] = oracle.check(case_of(body), []).skipped
    assert reason in skipped


@pytest.mark.parametrize(
    ("body", "strict"),
    [
        ("for i in range(4): a[0] += a[i] * 0.5", False),
        ("for i in range(4): a[0] += a[i] * 0.1", True),
        ("for i in range(4): a[0] += 2.0 ** (20 * i)", True),
    ],
)
def test_floats_that_round_are_compared_strictly(monkeypatch, body, strict):
    asked = []
    monkeypatch.setattr(kdsl, "kernel", lambda function, **options: asked.append(options["strict"]) or function)
    oracle.check(case_of(body), ["cpu"])
    assert asked == [strict]


def test_a_worker_outlives_stray_reads_and_hangs():
    # The audit's stand-in for an array has no `ctypes`, so it is the plain run that reads.
    beyond = "import ctypes; ctypes.c_char.from_address(a.ctypes.data + {}).value"
    with Worker(patience=3) as worker:
        assert worker.check(case_of(beyond.format(56)), []).failure.kind == "crash (SIGSEGV)"
        assert worker.check(case_of(beyond.format(-1), at_end=False), []).failure.kind == "crash (SIGSEGV)"
        assert worker.check(case_of("import time; time.sleep(60)"), []).failure.kind == "hang"
        assert worker.check(case_of(beyond.format(55)), []).failure is None


def test_shrinking_keeps_only_what_fails():
    class FailsOnRemainders:
        def check(self, case, _):
            return Report(failure if "%" in case.source else None)

    failure = Failure("cpu", "wrong", "", 0, strict=False)
    case = case_of("a[0] = 1\n    if a[1] > 0:\n        a[2] = abs(a[3] % 2) + 1")
    assert shrink(case, failure, FailsOnRemainders(), seconds=10)[0].source.endswith("(a):\n    a[2] = a[3] % 2\n")


def test_a_reproduction_runs_by_itself(tmp_path):
    script = tmp_path / "failure.py"
    script.write_text(script_of(case_of("return len(a)"), Failure("cpu", "wrong", "one\ntwo", 0, strict=False)))
    printed = run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    assert "CPython returns 4" in printed
    assert "kdsl returns 4" in printed
