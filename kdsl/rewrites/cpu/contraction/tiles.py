"""Builds the work of a tile: its steps through a block of the depth, in registers, and what follows the last block."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from kdsl.analysis.slices import inputs_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.structure import body_ops, yielded
from kdsl.dialects.types import with_lanes
from kdsl.rewrites.cpu.accesses import lanes_below, load_vector, store_vector
from kdsl.rewrites.cpu.contraction import sizes
from kdsl.rewrites.cpu.contraction.nests import Counters, Nest, stages_of, trips
from kdsl.rewrites.cpu.contraction.sizes import Tile
from kdsl.rewrites.sums import add_with_loss

_LONG_STEP = 4  # ops, past which a narrower tile is not worth compiling
_LEAST_SUMS = 8  # registers, that keep the arithmetic units busy while each waits for its last step


@dataclass(frozen=True)
class Strip:
    first: SSAValue  # row
    count: SSAValue
    packed: Sequence[tuple[SSAValue, SSAValue]]  # for each left value, an array and a group in it; or none


@dataclass(frozen=True)
class Panel:
    first: SSAValue  # column
    count: SSAValue
    shift: (
        SSAValue  # the lane of the first column: the last panel of an operand that is not packed ends where that does
    )
    arrays: Values  # for each right value, by step and by lane
    start: SSAValue  # of the panel in those


@dataclass(frozen=True)
class TileBuilder:
    b: Builder
    nest: Nest
    tile: Tile
    counters: Counters  # of the batch
    block: tuple[SSAValue, SSAValue]  # the start and length of the depth
    is_first: SSAValue  # block
    is_last: SSAValue
    sums: Values  # arrays, by tile and then by row and lane together
    slot: SSAValue  # of this tile in those; the last one is spare
    losses: Values  # like `sums`, for what those have lost to rounding; or none
    strip: Strip
    panel: Panel
    upcoming: SSAValue  # a row that a later strip reads

    def run(self) -> None:
        b, (rows, columns) = self.b, (self.tile.rows, self.tile.columns)
        fewer = min(rows, max(_LEAST_SUMS * self.tile.lanes // (columns * len(self.sums)), 1))
        smaller = []
        if columns > self.tile.lanes and len(self.nest.found.step) <= _LONG_STEP:
            smaller.append((b.op("sle", b.add(self.panel.shift, self.panel.count), columns // 2), rows, columns // 2))
        if fewer < rows:
            smaller.append((b.op("sle", self.strip.count, fewer), fewer, columns))

        def choose(choices: Sequence[tuple[SSAValue, int, int]]) -> Values:
            if not choices:
                return self._accumulate(rows, columns)
            (fits, *size), *others = choices
            return b.if_(fits, lambda: self._accumulate(*size), lambda: choose(others))

        choose(smaller)
        if self.losses:
            b.if_(b.all([self.is_first, self.is_last]), tuple, self._compensate)
        b.if_(self.is_last, self._finish)

    def _spare(self) -> SSAValue:
        return self.b.sub(self.b.dim(self.sums[0], 0), 1)

    def _compensate(self) -> Values:
        """Adds a later block's sums, which are in the spare slot, with what the earlier ones lost."""
        b, width = self.b, self.tile.lanes

        def add(index: SSAValue) -> None:
            lane = b.mul(index, width)
            for sums, losses in zip(self.sums, self.losses, strict=True):
                total, lost = (load_vector(b, array, [self.slot, lane], width) for array in (sums, losses))
                part = b.op("addf", load_vector(b, sums, [self._spare(), lane], width), lost)
                nothing = b.constant(-0.0, total.type)
                new = b.if_(self.is_first, lambda: [total, nothing], lambda: add_with_loss(b, total, part))  # noqa: B023
                for vector, array in zip(new, (sums, losses), strict=True):
                    store_vector(b, vector, array, [self.slot, lane])

        b.each(0, self.tile.rows * self.tile.columns // width, add)
        return ()

    def _place(self, row: Operand, column: Operand) -> Counters:
        """Rows past the end of the strip repeat its last one."""
        b, nest = self.b, self.nest
        row = b.add(self.strip.first, b.op("minsi", row, b.sub(self.strip.count, 1)))
        return {**self.counters, nest.rows: row, nest.columns: b.add(self.panel.first, column)}

    def _accumulate(self, rows: int, width: int) -> Values:
        b, nest, found, panel = self.b, self.nest, self.nest.found, self.panel
        places = [self._place(row, b.sub(0, panel.shift)) for row in range(rows)]
        slot = b.select(self.is_first, self.slot, self._spare()) if self.losses else self.slot
        kept = [(array, [slot, b.constant(row * self.tile.columns)]) for row in range(rows) for array in self.sums]

        def start() -> Values:
            own = b.op(
                "xori", lanes_below(b, b.add(panel.shift, panel.count), width), lanes_below(b, panel.shift, width)
            )
            return [x for at in places for x in nest.along(b, nest.columns, width, at, own).of(found.depth.iter_args)]

        def so_far() -> Values:
            return [load_vector(b, *each, width) for each in kept]

        def zeros() -> Values:
            return [b.constant(-0.0, with_lanes(type, width)) for type in found.depth.result_types] * rows

        def step(depths: Counters, at: SSAValue, sums: Values) -> Values:
            if len(depths) == 1 and len(found.step) == 1:  # a longer step has no instruction to spare
                self._prefetch(depths, at)
            return self._step(places, width, depths, at, sums)

        def keep(vectors: Values) -> Values:
            for vector, each in zip(vectors, kept, strict=True):
                store_vector(b, vector, *each)
            return ()

        def added() -> Values:
            return [b.op("addf", *pair) for pair in zip(so_far(), results, strict=True)]

        results = nest.over_depth(b, self.block, b.if_(self.is_first, start, zeros if nest.restarts else so_far), step)
        return keep(b.if_(self.is_first, lambda: results, added) if nest.restarts and not self.losses else results)

    def _step(self, places: Sequence[Counters], width: int, depths: Counters, at: SSAValue, sums: Values) -> Values:
        """Each stage is done for all rows before the next, so that an operand holds its registers only briefly."""
        b, nest, found, body = self.b, self.nest, self.nest.found, self.nest.depths[-1].body.block
        rows = [nest.along(b, nest.columns, width, {**place, **depths}) for place in places]
        for row, vectors in enumerate(rows):
            vectors.bind(body.args[1:], sums[row * len(self.sums) : (row + 1) * len(self.sums)])
        panels = dict(zip(found.right.values, self.panel.arrays, strict=True))
        groups = dict(zip(found.left.values, self.strip.packed, strict=False))
        right = functools.cache(lambda value: load_vector(b, panels[value], [at, self.panel.start], width))

        def supply(row: int, values: Values) -> None:
            known = rows[row].values
            for value in [value for value in dict.fromkeys(values) if value not in known]:
                if value in panels:
                    known[value] = right(value)
                elif value in groups:
                    known[value] = b.load(groups[value][0], [groups[value][1], at, row])
                elif (value,) == tuple(found.left.values):
                    known[value] = b.load(*self._left_in_place(places[row][nest.rows], depths))

        for stage, (row, vectors) in itertools.product(stages_of(found), enumerate(rows)):
            for op in stage:
                supply(row, inputs_of(op))
                vectors.perform([op])
        for row in range(len(rows)):
            supply(row, yielded(body))
        return [vector for vectors in rows for vector in vectors.of(yielded(body))]

    def _left_in_place(self, row: SSAValue, depths: Counters) -> tuple[SSAValue, Values]:
        """The array and the indices of a sole left value that is not packed."""
        b, nest, depth, load = self.b, self.nest, self.nest.depths[-1], self.nest.found.left.values[0].owner
        assert isinstance(load, kd.LoadOp)
        start, length = self.block if depth is nest.found.depth else (depth.lb, trips(b, depth))
        corner = {**self.counters, **depths, nest.rows: row, depth: start}
        return nest.view(b, load, corner, [length], [depth]), [b.sub(depths[depth], start)]

    def _prefetch(self, depths: Counters, step: SSAValue) -> None:
        b = self.b
        for array in self.panel.arrays:
            b.create(kd.PrefetchOp, [array, step, b.add(self.panel.start, sizes.PREFETCHED_STEPS * self.tile.columns)])
        if not self.strip.packed and len(self.nest.found.left.values) == 1:
            array, indices = self._left_in_place(self.upcoming, depths)
            b.create(kd.PrefetchOp, [array, *indices])

    def _finish(self) -> Values:
        b, nest, found, (width, lanes) = self.b, self.nest, self.nest.found, (self.tile.columns, self.tile.lanes)
        ops = [op for op in body_ops(found.loops[-1].body.block) if op is not found.depth]

        def finish(row: SSAValue, column: Operand, lane: Operand, count: int, mask: SSAValue | None = None) -> None:
            counters: Counters = {
                nest.rows: b.add(self.strip.first, row),
                nest.columns: b.add(self.panel.first, column),
            }
            vectors = nest.along(b, nest.columns, count, {**self.counters, **counters}, mask)
            at = [self.slot, b.add(b.mul(row, width), lane)]
            vectors.bind(found.depth.results, [load_vector(b, array, at, count) for array in self.sums])
            vectors.perform(ops)

        def whole() -> Values:
            b.each(0, self.strip.count, lambda row: finish(row, 0, 0, width))
            return ()

        def part(index: SSAValue) -> None:
            column = b.mul(index, lanes)
            mask, lane = lanes_below(b, b.sub(self.panel.count, column), lanes), b.add(self.panel.shift, column)
            b.each(0, self.strip.count, lambda row: finish(row, column, lane, lanes, mask))

        def partial() -> Values:
            b.each(0, b.ceil_div(self.panel.count, lanes), part)
            return ()

        return b.if_(b.op("eq", self.panel.count, width), whole, partial)
