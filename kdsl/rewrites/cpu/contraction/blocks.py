"""Builds the loops over a contraction's blocks, with their packing, and hands the blocks to the threads.

for batch, block of rows, block of columns:
    for block of the depth: pack the right operand
        for group of strips: pack the left operand, unless it can be read as it is
            for strip: for panel: a tile
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from kdsl.analysis.contractions import votes_for
from kdsl.dialects import kd, launch
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.types import ArrayType, array_type, dtype_of
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.contraction import sizes
from kdsl.rewrites.cpu.contraction.nests import Counters, Nest, is_next_element, part_of, trips
from kdsl.rewrites.cpu.contraction.packing import Packer, allocate, shapes_for
from kdsl.rewrites.cpu.contraction.sizes import Tile
from kdsl.rewrites.cpu.contraction.tiles import Panel, Strip, TileBuilder

_MOST_PACKED = 2  # loads of the left operand


@dataclass(frozen=True)
class Work:
    cycles: SSAValue
    has_threads: SSAValue  # unless a loop around the nest takes them


def share(b: Builder, count: SSAValue, cycles: SSAValue | None, run: Callable[[Operand, SSAValue], object]) -> None:
    """`run` takes ranges of `count` units: as tasks, if there are `cycles` for them."""
    if cycles is None:
        run(0, count)
    else:
        b.create(launch.TasksOp, [count, cycles], (), [b.apart(("first", "last"), run)])


def plain_right(nest: Nest) -> kd.LoadOp | None:
    """The load that is the right operand, if a tile can read its vectors where they are."""
    load = nest.found.right.values[0].owner
    if len(nest.found.right.values) > 1 or len(nest.depths) > 1 or not isinstance(load, kd.LoadOp):
        return None
    down = nest.lanes(nest.found.depth)
    is_regular = down.is_uniform(load.array) and None not in map(down.stride, load.indices)
    return load if is_regular and is_next_element(load, nest.lanes(nest.columns)) else None


def packs_left(nest: Nest) -> bool:
    """Unless each of its values is a load of a whole element that stays where it is, or moves along memory."""
    depth = nest.depths[-1]

    def is_plain(load: object) -> bool:
        if not isinstance(load, kd.LoadOp) or load not in nest.loads([load.result]):
            return False
        if array_type(load.array).is_complex or not nest.lanes(depth).is_uniform(load.array):
            return False
        steps = list(map(nest.lanes(depth).stride, load.indices))
        return None not in steps and sum(map(bool, steps)) == votes_for(nest.found.slices, [load], depth)

    loads = [value.owner for value in nest.found.left.values]
    # A window's elements lie together, wherever the depth takes them.
    is_window = len(loads) > _MOST_PACKED and all(isinstance(load, kd.LoadOp) for load in loads)
    return not (is_window or all(map(is_plain, loads)))


def reads_in_place(b: Builder, nest: Nest, tile: Tile, processor: Processor, has_few_rows: SSAValue) -> SSAValue:
    """Whether the right operand is better not packed."""
    if not plain_right(nest):
        return b.constant(False, i1)
    can = [b.op("sge", trips(b, nest.columns), tile.columns), b.op("sgt", trips(b, nest.found.depth), 0)]
    return b.all([*can, b.any([has_few_rows, sizes.is_small(b, nest, processor)])])


class BlockBuilder:
    """For a nest with at least one row and column. `shared` is the whole right operand, if that is packed already."""

    def __init__(self, b: Builder, nest: Nest, tile: Tile, in_place: SSAValue, shared: Values) -> None:
        self._b, self._nest, self._tile, self._in_place, self._shared = b, nest, tile, in_place, shared
        self._packs_left = packs_left(nest)

    def build(self, processor: Processor, work: Work | None) -> Values:
        b, nest = self._b, self._nest
        streams = b.all([self._in_place, b.not_(sizes.is_small(b, nest, processor))])
        shared = b.select(work.has_threads, work.cycles, 0) if work else None
        self._blocks = blocks = sizes.choose_blocks(
            b, nest, self._tile, processor, streams=streams, packs_left=self._packs_left, shared=shared
        )
        count = b.product([blocks.panel_count, blocks.strip_count, *(trips(b, loop) for loop in nest.found.batch)])
        share(b, count, work.cycles if work else None, self._task)
        return ()

    def _task(self, first: Operand, last: SSAValue) -> None:
        b, found, tile, blocks = self._b, self._nest.found, self._tile, self._blocks
        steps = b.mul(blocks.depth, self._nest.inner_steps(b))
        slots = b.select(b.op("eq", blocks.depth_count, 1), 1, b.mul(blocks.strips, blocks.panels))
        # The last row of a shifted panel is read with lanes of one more tile.
        sums = [(type, [b.add(slots, 1), b.constant(tile.rows * tile.columns)]) for type in found.depth.result_types]
        left = shapes_for(b, found.left, sizes.PACKED_STRIPS, steps, tile.rows) if self._packs_left else []
        panels = b.select(self._in_place, 0, blocks.panels)
        right = [] if self._shared else shapes_for(b, found.right, panels, steps, tile.columns)
        groups = sums, sums * self._nest.compensates, left, right
        arrays = iter(allocate(b, [shape for group in groups for shape in group]))
        self._sums, self._losses, self._left, packed = ([next(arrays) for _ in group] for group in groups)
        self._right = self._shared or packed
        b.each(first, last, self._unit)

    def _unit(self, unit: SSAValue) -> None:
        b, nest, tile, blocks = self._b, self._nest, self._tile, self._blocks
        batch, digits = nest.found.batch[::-1], []
        for count in [blocks.panel_count, blocks.strip_count, *(trips(b, loop) for loop in batch)][:-1]:
            rest = b.op("divui", unit, count)
            digits.append(b.sub(unit, b.mul(rest, count)))
            unit = rest
        across, down, *others = [*digits, unit]
        self._counters: Counters = {loop: b.add(loop.lb, digit) for loop, digit in zip(batch, others, strict=True)}
        self._rows = part_of(b, nest.rows.lb, trips(b, nest.rows), down, b.mul(blocks.strips, tile.rows))
        self._columns = part_of(b, nest.columns.lb, trips(b, nest.columns), across, b.mul(blocks.panels, tile.columns))
        self._first_panel = b.mul(across, blocks.panels)
        b.each(0, blocks.depth_count, self._depth_block)

    def _depth_block(self, index: SSAValue) -> None:
        b, nest, tile, depth = self._b, self._nest, self._tile, self._nest.found.depth
        self._block = part_of(b, depth.lb, trips(b, depth), index, self._blocks.depth)
        self._ends = b.op("eq", index, 0), b.op("eq", b.add(index, 1), self._blocks.depth_count)
        self._views = b.if_(self._in_place, self._right_in_place, lambda: self._right_packed(index))
        strips = b.ceil_div(self._rows[1], tile.rows)
        if not self._packs_left:
            return b.each(0, strips, self._strip)

        def group(number: SSAValue) -> None:
            rows = part_of(b, *self._rows, number, sizes.PACKED_STRIPS * tile.rows)
            Packer(b, nest, nest.found.left, self._left, tile.rows, self._counters, self._block, *rows).run(tile.lanes)
            first, count = part_of(b, 0, strips, number, sizes.PACKED_STRIPS)
            b.each(0, count, lambda strip: self._strip(b.add(first, strip), strip))

        b.each(0, b.ceil_div(strips, sizes.PACKED_STRIPS), group)

    def _right_in_place(self) -> Values:
        b, nest, depth, load = self._b, self._nest, self._nest.found.depth, plain_right(self._nest)
        assert load is not None
        corner = {**self._counters, depth: self._block[0], nest.columns: nest.columns.lb}
        return [nest.view(b, load, corner, [self._block[1], trips(b, nest.columns)], [depth, nest.columns])]

    def _right_packed(self, index: SSAValue) -> Values:
        b, nest, tile, side = self._b, self._nest, self._tile, self._nest.found.right
        corner = [b.constant(0)] * 3
        if self._shared:
            corner[:2] = self._first_panel, b.product([index, self._blocks.depth, nest.inner_steps(b)])
        else:
            Packer(b, nest, side, self._right, tile.columns, self._counters, self._block, *self._columns).run(
                tile.lanes
            )
        shape = [b.mul(self._block[1], nest.inner_steps(b)), b.mul(self._blocks.panels, b.stride(self._right[0], 0))]
        strides = [b.constant(tile.columns), b.constant(1)]
        types = (ArrayType.of(dtype_of(value.type), 2, 1) for value in side.values)
        return [b.strided(array, corner, shape, strides, type) for array, type in zip(self._right, types, strict=True)]

    def _strip(self, index: SSAValue, group: SSAValue | None = None) -> None:
        b, nest, tile, blocks = self._b, self._nest, self._tile, self._blocks
        packed = [(array, group) for array in self._left if group is not None]
        strip = Strip(*part_of(b, *self._rows, index, tile.rows), packed)

        def run(number: SSAValue) -> None:
            first, count = part_of(b, *self._columns, number, tile.columns)
            shift = b.select(self._in_place, b.sub(tile.columns, count), 0)
            own = b.sub(b.sub(first, nest.columns.lb), shift)
            start = b.select(self._in_place, own, b.mul(number, b.stride(self._right[0], 0)))
            slot = b.select(b.op("eq", blocks.depth_count, 1), 0, b.add(b.mul(index, blocks.panels), number))
            upcoming = b.add(strip.first, b.add(b.op("minsi", number, tile.rows - 1), tile.rows))
            panel = Panel(first, count, shift, self._views, start)
            sums = self._sums, slot, self._losses
            place = self._counters, self._block, *self._ends, *sums
            TileBuilder(b, nest, tile, *place, strip, panel, upcoming).run()

        b.each(0, b.ceil_div(self._columns[1], tile.columns), run)
