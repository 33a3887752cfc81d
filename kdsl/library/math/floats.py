"""What the functions share: the two binary formats, polynomials, and exact work on exponents."""

from typing import Any, NamedTuple

import numpy as np

from kdsl.language.primitives import fma

type Float = Any  # np.float32 or np.float64
type Bits = Any  # the unsigned integer of the same size
type ByType = dict[type, Any]


class Format(NamedTuple):
    """A binary floating-point format."""

    unsigned: Any
    signed: Any
    width: int
    fraction_bits: int
    bias: int
    smallest_normal: Float
    infinity: Float
    # Adding this to a small number rounds it to an integer, and leaves that integer in the sum's low bits.
    rounder: Float


def _describe(scalar: Any, unsigned: Any, signed: Any) -> Format:
    info = np.finfo(scalar)
    rounder = scalar(1.5 * 2**info.nmant)
    return Format(unsigned, signed, info.bits, info.nmant, info.maxexp - 1, info.tiny, scalar(np.inf), rounder)


FORMATS: dict[type, Format] = {
    np.float32: _describe(np.float32, np.uint32, np.int32),
    np.float64: _describe(np.float64, np.uint64, np.int64),
}


def polynomial(x: Float, coefficients: tuple[Float, ...]) -> Float:
    """Horner's rule; the constant term comes first."""
    if len(coefficients) >= 16:
        # One chain this long waits on its own latency. Take all but the four weightiest terms as two chains in x^2.
        even, odd = polynomial(x * x, coefficients[4::2]), polynomial(x * x, coefficients[5::2])
        coefficients = (*coefficients[:4], fma(odd, x, even))
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def clamp(x: Float, low: float, high: float) -> Float:
    """The nearest value in [low, high]. NaN stays NaN."""
    return min(max(x, type(x)(low)), type(x)(high))


def nearest_integer(x: Float, factor: Float, offset: int) -> tuple[Float, Bits]:
    """The integer n nearest to `x * factor`, and a word whose low bits hold `n + offset`."""
    form = FORMATS[type(x)]
    rounder = form.rounder + offset
    shifted = fma(x, factor, rounder)
    return shifted - rounder, shifted.view(form.unsigned)


def power_of_two(biased_exponent: Bits, scalar: Any) -> Float:
    """2^n, from a word whose low bits hold `n + bias`."""
    return (biased_exponent << FORMATS[scalar].fraction_bits).view(scalar)


def scale(x: Float, twice_biased_exponent: Bits) -> Float:
    """`x * 2^n`, from a word whose low bits hold `n + 2 bias`.

    With two factors, 2^n may lie outside the format, and only the second product overflows or underflows.
    """
    half = twice_biased_exponent >> 1
    return x * power_of_two(half, type(x)) * power_of_two(twice_biased_exponent - half, type(x))
