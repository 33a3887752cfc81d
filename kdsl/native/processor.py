"""What the CPU scheduler needs to know of a machine."""

import contextlib
import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path

from kdsl.native.machine import Machine, host_machine


@dataclass(frozen=True)
class Processor:
    vector_bits: int
    vector_registers: int
    has_fma: bool
    has_masked_memory: bool  # loads and stores of 32 bits or more
    converts_int64: bool  # to and from floats, in vectors
    has_streaming_stores: bool = True
    # These are read from this machine, and are usual figures for any other.
    first_cache: int = 32 << 10  # bytes of data, for each core
    second_cache: int = 512 << 10
    last_cache: int = 32 << 20  # which the cores share
    cores: int = 8

    @staticmethod
    def of(machine: Machine) -> "Processor":
        processor = Processor._with_features(machine)
        if machine != host_machine():
            return processor
        first, second = _cache_bytes(1) or processor.first_cache, _cache_bytes(2) or processor.second_cache
        cores = max(len(os.sched_getaffinity(0)), 2)  # the code may be cached for a process that has more
        last = _cache_bytes(3) or processor.last_cache
        return replace(processor, first_cache=first, second_cache=second, last_cache=last, cores=cores)

    @staticmethod
    def _with_features(machine: Machine) -> "Processor":
        features = set(machine.features.split(","))
        if machine.triple.startswith(("aarch64", "arm64")):
            return Processor(
                128, 32, has_fma=True, has_masked_memory=False, converts_int64=True, has_streaming_stores=False
            )
        if {"+avx512bw", "+avx512dq", "+avx512vl"} <= features:
            return Processor(512, 32, has_fma=True, has_masked_memory=True, converts_int64=True)
        avx2 = "+avx2" in features
        return Processor(256 if avx2 else 128, 16, "+fma" in features, has_masked_memory=avx2, converts_int64=False)


@functools.cache
def _cache_bytes(level: int) -> int | None:
    """As Linux tells it for the first core, which need not be one that this process may use."""
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            found, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) << 10
    return None


_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227}
_MULTIPROCESSORS = {70: 80, 75: 40, 80: 108, 86: 84, 89: 128, 90: 132, 100: 148, 103: 148}


@dataclass(frozen=True)
class Gpu:
    capability: int  # 90 for sm_90
    is_simulated: bool = False

    @staticmethod
    def of(machine: Machine) -> "Gpu":
        return Gpu(int(machine.cpu.removeprefix("sm_").rstrip("af")))

    @property
    def multiprocessors(self) -> int:
        """Those of a large GPU of this kind. Only speed depends on it."""
        return _MULTIPROCESSORS.get(self.capability, 128)

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that a block can have."""
        return 1024 * _SHARED_KIB.get(self.capability, 48 if self.capability < 70 else 99)
