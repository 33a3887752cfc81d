"""NumPy lays some new arrays out like their inputs, where a kernel always takes C order. Only an address shows that.

So a kernel that takes such an address checks that the two agree, unless it also reads the array's `strides`.
"""

import itertools

from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.structure import erase
from kdsl.frontend.context import Trace
from kdsl.frontend.elements import extents_of, in_ir
from kdsl.frontend.values import Array, Value

_MESSAGE = (
    "NumPy would order the axes of this new array as those of its inputs, and a kernel does not. "
    "Before taking its address, say which order is meant: np.ascontiguousarray or np.asfortranarray"
)


def ordered_like(t: Trace, new: Value, /, *inputs: Value) -> Value:
    if isinstance(new, Array) and new.ndim > 1:
        t.orders.models[new.base] = [each for each in inputs if isinstance(each, Array) and each.ndim > 1]
    return new


def require_numpys_order(t: Trace, array: Array) -> None:
    if t.orders.models.get(array.base):
        start = t.b.mark()
        t.check(t.b.not_(_may_differ(t, array.base, {})), ValueError, _MESSAGE)
        checks = [op for op in t.b.built_since(start) or () if isinstance(op, kd.CheckOp)]
        t.orders.checks.update(dict.fromkeys(checks, array.base))


def drop_needless_checks(t: Trace) -> None:
    for op in list(t.body.walk()) if t.orders.checks else ():
        if t.orders.checks.get(op) in t.orders.asked:
            erase(op)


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
