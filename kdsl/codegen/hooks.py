"""The device program for the simulator: the same emitter, with a hook before whatever it does to memory."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from xdsl.dialects import gpu
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import roots_of, written_in
from kdsl.codegen import memory
from kdsl.codegen.device import DeviceEmitter, emit_device
from kdsl.codegen.emitter import Parts, emits, methods_of
from kdsl.codegen.errors import ErrorSites
from kdsl.codegen.values import I32, I64, Native, byte_offset, call, native_type, stored_type, to_stored
from kdsl.dialects import sim
from kdsl.dialects.locations import positions_of
from kdsl.dialects.types import ArrayType, array_type
from kdsl.interface import simulation
from kdsl.interface.simulation import Site, Touch

_WIDEST_VALUE = 256  # in bytes
_HASH_FACTOR = 0x9E3779B97F4A7C15 - (1 << 64)


def emit_hooked_device(functions: Sequence[gpu.FuncOp], errors: ErrorSites) -> str:
    sites: dict[Site, int] = {}
    code = emit_device(functions, errors, functools.partial(_HookedEmitter, sites))
    written = {function.sym_name.data: _written_parameters(function) for function in functions}
    return f"{code}\n; {simulation.SITES} {json.dumps(list(sites))}\n; {simulation.WRITTEN} {json.dumps(written)}\n"


def _written_parameters(function: gpu.FuncOp) -> list[int]:
    roots = {root for array in written_in(function) for root in roots_of(array)}
    return [argument.index for argument in function.body.block.args if argument in roots]


def _size_of(type: Native) -> int:
    element = getattr(type, "element", type)
    return (2 if element == ir.HalfType() else memory.size_of(element)) * int(getattr(type, "count", 1))


class _HookedBuilder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, block: Native, emitter: "_HookedEmitter") -> None:
        super().__init__(block)
        self._emitter = emitter

    def load(self, ptr: Native, name: str = "", align: int | None = None, typ: Native = None) -> Native:
        self._emitter.announce(Touch.READ, ptr, typ, align)
        return super().load(ptr, name, align, typ)

    def store(self, value: Native, ptr: Native, align: int | None = None) -> Native:
        self._emitter.announce(Touch.WRITE, ptr, value.type, align, value)
        return super().store(value, ptr, align)

    def load_atomic(self, ptr: Native, ordering: str, align: int, name: str = "", typ: Native = None) -> Native:
        self._emitter.announce(Touch.ATOMIC_READ, ptr, typ, align)
        return super().load_atomic(ptr, ordering, align, name, typ)

    def store_atomic(self, value: Native, ptr: Native, ordering: str, align: int) -> Native:
        self._emitter.announce(Touch.ATOMIC, ptr, value.type, align)
        return super().store_atomic(value, ptr, ordering, align)

    def atomic_rmw(self, op: str, ptr: Native, val: Native, *more: Any) -> Native:
        self._emitter.announce(Touch.ATOMIC, ptr, val.type)
        return super().atomic_rmw(op, ptr, val, *more)

    def cmpxchg(self, ptr: Native, cmp: Native, *more: Any) -> Native:
        self._emitter.announce(Touch.ATOMIC, ptr, cmp.type)
        return super().cmpxchg(ptr, cmp, *more)

    def call(self, fn: Native, args: Sequence[Native], *more: Any, **options: Any) -> Native:
        if fn.name.startswith("llvm.nvvm.") and ".sreg." not in fn.name:
            self._emitter.hook(simulation.ARRIVE, self._emitter.site())
        return super().call(fn, args, *more, **options)


class _HookedEmitter(DeviceEmitter):
    def __init__(self, numbers: dict[Site, int], function: Native, errors: ErrorSites, record: Native) -> None:
        super().__init__(function, errors, record)
        self.b = _HookedBuilder(self.b.block, self)
        self._numbers, self._spans = numbers, dict[SSAValue, Native]()
        self._ops: list[Operation] = []  # that are being emitted, from the outside in
        self._value_slot = self._words(_WIDEST_VALUE // 8)

    def hook(self, name: str, *arguments: Native | int) -> None:
        def word(value: Native) -> Native:
            return self.b.ptrtoint(value, I64) if value.type.is_pointer else value

        call(self.b, name, I64, *(I64(int(each)) if isinstance(each, int) else word(each) for each in arguments))

    def site(self, origin: Any = None) -> int:
        op = self._ops[-1]
        arrays = [_ancestry(array) for array in self._arrays()]
        names = tuple(next((array.name_hint for array in each if array.name_hint), "") for each in arrays)
        if origin is None and arrays and isinstance(maker := arrays[-1][-1].owner, Operation):
            origin = maker.location
        site = Site(op.name, names, positions_of(op.location), positions_of(origin))
        if not arrays:
            site = site._replace(serial=len(self._numbers))
        return self._numbers.setdefault(site, len(self._numbers) + 1)

    def _arrays(self) -> list[SSAValue]:
        return [value for value in self._ops[-1].operands if isinstance(value.type, ArrayType)] if self._ops else []

    def prefetch(self, address: Native) -> None:
        """The simulator has no caches."""

    def announce(
        self, touch: Touch, address: Native, type: Native, align: int | None = None, value: Native = None
    ) -> None:
        """Hook an access if it is to an array of the current op."""
        spans, base = {self.value(array): self._spans[array] for array in self._arrays()}, address
        while base not in spans and isinstance(base, ir.GEPInstr | ir.CastInstr):
            base = base.operands[0]
        if base in spans:
            if value is not None:
                self.b.store(value, self._value_slot, 8)
            shape = _size_of(type) << 8 | (align or _size_of(type))
            self.hook(simulation.ACCESS, self.site(), touch, address, shape, spans[base], self._value_slot)

    def _words(self, count: int) -> Native:
        with self.b.goto_entry_block():
            return byte_offset(self.b, self.b.alloca(I64, I32(count)), 0)

    def _put(self, words: Sequence[Native]) -> Native:
        slots = self._words(len(words))
        for at, word in enumerate(words):
            self.b.store(word, byte_offset(self.b, slots, 8 * at))
        return slots

    def bind(self, values: Iterable[SSAValue], parts: Parts) -> None:
        super().bind(values := list(values), parts)
        for value in values:
            if isinstance(value.type, ArrayType) and value.first_use is not None:
                self._spans[value] = self._put(self._span(value))

    def _span(self, value: SSAValue) -> list[Native]:
        b, array, size = self.b, self.array(value), I64(array_type(value).dtype.itemsize)
        start = b.ptrtoint(array.data, I64)
        end = b.add(start, size)
        for extent, stride in zip(array.shape, array.strides, strict=True):
            reach = b.mul(b.mul(b.sub(extent, I64(1)), stride), size)
            below = b.select(b.icmp_signed("<", reach, I64(0)), reach, I64(0))
            start, end = b.add(start, below), b.add(end, b.sub(reach, below))
        for extent in array.shape:
            end = b.select(b.icmp_signed("==", extent, I64(0)), start, end)
        return [start, end]

    def leave_with_error(self) -> None:
        self.hook(simulation.FAIL)
        super().leave_with_error()

    def repeat(self, initial: Parts, test: Callable[[Parts], Parts], body: Callable[[Parts], Parts]) -> list[Native]:
        def polled(parts: Parts) -> Parts:
            self.hook(simulation.POLL)
            return body(parts)

        return super().repeat(initial, test, polled)

    @emits(*methods_of(DeviceEmitter), sim.ClaimOp)
    def _any_op(self, op: Operation) -> Any:
        self._ops.append(op)
        made = methods_of(DeviceEmitter).get(type(op), _HookedEmitter._claim)(self, op)
        self._ops.pop()
        return made

    def _claim(self, op: sim.ClaimOp) -> None:
        b, indices, (*outer, iteration) = self.b, self.values(op.indices), self.values(op.counters)
        element = stored_type(native_type(array_type(op.array).scalar))
        address = memory.address_of(b, self.elements(op.array), indices, element)
        run = functools.reduce(lambda total, counter: b.add(b.mul(total, I64(_HASH_FACTOR)), counter), outer, I64(0))
        stored = I64(0)
        if op.stored is not None:
            stored = b.zext(b.bitcast(to_stored(b, self.value(op.stored)), ir.IntType(8 * _size_of(element))), I64)
        rank = array_type(op.array).rank
        claim = self._put([I64(op.loop.value.data), run, iteration, stored, I64(rank), *indices[:rank]])
        self.hook(simulation.CLAIM, self.site(op.loop_location), op.touch.value.data, address, claim)


def _ancestry(array: SSAValue) -> list[SSAValue]:
    """The array, the one of which it is a view, and so on."""
    op = array.owner
    bases = [value for value in op.operands if isinstance(value.type, ArrayType)] if isinstance(op, Operation) else []
    return [array, *_ancestry(bases[0])] if bases else [array]
