"""A whole `split` module as LLVM IR."""

import re
from dataclasses import dataclass

from llvmlite import ir
from xdsl.dialects import gpu
from xdsl.dialects.builtin import ModuleOp

from kdsl.codegen.device import emit_device, parameter_bytes
from kdsl.codegen.errors import ErrorSites
from kdsl.codegen.hooks import emit_hooked_device
from kdsl.codegen.host import Host, HostEmitter, declare, emit_packed_function
from kdsl.codegen.imports import Imports
from kdsl.codegen.launches import LaunchEmitter, waits, workspace_bytes
from kdsl.dialects import kd
from kdsl.dialects.functions import functions_of, kernel_of
from kdsl.dialects.packed import ENTRY
from kdsl.dialects.types import text_of
from kdsl.interface.abi import DeviceType
from kdsl.interface.imports import Import
from kdsl.language.errors import CompileError
from kdsl.native.machine import Machine
from kdsl.native.processor import Gpu

# A launch can have the larger number of bytes in its parameters from PTX 8.1 and sm_70 on.
_CLASSIC_PARAMETER_BYTES, _MOST_PARAMETER_BYTES = 4096, 32764


@dataclass(frozen=True)
class Emitted:
    host: str
    entry: str
    device: str
    device_functions: tuple[str, ...]
    workspace_bytes: int
    waits: bool
    imports: tuple[Import, ...]
    parameter_bytes: int
    """Of the device function that has most."""

    def ptx(self, machine: Machine) -> str:
        """In the oldest version that will do, so that old drivers load it."""
        ptx = machine.assembly(self.device)
        if self.parameter_bytes <= _CLASSIC_PARAMETER_BYTES:
            return ptx
        if Gpu.of(machine).capability < 70:
            _require_room(self.parameter_bytes, _CLASSIC_PARAMETER_BYTES)
        return re.sub(r"^\.version (?:[67]\.\d+|8\.0)$", ".version 8.1", ptx, count=1, flags=re.MULTILINE)


def _require_room(needed: int, most: int) -> None:
    if needed > most:
        raise CompileError(
            f"A launch needs {needed} bytes of parameters, and this GPU takes {most}. Each of the kernel's arrays "
            "takes 8, and 16 more for each axis. Pass fewer arrays to a call, or stack them into one."
        )


def emit_module(module: ModuleOp, *, hooked: bool = False) -> Emitted:
    sites, native = ErrorSites(), ir.Module("host", context=ir.Context())
    kernels = [
        op
        for outer in module.ops
        if isinstance(outer, gpu.ModuleOp)
        for op in outer.body.ops
        if isinstance(op, gpu.FuncOp)
    ]
    _require_room(most_bytes := max(map(parameter_bytes, kernels), default=0), _MOST_PARAMETER_BYTES)
    device = (emit_hooked_device if hooked else emit_device)(kernels, sites)
    functions = {function.sym_name.data: declare(native, function) for function in functions_of(module)}
    entry = next(function for function in functions_of(module) if ENTRY in function.attributes)
    on_gpu = DeviceType[text_of(entry.attributes[ENTRY])] is not DeviceType.CPU
    host = Host(sites, functions, any(isinstance(op, kd.AllocOp) for op in module.walk()), on_gpu, Imports())
    for function in functions_of(module):
        common = functions[function.sym_name.data], host
        (LaunchEmitter(*common, kernels) if on_gpu else HostEmitter(*common)).emit_function(function)
    name = f"__tvm_ffi_{kernel_of(module).sym_name.data}"
    emit_packed_function(native, name, functions[entry.sym_name.data], host)
    names = tuple(kernel.sym_name.data for kernel in kernels)
    return Emitted(
        str(native), name, device, names, workspace_bytes(module), waits(module), host.imports.all, most_bytes
    )
