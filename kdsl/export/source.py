"""The one C file of an export: the runtime's types, the kernel's description, and the files in `c/` that it needs."""

import ctypes
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdsl.codegen.module import Emitted
from kdsl.export.header import CFunctions, tag_of, tensor
from kdsl.export.interface import Input, Interface, Output, is_map
from kdsl.export.objects import c_source, own_prefix, shared_prefix
from kdsl.export.printing import Prints
from kdsl.export.syntax import c_type, encoded, string, structure
from kdsl.interface import abi
from kdsl.interface.dtypes import kind_of
from kdsl.interface.imports import CFunction
from kdsl.interface.signature import Argument, ArraySpec, Constant, Record, ScalarSpec
from kdsl.native.machine import Machine
from kdsl.native.processor import Gpu
from kdsl.runtime import pool
from kdsl.runtime.callbacks import Callbacks, Team
from kdsl.runtime.dlpack import type_code
from kdsl.runtime.gpu import driver

HEADER = "interface.h"
_FORMS = {"i": "SIGNED", "u": "UNSIGNED", "b": "BOOL", "f": "FLOAT"}


@dataclass(frozen=True)
class Version:
    code: Emitted
    ptx: str
    makes_results: bool


def x86_level(machine: Machine) -> int:
    return int(machine.cpu.removeprefix("x86-64-v")) if machine.cpu.startswith("x86-64-v") else 0


def source_files(
    interface: Interface, versions: Sequence[Version], prints: Prints, host: Machine, device: Machine | None
) -> dict[str, bytes]:
    """`export.c`, and the data that it takes in. It also includes HEADER."""
    functions, prefix = CFunctions(interface), own_prefix(interface.c_name)
    device_type = abi.DeviceType.CUDA if device else abi.DeviceType.CPU
    data = {f"ptx{at}": version.ptx.encode() + b"\0" for at, version in enumerate(versions)}
    data |= {f"captured{at}": array.tobytes() for at, array in enumerate(interface.captured)}
    macros = {
        "SHARED(name)": f"{shared_prefix(host.triple)}##name",
        "OWN(name)": f"{prefix}##name",
        "NAME": string(interface.name),
        "FFI_SYMBOL": string(f"__tvm_ffi_{interface.name}"),
        "PARAMETER_NAMES": string(", ".join(each.name for each in interface.inputs)),
        "PARAMETER_COUNT": len(interface.inputs),
        "CAPTURED_COUNT": len(interface.captured),
        "SLOT_COUNT": interface.slot_count,
        "ARRAY_COUNT": functions.array_count,
        "DEVICE_TYPE": device_type.value,
        "DEVICE_NAME": string(device_type.name),
        "USES_THREADS": int(any(abi.RUN_TASKS in version.code.host for version in versions)),
        "X86_LEVEL": x86_level(host),
        "CAPABILITY": Gpu.of(device).capability if device else 0,
    }
    pieces = [
        "#define _GNU_SOURCE",
        f'#include "{HEADER}"',
        *_macros(macros),
        *_runtime_types(),
        *map(_included, ["shared.c", "kernel.h"]),
        *(_embedded(prefix, name) for name in data),
        *(f"PRIVATE __typeof__(*((Version *)0)->function) OWN(version{at});" for at in range(len(versions))),
        _table("Parameter", "parameters", [*map(_parameter, interface.inputs), "{0}"]),
        _table("Captured", "captured", [*(_captured(*each) for each in enumerate(interface.captured)), "{0}"]),
        _table("Part", "parts", (_part(interface, output) for output in interface.outputs)),
        _table("Version", "versions", (_version(*each) for each in enumerate(versions))),
        *([*_driver_types(), *map(_included, ["driver.c", "cuda.c"])] if device else [_included("cpu.c")]),
        *([_included("printing.c"), prints.definition()] if prints else []),
        *_imports(versions),
        *map(_included, ["call.c", "ffi.c"]),
        functions.definitions(),
    ]
    return {"export.c": "\n".join([*pieces, ""]).encode(), **data}


def _included(name: str) -> str:
    return f'#line 1 "{name}"\n{c_source(name)}#line 1 "generated after {name}"'


def _macros(values: Mapping[str, object]) -> Iterator[str]:
    return (f"#define {name} {value}" for name, value in values.items())


