"""Emits the body of a function: control flow, arithmetic, memory and checks. Host and device add their own ops."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.codegen import memory, vectors
from kdsl.codegen.arithmetic import emit_arithmetic
from kdsl.codegen.errors import ErrorSites, record_error
from kdsl.codegen.halves import extend_half, round_to_half
from kdsl.codegen.values import (
    I1,
    I8,
    I32,
    I64,
    Array,
    Native,
    byte_offset,
    call,
    constant_global,
    element_pointer,
    from_stored,
    lane_numbers,
    mangled,
    native_type,
    part_types,
    splat,
    stored_type,
)
from kdsl.dialects import kd, simd
from kdsl.dialects.locations import refusal
from kdsl.dialects.opcodes import constant_of, integer_of, opcode_of
from kdsl.dialects.structure import Loop, blocks_of, body_ops, yielded
from kdsl.dialects.types import array_type, dtype_of, is_half, text_of

Parts = Sequence[Native]
LIKELY = (2000, 1)
_WIDEST_ALIGNMENT = 64


def emits(*kinds: type[Operation]) -> Callable[[Any], Any]:
    """Marks a method as the one for these ops. It returns the parts of the op's results, or one value, or nothing."""

    def mark(method: Any) -> Any:
        method.emitted_ops = kinds
        return method

    return mark


@functools.cache
def methods_of(emitter: type) -> dict[type, Any]:
    members = (member for base in reversed(emitter.__mro__) for member in vars(base).values())
    return {kind: member for member in members for kind in getattr(member, "emitted_ops", ())}


