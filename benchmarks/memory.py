#!/usr/bin/env python3
"""Peak memory of array expressions, over their inputs and outputs, and the page faults of a repeated call.

Each engine runs each expression in a process of its own, with malloc's default settings.
"""

import importlib.util
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

DECORATORS = {"kdsl": "kernel", "numba": "njit"}
SHAPE = 2048, 1024


def polynomial(x, y):
    return (x * x + 2 * y) * np.exp(-x) - y / (1 + x * x)


def stencil(x, y):
    return x[1:-1, 1:-1] + y[1:-1, 1:-1] * (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2])


def squared_error(x, y):
    return np.sqrt(((x - y) ** 2).mean())


def softmax(x, y):
    e = np.exp(x * y - (x * y).max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def standardise(x, y):
    d = x - y
    return (d - d.mean(axis=0)) / d.std(axis=0)


def normalise(x, y):
    e = np.tanh(x) + y
    return e / e.sum()


def masked_sum(x, y):
    return (x * y)[x > y].sum()


def update(x, y):
    x += 0.5 * np.where(y > 0.5, y, x) - x * y


def nearest(x, y):
    return ((x[:, None, :32] - y[None, :, :32]) ** 2).sum(axis=2).min(axis=1)


def dense_layer(x, y):
    return np.maximum(x @ y[: x.shape[1]] + y[0], 0)


EXPRESSIONS = (
    polynomial,
    stencil,
    squared_error,
    softmax,
    standardise,
    normalise,
    masked_sum,
    update,
    nearest,
    dense_layer,
)


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(engine, function):
    """The peak as a percentage of inputs and outputs, and the page faults of the third call."""
    function = getattr(importlib.import_module(engine), DECORATORS[engine])(function)
    rng = np.random.default_rng(0)
    function(*rng.random((2, 80, 40)))  # compiles it
    x, y = rng.random(SHAPE), rng.random(SHAPE)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    output_bytes = getattr(function(x, y), "nbytes", 0)
    peak = status("VmHWM") - before + x.nbytes + y.nbytes
    function(x, y)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    function(x, y)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
    return f"{peak / (x.nbytes + y.nbytes + output_bytes):.0%}, {faults} faults"


def main():
    engines = [engine for engine in DECORATORS if importlib.util.find_spec(engine)]
    print(f"| Expression | {' | '.join(engines)} |\n{'|---' * (1 + len(engines))}|")
    for function in EXPRESSIONS:
        commands = ([sys.executable, __file__, engine, function.__name__] for engine in engines)
        cells = (subprocess.run(command, capture_output=True, text=True).stdout.strip() or "-" for command in commands)
        print(f"| {function.__name__} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure(sys.argv[1], globals()[sys.argv[2]]))
    else:
        main()
