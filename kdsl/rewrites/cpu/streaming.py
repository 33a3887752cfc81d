"""Has large results bypass the caches, which saves reading each line before it is overwritten."""

from dataclasses import dataclass

from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import inner_loops
from kdsl.analysis.memory import Aliasing, accesses_in, can_run_twice, read_in
from kdsl.analysis.rows import offsets_from
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.structure import Loop, counter, defined_in
from kdsl.dialects.types import array_type
from kdsl.interface.abi import UNKNOWN_WORK
from kdsl.native.processor import Processor
from kdsl.rewrites.watching import remark

_LINE_BYTES = 64
_SHORTEST_ROW = 8 * _LINE_BYTES  # as the lines at its ends are written in parts
_LARGEST_CACHE = 32 << 20  # a larger one is shared by many more cores
_MOST_BYTES_PER_CYCLE = 64


@dataclass(frozen=True)
class Streams:
    stores: list[kd.StoreOp]
    is_worth: SSAValue


def plan_streams(nest: Loop, loop: Loop, work: SSAValue, aliasing: Aliasing, processor: Processor) -> Streams | None:
    """For a `loop` in `nest` that becomes lanes. It only fills rows, so that an iteration may also run twice."""
    if not processor.has_streaming_stores or inner_loops(loop) or kd.LANES in loop.attributes:
        return None
    if not can_run_twice(loop, aliasing):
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
    b, least = Builder.before(nest), min(processor.last_cache, _LARGEST_CACHE) // 2
    size = b.constant(0)
    for op in stores:
        size = b.add(size, b.mul(b.product(b.shape(op.array)), array_type(op.array).dtype.itemsize))
    remark(loop, "its stores bypass the caches if their arrays have over {} MiB", least >> 20)
    fills_much = b.any([b.op("eq", work, UNKNOWN_WORK), b.op("sge", work, least // _MOST_BYTES_PER_CYCLE)])
    return Streams(stores, b.all([b.op("sgt", size, least), fills_much]))


def align(b: Builder, loop: Loop, streams: Streams, width: int) -> tuple[SSAValue, SSAValue]:
    """Whether this run of the loop streams, and how many lanes before its first the first store's line begins."""
    store = streams.stores[0]
    type, indices = array_type(store.array), list(store.indices)
    axis, size = type.unit_axis or 0, type.dtype.itemsize
    indices[axis] = loop.lb
    for offset in offsets_from(store.indices[axis], counter(loop), defined_in(loop)) or ():
        indices[axis] = b.add(indices[axis], offset)
    is_long = b.op("sge", b.trip_count(loop.lb, loop.ub), max(_SHORTEST_ROW // size, width))
    does = b.all([streams.is_worth, is_long])
    lead = b.op("andi", address_of(b, store.array, indices), min(_LINE_BYTES, width * size) - 1)
    return does, b.select(does, b.op("shrui", lead, size.bit_length() - 1), 0)


def address_of(b: Builder, array: SSAValue, indices: Values) -> SSAValue:
    type, address = array_type(array), b.arithmetic(kd.AddressOp, [array], i64)
    for axis in sorted(range(type.rank), key=lambda axis: axis == type.unit_axis):
        stride = 1 if axis == type.unit_axis else b.stride(array, axis)
        address = b.add(address, b.mul(indices[axis], b.mul(stride, type.dtype.itemsize)))
    return address
