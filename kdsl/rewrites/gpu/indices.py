"""Index arithmetic without division, which costs a GPU dozens of instructions."""

from collections.abc import Callable

from xdsl.dialects.builtin import UnitAttr, i32, i64
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.device import ROLLED
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop
from kdsl.dialects.types import bit_width

_NARROW_BITS = 31


def ceil_log2(b: Builder, count: Operand) -> SSAValue:
    below = b.sub(b.op("maxsi", count, 1), 1)
    return b.sub(64, b.op("ctlz", below)) if (known := integer_of(below)) is None else b.constant(known.bit_length())


def _masked(b: Builder, bits: Operand) -> SSAValue:
    """Tells LLVM that a shift is by less than the width."""
    return b.op("andi", bits, bit_width(b.value(bits).type) - 1)


def shifted_left(b: Builder, value: Operand, bits: Operand) -> SSAValue:
    bits = _masked(b, bits)
    known = integer_of(bits)
    return b.op("shli", value, bits) if known is None else b.mul(b.value(value, bits.type), 1 << known)


def shifted_right(b: Builder, value: Operand, bits: Operand) -> SSAValue:
    bits = _masked(b, bits)
    value = b.value(value, bits.type)
    number, known = integer_of(value), integer_of(bits)
    return b.op("shrui", value, bits) if number is None or known is None else b.constant(number >> known, value.type)


def ceil_shifted(b: Builder, count: Operand, bits: Operand) -> SSAValue:
    """The count over 2^bits, rounded up. It is above -2^bits."""
    return shifted_right(b, b.add(count, b.sub(shifted_left(b, 1, bits), 1)), bits)


def widened(b: Builder, number: SSAValue) -> SSAValue:
    return b.op("extui", number, to=i64)


def take_turns(
    b: Builder,
    first: SSAValue,
    count: SSAValue,
    bits: Operand | None,
    totals: Values,
    body: Callable[[SSAValue, Values], Values],
    like: Loop,
) -> Values:
    """`first`, and every 2^bits-th number after it, up to `count`. `body` takes how far each is from `first`.

    Without `bits` there is one turn at most. LLVM then hoists nothing out of it, which saves many registers.
    """
    b.location = like.location
    if bits is None:
        return b.if_(b.op("slt", first, count), lambda: body(b.constant(0), totals), lambda: totals)
    turns = ceil_shifted(b, b.sub(count, first), bits)
    totals = b.loop(0, turns, totals, lambda turn, totals: body(shifted_left(b, turn, bits), totals), like=like)
    b.last.attributes[ROLLED] = UnitAttr()
    return totals


class Unraveller:
    """Takes a number apart into a place on each axis, by multiplications that the host prepares."""

    def __init__(self, b: Builder, counts: Values) -> None:
        self._b, self._counts = b, counts[:0:-1]
        self._factors = [self._factor(count) for count in self._counts]
        self._is_wide = b.op("sge", b.product(counts), 1 << _NARROW_BITS) if self._counts else None

    def _factor(self, count: SSAValue) -> tuple[SSAValue, SSAValue]:
        """With 2^s >= d and m = ceil(2^(31 + s) / d), which has 32 bits, n // d is n m >> (31 + s) for n < 2^31."""
        b = self._b
        shift = b.add(ceil_log2(b, count), _NARROW_BITS)
        return b.op("trunci", b.ceil_div(b.op("shli", 1, shift), count), to=i32), shift

    def places(self, numbers: Values) -> list[Values]:
        b, rank = self._b, len(self._counts) + 1
        if self._is_wide is None:
            return [[number] for number in numbers]
        flat = b.if_(
            self._is_wide,
            lambda: [place for number in numbers for place in self._divide(number)],
            lambda: [place for number in numbers for place in self._multiply(number)],
        )
        if integer_of(self._is_wide) is None:
            b.last.attributes[kd.RARELY] = UnitAttr()
        return [flat[at : at + rank] for at in range(0, len(flat), rank)]

    def _divide(self, number: SSAValue) -> Values:
        b, places = self._b, []
        for count in self._counts:
            quotient = b.op("divui", number, count)
            places.append(b.sub(number, b.mul(quotient, count)))
            number = quotient
        return [number, *reversed(places)]

    def _multiply(self, number: SSAValue) -> Values:
        b, places = self._b, []
        number = b.op("trunci", number, to=i32)
        for count, (factor, shift) in zip(self._counts, self._factors, strict=True):
            wide = b.mul(widened(b, number), widened(b, factor))
            quotient = b.op("trunci", shifted_right(b, wide, shift), to=i32)
            places.append(b.sub(number, b.mul(quotient, b.op("trunci", count, to=i32))))
            number = quotient
        return [widened(b, place) for place in (number, *reversed(places))]
