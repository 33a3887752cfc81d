"""A product of two of a block's arrays, in register tiles or on tensor cores. `staging` brings nests into this form."""

import itertools
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import i16, i32
from xdsl.ir import SSAValue

from kdsl.analysis.contractions import Contraction, Side, as_tensor_product, find_contraction
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import VECTOR_BYTES, WARP_SIZE
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop, counter
from kdsl.dialects.types import array_type, bit_width
from kdsl.rewrites.gpu.blocks.groups import PRODUCT, TENSOR, Body, Group
from kdsl.rewrites.gpu.blocks.ownership import Share
from kdsl.rewrites.gpu.blocks.spreads import Digit, Spread, power_of_two
from kdsl.rewrites.gpu.contraction.registers import THREADS_ACROSS, THREADS_DOWN, RegisterMultiplier
from kdsl.rewrites.gpu.contraction.steps import row_step
from kdsl.rewrites.gpu.contraction.tensor_cores import TensorMultiplier
from kdsl.rewrites.gpu.contraction.tiles import Multiplier, SharedTile, Warps

_SQUARE = 16  # the least rows and columns of a warp
_NEIGHBOURS = 4  # the most that a thread of a register tile takes in a row


def find_product(body: Body, group: Group, block_size: int) -> "Product | None":
    contraction = find_contraction(group.loops, body.scope.aliasing)
    if contraction and TENSOR in group.outer.attributes:
        contraction = as_tensor_product(contraction)
    if contraction is None or group.area is None:
        return None
    loads = [value.owner for side in (contraction.left, contraction.right) for value in side.values]
    is_staged = all(isinstance(load, kd.LoadOp) and load.array in body.arrays for load in loads)
    return Product(body, group, contraction, block_size) if is_staged else None


