"""Turns device IR into host IR that calls the simulated processor, with an entry for each kernel."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from kdsl.interface.simulation import SITES, WRITTEN, Site
from kdsl.language.errors import SourcePosition
from kdsl.runtime.gpu.simulator.native.library import HOOKS, host_version
from kdsl.runtime.gpu.simulator.native.state import FRAME_WORDS, MAX_BLOCK_THREADS, OPERAND_WORDS

SHARED_MEMORY = "simulator.shared"


class Entry(NamedTuple):
    """A host function of CUDA's `void **kernelParams`, which runs one thread."""

    symbol: str
    pointer_parameters: tuple[int, ...]
    parameter_count: int
    most_threads: int  # its launch bound
    written_parameters: Sequence[int]


class Retargeted(NamedTuple):
    code: str
    entries: list[Entry]
    imports: set[str]  # from the processor's library
    sites: list[Site] | None  # None if the code has no hooks


def retarget(device_code: str, kernel_names: Sequence[str]) -> Retargeted:
    program = llvm.parse_assembly(device_code)
    harness, imports, stand_ins = [f'target triple = "{program.triple}"'], set(), set()
    for function in program.functions:
        if function.name in HOOKS:
            imports.add(function.name)
        elif function.is_declaration and (found := host_version(function.name)):
            function.name = function.name.removeprefix("llvm.")
            harness.append(_intrinsic(function, *found))
            stand_ins.add(found[0])
        elif function.is_declaration and re.match(r"llvm\.nvvm\.|(?!llvm\.)", function.name):
            # The host's libraries might define it, but a GPU has none.
            raise NotImplementedError(f"the device code calls {function.name}, which the simulator does not have")
    harness += [f"declare i64 @{symbol}(ptr, i64)" for symbol in sorted(stand_ins)]
    _bind_shared_memory(program)
    written = _comment(device_code, WRITTEN) or {}
    entries, definitions = zip(*(_entry(program.get_function(name), written) for name in kernel_names), strict=True)
    program.link_in(llvm.parse_assembly("\n".join([*harness, *definitions])))

    # A kernel's calling convention does not exist on the host, so all that may remain of it is its inlined body.
    exported = {entry.symbol for entry in entries}
    for function in program.functions:
        if not function.is_declaration and function.name not in exported:
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    return Retargeted(str(program), list(entries), imports | stand_ins, _sites(device_code))


def _bind_shared_memory(program: llvm.ModuleRef) -> None:
    shared = [variable for variable in program.global_variables if str(variable.type) == "ptr addrspace(3)"]
    if len(shared) > 1 or not all(variable.is_declaration for variable in shared):
        raise NotImplementedError("the simulator's only shared memory is the dynamic one, under one name")
    for variable in shared:
        variable.name = SHARED_MEMORY


def _intrinsic(declaration: llvm.ValueRef, symbol: str, variant: int) -> str:
    result, *types = map(str, declaration.global_value_type.elements)
    parameters = ", ".join(f"{type} %operand{at}" for at, type in enumerate(types))
    lines = [f'define {result} @"{declaration.name}"({parameters}) {{', f"%frame = alloca i64, i32 {FRAME_WORDS}"]
    for at, type in enumerate(types):
        lines += [f"%slot{at} = getelementptr i64, ptr %frame, i32 {at}", f"store {type} %operand{at}, ptr %slot{at}"]
    lines.append(f"call i64 @{symbol}(ptr %frame, i64 {variant})")
    if result == "void":
        return "\n".join([*lines, "ret void }"])
    lines.append(f"%results = getelementptr i64, ptr %frame, i32 {OPERAND_WORDS}")
    return "\n".join([*lines, f"%result = load {result}, ptr %results, align 4", f"ret {result} %result }}"])


def _entry(kernel: llvm.ValueRef, written: Mapping[str, list[int]]) -> tuple[Entry, str]:
    types, symbol = [str(argument.type) for argument in kernel.arguments], f"simulator.run.{kernel.name}"
    lines = [f'declare ptx_kernel void @"{kernel.name}"({", ".join(types)})', f'define i64 @"{symbol}"(ptr %slots) {{']
    for at, type in enumerate(types):
        lines.append(f"%slot{at} = getelementptr ptr, ptr %slots, i32 {at}")
        lines += [f"%address{at} = load ptr, ptr %slot{at}", f"%value{at} = load {type}, ptr %address{at}, align 1"]
    arguments = ", ".join(f"{type} %value{at}" for at, type in enumerate(types))
    lines += [f'call ptx_kernel void @"{kernel.name}"({arguments})', "ret i64 0 }"]
    pointers = tuple(at for at, type in enumerate(types) if type.startswith("ptr"))
    bound = re.search(rb'"nvvm.maxntid"="(\d+)"', b" ".join(kernel.attributes))
    most_threads = int(bound[1]) if bound else MAX_BLOCK_THREADS
    return Entry(symbol, pointers, len(types), most_threads, written.get(kernel.name, pointers)), "\n".join(lines)


def _comment(device_code: str, name: str) -> Any:
    found = re.search(rf"^; {name} (.*)$", device_code, re.MULTILINE)
    return found and json.loads(found[1])


def _sites(device_code: str) -> list[Site] | None:
    if (listed := _comment(device_code, SITES)) is None:
        return None

    def places(positions: list[tuple[str, int, int]]) -> tuple[SourcePosition, ...]:
        return tuple(SourcePosition(*position) for position in positions)

    return [Site(op, tuple(arrays), places(positions), places(origin)) for op, arrays, positions, origin, _ in listed]
