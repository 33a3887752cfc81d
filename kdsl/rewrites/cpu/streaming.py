"""Has large results bypass the caches, which saves reading each line before it is overwritten."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import inner_loops
from kdsl.analysis.memory import Aliasing, accesses_in, can_run_twice, read_in
from kdsl.analysis.rows import offsets_from
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.simd import PIECE_BYTES
from kdsl.dialects.structure import Loop, counter, defined_in
from kdsl.dialects.types import array_type
from kdsl.interface.abi import UNKNOWN_WORK
from kdsl.native.processor import Processor
from kdsl.rewrites.watching import Topic, remark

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

    def run(self, b: Builder, width: int, vectors: Callable[[SSAValue, SSAValue, Streamed], None]) -> SSAValue:
        """Streams all of the loop or none, and gives the first iteration that is left. `vectors` builds a stretch."""
        lower, upper, size = self.loop.lb, self.loop.ub, array_type(self.stores[0].array).dtype.itemsize
        first, end = (self._address(b, self.stores[0], bound) for bound in (lower, upper))
        is_aligned = b.op("eq", b.op("andi", b.op("ori", first, end), PIECE_BYTES - 1), 0)
        least = b.select(
            is_aligned, *(max(each // size, 2 * width) for each in (_SHORTEST_ROW, _SHORTEST_UNALIGNED_ROW))
        )

        def stretch(state: Values) -> Values:
            """A lone first vector lets the second be aligned, and a last one ends with the loop. Both overlap."""
            start, lead = state
            has_lead = b.op("ne", lead, 0)
            stop = b.select(has_lead, b.add(start, width), b.sub(upper, b.op("andi", b.sub(upper, start), width - 1)))
            wide = (op for op in self.stores if width * array_type(op.array).dtype.itemsize >= PIECE_BYTES)
            excesses = {op: b.op("andi", self._address(b, op, start), PIECE_BYTES - 1) for op in wide}
            vectors(start, stop, {op: b.op("eq", excess, 0) for op, excess in excesses.items()})
            return [b.op("slt", stop, upper), b.select(has_lead, b.sub(stop, lead), b.sub(upper, width))]

        def whole_row() -> Values:
            lead = b.op("shrui", b.op("andi", first, min(PIECE_BYTES, width * size) - 1), size.bit_length() - 1)
            b.while_([lower, lead], stretch, lambda state: [state[0], b.constant(0)])
            return [upper]

        does = b.all([self.is_worth, b.op("sge", b.trip_count(lower, upper), least)])
        return b.if_(does, whole_row, lambda: [lower])[0]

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
    """For a `loop` in `nest` that becomes lanes. Its iterations take `cycles`."""
    if not processor.has_streaming_stores or inner_loops(loop) or kd.LANES in loop.attributes:
        return None
    if kd.SCHEDULED in loop.attributes or not can_run_twice(loop, aliasing):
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
    b, least = Builder.before(nest), min(processor.last_cache, _LARGEST_CACHE) * 3 // 2
    size = b.constant(0)
    for array in (*(op.array for op in stores), *(each for each in reads if each not in in_nest)):
        size = b.add(size, b.mul(b.product(b.shape(array)), array_type(array).dtype.itemsize))
    remark(
        loop, "its stores bypass the caches if the nest's arrays have over {} MiB", least >> 20, topic=Topic.IN_LANES
    )
    fills_much = b.any([b.op("eq", work, UNKNOWN_WORK), b.op("sge", work, least // _MOST_BYTES_PER_CYCLE)])
    return Streams(loop, stores, b.all([b.op("sgt", size, least), fills_much]))
