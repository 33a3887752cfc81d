"""Builds a launch, and the ops by which its threads work together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import SSAValue

from kdsl.dialects import device, launch, simd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.structure import AnyLoop
from kdsl.dialects.types import ArrayType, array_type, bit_width, element_of, is_float, lanes_of, with_lanes

MOST_BLOCKS = (1 << 31) - 1
ALL_LANES = -1


class Grid:
    """A thread's view of its launch."""

    def __init__(self, b: Builder, block: SSAValue, thread: SSAValue, blocks: SSAValue, block_size: int) -> None:
        self.b, self.block, self.thread, self.blocks, self.block_size = b, block, thread, blocks, block_size
        self._shared: list[tuple[int, Sequence[Operand]]] = []

    def shared(self, dtype: np.dtype[Any], shape: Sequence[Operand]) -> SSAValue:
        """A new array in shared memory, aligned to 16 bytes. Its extents are numbers, or values of the host."""
        operands = [self.shared_bytes(), *map(self.b.value, shape)]
        self._shared.append((dtype.itemsize, shape))
        type = ArrayType.of(dtype, len(shape), len(shape) - 1 if shape else None)
        return self.b.create(device.SharedOp, operands, [type]).result

    def shared_bytes(self) -> SSAValue:
        b, total = self.b, self.b.constant(0)
        for itemsize, shape in self._shared:
            size = b.constant(itemsize)
            for extent in shape:
                size = b.mul(size, extent)
            total = b.add(total, b.op("andi", b.add(size, device.VECTOR_BYTES - 1), -device.VECTOR_BYTES))
        return total

    def barrier(self) -> None:
        self.b.create(device.BarrierOp)


def launch_grid(
    b: Builder, blocks: Operand, block_size: int, body: Callable[[Grid], object], *, resident_blocks: int = 0
) -> None:
    """There are 1 to `MOST_BLOCKS` blocks. Registers are rationed so that `resident_blocks` fit a multiprocessor."""
    grids: list[Grid] = []

    def fill(block: SSAValue, thread: SSAValue, count: SSAValue) -> None:
        grids.append(Grid(b, block, thread, count, block_size))
        body(grids[0])

    region = b.apart(("block", "thread", "blocks"), fill)
    if not resident_blocks and any(isinstance(op, AnyLoop) for op in region.walk()):
        resident_blocks = 1  # left to itself, ptxas spills around loops to fit one more block
    operands = [b.value(blocks), grids[0].shared_bytes()]
    b.create(launch.GridOp, operands, (), [region], block_size=block_size, resident_blocks=resident_blocks)


def shuffle(b: Builder, mode: str, value: SSAValue, lane: Operand, members: Operand = ALL_LANES) -> SSAValue:
    """`device.shuffle` of any scalar. `lane` is an int64, and `members` an int32."""
    width = bit_width(value.type)
    bits = b.op("bitcast", value, to=IntegerType(width)) if is_float(value.type) else value
    operands = [b.op("trunci", lane, to=i32), b.value(members, i32)]

    def word(part: SSAValue) -> SSAValue:
        return b.create(device.ShuffleOp, [part, *operands], [i32], mode=mode).result

    if width == 64:
        halves = (b.op("trunci", half, to=i32) for half in (bits, b.op("shrui", bits, 32)))
        low, high = (b.op("extui", word(half), to=i64) for half in halves)
        moved = b.op("ori", low, b.op("shli", high, 32))
    else:
        moved = word(bits) if width == 32 else b.op("trunci", word(b.op("extui", bits, to=i32)), to=bits.type)
    return b.op("bitcast", moved, to=value.type) if is_float(value.type) else moved


def load_vector(b: Builder, array: SSAValue, indices: Sequence[Operand], count: int) -> list[SSAValue]:
    """`count` elements by one `device.load`."""
    if count == 1:
        return [b.load(array, indices)]
    type = with_lanes(array_type(array).scalar, count)
    return lanes_in(b, b.create(device.LoadOp, [array, *map(b.value, indices)], [type]).result)


def store_vector(b: Builder, values: Values, array: SSAValue, indices: Sequence[Operand]) -> None:
    if len(values) == 1:
        b.store(values[0], array, indices)
    else:
        b.create(device.StoreOp, [vector_of(b, values), array, *map(b.value, indices)])


def lanes_in(b: Builder, vector: SSAValue) -> list[SSAValue]:
    lanes = range(lanes_of(vector.type) or 0)
    return [b.arithmetic(simd.ExtractOp, [vector, b.constant(lane)], element_of(vector.type)) for lane in lanes]


def vector_of(b: Builder, values: Values) -> SSAValue:
    vector = b.broadcast(values[0], len(values))
    for lane, value in enumerate(values[1:], 1):
        vector = b.arithmetic(simd.InsertOp, [value, vector, b.constant(lane)], vector.type)
    return vector
