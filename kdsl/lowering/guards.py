"""The tests, made once per call, under which a version of a kernel may run."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.types import array_type
from kdsl.interface.program import Layout
from kdsl.interface.signature import MAX_EXTENT
from kdsl.rewrites.checks import WIDE, evaluate


class _Memory:
    """Where an array lies."""

    def __init__(self, b: Builder, array: SSAValue, unit_axis: int | None) -> None:
        self.shape, self.strides = b.shape(array), b.strides(array)
        self.address = b.arithmetic(kd.AddressOp, [array], i64)
        self.is_filled = b.all([b.op("sgt", extent, 0) for extent in self.shape])
        self.steps = [b.constant(1) if axis == unit_axis else stride for axis, stride in enumerate(self.strides)]
        self.reaches = [b.mul(b.sub(extent, 1), step) for extent, step in zip(self.shape, self.steps, strict=True)]
        size, below, above = array_type(array).dtype.itemsize, b.constant(0), b.constant(1)
        for axis, reach in enumerate(self.reaches):
            below = below if axis == unit_axis else b.add(below, b.op("minsi", reach, 0))
            above = b.add(above, reach if axis == unit_axis else b.op("maxsi", reach, 0))
        self.start, self.end = (b.add(self.address, b.mul(offset, size)) for offset in (below, above))


def lies_outside(b: Builder, array: SSAValue, other: SSAValue) -> SSAValue:
    """Whether the first element of `array` is not within the memory that `other` spans."""
    address, memory = b.arithmetic(kd.AddressOp, [array], i64), _Memory(b, other, None)
    return b.any([b.op("ult", address, memory.start), b.op("uge", address, memory.end), b.not_(memory.is_filled)])


def layouts_hold(
    b: Builder, arguments: Sequence[SSAValue], layouts: Mapping[int, Layout], written: Collection[int]
) -> list[SSAValue]:
    """The arrays are laid out as claimed, and no element that is written can be reached in two ways."""
    memory = {at: _Memory(b, arguments[at], layout.unit_axis) for at, layout in layouts.items()}
    tests = []
    for at, layout in layouts.items():
        own, holds = memory[at], []
        tests += [b.op("eq", own.shape[axis], extent) for axis, extent in layout.extents]
        tests += [b.op("eq", own.strides[-2], layout.pitch)] if layout.pitch else []
        if layout.same_as is not None:
            twin = memory[layout.same_as]
            pairs = zip(
                (own.address, *own.shape, *own.strides), (twin.address, *twin.shape, *twin.strides), strict=True
            )
            tests += [b.op("eq", *pair) for pair in pairs]
            continue
        if (axis := layout.unit_axis) is not None:
            holds.append(b.any([b.op("eq", own.strides[axis], 1), b.op("eq", own.shape[axis], 1)]))
        if at in written:
            holds += _no_self_overlap(b, own)
        tests.append(b.any([b.all(holds), b.not_(own.is_filled)]))
    distinct = [at for at, layout in layouts.items() if layout.same_as is None]
    for first, second in itertools.combinations(distinct, 2):
        if first in written or second in written:
            x, y = memory[first], memory[second]
            empty = b.not_(b.all([x.is_filled, y.is_filled]))
            tests.append(b.any([b.op("ule", x.end, y.start), b.op("ule", y.end, x.start), empty]))
    return tests


def _no_self_overlap(b: Builder, memory: _Memory) -> list[SSAValue]:
    """Each axis steps over all that the axes with no longer strides can reach."""
    steps, reaches = ([b.op("absi", value) for value in values] for values in (memory.steps, memory.reaches))
    tests = []
    for axis, step in enumerate(steps):
        covered = b.constant(0)
        for other in range(len(steps)):
            if other != axis:
                covered = b.add(covered, b.select(b.op("sle", steps[other], step), reaches[other], 0))
        tests.append(b.any([b.op("sgt", step, covered), b.op("eq", memory.shape[axis], 1)]))
    return tests


def assumptions_hold(
    copier: Copier, prover: Prover, moderate: Sequence[SSAValue], conditions: Sequence[SSAValue]
) -> list[SSAValue]:
    """What a version's proofs took for granted. `copier` maps that version's arguments to the caller's values."""
    b = copier.b

    def recomputed(value: SSAValue) -> SSAValue:
        return copier.recompute(value, lambda _: True)

    def holds(claim: Polynomial) -> SSAValue:
        atoms = {atom: recomputed(atom) for atom in claim}
        return b.op("sge", evaluate(b, claim, atoms, i64 if prover.fits(claim, 64) else WIDE), 0)

    tests = [b.op("ule", b.add(recomputed(value), MAX_EXTENT), 2 * MAX_EXTENT) for value in moderate]
    return [*tests, *map(holds, prover.assumed), *map(recomputed, conditions)]