class Product:
    def __init__(self, body: Body, group: Group, contraction: Contraction, block_size: int) -> None:
        self.group, self.contraction = group, contraction
        left, right = contraction.left, contraction.right
        self._is_tensor = bool(left.tensor_type)
        self._left, self._right = _loads_of(left), _loads_of(right)
        self.operands = [*self._left, *self._right]
        self.sums = [op.array for op in group.ops if isinstance(op, kd.StoreOp)]
        rows, columns = (max(group.bounds[side.loop] or 0, _SQUARE) for side in (left, right))
        rows = power_of_two(rows)
        columns = -(-columns // _SQUARE) * _SQUARE if self._is_tensor else power_of_two(columns)
        self._warps = _warps(body, rows, columns, block_size // WARP_SIZE)
        spreads = self._spreads(block_size)
        self.shares: dict[Loop, Share] = {left.loop: Share(spreads[0], rows), right.loop: Share(spreads[1], columns)}
        self.fragments: kd.LoadOp | None = None
        """The load of the left operand, if that may come from registers."""
        if self._can_take_registers(body, self._left[0]):
            self.fragments = self._left[0]
            self.shares[contraction.depth] = Share(spreads[1], integer_of(contraction.depth.ub))

    def _spreads(self, block_size: int) -> tuple[Spread, Spread]:
        """Those in which the multipliers hold the sums."""
        height, width, across = self._warps.height, self._warps.width, self._warps.across
        if self._is_tensor:
            rows, columns = [Digit(8, 4), Digit(height // 8)], [Digit(2), Digit(4, 1), Digit(width // 8)]
        else:
            tall, wide = min(_NEIGHBOURS, height // THREADS_DOWN), min(_NEIGHBOURS, width // THREADS_ACROSS)
            rows = [Digit(tall), Digit(2, 1), Digit(2, 16), Digit(height // THREADS_DOWN // tall)]
            columns = [Digit(wide), Digit(THREADS_ACROSS, 2), Digit(width // THREADS_ACROSS // wide)]
        down = Digit(block_size // WARP_SIZE // across, WARP_SIZE * across)
        return Spread.of([*rows, down]), Spread.of([*columns, Digit(across, WARP_SIZE)])

    def _can_take_registers(self, body: Body, load: kd.LoadOp) -> bool:
        """Not if it is fetched for each product, which whole lines into shared memory do better."""
        if not self._is_tensor or bit_width(load.result.type) != 16 or self._warps.across > 1:
            return False
        writers = (body.group_of.get(op) for use in load.array.uses if isinstance(op := use.operation, kd.StoreOp))
        beside = (group for group in writers if group and group.outer.parent is self.group.outer.parent)
        return self._is_depth_last(load) and not any(map(body.global_accesses, beside))

    def _is_depth_last(self, load: kd.LoadOp) -> bool:
        return load.indices[1] is counter(self.contraction.depth)

    def room_for(self, load: kd.LoadOp) -> tuple[list[int], bool]:
        """The least shape of an operand in shared memory, and whether more of it is read than the nest reads."""
        loop = (self.contraction.left if load in self._left else self.contraction.right).loop
        size = self.shares[loop].bound or 0
        return [size, 0] if self._is_depth_last(load) else [0, size], self.group.extents[loop].constant != size

    def run(self, copier: Copier, thread: SSAValue, block_size: int, registers: Mapping[SSAValue, SSAValue]) -> None:
        b, spreads = copier.b, self._spreads(block_size)
        # The first thread's places show in which slots every thread has its sums.
        first, own = (self._multiplier(copier, each) for each in (b.constant(0), thread))

        def slots(*places: SSAValue) -> Values:
            return [spread.slot(b, place) for spread, place in zip(spreads, places, strict=True)]

        def multiply() -> Values:
            sums = first.start(lambda *places: [b.load(registers[array], slots(*places)) for array in self.sums])
            for run in first.runs(self._accumulate(copier, own, sums, registers)):
                for array, values in zip(self.sums, run.sums, strict=True):
                    for at, value in enumerate(values):
                        b.store(value, registers[array], slots(run.row, b.add(run.column, at)))
            return ()

        b.if_(b.all([b.op("slt", thread, self._warps.threads)] * (self._warps.threads < block_size)), multiply)

    def _multiplier(self, copier: Copier, thread: SSAValue) -> Multiplier:
        b, contraction = copier.b, self.contraction
        if not self._is_tensor:
            step = row_step(b, contraction, copier.values, b.constant(0), b.constant(0))
            return RegisterMultiplier(b, thread, self._warps, step)
        types = contraction.left.tensor_type, contraction.right.tensor_type
        return TensorMultiplier(b, thread, self._warps, types, list(map(self._is_depth_last, self.operands)))

    def _accumulate(
        self, copier: Copier, multiplier: Multiplier, sums: Values, registers: Mapping[SSAValue, SSAValue]
    ) -> Values:
        b, depth, held = copier.b, copier.get(self.contraction.depth.ub), registers.get(self._left[0].array)
        left, right = (
            [SharedTile(copier.get(load.array), self._is_depth_last(load)) for load in loads]
            for loads in (() if held else self._left, self._right)
        )
        if not self._is_tensor:

            def step(at: SSAValue, sums: Values) -> Values:
                return multiplier.accumulate(sums, multiplier.read(left, right, at), at)

            return b.loop(0, depth, sums, step, name="depth")
        for at in range(0, integer_of(depth) or 0, multiplier.stride):
            operands = [*(self._pack(b, held, at) if held else ()), *multiplier.read(left, right, at)]
            sums = multiplier.accumulate(sums, operands, b.constant(at))
        return sums

    def _pack(self, b: Builder, held: SSAValue, depth: int) -> Values:
        """An `mma` takes its left operand in the places in which it leaves its sums, two halves to a register."""

        def word(row: int, slot: int) -> SSAValue:
            halves = (b.op("bitcast", b.load(held, [row, slot + at]), to=i16) for at in (0, 1))
            low, high = (b.op("extui", half, to=i32) for half in halves)
            return b.op("ori", low, b.op("shli", high, 16))

        places = itertools.product(range(self._warps.height // _SQUARE), (0, 2), (0, 1))
        return [word(2 * square + lower, depth // 4 + deeper) for square, deeper, lower in places]


def _warps(body: Body, rows: int, columns: int, count: int) -> Warps:
    squares, downs = columns // _SQUARE, (1 << bit for bit in reversed(range(min(count, rows // _SQUARE).bit_length())))
    choices = [Warps(rows, columns, down, min(count // down, squares & -squares)) for down in downs]
    # A warp that has whole rows can reduce them by shuffles alone, and keep them as the next product's left operand.
    if sum(bool(group.children) or PRODUCT in group.outer.attributes for group in body.groups.values()) > 1:
        return choices[0]
    return min(choices, key=lambda warps: (-warps.threads, warps.height + warps.width))


def _loads_of(side: Side) -> Sequence[kd.LoadOp]:
    return [value.owner for value in side.values if isinstance(value.owner, kd.LoadOp)]


def padded_line(array: SSAValue, length: int) -> int:
    """An odd number of 16-byte chunks, so that a column of chunks meets every bank of shared memory."""
    chunk = VECTOR_BYTES // int(array_type(array).dtype.itemsize)
    return (-(-length // chunk) | 1) * chunk
