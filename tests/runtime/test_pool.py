import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pool_tasks import meet, run_tasks
from processes import run_python

from kdsl.interface import abi
from kdsl.native.loader import load
from kdsl.native.machine import host_machine
from kdsl.native.writer import write_module
from kdsl.runtime import pool
from kdsl.runtime.entry import runtime_symbols
from kdsl.runtime.threads import get_num_threads, run_tasks_address, set_num_threads

HEAVY = 10**9
pytestmark = pytest.mark.usefixtures("four_threads")


def ranges_of(count, work):
    seen = []
    assert run_tasks(lambda first, last: seen.append((first, last, threading.get_native_id())), count, work) == 0
    return sorted(seen)


@pytest.mark.parametrize("work", [abi.UNKNOWN_WORK, 0, pool.MIN_SHARED_CYCLES, HEAVY, 2**63 - 1])
@pytest.mark.parametrize("count", [1, 2, 3, 5, 1001, 2**63 - 1])
def test_ranges_cover_the_units_once(count, work):
    firsts, lasts, _ = zip(*ranges_of(count, work), strict=True)
    assert [*firsts, count] == [0, *lasts]
    assert all(first < last for first, last in zip(firsts, lasts, strict=True))


def test_no_units_no_calls():
    assert ranges_of(0, HEAVY) == ranges_of(-3, abi.UNKNOWN_WORK) == []


def test_small_work_stays_on_the_calling_thread():
    assert ranges_of(1000, pool.MIN_SHARED_CYCLES - 1) == [(0, 1000, threading.get_native_id())]


def test_each_thread_starts_on_the_same_share_every_time():
    firsts = meet(4, HEAVY, count=4000)
    assert sorted(first for first, _ in firsts.values()) == [0, 1000, 2000, 3000]
    assert firsts[threading.get_native_id()][0] == 0
    assert meet(4, HEAVY, count=4000) == firsts


def test_even_work_takes_few_calls():
    set_num_threads(2)
    assert len(ranges_of(100_003 // 32, 20_000)) <= 8


def test_others_take_over_from_a_thread_that_is_held_up():
    done, rest_is_done = [], threading.Event()

    def task(first, last):
        if first == 0:
            return 0 if rest_is_done.wait(30) else -1
        done.extend(range(first, last))
        if len(done) == 999:
            rest_is_done.set()

    assert run_tasks(task, 1000) == 0


def test_a_failure_is_returned_and_then_forgotten():
    assert run_tasks(lambda first, last: -7 if first <= 900 < last else 0, 1000) == -7
    assert run_tasks(lambda first, last: 0, 1000) == 0


def test_a_failure_tells_the_others_to_stop_and_stays_the_status():
    poll, everyone = ctypes.CFUNCTYPE(ctypes.c_int32)(runtime_symbols()[abi.POLL]), threading.Barrier(4, timeout=30)
    answers = []

    def task(first, last):
        everyone.wait()
        if first == 2:
            return abi.Status.FAILED
        while (answer := poll()) == abi.Status.OK:
            time.sleep(0.001)
        answers.append(answer)
        return answer

    assert run_tasks(task, 4) == abi.Status.FAILED
    assert answers == [abi.Status.INTERRUPTED] * 3
    assert poll() == abi.Status.OK


def test_a_busy_pool_runs_other_calls_inline():
    inner = []

    def task(first, last):
        inner.append(ranges_of(100, HEAVY) == [(0, 100, threading.get_native_id())])

    run_tasks(task, 4)
    assert inner == [True] * 4


def test_many_quick_calls_from_many_threads_lose_nothing():
    def add_one(f, counts, first, last):
        with f.range(last, start=first) as index:
            counts[index] += 1

    def repeat(f, counts, count, times):
        with f.range(times) as turn:
            f.call(abi.RUN_TASKS, f.address_of(add_one), counts, count, abi.UNKNOWN_WORK)
            with f.range(count) as index:
                f.return_if(counts[index] != turn + 1, False)
        f.return_(True)

    library = load(host_machine().object_code(write_module({"repeat": repeat})), {abi.RUN_TASKS: run_tasks_address()})
    native = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(library.address("repeat"))

    def holds(count):
        counts = np.zeros(count, np.int64)
        return native(counts.ctypes.data, count, 20_000)

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(holds, [2, 7, 300]))
    assert holds(300)


def test_idle_workers_sleep_with_signals_blocked():
    workers = set(meet(4)) - {threading.get_native_id()}
    for worker in workers:
        status = Path(f"/proc/self/task/{worker}/status")
        deadline = time.monotonic() + 30
        while "(sleeping)" not in status.read_text():
            assert time.monotonic() < deadline
        blocked = int(status.read_text().split("SigBlk:")[1].split()[0], 16)
        assert blocked & 0b10  # SIGINT
    assert set(meet(4)) > workers


def test_threads_start_only_as_the_work_pays_for_them():
    started = run_python(
        f"""
        import os
        from pool_tasks import run_tasks
        before = len(os.listdir("/proc/self/task"))
        for work in (100, 9 * {pool.CYCLES_PER_THREAD}, 10**9):
            run_tasks(lambda first, last: 0, 1000, work)
            print(len(os.listdir("/proc/self/task")) - before)""",
        KDSL_NUM_THREADS="16",
    )
    assert started.split() == ["0", "2", "15"]


def test_fork_while_another_thread_has_the_pool_and_exit_under_it():
    statuses = run_python(
        """
        import os, threading
        from pool_tasks import meet, run_tasks
        inside = threading.Event()
        def stay(first, last):
            inside.set()
            threading.Event().wait()
        threading.Thread(target=run_tasks, args=(stay, 3), daemon=True).start()
        inside.wait()
        if os.fork() == 0:
            os._exit(len(meet(3)))
        print(os.waitstatus_to_exitcode(os.wait()[1]))""",
        KDSL_NUM_THREADS="3",
    )
    assert statuses == "3"


def test_the_default_count_follows_affinity():
    cpu = min(os.sched_getaffinity(0))
    source = f"import os, kdsl.runtime.threads as t; os.sched_setaffinity(0, [{cpu}]); print(t.get_num_threads())"
    assert run_python(source) == "1"


@pytest.mark.parametrize(
    ("own", "openmp", "count"), [("", "3", 3), ("", "2,1", 2), ("", "99", 8), ("", "0", 8), ("", "x", 8), ("5", "1", 5)]
)
def test_the_default_count_keeps_to_a_workers_share(monkeypatch, own, openmp, count):
    monkeypatch.setattr("kdsl.runtime.threads._count", None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("KDSL_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert get_num_threads() == count


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "99999"])
def test_a_bad_environment_variable_is_named(monkeypatch, text):
    monkeypatch.setattr("kdsl.runtime.threads._count", None)
    monkeypatch.setenv("KDSL_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"KDSL_NUM_THREADS.*{text}"):
        get_num_threads()


def test_bad_counts_are_refused():
    with pytest.raises(ValueError, match="from 1 to"):
        set_num_threads(0)
    with pytest.raises(TypeError):
        set_num_threads(2.0)
    assert get_num_threads() == 4
