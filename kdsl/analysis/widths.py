"""How many lanes suit a loop on a processor, and how its last iterations are best done."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i1
from xdsl.ir import Operation

from kdsl.analysis.costs import expected_trips, hottest_loop, inner_loops, is_contiguous, op_cost, usual_ops
from kdsl.analysis.lanes import Lanes, element_step
from kdsl.analysis.rows import Rows
from kdsl.dialects import kd
from kdsl.dialects.simd import DENSE_STEPS
from kdsl.dialects.structure import Access, Loop, blocks_of
from kdsl.dialects.types import array_type, bit_width
from kdsl.native.processor import Processor

_MOST_IN_FLIGHT = 4
_CHEAP_BODY = 12.0  # cycles, up to which a scalar rest beats a masked one
_LONG_BODY = 150.0  # cycles, from which more copies would only cost compile time
_HELD_SHARE = 0.6  # of the registers, that carried values may take
_MOST_SCATTERED_LANES, _MOST_PRIVATE_LANES = 8, 16
_RUN_SHARE = 0.4  # of the registers, that the columns of one run may take


@dataclass(frozen=True)
class Widths:
    body: int  # several registers' worth, so that their operations overlap
    tail: int
    masked_tail: bool  # or else the last few iterations are scalar


def choose_widths(loop: Loop, rows: Rows, processor: Processor) -> Widths:
    hottest, lanes = hottest_loop(loop), rows.lanes
    ops = [op for block in blocks_of(hottest) for op in usual_ops(block)]
    native = processor.vector_bits // _usual_bits(ops, lanes)
    held = (value for value in blocks_of(hottest)[0].args if lanes.stride(value) is None)
    held_bits = sum(bit_width(value.type) for value in held)
    limits = [_MOST_IN_FLIGHT * native, expected_trips(loop)]
    if held_bits:
        limits.append(_HELD_SHARE * processor.vector_registers * processor.vector_bits / held_bits)
    if sum(map(op_cost, ops)) >= _LONG_BODY:
        limits.append(native)
    for op in ops:
        if isinstance(op, Access) and op not in rows.walks and not lanes.is_uniform(*op.indices):
            step, bits = element_step(op, lanes), max(8, bit_width(array_type(op.array).scalar))
            if step and step in DENSE_STEPS and (op in rows.runs or isinstance(op, kd.LoadOp)):
                limits.append(_RUN_SHARE * processor.vector_registers * processor.vector_bits / (step * bits))
            elif not is_contiguous(op, lanes):
                limits.append(_MOST_SCATTERED_LANES)
    if lanes.allocations:
        limits.append(_MOST_PRIVATE_LANES)
    body = native
    while 2 * body <= min(limits):
        body *= 2
    if lanes.allocations:  # which scalar code needs anyway, for those that are large
        return Widths(body, body, masked_tail=False)
    return Widths(body, native, _masks_tail(loop, rows, processor))


def _usual_bits(ops: Sequence[Operation], lanes: Lanes) -> int:
    """The median width of the values that vary. Narrower ones than 32 bits share the lanes of those."""
    varying = (value for op in ops for value in op.results if lanes.stride(value) is None and value.type != i1)
    widths = sorted(max(bit_width(value.type), 32) for value in varying) or [32]
    return widths[len(widths) // 2]


def _masks_tail(loop: Loop, rows: Rows, processor: Processor) -> bool:
    """Scalars win where the body is cheap, or where its masked accesses would have to be emulated."""
    if rows.runs or inner_loops(loop):
        return not rows.runs
    ops = list(usual_ops(loop.body.block))
    narrow = any(isinstance(op, Access) and array_type(op.array).dtype.itemsize < 4 for op in ops)
    return processor.has_masked_memory and not narrow and sum(map(op_cost, ops)) > _CHEAP_BODY
