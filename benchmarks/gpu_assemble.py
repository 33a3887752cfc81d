#!/usr/bin/env python3
"""Give the examples and benchmarks to ptxas, which must spill no register, and their CUDA C++ to nvcc. Needs no GPU."""

import argparse
import importlib
import importlib.metadata
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from case import CASES
from programs import NAMES
from race import fresh, rebound

import kdsl

importlib.import_module("suite")
importlib.import_module("fields")

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
ARCHITECTURES = ("sm_80", "sm_90")
VECTOR, MATRIX = kdsl.spec(np.float32, 1), kdsl.spec(np.float32, 2)
EXAMPLE_CALLS = {  # the file, its kernel and the arguments
    "fractal": ("fractal", "render", VECTOR, VECTOR, kdsl.spec(np.uint8, 2), MATRIX),
    "flash_attention/float16": ("flash_attention", "flash_attention", *[kdsl.spec(np.float16, 3)] * 4, 64),
    "flash_attention/float32": ("flash_attention", "flash_attention", *[kdsl.spec(np.float32, 3)] * 4, 64),
    "scheduled_matmul": ("scheduled_matmul", "matmul", MATRIX, MATRIX, MATRIX),
    "accuracy": ("rewrites/accuracy", "savings", VECTOR, 360),
    "count_loads": ("rewrites/count_loads", "product", MATRIX, VECTOR, VECTOR, kdsl.spec(np.int64, 1)),
    "fast_tanh": ("rewrites/fast_tanh", "gelu", VECTOR, VECTOR),
    "own_op": ("rewrites/own_op", "blend", *[kdsl.spec(np.uint8, 1)] * 3),
    "widen": ("rewrites/widen", "variance", VECTOR),
}


def case(name):
    return kdsl.kernel(rebound(CASES[name].kernel, parallel=kdsl.parallel)), fresh(CASES[name], CASES[name].small)


def program(name):
    module = importlib.import_module(f"programs.{name}")
    return kdsl.kernel(getattr(module, name)), module.inputs(np.random.default_rng(0), module.SMALL)


def example(path, name, *arguments):
    function = runpy.run_path(str(EXAMPLES / f"{path}.py"))[name]
    return function if hasattr(function, "lower") else kdsl.kernel(function), arguments


def product(dtype, total=None):
    return kdsl.kernel(lambda a, b: np.matmul(a, b, dtype=total)), [kdsl.spec(dtype, 2)] * 2


KERNELS = {name: partial(case, name) for name in CASES}
KERNELS |= {f"programs/{name}": partial(program, name) for name in NAMES}
KERNELS |= {f"matmul/{dtype}": partial(product, dtype) for dtype in ("float16", "float32", "float64")}
KERNELS["matmul/int8"] = partial(product, "int8", np.int32)
KERNELS |= {f"examples/{name}": partial(example, *call) for name, call in EXAMPLE_CALLS.items()}


def tool(name):
    try:
        return next(path.locate() for path in importlib.metadata.files("nvidia-cuda-nvcc") if path.name == name)
    except importlib.metadata.PackageNotFoundError:
        return shutil.which(name) or sys.exit(f"{name} is not installed: pip install nvidia-cuda-nvcc")


def compile_with(name, text, *options):
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "k.cu" if name == "nvcc" else "k.ptx")).write_text(text)
        done = subprocess.run([tool(name), *options, source], cwd=folder, capture_output=True, text=True)
    return done.stderr, [f"{name} fails: {done.stderr[:400]}"] * bool(done.returncode)


def faults_of(name):
    warnings.simplefilter("ignore", kdsl.KernelWarning)
    (kernel, arguments), faults = KERNELS[name](), []
    for arch in ARCHITECTURES:
        lowered = kernel.lower(*arguments, target="cuda", arch=arch)
        target = re.search(r"\.target (\w+)", ptx := lowered.ptx())[1]
        log, failures = compile_with("ptxas", ptx, "-v", f"-arch={target}")
        spills = re.findall(r"properties for (\w+)\n.* ([1-9]\d*) bytes spill stores", log)
        faults += [*failures, *(f"{function} spills {size} bytes on {arch}" for function, size in spills)]
    return faults + compile_with("nvcc", lowered.cuda(), "-ptx", f"-arch={target}")[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KERNEL", help=", ".join(KERNELS))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in KERNELS]:
        parser.error(f"no kernel named {', '.join(unknown)}")
    names, failed = options.names or list(KERNELS), 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, faults in zip(names, pool.map(faults_of, names), strict=True):
            print(f"{name}: {'; '.join(faults) or 'fine'}", flush=True)
            failed += bool(faults)
    print(f"{len(names) - failed} of {len(names)} assemble with no spills and compile")
    return not failed


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
