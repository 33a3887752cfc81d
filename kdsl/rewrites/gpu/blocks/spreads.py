"""How the places along one axis are dealt out to the threads of a block."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from kdsl.dialects.builder import Builder, Operand
from kdsl.rewrites.gpu.indices import shifted_right


class Digit(NamedTuple):
    """`thread // stride % size`. Without a stride, it counts places that one thread holds, its slots."""

    size: int
    stride: int = 0

    def of(self, b: Builder, thread: Operand) -> SSAValue:
        return _split(b, _split(b, thread, self.stride)[0], self.size)[1]


@dataclass(frozen=True)
class Spread:
    """A place's digits, from the lowest. Above the last there is one more for slots, of any size."""

    digits: tuple[Digit, ...] = ()

    @staticmethod
    def of(digits: Iterable[Digit]) -> "Spread":
        kept = [digit for digit in digits if digit.size > 1]
        while kept and not kept[-1].stride:
            kept.pop()
        return Spread(tuple(kept))

    @property
    def threads(self) -> list[Digit]:
        return [digit for digit in self.digits if digit.stride]

    @property
    def period(self) -> int:
        return math.prod(digit.size for digit in self.digits)

    @property
    def period_slots(self) -> int:
        return math.prod(digit.size for digit in self.digits if not digit.stride)

    @property
    def run(self) -> int:
        """How many neighbours one thread holds."""
        return self.digits[0].size if self.digits and not self.digits[0].stride else 1

    def weighted(self) -> Iterator[tuple[int, Digit]]:
        weight = 1
        for digit in self.digits:
            yield weight, digit
            weight *= digit.size

    def slots(self, extent: int) -> int:
        return -(-extent // self.period) * self.period_slots

    def place(self, b: Builder, thread: Operand, slot: Operand) -> SSAValue:
        common, own = b.constant(0), b.constant(0)  # kept apart, since `own` is known once the slots are unrolled
        for weight, digit in self.weighted():
            if digit.stride:
                common = b.add(common, b.mul(digit.of(b, thread), weight))
            else:
                slot, low = _split(b, slot, digit.size)
                own = b.add(own, b.mul(low, weight))
        return b.add(common, b.add(own, b.mul(slot, self.period)))

    def slot(self, b: Builder, place: Operand) -> SSAValue:
        slot, weight = b.constant(0), 1
        for digit in self.digits:
            place, low = _split(b, place, digit.size)
            if not digit.stride:
                slot, weight = b.add(slot, b.mul(low, weight)), weight * digit.size
        return b.add(slot, b.mul(place, weight))


def _split(b: Builder, number: Operand, size: int) -> tuple[SSAValue, SSAValue]:
    if size.bit_count() == 1:
        return shifted_right(b, number, size.bit_length() - 1), b.op("andi", number, size - 1)
    return b.op("divui", number, size), b.op("remui", number, size)


def power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


def are_compatible(digits: Collection[Digit]) -> bool:
    """Whether they are different digits of a thread's number in one mixed radix."""
    ordered = sorted(digits, key=lambda digit: digit.stride)
    return not any(high.stride % (low.stride * low.size) for low, high in itertools.pairwise(ordered))


def free_digits(used: Collection[Digit], block_size: int) -> list[Digit]:
    """Those in which threads that agree in the `used` ones can differ."""
    gaps, stride = [], 1
    for digit in sorted(used, key=lambda digit: digit.stride):
        gaps.append(Digit(digit.stride // stride, stride))
        stride = digit.stride * digit.size
    return [gap for gap in (*gaps, Digit(block_size // stride, stride)) if gap.size > 1]


def threads_in_use(used: Collection[Digit], block_size: int) -> int:
    """The last few are left over where the digits do not divide the block."""
    return block_size - block_size % max((digit.stride * digit.size for digit in used), default=1)


def take_digits(used: Collection[Digit], block_size: int, wanted: int) -> list[Digit]:
    """The lowest free ones, for about `wanted` threads."""
    taken = []
    for gap in free_digits(used, block_size):
        is_top = all(digit.stride < gap.stride for digit in used)
        size = min(wanted, gap.size) if is_top or wanted >= gap.size else math.gcd(wanted, gap.size)
        taken += [Digit(size, gap.stride)] * (size > 1)
        wanted = -(-wanted // size)
    return taken


def mask_of(digits: Iterable[Digit]) -> int:
    """The bits of a thread's number that they take, if all are powers of two."""
    return sum(digit.stride * (digit.size - 1) for digit in digits)


def bits_of(digits: Iterable[Digit]) -> set[Digit]:
    return {Digit(2, digit.stride << bit) for digit in digits for bit in range(digit.size.bit_length() - 1)}
