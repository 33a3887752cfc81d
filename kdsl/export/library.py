"""From a traced kernel to the files of its export."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from kdsl.codegen.module import emit_module
from kdsl.dialects import kd
from kdsl.export.header import CFunctions
from kdsl.export.interface import Interface
from kdsl.export.linking import check_destination, find_compiler, link
from kdsl.export.objects import oldest_machine, own_prefix, pool_object, version_object
from kdsl.export.printing import Prints
from kdsl.export.source import Version, source_files, x86_level
from kdsl.interface.imports import CFunction, Import
from kdsl.interface.program import Layout, Tier
from kdsl.interface.signature import ArraySpec
from kdsl.language.errors import CompileError
from kdsl.lowering.versions import Request
from kdsl.native.machine import ARCHITECTURES, Machine
from kdsl.native.processor import Gpu, Processor
from kdsl.runtime.gpu.driver import address_of

# What tells the levels apart. A library checks for all of its level's features when it is first called.
_LEVEL_FEATURES = {
    "x86-64-v4": {"+avx512f", "+avx512bw", "+avx512cd", "+avx512dq", "+avx512vl"},
    "x86-64-v3": {"+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe"},
    "x86-64-v2": set[str](),
}


def write_library(
    path: Path,
    interface: Interface,
    layouts: Mapping[int, Layout],
    split: Callable[[Request, Processor | Gpu], ModuleOp],
    host: Machine,
    device: Machine | None,
) -> None:
    """`split` gives a module of its own, ready for code generation."""
    check_destination(path)
    host = oldest_machine(host.triple) if device else _portable(host)
    compiler, prints, versions = find_compiler(host.triple), Prints(), []
    libraries: dict[str, None] = {}
    for request in _requests(interface, layouts):
        prints.take_from(module := split(request, Gpu.of(device) if device else Processor.of(host)))
        code = emit_module(module)
        libraries |= dict.fromkeys(map(_library_of, code.imports))
        ptx = code.ptx(device) if device and code.device_functions else ""
        versions.append(Version(code, ptx, any(kd.RESULT in op.attributes for op in module.walk())))
    files = source_files(interface, versions, prints, host, device) | {"pool.o": pool_object(host.triple)}
    for number, version in enumerate(versions):
        files[f"version{number}.o"] = version_object(version.code, host, own_prefix(interface.c_name), number)
    needs = f"a CPU of the kind {host.cpu if x86_level(host) else 'AArch64'}"
    if device:
        needs = f"NVIDIA's driver, and a GPU of the kind {device.cpu}{' or newer' * device.cpu[-1].isdigit()}"
    needs += "".join(f", and {library}" for library in libraries if library)
    link(path, compiler, host.triple, CFunctions(interface).header(needs), files)


def _library_of(callee: Import) -> str:
    """The one in which the export will look for the function by its name."""
    if not isinstance(callee, CFunction):
        raise CompileError(f"A kernel that calls the C++ of {callee.name} cannot be exported. Leave out that rewrite.")
    with suppress(OSError, AttributeError):
        if callee.name and address_of(ctypes.CDLL(callee.library or None)[callee.name]) == address_of(callee.pointer):
            return callee.library
    raise CompileError(
        f"The kernel calls {callee.name or 'a ctypes function'}, which an export could not find by a library and a "
        "name. Use a function as `ctypes.CDLL(library).name` gives it."
    )


def _portable(machine: Machine) -> Machine:
    """For this machine itself, the best of the named architectures that it has."""
    if machine in ARCHITECTURES.values():
        return machine
    if machine.triple.startswith("aarch64"):
        return ARCHITECTURES["aarch64"]
    features = set(machine.features.split(","))
    return ARCHITECTURES[next(name for name, needed in _LEVEL_FEATURES.items() if needed <= features)]


def _requests(interface: Interface, lowered: Mapping[int, Layout]) -> Iterator[Request]:
    """Every tier for C order, after the fastest for the lowered layouts if those are others."""
    ranks = {at: each.spec.ndim for at, each in enumerate(interface.inputs) if isinstance(each.spec, ArraySpec)}
    captured = {at: array.ndim for at, array in enumerate(interface.captured, len(interface.inputs))}
    usual = {at: Layout(rank - 1 if rank else None) for at, rank in (ranks | captured).items()}
    given = usual | {at: lowered[at]._replace(read_only=False) for at in ranks}
    given |= {at: usual[at]._replace(extents=lowered[at].extents) for at in captured}
    if given != usual:
        yield Request(given, [Tier.IN_RANGE])
    for tier in Tier:
        yield Request(usual, [tier])
