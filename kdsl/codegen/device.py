"""A `gpu.module` as LLVM IR for NVPTX."""

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir
from xdsl.dialects import gpu, scf
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr
from xdsl.ir import Attribute, Block

from kdsl.codegen import memory
from kdsl.codegen.atomics import AtomicEmitter
from kdsl.codegen.emitter import Parts, emits
from kdsl.codegen.errors import ErrorSites
from kdsl.codegen.tiles import TileEmitter
from kdsl.codegen.values import (
    I1,
    I8,
    I32,
    I64,
    POINTER,
    Array,
    Native,
    byte_offset,
    call,
    from_stored,
    native_type,
    part_types,
    stored_type,
    to_stored,
)
from kdsl.dialects import device, launch
from kdsl.dialects.structure import Failing
from kdsl.native.machine import NVPTX_TRIPLE

GLOBAL_POINTER, SHARED_POINTER = ir.PointerType(addrspace=1), ir.PointerType(addrspace=3)
SHARED_BUFFER = "_shared"  # no function's name starts with an underscore
_SHARED_ALIGNMENT = 128  # one row of banks
# LLVM hands the first on to ptxas, which would unroll the loop.
_UNROLLING = {device.ROLLED: "llvm.loop.unroll.disable", device.UNROLLED: "llvm.loop.unroll.full"}
_REGISTERS = {gpu.ThreadIdOp: "tid", gpu.BlockIdOp: "ctaid", gpu.BlockDimOp: "ntid", gpu.GridDimOp: "nctaid"}


def parameter_order[T](types: Sequence[Attribute], parts: Sequence[T]) -> list[T]:
    """Addresses and scalars come first, in the function's order; then each array's shape and strides."""
    firsts, start = set(), 0
    for type in types:
        firsts.add(start)
        start += len(part_types(type))
    return [parts[at] for at in sorted(range(len(parts)), key=lambda at: at not in firsts)]


def can_fail(function: gpu.FuncOp) -> bool:
    """Then its last parameter is the error record."""
    return any(isinstance(op, Failing) for op in function.walk())


def _parameter_types(function: gpu.FuncOp) -> list[Native]:
    block = function.body.block
    parts = [stored_type(type) for argument in block.args for type in part_types(argument.type, GLOBAL_POINTER)]
    return [*parameter_order(block.arg_types, parts), *[GLOBAL_POINTER] * can_fail(function)]


def parameter_bytes(function: gpu.FuncOp) -> int:
    """Each parameter is aligned to its size."""
    total = 0
    for type in _parameter_types(function):
        size = 8 if type.is_pointer else memory.size_of(type)
        total += -total % size + size
    return total


def read_only_arrays(function: gpu.FuncOp) -> Sequence[int]:
    positions = function.attributes.get(launch.READ_ONLY)
    return positions.get_values() if isinstance(positions, DenseArrayBase) else ()


def emit_device(
    functions: Sequence[gpu.FuncOp], sites: ErrorSites, kind: "Callable[..., DeviceEmitter] | None" = None
) -> str:
    module = ir.Module("device", context=ir.Context())
    module.triple = NVPTX_TRIPLE
    for function in functions:
        block = function.body.block
        types = [type for argument in block.args for type in part_types(argument.type, GLOBAL_POINTER)]
        order = parameter_order(block.arg_types, range(len(types)))
        signature = ir.FunctionType(ir.VoidType(), _parameter_types(function))
        kernel = ir.Function(module, signature, function.sym_name.data)
        kernel.calling_convention = "ptx_kernel"
        _bound_launches(kernel, function)
        for at in read_only_arrays(function):  # their loads then take the read-only cache, and may pass stores
            kernel.args[at].add_attribute("noalias")
        emitter = (kind or DeviceEmitter)(kernel, sites, kernel.args[-1] if can_fail(function) else None)
        arguments = dict(zip(order, kernel.args, strict=False))
        emitter.emit_block(block, [from_stored(emitter.b, arguments[at], type) for at, type in enumerate(types)])
        emitter.b.ret_void()
    return str(module)


def _bound_launches(kernel: Native, function: gpu.FuncOp) -> None:
    assert function.known_block_size is not None
    bounds = {"maxntid": function.known_block_size.get_values()[0]}
    if isinstance(resident := function.attributes.get(launch.RESIDENT_BLOCKS), IntegerAttr):
        bounds["minctasm"] = resident.value.data
    for name, value in bounds.items():
        set.add(kernel.attributes, f'"nvvm.{name}"="{value}"')  # llvmlite's own `add` takes only those that it lists


def _generic(b: Native, parts: Parts) -> list[Native]:
    """Arrays that meet in a variable may lie in different memories. LLVM finds the memory again where it is one."""
    return [b.addrspacecast(part, POINTER) if getattr(part.type, "addrspace", 0) else part for part in parts]


