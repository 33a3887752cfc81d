"""What the host knows of a contraction under one tiling: its memory, its blocks, and when it may be used."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue

from kdsl.analysis.contractions import Contraction
from kdsl.dialects import device, kd, tile
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import opcode_of
from kdsl.dialects.structure import Loop
from kdsl.dialects.types import array_type, bit_width, dtype_of
from kdsl.native.processor import Gpu
from kdsl.rewrites.gpu.contraction.neighbours import vector_guards
from kdsl.rewrites.gpu.contraction.registers import THREADS_ACROSS, THREADS_DOWN
from kdsl.rewrites.gpu.contraction.staging import Layout
from kdsl.rewrites.gpu.contraction.tiles import quotient, remainder
from kdsl.rewrites.gpu.contraction.tilings import Tiling

type Shapes = Sequence[tuple[np.dtype[Any], Sequence[int]]]
_REGISTER_FILE, _MOST_REGISTERS, _OTHER_REGISTERS = 1 << 16, 255, 36
_LONGEST_RUN = 8
_BAND_PADDING = 8
_MOST_PARTS, _LEAST_STEPS = 128, 16  # of a tile, and of the pipeline in each


def extent(b: Builder, loop: Loop) -> SSAValue:
    return b.trip_count(loop.lb, loop.ub)


def size_of(arrays: Shapes) -> int:
    return sum(dtype.itemsize * math.prod(shape) for dtype, shape in arrays)


class Plan:
    """It builds only arithmetic, which is dropped if the plan is not used."""

    def __init__(self, b: Builder, contraction: Contraction, tiling: Tiling, gpu: Gpu) -> None:
        self.contraction, self.tiling, self.gpu = contraction, tiling, gpu
        slices, left, right, warps = contraction.slices, contraction.left, contraction.right, tiling.warps
        sides = (left, warps.rows), (right, warps.columns)
        self.layouts = [Layout(b, contraction, side, size, tiling, gpu) for side, size in sides]
        self.tensor_types = left.tensor_type, right.tensor_type
        self.sum_types = [tile.SUM_TYPES[self.tensor_types]] if left.tensor_type else contraction.depth.result_types
        self.rest = [op for op in slices.ops if op.parent is not contraction.depth.body.block]
        """The ops around the depth loop, which run for each element once its sums are known."""
        sizes = [array_type(op.array).dtype.itemsize for op in self.rest if isinstance(op, kd.StoreOp)]
        self.run = min(device.VECTOR_BYTES // min(sizes), _LONGEST_RUN) if tiling.aligned and sizes else 1
        """How many neighbours in a row a thread finishes at once."""

        self.vectors = vector_guards(b, slices, self.rest, right.loop, self.run)
        runs = [(right.loop, self.run), *((each.closest, each.run) for each in self.layouts)]
        whole = [b.op("eq", remainder(b, extent(b, loop), count), 0) for loop, count in runs]
        guards = [self.vectors, *(layout.vectors for layout in self.layouts)]
        self.is_aligned = b.all([*whole, *(test for each in guards for test in each.values())])

        self.down = b.ceil_div(extent(b, left.loop), warps.rows)
        self.across = b.ceil_div(extent(b, right.loop), warps.columns)
        self.tiles = b.mul(self.down, self.across)
        for loop in contraction.batch:
            self.tiles = b.mul(self.tiles, extent(b, loop))
        self.parts, self.span = self._split(b)
        """Where tiles are few, each is computed by several blocks, which take `span` of the depth each."""
        turns = b.ceil_div(b.mul(self.tiles, self.parts), gpu.multiprocessors)
        work = [b.op("sitofp", value, to=f32) for value in (turns, self.span)]
        self.cost = b.op("mulf", b.op("mulf", *work), warps.rows * warps.columns / tiling.speed)
        """In proportion to the time that the busiest multiprocessor takes."""

    def _split(self, b: Builder) -> tuple[SSAValue, SSAValue]:
        depth = extent(b, self.contraction.depth)
        if not (self.tiling.splits and self.contraction.reductions):
            return b.constant(1), depth
        room = b.op("divui", self.gpu.multiprocessors * self.tiling.resident_blocks, self.tiles)
        useful = b.op("minsi", room, quotient(b, depth, _LEAST_STEPS * self.tiling.depth))
        span = b.ceil_div(b.ceil_div(depth, b.clamp(useful, 1, _MOST_PARTS)), self.tiling.depth)
        span = b.mul(span, self.tiling.depth)
        return b.ceil_div(depth, span), span

    @property
    def staged(self) -> Shapes:
        return [pair for layout in self.layouts for pair in zip(layout.dtypes, layout.shapes, strict=True)]

    @property
    def band(self) -> Shapes:
        """The rows of sums that go through shared memory at once, in the place of the operands: all, if they fit."""
        warps, room = self.tiling.warps, self.gpu.shared_bytes // self.tiling.resident_blocks
        rows, length, dtypes = warps.rows, warps.columns + _BAND_PADDING, list(map(dtype_of, self.sum_types))
        fewest = warps.threads * self.run // warps.columns
        while rows > fewest and size_of([(dtype, (rows, length)) for dtype in dtypes]) > room:
            rows //= 2
        return [(dtype, (rows, length)) for dtype in dtypes]

    @property
    def shared_bytes(self) -> int:
        return max(size_of(self.staged), size_of(self.band))

    @property
    def fits(self) -> bool:
        blocks = self.tiling.resident_blocks
        most = min(_REGISTER_FILE // (blocks * self.tiling.warps.threads), _MOST_REGISTERS)
        return self._registers() <= most and self.shared_bytes <= self.gpu.shared_bytes // blocks

    def _registers(self) -> int:
        """An estimate for one thread. The operands of two steps are held at a time."""
        contraction, warps = self.contraction, self.tiling.warps
        total = _OTHER_REGISTERS + sum(layout.registers(warps.threads) for layout in self.layouts)
        total += warps.rows * warps.columns // warps.threads * _words(self.sum_types) * (1 + contraction.is_accurate)
        if contraction.left.tensor_type:
            return total + (warps.height + warps.width) // 2
        left, right = (_words(value.type for value in side.values) for side in (contraction.left, contraction.right))
        rows, columns = warps.height // THREADS_DOWN, warps.width // THREADS_ACROSS
        computed = _words(result.type for op in contraction.step if opcode_of(op) for result in op.results)
        if (temporaries := computed - _words(self.sum_types)) > 0:
            total += temporaries * columns // 2 + 2 * columns  # ptxas works on the next rows meanwhile
        return total + 2 * (rows * left + columns * right)


def _words(types: Iterable[Attribute]) -> int:
    return sum(math.ceil(bit_width(type) / 32) for type in types)
