"""Checks cases in another process, so that a crash or a hang is a failure like any other."""

import multiprocessing
import os
import signal
from unittest import mock

from fuzzing import oracle
from fuzzing.oracle import Failure, Report

_CASES_PER_PROCESS = 500  # bounds what `linecache` and the loaded code hold
_THREADS = "3"  # so that work is shared out unevenly on any machine


class Worker:
    def __init__(self, patience=60.0):
        self._patience = patience
        self._process, self._served = None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def check(self, case, variants, inspect=False):
        if self._process is None or self._served >= _CASES_PER_PROCESS:
            self._start()
        self._served += 1
        self._connection.send((case, variants, inspect))
        running = Failure("CPython", "", "", 0, case.strict)
        try:
            while self._connection.poll(self._patience):
                if isinstance(message := self._connection.recv(), Report):
                    if message.failure and message.failure.variant == "cuda":
                        self._stop()  # a fault on the device spoils the process's context for good
                    return message
                running = message
            kind = "hang"
        except (EOFError, ConnectionError):
            self._process.join()
            status = self._process.exitcode
            kind = f"crash ({signal.Signals(-status).name if status < 0 else f'exit status {status}'})"
        self._stop()
        return Report(running._replace(kind=kind))

    def _start(self):
        self._stop()
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process, self._served = context.Process(target=_serve, args=(theirs,), daemon=True), 0
        self._process.start()
        theirs.close()
        self._connection.recv()  # starting does not count against the patience

    def _stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None


def _serve(connection):
    os.environ.setdefault("KDSL_NUM_THREADS", _THREADS)
    # Sleeping threads are otherwise woken only for more work than CPython can repeat in good time.
    mock.patch("kdsl.runtime.pool.MIN_WAKING_CYCLES", 0).start()
    mock.patch("kdsl.rewrites.gpu.scatters.LEAST_ITERATIONS", 3).start()  # and likewise on a GPU
    mock.patch("kdsl.rewrites.gpu.scans.LONGEST_IN_ORDER", 2).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, and no crash
    connection.send(None)
    while True:
        case, variants, inspect = connection.recv()
        connection.send(oracle.check(case, variants, inspect=inspect, announce=connection.send))
