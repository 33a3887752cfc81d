"""Has large results bypass the caches, which saves reading each line before it is overwritten."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import inner_loops
from kdsl.analysis.memory import Aliasing, accesses_in, read_in
from kdsl.analysis.rows import offsets_from
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.simd import PIECE_BYTES
from kdsl.dialects.structure import Loop, counter, defined_in
from kdsl.dialects.types import array_type
from kdsl.interface.abi import UNKNOWN_WORK
from kdsl.native.processor import Processor
from kdsl.rewrites.watching import remark

_LINE_BYTES = 64
# In bytes. An ordinary store at an unaligned end has to wait for its line.
_SHORTEST_ROW, _SHORTEST_UNALIGNED_ROW = 1 << 10, 1 << 14
_MOST_CYCLES_PER_BYTE = 0.6  # beyond which memory is not what a loop waits for
_LARGEST_CACHE = 32 << 20  # a larger one is shared by many more cores
_MOST_BYTES_PER_CYCLE = 64


type Streamed = Mapping[Operation, SSAValue]
"""For some stores, the condition under which they stream."""
NOT_STREAMED: Streamed = {}


@dataclass(frozen=True)
class Streams:
    loop: Loop
    stores: list[kd.StoreOp]
    is_worth: SSAValue

    def lead(self, b: Builder, width: int) -> SSAValue:
        """How many lanes before the loop's first the first store's cache line begins; 0 if it does not stream."""
        size = array_type(self.stores[0].array).dtype.itemsize
        excess = b.op("andi", self._address(b, self.stores[0], self.loop.lb), min(_LINE_BYTES, width * size) - 1)
        return b.select(
            b.all([self.is_worth, self._has(b, _SHORTEST_UNALIGNED_ROW)]),
            b.op("shrui", excess, size.bit_length() - 1),
            0,
        )

    def starting_at(self, b: Builder, start: SSAValue, width: int) -> Streamed:
        wide = (op for op in self.stores if width * array_type(op.array).dtype.itemsize >= PIECE_BYTES)
        excesses = {op: b.op("andi", self._address(b, op, start), PIECE_BYTES - 1) for op in wide}
        ends = b.op("ori", *(self._address(b, self.stores[0], end) for end in (self.loop.lb, self.loop.ub)))
        is_aligned = b.all([b.op("eq", b.op("andi", ends, PIECE_BYTES - 1), 0), self._has(b, _SHORTEST_ROW)])
        does = b.all([self.is_worth, b.any([is_aligned, self._has(b, _SHORTEST_UNALIGNED_ROW)])])
        return {op: b.all([does, b.op("eq", excess, 0)]) for op, excess in excesses.items()}

    def _has(self, b: Builder, size: int) -> SSAValue:
        least = size // array_type(self.stores[0].array).dtype.itemsize
        return b.op("sge", b.trip_count(self.loop.lb, self.loop.ub), least)

    def _address(self, b: Builder, store: kd.StoreOp, iteration: SSAValue) -> SSAValue:
        type, elements = array_type(store.array), iteration
        for axis, index in enumerate(store.indices):
            if axis == type.unit_axis:
                parts = offsets_from(index, counter(self.loop), defined_in(self.loop)) or []
            else:
                parts = [b.mul(index, b.stride(store.array, axis))]
            elements = functools.reduce(b.add, parts, elements)
        return b.add(b.arithmetic(kd.AddressOp, [store.array], i64), b.mul(elements, type.dtype.itemsize))


def plan_streams(
    nest: Loop, loop: Loop, cycles: float, work: SSAValue, aliasing: Aliasing, processor: Processor
) -> Streams | None:
    """For a `loop` in `nest` that becomes lanes. Its iterations take `cycles`, and must be able to run twice."""
    if not processor.has_streaming_stores or inner_loops(loop) or kd.LANES in loop.attributes:
        return None
    writes = [op for op in accesses_in(loop) if isinstance(op, kd.Write)]
    inside, in_nest, reads = defined_in(loop), defined_in(nest), read_in(nest)

    def fills_row(op: Operation) -> bool:
        if not isinstance(op, kd.StoreOp) or op.parent is not loop.body.block or op.array in in_nest:
            return False
        type, others = array_type(op.array), list(op.indices)
        if type.unit_axis is None or type.is_complex or aliasing.overlaps_any(op.array, reads):
            return False
        return offsets_from(others.pop(type.unit_axis), counter(loop), inside) is not None and inside.isdisjoint(others)

    stores = [op for op in writes if isinstance(op, kd.StoreOp) and fills_row(op)]
    if not stores or len(stores) < len(writes) or len({op.array for op in stores}) < len(stores):
        return None
    if cycles > _MOST_CYCLES_PER_BYTE * sum(array_type(op.array).dtype.itemsize for op in stores):
        return None
    b, least = Builder.before(nest), min(processor.last_cache, _LARGEST_CACHE) // 2
    size = b.constant(0)
    for op in stores:
        size = b.add(size, b.mul(b.product(b.shape(op.array)), array_type(op.array).dtype.itemsize))
    remark(loop, "its stores bypass the caches if their arrays have over {} MiB", least >> 20)
    fills_much = b.any([b.op("eq", work, UNKNOWN_WORK), b.op("sge", work, least // _MOST_BYTES_PER_CYCLE)])
    return Streams(loop, stores, b.all([b.op("sgt", size, least), fills_much]))
