"""What the stock `xdsl-opt` learns through the entry point `xdsl.universe`: our dialects, and our passes by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.universe import Universe

from kdsl.analysis.prover import Prover
from kdsl.compiler.depth import deep_recursion
from kdsl.dialects import launch
from kdsl.dialects.functions import functions_of, kernel_of
from kdsl.dialects.text import OWN_DIALECTS
from kdsl.dialects.types import ArrayType
from kdsl.interface.abi import DeviceType
from kdsl.interface.program import Layout, Tier
from kdsl.lowering import pipeline
from kdsl.lowering.versions import Request
from kdsl.native.machine import cpu_machine, gpu_machine
from kdsl.native.processor import Gpu, Processor
from kdsl.rewrites.checks import CheckRemover
from kdsl.rewrites.watching import STEPS


def _processor(arch: str | None) -> Processor | Gpu:
    return Gpu.of(gpu_machine(arch)) if arch and arch.startswith("sm_") else Processor.of(cpu_machine(arch))


def _request(module: ModuleOp) -> Request:
    """For arrays in C order, as `kdsl.spec` stands for."""
    types = enumerate(kernel_of(module).body.block.arg_types)
    layouts = {at: Layout(type.rank - 1 if type.rank else None) for at, type in types if isinstance(type, ArrayType)}
    return Request(layouts, [Tier.IN_RANGE, Tier.GENERAL])


def _device(module: ModuleOp, arch: str | None) -> DeviceType:
    on_gpu = isinstance(_processor(arch), Gpu) or any(isinstance(op, launch.GridOp) for op in module.walk())
    return DeviceType.CUDA if on_gpu else DeviceType.CPU


# What a pass gets, by the name of its parameter.
_ARGUMENTS: dict[str, Callable[[ModuleOp, str | None], object]] = {
    "prover": lambda module, arch: Prover(),
    "intervals": lambda module, arch: Prover().intervals,
    "processor": lambda module, arch: _processor(arch),
    "gpu": lambda module, arch: Gpu.of(gpu_machine(arch)),
    "on_gpu": lambda module, arch: isinstance(_processor(arch), Gpu),
    "from_parallel": lambda module, arch: isinstance(_processor(arch), Processor),
    "request": lambda module, arch: _request(module),
    "device": _device,
}


def remove_checks(function: func.FuncOp, prover: Prover) -> None:
    """Those that can be proved with no guard."""
    CheckRemover(function, prover, may_assume=False).run()


def _as_pass(run: Callable[..., Any]) -> type[ModulePass] | None:
    """None if it needs what only the pipeline has."""
    subject, *others = inspect.signature(run).parameters
    if not _ARGUMENTS.keys() >= set(others):
        return None

    @dataclass(frozen=True)
    class Pass(ModulePass):
        __doc__ = run.__doc__
        name = f"kdsl-{run.__name__.replace('_', '-')}"
        arch: str | None = None

        def apply(self, ctx: Context, op: ModuleOp) -> None:
            with deep_recursion():
                for each in [op] if subject == "module" else functions_of(op):
                    run(each, **{name: _ARGUMENTS[name](op, self.arch) for name in others})

    return Pass


def _lazily[T](value: T) -> Callable[[], T]:
    return lambda: value


_RUNS: list[Callable[..., Any]] = [pipeline.to_loops, pipeline.to_scheduled, pipeline.to_split, remove_checks, *STEPS]
UNIVERSE = Universe(
    all_dialects={dialect.name: _lazily(dialect) for dialect in OWN_DIALECTS},
    all_passes={found.name: _lazily(found) for run in _RUNS if (found := _as_pass(run))},
)
