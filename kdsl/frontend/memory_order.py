"""NumPy lays some new arrays out like their inputs, where a kernel always takes C order. Only an address shows that.

So a kernel that takes such an address checks that the two agree, unless it also reads the array's `strides`.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import OpResult, SSAValue

from kdsl.analysis.memory import base_of
from kdsl.dialects import kd
from kdsl.dialects.array import ViewOp
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.structure import sources, yielded
from kdsl.frontend.context import Trace
from kdsl.frontend.elements import extents_of, in_ir
from kdsl.frontend.values import Array, Value
from kdsl.library.arrays.registry import PUBLIC_NAMES, Function
from kdsl.library.replacements import ARRAY_FUNCTIONS

_MESSAGE = (
    "NumPy may order the axes of this new array otherwise than a kernel does. "
    "Since its address is taken, say which order is meant: np.ascontiguousarray or np.asfortranarray"
)
# Whatever the order of their inputs. Functions that take an `order` say for themselves what it means.
_IN_C_ORDER = frozenset(
    ARRAY_FUNCTIONS[each]
    for each in (np.matmul, np.dot, np.tensordot, np.outer, np.take, np.repeat, np.linalg.inv, np.linalg.solve)
)
# These transpose even what is in C order.
_TRANSPOSING = np.argwhere, np.delete, np.apply_along_axis, np.take_along_axis, np.einsum, np.cross, np.linspace
_IN_ANY_ORDER = frozenset(ARRAY_FUNCTIONS[each] for each in (*_TRANSPOSING, np.histogram2d, np.quantile, np.percentile))
_IN_A_STATED_ORDER = frozenset(ARRAY_FUNCTIONS[each] for each in (np.ascontiguousarray, np.asfortranarray))


def ordered_like(t: Trace, new: Value, /, *inputs: Value) -> Value:
    """As a ufunc's result is: the inputs decide together."""
    for array in _with_axes_to_order(new):
        _note(t, array, [list(_with_axes_to_order([each for each in inputs if isinstance(each, Array)]))])
    return new


def note_results(t: Trace, function: Function, arguments: Mapping[str, Value], result: Value) -> None:
    """NumPy promises no order for most functions' results, and any one input may decide it."""
    if function not in PUBLIC_NAMES or function in _IN_A_STATED_ORDER or "order" in arguments:
        return
    if function in _IN_ANY_ORDER:
        for array in _with_axes_to_order(result):
            t.orders.unknown.add(array.base)
            _note(t, array, [])
    elif inputs := list(_with_axes_to_order(list(arguments.values()))):
        for array in _with_axes_to_order(result):
            if all(base_of(array.base) is not base_of(each.base) for each in inputs):
                _note(t, array, [] if function in _IN_C_ORDER else [[each] for each in inputs])


def _with_axes_to_order(value: Value) -> Iterator[Array]:
    if type(value) in (tuple, list):
        for item in value:
            yield from _with_axes_to_order(item)
    elif isinstance(value, Array) and value.ndim > 1:
        yield value


def _note(t: Trace, new: Array, models: list[list[Array]]) -> None:
    """This replaces what the parts of a library function have noted."""
    orders = t.orders
    orders.models[new.base] = [group for group in models if group]
    orders.numbers[new.base] = number = next(orders.counter)
    if number in orders.to_check:
        t.check(t.b.not_(_may_differ(t, new.base, {})), ValueError, _MESSAGE)


def orders_to_check(t: Trace) -> frozenset[int]:
    """For a second trace, since only the whole of the first shows which arrays reach the places that take addresses."""
    pending = [op.array for op in t.body.walk() if type(op) is kd.AddressOp] if t.orders.models else []
    reached: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) not in reached and value not in t.orders.asked:
            reached.add(value)
            pending += _same_memory(value)
    orders = t.orders
    return frozenset(orders.numbers[value] for value in reached if orders.models.get(value) or value in orders.unknown)


def _same_memory(value: SSAValue) -> Sequence[SSAValue]:
    """Not through `kd.strided`: `reshape` and `ascontiguousarray` have looked at the strides."""
    if isinstance(value, OpResult) and isinstance(value.op, PrimitiveOp):
        return [yielded(value.op.body.block)[value.index]]
    return [value.owner.array] if isinstance(value.owner, ViewOp) else sources(value)


def _may_differ(t: Trace, base: SSAValue, known: dict[SSAValue, SSAValue]) -> SSAValue:
    if base not in known:
        known[base] = t.b.constant(base in t.orders.unknown, i1)  # meanwhile: a model may be a view of it
        groups = t.orders.models.get(base, ())
        own = [exchange for group in groups for exchange in _exchanges(t, group)]
        inherited = [_may_differ(t, model.base, known) for group in groups for model in group]
        known[base] = t.b.any([known[base], *own, *inherited])
    return known[base]


def _exchanges(t: Trace, models: Sequence[Array]) -> list[SSAValue]:
    """NumPy exchanges two axes if an input steps less far along the earlier one, and no input contradicts it."""
    b, no = t.b, t.b.constant(False, i1)
    exchanges, keeps = dict[tuple[int, int], SSAValue](), dict[tuple[int, int], SSAValue]()
    for model in models:
        axes = zip(extents_of(t, model), b.strides(in_ir(t, model)), strict=True)
        steps = [b.select(b.op("sgt", extent, 1), b.op("absi", stride), 0) for extent, stride in axes]
        for pair in itertools.combinations(range(-model.ndim, 0), 2):
            first, second = (steps[axis] for axis in pair)
            counts, less = b.op("sgt", b.op("minsi", first, second), 0), b.op("slt", first, second)
            exchanges[pair] = b.any([exchanges.get(pair, no), b.all([counts, less])])
            keeps[pair] = b.any([keeps.get(pair, no), b.all([counts, b.not_(less)])])
    return [b.all([exchanges[pair], b.not_(keeps[pair])]) for pair in exchanges]
