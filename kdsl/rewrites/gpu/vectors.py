"""Finds the accesses that neighbouring iterations can make as one, and the alignment that this needs."""

from collections.abc import Sequence

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import Allocation
from kdsl.analysis.polynomials import Polynomial
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.device import VECTOR_BYTES
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, Loop, counter
from kdsl.dialects.types import array_type
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.scopes import Scope


class Vectors:
    """Of a loop that is run `width` iterations at a time, from its start."""

    def __init__(self, scope: Scope, loop: Loop, lanes: Lanes, accesses: Sequence[Access], most: int) -> None:
        """`most` is the greatest width."""
        self._loop, self._lanes, self._prover, self._varying = loop, lanes, scope.prover, scope.varying
        starts = {access: start for access in accesses if (start := self._start(access)) is not None}
        sizes = [array_type(access.array).dtype.itemsize for access in starts]
        self.width = min(most, VECTOR_BYTES // max(sizes, default=VECTOR_BYTES))
        self._starts = {access: start for access, start in starts.items() if self._can_align(start)}
        # A thread's scalar loads of neighbours meet in the cache, but its stores would each fill part of a sector.
        if not self._starts or any(isinstance(each, kd.Write) and each not in self._starts for each in starts):
            self.width = 1

    @property
    def accesses(self) -> list[Access]:
        return list(self._starts) if self.width > 1 else []

    def first_indices(self, access: Access) -> list[Polynomial]:
        forms = [self._prover.form(index, modular=True) for index in access.indices]
        return [
            self._starts[access] if axis == array_type(access.array).unit_axis else form
            for axis, form in enumerate(forms)
        ]

    def _start(self, access: Access) -> Polynomial | None:
        """The first iteration's index on the unit axis, if each goes on to the next element."""
        type, lanes = array_type(access.array), self._lanes
        if not isinstance(access, kd.LoadOp | kd.StoreOp) or type.is_complex or type.unit_axis is None:
            return None
        steps = [lanes.stride(index) for index in access.indices]
        if steps != [int(axis == type.unit_axis) for axis in range(type.rank)] or not lanes.is_uniform(access.array):
            return None
        if self._whole(access.array) is None:
            return None
        form = self._prover.form(access.indices[type.unit_axis], modular=True)
        parts = form.split(counter(self._loop))
        if parts is None or parts[0].constant != 1:
            return None
        return parts[1] + self._prover.form(self._loop.lb, modular=True)

    def _whole(self, array: SSAValue) -> SSAValue | None:
        """The array of which this is a row: the host's, or one that the device makes, which starts aligned."""
        if isinstance(array.owner, Allocation) and array_type(array).rank == 1:
            return array
        while array in self._varying:
            if not isinstance(view := array.owner, kd.ViewOp) or array_type(view.array).unit_axis is None:
                return None
            array = view.array
        return array

    def _can_align(self, start: Polynomial) -> bool:
        return all(
            factor % self.width == 0 or any(atom not in self._varying for atom in monomial)
            for monomial, factor in start.terms.items()
        )

    def _start_aligned(self, b: Builder, array: SSAValue) -> SSAValue:
        address = b.arithmetic(kd.AddressOp, [array], i64)
        return b.op("eq", b.op("andi", address, self.width * array_type(array).dtype.itemsize - 1), 0)

    def are_aligned(self, b: Builder) -> SSAValue:
        """A test for the host."""
        offsets = b.constant(0)  # all must be multiples of the width
        addresses = []
        for array in dict.fromkeys(self._whole(access.array) for access in self._starts):
            if array is None or array in self._varying:
                continue
            addresses.append(self._start_aligned(b, array))
            for axis, stride in enumerate(b.strides(array)):
                if axis != array_type(array).unit_axis:
                    offsets = b.op("ori", offsets, b.select(b.op("eq", b.dim(array, axis), 1), 0, stride))
        for start in self._starts.values():
            for monomial, factor in start.terms.items():
                term = b.constant(factor)
                for atom in (atom for atom in monomial if atom not in self._varying):
                    term = b.mul(term, b.op("extsi", atom, to=i64))
                offsets = offsets if integer_of(term) == 0 else b.op("ori", offsets, term)
        return b.all([*addresses, b.op("eq", b.op("andi", offsets, self.width - 1), 0)])

    def are_one_run(self, b: Builder, band: Band, counts: Values) -> SSAValue | None:
        """A test for the host of whether each row follows the last in memory, so that a vector may cross its end."""
        counters: list[SSAValue] = [counter(loop) for loop in band.loops]
        tests = []
        if any(integer_of(loop.lb) != 0 for loop in band.loops):
            return None
        for user in dict.fromkeys(use.operation for each in counters for use in each.uses):
            if not isinstance(user, Access) or user not in self._starts or user.array in self._varying:
                return None
            if len(user.indices) != len(counters) or set(user.indices) != set(counters):
                return None
            if isinstance(user, kd.Write) and user.value in counters:
                return None
            tests.append(self._start_aligned(b, user.array))
            for index, stride in zip(user.indices, b.strides(user.array), strict=True):
                if following := counts[counters.index(index) + 1 :]:
                    tests.append(b.op("eq", stride, b.product(following)))
        return b.all(tests)
