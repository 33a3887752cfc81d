"""The host's functions as LLVM IR.

Each takes the call's context (the error record, then the handle), the list of `blocks` that it may add to, its
arguments' parts and a place for its results, and returns a `Status`.
"""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from xdsl.dialects import func, gpu
from xdsl.ir import SSAValue

from kdsl.analysis.memory import Allocation, roots_of
from kdsl.codegen import blocks
from kdsl.codegen.atomics import AtomicEmitter
from kdsl.codegen.blocks import call_words
from kdsl.codegen.emitter import LIKELY, Parts, emits
from kdsl.codegen.errors import ErrorSites
from kdsl.codegen.imports import Imports
from kdsl.codegen.values import (
    I32,
    I64,
    POINTER,
    Array,
    Native,
    byte_offset,
    c_string,
    call,
    native_type,
    part_types,
    splat,
)
from kdsl.codegen.vectors import RowsAccess
from kdsl.dialects import foreign, kd, launch, packed, simd
from kdsl.dialects.types import array_type, text_of
from kdsl.interface.abi import (
    MAX_ERROR_VALUES,
    OBJECT_HEADER_BYTES,
    OUT_OF_MEMORY,
    POLL,
    PRINT,
    RECORD_BYTES,
    RUN_TASKS,
    TICK,
    Block,
    DLTensor,
    PackedValue,
    Status,
    Tag,
)

_PACKED_BYTES = ctypes.sizeof(PackedValue)


class Host(NamedTuple):
    """What the functions of one module share."""

    sites: ErrorSites
    functions: Mapping[str, Native]
    allocates: bool
    on_gpu: bool
    imports: Imports


def declare(module: Native, function: func.FuncOp) -> Native:
    types = [type for argument in function.args for type in part_types(argument.type)]
    declared = ir.Function(
        module, ir.FunctionType(I32, [POINTER, POINTER, *types, POINTER]), f"kdsl.{function.sym_name.data}"
    )
    declared.linkage = "internal"
    declared.attributes.add("nounwind")
    # Each has one caller. But inlining marks every launch's stack slots at every exit, which grows quadratically.
    if not any(isinstance(op, launch.RunTasksOp | gpu.LaunchFuncOp) for op in function.walk()):
        declared.attributes.add("alwaysinline")
    return declared


