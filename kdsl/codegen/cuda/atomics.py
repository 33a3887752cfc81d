"""Atomic operations as CUDA C++."""

from xdsl.dialects.builtin import IntegerType, f32, f64
from xdsl.ir import Attribute

from kdsl.analysis.memory import roots_of
from kdsl.codegen.cuda.arithmetic import expression
from kdsl.codegen.cuda.arrays import ArrayWriter, from_stored
from kdsl.codegen.cuda.syntax import Code, call, choice, infix, plain, stored_name, typed
from kdsl.codegen.emitter import emits
from kdsl.dialects import kd
from kdsl.dialects.types import array_type, bit_width, is_float, is_half

_ON_UNSIGNED = {"addi": "Add", "andi": "And", "ori": "Or", "xori": "Xor", "minui": "Min", "maxui": "Max"}
_ON_SIGNED = {"minsi": "Min", "maxsi": "Max"}
ATOMIC_NAMES = tuple(f"atomic{name}" for name in (*_ON_UNSIGNED.values(), "CAS"))


def _apply(opcode: str, source: Attribute, result: Attribute, *operands: Code) -> Code:
    if opcode in ("extf", "truncf") and source == result:
        return operands[0]
    code = expression(opcode, operands, source, result)
    assert code is not None
    return code


def _is_private(op: kd.Write) -> bool:
    """CUDA has no atomics for a thread's own memory."""
    return all(isinstance(root.owner, kd.ScratchOp) for root in roots_of(op.array))


class AtomicWriter(ArrayWriter):
    @emits(kd.UpdateOp, kd.AtomicOp)
    def _combine(self, op: kd.UpdateOp | kd.AtomicOp) -> None:
        if not _is_private(op) and (instruction := self._instruction(op)):
            return self._perform(op, instruction)
        type, given = array_type(op.array).scalar, op.value.type
        wide, old = f32 if is_half(given) else given, Code(self.name("old"))
        if op.combiner.data == kd.KEEP:
            return self._change(op, old, old)
        operands = (
            _apply("extf", type, wide, from_stored(old, type)),
            _apply("extf", given, wide, self.steady(op.value)),
        )
        return self._change(op, old, _apply("truncf", wide, type, _apply(op.combiner.data, wide, wide, *operands)))

    def _instruction(self, op: kd.UpdateOp | kd.AtomicOp) -> Code | None:
        combiner, type = op.combiner.data, array_type(op.array).scalar
        if bit_width(type) < 32 or type != op.value.type or combiner not in (*_ON_UNSIGNED, *_ON_SIGNED, "addf"):
            return None
        element, value = self._at(op.array, op.indices), self.get(op.value)
        if combiner == "addf":
            return call("atomicAdd", f"&{element}", value) if type == f64 else call("atomic_add", element, value)
        if combiner in _ON_SIGNED:
            return call(f"atomic{_ON_SIGNED[combiner]}", f"&{element}.value", plain(typed(value, type)))
        operands = call("unsigned_address", element), call("as_unsigned", typed(value, type))
        return call(f"atomic{_ON_UNSIGNED[combiner]}", *operands)

    @emits(kd.CompareSwapOp)
    def _compare_and_swap(self, op: kd.CompareSwapOp) -> None:
        type, old, value = op.value.type, Code(self.name("old")), self.steady(op.value)
        sides = [from_stored(old, type), self.steady(op.expected)]
        if is_float(type):
            sides = [_apply("bitcast", type, IntegerType(bit_width(type)), side) for side in sides]
        self._change(op, old, choice(infix(sides[0], "==", sides[1]), call(stored_name(type), value), old))

    def _change(self, op: kd.Write, old: Code, new: Code) -> None:
        name = stored_name(array_type(op.array).scalar)
        change = f"[=]({name} {old}) -> {name} {{ return {new}; }}"
        helper = "private_change" if _is_private(op) else "atomic_change"
        self._perform(op, call(helper, self._at(op.array, op.indices), change))

    def _perform(self, op: kd.Write, code: Code) -> None:
        if not any(result.first_use for result in op.results):
            return self.act(f"{code};")
        (result,) = op.results
        self.act(f"{stored_name(result.type)} {(name := self.name(result.name_hint or 'previous'))} = {code};")
        return self.bind(result, from_stored(Code(name), result.type))
