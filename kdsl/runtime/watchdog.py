"""The native thread that advances `abi.TICK`. The first call starts it, and it ends when calls have stopped coming."""

import ctypes
from ctypes import c_int64

from kdsl.interface import abi
from kdsl.native.words import Cell, Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime import spares
from kdsl.runtime.posix import start_thread, timespec

WATCHDOG = "kdsl_watchdog"
TICK_NANOSECONDS = 25_000_000
IDLE_TICKS = 40  # so that a program which calls now and then does not start a thread for each call


class Watchdog(ctypes.Structure):
    _fields_ = (("alive", c_int64), ("calls_begun", c_int64), ("calls_ended", c_int64))  # the GIL guards the counts

    def forget_other_threads(self) -> None:
        self.alive = self.calls_begun = self.calls_ended = 0


def _watchdog(f: Function) -> Struct:
    return f.static(WATCHDOG, Watchdog).struct(Watchdog)


def begin_watched_run(f: Function) -> None:
    """Releases the GIL, and gives what `end_watched_run` takes."""
    watchdog = _watchdog(f)
    _advance(watchdog.cell("calls_begun"))
    # Releasing the GIL also orders that store before the next load: either this call sees that the watchdog is leaving,
    # or the watchdog sees this call.
    thread = f.call("PyEval_SaveThread")
    with f.if_(watchdog.cell("alive").load("seq_cst") == 0):
        f.call(_revive)
    f.return_(thread)


def end_watched_run(f: Function, thread: Word) -> None:
    f.call("PyEval_RestoreThread", thread)
    _advance(_watchdog(f).cell("calls_ended"))


def keep_while_watched(f: Function, block: Word) -> None:
    f.call(spares.keep, block, _watchdog(f).address_of("alive"))


def _advance(counter: Cell) -> None:
    counter.store(counter.load("monotonic") + 1, "monotonic")


def _revive(f: Function) -> None:
    alive = _watchdog(f).cell("alive")
    with f.if_(alive.replace(0, 1, "acquire")), f.if_(f.call(start_thread, f.address_of(_keep_time), 0) == 0):
        alive.store(0, "monotonic")  # the next call tries again


def _keep_time(f: Function, _: Word) -> None:
    watchdog = _watchdog(f)
    alive, begun, ended = map(watchdog.cell, ("alive", "calls_begun", "calls_ended"))
    with f.loop():
        ended_before = ended.load("monotonic")
        with f.range(IDLE_TICKS):
            f.call("nanosleep", timespec(f, TICK_NANOSECONDS), 0)
            _advance(f.static(abi.TICK, c_int64).cell())  # kernels read its low half
        f.call(spares.drop, False)
        with f.if_(begun.load("monotonic") == ended_before):
            alive.store(0, "seq_cst")
            f.call(spares.drop, True)
            f.return_if(begun.load("seq_cst") == ended_before)
            f.return_if(alive.replace(0, 1, "acquire") == 0)  # the new call has started another
