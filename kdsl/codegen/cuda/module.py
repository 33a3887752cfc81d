"""A whole file: the helpers that it needs, and a `__global__` function for each of the device's."""

import textwrap

from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Operation

from kdsl.codegen.cuda.arrays import RECORD, array_literal, from_stored
from kdsl.codegen.cuda.device import DeviceWriter
from kdsl.codegen.cuda.helpers import helpers_for
from kdsl.codegen.cuda.offloads import source_of
from kdsl.codegen.cuda.signatures import Signature, signatures_of
from kdsl.codegen.cuda.syntax import Code, element_name, listed, stored_name
from kdsl.codegen.device import can_fail, emit_device, parameter_order
from kdsl.codegen.errors import ErrorSites
from kdsl.dialects import launch
from kdsl.dialects.foreign import OffloadOp
from kdsl.dialects.functions import kernel_of
from kdsl.dialects.types import ArrayType
from kdsl.interface.imports import CPP_ENTRY


class _Checks(ErrorSites):
    """The numbers by which the host function knows the device's checks."""

    def __init__(self) -> None:
        super().__init__()
        self.by_op: dict[Operation, int] = {}

    def number(self, op: Operation, kind: str, message: str) -> int:
        self.by_op[op] = super().number(op, kind, message)
        return self.by_op[op]


def emit_cuda(module: ModuleOp) -> str:
    signatures, checks = signatures_of(module), _Checks()
    emit_device([signature.function for signature in signatures], checks)
    heading = f"// The device functions of `{kernel_of(module).sym_name.data}`. Compile with `nvcc -arch=...`.\n"
    offloads = [op for op in module.walk() if isinstance(op, OffloadOp)]
    offloaded = "\n" + source_of({f"{CPP_ENTRY}{at}": op for at, op in enumerate(offloads)}) if offloads else ""
    if not signatures:
        return heading + (offloaded or "// It has none: all of it runs on the host.\n")
    code = "\n\n".join(_function(signature, checks) for signature in signatures)
    return f"{heading}namespace kd {{\n\n{helpers_for(code)}\n\n{code}\n\n}}  // namespace kd\n{offloaded}"


def _function(signature: Signature, checks: _Checks) -> str:
    function = signature.function
    writer, block = DeviceWriter(signature.names, checks.by_op), function.body.block
    declarations: list[str] = []
    for argument, name, parts in zip(block.args, signature.own_names, signature.parts, strict=True):
        if not isinstance(type := argument.type, ArrayType):
            declarations.append(f"{stored_name(type)} {name}")
            writer.bind(argument, from_stored(Code(name), type))
            continue
        data, *axes = (part.name for part in parts)
        declarations += [f"{element_name(type)}* {data}", *(f"i64 {part}" for part in axes)]
        writer.bind(argument, Code(name))
        if argument.first_use is not None:
            kind, brace, fields = array_literal(type, data, axes[: type.rank], axes[type.rank :]).text.partition("{")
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
    listing = textwrap.fill(
        f"{unbroken}) {{", 120, initial_indent=" " * 8, subsequent_indent=" " * 8, break_long_words=False
    )
    head = f'extern "C" __global__ void __launch_bounds__({listed(bounds)}) {function.sym_name.data}('
    return "\n".join([head, listing.replace("\0", " "), *writer.lines, "}"])
