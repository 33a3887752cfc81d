"""The object code that LLVM makes for an export, with symbols that cannot clash with another export's."""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources

import llvmlite.binding as llvm

from kdsl.codegen.module import Emitted
from kdsl.interface import abi
from kdsl.interface.imports import slot_of
from kdsl.native.machine import Machine
from kdsl.runtime.callbacks import CALLBACKS, RAISE_FOR_TEAM
from kdsl.runtime.pool import POOL, pool_source

_SHARED = (abi.SET_ERROR, abi.POLL, abi.RUN_TASKS, abi.TICK, CALLBACKS, RAISE_FOR_TEAM, POOL)


@functools.cache
def c_source(name: str) -> str:
    return resources.files(__package__).joinpath("c", name).read_text(encoding="utf-8")


@functools.cache
def _pool_text(triple: str) -> str:
    return pool_source(triple)


def shared_prefix(triple: str) -> str:
    """Exports share their runtime only if it is the very same."""
    sources = _pool_text(triple), *map(c_source, ["shared.c", "driver.c", "cuda.c"])
    return f"__kdsl_{hashlib.sha256(''.join(sources).encode()).hexdigest()[:12]}_"


def own_prefix(c_name: str) -> str:
    return f"__{c_name}__"


def oldest_machine(triple: str) -> Machine:
    """For code that every export of a program shares, or that needs no vectors."""
    return Machine(triple, "x86-64" if triple.startswith("x86_64") else "generic")


@functools.cache
def pool_object(triple: str) -> bytes:
    module = _renamed(_pool_text(triple), triple, {})
    for value in (*module.functions, *module.global_variables):
        if value.name.startswith(shared_prefix(triple)) and not value.is_declaration:
            value.linkage = "weak_any"
    return oldest_machine(triple).object_code(str(module))


def version_object(code: Emitted, machine: Machine, prefix: str, number: int) -> bytes:
    entry = f"{prefix}version{number}"
    slots = {slot_of(at): f"{prefix}import{number}_{at}" for at in range(len(code.imports))}
    module = _renamed(code.host, machine.triple, {code.entry: entry, abi.PRINT: f"{prefix}print", **slots})
    module.get_function(entry).visibility = "hidden"
    return machine.object_code(str(module), scheduled=True)


def _renamed(text: str, triple: str, own: Mapping[str, str]) -> llvm.ModuleRef:
    names = {name: shared_prefix(triple) + name.removeprefix("kdsl_") for name in _SHARED} | dict(own)
    module = llvm.parse_assembly(text)
    for value in (*module.functions, *module.global_variables):
        if value.name in names:
            value.name = names[value.name]
    return module
