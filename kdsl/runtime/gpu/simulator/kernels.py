"""Compiles a binary's device functions for the host, once."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_uint64, cast
from typing import Any

from kdsl.interface.program import Binary
from kdsl.interface.simulation import Site
from kdsl.native.loader import Library, load
from kdsl.native.machine import host_machine
from kdsl.runtime.gpu.simulator.native.state import MAX_SHARED_BYTES, Region
from kdsl.runtime.gpu.simulator.processor import Launch, the_processor
from kdsl.runtime.gpu.simulator.retarget import SHARED_MEMORY, Entry, retarget
from kdsl.runtime.lock import COMPILING


class SimulatedKernel:
    def __init__(self, name: str, entry: Entry, library: Library, sites: Sequence[Site] | None) -> None:
        self.name = name
        self.parameter_count = entry.parameter_count
        self.pointer_parameters = entry.pointer_parameters
        self.most_threads = entry.most_threads
        self._library, self._sites, self._written_parameters = library, sites, entry.written_parameters
        self._entry = library.address(entry.symbol)

    def run(
        self,
        parameters: Any,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int = MAX_SHARED_BYTES,
        allocations: Sequence[range] | None = None,
    ) -> None:
        slots = cast(parameters, POINTER(POINTER(c_uint64)))
        written = [slots[position][0] for position in self._written_parameters]
        regions = [
            Region(each.start, len(each), any(address in each for address in written))
            for each in sorted(allocations or (), key=lambda each: each.start)
        ]
        known = None if allocations is None else regions
        the_processor().run(Launch(self._entry, parameters, grid, block, shared_bytes, known, self._sites))


_compiled: weakref.WeakKeyDictionary[Binary, list[SimulatedKernel]] = weakref.WeakKeyDictionary()


def kernels_of(binary: Binary) -> list[SimulatedKernel]:
    """One for each of `binary.device_functions`. They last as long as the binary."""
    if (kernels := _compiled.get(binary)) is None:
        with COMPILING:
            processor, host = the_processor(), retarget(binary.device_code, binary.device_functions)
            symbols = {name: processor.address(name) for name in host.imports}
            library = load(host_machine().object_code(host.code), symbols | {SHARED_MEMORY: processor.shared_memory})
            kernels = _compiled[binary] = [
                SimulatedKernel(name, entry, library, host.sites)
                for name, entry in zip(binary.device_functions, host.entries, strict=True)
            ]
    return kernels
