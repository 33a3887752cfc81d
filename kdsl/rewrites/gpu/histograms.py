"""Gives each block its own copy, in shared memory, of a small array that the iterations only update."""

import math
from collections.abc import Callable
from functools import partial

from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import Attribute, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import AnyLoop, enclosing
from kdsl.dialects.types import array_type, bit_width, dtype_of, is_float
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.grids import Grid
from kdsl.rewrites.gpu.lockstep import Overrides
from kdsl.rewrites.gpu.scopes import Scope

_MOST_BYTES = 32 << 10
_LEAST_UPDATES_EACH = 16  # for each element, to pay for the copies
_IDENTITIES = {"addi": 0, "ori": 0, "xori": 0, "maxui": 0, "andi": -1, "minui": -1, "muli": 1}
_FLOAT_IDENTITIES = {"addf": -0.0, "mulf": 1.0, "minnumf": math.nan, "maxnumf": math.nan}
_FLOAT_IDENTITIES |= {"min": math.inf, "minimumf": math.inf, "max": -math.inf, "maximumf": -math.inf}


def _identity(combiner: str, type: Attribute) -> int | float:
    half = 1 << (bit_width(type) - 1)
    return {**_IDENTITIES, **_FLOAT_IDENTITIES, "minsi": half - 1, "maxsi": -half}[combiner]


class Histogram:
    """Is made on the host, which also finds whether the copies are worth it."""

    def __init__(self, scope: Scope, band: Band, updates: list[kd.UpdateOp], iterations: SSAValue, room: int) -> None:
        b = self._b = scope.b
        self._updates, self._array, self._combiner = updates, updates[0].array, updates[0].combiner.data
        self._type, size = array_type(self._array).scalar, b.product(b.shape(self._array))
        tests = [b.op("sle", size, b.op("divui", iterations, _LEAST_UPDATES_EACH))]
        # Shared memory adds 32-bit integers in one instruction, and wider ones in a loop.
        if self._combiner == "addi" and self._type == i64 and (most := _most_added(scope, band, updates)) < 1 << 8:
            self._type = i32
            tests.append(b.op("slt", iterations, (1 << 31) // max(most, 1)))
        tests.append(b.op("sle", size, room // dtype_of(self._type).itemsize))
        self.is_private = b.all(tests)
        self._length = b.select(self.is_private, size, 0)

    def open(self, grid: Grid) -> Overrides:
        """A barrier must follow."""
        b, self._grid = self._b, grid
        self._copy = grid.shared(dtype_of(self._type), [self._length])
        self._for_each(lambda at: b.store(self._blank(), self._copy, [at]))
        return {op: partial(self._update, op) for op in self._updates}

    def _blank(self) -> SSAValue:
        return self._b.constant(_identity(self._combiner, self._type), self._type)

    def _for_each(self, body: Callable[[SSAValue], object]) -> None:
        def step(at: SSAValue, _: Values) -> Values:
            body(at)
            return ()

        self._b.loop(self._grid.thread, self._length, (), step, step=self._grid.block_size, name="bin")

    def _update(self, op: kd.UpdateOp, copier: Copier) -> Values:
        b, (value, array, *indices) = self._b, copier.get_all(op.operands)

        def privately() -> Values:
            at = b.constant(0)
            for extent, index in zip(b.shape(array), indices, strict=True):
                at = b.add(b.mul(at, extent), index)
            narrow = value if is_float(value.type) else b.op("trunci", value, to=self._type)
            return self._emit(narrow, self._copy, [at])

        return b.if_(self.is_private, privately, lambda: self._emit(value, array, indices))

    def _emit(self, value: SSAValue, array: SSAValue, indices: Values) -> Values:
        return self._b.create(kd.UpdateOp, [value, array, *indices], combiner=self._combiner).results

    def close(self) -> None:
        """After a barrier."""
        b, bits = self._b, IntegerType(bit_width(self._type))

        def merge(at: SSAValue) -> None:
            value, indices = b.load(self._copy, [at]), []
            for extent in b.shape(self._array)[:0:-1]:
                indices.append(b.op("remui", at, extent))
                at = b.op("divui", at, extent)
            indices = [at, *reversed(indices)][: array_type(self._array).rank]
            changed = b.op("ne", *(b.op("bitcast", each, to=bits) for each in (value, self._blank())))
            b.if_(
                changed,
                lambda: self._emit(b.op("extsi", value, to=array_type(self._array).scalar), self._array, indices),
            )

        self._for_each(merge)


def _most_added(scope: Scope, band: Band, updates: list[kd.UpdateOp]) -> int:
    """By one iteration of the band."""
    if any(
        isinstance(op, AnyLoop) and any(each.is_ancestor(op) for each in band.ops)
        for update in updates
        for op in enclosing(update)
    ):
        return 1 << 63
    return sum(max(map(abs, scope.prover.intervals.of(update.value))) for update in updates)


def histograms_of(scope: Scope, band: Band, iterations: SSAValue) -> list[Histogram]:
    groups = []
    for array in dict.fromkeys(op.array for op in band.accesses if isinstance(op, kd.UpdateOp)):
        related = [op for op in band.accesses if scope.overlaps_any(array, [op.array])]
        updates = [op for op in related if isinstance(op, kd.UpdateOp) and op.array is array]
        type = array_type(array)
        suits = array not in scope.varying and not type.is_complex and type.dtype.itemsize >= 4
        if suits and len(updates) == len(related) and len({op.combiner for op in updates}) == 1:
            groups.append(updates)
    return [Histogram(scope, band, updates, iterations, _MOST_BYTES // len(groups)) for updates in groups]
