"""What `kernel.lower(...)` returns."""

from collections.abc import Mapping
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp

from kdsl.codegen.cuda import emit_cuda
from kdsl.codegen.module import Emitted, emit_module
from kdsl.compiler.depth import deep_recursion
from kdsl.compiler.program import TracedProgram, split
from kdsl.dialects.text import print_ir
from kdsl.interface.program import Layout, Target, Tier
from kdsl.lowering.pipeline import LEVELS
from kdsl.lowering.versions import Request
from kdsl.native.machine import cpu_machine, gpu_machine
from kdsl.native.processor import Gpu, Processor


class Lowered:
    """A kernel at every level, for one signature and target. Each is made when it is first asked for.

    From `scheduled` on it holds the version for the given layouts, and the general one for when its guard fails.
    """

    levels = LEVELS

    def __init__(self, program: TracedProgram, target: Target, arch: str | None, layouts: Mapping[int, Layout]) -> None:
        self._program, self._request = program, Request(layouts, [Tier.IN_RANGE, Tier.GENERAL])
        self._target: Target = target
        self._host = cpu_machine(arch if target == "cpu" else None)
        self._device = None if target == "cpu" else gpu_machine(arch)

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
        return self._device.assembly(self._code.device)

    def cuda(self) -> str:
        """The device functions as CUDA C++, with the names and parameters that they have in the PTX."""
        if self._device is None:
            raise ValueError('This kernel was lowered for the CPU. For CUDA C++, use `lower(..., target="cuda")`.')
        with deep_recursion():
            return emit_cuda(self._split)

    def _module(self, level: str) -> ModuleOp:
        if level not in LEVELS:
            raise ValueError(f"a level is one of {', '.join(LEVELS)}; not {level!r}")
        module: ModuleOp = getattr(self._program, level) if level in ("traced", "loops") else getattr(self, f"_{level}")
        return module

    @cached_property
    def _scheduled(self) -> ModuleOp:
        return self._program.scheduled(
            self._request, Gpu.of(self._device) if self._device else Processor.of(self._host)
        )

    @cached_property
    def _split(self) -> ModuleOp:
        return split(self._scheduled.clone(), self._target)

    @cached_property
    def _code(self) -> Emitted:
        with deep_recursion():
            return emit_module(self._split)
