"""How large a contraction's tiles and blocks are.

A tile of sums fills the registers. Its rows of the left operand, a strip, stay in the first cache while it moves along
the panels of a block of the right operand. That block stays in the second cache while the strips go by.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.ir import SSAValue

from kdsl.analysis.contractions import Contraction
from kdsl.analysis.costs import op_cost
from kdsl.analysis.slices import inputs_of
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.types import dtype_of
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.contraction.nests import Nest, stages_of, trips

FIRST_CACHE_SHARE = 0.75  # for a strip, and the panel that passes through
SECOND_CACHE_SHARE = 0.5  # for a block of the right operand
SUMS_SHARE = 1.0  # of the second cache, for the sums that wait for the next block of the depth
MOST_ROWS = 6  # of a tile; each takes an integer register
PACKED_STRIPS = 8  # of the left operand at a time, so that whole cache lines of a transposed one are used
FEW_ROWS = 12  # up to which packing the right operand costs more than it saves
STREAMS = 8  # rows of a large operand that are read side by side where it is not packed
SWEPT_COLUMNS = 2048  # of a block, where the columns of one matrix are reduced
SWEPT_ELEMENTS = 1 << 15  # from which such a matrix is read a few rows at a time
MOST_PANELS = 128  # in a block
LONGEST_DEPTH = 8  # times the usual depth of a block, for few panels
ACCURATE_DEPTH = 64  # of a block of `np.sum`, whose terms are added in a row
PREFETCHED_STEPS = 6  # how far ahead a panel is asked for
THREAD_CYCLES = 6_000  # the least work for which a thread gets a block
ENOUGH_BLOCKS = 8  # for each thread, from which their number need not be a multiple of the threads
_DEPTH_MULTIPLE = 16
_TILE_CYCLES, _MOST_CYCLES = 40, 1 << 31
_BOOKKEEPING = 2  # registers: for a value of the left operand, and for what a step makes of it


def bytes_of(values: Iterable[SSAValue]) -> int:
    return sum(dtype_of(value.type).itemsize for value in values)


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    lanes: int  # of one register
    cycles: int  # of one step

    @staticmethod
    def of(found: Contraction, processor: Processor) -> "Tile | None":
        sums, registers = found.depth.results, processor.vector_registers
        lanes = processor.vector_bits // max(32, *(8 * bytes_of([each]) for each in (*sums, *found.right.values)))
        vectors = 1 << (max(registers // (8 * len(sums)), 1).bit_length() - 1)
        read = ({value for op in stage for value in inputs_of(op)} for stage in stages_of(found))
        spare = registers - _BOOKKEEPING - vectors * max(len(each.intersection(found.right.values)) for each in read)
        if (rows := min(MOST_ROWS, spare // (vectors * len(sums)))) < 2:
            return None
        cycles = rows * vectors * sum(op_cost(inner) for op in found.step for inner in op.walk())
        return Tile(rows, vectors * lanes, lanes, max(round(cycles), rows))


@dataclass(frozen=True)
class Blocks:
    """What is worked out at run time. Only `depth` can change a result, and it follows from the extents alone."""

    depth: SSAValue  # iterations of the first loop over the depth, in a block
    depth_count: SSAValue
    panels: SSAValue  # in a block
    panel_count: SSAValue  # of blocks
    strips: SSAValue
    strip_count: SSAValue


def is_small(b: Builder, nest: Nest, processor: Processor) -> SSAValue:
    """Whether the whole right operand stays in the first cache."""
    size = bounded_product(b, [trips(b, loop) for loop in (nest.columns, *nest.depths)])
    return b.op("sle", size, processor.first_cache // 2 // bytes_of(nest.found.right.values))


def bounded_product(b: Builder, factors: Values) -> SSAValue:
    product = b.constant(1)
    for factor in factors:
        product = b.op("minsi", b.mul(product, b.op("minsi", factor, _MOST_CYCLES)), _MOST_CYCLES)
    return product


def estimate_cycles(b: Builder, nest: Nest, tile: Tile, rows: SSAValue) -> SSAValue:
    step = bounded_product(b, [*(trips(b, loop) for loop in nest.depths), b.constant(tile.cycles)])
    tiles = [b.ceil_div(rows, tile.rows), b.ceil_div(trips(b, nest.columns), tile.columns)]
    return bounded_product(b, [*(trips(b, loop) for loop in nest.found.batch), *tiles, b.add(step, _TILE_CYCLES)])


def choose_blocks(
    b: Builder,
    nest: Nest,
    tile: Tile,
    processor: Processor,
    *,
    streams: SSAValue,
    packs_left: bool,
    shared: SSAValue | None,
) -> Blocks:
    """For extents of at least 1, but for the depth. If it `streams`, a large right operand is read where it is.

    `shared` are the cycles that threads may share.
    """
    found, inner = nest.found, b.op("maxsi", nest.inner_steps(b), 1)
    strips, panels = b.ceil_div(trips(b, nest.rows), tile.rows), b.ceil_div(trips(b, nest.columns), tile.columns)
    panel_bytes, length = tile.columns * bytes_of(found.right.values), trips(b, found.depth)
    step_bytes = panel_bytes + tile.rows * bytes_of(found.left.values)
    usual = max(int(FIRST_CACHE_SHARE * processor.first_cache / step_bytes), _DEPTH_MULTIPLE)
    panel_steps = int(SECOND_CACHE_SHARE * processor.second_cache / panel_bytes)

    usual = min(usual, ACCURATE_DEPTH) if nest.compensates else usual
    longest = usual if packs_left or nest.compensates else LONGEST_DEPTH * usual
    most = b.clamp(b.op("divui", panel_steps, panels), usual, longest)
    most = b.op("maxsi", b.op("divui", b.select(streams, STREAMS, b.op("andi", most, -_DEPTH_MULTIPLE)), inner), 1)
    depth_count = b.op("maxsi", b.ceil_div(length, most), 1)
    depth = b.op("minsi", b.mul(b.ceil_div(b.ceil_div(length, depth_count), _DEPTH_MULTIPLE), _DEPTH_MULTIPLE), most)

    most_panels = b.clamp(b.op("divui", panel_steps, b.op("maxsi", b.mul(depth, inner), 1)), 1, MOST_PANELS)
    panel_count = b.ceil_div(panels, most_panels)
    tile_bytes = tile.rows * tile.columns * bytes_of(found.depth.results) * (1 + nest.compensates)
    tiles = int(SUMS_SHARE * processor.second_cache / tile_bytes)
    strip_count = b.ceil_div(strips, b.op("maxsi", b.op("divui", tiles, b.ceil_div(panels, panel_count)), 1))

    if shared is not None:
        batch = bounded_product(b, [trips(b, loop) for loop in found.batch])
        count = bounded_product(b, [batch, strip_count, panel_count])
        threads = b.clamp(b.op("divui", shared, THREAD_CYCLES), 1, processor.cores)
        even = b.ceil_div(b.mul(b.ceil_div(count, threads), threads), batch)
        wanted = b.select(b.op("slt", count, b.mul(threads, ENOUGH_BLOCKS)), even, 1)
        more_strips = b.op("maxsi", b.ceil_div(wanted, panel_count), strip_count)
        more_panels = b.op("maxsi", b.ceil_div(wanted, strip_count), panel_count)
        # Fewer strips share the packing of a panel, or fewer panels the reading of a strip.
        by_rows = b.op("sge", b.mul(strips, more_panels), b.mul(panels, more_strips))
        strip_count = b.select(by_rows, more_strips, strip_count)
        panel_count = b.select(by_rows, panel_count, more_panels)
    own_strips, own_panels = b.ceil_div(strips, strip_count), b.ceil_div(panels, panel_count)
    return Blocks(
        depth, depth_count, own_panels, b.ceil_div(panels, own_panels), own_strips, b.ceil_div(strips, own_strips)
    )
