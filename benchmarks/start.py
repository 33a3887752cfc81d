#!/usr/bin/env python3
"""Time a new process from its start to a kernel's first result, with an empty cache and with a full one."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import os
import numpy as np
import {engine}

@{decorator}
def saxpy(a, x, y):
    for i in {loop}(len(x)):
        y[i] += a * x[i]

saxpy(2.0, np.ones(1000), np.ones(1000))
os._exit(0)
"""
ENGINES = {
    "kdsl": {"engine": "kdsl", "decorator": "kdsl.kernel", "loop": "kdsl.parallel"},
    "numba": {"engine": "numba", "decorator": "numba.njit(cache=True)", "loop": "range"},
    "numba, parallel": {
        "engine": "numba",
        "decorator": "numba.njit(cache=True, parallel=True)",
        "loop": "numba.prange",
    },
    "NumPy alone": {"engine": "numpy", "decorator": "(lambda function: function)", "loop": "range"},
}


def seconds(script, cache):
    """Python's bytecode is cached, as for an installed package."""
    folders = {"KDSL_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": script.parent / "bytecode"}
    start = time.perf_counter()
    subprocess.run([sys.executable, script], env={**os.environ, **folders, "PYTHONDONTWRITEBYTECODE": ""}, check=True)
    return time.perf_counter() - start


def main():
    print("| To the first result | Empty cache | From the cache |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "first.py")
        for name, fields in ENGINES.items():
            if importlib.util.find_spec(fields["engine"]):
                script.write_text(SCRIPT.format(**fields))
                empty = min(seconds(script, Path(folder, f"{name} {turn}")) for turn in range(3))
                full = min(seconds(script, Path(folder, f"{name} 0")) for _ in range(7))
                print(f"| {name} | {empty * 1e3:.0f} ms | {full * 1e3:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
