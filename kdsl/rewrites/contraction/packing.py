"""Computes a side of a contraction once, into groups of rows or columns that lie in the order of their use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import DenseArrayBase, i1, i64
from xdsl.ir import Attribute, SSAValue

from kdsl.analysis.contractions import Side, votes_for
from kdsl.analysis.costs import is_contiguous
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.structure import counter
from kdsl.dialects.types import ArrayType, array_type, dtype_of, element_of, lanes_of, with_lanes
from kdsl.rewrites.contraction import sizes
from kdsl.rewrites.contraction.nests import Counters, Nest, lanes_below
from kdsl.rewrites.contraction.sizes import bytes_of

_LINE_BYTES = 64
_SHUFFLED_BYTES = 16  # the part of a register within which shuffles are cheapest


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


def _along_last_axis(b: Builder, array: SSAValue, indices: Sequence[Operand], width: int) -> tuple[Values, Attribute]:
    steps = DenseArrayBase.from_list(i64, [0] * (len(indices) - 1) + [1])
    return [array, b.constant(True, with_lanes(i1, width)), *map(b.value, indices)], steps


def load_vector(b: Builder, array: SSAValue, indices: Sequence[Operand], width: int) -> SSAValue:
    operands, steps = _along_last_axis(b, array, indices, width)
    return b.create(simd.LoadOp, operands, [with_lanes(array_type(array).scalar, width)], steps=steps).result


def store_vector(b: Builder, vector: SSAValue, array: SSAValue, indices: Sequence[Operand]) -> None:
    operands, steps = _along_last_axis(b, array, indices, lanes_of(vector.type) or 1)
    b.create(simd.StoreOp, [vector, *operands], steps=steps)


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
        nest, depth = self.nest, self.nest.depths[-1]
        loads = [op for op in nest.found.slices.needed_for(self.side.values) if isinstance(op, kd.LoadOp)]
        moved = [op for op in loads if counter(self.side.loop) in nest.found.slices.variables(op.result)]
        along_depth = votes_for(nest.found.slices, moved, depth) > votes_for(nest.found.slices, moved, self.side.loop)
        if (
            along_depth
            and self.width % register_lanes == 0
            and all(is_contiguous(op, nest.lanes(depth)) for op in moved)
        ):
            self._transpose(register_lanes)
        else:
            self._copy(prefetches=not along_depth)

    def _copy(self, *, prefetches: bool) -> None:
        b, nest, loop, width = self.b, self.nest, self.side.loop, self.width
        whole, rest = b.op("divui", self.count, width), b.op("remui", self.count, width)

        def step(depths: Counters, at: SSAValue, _: Values) -> Values:
            def group(index: SSAValue, mask: SSAValue | None = None) -> Values:
                counters = {**self.counters, **depths, loop: b.add(self.first, b.mul(index, width))}
                if prefetches and len(depths) == 1:
                    ahead = b.add(depths[nest.found.depth], sizes.PREFETCHED_STEPS)
                    nest.prefetch(b, self.side.values, {**counters, nest.found.depth: ahead})
                vectors = nest.along(b, loop, width, counters, mask).of(self.side.values)
                for vector, array in zip(vectors, self.arrays, strict=True):
                    store_vector(b, vector, array, [index, at, 0])
                return ()

            b.each(0, whole, group)
            return b.if_(b.op("ne", rest, 0), lambda: group(whole, lanes_below(b, rest, width)))

        nest.over_depth(b, self.block, (), step)

    def _transpose(self, lanes: int) -> None:
        """Reads a few steps of each of `lanes` columns, and writes each step's vector."""
        b, nest, depth, loop = self.b, self.nest, self.nest.depths[-1], self.side.loop
        run = min(lanes, _SHUFFLED_BYTES // max(4, *(bytes_of([value]) for value in self.side.values)))
        start, length = self.block if depth is nest.found.depth else (depth.lb, b.trip_count(depth.lb, depth.ub))
        runs, parts = b.op("divui", length, run), self.width // lanes

        def part(index: SSAValue) -> None:
            group, lane = b.op("divui", index, parts), b.mul(b.op("remui", index, parts), lanes)

            def counters(depths: Counters, step: SSAValue, offset: Operand) -> Counters:
                column = b.op("minsi", b.add(b.mul(index, lanes), offset), b.sub(self.count, 1))
                return {**self.counters, **depths, depth: b.add(start, step), loop: b.add(self.first, column)}

            def line(depths: Counters, lines: SSAValue, _: Values) -> Values:
                before = b.mul(lines, length)

                def whole(number: SSAValue) -> None:
                    step = b.mul(number, run)
                    places = (counters(depths, step, offset) for offset in range(lanes))
                    read = [nest.along(b, depth, run, place).of(self.side.values) for place in places]
                    for array, vectors in zip(self.arrays, zip(*read, strict=True), strict=True):
                        for offset, vector in enumerate(_transposed(b, vectors)):
                            store_vector(b, vector, array, [group, b.add(b.add(before, step), offset), lane])

                def single(step: SSAValue, offset: SSAValue) -> None:
                    values = nest.scalars(b, self.side.values, counters(depths, step, offset))
                    for value, array in zip(values, self.arrays, strict=True):
                        b.store(value, array, [group, b.add(before, step), b.add(lane, offset)])

                b.each(0, runs, whole)
                b.each(b.mul(runs, run), length, lambda step: b.each(0, lanes, lambda offset: single(step, offset)))
                return ()

            nest.over_depth(b, self.block, (), line, len(nest.depths) - 1)

        b.each(0, b.mul(b.ceil_div(self.count, self.width), parts), part)


def _transposed(b: Builder, vectors: Values) -> Values:
    """From `n` vectors of `run` lanes to `run` vectors of `n` lanes. Both are powers of two, with `run <= n`."""
    run = lanes_of(vectors[0].type) or 1

    def mix(first: SSAValue, second: SSAValue, picks: Sequence[int]) -> SSAValue:
        type = with_lanes(element_of(first.type), len(picks))
        return b.arithmetic(simd.MixOp, [first, second], type, {"lanes": DenseArrayBase.from_list(i64, list(picks))})

    def joined(parts: Values) -> SSAValue:
        half = len(parts) // 2
        return mix(joined(parts[:half]), joined(parts[half:]), range(run * len(parts))) if half else parts[0]

    width, half = len(vectors), run // 2
    rows = [joined(vectors[at::run]) for at in range(run)]
    for _ in range(run.bit_length() - 1):  # within each run of lanes, interleave the halves of two rows
        picks = [
            [lane - lane % run + upper + lane % run // 2 + lane % 2 * width for lane in range(width)]
            for upper in (0, half)
        ]
        rows = [mix(rows[at], rows[at + half], each) for at in range(half) for each in picks]
    return rows
