"""Arrays that device code makes: each thread or team gets a slice of one allocation that the host makes."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from kdsl.analysis.memory import Allocation, roots_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import VECTOR_BYTES
from kdsl.dialects.structure import AnyLoop, enclosing
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.gpu.lockstep import Overrides
from kdsl.rewrites.gpu.scopes import Scope


class Slices:
    """Is made on the host, for allocations that all have a bound."""

    def __init__(self, scope: Scope, ops: Sequence[Allocation]) -> None:
        b = self._b = scope.b
        self._lengths: dict[Allocation, SSAValue] = {}
        self._rivals = {op: list(still_in_use(op, scope.varying)) for op in ops}
        self._pools: dict[Allocation, SSAValue] = {}
        self.bytes_each = b.constant(0)
        for op in ops:
            size, itemsize = scope.most_elements(op), array_type(op.result).dtype.itemsize
            assert size is not None
            unit = max(VECTOR_BYTES // itemsize, 1)
            self._lengths[op] = b.op("andi", b.add(size, unit - 1), -unit)
            self.bytes_each = b.add(self.bytes_each, b.mul(self._lengths[op], itemsize * (len(self._rivals[op]) + 1)))

    def allocate(self, owners: SSAValue) -> None:
        b = self._b
        for op, length in self._lengths.items():
            type = ArrayType.of(array_type(op.result).dtype, 3, 2)
            self._pools[op] = b.create(
                kd.AllocOp, [owners, b.constant(len(self._rivals[op]) + 1), length], [type]
            ).result

    def overrides(self, owner: SSAValue) -> Overrides:
        return {op: partial(self._take, op, owner) for op in self._pools}

    def _take(self, op: Allocation, owner: SSAValue, copier: Copier) -> Values:
        """The first of the owner's slices that holds none of the arrays from earlier iterations."""
        b, pool, shape = self._b, self._pools[op], copier.get_all(op.shape)
        size, choice = b.mul(self._lengths[op], array_type(pool).dtype.itemsize), b.constant(len(self._rivals[op]))
        for candidate in reversed(range(len(self._rivals[op]))):
            before = b.add(b.mul(owner, len(self._rivals[op]) + 1), candidate)
            start = b.add(_address(b, pool), b.mul(before, size))
            offsets = (b.sub(_address(b, copier.get(rival)), start) for rival in self._rivals[op])
            choice = b.select(b.all([b.op("uge", offset, size) for offset in offsets]), candidate, choice)
        strides = [b.product(shape[axis + 1 :]) for axis in range(len(shape))]
        return [b.strided(pool, [owner, choice, b.constant(0)], shape, strides, op.result.type)]


def _address(b: Builder, array: SSAValue) -> SSAValue:
    return b.arithmetic(kd.AddressOp, [array], i64)


def still_in_use(op: Allocation, varying: Collection[SSAValue]) -> Iterator[SSAValue]:
    """The variables in which the loops around `op` may carry what it made before."""
    for inner in (op, *enclosing(op)):
        if isinstance(inner.parent_op(), AnyLoop) and inner.parent is not None:
            arrays = (value for value in inner.parent.args if isinstance(value.type, ArrayType) and value in varying)
            yield from (array for array in arrays if op.result in roots_of(array))