class Emitter(ABC):
    pointer: Native
    """The type of a pointer into an array."""

    def __init__(self, function: Native, sites: ErrorSites, record: Native) -> None:
        self.b = ir.IRBuilder(function.append_basic_block("entry"))
        self.sites, self.record = sites, record
        self._parts: dict[SSAValue, Parts] = {}

    @abstractmethod
    def leave_with_error(self) -> None: ...

    def value(self, value: SSAValue) -> Native:
        return self._parts[value][0]

    def values(self, values: Iterable[SSAValue]) -> list[Native]:
        """All their parts."""
        return [part for value in values for part in self._parts[value]]

    def array(self, value: SSAValue) -> Array:
        return Array.of(array_type(value), self._parts[value])

    def elements(self, value: SSAValue) -> Array:
        """The array as accesses index it."""
        return self.array(value).in_parts(self.b) if array_type(value).is_complex else self.array(value)

    def types(self, values: Iterable[SSAValue]) -> list[Native]:
        return [type for value in values for type in part_types(value.type, self.pointer)]

    def bind(self, values: Iterable[SSAValue], parts: Parts) -> None:
        start = 0
        for value in values:
            end = start + len(part_types(value.type))
            self._parts[value], start = parts[start:end], end

    def emit_block(self, block: Block, arguments: Parts = ()) -> Parts:
        """Returns the parts of what the block yields."""
        self.bind(block.args, arguments)
        methods = methods_of(type(self))
        for op in body_ops(block):
            made = methods.get(type(op), Emitter._lane_wise)(self, op)
            self.bind(op.results, made if isinstance(made, list) else [made])
        return self.values(yielded(block))

    def fail_unless(self, holds: Native, op: Operation, kind: str, message: str, *values: Native) -> None:
        def fail() -> None:
            record_error(self.b, self.record, self.sites.number(op, kind, message), list(values))
            self.leave_with_error()

        self.leave_unless(holds, fail)

    def leave_unless(self, holds: Native, leave: Callable[[], object]) -> None:
        b = self.b
        failed, passed = b.append_basic_block("failed"), b.append_basic_block()
        b.cbranch(holds, passed, failed).set_weights(LIKELY)
        b.position_at_end(failed)
        leave()
        b.position_at_end(passed)

    def choose(
        self, condition: Native, arms: Sequence[Callable[[], Parts]], weights: Sequence[int] = ()
    ) -> list[Native]:
        b = self.b
        *starts, done = (b.append_basic_block() for _ in range(3))
        branch, ends = b.cbranch(condition, *starts), []
        if weights:
            branch.set_weights(weights)
        for start, arm in zip(starts, arms, strict=True):
            b.position_at_end(start)
            ends.append((arm(), b.block))
            b.branch(done)
        b.position_at_end(done)
        phis = self._phis(*ends[0])
        _feed(phis, *ends[1])
        return phis

    def repeat(self, initial: Parts, test: Callable[[Parts], Parts], body: Callable[[Parts], Parts]) -> list[Native]:
        """As `scf.while` does."""
        b, before = self.b, self.b.block
        head, inside, done = (b.append_basic_block(name) for name in ("loop", "body", ""))
        b.branch(head)
        b.position_at_end(head)
        phis = self._phis(initial, before)
        condition, *forwarded = test(phis)
        b.cbranch(condition, inside, done)
        b.position_at_end(inside)
        _feed(phis, body(forwarded), b.block)
        b.branch(head)
        b.position_at_end(done)
        return forwarded

    def _phis(self, parts: Parts, source: Native) -> list[Native]:
        phis = [self.b.phi(part.type) for part in parts]
        _feed(phis, parts, source)
        return phis

    def _lane_wise(self, op: Operation) -> Native:
        opcode = opcode_of(op)
        if opcode == "extf" and is_half(op.operands[0].type):
            return extend_half(self.b, self.value(op.operands[0]), op.operands[0].type, native_type(op.results[0].type))
        if opcode == "truncf" and is_half(op.results[0].type):
            return round_to_half(self.b, self.value(op.operands[0]), op.results[0].type)
        made = opcode and emit_arithmetic(self.b, opcode, self.values(op.operands), native_type(op.results[0].type))
        if made is None:
            raise refusal(op, f"There is no code generation for `{op.name}` here. A rewrite has to replace it.")
        return made

    @emits(arith.ConstantOp)
    def _constant(self, op: arith.ConstantOp) -> Native:
        if (number := constant_of(op.result)) is None:
            raise refusal(op, "A constant must be one number. Use `simd.broadcast` for a vector.")
        if is_half(op.result.type):
            number = int(dtype_of(op.result.type).type(number).view("i2"))
        return native_type(op.result.type)(number)

    @emits(scf.IfOp)
    def _if(self, op: scf.IfOp) -> Parts:
        arms: list[Callable[[], Parts]] = [functools.partial(self.emit_block, block) for block in blocks_of(op)]
        return self.choose(self.value(op.cond), [*arms, tuple][:2], LIKELY[::-1] if kd.RARELY in op.attributes else ())

    @emits(scf.ForOp, kd.ParallelOp)
    def _for(self, op: Loop) -> Parts:
        b, upper, step = self.b, self.value(op.ub), self.value(op.step)

        def body(parts: Parts) -> Parts:
            following = self.emit_block(op.body.block, parts)
            return [b.add(parts[0], step, flags=["nsw"] * (integer_of(op.step) == 1)), *following]

        return self.repeat(
            self.values([op.lb, *op.iter_args]), lambda parts: [b.icmp_signed("<", parts[0], upper), *parts], body
        )[1:]

    @emits(scf.WhileOp)
    def _while(self, op: scf.WhileOp) -> Parts:
        test, body = (functools.partial(self.emit_block, block) for block in blocks_of(op))
        return self.repeat(self.values(op.operands), test, body)

    @emits(kd.CheckOp)
    def _check(self, op: kd.CheckOp) -> None:
        self.fail_unless(self.value(op.condition), op, text_of(op.kind), text_of(op.message), *self.values(op.values))

    @emits(kd.IndexOp)
    def _index(self, op: kd.IndexOp) -> Parts:
        b, (index, extent) = self.b, self.values(op.operands)

        def from_the_end() -> Parts:
            wrapped = b.add(index, extent)
            message = f"index {{}} is out of bounds for axis {op.axis.value.data} with size {{}}"
            self.fail_unless(b.icmp_unsigned("<", wrapped, extent), op, "IndexError", message, index, extent)
            return [wrapped]

        return self.choose(b.icmp_unsigned("<", index, extent), [lambda: [index], from_the_end], LIKELY)

    @emits(kd.DimOp, kd.StrideOp)
    def _axis(self, op: kd.AxisQuery) -> Native:
        array = self.array(op.array)
        return (array.shape if isinstance(op, kd.DimOp) else array.strides)[op.axis.value.data]

    @emits(kd.AddressOp)
    def _address(self, op: kd.AddressOp) -> Native:
        return self.b.ptrtoint(self.array(op.array).data, I64)

    @emits(kd.ViewOp)
    def _view(self, op: kd.ViewOp) -> Parts:
        array, indices = self.array(op.array), self.values(op.indices)
        data = memory.address_of(
            self.b, self.elements(op.array), indices, stored_type(native_type(array_type(op.array).scalar))
        )
        return Array(data, array.shape[len(indices) :], array.strides[len(indices) :]).parts

    @emits(kd.StridedOp)
    def _strided(self, op: kd.StridedOp) -> Parts:
        b, array, shape = self.b, self.elements(op.array), self.values(op.shape)
        element = stored_type(native_type(array_type(op.array).scalar))
        data = memory.address_of(b, array, self.values(op.indices), element)
        for extent in shape:
            data = b.select(b.icmp_signed("==", extent, I64(0)), array.data, data)
        return Array(data, shape, self.values(op.strides)).parts

    @emits(kd.AbsentOp)
    def _absent(self, op: kd.AbsentOp) -> Parts:
        return [type(None) for type in self.types(op.results)]

    @emits(kd.ScratchOp)
    def _scratch(self, op: kd.ScratchOp) -> Parts:
        shape = [integer_of(extent) or 0 for extent in op.shape]
        size = max(math.prod(shape) * array_type(op.result).dtype.itemsize, 1)
        with self.b.goto_entry_block():
            data = self.b.alloca(I8, size)
            data.align = min(1 << (size - 1).bit_length(), _WIDEST_ALIGNMENT)
            data = byte_offset(self.b, data, 0)
        strides = [I64(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        return Array(data, list(map(I64, shape)), strides).parts

    @emits(kd.LoadOp)
    def _load(self, op: kd.LoadOp) -> Native:
        return memory.load(self.b, self.elements(op.array), self.values(op.indices), native_type(op.result.type))

    @emits(kd.StoreOp)
    def _store(self, op: kd.StoreOp) -> None:
        memory.store(self.b, self.value(op.value), self.elements(op.array), self.values(op.indices))

    @emits(kd.PrefetchOp)
    def _prefetch(self, op: kd.PrefetchOp) -> None:
        element = stored_type(native_type(array_type(op.array).scalar))
        self.prefetch(memory.address_of(self.b, self.elements(op.array), self.values(op.indices), element))

    def prefetch(self, address: Native) -> None:
        for_reading, into_all_caches, as_data = I32(0), I32(3), I32(1)
        call(self.b, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_all_caches, as_data)

    @emits(kd.LookupOp)
    def _lookup(self, op: kd.LookupOp) -> Native:
        b, entries, type = self.b, op.table.get_values(), native_type(op.result.type)
        element = stored_type(type)
        bits = ir.IntType(8 * memory.size_of(element))
        table = constant_global(b.module, ir.ArrayType(bits, len(entries))(list(entries)), self.pointer.addrspace)
        index = emit_arithmetic(b, "minui", [b.sext(self.value(op.index), I64), I64(len(entries) - 1)], I64)
        return from_stored(b, b.load(element_pointer(b, table, bits, index), typ=element), type)

    @emits(simd.BroadcastOp)
    def _broadcast(self, op: simd.BroadcastOp) -> Native:
        return splat(self.b, self.value(op.scalar), native_type(op.result.type).count)

    @emits(simd.RampOp)
    def _ramp(self, op: simd.RampOp) -> Native:
        type = native_type(op.result.type)
        return lane_numbers(range(type.count), type.element)

    @emits(simd.ShuffleOp)
    def _shuffle(self, op: simd.ShuffleOp) -> Native:
        vector = self.value(op.vector)
        return self.b.shuffle_vector(vector, vector, lane_numbers(list(map(int, op.lanes.get_values()))))

    @emits(simd.ExtractOp)
    def _extract(self, op: simd.ExtractOp) -> Native:
        return self.b.extract_element(*self.values(op.operands))

    @emits(simd.InsertOp)
    def _insert(self, op: simd.InsertOp) -> Native:
        return self.b.insert_element(*self.values([op.vector, op.scalar, op.lane]))

    @emits(simd.AnyOp)
    def _any(self, op: simd.AnyOp) -> Native:
        mask = self.value(op.mask)
        return call(self.b, f"llvm.vector.reduce.or.{mangled(mask.type)}", I1, mask)

    @emits(simd.LoadOp, simd.StoreOp)
    def _vector_access(self, op: simd.LoadOp | simd.StoreOp) -> Native:
        type = native_type((op.result if isinstance(op, simd.LoadOp) else op.value).type)
        mask, steps = None if integer_of(op.mask) else self.value(op.mask), list(map(int, op.steps.get_values()))
        access = vectors.VectorAccess(self.b, self.elements(op.array), self.values(op.indices), steps, mask, type)
        if isinstance(op, simd.LoadOp):
            return access.load(type)
        return access.store(self.value(op.value), streaming=simd.STREAMING in op.attributes)


def _feed(phis: Parts, parts: Parts, source: Native) -> None:
    for phi, part in zip(phis, parts, strict=True):
        phi.add_incoming(part, source)
