"""The process's one simulated processor, which runs a launch at a time."""

import ctypes
import functools
import math
import os
import threading
from collections.abc import Sequence
from ctypes import CFUNCTYPE, c_char
from typing import Any, NamedTuple

from kdsl.cache.toolchain import runtime_code
from kdsl.interface.simulation import Site
from kdsl.native.loader import load
from kdsl.runtime.gpu.simulator.faults import error_for
from kdsl.runtime.gpu.simulator.native.library import FREE_ALL, RUN_SLICE, library_source
from kdsl.runtime.gpu.simulator.native.state import MAX_SHARED_BYTES, STATE, Outcome, Region, State, Thread

_SHARED_ALIGNMENT = 1024


class Launch(NamedTuple):
    entry: int
    parameters: Any  # CUDA's `kernelParams`
    grid: Sequence[int]
    block: Sequence[int]
    shared_bytes: int
    regions: Sequence[Region] | None  # all of device memory in order, if that is known
    sites: Sequence[Site] | None  # None for code without hooks


class Processor:
    def __init__(self) -> None:
        self._library = load(runtime_code("simulator", library_source), {})
        self.address = functools.cache(self._library.address)
        self._state = State.from_address(self.address(STATE))
        self._run_slice, self._free_all = (CFUNCTYPE(None)(self.address(name)) for name in (RUN_SLICE, FREE_ALL))
        self._shared = (c_char * (MAX_SHARED_BYTES + _SHARED_ALIGNMENT))()
        self.shared_memory = ctypes.addressof(self._shared) + -ctypes.addressof(self._shared) % _SHARED_ALIGNMENT
        self._forget_launch()
        os.register_at_fork(after_in_child=self._forget_launch)  # it may have been another thread's

    def _forget_launch(self) -> None:
        self._lock, self._is_busy = threading.RLock(), False
        self._forget_fibers()

    def _forget_fibers(self) -> None:
        self._state.idle_fibers = self._state.fibers_started = 0

    def run(self, launch: Launch) -> None:
        """Natively and without the GIL, in slices between which Python handles signals."""
        state = self._state
        with self._lock:
            if self._is_busy:
                raise RuntimeError("a signal handler cannot use the simulator while it has interrupted a launch")
            regions = (Region * len(launch.regions or ()))(*launch.regions or ())
            try:
                self._is_busy = True
                self._prepare(launch, regions)
                while state.outcome == Outcome.RUNNING:
                    self._run_slice()
                if state.outcome != Outcome.DONE:
                    raise error_for(state, launch.sites or ())
            finally:
                self._is_busy = False
                if state.outcome != Outcome.DONE:
                    self._forget_fibers()
                self._free_all()

    def _prepare(self, launch: Launch, regions: ctypes.Array[Region]) -> None:
        state = self._state
        ctypes.memset(ctypes.addressof(state), 0, State.fiber.offset)
        ctypes.memset(state.threads, 0, math.prod(launch.block) * ctypes.sizeof(Thread))
        state.entry, state.parameters = launch.entry, ctypes.cast(launch.parameters, ctypes.c_void_p).value or 0
        state.grid[:], state.block[:] = launch.grid, launch.block
        state.shared = Region(self.shared_memory, launch.shared_bytes, True)
        state.is_instrumented = launch.sites is not None
        if launch.regions is not None:
            state.regions, state.region_count = ctypes.addressof(regions), len(launch.regions)


the_processor = functools.cache(Processor)
