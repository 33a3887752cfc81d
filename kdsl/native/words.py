"""The values of `writer`'s little language. As in BCPL there is one type: a 64-bit word, a number or an address.

Memory is described with ctypes: a narrower field is widened when it is read, and cut when it is written.
"""

import ctypes
from typing import Any, Literal

from llvmlite import ir

WORD = ir.IntType(64)
_BIT = ir.IntType(1)
_SIGNED = (ctypes.c_int8, ctypes.c_int16, ctypes.c_int32, ctypes.c_int64)

type CType = Any
type Operand = "Word" | int
type Ordering = Literal["monotonic", "acquire", "release", "seq_cst"]


def as_ir(operand: Operand) -> ir.Value:
    if not isinstance(operand, Word):
        return WORD(int(operand))
    return operand.builder.zext(operand.ir, WORD)


def ir_type(kind: CType) -> ir.IntType:
    return ir.IntType(8 * ctypes.sizeof(kind))


def widen(builder: ir.IRBuilder, value: ir.Value, kind: CType) -> "Word":
    return Word(builder, (builder.sext if kind in _SIGNED else builder.zext)(value, WORD))


class Word:
    """Arithmetic and comparisons are signed. `&` and `|` evaluate both sides."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.ir = value  # a comparison stays one bit until it is used as a number

    def __bool__(self) -> bool:
        raise TypeError("a Word has no value until the native code runs: use `if_`, `&` or `|`")

    def truth(self) -> ir.Value:
        return self.ir if self.ir.type == _BIT else (self != 0).ir

    def _apply(self, instruction: str, other: Operand) -> "Word":
        return Word(self.builder, getattr(self.builder, instruction)(as_ir(self), as_ir(other)))

    def _compare(self, operator: str, other: Operand) -> "Word":
        return Word(self.builder, self.builder.icmp_signed(operator, as_ir(self), as_ir(other)))

    def __add__(self, other: Operand) -> "Word":
        return self._apply("add", other)

    def __sub__(self, other: Operand) -> "Word":
        return self._apply("sub", other)

    def __mul__(self, other: Operand) -> "Word":
        return self._apply("mul", other)

    def __floordiv__(self, other: Operand) -> "Word":
        """For operands that are not negative."""
        return self._apply("udiv", other)

    def __mod__(self, other: Operand) -> "Word":
        """For operands that are not negative."""
        return self._apply("urem", other)

    def __and__(self, other: Operand) -> "Word":
        return self._apply("and_", other)

    def __or__(self, other: Operand) -> "Word":
        return self._apply("or_", other)

    def __lshift__(self, other: Operand) -> "Word":
        return self._apply("shl", other)

    def __rshift__(self, other: Operand) -> "Word":
        return self._apply("ashr", other)

    def __eq__(self, other: Operand) -> "Word":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Operand) -> "Word":  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Operand) -> "Word":
        return self._compare("<", other)

    def __le__(self, other: Operand) -> "Word":
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> "Word":
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> "Word":
        return self._compare(">=", other)

    def choose(self, if_true: Operand, if_false: Operand) -> "Word":
        """C's `self ? if_true : if_false`."""
        return Word(self.builder, self.builder.select(self.truth(), as_ir(if_true), as_ir(if_false)))

    def at_most(self, limit: Operand) -> "Word":
        return (self < limit).choose(self, limit)

    def at_least(self, limit: Operand) -> "Word":
        return (self > limit).choose(self, limit)

    def as_double(self) -> ir.Value:
        """These bits, as an argument for a C function that takes a double."""
        return self.builder.bitcast(self.ir, ir.DoubleType())

    def float_to_double(self) -> "Word":
        """The bits of the double that equals the float in the low half."""
        single = self.builder.bitcast(self.builder.trunc(self.ir, ir.IntType(32)), ir.FloatType())
        return Word(self.builder, self.builder.bitcast(self.builder.fpext(single, ir.DoubleType()), WORD))

    def double_to_float(self) -> "Word":
        single = self.builder.fptrunc(self.as_double(), ir.FloatType())
        return widen(self.builder, self.builder.bitcast(single, ir.IntType(32)), ctypes.c_uint32)

    def cell(self, kind: CType = ctypes.c_int64) -> "Cell":
        """The number at this address."""
        return Cell(self.builder, self.builder.inttoptr(self.ir, ir_type(kind).as_pointer()), kind)

    def struct(self, layout: CType, index: Operand | None = None) -> "Struct":
        """The structure at this address, or the one at `index` in an array of them."""
        return Struct(self if index is None else self + index * ctypes.sizeof(layout), layout)

    def __getitem__(self, index: Operand) -> "Word":
        """An element of the array of words at this address."""
        return (self + index * 8).cell().value

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index * 8).cell().value = value


class Cell:
    """A number in memory, or a local variable. The atomic operations are for whole words."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, kind: CType) -> None:
        self._builder = builder
        self._pointer = pointer
        self._kind = kind

    @property
    def value(self) -> Word:
        return widen(self._builder, self._builder.load(self._pointer), self._kind)

    @value.setter
    def value(self, value: Operand) -> None:
        self._builder.store(self._builder.trunc(as_ir(value), ir_type(self._kind)), self._pointer)

    def load(self, ordering: Ordering) -> Word:
        return Word(self._builder, self._builder.load_atomic(self._pointer, ordering, 8))

    def store(self, value: Operand, ordering: Ordering) -> None:
        self._builder.store_atomic(as_ir(value), self._pointer, ordering, 8)

    def exchange(self, value: Operand, ordering: Ordering) -> Word:
        return Word(self._builder, self._builder.atomic_rmw("xchg", self._pointer, as_ir(value), ordering))

    def replace(self, old: Operand, new: Operand, ordering: Literal["monotonic", "acquire"]) -> Word:
        """Compare and swap; whether it happened. The ordering holds either way."""
        outcome = self._builder.cmpxchg(self._pointer, as_ir(old), as_ir(new), ordering)
        return Word(self._builder, self._builder.extract_value(outcome, 1))


class Struct:
    """A ctypes structure at a run-time address. As in C, a field that is an array or a structure gives its address."""

    address: Word
    _layout: CType

    def __init__(self, address: Word, layout: CType) -> None:
        vars(self).update(address=address, _layout=layout)

    def address_of(self, name: str) -> Word:
        offset: int = getattr(self._layout, name).offset
        return self.address + offset if offset else self.address

    def cell(self, name: str) -> Cell:
        return self.address_of(name).cell(dict(self._layout._fields_)[name])

    def __getattr__(self, name: str) -> Word:
        if issubclass(dict(self._layout._fields_)[name], ctypes.Array | ctypes.Structure):
            return self.address_of(name)
        return self.cell(name).value

    def __setattr__(self, name: str, value: Operand) -> None:
        self.cell(name).value = value