def emit_packed_function(module: Native, name: str, entry: Native, host: Host) -> None:
    """The function that callers see: it makes the context, runs `entry`, and reports its error."""
    function = ir.Function(module, ir.FunctionType(I32, [POINTER, POINTER, I32, POINTER]), name)
    b, (handle, arguments, count, result) = ir.IRBuilder(function.append_basic_block("entry")), function.args
    context = byte_offset(b, b.alloca(I64, RECORD_BYTES // 8 + 1), 0)
    b.store(I64(0), context)
    b.store(handle, byte_offset(b, context, RECORD_BYTES))
    status = _call_outermost(b, host, entry, context, [arguments, b.sext(count, I64), result])
    with b.if_then(b.icmp_signed("==", status, I32(Status.FAILED.value)), likely=False):
        host.sites.report(b, context)
    b.ret(status)


def _call_outermost(b: Native, host: Host, callee: Native, context: Native, arguments: Parts) -> Native:
    """Call a function without results, and then free what it has left allocated."""
    head = byte_offset(b, b.alloca(I64), 0)
    b.store(I64(0), head)
    status = b.call(callee, [context, head, *arguments, POINTER(None)])
    if host.allocates:
        call_words(b, blocks.release_all, head, _handle(b, host, context))
    return status


def _handle(b: Native, host: Host, context: Native) -> Native:
    return b.load(byte_offset(b, context, RECORD_BYTES), typ=POINTER) if host.on_gpu else POINTER(None)


class HostEmitter(AtomicEmitter):
    pointer = POINTER

    def __init__(self, function: Native, host: Host) -> None:
        super().__init__(function, host.sites, function.args[0])
        self._host, self._functions = host, host.functions
        self.blocks = function.args[1]
        self._last_tick: Native | None = None

    def emit_function(self, function: func.FuncOp) -> None:
        _, _, *arguments, results = self.b.function.args
        self.b.branch(body := self.b.append_basic_block())  # the entry block is for stack slots alone
        self.b.position_at_end(body)
        self.put(self.emit_block(function.body.block, arguments), results)
        self.b.ret(I32(Status.OK.value))

    def leave_with_error(self) -> None:
        self.b.ret(I32(Status.FAILED.value))

    def _pass_on(self, status: Native) -> None:
        self.leave_unless(self.b.icmp_signed("==", status, I32(Status.OK.value)), lambda: self.b.ret(status))

    def slots(self, count: int) -> Native:
        """Stack memory for `count` values of up to 8 bytes."""
        with self.b.goto_entry_block():
            return byte_offset(self.b, self.b.alloca(I64, max(count, 1)), 0)

    def put(self, parts: Parts, slots: Native) -> Native:
        for position, part in enumerate(parts):
            self.b.store(part, byte_offset(self.b, slots, 8 * position))
        return slots

    def field(self, base: Native, field: Any, type: Native | None = None) -> Native:
        return self.b.load(byte_offset(self.b, base, field.offset), typ=type or ir.IntType(8 * field.size))

    def _invoke(self, op: func.CallOp | kd.AttemptOp, results: Sequence[SSAValue]) -> tuple[Native, Parts]:
        """The status, and the results."""
        types, callee = self.types(results), self._functions[op.callee.string_value()]
        slots = self.slots(len(types))
        status = self.b.call(callee, [self.record, self.blocks, *self.values(op.operands), slots])
        return status, _take(self.b, slots, types)

    @emits(func.CallOp)
    def _call(self, op: func.CallOp) -> Parts:
        status, results = self._invoke(op, op.results)
        self._pass_on(status)
        return results

    @emits(kd.AttemptOp)
    def _attempt(self, op: kd.AttemptOp) -> Parts:
        b, (status, results) = self.b, self._invoke(op, op.results[1:])
        failed = b.icmp_signed("==", status, I32(Status.FAILED.value))
        self._pass_on(b.select(failed, I32(Status.OK.value), status))
        b.store(I64(0), self.record)
        return [b.not_(failed), *results]

    @emits(kd.DeferOp)
    def _defer(self, op: kd.DeferOp) -> Parts:
        self._pass_on(I32(Status.DEFERRED.value))
        return [type(None) for type in self.types(op.results)]

    @emits(launch.RunTasksOp)
    def _run_tasks(self, op: launch.RunTasksOp) -> None:
        callee, parts = self._functions[op.callee.string_value()], [self.record, *self.values(op.captured)]
        task = ir.Function(self.b.module, ir.FunctionType(I32, [POINTER, I64, I64]), f"{callee.name}.start")
        task.linkage = "internal"
        b, (closure, first, last) = ir.IRBuilder(task.append_basic_block()), task.args
        context, *captured = _take(b, closure, [part.type for part in parts])
        b.ret(_call_outermost(b, self._host, callee, context, [first, last, *captured]))
        closure = self.put(parts, self.slots(len(parts)))
        start = self.b.bitcast(task, POINTER)
        self._pass_on(call(self.b, RUN_TASKS, I32, start, closure, *self.values([op.count, op.work])))

    @emits(kd.PrintOp)
    def _print(self, op: kd.PrintOp) -> None:
        texts = (c_string(self.b.module, text_of(text)) for text in (op.template, op.classes))
        self._pass_on(call(self.b, PRINT, I32, *texts, self.put(self.values(op.values), self.slots(len(op.values)))))

    @emits(foreign.CallOp)
    def _call_out(self, op: foreign.CallOp) -> Parts:
        type, *_ = *self.types(op.results), ir.VoidType()
        return [self._host.imports.call(self.b, op.callee.data, type, self.values(op.arguments))][: len(op.results)]

    @emits(kd.PollOp)
    def _poll(self, op: kd.PollOp) -> None:
        b, module = self.b, self.b.module
        tick = module.globals.get(TICK) or ir.GlobalVariable(module, I32, TICK)
        if self._last_tick is None:
            self._last_tick = self.slots(1)
            with b.goto_entry_block():
                b.store(b.load_atomic(tick, "monotonic", 4), self._last_tick)
        now = b.load_atomic(tick, "monotonic", 4)

        def poll() -> Parts:
            b.store(now, self._last_tick)
            self._pass_on(b.extract_element(b.call(_poll_function(module), []), I32(0)))
            return ()

        self.choose(b.icmp_signed("==", now, b.load(self._last_tick, typ=I32)), [tuple, poll], LIKELY)

    @emits(simd.LoadRowsOp, simd.StoreRowsOp)
    def _rows_access(self, op: simd.LoadRowsOp | simd.StoreRowsOp) -> Parts:
        type, steps = native_type(op.columns[0].type), list(map(int, op.steps.get_values()))
        access = RowsAccess(self.b, self.elements(op.array), self.values(op.indices), steps, None, type)
        if isinstance(op, simd.LoadRowsOp):
            return access.load_rows(type, len(op.columns))
        access.store_rows(self.values(op.columns))
        return []

    @emits(simd.FenceOp)
    def _fence(self, op: simd.FenceOp) -> None:
        self.b.fence("seq_cst")

    def is_private(self, op: kd.Write) -> bool:
        """Each chunk of a reduction has its own array. One that this function makes, its tasks get only later."""
        return isinstance(op, kd.UpdateOp) or all(isinstance(root.owner, Allocation) for root in roots_of(op.array))

    def handle(self) -> Native:
        return _handle(self.b, self._host, self.record)

    def allocate(self, op: kd.AllocOp, size: Native) -> Native:
        """Put a new block at the head of the list. Gives 0, or OUT_OF_MEMORY."""
        return call_words(self.b, blocks.allocate_on_host, self.blocks, size)

    @emits(kd.AllocOp)
    def _alloc(self, op: kd.AllocOp) -> Parts:
        b, shape, dtype = self.b, self.values(op.shape), array_type(op.result).dtype
        *strides, count = _c_strides(b, shape)
        arms = lambda: [self.allocate(op, b.mul(count, I64(dtype.itemsize)))], lambda: [I64(OUT_OF_MEMORY)]
        (status,) = self.choose(blocks.is_addressable(b, shape, dtype.itemsize), arms, LIKELY)
        shown = shape[:MAX_ERROR_VALUES]
        extents = ", ".join(["{}"] * len(shown) + ["..."] * (len(shape) > len(shown))) + "," * (len(shape) == 1)
        message = f"Unable to allocate an array with shape ({extents}) and data type {dtype}"
        self.fail_unless(b.icmp_signed("==", status, I64(0)), op, "MemoryError", message, *shown)
        return Array(self.field(b.load(self.blocks, typ=POINTER), Block.start, POINTER), shape, strides).parts

    @emits(kd.FreeOp)
    def _free(self, op: kd.FreeOp) -> None:
        b = self.b
        block, *kept = (call_words(b, blocks.find, self.blocks, self.array(array).data) for array in op.operands)
        for other in kept:
            block = b.select(b.icmp_unsigned("==", block, other), I64(0), block)
        call_words(b, blocks.release, self.blocks, block, self.handle())

    @emits(packed.HandOverOp)
    def _hand_over(self, op: packed.HandOverOp) -> Native:
        return call_words(self.b, blocks.hand_over, self.blocks, self.array(op.array).data)

    def _slot(self, op: packed.SlotQuery | packed.PutOp) -> Native:
        return byte_offset(self.b, self.value(op.values), op.position.value.data * _PACKED_BYTES)

    @emits(packed.TagOp)
    def _tag(self, op: packed.SlotQuery) -> Native:
        return self.b.sext(self.field(self._slot(op), PackedValue.tag), I64)

    @emits(packed.PayloadOp)
    def _payload(self, op: packed.SlotQuery) -> Native:
        return self.field(self._slot(op), PackedValue.payload, native_type(op.result.type))

    @emits(packed.TensorOp)
    def _tensor(self, op: packed.TensorOp) -> Native:
        b = self.b
        in_object = b.icmp_signed("==", self._tag(op), I64(Tag.TENSOR_OBJECT.value))
        return byte_offset(b, self._payload(op), b.select(in_object, I64(OBJECT_HEADER_BYTES), I64(0)))

    @emits(packed.FieldOp)
    def _tensor_field(self, op: packed.FieldOp) -> Native:
        return self.b.zext(self.field(self.value(op.tensor), getattr(DLTensor, text_of(op.field))), I64)

    @emits(packed.ArrayOp)
    def _array(self, op: packed.ArrayOp) -> Parts:
        b, tensor, types = self.b, self.value(op.tensor), [I64] * array_type(op.result).rank
        data = byte_offset(b, self.field(tensor, DLTensor.data, POINTER), self.field(tensor, DLTensor.byte_offset))
        shape, given = (
            _take(b, self.field(tensor, DLTensor.shape, POINTER), types),
            self.field(tensor, DLTensor.strides, POINTER),
        )
        arms = (lambda: _c_strides(b, shape)[:-1], lambda: _take(b, given, types))
        return Array(data, shape, self.choose(b.icmp_unsigned("==", given, POINTER(None)), arms)).parts

    @emits(packed.PutOp)
    def _put(self, op: packed.PutOp) -> None:
        self.put([I64(op.tag.value.data), self.value(op.payload)], self._slot(op))  # the tag, with its zero padding


def _poll_function(module: Native) -> Native:
    """POLL behind a convention that saves all registers, so that the loops around it keep theirs.

    The status comes in a wide vector: before any other return, LLVM clears the upper halves that it has just restored.
    """
    if "poll" not in module.globals:
        function = ir.Function(module, ir.FunctionType(ir.VectorType(I32, 8), []), "poll")
        function.linkage, function.calling_convention = "internal", "preserve_allcc"
        function.attributes.add("noinline")
        function.attributes.add("cold")
        b = ir.IRBuilder(function.append_basic_block())
        b.ret(splat(b, call(b, POLL, I32), 8))
    return module.globals["poll"]


def _take(b: Native, slots: Native, types: Sequence[Native]) -> list[Native]:
    return [b.load(byte_offset(b, slots, 8 * position), typ=type) for position, type in enumerate(types)]


def _c_strides(b: Native, shape: Parts) -> list[Native]:
    """The strides, and then the number of elements."""
    sizes = [I64(1)]
    for extent in reversed(shape):
        sizes.insert(0, b.mul(sizes[0], extent))
    return [*sizes[1:], sizes[0]]
