"""A kernel language embedded in Python: SIMD and threads on the CPU, PTX for the GPU."""

from kdsl import random
from kdsl.extending import register, transform
from kdsl.interface.rewrites import rewrite, rule
from kdsl.interface.signature import Static, spec
from kdsl.kernel import Kernel, from_ir, kernel, parse
from kdsl.language.arrays import compute
from kdsl.language.atomics import atomic_add, atomic_cas, atomic_max, atomic_min
from kdsl.language.errors import CompileError, KernelWarning, RaceError, RewriteError, ScheduleError
from kdsl.language.loops import blocks, parallel, shared, threads
from kdsl.language.marks import constant, primitive
from kdsl.library.arrays.reductions import reduce
from kdsl.runtime import neighbours as _neighbours
from kdsl.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "CompileError",
    "Kernel",
    "KernelWarning",
    "RaceError",
    "RewriteError",
    "ScheduleError",
    "Static",
    "atomic_add",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "blocks",
    "compute",
    "constant",
    "from_ir",
    "get_num_threads",
    "kernel",
    "parallel",
    "parse",
    "primitive",
    "random",
    "reduce",
    "register",
    "rewrite",
    "rule",
    "set_num_threads",
    "shared",
    "spec",
    "threads",
    "transform",
]

_neighbours.introduce()
