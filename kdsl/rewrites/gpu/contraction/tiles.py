"""Tiles in shared memory, and the ways in which a block multiplies them. Neither knows where the data comes from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from xdsl.ir import SSAValue

from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.device import VECTOR_BYTES, WARP_SIZE
from kdsl.dialects.types import array_type
from kdsl.rewrites.gpu.grids import load_vector, store_vector

BANK_CHUNKS = 8  # 16-byte chunks in a row of shared memory's banks


@dataclass(frozen=True)
class SharedTile:
    """One operand: the last two axes of a shared array, whose lines start at multiples of 16 bytes.

    Its outer axis is the product's rows for a left operand, and its columns for a right one.
    """

    array: SSAValue
    depth_last: bool  # whether neighbours in memory differ in depth
    leading: Sequence[SSAValue] = ()
    swizzle: int = 0  # the chunks in a line, if each line permutes them so that a column of chunks meets every bank

    @property
    def itemsize(self) -> int:
        return int(array_type(self.array).dtype.itemsize)

    def indices(self, b: Builder, outer: Operand, depth: Operand) -> list[SSAValue]:
        line, place = map(b.value, (outer, depth) if self.depth_last else (depth, outer))
        if self.swizzle:
            period = min(self.swizzle, BANK_CHUNKS)
            phase = remainder(b, quotient(b, line, BANK_CHUNKS // period), period)
            place = b.op("xori", place, b.mul(phase, VECTOR_BYTES // self.itemsize))
        return [*self.leading, line, place]


@dataclass(frozen=True)
class Warps:
    """How a block's warps share a product of `rows` x `columns`: each takes a rectangle."""

    rows: int
    columns: int
    down: int
    across: int

    @property
    def threads(self) -> int:
        return self.down * self.across * WARP_SIZE

    @property
    def height(self) -> int:
        return self.rows // self.down

    @property
    def width(self) -> int:
        return self.columns // self.across

    def place(self, b: Builder, thread: SSAValue) -> tuple[SSAValue, SSAValue, SSAValue]:
        """The first row and column of a thread's warp, and its lane."""
        warp = quotient(b, thread, WARP_SIZE)
        row, column = quotient(b, warp, self.across), remainder(b, warp, self.across)
        return b.mul(row, self.height), b.mul(column, self.width), remainder(b, thread, WARP_SIZE)


class Run(NamedTuple):
    """Neighbouring elements of one row, which one thread holds. `column` is a multiple of their number."""

    row: SSAValue
    column: SSAValue
    sums: Sequence[Values]  # for each of an element's sums, its value in each column


class Multiplier(Protocol):
    """Spreads a product's sums over the registers of a block's threads. All of them must take part."""

    stride: int
    """The depth that one `read` and `accumulate` cover."""

    def start(self, element: Callable[[SSAValue, SSAValue], Values]) -> Values:
        """The thread's registers, where `element(row, column)` gives the sums of one element."""

    def read(self, left: Sequence[SharedTile], right: Sequence[SharedTile], depth: Operand) -> Values:
        """The thread's share of the operands. It is apart from `accumulate` so that it can run ahead."""

    def accumulate(self, registers: Values, operands: Values, depth: SSAValue) -> Values: ...

    def runs(self, registers: Values) -> Iterator[Run]:
        """The sums that the thread holds, row by row."""


def quotient(b: Builder, value: Operand, power_of_two: int) -> SSAValue:
    assert power_of_two.bit_count() == 1
    return b.op("shrui", value, power_of_two.bit_length() - 1)


def remainder(b: Builder, value: Operand, power_of_two: int) -> SSAValue:
    assert power_of_two.bit_count() == 1
    return b.op("andi", value, power_of_two - 1)


def load_run(b: Builder, array: SSAValue, indices: Values, count: int) -> list[SSAValue]:
    """Aligned neighbours along the last axis, in as few loads as they take."""
    size = vector_length(array, count)
    starts = ([*indices[:-1], b.add(indices[-1], at)] for at in range(0, count, size))
    return [value for start in starts for value in load_vector(b, array, start, size)]


def store_run(b: Builder, values: Values, array: SSAValue, indices: Values) -> None:
    size = vector_length(array, len(values))
    for at in range(0, len(values), size):
        store_vector(b, values[at : at + size], array, [*indices[:-1], b.add(indices[-1], at)])


def vector_length(array: SSAValue, count: int) -> int:
    return min(count, VECTOR_BYTES // int(array_type(array).dtype.itemsize))
