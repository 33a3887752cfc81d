"""Runs neighbouring iterations of a loop side by side, so that their loads and stores become vectors."""

from collections.abc import Collection, Iterable, Mapping

from xdsl.dialects.builtin import i1, i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import is_contiguous
from kdsl.analysis.lanes import Lanes
from kdsl.analysis.slices import Slices, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import definition, integer_of
from kdsl.dialects.structure import Loop, counter
from kdsl.dialects.types import array_type
from kdsl.rewrites.gpu.contraction.tiles import vector_length
from kdsl.rewrites.gpu.grids import load_vector, store_vector


def vector_guards(
    b: Builder, slices: Slices, ops: Iterable[Operation], loop: Loop, count: int
) -> dict[Operation, SSAValue]:
    """The accesses that can be vectors over `count` iterations of `loop`, each with the host's test of alignment."""
    lanes, never = Lanes(loop), b.constant(False, i1)

    def is_multiple(value: SSAValue, size: int) -> SSAValue:
        if not slices.is_inside(value):
            return b.op("eq", b.op("andi", value, size - 1), 0)
        if value is counter(loop):
            return is_multiple(loop.lb, size)
        opcode, operands = definition(value)
        if opcode not in ("addi", "subi", "muli"):
            return never
        return (b.any if opcode == "muli" else b.all)([is_multiple(operand, size) for operand in operands])

    def lines_align(array: SSAValue, size: int) -> SSAValue:
        type, owner = array_type(array), array.owner
        if slices.is_inside(array):
            keeps_lines = isinstance(owner, kd.ViewOp) and array_type(owner.array).unit_axis is not None
            return lines_align(owner.operands[0], size) if keeps_lines and isinstance(owner, Operation) else never
        strides = [stride for axis, stride in enumerate(b.strides(array)) if axis != type.unit_axis]
        address = b.arithmetic(kd.AddressOp, [array], i64)
        return b.all([is_multiple(address, size * type.dtype.itemsize), *(is_multiple(s, size) for s in strides)])

    guards: dict[Operation, SSAValue] = {}
    for op in ops:
        if count == 1 or not isinstance(op, kd.LoadOp | kd.StoreOp) or array_type(op.array).is_complex:
            continue
        unit_axis, size = array_type(op.array).unit_axis, vector_length(op.array, count)
        if unit_axis is None or not is_contiguous(op, lanes) or lanes.stride(op.indices[unit_axis]) != 1:
            continue
        if lanes.is_uniform(op.array) and not loads_in(slices.needed_for([op.array, *op.indices])):
            guard = b.all([lines_align(op.array, size), is_multiple(op.indices[unit_axis], size)])
            if integer_of(guard) != 0:
                guards[op] = guard
    return guards


class Neighbours:
    def __init__(
        self, b: Builder, values: Mapping[SSAValue, SSAValue], loop: Loop, count: int, vectors: Collection[Operation]
    ) -> None:
        """`values` has the first iteration's counter. `vectors` are accesses whose guards hold."""
        self._b, self._vectors = b, vectors
        self.copiers = [Copier(b, {**values, counter(loop): b.add(values[counter(loop)], at)}) for at in range(count)]

    def get(self, value: SSAValue) -> list[SSAValue]:
        return [copier.get(value) for copier in self.copiers]

    def bind(self, value: SSAValue, copies: Iterable[SSAValue]) -> None:
        for copier, copy in zip(self.copiers, copies, strict=True):
            copier.bind([value], [copy])

    def run(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            self._b.location = op.location
            if isinstance(op, kd.LoadOp | kd.StoreOp) and op in self._vectors:
                self._as_vectors(op)
            elif isinstance(op, kd.LoadOp) and all(len(set(self.get(value))) == 1 for value in op.operands):
                self.bind(op.result, list(self.copiers[0].copy(op)) * len(self.copiers))
            else:
                for copier in self.copiers:
                    copier.visit(op)

    def _as_vectors(self, op: kd.LoadOp | kd.StoreOp) -> None:
        size, loaded = vector_length(op.array, len(self.copiers)), []
        for at in range(0, len(self.copiers), size):
            array, indices = self.copiers[at].get(op.array), self.copiers[at].get_all(op.indices)
            if isinstance(op, kd.LoadOp):
                loaded += load_vector(self._b, array, indices, size)
            else:
                store_vector(self._b, self.get(op.value)[at : at + size], array, indices)
        if isinstance(op, kd.LoadOp):
            self.bind(op.result, loaded)
