"""Computes a side of a contraction once, into groups of rows or columns that lie in the order of their use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import Attribute, SSAValue

from kdsl.analysis.contractions import Side, votes_for
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.structure import counter
from kdsl.dialects.types import ArrayType, dtype_of, with_lanes
from kdsl.rewrites.cpu.accesses import lanes_below, load_rows, store_vector
from kdsl.rewrites.cpu.contraction import sizes
from kdsl.rewrites.cpu.contraction.nests import Counters, Nest, is_next_element, part_of, trips
from kdsl.rewrites.cpu.contraction.sizes import bytes_of

_LINE_BYTES = 64


def allocate(b: Builder, wanted: Sequence[tuple[Attribute, Sequence[Operand]]]) -> list[SSAValue]:
    """Arrays of these types and shapes, in one block: `malloc` keeps that for the next call sooner than several."""
    shapes, starts = [list(map(b.value, shape)) for _, shape in wanted], [b.constant(0)]
    for (type, _), shape in zip(wanted, shapes, strict=True):
        size = b.mul(b.product(shape), dtype_of(type).itemsize)
        starts.append(b.add(starts[-1], b.op("andi", b.add(size, _LINE_BYTES - 1), -_LINE_BYTES)))
    memory = b.create(kd.AllocOp, starts[-1:], [ArrayType.of(np.dtype(np.uint8), 1, 0)]).result
    memory.name_hint = "packed"
    arrays = []
    for (type, _), shape, start in zip(wanted, shapes, starts, strict=False):
        strides = [b.product(shape[axis + 1 :]) for axis in range(len(shape))]
        arrays.append(
            b.strided(memory, [start], shape, strides, ArrayType.of(dtype_of(type), len(shape), len(shape) - 1))
        )
    return arrays


def shapes_for(b: Builder, side: Side, groups: Operand, steps: SSAValue, width: int) -> list[tuple[Attribute, Values]]:
    """An odd number of steps spreads the groups over the sets of a cache."""
    return [(value.type, [b.value(groups), b.op("ori", steps, 1), b.constant(width)]) for value in side.values]


@dataclass(frozen=True)
class Packer:
    """`arrays[value][group, step, lane]` gets that value of `side`. Lanes past the end get values that do no harm."""

    b: Builder
    nest: Nest
    side: Side
    arrays: Values
    width: int
    counters: Counters  # of the batch
    block: tuple[SSAValue, SSAValue]  # the start and length of the depth
    first: SSAValue  # the row or column of the first group's first lane
    count: SSAValue

    def run(self, register_lanes: int) -> None:
        slices, loop, depth = self.nest.found.slices, self.side.loop, self.nest.depths[-1]
        loads = [op for op in slices.needed_for(self.side.values) if isinstance(op, kd.LoadOp)]
        moved = [op for op in loads if counter(loop) in slices.variables(op.result)]
        along_depth = votes_for(slices, moved, depth) > votes_for(slices, moved, loop)
        if along_depth and self.width % register_lanes == 0 and all(map(self._reads_rows, moved)):
            self._transpose(moved, register_lanes)
        else:
            self._copy(prefetches=not along_depth)

    def _reads_rows(self, load: kd.LoadOp) -> bool:
        """Whether the depth takes it to the next element, and each lane is a constant step from the one before."""
        across, down = self.nest.lanes(self.side.loop), self.nest.lanes(self.nest.depths[-1])
        is_regular = across.is_uniform(load.array) and None not in map(across.stride, load.indices)
        return is_regular and is_next_element(load, down)

    def _copy(self, *, prefetches: bool) -> None:
        b, nest, loop, width = self.b, self.nest, self.side.loop, self.width
        whole, rest = b.op("divui", self.count, width), b.op("remui", self.count, width)

        def step(depths: Counters, at: SSAValue, _: Values) -> Values:
            def group(index: SSAValue, mask: SSAValue | None = None) -> Values:
                counters = {**self.counters, **depths, loop: b.add(self.first, b.mul(index, width))}
                if prefetches and len(depths) == 1:
                    ahead = b.add(depths[nest.found.depth], sizes.PREFETCHED_STEPS)
                    nest.prefetch(b, self.side.values, {**counters, nest.found.depth: ahead})
                self._store(nest.along(b, loop, width, counters, mask).of(self.side.values), [index, at, 0])
                return ()

            b.each(0, whole, group)
            return b.if_(b.op("ne", rest, 0), lambda: group(whole, lanes_below(b, rest, width)))

        nest.over_depth(b, self.block, (), step)

    def _transpose(self, loads: Sequence[kd.LoadOp], lanes: int) -> None:
        """Reads a run of steps for `lanes` columns at a time. What that leaves over goes element by element."""
        b, nest, depth, loop = self.b, self.nest, self.nest.depths[-1], self.side.loop
        run = min(lanes, simd.PIECE_BYTES // max(4, *(bytes_of([op.result]) for op in loads)))
        start, length = self.block if depth is nest.found.depth else (depth.lb, trips(b, depth))
        parts = self.width // lanes

        def part(index: SSAValue) -> None:
            group, lane = b.op("divui", index, parts), b.mul(b.op("remui", index, parts), lanes)
            first, count = part_of(b, self.first, self.count, index, lanes)
            runs = b.select(b.op("eq", count, lanes), b.op("divui", length, run), 0)

            def line(depths: Counters, lines: SSAValue, _: Values) -> Values:
                def place(step: SSAValue, offset: Operand = 0) -> tuple[Counters, Values]:
                    counters = {**self.counters, **depths, depth: b.add(start, step), loop: b.add(first, offset)}
                    return counters, [group, b.add(b.mul(lines, length), step), b.add(lane, offset)]

                def whole(number: SSAValue) -> None:
                    places = [place(b.add(b.mul(number, run), offset)) for offset in range(run)]
                    read = [self._read_rows(op, places[0][0], run, lanes) for op in loads]
                    for (counters, indices), *columns in zip(places, *read, strict=True):
                        vectors = nest.along(b, loop, lanes, counters)
                        vectors.bind([op.result for op in loads], columns)
                        self._store(vectors.of(self.side.values), indices)

                def clear(step: SSAValue) -> None:
                    self._store([b.constant(0, with_lanes(x.type, lanes)) for x in self.side.values], place(step)[1])

                def single(step: SSAValue, offset: SSAValue) -> None:
                    counters, indices = place(step, offset)
                    for value, array in zip(nest.scalars(b, self.side.values, counters), self.arrays, strict=True):
                        b.store(value, array, indices)

                rest = b.mul(runs, run)
                b.each(0, runs, whole)
                b.each(rest, length, clear)
                b.each(0, count, lambda offset: b.each(rest, length, lambda step: single(step, offset)))
                return ()

            nest.over_depth(b, self.block, (), line, len(nest.depths) - 1)

        b.each(0, b.mul(b.ceil_div(self.count, self.width), parts), part)

    def _read_rows(self, load: kd.LoadOp, counters: Counters, run: int, lanes: int) -> Values:
        array, *indices = self.nest.scalars(self.b, load.operands, counters)
        steps = [self.nest.lanes(self.side.loop).stride(index) or 0 for index in load.indices]
        return load_rows(self.b, array, indices, DenseArrayBase.from_list(i64, steps), run, lanes)

    def _store(self, vectors: Values, indices: Sequence[Operand]) -> None:
        for vector, array in zip(vectors, self.arrays, strict=True):
            store_vector(self.b, vector, array, indices)
