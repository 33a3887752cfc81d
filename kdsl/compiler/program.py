"""One traced kernel, and the levels and code that are made from it."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from types import FunctionType
from typing import Any

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from kdsl.analysis.overwrites import unread_arrays
from kdsl.codegen.module import emit_module
from kdsl.compiler.depth import deep_recursion
from kdsl.dialects import kd
from kdsl.dialects.functions import STRICT, UNCHECKED, UNOPTIMISED, kernel_of
from kdsl.dialects.text import print_ir
from kdsl.frontend.trace import trace_kernel
from kdsl.interface.abi import DeviceType
from kdsl.interface.options import Options
from kdsl.interface.program import Axis, Binary, FixedRead, Layout, Target, Tier
from kdsl.interface.signature import ArraySpec, Signature
from kdsl.lowering import pipeline
from kdsl.lowering.versions import Request, written_positions
from kdsl.native.machine import gpu_machine, host_machine
from kdsl.native.processor import Gpu, Processor
from kdsl.rewrites.driver import apply_rewrites
from kdsl.rewrites.simplify import prune
from kdsl.runtime.arguments import accept_captured


class TracedProgram:
    """Implements `Program`."""

    def __init__(self, function: FunctionType, options: Options, signature: Signature) -> None:
        with deep_recursion():
            traced = trace_kernel(function, signature, _captured_spec, checks=options.checks)
            kernel = kernel_of(traced.module)
            prune(kernel)
            flags = {STRICT: options.strict, UNCHECKED: not options.checks, UNOPTIMISED: not options.optimise}
            kernel.attributes.update({flag: UnitAttr() for flag, is_set in flags.items() if is_set})
            apply_rewrites(traced.module, options.rewrites)
            self.traced = _shown("traced", traced.module)
            self.loops = self.lower_traced()
        self.captured, self.all_reads, self.warned = traced.captured, traced.reads, traced.warned
        self.reads = tuple(read for read in traced.reads if not isinstance(read, FixedRead))
        self.result, self.exceptions = traced.result, traced.exceptions

    def lower_traced(self) -> ModuleOp:
        return _lowered("loops", self.traced.clone(), pipeline.to_loops)

    @cached_property
    def written(self) -> frozenset[int]:
        return written_positions(kernel_of(self.loops))

    @cached_property
    def unread(self) -> dict[int, tuple[Axis, ...]]:
        with deep_recursion():
            return unread_arrays(kernel_of(self.loops))

    @cached_property
    def broadcasts(self) -> bool:
        return any(isinstance(op, kd.MeetOp | kd.StretchOp) for op in self.loops.walk())

    def scheduled(self, request: Request, processor: Processor | Gpu) -> ModuleOp:
        with deep_recursion():
            return _lowered("scheduled", self.loops.clone(), lambda it: pipeline.to_scheduled(it, request, processor))

    def build(self, target: Target, arch: str | None, layouts: Mapping[int, Layout], tier: Tier) -> Binary:
        host = host_machine()
        gpu = None if target == "cpu" else replace(Gpu.of(gpu_machine(arch)), is_simulated=target == "sim")
        module = self.scheduled(Request(layouts, [tier]), gpu or Processor.of(host))
        with deep_recursion():
            code = emit_module(split(module, target), hooked=target == "sim")
        device_code = gpu_machine(arch).assembly(code.device) if target == "cuda" else code.device
        return Binary(
            host.object_code(code.host, scheduled=True),
            code.entry,
            device_code,
            code.device_functions,
            code.workspace_bytes,
            code.waits,
        )


def split(scheduled: ModuleOp, target: Target) -> ModuleOp:
    device = DeviceType.CPU if target == "cpu" else DeviceType.CUDA
    return _lowered("split", scheduled, lambda module: pipeline.to_split(module, device))


def _captured_spec(array: Any, name: str) -> ArraySpec:
    return accept_captured([array])[0].spec


def _lowered(level: str, module: ModuleOp, step: Callable[[ModuleOp], None]) -> ModuleOp:
    step(module)
    return _shown(level, module)


def _shown(level: str, module: ModuleOp) -> ModuleOp:
    wanted = set(os.environ.get("KDSL_PRINT_IR", "").replace(",", " ").split())
    if unknown := wanted - {"all", *pipeline.LEVELS}:
        raise ValueError(f"KDSL_PRINT_IR takes `all` or any of {', '.join(pipeline.LEVELS)}; not {min(unknown)!r}")
    if wanted & {"all", level}:
        print(f"// {level}\n{print_ir(module)}", file=sys.stderr)
    return module
