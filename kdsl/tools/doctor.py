"""`kdsl doctor`: what kdsl finds on this machine."""

import importlib.metadata
import os
import platform
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int, c_size_t

from kdsl.cache import store
from kdsl.native.machine import host_machine
from kdsl.native.processor import Processor
from kdsl.runtime.gpu.cuda import arch_for
from kdsl.runtime.gpu.driver import Constant, connect
from kdsl.runtime.threads import get_num_threads

_NOTABLE_FEATURES = ("sse4.", "avx", "fma", "f16c", "neon", "sve", "fullfp16", "bf16", "dotprod")


def size_of(sizes: Sequence[int]) -> str:
    return f"{len(sizes)} file{'s' * (len(sizes) != 1)} ({sum(sizes) / 2**20:.1f} MB)"


def _installed(*prefixes: str) -> str:
    found = {(each.name or "").lower(): each.version for each in importlib.metadata.distributions()}
    return ", ".join(f"{name} {found[name]}" for name in sorted(found) if name.startswith(prefixes))


def _versions() -> Iterator[str]:
    yield f"Python {platform.python_version()}, {_installed('kdsl', 'llvmlite', 'numpy', 'xdsl')}"


def _cpu() -> Iterator[str]:
    machine = host_machine()
    processor = Processor.of(machine)
    features = [each[1:] for each in machine.features.split(",") if each.startswith("+")]
    yield f"{machine.cpu} ({machine.triple})"
    yield f"{processor.vector_registers} vector registers of {processor.vector_bits} bits"
    yield f"features: {' '.join(each for each in features if each.startswith(_NOTABLE_FEATURES))}"


def _threads() -> Iterator[str]:
    source = "KDSL_NUM_THREADS" if os.environ.get("KDSL_NUM_THREADS", "").strip() else "the default"
    yield f"{get_num_threads()} ({source}); this process may use {len(os.sched_getaffinity(0))} cores"


def _gpus() -> Iterator[str]:
    driver = connect()
    for index in range(driver.ask(c_int, "cuDeviceGetCount")):
        device = driver.ask(c_int, "cuDeviceGet", index)
        major, minor = (
            driver.ask(c_int, "cuDeviceGetAttribute", Constant[f"DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"], device)
            for part in ("MAJOR", "MINOR")
        )
        memory = driver.ask(c_size_t, "cuDeviceTotalMem_v2", device) / 2**30
        yield f"GPU {index}: capability {major}.{minor}, {memory:.0f} GiB; its PTX is {arch_for(10 * major + minor)}"
    version = driver.ask(c_int, "cuDriverGetVersion")
    yield f"the driver runs CUDA {version // 1000}.{version % 1000 // 10}"


def _cuda_parts() -> Iterator[str]:
    yield f"arrays: {_installed('cupy', 'torch') or 'neither CuPy nor PyTorch'}"
    compilers = filter(None, (shutil.which("nvcc"), _installed("nvidia-cuda-nvcc")))
    yield f"nvcc, which kernels do not need: {', '.join(compilers) or 'not found'}"


def _cache() -> Iterator[str]:
    folder = store.folder()
    yield f"{folder}: {size_of(list(store.sizes().values()))}, of at most {store.MAX_BYTES / 2**20:.0f} MB"
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield "it cannot be written, so each process compiles its kernels again"


_SECTIONS: dict[str, Callable[[], Iterator[str]]] = {
    "Versions": _versions,
    "CPU": _cpu,
    "Threads": _threads,
    "CUDA": _gpus,
    "CUDA parts": _cuda_parts,
    "Cache": _cache,
}


def report() -> str:
    rows = []
    for title, section in _SECTIONS.items():
        lines: list[str] = []
        try:
            lines.extend(section())
        except (RuntimeError, ValueError, OSError) as error:  # what is wrong is what this is for
            lines.append(str(error))
        wrapped = [
            part for line in lines for part in textwrap.wrap(line, 100, break_long_words=False, break_on_hyphens=False)
        ]
        rows += [f"{'' if at else title:<12}{line}\n" for at, line in enumerate(wrapped)]
    return "".join(rows)
