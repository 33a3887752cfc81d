"""The host's side of a GPU kernel: calls of the CUDA driver, through the table in the `DeviceContext`."""

from collections.abc import Sequence

from llvmlite import ir
from xdsl.dialects import gpu
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from kdsl.codegen import memory
from kdsl.codegen.blocks import allocate_on_device, call_words
from kdsl.codegen.cuda.offloads import unit_of
from kdsl.codegen.device import can_fail, parameter_order
from kdsl.codegen.emitter import Parts, emits
from kdsl.codegen.host import Host, HostEmitter
from kdsl.codegen.values import (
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
from kdsl.dialects import foreign, kd, launch
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import array_type
from kdsl.interface.abi import FETCHED_BYTES, OUT_OF_MEMORY, RECORD_BYTES, TEMPORARY, DeviceContext
from kdsl.interface.dtypes import NAMES
from kdsl.interface.imports import DECLINED


def workspace_bytes(module: ModuleOp) -> int:
    slots = (op for op in module.walk() if isinstance(op, launch.WorkspaceOp))
    ends = (op.offset.value.data + op.length.value.data * array_type(op.result).dtype.itemsize for op in slots)
    return max(ends, default=0)


def waits(module: ModuleOp) -> bool:
    return any(isinstance(op, launch.FetchOp) or (isinstance(op, gpu.FuncOp) and can_fail(op)) for op in module.walk())


def _fetched_with(first: launch.FetchOp) -> list[launch.FetchOp]:
    """The fetches that follow one another, from this one on, as far as one wait can serve them."""
    fetches = [first]
    while isinstance(following := fetches[-1].next_op, launch.FetchOp) and 8 * len(fetches) < FETCHED_BYTES:
        fetches.append(following)
    return fetches


class LaunchEmitter(HostEmitter):
    def __init__(self, function: Native, host: Host, kernels: Sequence[gpu.FuncOp]) -> None:
        super().__init__(function, host)
        self._kernels = kernels
        self._fetched: dict[Operation, Native] = {}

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

    @emits(foreign.OffloadOp)
    def _offload(self, op: foreign.OffloadOp) -> Native:
        b, unit, parts = self.b, unit_of(op), self.values(op.arguments)
        words = self.put([to_stored(b, part) for part in parts], self.slots(len(parts)))
        status = b.sext(self._host.imports.call(b, unit, I32, [self._context("stream"), words]), I64)
        done, declined = (b.icmp_signed("==", status, I64(number)) for number in (0, DECLINED))
        self.fail_unless(b.or_(done, declined), op, "RuntimeError", f"{unit.name} failed with CUDA error {{}}", status)
        return done

    @emits(launch.WorkspaceOp)
    def _workspace(self, op: launch.WorkspaceOp) -> Parts:
        data = byte_offset(self.b, self._context("workspace"), op.offset.value.data)
        return Array(data, [I64(op.length.value.data)], [I64(1)]).parts

    @emits(launch.FetchOp)
    def _fetch(self, op: launch.FetchOp) -> Native:
        if op not in self._fetched:
            b, fetches, stream = self.b, _fetched_with(op), self._context("stream")
            types = [native_type(fetch.result.type) for fetch in fetches]
            slots = [byte_offset(b, self._context("fetched"), 8 * at) for at in range(len(fetches))]
            for fetch, type, slot in zip(fetches, types, slots, strict=True):
                size = I64(memory.size_of(stored_type(type)))
                self._driver(op, "cuMemcpyDtoHAsync", slot, self.array(fetch.array).data, size, stream)
            self._driver(op, "cuStreamSynchronize", stream)
            for fetch, type, slot in zip(fetches, types, slots, strict=True):
                self._fetched[fetch] = from_stored(b, b.load(slot, typ=stored_type(type)), type)
        return self._fetched.pop(op)

    @emits(gpu.LaunchFuncOp)
    def _launch(self, op: gpu.LaunchFuncOp) -> None:
        b, name, stream = self.b, op.kernel.nested_references.data[-1], self._context("stream")
        number = [kernel.sym_name for kernel in self._kernels].index(name)
        parts = [
            to_stored(b, part) for part in parameter_order(op.kernelOperands.types, self.values(op.kernelOperands))
        ]
        if checked := can_fail(self._kernels[number]):
            parts.append(record := self._context("record"))
            b.store(I64(0), record)
        slots = self.put(parts, self.slots(len(parts)))
        pointers = self.put([byte_offset(b, slots, 8 * at) for at in range(len(parts))], self.slots(len(parts)))
        function = b.load(byte_offset(b, self._context("functions"), 8 * number), typ=POINTER)
        sizes = (op.gridSizeX, op.gridSizeY, op.gridSizeZ, op.blockSizeX, op.blockSizeY, op.blockSizeZ)
        shape = [b.trunc(size, I32) for size in self.values(sizes)]
        shared = self.value(op.dynamicSharedMemorySize) if op.dynamicSharedMemorySize else I32(0)
        if op.dynamicSharedMemorySize and integer_of(op.dynamicSharedMemorySize) != 0:
            needed, most = b.zext(shared, I64), self._context("shared_bytes", I64)
            message = "a block needs {} bytes of shared memory, and this GPU has {}"
            self.fail_unless(b.icmp_unsigned("<=", needed, most), op, "RuntimeError", message, needed, most)
        self._driver(op, "cuLaunchKernel", function, *shape, shared, stream, pointers, POINTER(None))
        if checked:
            self._driver(op, "cuStreamSynchronize", stream)
            self.leave_unless(b.icmp_signed("==", b.load(record, typ=I64), I64(0)), lambda: self._fail_with(record))

    def _fail_with(self, record: Native) -> None:
        self.put(
            [self.b.load(byte_offset(self.b, record, at), typ=I64) for at in range(0, RECORD_BYTES, 8)], self.record
        )
        self.leave_with_error()