def _runtime_types() -> Iterator[str]:
    for prefix, members in (("STATUS", abi.Status), ("TAG", abi.Tag), ("DEVICE", abi.DeviceType)):
        yield f"enum {{ {', '.join(f'{prefix}_{member.name} = {member.value}' for member in members)} }};"
    sizes = {name: getattr(abi, name) for name in ("OBJECT_HEADER_BYTES", "RECORD_BYTES", "FETCHED_BYTES")}
    yield from _macros(sizes | {"OUT_OF_MEMORY": abi.OUT_OF_MEMORY, "MAX_THREADS": pool.MAX_THREADS})
    yield from _macros({"POOL_BYTES": ctypes.sizeof(pool.Pool), "THREAD_LIMIT_OFFSET": pool.Pool.thread_limit.offset})
    yield from map(structure, (abi.PackedValue, abi.DLTensor, abi.Block, abi.DeviceContext, Team, Callbacks))


def _driver_types() -> Iterator[str]:
    """Of the driver's functions, those that the C files call."""
    called = set(re.findall(r"\w+", c_source("driver.c") + c_source("cuda.c")))
    prototypes: dict[str, Any] = {name: each for name, each in driver.PROTOTYPES.items() if name in called}
    lists = {name: ", ".join(map(c_type, each._argtypes_)) or "void" for name, each in prototypes.items()}
    fields = (f"int (*{name})({parameters});" for name, parameters in lists.items())
    yield f"typedef struct {{ {' '.join(fields)} }} Driver;"
    yield _table("char *const", "driver_names", map(string, prototypes))
    yield structure(driver.PoolProperties)
    yield from _macros({name: member.value for name, member in driver.Constant.__members__.items()})
    yield from _macros({"DRIVER_LIBRARY": string(driver.LIBRARY)})


def _imports(versions: Sequence[Version]) -> Iterator[str]:
    rows = []
    for number, version in enumerate(versions):
        for at, callee in enumerate(version.code.imports):
            assert isinstance(callee, CFunction)
            yield f"PRIVATE void *OWN(import{number}_{at});"
            rows.append(f"{{{string(callee.library)}, {string(callee.name)}, &OWN(import{number}_{at})}}")
    yield from [_table("Import", "imports", rows), _included("imports.c")] if rows else ["#define find_imports() 0"]


def _embedded(prefix: str, name: str) -> str:
    """Writable, since a kernel may return a captured array to a caller who writes to it."""
    symbol = prefix + name
    lines = [".pushsection .data", ".balign 64", f".globl {symbol}", f".hidden {symbol}", f"{symbol}:"]
    text = "\n".join([*lines, f'.incbin "{name}"', ".byte 0", ".popsection"])
    return f"__asm__({string(text)});\nextern PRIVATE char {symbol}[];"


def _table(type: str, name: str, rows: Iterable[str]) -> str:
    return f"static const {type} {name}[] = {{\n" + "".join(f"    {row},\n" for row in rows) + "};"


def _parameter(each: Input) -> str:
    form = "ARRAY" if isinstance(each.spec, ArraySpec) else _FORMS[kind_of(each.spec.dtype)]
    return f"{{{string(each.name)}, {form}}}"


def _captured(at: int, array: np.ndarray[Any, Any]) -> str:
    shape = f"(const int64_t[]){{{', '.join(map(str, [*array.shape, 0]))}}}"
    return f"{{{tensor(f'OWN(captured{at})', array.dtype, array.ndim, shape, 'NULL')}, {array.nbytes}}}"


def _version(at: int, version: Version) -> str:
    code = version.code
    names = string("".join(f"{name}\0" for name in code.device_functions))
    needs = f"{code.workspace_bytes}, {int(code.waits)}, {int(version.makes_results)}"
    return f"{{OWN(version{at}), OWN(ptx{at}), {names}, {len(code.device_functions)}, {needs}}}"


def _part(interface: Interface, output: Output) -> str:
    spec = output.spec
    if array := interface.array_of(output):
        place = f"ARGUMENT, {spec.position}" if isinstance(spec, Argument) else f"PACKED_ARRAY, {output.slot}"
        return f"{{{place}, {array.ndim}, {type_code(array.dtype)}, {8 * array.dtype.itemsize}}}"
    if isinstance(spec, Record):
        return f"{{MAP, {2 * len(spec.fields)}}}" if is_map(spec) else f"{{TUPLE, {len(spec.fields)}}}"
    if isinstance(spec, ScalarSpec):
        return f"{{{'UINT64' if spec.dtype == np.uint64 else 'NUMBER'}, {output.slot}}}"
    assert isinstance(spec, Constant)
    if spec.value is None:
        return "{CONSTANT}"
    if isinstance(spec.value, str):
        return f"{{TEXT, {len(encoded(spec.value))}, .text = {string(spec.value)}}}"
    dtype = spec.value.dtype
    bits = spec.value.astype(np.float64 if kind_of(dtype) == "f" else np.int64).view(np.uint64)
    constant = f"{{TAG_{tag_of(dtype).name}, 0, (int64_t){bits}u}}"
    return f"{{{'UINT64' if dtype == np.uint64 else 'CONSTANT'}, .constant = {constant}}}"
