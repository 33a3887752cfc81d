"""One traced kernel, and the levels and code that are made from it."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from types import FunctionType
from typing import Any

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from kdsl.analysis.brevity import brief_extent
from kdsl.analysis.nests import has_product
from kdsl.analysis.overwrites import unread_arrays
from kdsl.cache.edits import Edits
from kdsl.codegen.module import emit_module
from kdsl.compiler.depth import deep_recursion
from kdsl.dialects import kd
from kdsl.dialects.functions import STRICT, UNCHECKED, UNOPTIMISED, kernel_of
from kdsl.dialects.text import print_ir
from kdsl.dialects.types import ArrayType
from kdsl.frontend.trace import trace_kernel
from kdsl.interface.abi import DeviceType
from kdsl.interface.options import Options
from kdsl.interface.program import Axis, Binary, FixedRead, Layout, Target, Tier
from kdsl.interface.rewrites import LEVELS
from kdsl.interface.signature import ArraySpec, Signature
from kdsl.language.errors import KernelWarning
from kdsl.lowering import pipeline
from kdsl.lowering.versions import Request, check_schedule, written_positions
from kdsl.native.machine import gpu_machine, host_machine
from kdsl.native.processor import Gpu, Processor
from kdsl.rewrites.driver import Rewriting
from kdsl.rewrites.schedules.record import name_loops
from kdsl.rewrites.simplify import prune
from kdsl.rewrites.user.firings import Firing
from kdsl.runtime.arguments import accept_captured


class TracedProgram:
    """Implements `Program`."""

    def __init__(self, function: FunctionType, options: Options, signature: Signature, edits: Edits) -> None:
        self._edits, self._schedule = edits, options.schedule
        self._given, self.signature = (function, options, signature), signature
        with deep_recursion(), edits.running():
            self.rewriting = rewriting = Rewriting(options.rewrites)
            traced = trace_kernel(
                function,
                signature,
                _captured_spec,
                checks=options.checks,
                observer=rewriting.observer(),
                keeps_integers=rewriting.reads_traced_ir,
            )
            kernel = kernel_of(traced.module)
            prune(kernel)
            flags = {STRICT: options.strict, UNCHECKED: not options.checks, UNOPTIMISED: not options.optimise}
            kernel.attributes.update({flag: UnitAttr() for flag, is_set in flags.items() if is_set})
            self.traced = self._rewritten(traced.module, "traced")
            self.loops = self.lower_traced()
        self.captured, self.all_reads, self.warned = traced.captured, traced.reads, traced.warned
        self.reads = tuple(read for read in traced.reads if not isinstance(read, FixedRead))
        self.result, self.exceptions = traced.result, traced.exceptions

    def unrewritten(self) -> ModuleOp:
        """`traced`, as it would be without the user's rewrites."""
        function, options, signature = self._given
        with warnings.catch_warnings(action="ignore", category=KernelWarning):  # they have been given
            return TracedProgram(
                function, options.changed({"rewrites": (), "schedule": None}), signature, Edits(())
            ).traced

    def lower_traced(self) -> ModuleOp:
        loops = self._lowered(self.traced, "loops", pipeline.to_loops)
        if self._schedule:
            name_loops(kernel_of(loops))
            with deep_recursion():
                self._schedule = check_schedule(loops, self._caught_up(loops, "loops"), self._schedule)
        return loops

    @property
    def fired(self) -> list[Firing]:
        """At the levels that have been made so far."""
        return list(self.rewriting.fired)

    @cached_property
    def written(self) -> frozenset[int]:
        kernel = kernel_of(self.loops)
        if self.rewriting.at("scheduled", "split"):  # which may add a store to any array
            return frozenset(argument.index for argument in kernel.args if isinstance(argument.type, ArrayType))
        return written_positions(kernel)

    @cached_property
    def unread(self) -> dict[int, tuple[Axis, ...]]:
        with deep_recursion():
            return {} if self.rewriting.at(*LEVELS[1:]) else unread_arrays(kernel_of(self.loops))

    @cached_property
    def broadcasts(self) -> bool:
        # A product with one row or one column is best compiled as one with a vector.
        return any(isinstance(op, kd.MeetOp | kd.StretchOp) for op in self.loops.walk()) or has_product(self.loops)

    def scheduled(self, request: Request, processor: Processor | Gpu) -> ModuleOp:
        return self._lowered(self.loops, "scheduled", lambda it: pipeline.to_scheduled(it, request, processor))

    def split(self, scheduled: ModuleOp, target: Target, *, in_place: bool = False) -> ModuleOp:
        device = DeviceType.CPU if target == "cpu" else DeviceType.CUDA
        return self._lowered(scheduled, "split", lambda it: pipeline.to_split(it, device), in_place=in_place)

    def finished(self, split: ModuleOp) -> ModuleOp:
        """What code generation takes."""
        with deep_recursion(), self.rewriting.answerable():
            self.rewriting.refuse_leftovers(split)
            return self._caught_up(split, "split")

    def build(self, target: Target, arch: str | None, layouts: Mapping[int, Layout], tier: Tier) -> Binary:
        with deep_recursion():
            module = self.scheduled(Request(layouts, [tier]), processor_for(target, arch))
            with self.rewriting.answerable():
                binary = binary_of(self.finished(self.split(module, target, in_place=True)), target, arch)
            if target != "cpu" or self.rewriting.at("scheduled", "split"):  # which may add any work
                return binary
            return replace(binary, brief_extent=brief_extent(kernel_of(self.loops)))

    def _lowered(
        self, earlier: ModuleOp, level: str, step: Callable[[ModuleOp], None], *, in_place: bool = False
    ) -> ModuleOp:
        """Unless `in_place`, `earlier`, of the level before, stays as it is."""
        with deep_recursion(), self._edits.running():
            with self.rewriting.answerable():
                module = self._caught_up(earlier, LEVELS[LEVELS.index(level) - 1])
                step(module := module.clone() if module is earlier and not in_place else module)
            return self._rewritten(module, level)

    def _rewritten(self, module: ModuleOp, level: str) -> ModuleOp:
        self.rewriting.apply(module, level)
        return _shown(level, module)

    def _caught_up(self, module: ModuleOp, level: str) -> ModuleOp:
        """A copy without what rewrites have left that belongs to an earlier level, if they may have."""
        if any(firing.level == level for firing in self.rewriting.fired):
            pipeline.catch_up(module := module.clone(), level)
        return module


