#!/usr/bin/env python3
"""Time the cases of suite.py at large sizes on a GPU, beside CuPy, numba-cuda, Triton and torch.compile.

Several processes compile, and check each result against CuPy's in float64. Then they time one at a time: the median of
five batches of queued calls, between CUDA events. `copy` is a kernel's least traffic over its time, as a share of a
device copy's bandwidth. Ratios above 1 mean that kdsl is faster. The exit status is 1 if kdsl fails a case.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import sys
import tempfile
import types
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from case import CASES
from gpu_formulas import FORMULAS
from race import NoArrayForm, formula, fresh, in_place, library, prepare

importlib.import_module("suite")

ENGINES = {"kdsl": "kdsl", "cupy": "cupy", "numba": "numba_cuda", "triton": "triton", "torch": "torch"}
SIZES = {
    "saxpy": 1 << 26,
    "dot": 1 << 26,
    "black_scholes": 1 << 24,
    "mandelbrot": 2400,
    "nbody": 8192,
    "matmul": 4096,
    "min_plus": 768,
    "softmax": 65_536,
    "layer_norm": 65_536,
    "jacobi": 6000,
    "convolve": 6000,
    "clamped_blur": 8192,
    "histogram": 1 << 26,
    "spmv": 2_000_000,
    "nearest_centre": 1_000_000,
    "transpose": 8192,
    "gelu": 1 << 26,
    "haversine": 1 << 24,
    "dense_sigmoid": 65_536,
    "attention": 8192,
    "standardise": 200_000,
    "pairwise_distance": 4096,
    "biharmonic": 6000,
    "logistic_gradient": 1_000_000,
}
# The cases that memory bounds, and how many times each moves its arrays.
PASSES = {"jacobi": 20} | dict.fromkeys(
    ["saxpy", "dot", "softmax", "layer_norm", "histogram", "transpose", "gelu", "biharmonic"], 1
)
BATCH_SECONDS = 0.004


def array_form(name, xp):
    return (lambda *args: FORMULAS[name](xp, *args)) if name in FORMULAS else formula(CASES[name], xp)


def with_cupy(name, args):
    import cupy
    from cupyx.scipy import special

    xp = library(cupy, erf=special.erf, softmax=lambda x: special.softmax(x, 1), copy=cupy.ascontiguousarray)
    function = array_form(name, xp)
    return lambda: function(*args)


def with_torch(name, args):
    import torch

    if name == "mandelbrot":  # its 200 steps would take minutes to compile
        raise NoArrayForm
    xp = types.ModuleType("xp")
    vars(xp).update(vars(torch), softmax=lambda x: torch.softmax(x, 1), copy=lambda x: x.contiguous())
    function = torch.compile(array_form(name, xp), dynamic=False)
    tensors = as_tensors(args)
    return lambda: function(*tensors)


def as_tensors(args):
    import torch

    return [torch.from_dlpack(each) if is_array(each) else np.asarray(each).item() for each in args]


def is_array(value):
    return hasattr(value, "__cuda_array_interface__")


def prepare_on_gpu(engine, name, args):
    """Return a function of no arguments that queues the case and gives its result."""
    if engine == "kdsl":
        return prepare(engine, CASES[name], args)
    if engine in ("cupy", "torch"):
        return {"cupy": with_cupy, "torch": with_torch}[engine](name, args)
    module = importlib.import_module(f"gpu_{engine}")
    if name not in module.LAUNCHES:
        raise NoArrayForm
    converted = as_tensors(args) if engine == "triton" else [module.convert(each) for each in args]
    return in_place(CASES[name], module.LAUNCHES[name], converted)


def seconds_of(call):
    import cupy

    def batch(count):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        call()  # so that the device is busy while the others are queued
        start.record()
        for _ in range(count):
            call()
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) / 1e3 / count

    if (rough := batch(1)) > 5 * BATCH_SECONDS:
        return rough
    return statistics.median(batch(min(max(round(BATCH_SECONDS / rough), 1), 200)) for _ in range(5))


def release_memory():
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def checked_calls(name, size, engines):
    """Return the bytes of the case's arrays, and for each engine its call or why it has none."""
    import cupy

    case, calls = CASES[name], {}
    args = [cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in fresh(case, size)]
    wide = [each.astype(float) if is_array(each) and each.dtype.kind == "f" else each for each in args]
    want = with_cupy(name, wide)().astype(float)
    del wide
    before = None if case.out is None else args[case.out].copy()
    arrays = [each for each in args if is_array(each)]
    traffic = sum(each.nbytes for each in arrays) + (want.size * arrays[0].itemsize if case.out is None else 0)
    for engine in engines:
        release_memory()
        try:
            if before is not None:
                args[case.out][...] = before
            call = prepare_on_gpu(engine, name, args)
            got = cupy.asarray(call()).astype(float)
            error, norm = (float((each * each).sum()) ** 0.5 for each in (got - want, want))
            calls[engine] = call if got.shape == want.shape and error <= case.tolerance * norm else "wrong result"
        except NoArrayForm:
            pass
        except Exception as error:
            calls[engine] = described(error)
    return traffic, calls


