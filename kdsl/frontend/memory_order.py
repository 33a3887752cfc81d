"""NumPy lays some new arrays out like their inputs, where a kernel always takes C order. Only an address shows that.

So a kernel that takes such an address checks that the two agree, unless it also reads the array's `strides`.
"""

import itertools
from collections.abc import Sequence

from xdsl.dialects.builtin import i1
from xdsl.ir import OpResult, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.array import ViewOp
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.structure import sources, yielded
from kdsl.frontend.context import Trace
from kdsl.frontend.elements import extents_of, in_ir
from kdsl.frontend.values import Array, Value

_MESSAGE = (
    "NumPy would order the axes of this new array as those of its inputs, and a kernel does not. "
    "Since its address is taken, say which order is meant: np.ascontiguousarray or np.asfortranarray"
)


def ordered_like(t: Trace, new: Value, /, *inputs: Value) -> Value:
    if isinstance(new, Array) and new.ndim > 1:
        orders = t.orders
        orders.models[new.base] = [each for each in inputs if isinstance(each, Array) and each.ndim > 1]
        orders.numbers[new.base] = number = next(orders.counter)
        if number in orders.to_check:
            t.check(t.b.not_(_may_differ(t, new.base, {})), ValueError, _MESSAGE)
    return new


def orders_to_check(t: Trace) -> frozenset[int]:
    """For a second trace, since only the whole of the first shows which arrays reach the places that take addresses."""
    pending = [op.array for op in t.body.walk() if type(op) is kd.AddressOp] if t.orders.models else []
    reached: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) not in reached and value not in t.orders.asked:
            reached.add(value)
            pending += _same_memory(value)
    return frozenset(t.orders.numbers[value] for value in reached if t.orders.models.get(value))


def _same_memory(value: SSAValue) -> Sequence[SSAValue]:
    """Not through `kd.strided`: `reshape` and `ascontiguousarray` have looked at the strides."""
    if isinstance(value, OpResult) and isinstance(value.op, PrimitiveOp):
        return [yielded(value.op.body.block)[value.index]]
    return [value.owner.array] if isinstance(value.owner, ViewOp) else sources(value)


def _may_differ(t: Trace, base: SSAValue, known: dict[SSAValue, SSAValue]) -> SSAValue:
    """NumPy exchanges two axes if an input steps less far along the earlier one, and no input contradicts it."""
    if base not in known:
        b, models, no = t.b, t.orders.models.get(base, ()), t.b.constant(False, i1)
        exchanges, keeps = dict[tuple[int, int], SSAValue](), dict[tuple[int, int], SSAValue]()
        for model in models:
            axes = zip(extents_of(t, model), b.strides(in_ir(t, model)), strict=True)
            steps = [b.select(b.op("sgt", extent, 1), b.op("absi", stride), 0) for extent, stride in axes]
            for pair in itertools.combinations(range(-model.ndim, 0), 2):
                first, second = (steps[axis] for axis in pair)
                counts, less = b.op("sgt", b.op("minsi", first, second), 0), b.op("slt", first, second)
                exchanges[pair] = b.any([exchanges.get(pair, no), b.all([counts, less])])
                keeps[pair] = b.any([keeps.get(pair, no), b.all([counts, b.not_(less)])])
        own = (b.all([exchanges[pair], b.not_(keeps[pair])]) for pair in exchanges)
        known[base] = b.any([no, *own, *(_may_differ(t, model.base, known) for model in models)])
    return known[base]