def processor_for(target: Target, arch: str | None) -> Processor | Gpu:
    if target == "cpu":
        return Processor.of(host_machine())
    return replace(Gpu.of(gpu_machine(arch)), is_simulated=target == "sim")


def binary_of(split: ModuleOp, target: Target, arch: str | None) -> Binary:
    with deep_recursion():
        code = emit_module(split, hooked=target == "sim")
    device_code = code.ptx(gpu_machine(arch)) if target == "cuda" else code.device
    object_code = host_machine().object_code(code.host, scheduled=True)
    on_device = device_code, code.device_functions, code.workspace_bytes, code.waits
    return Binary(object_code, code.entry, *on_device, imports=code.imports)


def _captured_spec(array: Any, name: str) -> ArraySpec:
    return accept_captured([array])[0].spec


def _shown(level: str, module: ModuleOp) -> ModuleOp:
    wanted = set(os.environ.get("KDSL_PRINT_IR", "").replace(",", " ").split())
    if unknown := wanted - {"all", *LEVELS}:
        raise ValueError(f"KDSL_PRINT_IR takes `all` or any of {', '.join(LEVELS)}; not {min(unknown)!r}")
    if wanted & {"all", level}:
        print(f"// {level}\n{print_ir(module)}", file=sys.stderr)
    return module
