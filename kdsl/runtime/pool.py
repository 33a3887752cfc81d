"""The native thread pool behind `abi.RUN_TASKS`.

Each thread has a `Seat`, and the caller has the first. The caller puts a contiguous share of the units on each seat and
invites its worker. Everyone works through their own share, and then through the others'. An invitation that was not
taken up by then is withdrawn, so the caller waits only for workers that are running tasks.

A seat's state orders all other memory: the caller releases INVITED, the worker acquires it on its way to WORKING and
releases IDLE, and the caller acquires that.
"""

import ctypes
import time
from ctypes import c_int32, c_int64
from enum import IntEnum

from kdsl.interface import abi
from kdsl.interface.abi import Status
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function, write_module
from kdsl.runtime.callbacks import CALLBACKS, RAISE_FOR_TEAM, Callbacks, Team
from kdsl.runtime.posix import nanoseconds, start_thread, timespec
from kdsl.runtime.watchdog import TICK_NANOSECONDS

MAX_THREADS = 1024
POOL = "kdsl_pool"

# With n threads a call takes about `work / n + n * CYCLES_PER_THREAD` cycles, which is least where the two are equal.
CYCLES_PER_THREAD = 1_500
MIN_SHARED_CYCLES = 4 * CYCLES_PER_THREAD
MIN_WAKING_CYCLES = 200_000  # a shorter call is over before a sleeping worker arrives
MIN_RANGE_CYCLES = 3_000  # hides the cost of claiming a range and calling the task

# The largest range is this fraction of a share: it bounds how long one thread can be left working alone.
EVEN_RANGES = 8
UNEVEN_RANGES = 64

SPIN_NANOSECONDS = 200_000
POLITE_NANOSECONDS = 20_000  # from here on a spinning thread offers its core to others
PAUSES_PER_CLOCK_READING = 32


class State(IntEnum):
    IDLE = 0
    ASLEEP = 1
    INVITED = 2
    WORKING = 3
    AWAITED = 4  # working, and the caller sleeps until that is over


class Seat(ctypes.Structure):
    _fields_ = (
        # One cache line carries the whole invitation.
        ("state", c_int64),
        ("next", c_int64),
        ("end", c_int64),
        ("task", c_int64),
        ("closure", c_int64),
        ("threads", c_int64),
        ("smallest_range", c_int64),
        ("largest_range", c_int64),
        ("semaphore", c_int64 * 8),
    )


class Pool(ctypes.Structure):
    _fields_ = (
        ("seats", Seat * MAX_THREADS),
        ("team", Team),
        ("padding", c_int64 * 12),  # workers read the status all the time, so it does not share a line with `busy`
        ("busy", c_int64),
        ("thread_limit", c_int64),
        ("workers", c_int64),
        ("last_short_call", c_int64),
    )


def pool_source(triple: str | None = None) -> str:
    return write_module({abi.RUN_TASKS: _run_tasks}, triple)


def _pool(f: Function) -> Struct:
    return f.static(POOL, Pool).struct(Pool)


def _seat(f: Function, index: Word | int) -> Struct:
    return _pool(f).seats.struct(Seat, index)


def _team(f: Function) -> Struct:
    return _pool(f).team.struct(Team)


def _set_own_team(f: Function, team: Word | int) -> None:
    f.call("pthread_setspecific", f.extern(CALLBACKS).struct(Callbacks).team_key, team)


def _report(f: Function, status: Word) -> None:
    """The first status stays: those that follow may only say that a thread was told to stop."""
    with f.if_(status != Status.OK):
        _team(f).cell("status").replace(Status.OK, status, "monotonic")
        tick = f.extern(abi.TICK).cell()  # brings the others out of their long loops, also where no watchdog runs
        tick.store(tick.load("monotonic") + 1, "release")


def _run_tasks(f: Function, task: Word, closure: Word, count: Word, work: Word) -> None:
    f.return_if(count <= 0)
    pool = _pool(f)
    most = pool.cell("thread_limit").load("monotonic").at_most(count)
    worth_sharing = (most > 1) & ((work == abi.UNKNOWN_WORK) | (work >= MIN_SHARED_CYCLES))
    with f.if_(worth_sharing), f.if_(pool.cell("busy").replace(0, 1, "acquire")):
        threads = f.call(_muster, most, work)
        with f.if_(threads > 1):
            _invite(f, threads, task, closure, count, work)
            _set_own_team(f, pool.team)
            f.call(_take_part, 0)
            _join(f, threads)
            _set_own_team(f, 0)
            team = _team(f)
            status = team.status
            with f.if_(status != Status.OK):
                team.status = Status.OK
                with f.if_(team.exception[0] != 0):
                    f.call(RAISE_FOR_TEAM, team.address)
            pool.cell("busy").store(0, "release")
            f.return_(status)
        pool.cell("busy").store(0, "release")
    f.return_(f.call(task, closure, 0, count, returns=c_int32))


def _muster(f: Function, most: Word, work: Word) -> None:
    """How many threads to use, the caller included. Starts those that are missing."""
    pool = _pool(f)
    threads = f.variable(most)
    with f.if_(work != abi.UNKNOWN_WORK):
        with f.if_((work < MIN_WAKING_CYCLES) & (_seat(f, 1).cell("state").load("monotonic") == State.ASLEEP)):
            # Waking pays only if short calls come so thick that the workers are still awake for the next one.
            now, before = nanoseconds(f), pool.last_short_call
            pool.last_short_call = now
            f.return_if(now - before > SPIN_NANOSECONDS, 1)
        threads.value = 2
        with f.range(most + 1, start=3) as more:
            f.break_if(more * more * CYCLES_PER_THREAD > work)
            threads.value = more
    with f.if_(pool.workers + 1 < threads.value):
        _start_workers(f, threads.value - 1)
    f.return_(threads.value.at_most(pool.workers + 1))


