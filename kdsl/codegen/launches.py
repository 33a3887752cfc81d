"""The host's side of a GPU kernel: calls of the CUDA driver, through the table in the `DeviceContext`."""

from collections.abc import Mapping, Sequence

from llvmlite import ir
from xdsl.dialects import gpu
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from kdsl.codegen import memory
from kdsl.codegen.blocks import allocate_on_device, call_words
from kdsl.codegen.device import can_fail, parameter_order
from kdsl.codegen.emitter import Parts, emits
from kdsl.codegen.errors import RECORD_BYTES, ErrorSites
from kdsl.codegen.host import HostEmitter
from kdsl.codegen.values import (
    I8,
    I32,
    I64,
    POINTER,
    Array,
    Native,
    byte_offset,
    from_stored,
    native_type,
    stored_type,
    to_stored,
)
from kdsl.dialects import kd, launch
from kdsl.dialects.types import array_type
from kdsl.interface.abi import OUT_OF_MEMORY, TEMPORARY, DeviceContext
from kdsl.interface.dtypes import NAMES

_WORKSPACE_START = 64  # the error record comes first


def workspace_bytes(module: ModuleOp) -> int:
    slots = (op for op in module.walk() if isinstance(op, launch.WorkspaceOp))
    ends = (op.offset.value.data + op.length.value.data * array_type(op.result).dtype.itemsize for op in slots)
    return _WORKSPACE_START + max(ends, default=0)


class LaunchEmitter(HostEmitter):
    def __init__(
        self, function: Native, sites: ErrorSites, functions: Mapping[str, Native], kernels: Sequence[gpu.FuncOp]
    ) -> None:
        super().__init__(function, sites, functions)
        self._kernels = kernels

    def handle(self) -> Native:
        return self.b.load(byte_offset(self.b, self.record, RECORD_BYTES), typ=POINTER)

    def allocate(self, op: kd.AllocOp, size: Native) -> Native:
        b, shape = self.b, self.values(op.shape)
        dtype = NAMES.index(array_type(op.result).dtype.name) if kd.RESULT in op.attributes else TEMPORARY
        wanted = I64(dtype), I64(len(shape)), self.put(shape, self.slots(len(shape)))
        status = call_words(b, allocate_on_device, self.blocks, size, self.handle(), *wanted)
        self._check_status(
            op, "an allocation", b.select(b.icmp_signed("==", status, I64(OUT_OF_MEMORY)), I64(0), status)
        )
        return status

    def _context(self, name: str, type: Native = POINTER) -> Native:
        return self.field(self.handle(), getattr(DeviceContext, name), type)

    def _driver(self, op: Operation, name: str, *arguments: Native) -> None:
        b, type = self.b, ir.FunctionType(I32, [argument.type for argument in arguments])
        target = self._context(name, type.as_pointer())
        self._check_status(op, name, b.zext(b.call(target, arguments), I64))

    def _check_status(self, op: Operation, name: str, status: Native) -> None:
        message = f"{name} failed with CUDA driver error {{}}"
        self.fail_unless(self.b.icmp_signed("==", status, I64(0)), op, "RuntimeError", message, status)

    def _copy_to_host(self, op: Operation, target: Native, source: Native, size: int) -> None:
        self._driver(op, "cuMemcpyDtoHAsync", target, source, I64(size), self._context("stream"))
        self._driver(op, "cuStreamSynchronize", self._context("stream"))

    @emits(launch.WorkspaceOp)
    def _workspace(self, op: launch.WorkspaceOp) -> Parts:
        data = byte_offset(self.b, self._context("workspace"), _WORKSPACE_START + op.offset.value.data)
        return Array(data, [I64(op.length.value.data)], [I64(1)]).parts

    @emits(launch.FetchOp)
    def _fetch(self, op: launch.FetchOp) -> Native:
        type, slot = native_type(op.result.type), self.slots(1)
        self._copy_to_host(op, slot, self.array(op.array).data, memory.size_of(stored_type(type)))
        return from_stored(self.b, self.b.load(slot, typ=stored_type(type)), type)

    @emits(gpu.LaunchFuncOp)
    def _launch(self, op: gpu.LaunchFuncOp) -> None:
        b, name, stream = self.b, op.kernel.nested_references.data[-1], self._context("stream")
        number = [kernel.sym_name for kernel in self._kernels].index(name)
        parts = [
            to_stored(b, part) for part in parameter_order(op.kernelOperands.types, self.values(op.kernelOperands))
        ]
        if checked := can_fail(self._kernels[number]):
            parts.append(self._context("workspace"))
            self._driver(op, "cuMemsetD8Async", parts[-1], I8(0), I64(RECORD_BYTES), stream)
        slots = self.put(parts, self.slots(len(parts)))
        pointers = self.put([byte_offset(b, slots, 8 * at) for at in range(len(parts))], self.slots(len(parts)))
        function = b.load(byte_offset(b, self._context("functions"), 8 * number), typ=POINTER)
        sizes = (op.gridSizeX, op.gridSizeY, op.gridSizeZ, op.blockSizeX, op.blockSizeY, op.blockSizeZ)
        shape = [b.trunc(size, I32) for size in self.values(sizes)]
        shared = self.value(op.dynamicSharedMemorySize) if op.dynamicSharedMemorySize else I32(0)
        self._driver(op, "cuLaunchKernel", function, *shape, shared, stream, pointers, POINTER(None))
        if checked:
            self._copy_to_host(op, self.record, parts[-1], RECORD_BYTES)
            self.leave_unless(b.icmp_signed("==", b.load(self.record, typ=I64), I64(0)), self.leave_with_error)
