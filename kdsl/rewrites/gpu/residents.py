"""Keeps a row in its team's registers, so that several loops over it read memory once and write it once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Allocation, accesses_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import Access, enclosing
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.bands import Band, Motion
from kdsl.rewrites.gpu.cooperation import Cooperation, Division
from kdsl.rewrites.gpu.grids import load_vector, store_vector
from kdsl.rewrites.gpu.indices import shifted_left, widened
from kdsl.rewrites.gpu.lockstep import Overrides
from kdsl.rewrites.gpu.sweeps import Sweep

_MOST_SLOTS = 8
_MOST_REGISTERS = 64
_MOST_OPS = 1500  # in all the copies of the loops' bodies


@dataclass(eq=False)
class _Row:
    array: SSAValue
    indices: Sequence[Polynomial]  # of its first element
    loop: Operation  # the first that touches it
    accesses: list[Access]

    @property
    def is_written(self) -> bool:
        return any(isinstance(access, kd.Write) for access in self.accesses)


class Residence:
    """Is made on the host. A thread holds `slots` vectors of each row."""

    def __init__(self, outer: Band, division: Division, sweeps: dict[Operation, Sweep]) -> None:
        self._outer, self._division, self.sweeps = outer, division, sweeps
        self.width = min(sweep.vectors.width for sweep in sweeps.values())
        self.rows = [row for row in self._find_rows() if self._can_stay(row)]
        words = sum(max(array_type(row.array).dtype.itemsize // 4, 1) for row in self.rows)
        size = sum(1 for loop in sweeps for _ in loop.walk())
        self.slots = _MOST_SLOTS
        while self.slots * self.width * words > _MOST_REGISTERS or self.slots * self.width * size > _MOST_OPS:
            self.slots //= 2
        self.unneeded = [op for op in division.arrays if self._is_only_in_registers(op)]

    @property
    def pays(self) -> bool:
        bands = self._division.bands.values()
        ranges = {(band.fastest.lb, band.fastest.ub) for band in bands}
        if len(ranges) > 1 or any(len(band.loops) > 1 for band in bands) or self.width == 1 or not self.slots:
            return False
        if not self._division.scope.varying.isdisjoint(*ranges):
            return False
        return any(
            self._division.is_repeated(row.loop) or not all(row.loop in enclosing(access) for access in row.accesses)
            for row in self.rows
        )

    def _find_rows(self) -> list[_Row]:
        rows: dict[Hashable, _Row] = {}
        for loop, sweep in self.sweeps.items():
            for access in sweep.vectors.accesses:
                indices = sweep.vectors.first_indices(access)
                row = rows.setdefault((access.array, *indices), _Row(access.array, indices, loop, []))
                row.accesses.append(access)
        return list(rows.values())

    def _can_stay(self, row: _Row) -> bool:
        scope, first = self._division.scope, row.accesses[0]
        blocks = {loop.body.block for loop in self._outer.loops}
        values = (row.array, *(atom for index in row.indices for atom in index))
        owners = (value.owner for value in values if value in scope.varying)
        if first.parent_op() is not row.loop or not all(each in blocks or each.parent in blocks for each in owners):
            return False
        if scope.is_constant(row.array):  # one that all teams share is in the cache
            return any(self._outer.motion(first, loop) is not Motion.STILL for loop in self._outer.loops)
        others = (access for access in self._outer.accesses if access not in row.accesses)
        return row.loop.parent in blocks and not scope.overlaps_any(row.array, (op.array for op in others))

    def _is_only_in_registers(self, op: Allocation) -> bool:
        held = {access for row in self.rows for access in row.accesses}
        return all(use.operation in held for use in op.result.uses)


class ResidentCooperation(Cooperation):
    def run(self, residence: Residence) -> None:
        b, self._residence = self.b, residence
        self.private = {access for row in residence.rows for access in row.accesses}
        self.overrides = {**self.overrides, **{op: lambda _, op=op: op.results for op in residence.unneeded}}
        length, self._registers = b.constant(residence.slots * residence.width), {}
        for row in residence.rows:
            type = ArrayType.of(array_type(row.array).dtype, 1, 0)
            self._registers[row] = b.create(kd.ScratchOp, [length], [type]).result
        in_memory = [row for row in residence.rows if row.array.owner not in residence.unneeded]
        for op in self.division.ops:
            first = {access for access in accesses_in(op) if isinstance(access, kd.LoadOp)}
            for row in (row for row in in_memory if row.accesses[0] in first):
                self._for_slots(row.loop, partial(self._fill, row, row.loop is not op))
            self.visit(op)
        for row in (row for row in in_memory if row.is_written):
            self._for_slots(row.loop, partial(self._drain, row))

    def _for_slots(
        self, loop: Operation, body: Callable[[int, SSAValue, Values], Values], totals: Values = ()
    ) -> Values:
        """`body` takes the place of the slot's first element among the registers, and in the row."""
        b, width = self.b, self._residence.width
        (count,) = self.division.bands[loop].counts(self)
        count, lane, bits = (b.op("trunci", each, to=i32) for each in (count, self.team.lane, self.team.bits))
        count = b.select(self.active, count, 0)

        def from_slot(slot: int, totals: Values) -> Values:
            """The branches nest, so that a short row leaves by one."""
            if slot == self._residence.slots:
                return totals
            place = b.mul(b.add(shifted_left(b, slot, bits), lane), width)
            return b.if_(
                b.op("slt", place, count),
                lambda: from_slot(slot + 1, body(slot * width, widened(b, place), totals)),
                lambda: totals,
            )

        return from_slot(0, totals)

    def _indices(self, row: _Row, place: SSAValue) -> Values:
        b, unit_axis = self.b, array_type(row.array).unit_axis
        indices = (evaluate(b, index, self.values) for index in row.indices)
        return [b.add(index, place) if axis == unit_axis else index for axis, index in enumerate(indices)]

    def _fill(self, row: _Row, may_be_skipped: bool, register: int, place: SSAValue, _: Values) -> Values:
        b, array, indices, width = self.b, self.get(row.array), self._indices(row, place), self._residence.width
        b.location = row.accesses[0].location

        def fill() -> Values:
            for at, value in enumerate(load_vector(b, array, indices, width)):
                b.store(value, self._registers[row], [register + at])
            return ()

        if not may_be_skipped:
            return fill()
        # Indices are in range only if the loop runs. The first of a vector is, if its last one is.
        lasts = zip(self._indices(row, b.add(place, width - 1)), b.shape(array), strict=True)
        return b.if_(b.all([b.op("ult", index, extent) for index, extent in lasts]), fill)

    def _drain(self, row: _Row, register: int, place: SSAValue, _: Values) -> Values:
        b = self.b
        b.location = row.accesses[-1].location
        values = [b.load(self._registers[row], [register + at]) for at in range(self._residence.width)]
        store_vector(b, values, self.get(row.array), self._indices(row, place))
        return ()

    def reduce(self, loop: kd.ParallelOp, combiners: Sequence[Combiner]) -> Values:
        b, width = self.b, self._residence.width

        def in_registers(register: int) -> Overrides:
            rows = self._residence.rows
            return {op: partial(self._access, op, row, register) for row in rows for op in row.accesses}

        def iterate(register: int, place: SSAValue, totals: Values) -> Values:
            places = [[b.add(place, at)] for at in range(width)]
            return self.sweeps[loop].iterate(
                self, places, width, combiners, totals, lambda at: in_registers(register + at)
            )

        return self.team.combine(combiners, self._for_slots(loop, iterate, [each.start(b) for each in combiners]))

    def _access(self, op: Access, row: _Row, register: int, copier: Copier) -> Values:
        if isinstance(op, kd.LoadOp):
            return [self.b.load(self._registers[row], [register])]
        self.b.store(copier.get(op.value), self._registers[row], [register])
        return ()
