"""Has the CPU's scheduler plan for another processor. The code is still for this one: LLVM splits wider vectors."""

import dataclasses
from unittest import mock

from kdsl.native.machine import cpu_machine
from kdsl.native.processor import Processor

ARCHITECTURES = ("x86-64-v3", "x86-64-v4", "aarch64")


def plan_for(arch, monkeypatch, **changes):
    monkeypatch.setattr(Processor, "of", planning_for(arch, **changes).new)


def planning_for(arch, **changes):
    processor = dataclasses.replace(Processor.of(cpu_machine(arch)), **changes)
    return mock.patch.object(Processor, "of", lambda machine: processor)
