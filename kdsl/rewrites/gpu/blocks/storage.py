"""Finds room for the arrays of a block that are not in registers: in shared memory, or else in the device's."""

import math
from collections.abc import Collection, Sequence
from functools import partial

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import VECTOR_BYTES
from kdsl.dialects.locations import refusal
from kdsl.dialects.structure import Loop, counter
from kdsl.dialects.types import array_type
from kdsl.native.processor import Gpu
from kdsl.rewrites.gpu.blocks.groups import greatest, is_only_accessed
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.blocks.products import padded_line
from kdsl.rewrites.gpu.grids import Grid
from kdsl.rewrites.gpu.lockstep import Overrides
from kdsl.rewrites.gpu.slices import still_in_use

_MOST_ELASTIC_BYTES = 48 << 10  # more would leave few blocks to a multiprocessor


class Storage:
    """Is made on the host."""

    def __init__(self, plan: Plan, gpu: Gpu) -> None:
        self._plan, scope = plan, plan.body.scope
        self.shapes: dict[SSAValue, list[int]] = {}
        """Of the shared arrays whose size has a constant bound."""
        self._cleared: list[SSAValue] = []
        self._alternating: dict[SSAValue, Loop] = {}
        others = [op for array, op in plan.body.arrays.items() if array not in plan.registers]
        candidates = [op for op in others if not any(still_in_use(op, scope.varying))]
        for op in candidates:
            extents = [greatest(scope.prover, scope.prover.form(extent), op) for extent in op.shape]
            if None not in extents:
                self.shapes[op.result] = [extent or 0 for extent in extents]
        self._pad_operands()
        self._lengths = {op: scope.most_elements(op) for op in candidates if op.result not in self.shapes}
        self._elastic = [op for op in self._lengths if kd.SHARED not in op.attributes]
        self._room = self._keep_what_fits([op for op in candidates if op.result in self.shapes], gpu)
        self._sliced = [op for op in others if op.result not in self.shapes and op not in self._lengths]

    def _pad_operands(self) -> None:
        for product in self._plan.products.values():
            for load in (load for load in product.operands if load.array in self.shapes):
                least, reads_more = product.room_for(load)
                lines, length = map(max, self.shapes[load.array], least)
                self.shapes[load.array] = [lines, padded_line(load.array, length)]
                self._cleared += [load.array] * (reads_more and load.array not in self._cleared)

    def _bytes(self, op: Allocation) -> int:
        return -(-math.prod(self.shapes[op.result]) * _itemsize(op.result) // VECTOR_BYTES) * VECTOR_BYTES

    def _keep_what_fits(self, ops: Collection[Allocation], gpu: Gpu) -> int:
        """Returns the bytes that are left."""
        asked = [op for op in ops if kd.SHARED in op.attributes]
        if (needed := sum(map(self._bytes, asked))) > gpu.shared_bytes:
            raise refusal(
                asked[-1],
                f"A block needs {needed} bytes of shared memory, and sm_{gpu.capability} has {gpu.shared_bytes}. "
                "Use smaller tiles, or `np.empty`, which takes other memory where it has to.",
            )
        room = gpu.shared_bytes * 3 // 4 - needed  # reductions need some too
        for op in sorted((op for op in ops if op not in asked), key=self._bytes):
            if self._bytes(op) <= room:
                room -= self._bytes(op)
            else:
                del self.shapes[op.result]
        return room

    def alternate(self, array: SSAValue, loop: Loop) -> bool:
        """Give the odd iterations of `loop` a place of their own for a fixed array, if there is room."""
        size = self._bytes(self._plan.body.arrays[array])
        if size > self._room or math.prod(self.shapes[array]) * _itemsize(array) % VECTOR_BYTES:
            return False
        self._room -= size
        self._alternating[array] = loop
        return True

    def elastic_fits(self, b: Builder) -> SSAValue:
        """A test for the host, of the arrays of run-time size that need not be shared."""
        total = b.constant(0)
        for op, length in self._lengths.items() if self._elastic else ():
            total = b.add(total, b.mul(length or 0, _itemsize(op.result)))
        return b.op("sle", total, min(max(self._room, 0), _MOST_ELASTIC_BYTES))

    def sliced(self, *, elastic_fits: bool) -> list[Allocation]:
        return self._sliced if elastic_fits else [*self._sliced, *self._elastic]

    def open(self, grid: Grid, sliced: Collection[Allocation]) -> Overrides:
        b, arrays = grid.b, self._plan.body.arrays
        shapes = {array: list(shape) for array, shape in self.shapes.items()}
        for array in self._alternating:
            shapes[array][0] *= 2
        homes = {array: _home(grid, arrays[array], shape) for array, shape in shapes.items()}
        for op, length in self._lengths.items():
            if op not in sliced:
                homes[op.result] = _home(grid, op, [length or 0])
        # Lines that no iteration fills go into sums that none uses. But nothing may be read before it is written.
        if cleared := [array for array in self._cleared if array in self.shapes]:
            for array in cleared:
                _clear(grid, homes[array], shapes[array])
            grid.barrier()

        def take(op: Allocation, copier: Copier) -> Values:
            home, shape = homes[op.result], copier.get_all(op.shape)
            start = [b.constant(0)] * array_type(home).rank
            if loop := self._alternating.get(op.result):
                shape = list(map(b.constant, self.shapes[op.result]))
                start[0] = b.mul(b.op("andi", copier.get(counter(loop)), 1), shape[0])
            elif self.is_fixed(op.result):
                return [home]
            strides = [b.product(shape[axis + 1 :]) for axis in range(len(shape))]
            return [b.strided(home, start, shape, strides, op.result.type)]

        return {arrays[array]: partial(take, arrays[array]) for array in homes}

    def is_fixed(self, array: SSAValue) -> bool:
        """Whether it is shared, with the strides of its entry in `shapes` whatever its own extents."""
        return array in self.shapes and is_only_accessed(array)


def _home(grid: Grid, op: Allocation, shape: Sequence[Operand]) -> SSAValue:
    home = grid.shared(array_type(op.result).dtype, shape)
    assert isinstance(home.owner, Operation)
    home.owner.location = op.location  # the simulator says where an array is made
    return home


def _itemsize(array: SSAValue) -> int:
    return int(array_type(array).dtype.itemsize)


def _clear(grid: Grid, array: SSAValue, shape: list[int]) -> None:
    b = grid.b

    def clear(at: SSAValue, _: Values) -> Values:
        indices = [b.op(part, at, shape[1]) for part in ("divui", "remui")]
        b.store(b.constant(0, array_type(array).scalar), array, indices)
        return ()

    b.loop(grid.thread, math.prod(shape), (), clear, step=grid.block_size)
