"""Has the CPU's scheduler plan for another processor. The code is still for this one: LLVM splits wider vectors."""

import dataclasses

from kdsl.native.machine import cpu_machine
from kdsl.native.processor import Processor

ARCHITECTURES = ("x86-64-v3", "x86-64-v4", "aarch64")


def plan_for(arch, monkeypatch, **changes):
    processor = dataclasses.replace(Processor.of(cpu_machine(arch)), **changes)
    monkeypatch.setattr(Processor, "of", lambda machine: processor)