def _start_workers(f: Function, wanted: Word) -> None:
    pool = _pool(f)
    f.call("sem_init", _seat(f, 0).semaphore, 0, 0)
    with f.range(wanted + 1, start=pool.workers + 1) as index:
        f.call("sem_init", _seat(f, index).semaphore, 0, 0)
        f.break_if(f.call(start_thread, f.address_of(_serve), index) == 0)
        pool.workers = index


def _invite(f: Function, threads: Word, task: Word, closure: Word, count: Word, work: Word) -> None:
    share = count // threads
    longer_shares = count - share * threads
    uneven = work == abi.UNKNOWN_WORK
    smallest = uneven.choose(0, count // (work // MIN_RANGE_CYCLES)) + 1
    largest = uneven.choose(share // UNEVEN_RANGES, share // EVEN_RANGES).at_least(smallest)
    with f.range(threads) as index:
        seat = _seat(f, index)
        first = index * share + index.at_most(longer_shares)
        seat.next, seat.end = first, first + share + (index < longer_shares)
        seat.task, seat.closure, seat.threads = task, closure, threads
        seat.smallest_range, seat.largest_range = smallest, largest
    # Only now, because a worker may go on to any other seat.
    with f.range(threads, start=1) as index:
        seat = _seat(f, index)
        with f.if_(seat.cell("state").exchange(State.INVITED, "release") == State.ASLEEP):
            f.call("sem_post", seat.semaphore)


def _take_part(f: Function, own_index: Word) -> None:
    """Run tasks until every unit is claimed, or one has failed."""
    own, status = _seat(f, own_index), _team(f).cell("status")
    tick = f.extern(abi.TICK).cell()
    tick_seen = f.variable(tick.load("monotonic"))
    threads, task, closure = own.threads, own.task, own.closure
    smallest, largest = own.smallest_range, own.largest_range
    with f.range(own_index + threads, start=own_index) as turn:
        seat = _seat(f, (turn < threads).choose(turn, turn - threads))
        # Ranges grow from the start of a share and shrink towards its end, where heavy units would hurt most.
        done = f.variable(0)
        with f.loop():
            first = seat.cell("next").load("monotonic")
            left = seat.end - first
            f.break_if(left == 0)
            f.return_if(status.load("monotonic") != 0)
            last = first + done.value.at_most(largest).at_most(left >> 1).at_least(smallest).at_most(left)
            with f.if_(seat.cell("next").replace(first, last, "monotonic")):
                _report(f, f.call(task, closure, first, last, returns=c_int32))
                done.value += last - first
                # A task notices only the ticks that fall inside its own long loops.
                with f.if_(tick.load("monotonic") != tick_seen.value):
                    tick_seen.value = tick.load("monotonic")
                    _report(f, f.call(abi.POLL, returns=c_int32))


def _join(f: Function, threads: Word) -> None:
    with f.range(threads, start=1) as index:
        seat = _seat(f, index)
        state = seat.cell("state")
        with f.if_(state.load("monotonic") == State.INVITED):
            state.replace(State.INVITED, State.IDLE, "monotonic")
        still_working = f.call(_spin_while, seat.address, State.WORKING) == State.WORKING
        with f.if_(still_working), f.if_(state.replace(State.WORKING, State.AWAITED, "acquire")):
            _sleep_and_poll(f, _seat(f, 0))


def _serve(f: Function, index: Word) -> None:
    """A worker's whole life. It owns nothing, so the process may exit under it."""
    seat = _seat(f, index)
    state = seat.cell("state")
    _set_own_team(f, _pool(f).team)
    with f.loop():
        still_idle = f.call(_spin_while, seat.address, State.IDLE) == State.IDLE
        with f.if_(still_idle), f.if_(state.replace(State.IDLE, State.ASLEEP, "monotonic")):
            _sleep(f, seat)
        with f.if_(state.replace(State.INVITED, State.WORKING, "acquire")):
            f.call(_take_part, index)
            with f.if_(state.exchange(State.IDLE, "release") == State.AWAITED):
                f.call("sem_post", _seat(f, 0).semaphore)


def _spin_while(f: Function, seat: Word, unwanted: Word) -> None:
    """The seat's state, once it is another or the time for spinning is over."""
    state = seat.struct(Seat).cell("state")
    started = f.variable(0)
    with f.loop():
        with f.range(PAUSES_PER_CLOCK_READING):
            seen = state.load("acquire")
            f.return_if(seen != unwanted, seen)
            f.pause()
        now = nanoseconds(f)
        started.value = (started.value == 0).choose(now, started.value)
        f.return_if(now - started.value > SPIN_NANOSECONDS, unwanted)
        with f.if_(now - started.value > POLITE_NANOSECONDS):
            f.call("sched_yield")


def _sleep(f: Function, seat: Struct) -> None:
    with f.while_(lambda: f.call("sem_wait", seat.semaphore, returns=c_int32) != 0):
        pass  # a signal interrupted the wait


def _sleep_and_poll(f: Function, seat: Struct) -> None:
    with f.loop():
        deadline = timespec(f, nanoseconds(f, time.CLOCK_REALTIME) + TICK_NANOSECONDS)
        f.break_if(f.call("sem_timedwait", seat.semaphore, deadline, returns=c_int32) == 0)
        _report(f, f.call(abi.POLL, returns=c_int32))
