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

NARROW_BITS = 31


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


class Divisor:
    """Is made on the host, for a value in 1 .. 2^31.

    With 2^s >= d and m = ceil(2^(31 + s) / d), which has 32 bits, n // d is n m >> (31 + s) for 0 <= n < 2^31.
    """

    def __init__(self, b: Builder, value: SSAValue) -> None:
        self._b, shift = b, ceil_log2(b, value)
        factor = b.ceil_div(b.op("shli", 1, b.add(shift, 31)), value)
        self._known = integer_of(value)
        self._value, self._factor, self._shift = (b.op("trunci", each, to=i32) for each in (value, factor, shift))

    def divide(self, number: SSAValue) -> tuple[SSAValue, SSAValue]:
        """The quotient and the remainder of an int32."""
        b = self._b
        if self._known is None:
            wide = b.mul(widened(b, b.add(number, number)), widened(b, self._factor))
            quotient = shifted_right(b, b.op("trunci", b.op("shrui", wide, 32), to=i32), self._shift)
        else:
            quotient = b.op("divui", number, self._value)
        return quotient, b.sub(number, b.mul(quotient, self._value))


class Unraveller:
    """Takes a number apart into a place on each axis."""

    def __init__(self, b: Builder, counts: Values) -> None:
        self._b, self._counts = b, counts[:0:-1]
        self._divisors = [Divisor(b, count) for count in self._counts]
        self.is_narrow = b.op("slt", b.product(counts if self._counts else ()), 1 << NARROW_BITS)

    def places(self, number: SSAValue) -> Values:
        b = self._b
        if (known := integer_of(self.is_narrow)) is not None:
            return self.narrow_places(number) if known else self._wide_places(number)
        places = b.if_(b.not_(self.is_narrow), lambda: self._wide_places(number), lambda: self.narrow_places(number))
        b.last.attributes[kd.RARELY] = UnitAttr()
        return places

    def _wide_places(self, number: SSAValue) -> Values:
        b, places = self._b, []
        for count in self._counts:
            quotient = b.op("divui", number, count)
            places.append(b.sub(number, b.mul(quotient, count)))
            number = quotient
        return [number, *reversed(places)]

    def narrow_places(self, number: SSAValue) -> Values:
        """Only if it `is_narrow`."""
        if not self._divisors:
            return [number]
        b, places = self._b, []
        number = b.op("trunci", number, to=i32)
        for divisor in self._divisors:
            number, place = divisor.divide(number)
            places.append(place)
        return [widened(b, place) for place in (number, *reversed(places))]
