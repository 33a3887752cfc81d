"""What `kernel.lower(...)` returns."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import overload

from xdsl.dialects.builtin import ModuleOp

from kdsl.codegen.cuda import emit_cuda
from kdsl.codegen.cuda.signatures import DeviceFunction, signatures_of
from kdsl.codegen.module import Emitted, emit_module
from kdsl.compiler.depth import deep_recursion
from kdsl.compiler.effects import Effects
from kdsl.compiler.launches import Launch, no_memory, rehearse
from kdsl.compiler.program import TracedProgram
from kdsl.dialects.functions import kernel_of
from kdsl.dialects.text import print_ir, print_lines
from kdsl.export.interface import interface_of
from kdsl.export.library import write_library
from kdsl.inspection.changes import Changes
from kdsl.inspection.excerpts import Excerpts
from kdsl.inspection.explanation import Explanation
from kdsl.inspection.notes import Notes
from kdsl.inspection.page import Page, framed
from kdsl.interface.program import Target, Tier
from kdsl.interface.rewrites import LEVELS
from kdsl.lowering.versions import Request
from kdsl.native.machine import cpu_machine, gpu_machine
from kdsl.native.processor import Gpu, Processor
from kdsl.rewrites.watching import watched_by
from kdsl.runtime.dispatch import Specialisation
from kdsl.runtime.errors import OwnFramesHidden


class Lowered:
    """A kernel at every level, for one signature and target. Each is made when it is first asked for.

    From `scheduled` on it holds the version for the given layouts, and the general one for when its guard fails.
    """

    levels = LEVELS

    def __init__(self, function: FunctionType, program: TracedProgram, call: Specialisation, arch: str | None) -> None:
        self._function, self._program, self._call = function, program, call
        self._request = Request(call.layouts, [Tier.IN_RANGE, Tier.GENERAL])
        self._target: Target = call.target
        self._host = cpu_machine(arch if call.target == "cpu" else None)
        self._device = None if call.target == "cpu" else gpu_machine(arch)
        self._processor = Gpu.of(self._device) if self._device else Processor.of(self._host)

    def __repr__(self) -> str:
        return f"<kdsl lowered {self._title}>"

    def module(self, level: str) -> ModuleOp:
        """A copy, which is the caller's to change."""
        with deep_recursion():
            return self._module(level).clone()

    def ir(self, level: str) -> str:
        with deep_recursion():
            return print_ir(self._module(level))

    def llvm(self) -> str:
        """Optimised LLVM IR: the host's for the CPU, and the device's for a GPU."""
        return str(
            self._device.optimise(self._code.device)
            if self._device
            else self._host.optimise(self._code.host, scheduled=True)
        )

    def asm(self) -> str:
        """The host's assembly."""
        return self._host.assembly(self._code.host, scheduled=True)

    def ptx(self) -> str:
        if self._device is None:
            raise ValueError('This kernel was lowered for the CPU. For PTX, use `lower(..., target="cuda")`.')
        return self._code.ptx(self._device)

    def cuda(self) -> str:
        """The device functions as CUDA C++, with the names and parameters that they have in the PTX."""
        if self._device is None:
            raise ValueError('This kernel was lowered for the CPU. For CUDA C++, use `lower(..., target="cuda")`.')
        with deep_recursion():
            return emit_cuda(self._program.finished(self._split))

    def explain(self, version: str | None = None) -> str:
        """For each source line: what was fused, tiled, threaded and vectorised, or why not; which checks remain.

        `version` is "in_range", "disjoint" or "general". By default it is the first, unless the arguments overlap.
        """
        names = [tier.name.lower() for tier in Tier]
        if version is not None and version not in names:
            raise ValueError(f"a version is one of {', '.join(names)}; not {version!r}")
        with deep_recursion():
            explanation = self._explanation(Tier[version.upper()] if version else None)
            return explanation.text(self._title)

    @overload
    def html(self, path: None = None) -> str: ...
    @overload
    def html(self, path: str | os.PathLike[str]) -> None: ...
    def html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write one page, with the source beside every level and a diff for each pass. Without `path`, return it."""
        if path is None:
            return self._page
        Path(path).write_text(self._page, encoding="utf-8")
        return None

    def export(self, path: str | os.PathLike[str], *, name: str | None = None) -> None:
        """Write a shared library (`.so`) or an object file (`.o`) that needs no Python, and its C header beside it.

        `name` replaces the kernel's own in the names of the functions.
        """
        if self._target == "sim":
            raise ValueError('The simulator cannot be exported. Use `lower(..., target="cuda")` or "cpu".')

        def split(request: Request, processor: Processor | Gpu) -> ModuleOp:
            scheduled = self._program.scheduled(request, processor)
            return self._program.finished(self._program.split(scheduled, self._target))

        with OwnFramesHidden(), deep_recursion():
            interface = interface_of(self._function, name, self._program.signature, self._program.loops, self._call)
            write_library(Path(path), interface, self._call.layouts, split, self._host, self._device)

    def _repr_html_(self) -> str:
        return framed(self._page)

    @property
    def _title(self) -> str:
        place = f"a GPU ({self._device.cpu})" if self._device else f"the CPU ({self._host.cpu})"
        return f"{self._function.__name__}, for {place}"

    def _explanation(self, tier: Tier | None = None) -> Explanation:
        tier = tier if tier is not None else Tier.GENERAL if self._call.overlaps else Tier.IN_RANGE
        notes = Notes(Excerpts(self._function))
        with watched_by(notes):
            loops = self._program.lower_traced()
            scheduled = self._program.scheduled(Request(self._call.layouts, [tier]), self._processor)
        if self._program.rewriting.at("split"):
            self._program.split(scheduled, self._target)  # to see which of them fire
        return Explanation(notes, self._program.traced, loops, scheduled, self._device is not None, self._program.fired)

    @cached_property
    def _page(self) -> str:
        with deep_recursion():
            explanation, traced = self._explanation(), self._program.traced
            other = "in_range" if explanation.version.sym_name.data.endswith(".general") else "general"
            levels, changes = {"traced": traced}, Changes(ignored=f"{kernel_of(traced).sym_name.data}.{other}")
            if names := dict.fromkeys(firing.name for firing in self._program.fired if firing.level == "traced"):
                changes.level = "traced"  # rules match during the trace, so these share one diff
                changes.record(", ".join(names), traced, print_lines(self._program.unrewritten()), print_lines(traced))
            with watched_by(changes):
                changes.level = "loops"
                levels["loops"] = self._program.lower_traced()
                changes.level = "scheduled"
                levels["scheduled"] = self._program.scheduled(self._request, self._processor)
                changes.level = "split"
                levels["split"] = self._program.split(levels["scheduled"], self._target)
            page = Page(explanation.notes.excerpts, explanation.by_line())
            return page.html(self._title, explanation.summary, levels, changes.all)

    def effects(self) -> Effects:
        """Which arrays a call writes, and the dtypes and shapes of what it returns."""
        return Effects(self._program)

    def device_functions(self) -> list[DeviceFunction]:
        """Those of `ptx()` and `cuda()`, each with its block size and its parameters."""
        return [signature.described() for signature in signatures_of(self._split)]

    def launches(self, allocate: Callable[[int], int] = no_memory) -> list[Launch]:
        """What a call with the lowered arguments would launch, in order. Nothing runs on a device.

        `allocate` gives the address of as many bytes of device memory, where the kernel needs some of its own.
        """
        if self._device is None:
            raise ValueError('This kernel was lowered for the CPU. For launches, use `lower(..., target="cuda")`.')
        return rehearse(self._split, self._code, self.device_functions(), self._call.leaves, allocate)

    def _module(self, level: str) -> ModuleOp:
        if level not in LEVELS:
            raise ValueError(f"a level is one of {', '.join(LEVELS)}; not {level!r}")
        module: ModuleOp = getattr(self._program, level) if level in ("traced", "loops") else getattr(self, f"_{level}")
        return module

    @cached_property
    def _scheduled(self) -> ModuleOp:
        return self._program.scheduled(self._request, self._processor)

    @cached_property
    def _split(self) -> ModuleOp:
        return self._program.split(self._scheduled, self._target)

    @cached_property
    def _code(self) -> Emitted:
        with deep_recursion():
            return emit_module(self._program.finished(self._split))
