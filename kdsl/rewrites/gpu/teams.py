"""Threads of a block that share one iteration of an outer loop, and the ways in which they exchange values."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import SSAValue

from kdsl.dialects import device
from kdsl.dialects.builder import Operand, Values
from kdsl.dialects.types import dtype_of, is_float
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.grids import ALL_LANES, Grid, shuffle
from kdsl.rewrites.gpu.indices import shifted_left, shifted_right, widened
from kdsl.rewrites.gpu.sweeps import combine_all

BLOCK_BITS, WARP_BITS = 8, 5
BLOCK_SIZE = 1 << BLOCK_BITS


class TeamShape(NamedTuple):
    """A team has 2^bits threads, which are neighbours unless the block's teams are `interleaved`.

    All teams of a block must take the same way through the code, unless they are `independent` parts of a warp.
    """

    bits: Operand
    interleaved: bool = False
    independent: bool = False
    mask: int = 0  # in place of `bits`: any bits of a thread's number. Its lanes then have gaps


class Team:
    def __init__(self, grid: Grid, shape: TeamShape) -> None:
        b = self._b = grid.b
        bits, interleaved, independent, mask = shape
        self._grid, self.bits = grid, b.value(bits)
        thread, bits = (b.op("trunci", each, to=i32) for each in (grid.thread, self.bits))
        # A thread's lane in its team is a range of bits of its number, from `low` to `high`.
        low = b.sub(BLOCK_BITS, bits) if interleaved else b.constant(0, i32)
        high = b.constant(BLOCK_BITS, i32) if interleaved else bits
        self._mask = b.constant(mask, i32) if mask else b.sub(shifted_left(b, 1, high), shifted_left(b, 1, low))
        self._leader = b.op("andi", thread, b.op("xori", self._mask, -1))
        lane = shifted_right(b, b.op("andi", thread, self._mask), low)
        self.lane, self.is_leader = widened(b, lane), b.op("eq", lane, 0)
        self.number = widened(b, self._leader if interleaved else shifted_right(b, thread, bits))
        self._members = b.constant(ALL_LANES, i32)
        self._spans_warps = b.op("sge", self._mask, device.WARP_SIZE)
        if independent:
            lanes = b.op("shrui", ALL_LANES, b.sub(device.WARP_SIZE - 1, self._mask))
            self._members, self._spans_warps = shifted_left(b, lanes, self._leader), b.constant(False, i1)

    def synchronise(self) -> None:
        """Each thread then sees what the others of the team wrote."""

        def barrier(kind: type[device.BarrierOp | device.WarpBarrierOp], *members: SSAValue) -> Values:
            return self._b.create(kind, members).results

        self._b.if_(
            self._spans_warps, lambda: barrier(device.BarrierOp), lambda: barrier(device.WarpBarrierOp, self._members)
        )

    def combine(self, combiners: Sequence[Combiner], parts: Values) -> Values:
        """Every thread gets the same bits."""
        if not parts:
            return ()
        b = self._b

        def exchange(distance: int, values: Values) -> Values:
            others = [shuffle(b, "bfly", value, distance, self._members) for value in values]
            return combine_all(b, combiners, values, others)

        def within_warp(values: Values) -> Values:
            for distance in (1 << bit for bit in range(WARP_BITS)):
                is_inside = b.op("ne", b.op("andi", self._mask, distance), 0)
                values = b.if_(is_inside, partial(exchange, distance, values), partial(list, values))
            return values

        return b.if_(b.op("ne", self._mask, 0), lambda: self._agree(combiners, within_warp(parts)), lambda: parts)

    def _agree(self, combiners: Sequence[Combiner], parts: Values) -> Values:
        # The greater of 0.0 and -0.0 depends on their order.
        parts = [
            self._first_of_warp(part) if is_float(part.type) and each.is_idempotent else part
            for each, part in zip(combiners, parts, strict=True)
        ]
        return self._across_warps(parts, combiners)

    def broadcast(self, values: Values) -> Values:
        """The leader's."""
        return self._across_warps([self._first_of_warp(value) for value in values], ()) if values else ()

    def _first_of_warp(self, value: SSAValue) -> SSAValue:
        return shuffle(self._b, "idx", value, self._b.op("andi", self._leader, device.WARP_SIZE - 1), self._members)

    def _across_warps(self, values: Values, combiners: Sequence[Combiner]) -> Values:
        b, grid = self._b, self._grid

        def exchange() -> Values:
            buffers = [grid.shared(dtype_of(value.type), [grid.block_size]) for value in values]
            for value, buffer in zip(values, buffers, strict=True):
                b.store(value, buffer, [grid.thread])
            grid.barrier()

            def gather(warp: int, count: int) -> Values:
                """Over those of `count` warps that the team has, from the leader's plus `warp`."""
                if count == 1:
                    thread = widened(b, b.add(self._leader, warp * device.WARP_SIZE))
                    return [b.load(buffer, [thread]) for buffer in buffers]
                half = count // 2
                first, has_more = gather(warp, half), b.op("ne", b.op("andi", self._mask, half * device.WARP_SIZE), 0)
                if warp + half >= warps:
                    return first
                return b.if_(
                    has_more, lambda: combine_all(b, combiners, first, gather(warp + half, half)), lambda: first
                )

            warps = grid.block_size // device.WARP_SIZE
            totals = gather(0, 1 << (warps - 1).bit_length() if combiners else 1)
            grid.barrier()
            return totals

        return b.if_(self._spans_warps, exchange, lambda: values)
