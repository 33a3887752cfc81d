"""What every automatic mapping of a nest needs around its loops: private arrays, and the two stages of reductions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.structure import is_placed
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.grids import Grid, launch_grid
from kdsl.rewrites.gpu.histograms import histograms_of
from kdsl.rewrites.gpu.indices import ceil_log2, shifted_left, take_turns
from kdsl.rewrites.gpu.lockstep import DeviceCopier
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.slices import Slices
from kdsl.rewrites.gpu.sweeps import combine_all
from kdsl.rewrites.gpu.teams import BLOCK_SIZE, Team, TeamShape
from kdsl.rewrites.gpu.workspace import fetch_all, slot, store_all, transient_arrays

# As powers of two, the most blocks of a grid.
MOST_BLOCK_BITS = 30
_REDUCING_BLOCK_BITS = 12
_HISTOGRAM_BLOCK_BITS = 11
_PRIVATE_BLOCK_BITS = 10
_SLICE_BYTE_BITS = 28  # all slices together, unless one block needs more


@dataclass(frozen=True)
class Thread:
    grid: Grid
    team: Team
    copier: DeviceCopier
    block: SSAValue
    block_bits: SSAValue | None
    """Blocks take turns at the tiles if there are more than 2^block_bits. None if each tile has its own."""

    def take_tiles(
        self, tiles: SSAValue, totals: Values, body: Callable[[SSAValue, Values], Values], like: kd.ParallelOp
    ) -> Values:
        b = self.grid.b
        if self.block_bits is None:
            return body(self.block, totals)
        return take_turns(
            b, self.block, tiles, self.block_bits, totals, lambda at, totals: body(b.add(self.block, at), totals), like
        )


class Launcher:
    def __init__(self, scope: Scope, band: Band, iterations: SSAValue, block_size: int = BLOCK_SIZE) -> None:
        self._block_size = block_size
        self._scope, self._band, self._iterations, self._b = scope, band, iterations, scope.b
        self.combiners = Combiner.of(band.outer)
        self.partials = transient_arrays(scope.b, band.outer.result_types, 1 << _REDUCING_BLOCK_BITS)

    def launch(
        self,
        tiles: Operand,
        body: Callable[[Thread], Values],
        shape: TeamShape | None = None,
        provided: Collection[Allocation] = (),
        block_bits: Operand | None = None,
    ) -> SSAValue:
        """`tiles` are the blocks that have work. `body` gives a thread's totals. Returns the number of blocks.

        The body itself finds memory for the arrays that are `provided`, and for that may limit the blocks.
        """
        b, scope, block_size = self._b, self._scope, self._block_size
        by_hand = any(map(is_placed, self._band.loops))
        histograms = [] if by_hand else histograms_of(scope, self._band, self._iterations)
        made = [op for op in scope.walk() if isinstance(op, kd.AllocOp) and op not in provided]
        own = Slices(scope, made)
        takes_turns = bool(made or histograms or self.combiners) or block_bits is not None
        bits = b.constant(min(MOST_BLOCK_BITS, _REDUCING_BLOCK_BITS) if self.combiners else MOST_BLOCK_BITS)
        for histogram in histograms:
            bits = b.select(histogram.is_private, b.op("minsi", bits, _HISTOGRAM_BLOCK_BITS), bits)
        if made:
            bits = b.op("minsi", bits, block_bits_for(b, b.mul(own.bytes_each, block_size)))
        if block_bits is not None:
            bits = b.op("minsi", bits, block_bits)
        blocks = b.op("minsi", tiles, shifted_left(b, 1, bits))
        threads = b.mul(blocks, block_size)
        own.allocate(threads if shape else b.op("minsi", threads, self._iterations))

        def run(first: Operand, grid: Grid) -> None:
            team = Team(grid, shape or TeamShape(0))
            overrides = dict(own.overrides(b.add(b.mul(grid.block, block_size), grid.thread)))
            for histogram in histograms:
                overrides |= histogram.open(grid)
            if histograms:
                grid.barrier()
            totals = body(
                Thread(grid, team, DeviceCopier(b, overrides), b.add(first, grid.block), bits if takes_turns else None)
            )
            b.location = self._band.outer.location
            if histograms:
                grid.barrier()
            for histogram in histograms:
                histogram.close()
            self._combine_block(grid, totals, lambda totals: self._store_partials(grid, totals))

        def launch(first: Operand, _: Values = ()) -> Values:
            launch_grid(b, b.op("minsi", b.sub(tiles, first), blocks), block_size, partial(run, first))
            return ()

        if takes_turns:
            b.if_(b.op("sgt", tiles, 0), partial(launch, 0))
        else:
            b.loop(0, tiles, (), launch, step=1 << MOST_BLOCK_BITS, name="first_block")
        return blocks

    def _store_partials(self, grid: Grid, totals: Values) -> Values:
        for total, array in zip(totals, self.partials, strict=True):
            self._b.store(total, array, [grid.block])
        return ()

    def _combine_block(self, grid: Grid, parts: Values, keep: Callable[[Values], Values]) -> None:
        if parts:
            team = Team(grid, TeamShape(ceil_log2(self._b, grid.block_size)))
            totals = team.combine(self.combiners, parts)
            self._b.if_(team.is_leader, lambda: keep(totals))

    def results(self, blocks: SSAValue) -> Values:
        """One more block combines what the `blocks` left, in an order that depends on their number alone."""
        b, loop, combiners = self._b, self._band.outer, self.combiners
        slots = [slot(b, value.type, value.name_hint) for value in loop.results]

        def gather(block: SSAValue, totals: Values) -> Values:
            return combine_all(b, combiners, totals, [b.load(array, [block]) for array in self.partials])

        def run(grid: Grid) -> None:
            parts = b.loop(grid.thread, blocks, starts(b, combiners), gather, step=BLOCK_SIZE, name="block")
            self._combine_block(
                grid, parts, lambda totals: store_all(b, combine_all(b, combiners, loop.iter_args, totals), slots)
            )

        if slots:
            launch_grid(b, 1, BLOCK_SIZE, run)
        return fetch_all(b, slots)


def block_bits_for(b: Builder, bytes_each: SSAValue) -> SSAValue:
    """As a power of two, how many blocks may each have that much memory."""
    return b.clamp(b.sub(_SLICE_BYTE_BITS, ceil_log2(b, bytes_each)), 0, _PRIVATE_BLOCK_BITS)


def starts(b: Builder, combiners: Sequence[Combiner]) -> Values:
    return [each.start(b) for each in combiners]
