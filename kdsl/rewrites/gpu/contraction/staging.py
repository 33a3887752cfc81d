"""Brings the tiles of one side of a contraction from global memory to shared memory."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.ir import SSAValue

from kdsl.analysis.contractions import Contraction, Side, votes_for
from kdsl.analysis.slices import inputs_of, loads_in
from kdsl.dialects import kd, tile
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.device import VECTOR_BYTES
from kdsl.dialects.structure import Loop, counter
from kdsl.dialects.types import bit_width, dtype_of, with_lanes
from kdsl.native.processor import Gpu
from kdsl.rewrites.gpu.contraction.neighbours import Neighbours, vector_guards
from kdsl.rewrites.gpu.contraction.tiles import SharedTile, quotient, remainder
from kdsl.rewrites.gpu.contraction.tilings import Tiling
from kdsl.rewrites.gpu.grids import Grid, lanes_in, store_vector, vector_of

Deposit = Callable[[], object]
"""Puts into shared memory what a thread has fetched into registers."""


class Layout:
    """How a side's tile lies in both memories."""

    def __init__(self, b: Builder, contraction: Contraction, side: Side, extent: int, tiling: Tiling, gpu: Gpu) -> None:
        slices, self.side, self.extent, self.depth = contraction.slices, side, extent, tiling.depth
        self.reads = [op for op in slices.needed_for(side.values) if loads_in([op])]
        both = {counter(side.loop), counter(contraction.depth)}
        loads = [load for op in self.reads if slices.variables(*op.results) >= both for load in loads_in([op])]
        self.along_depth = votes_for(slices, loads, contraction.depth) > votes_for(slices, loads, side.loop)
        self.closest: Loop = contraction.depth if self.along_depth else side.loop
        """The loop that moves through neighbours in global memory."""
        self.depth_last = self.along_depth and bool(side.tensor_type)
        self.dtypes = [dtype_of(value.type) for value in side.values]
        widest = max(dtype.itemsize for dtype in self.dtypes)
        longest = min(VECTOR_BYTES // widest, extent * tiling.depth // tiling.warps.threads)
        self.vectors = vector_guards(b, slices, self.reads, self.closest, longest) if tiling.aligned else {}
        self.run = longest if self.vectors else 1
        """How many neighbours a thread fetches at once."""
        self.copies = (
            gpu.capability >= tile.LEAST_CAPABILITY
            and all(value.owner in self.vectors for value in side.values)
            and self.along_depth == self.depth_last
            and all(self.run * dtype.itemsize == VECTOR_BYTES for dtype in self.dtypes)
        )
        """Whether the values go as they are, asynchronously, rather than through registers."""
        lines, length = (extent, tiling.depth) if self.depth_last else (tiling.depth, extent)
        self.swizzle = length * widest // VECTOR_BYTES if side.tensor_type else 0
        # A tile that is written across its lines would have all of a warp's stores in one bank.
        padded = self.along_depth != self.depth_last
        self.shapes = [
            (tiling.stages, lines, length + (VECTOR_BYTES // dtype.itemsize if padded else 0)) for dtype in self.dtypes
        ]

    def registers(self, threads: int) -> int:
        """Roughly, what a thread needs for one tile's addresses and for the values on their way."""
        count, total = self.extent * self.depth // threads, 0
        for op in self.reads:
            bits = sum(bit_width(result.type) for result in op.results)
            held = count * bits // 32 if op in self.vectors else count * (2 + math.ceil(bits / 32))
            total += 2 * len(loads_in([op])) + (0 if self.copies else held)
        return total


class Offset(NamedTuple):
    """Of one of a thread's runs in a tile, from its first."""

    outer: int
    depth: int


@dataclass
class Stager:
    """A thread's part in staging one side. Elements past the ends of the loops are not read."""

    grid: Grid
    contraction: Contraction
    layout: Layout
    arrays: Values
    known: Mapping[SSAValue, SSAValue]  # the values that the whole block shares
    origin: SSAValue  # of the block's tile in the side's loop, counted from its start
    depths: tuple[SSAValue, SSAValue]  # the block's range in the depth loop, likewise

    def __post_init__(self) -> None:
        b, layout, thread = self.grid.b, self.layout, self.grid.thread
        lines, length = (layout.extent, layout.depth) if layout.along_depth else (layout.depth, layout.extent)
        across = min(length // layout.run, self.grid.block_size)
        order = 1 if layout.along_depth else -1
        self._first = [quotient(b, thread, across), b.mul(remainder(b, thread, across), layout.run)][::order]
        further, along = range(0, lines, self.grid.block_size // across), range(0, length, across * layout.run)
        self.offsets = [Offset(*pair[::order]) for pair in itertools.product(further, along)]

    def tiles(self, stage: SSAValue) -> list[SharedTile]:
        return [SharedTile(array, self.layout.depth_last, [stage], self.layout.swizzle) for array in self.arrays]

    def fetch(self, offset: Offset, start: SSAValue, stage: SSAValue) -> Deposit:
        """Start to read one run of the tile that begins at depth `start`."""
        b, layout, (outer_loop, depth_loop) = self.grid.b, self.layout, (self.layout.side.loop, self.contraction.depth)
        place = [b.add(first, more) for first, more in zip(self._first, offset, strict=True)]
        outer, depth = b.add(self.origin, place[0]), b.add(start, place[1])

        def reaches(left: SSAValue, size: int, axis: int) -> SSAValue:
            """In 32 bits and against a constant, so that it takes one instruction and no register for each run."""
            room = b.sub(*(b.op("trunci", value, to=i32) for value in (b.clamp(left, 0, size), self._first[axis])))
            return b.op("sgt", room, offset[axis])

        in_depth = reaches(b.sub(self.depths[1], start), layout.depth, 1)
        present = b.all([reaches(b.sub(b.sub(outer_loop.ub, outer_loop.lb), self.origin), layout.extent, 0), in_depth])
        values = {**self.known, counter(outer_loop): b.add(outer, outer_loop.lb)}
        values[counter(depth_loop)] = b.add(depth, depth_loop.lb)

        def neighbours(count: int = layout.run) -> Neighbours:
            return Neighbours(b, values, layout.closest, count, layout.vectors)

        if layout.copies:
            self._copy(neighbours(1), place, stage, present)
            return lambda: None
        read: Values = [result for op in layout.reads for result in op.results]
        fetched = self._read(neighbours(), read, present)

        def deposit() -> None:
            # Arithmetic on what was read waits until here, so that no thread stalls on its loads before it multiplies.
            run = neighbours()
            for value, vector in zip(read, fetched, strict=True):
                run.bind(value, lanes_in(b, vector) or [vector])
            run.run(self.contraction.slices.needed_for(layout.side.values, {*read, *self.known}))
            for value, shared in zip(layout.side.values, self.tiles(stage), strict=True):
                lanes = run.get(value)
                if layout.side.tensor_type and value not in read:  # tensor cores multiply the whole depth of a tile
                    lanes = [b.select(in_depth, lane, 0) for lane in lanes]
                self._store(lanes, shared, place)

        return deposit

    def _copy(self, first: Neighbours, place: Values, stage: SSAValue, present: SSAValue) -> None:
        b = self.grid.b
        for value, shared in zip(self.layout.side.values, self.tiles(stage), strict=True):
            load = value.owner
            assert isinstance(load, kd.LoadOp)
            first.run(self.contraction.slices.needed_for(inputs_of(load), self.known))
            source, target = first.copiers[0].get_all(load.operands), shared.indices(b, *place)
            sizes = DenseArrayBase.from_list(i32, [1, len(load.indices), 1, len(target), 1])
            b.location = load.location
            b.create(tile.CopyAsyncOp, [*source, shared.array, *target, present], operandSegmentSizes=sizes)

    def _read(self, run: Neighbours, values: Values, present: SSAValue) -> Values:
        b = self.grid.b

        def packed(lanes: Values) -> SSAValue:
            return vector_of(b, lanes) if len(lanes) > 1 else lanes[0]

        def read() -> Values:
            run.run(self.contraction.slices.needed_for(values, self.known))
            return [packed(run.get(value)) for value in values]

        lanes = self.layout.run if self.layout.run > 1 else None
        return b.if_(present, read, lambda: [b.constant(0, with_lanes(value.type, lanes)) for value in values])

    def _store(self, lanes: Values, shared: SharedTile, place: Values) -> None:
        b = self.grid.b
        if self.layout.along_depth == shared.depth_last:
            store_vector(b, lanes, shared.array, shared.indices(b, *place))
        else:
            for at, lane in enumerate(lanes):
                b.store(lane, shared.array, shared.indices(b, place[0], b.add(place[1], at)))
