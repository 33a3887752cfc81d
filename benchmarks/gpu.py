#!/usr/bin/env python3
"""Do all that needs a GPU: the tests, the tests from CUDA C++ and of CUTLASS, and the benchmarks.

    python3 gpu.py                      every step but `assemble`
    python3 gpu.py tests race           only these
    python3 gpu.py race --only softmax,nbody --engines kdsl,torch     other options go to gpu_race.py
    python3 gpu.py assemble             ptxas and nvcc on every example and benchmark, which needs no GPU

kdsl need not be installed, but its dependencies, CuPy, nvcc and pytest-xdist must be. The exit status is 1 if a step
fails.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = ["-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", "--tb=short", "-p", "no:cacheprovider"]
CUDA_CPP = "tests/runtime/gpu/test_cuda_cpp.py"
CUTLASS = "tests/clients/test_cutlass.py"
STEPS = {
    "tests": [
        *PYTEST,
        "--ignore",
        CUDA_CPP,
        "--ignore",
        CUTLASS,
        "--ignore",
        "tests/tools/test_universe.py",
        "-k",
        "(cuda or cupy or torch or gpu) and not ([sim or simulator)",
    ],
    "cpp": [*PYTEST, CUDA_CPP, "-k", "not sim"],
    "cutlass": [*PYTEST, CUTLASS, "-k", "a_gpu"],
    "race": ["benchmarks/gpu_race.py"],
    "launches": ["benchmarks/launches.py"],
    "matmul": ["benchmarks/gpu_matmul.py"],
    "attention": ["benchmarks/gpu_attention.py"],
    "assemble": ["benchmarks/gpu_assemble.py"],
}


def run(step, options):
    print(f"== {step}", flush=True)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env, start = os.environ | {"PYTHONPATH": path, "KDSL_TEST_TARGETS": "cuda"}, time.perf_counter()
    status = subprocess.run([sys.executable, *STEPS[step], *options], cwd=ROOT, env=env).returncode
    print(f"== {step} {'FAILED' if status else 'passed'} in {time.perf_counter() - start:.0f} s\n", flush=True)
    return not status


def has_gpu():
    probe = "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())"
    return not subprocess.run([sys.executable, "-c", probe], stderr=subprocess.DEVNULL).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(STEPS))
    parser.parse_known_args()
    steps = list(itertools.takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    options = sys.argv[1 + len(steps) :]
    if wrong := [step for step in steps if step not in STEPS]:
        parser.error(f"no step named {wrong[0]}; choose from {', '.join(STEPS)}")
    steps = steps or [step for step in STEPS if step != "assemble"]
    if steps != ["assemble"] and not has_gpu():
        sys.exit("This needs an NVIDIA GPU, its driver and CuPy: pip install 'kdsl[cuda13]'")
    failed = [step for step in steps if not run(step, options if step == "race" else [])]
    print(f"failed: {', '.join(failed) or 'none'}")
    return not failed


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
