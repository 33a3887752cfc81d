"""Integer division, and conversions of int64, in lanes. Few processors have them, but float64 serves usual values."""

from collections.abc import Callable

from xdsl.dialects.builtin import UnitAttr, f64, i1, i32, i64
from xdsl.ir import Attribute, SSAValue

from kdsl.analysis.costs import EXACT_BITS
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import bit_width, lanes_of, with_lanes

_ROUNDER = 1.5 * 2.0**52  # added to a float64 below 2**51, it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4338 << 48
_UNSIGNED, _REMAINDERS = ("divui", "remui"), ("remui", "floormod")


def through_floats(b: Builder, opcode: str, operands: Values, to: Attribute | None, mask: SSAValue) -> SSAValue:
    """The operation itself runs only if a lane of `mask` is unusual."""

    def unless(unusual: SSAValue, usual: Callable[[], SSAValue]) -> SSAValue:
        some = b.arithmetic(simd.AnyOp, [b.op("andi", unusual, mask)], i1)
        (result,) = b.if_(some, lambda: [b.op(opcode, *operands, to=to)], lambda: [usual()])
        b.last.attributes[kd.RARELY] = UnitAttr()
        return result

    if opcode == "fptosi":
        is_large = b.op("f.uge", b.op("absf", operands[0]), 2.0**31)
        return unless(is_large, lambda: b.op("extsi", b.op("fptosi", operands[0], to=i32), to=i64))
    x, *divisors = (b.op("extui" if opcode in _UNSIGNED else "extsi", each, to=i64) for each in operands)
    tests = [_exceeds(b, b.sub(y, 1), EXACT_BITS) for y in divisors if integer_of(y) is None]
    if bit_width(operands[0].type) == 64:
        tests.append(_exceeds(b, x if opcode in _UNSIGNED else b.add(x, 1 << EXACT_BITS - 1), EXACT_BITS))
    if opcode == "sitofp":
        return unless(tests[0], lambda: b.op("truncf", _to_float(b, x), to=to))
    inverse, type = b.op("divf", 1.0, _to_float(b, divisors[0])), operands[0].type  # here, it can leave the loop
    return unless(
        b.any(tests), lambda: b.op("trunci", _divide(b, x, divisors[0], inverse, opcode in _REMAINDERS), to=type)
    )


def from_counter(b: Builder, first: SSAValue, stride: int, type: Attribute) -> SSAValue:
    """`first`, `first + stride` and so on, as floats of the vector `type`."""
    width = lanes_of(type) or 1

    def converted(integer: Attribute) -> Values:
        steps = b.mul(b.arithmetic(simd.RampOp, (), with_lanes(integer, width)), stride)
        return [b.op("sitofp", b.add(b.broadcast(b.op("trunci", first, to=integer), width), steps), to=type)]

    (result,) = b.if_(b.op("uge", b.add(first, 1 << 30), 1 << 31), lambda: converted(i64), lambda: converted(i32))
    b.last.attributes[kd.RARELY] = UnitAttr()
    return result


def _divide(b: Builder, x: SSAValue, y: SSAValue, inverse: SSAValue, is_remainder: bool) -> SSAValue:
    """The first quotient is less than 1 from the true one, and its remainder is exact."""
    dividend = _to_float(b, x)
    shifted = b.op("addf", b.op("mulf", dividend, inverse), _ROUNDER)
    rest = b.op("subf", dividend, b.op("mulf", b.op("subf", shifted, _ROUNDER), _to_float(b, y)))
    too_high = b.op("extsi", b.op("f.olt", rest, 0.0), to=i64)
    if is_remainder:
        return b.add(_to_integer(b, b.op("addf", rest, _ROUNDER)), b.op("andi", too_high, y))
    return b.add(_to_integer(b, shifted), too_high)


def _to_float(b: Builder, x: SSAValue) -> SSAValue:
    return b.op("subf", b.op("bitcast", b.add(x, _ROUNDER_BITS), to=f64), _ROUNDER)


def _to_integer(b: Builder, shifted: SSAValue) -> SSAValue:
    return b.sub(b.op("bitcast", shifted, to=i64), _ROUNDER_BITS)


def _exceeds(b: Builder, x: SSAValue, bits: int) -> SSAValue:
    return b.op("ne", b.op("andi", x, -1 << bits), 0)
