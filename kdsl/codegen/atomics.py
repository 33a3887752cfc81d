"""Atomic operations, for the host and the device alike. They order no other access."""

from collections.abc import Callable

from llvmlite import ir
from xdsl.dialects.builtin import f32, i1
from xdsl.ir import Attribute

from kdsl.codegen import memory
from kdsl.codegen.arithmetic import emit_arithmetic, emit_update
from kdsl.codegen.emitter import Emitter, Parts, emits
from kdsl.codegen.halves import extend_half, round_to_half
from kdsl.codegen.values import I1, Native, from_stored, native_type, stored_type, to_stored
from kdsl.dialects import kd
from kdsl.dialects.types import array_type, is_half

_INSTRUCTIONS = {"addi": "add", "andi": "and", "ori": "or", "xori": "xor", "addf": "fadd"}
_INSTRUCTIONS |= {"minsi": "min", "maxsi": "max", "minui": "umin", "maxui": "umax"}
_LEAST_SAFE_ADDEND = 2.0**-101  # from here on, no subnormal can change a float32 sum or come out of it
_ORDERING = "monotonic"


class AtomicEmitter(Emitter):
    flushes_subnormals = False
    """Whether the instruction that adds float32 does."""

    def is_private(self, op: kd.Write) -> bool:
        """Whether no other thread can reach the element."""
        return False

    @emits(kd.UpdateOp, kd.AtomicOp)
    def _combine(self, op: kd.UpdateOp | kd.AtomicOp) -> Native:
        b, combiner, value, scalar = self.b, op.combiner.data, self.value(op.value), array_type(op.array).scalar

        def in_hardware() -> Parts:
            return [b.atomic_rmw(_INSTRUCTIONS[combiner], self._address_of(op), value, _ORDERING)]

        def by_exchange() -> Parts:
            return [self._change(op, lambda old: self._combined(combiner, scalar, old, value))]

        is_plain = scalar != i1 and not is_half(scalar) and scalar == op.value.type
        if combiner not in _INSTRUCTIONS or not is_plain or self.is_private(op):
            return by_exchange()[0]
        if scalar == f32 and self.flushes_subnormals:
            size = emit_arithmetic(b, "absf", [value], value.type)
            return self.choose(b.fcmp_ordered(">=", size, value.type(_LEAST_SAFE_ADDEND)), [in_hardware, by_exchange])
        return in_hardware()[0]

    @emits(kd.CompareSwapOp)
    def _compare_and_swap(self, op: kd.CompareSwapOp) -> Native:
        b, expected, value = self.b, self._bits(self.value(op.expected)), self.value(op.value)
        if self.is_private(op):
            return self._change(op, lambda old: b.select(b.icmp_unsigned("==", self._bits(old), expected), value, old))
        outcome = b.cmpxchg(self._address_of(op), expected, self._bits(value), _ORDERING)
        return self._from_bits(b.extract_value(outcome, 0), value.type)

    def _combined(self, combiner: str, scalar: Attribute, old: Native, value: Native) -> Native:
        if combiner == kd.KEEP:
            return old
        if not is_half(scalar):
            return emit_update(self.b, combiner, old, value)
        wide = (extend_half(self.b, bits, scalar, ir.FloatType()) for bits in (old, value))
        return round_to_half(self.b, emit_update(self.b, combiner, *wide), scalar)

    def _change(self, op: kd.Write, following: Callable[[Native], Native]) -> Native:
        """Returns the element that was replaced."""
        b, type = self.b, native_type(array_type(op.array).scalar)
        if self.is_private(op):
            array, indices = self.elements(op.array), self.values(op.indices)
            memory.store(b, following(old := memory.load(b, array, indices, type)), array, indices)
            return old
        address, size = self._address_of(op), memory.size_of(stored_type(type))

        def attempt(parts: Parts) -> Parts:
            new = self._bits(following(self._from_bits(parts[0], type)))

            def exchange() -> Parts:
                outcome = b.cmpxchg(address, parts[0], new, _ORDERING)
                return [b.not_(b.extract_value(outcome, 1)), b.extract_value(outcome, 0)]

            return self.choose(b.icmp_unsigned("!=", new, parts[0]), [exchange, lambda: [I1(0), new]])

        first = b.load_atomic(address, _ORDERING, size, typ=ir.IntType(8 * size))
        return self._from_bits(self.repeat([first], attempt, list)[0], type)

    def _address_of(self, op: kd.Write) -> Native:
        element = stored_type(native_type(array_type(op.array).scalar))
        return memory.address_of(self.b, self.elements(op.array), self.values(op.indices), element)

    def _bits(self, value: Native) -> Native:
        stored = to_stored(self.b, value)
        return self.b.bitcast(stored, ir.IntType(8 * memory.size_of(stored.type)))

    def _from_bits(self, bits: Native, type: Native) -> Native:
        return from_stored(self.b, self.b.bitcast(bits, stored_type(type)), type)
