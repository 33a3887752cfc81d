#!/usr/bin/env python3
"""Time whole NumPy programs as they are and as kdsl kernels, on the CPU.

    python numpy_programs.py                    every program in programs/
    python numpy_programs.py nbody kmeans       only these
    python numpy_programs.py --check sim        no timing: kdsl on a target against NumPy, at the small size

Results and arguments must agree in shape, dtype and value. Each engine runs each program in a process of its own,
so that idle thread pools do not compete and a crash stops nothing else, with malloc told to keep freed memory and
an empty kdsl cache. Ratios above 1 mean that kdsl is faster. The exit status is 1 if any program fails.
"""

import argparse
import copy
import importlib
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from programs import NAMES
from workers import worker_environment


class Failure(Exception):
    """An engine could not run a program, or gave a wrong answer."""


def load(name):
    return importlib.import_module(f"programs.{name}")


def require_same(got, want, tolerance, where):
    if isinstance(want, tuple):
        if not isinstance(got, tuple) or len(got) != len(want):
            raise Failure(f"{where} is not a tuple of {len(want)}")
        for index, pair in enumerate(zip(got, want, strict=True)):
            require_same(*pair, tolerance, f"{where}[{index}]")
        return
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise Failure(f"{where} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    if want.dtype.kind != "f":
        if wrong := np.count_nonzero(got != want):
            raise Failure(f"{where} differs in {wrong} of {want.size} elements")
        return
    error, norm = np.linalg.norm(got.astype(float) - want), np.linalg.norm(want.astype(float))
    if not error <= tolerance * norm:
        raise Failure(f"{where} is off by {error:.2e} in a norm of {norm:.2e}; the tolerance is {tolerance:g}")


def timed_call(function, arguments):
    """Call on a copy of the arguments; return the seconds taken, and the result with that copy."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, (result, arguments)


def measure(engine, name, target):
    """Return the time of each call, and the first and last outcomes. With a target, make one small call."""
    program = load(name)
    function, size = getattr(program, name), program.SMALL if target else program.SIZE
    if engine == "kdsl":
        import kdsl

        function = kdsl.kernel(function, target=target) if target else kdsl.kernel(function)
    arguments = program.inputs(np.random.default_rng(size), size)
    seconds, first = timed_call(function, arguments)
    times, last, deadline = [seconds], first, time.perf_counter() + 0.5
    while not target and (len(times) < 6 or time.perf_counter() < deadline):
        seconds, last = timed_call(function, arguments)
        times.append(seconds)
    return times, (first, last)


def worker(engine, name, target, path):
    try:
        answer = measure(engine, name, target)
    except Exception as error:
        answer = f"{type(error).__name__}: {error}"
    Path(path).write_bytes(pickle.dumps(answer))


def measure_apart(engine, name, target):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answer")
        command = [sys.executable, __file__, name, "--worker", engine, path, *(["--check", target] if target else [])]
        if status := subprocess.run(command, env=worker_environment(folder)).returncode:
            raise Failure(f"{engine}'s process ended with status {status}")
        answer = pickle.loads(path.read_bytes())
    if isinstance(answer, str):
        raise Failure(f"{engine} raised {answer}")
    return answer


def compare(name, target):
    """Return the times of NumPy's calls and of kdsl's, once they are known to agree."""
    numpy_times, ((wanted_result, wanted_arguments), _) = measure_apart("numpy", name, target)
    kdsl_times, outcomes = measure_apart("kdsl", name, target)
    tolerance = load(name).TOLERANCE
    for result, arguments in outcomes:
        require_same(result, wanted_result, tolerance, "result")
        require_same(arguments, wanted_arguments, tolerance, "arguments")
    return numpy_times, kdsl_times


def report(names, target):
    failed, ratios = [], {}
    if not target:
        print(f"{'ms':20} {'NumPy':>10} {'kdsl':>10} {'ratio':>8} {'first call':>11}")
    for name in names:
        try:
            numpy_times, kdsl_times = compare(name, target)
        except Failure as failure:
            failed.append(name)
            print(f"{name:20} FAILED: {failure}", flush=True)
            continue
        if not target:
            theirs, ours = (statistics.median(times[1:]) * 1e3 for times in (numpy_times, kdsl_times))
            ratios[name] = theirs / ours
            print(f"{name:20} {theirs:10.2f} {ours:10.2f} {ratios[name]:8.2f} {kdsl_times[0] * 1e3:11.0f}", flush=True)
    if ratios:
        worst, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
        print(f"{mean:.2f}x NumPy (geometric mean of {len(ratios)}), worst {worst} {ratios[worst]:.2f}x")
    print(f"{len(names) - len(failed)} of {len(names)} right; failed: {' '.join(failed) or 'none'}")
    return not failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PROGRAM")
    parser.add_argument("--check", metavar="TARGET")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"no program named {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    if options.worker:
        engine, path = options.worker
        worker(engine, options.names[0], options.check, path)
        return True
    return report(options.names or NAMES, options.check)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
