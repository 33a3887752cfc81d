"""A whole file: the helpers that it needs, and a `__global__` function for each of the device's."""

import textwrap

from xdsl.dialects import gpu
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Operation, SSAValue

from kdsl.codegen.cuda.arithmetic import LIBRARY_NAMES
from kdsl.codegen.cuda.arrays import RECORD, array_literal, from_stored
from kdsl.codegen.cuda.atomics import ATOMIC_NAMES
from kdsl.codegen.cuda.device import DeviceWriter
from kdsl.codegen.cuda.helpers import helpers, helpers_for
from kdsl.codegen.cuda.syntax import LANE, Code, element_name, listed, stored_name
from kdsl.codegen.device import can_fail, emit_device, parameter_order
from kdsl.codegen.errors import ErrorSites
from kdsl.dialects import kd, launch
from kdsl.dialects.functions import kernel_of
from kdsl.dialects.opcodes import CASTS, opcode_of
from kdsl.dialects.types import ArrayType
from kdsl.interface.names import NameSupply


class _Checks(ErrorSites):
    """The numbers by which the host function knows the device's checks."""

    def __init__(self) -> None:
        super().__init__()
        self.by_op: dict[Operation, int] = {}

    def number(self, op: Operation, kind: str, message: str) -> int:
        self.by_op[op] = super().number(op, kind, message)
        return self.by_op[op]


def emit_cuda(module: ModuleOp) -> str:
    functions, checks = [op for op in module.walk() if isinstance(op, gpu.FuncOp)], _Checks()
    emit_device(functions, checks)
    heading = f"// The device functions of `{kernel_of(module).sym_name.data}`. Compile with `nvcc -arch=...`.\n"
    if not functions:
        return f"{heading}// It has none: all of it runs on the host.\n"
    launches = {
        op.kernel.nested_references.data[-1].data: op for op in module.walk() if isinstance(op, gpu.LaunchFuncOp)
    }
    code = "\n\n".join(_function(function, launches[function.sym_name.data], checks) for function in functions)
    return f"{heading}namespace kd {{\n\n{helpers_for(code)}\n\n{code}\n\n}}  // namespace kd\n"


def _hint(value: SSAValue) -> str | None:
    """A name for what the host passes."""
    op = value.owner
    if value.name_hint or not isinstance(op, Operation):
        return value.name_hint
    if isinstance(op, kd.DimOp) and (array := _hint(op.array)):
        return f"{array}_extent{op.axis.value.data}"
    if isinstance(op, launch.WorkspaceOp):
        return "workspace"
    return _hint(op.operands[0]) if opcode_of(op) in CASTS or isinstance(op, kd.ViewOp | kd.StridedOp) else None


def _function(function: gpu.FuncOp, call: gpu.LaunchFuncOp, checks: _Checks) -> str:
    names = NameSupply([*helpers(), *LIBRARY_NAMES, *ATOMIC_NAMES, LANE, RECORD])
    writer, block = DeviceWriter(names, checks.by_op), function.body.block
    wanted = [own.name_hint or _hint(passed) for own, passed in zip(block.args, call.kernelOperands, strict=True)]
    own_names = [names.name(name or "arg") for name in wanted]  # before those that are made from them
    declarations: list[str] = []
    for argument, name in zip(block.args, own_names, strict=True):
        if not isinstance(type := argument.type, ArrayType):
            declarations.append(f"{stored_name(type)} {name}")
            writer.bind(argument, from_stored(Code(name), type))
            continue
        data = names.name(f"{name}_data")
        shape, strides = (
            [names.name(f"{name}_{part}{axis}") for axis in range(type.rank)] for part in ("shape", "stride")
        )
        declarations += [f"{element_name(type)}* {data}", *(f"i64 {part}" for part in (*shape, *strides))]
        writer.bind(argument, Code(name))
        if argument.first_use is not None:
            kind, brace, fields = array_literal(type, data, shape, strides).text.partition("{")
            writer.write(f"{kind} {name} = {brace}{fields};")
    parameters = [
        *parameter_order(block.arg_types, declarations),
        *[f"unsigned long long* {RECORD}"] * can_fail(function),
    ]
    writer.write_block(block)

    assert function.known_block_size is not None
    bounds = [function.known_block_size.get_values()[0]]
    if isinstance(resident := function.attributes.get(launch.RESIDENT_BLOCKS), IntegerAttr):
        bounds.append(resident.value.data)
    unbroken = listed(parameter.replace(" ", "\0") for parameter in parameters)
    signature = textwrap.fill(
        f"{unbroken}) {{", 120, initial_indent=" " * 8, subsequent_indent=" " * 8, break_long_words=False
    )
    head = f'extern "C" __global__ void __launch_bounds__({listed(bounds)}) {function.sym_name.data}('
    return "\n".join([head, signature.replace("\0", " "), *writer.lines, "}"])
