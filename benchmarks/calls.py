#!/usr/bin/env python3
"""Time what surrounds a kernel's work: the call, the thread pool and Ctrl-C. Numba's figures stand beside kdsl's.

Run it on a quiet machine. Each engine has a process of its own, so that their thread pools do not compete.
"""

import importlib.util
import json
import signal
import statistics
import subprocess
import sys
import threading
import time
import timeit
from contextlib import contextmanager, suppress

import numpy as np

import kdsl

A, B, C, D = 1.0, 2.0, 3.0, 4.0
DOT_SIZES = (1_000, 100_003, 3_000_000)


class Foreign:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def nothing():
    pass


def add_over(loop):
    def add(x, y, out):
        for i in loop(len(out)):
            out[i] = x[i] + y[i]

    return add


def add(x, y, out):
    for i in range(len(out)):
        out[i] = x[i] + y[i]


def four_globals(x):
    return ((x * A + B) * x + C) * x + D


def scramble(steps):
    value = 1
    for i in range(steps):
        value = (value * 5 + i) % 1000003
    return value


def dot_over(loop):
    def dot(x, y):
        total = np.float32(0)
        for i in loop(len(x)):
            total += x[i] * y[i]
        return total

    return dot


def best(function, *arguments, **keywords):
    """The least time of one call, in seconds, with as little Python around it as `timeit` allows."""
    names = {f"a{position}": value for position, value in enumerate(arguments)}
    passed = ", ".join([*names, *(f"{name}={name}" for name in keywords)])
    timer = timeit.Timer(f"function({passed})", globals={"function": function, **names, **keywords})
    timer.timeit(2)
    number = max(1, int(0.02 / timer.timeit(1)))
    return min(timer.repeat(15, number)) / number


def after_a_pause(function, *arguments):
    """The median time of a call that finds the workers asleep."""
    times = []
    for _ in range(50):
        time.sleep(0.01)
        times.append(timeit.timeit(lambda: function(*arguments), number=1))
    return statistics.median(times)


@contextmanager
def busy_python_thread():
    def spin():
        while not done:
            pass

    done, thread = False, threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        done = True
        thread.join()


def worst_interrupt(kernel):
    """The longest time from a signal to its KeyboardInterrupt."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    delays = []
    for wait in np.linspace(0.1, 0.2, 12):
        due = time.perf_counter() + wait
        signal.setitimer(signal.ITIMER_REAL, wait)
        with suppress(KeyboardInterrupt):
            kernel(2**60)
        delays.append(time.perf_counter() - due)
    return max(delays)


def measure(engine):
    if engine == "kdsl":
        serial, dot, set_threads = kdsl.kernel, kdsl.kernel(dot_over(kdsl.parallel)), kdsl.set_num_threads
        parallel_add = kdsl.kernel(add_over(kdsl.parallel))
    else:
        import numba

        serial, set_threads = numba.njit, numba.set_num_threads
        dot = numba.njit(dot_over(numba.prange), parallel=True, fastmath={"reassoc", "contract"})
        parallel_add = numba.njit(add_over(numba.prange), parallel=True)
    small = [np.ones(4) for _ in range(3)]
    yield "A call with no arguments", best(serial(nothing))
    yield "A call with three small arrays", best(serial(add), *small)
    yield "The same with a parallel loop", best(parallel_add, *small)
    yield "The same with a keyword", best(serial(add), *small[:2], out=small[2])
    yield "A call that reads four globals", best(serial(four_globals), 1.0)
    for size in DOT_SIZES:
        x = np.ones(size, np.float32)
        for name, threads in (("one thread", 1), ("all threads", THREADS)):
            set_threads(threads)
            yield f"A float32 dot product of {size:,}, {name}", best(dot, x, x.copy())
        yield f"A float32 dot product of {size:,}, after a pause", after_a_pause(dot, x, x.copy())

    long = serial(scramble) if engine == "kdsl" else serial(scramble, nogil=True)
    long(1)
    yield "A long serial loop", min(timeit.repeat(lambda: long(10**8), number=1, repeat=3))
    with busy_python_thread():
        yield "The same beside a busy Python thread", min(timeit.repeat(lambda: long(10**8), number=1, repeat=3))
    if engine == "kdsl":
        yield "A call with three DLPack arrays", best(serial(add), *map(Foreign, small))
        yield "Ctrl-C, at worst", worst_interrupt(long)
        with busy_python_thread():
            yield "Ctrl-C beside a busy Python thread, at worst", worst_interrupt(long)


def shown(seconds):
    if seconds is None:
        return "-"
    scale, unit = next(pair for pair in ((1e9, "ns"), (1e6, "µs"), (1e3, "ms"), (1, "s")) if seconds * pair[0] < 999)
    return f"{seconds * scale:.3g} {unit}"


def main():
    engines = [engine for engine in ("kdsl", "numba") if importlib.util.find_spec(engine)]
    columns = [json.loads(subprocess.check_output([sys.executable, __file__, engine])) for engine in engines]
    print(f"| With {THREADS} threads | {' | '.join(engines)} |\n{'|---' * (1 + len(engines))}|")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(shown(column.get(row)) for column in columns)} |")


THREADS = kdsl.get_num_threads()

if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(dict(measure(sys.argv[1]))))
    else:
        main()