class DeviceEmitter(TileEmitter, AtomicEmitter):
    pointer = GLOBAL_POINTER
    flushes_subnormals = True

    def emit_block(self, block: Block, arguments: Parts = ()) -> Parts:
        return _generic(self.b, super().emit_block(block, arguments))

    def repeat(self, initial: Parts, test: Callable[[Parts], Parts], body: Callable[[Parts], Parts]) -> list[Native]:
        return super().repeat(_generic(self.b, initial), test, body)

    def leave_with_error(self) -> None:
        self.b.ret_void()

    def prefetch(self, address: Native) -> None:
        if address.type.addrspace == GLOBAL_POINTER.addrspace:  # no other memory has a cache before it
            type = ir.FunctionType(ir.VoidType(), [address.type])  # LLVM has the intrinsic only from sm_90 on
            self.b.asm(type, "prefetch.global.L2 [$0];", "l", [address], side_effect=True)

    @emits(scf.ForOp)
    def _rolled_for(self, op: scf.ForOp) -> Parts:
        first_new = len(self.b.function.blocks)
        results: Parts = self._for(op)
        for mark in _UNROLLING.keys() & op.attributes.keys():
            module, counter = self.b.module, self.b.function.blocks[first_new].instructions[0]
            loop = module.add_metadata([str(len(module.metadata))])
            loop.operands = (loop, module.add_metadata([_UNROLLING[mark]]))
            counter.incomings[-1][1].terminator.set_metadata("llvm.loop", loop)
        return results

    @emits(*_REGISTERS)
    def _register(self, op: gpu.ThreadIdOp) -> Native:
        name = f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[type(op)]}.{op.dimension.data.value}"
        return self.b.zext(call(self.b, name, I32), I64)

    @emits(device.SharedOp)
    def _shared(self, op: device.SharedOp) -> Parts:
        b, shape = self.b, self.values(op.shape)
        if (buffer := b.module.globals.get(SHARED_BUFFER)) is None:
            buffer = ir.GlobalVariable(b.module, ir.ArrayType(I8, 0), SHARED_BUFFER, SHARED_POINTER.addrspace)
            buffer.align, buffer.type = _SHARED_ALIGNMENT, SHARED_POINTER
        strides = [functools.reduce(b.mul, shape[axis + 1 :], I64(1)) for axis in range(len(shape))]
        return Array(byte_offset(b, buffer, self.value(op.offset)), shape, strides).parts

    @emits(device.BarrierOp)
    def _barrier(self, op: device.BarrierOp) -> None:
        call(self.b, "llvm.nvvm.barrier.cta.sync.aligned.all", ir.VoidType(), I32(0))

    @emits(device.BlockRollCallOp)
    def _block_roll_call(self, op: device.BlockRollCallOp) -> None:
        # A barrier waits for no thread that has exited, and counts only those that came.
        present = call(self.b, "llvm.nvvm.barrier.cta.red.popc.all", I32, I32(0), I1(1))
        size = call(self.b, "llvm.nvvm.read.ptx.sreg.ntid.x", I32)
        self.leave_unless(self.b.icmp_unsigned("==", present, size), self.leave_with_error)

    @emits(device.WarpBarrierOp)
    def _warp_barrier(self, op: device.WarpBarrierOp) -> None:
        call(self.b, "llvm.nvvm.bar.warp.sync", ir.VoidType(), self.value(op.members))

    @emits(device.WarpRollCallOp)
    def _warp_roll_call(self, op: device.WarpRollCallOp) -> None:
        members = self.value(op.members)
        present = call(self.b, "llvm.nvvm.vote.ballot.sync", I32, members, I1(1))
        self.leave_unless(self.b.icmp_unsigned("==", self.b.and_(present, members), members), self.leave_with_error)

    @emits(device.ShuffleOp)
    def _warp_shuffle(self, op: device.ShuffleOp) -> Native:
        edge = I32(0 if op.mode.data == "up" else device.WARP_SIZE - 1)
        operands = self.values([op.members, op.value, op.lane])
        return call(self.b, f"llvm.nvvm.shfl.sync.{op.mode.data}.i32", I32, *operands, edge)

    @emits(device.LoadOp, device.StoreOp)
    def _aligned_access(self, op: device.LoadOp | device.StoreOp) -> Native:
        b, type = self.b, native_type((op.result if isinstance(op, device.LoadOp) else op.value).type)
        stored = stored_type(type)
        address = memory.address_of(b, self.elements(op.array), self.values(op.indices), stored.element)
        align = stored.count * memory.size_of(stored.element)
        if isinstance(op, device.LoadOp):
            return from_stored(b, b.load(address, typ=stored, align=align), type)
        return b.store(to_stored(b, self.value(op.value)), address, align=align)