def described(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def attempt(name, size, engines):
    try:
        prepared = checked_calls(name, size, engines)
        release_memory()
        return prepared
    except Exception as error:
        return 0, dict.fromkeys(engines, f"no reference: {described(error)}")


def outcome_of(call):
    try:
        seconds = seconds_of(call)
        release_memory()
        return seconds
    except Exception as error:
        return described(error)


def work(sizes, engines, all_compiled, turn):
    warnings.simplefilter("ignore")
    try:
        prepared = {name: attempt(name, size, engines) for name, size in sizes.items()}
    finally:
        all_compiled.wait()
    results = {}
    with turn:
        for name, (traffic, calls) in prepared.items():
            results[name] = traffic, {key: outcome_of(call) if callable(call) else call for key, call in calls.items()}
    return results


def race(sizes, engines):
    """Return {case: (bytes, {engine: seconds or error})}."""
    jobs, context = min(len(sizes), os.cpu_count(), 16), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Manager() as manager:
        os.environ |= {"KDSL_CACHE_DIR": folder, "TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
        shared, items = (manager.Barrier(jobs), manager.Lock()), list(sizes.items())
        with ProcessPoolExecutor(jobs, context) as pool:
            parts = [pool.submit(work, dict(items[job::jobs]), engines, *shared) for job in range(jobs)]
            results = {name: result for part in parts for name, result in part.result().items()}
    return {name: results[name] for name in sizes}


def copy_bandwidth():
    import cupy

    source = cupy.arange(1 << 26, dtype=np.float32)
    target = cupy.empty_like(source)
    return 2 * source.nbytes / seconds_of(lambda: target.data.copy_from_device_async(source.data, source.nbytes))


def report(results, sizes, engines, bandwidth):
    print(f"{'µs':18}{'size':>10}", *(f"{engine:>9}" for engine in engines), f"{'copy':>6}")
    ratios, errors = {engine: [] for engine in engines if engine != "kdsl"}, []
    for name, (traffic, outcomes) in results.items():
        seconds = {engine: each for engine, each in outcomes.items() if isinstance(each, float)}
        errors += [(engine, name, each) for engine, each in outcomes.items() if engine not in seconds]
        cells = [f"{seconds[engine] * 1e6:9.0f}" if engine in seconds else f"{'-':>9}" for engine in engines]
        if ours := seconds.pop("kdsl", None):
            cells += [f"{PASSES[name] * traffic / ours / bandwidth:6.0%}"] if name in PASSES else []
            for engine, theirs in seconds.items():
                ratios[engine].append(theirs / ours)
        print(f"{name:18}{sizes[name]:10}", *cells)
    print(f"A device copy moves {bandwidth / 1e9:.0f} GB/s, read and written.")
    for engine, each in ratios.items():
        if each:
            print(f"{statistics.geometric_mean(each):.2f}x {engine} ({len(each)} cases, the worst {min(each):.2f}x)")
    for engine, name, error in errors:
        print(f"{engine} fails {name}: {error}")
    return not any(engine == "kdsl" for engine, _, _ in errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(CASES), help="case names, separated by commas")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--scale", type=float, default=1.0, help="of the sizes, which suit 80 GB of memory")
    options = parser.parse_args()
    names, asked = options.only.split(","), options.engines.split(",")
    if unknown := sorted({*names} - {*CASES} | {*asked} - {*ENGINES}):
        parser.error(f"no case or engine named {', '.join(unknown)}")
    engines = [engine for engine in asked if importlib.util.find_spec(ENGINES[engine])]
    if engines != asked:
        print("not installed:", *(engine for engine in asked if engine not in engines))
    sizes = {name: max(round(SIZES[name] * options.scale), CASES[name].small) for name in names}
    results = race(sizes, engines)
    return report(results, sizes, engines, copy_bandwidth())


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
