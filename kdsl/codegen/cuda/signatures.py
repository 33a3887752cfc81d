"""The names and types of the device functions' parameters, which are the same in the PTX and in the CUDA C++."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import gpu
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from kdsl.codegen.cuda.arithmetic import LIBRARY_NAMES
from kdsl.codegen.cuda.arrays import RECORD
from kdsl.codegen.cuda.atomics import ATOMIC_NAMES
from kdsl.codegen.cuda.helpers import helpers
from kdsl.codegen.cuda.syntax import LANE
from kdsl.codegen.device import can_fail, parameter_order
from kdsl.dialects import kd, launch
from kdsl.dialects.opcodes import CASTS, opcode_of
from kdsl.dialects.types import ArrayType, dtype_of
from kdsl.interface.names import NameSupply


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype[Any]  # of a pointer's elements
    is_pointer: bool = False


@dataclass(frozen=True)
class DeviceFunction:
    name: str
    threads: int  # of a block, which is also its launch bound
    parameters: tuple[Parameter, ...]


class Signature:
    def __init__(self, function: gpu.FuncOp, call: gpu.LaunchFuncOp) -> None:
        self.function, arguments = function, function.body.block.args
        self.names = NameSupply([*helpers(), *LIBRARY_NAMES, *ATOMIC_NAMES, LANE, RECORD])
        wanted = [own.name_hint or _hint(passed) for own, passed in zip(arguments, call.kernelOperands, strict=True)]
        self.own_names = [self.names.name(name or "arg") for name in wanted]  # before those that are made from them
        self.parts = [self._parts(*pair) for pair in zip(arguments, self.own_names, strict=True)]

    def _parts(self, argument: SSAValue, name: str) -> list[Parameter]:
        if not isinstance(type := argument.type, ArrayType):
            return [Parameter(name, dtype_of(type))]
        data = Parameter(self.names.name(f"{name}_data"), type.dtype, is_pointer=True)
        axes = (self.names.name(f"{name}_{part}{axis}") for part in ("shape", "stride") for axis in range(type.rank))
        return [data, *(Parameter(each, np.dtype(np.int64)) for each in axes)]

    def described(self) -> DeviceFunction:
        function = self.function
        assert function.known_block_size is not None
        parameters = parameter_order(function.body.block.arg_types, [part for parts in self.parts for part in parts])
        parameters += [Parameter(RECORD, np.dtype(np.uint64), is_pointer=True)] * can_fail(function)
        return DeviceFunction(function.sym_name.data, function.known_block_size.get_values()[0], tuple(parameters))


def signatures_of(module: ModuleOp) -> list[Signature]:
    ops = list(module.walk())
    calls = {op.kernel.nested_references.data[-1].data: op for op in ops if isinstance(op, gpu.LaunchFuncOp)}
    return [Signature(op, calls[op.sym_name.data]) for op in ops if isinstance(op, gpu.FuncOp)]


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
