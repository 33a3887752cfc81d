"""Sums and arrays of items whose number is known only at run time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import Block

from kdsl.analysis.memory import roots_of, written_in
from kdsl.dialects.builder import Nesting
from kdsl.frontend.broadcasting import is_array_like
from kdsl.frontend.context import NeedsConstant, PathEnds, Trace
from kdsl.frontend.conversions import as_index
from kdsl.frontend.elements import shape_of
from kdsl.frontend.operators import operate
from kdsl.frontend.streams import Stream, length_of, make_ndindex, stream_of
from kdsl.frontend.values import INT, Array, Intrinsic, Scalar, Value, describe, number_type
from kdsl.language.arrays import at
from kdsl.library.arrays.creation import collected
from kdsl.library.builtins import add_up

type Collector = Callable[[Trace, Stream], Value]

_TAKE_ITERABLES = (sum, min, max)
_TAKE_ARRAYS = (
    *(np.array, np.asarray, np.stack, np.vstack, np.column_stack),
    *(np.sum, np.prod, np.mean, np.std, np.var, np.median, np.min, np.max, np.argmin, np.argmax, np.any, np.all),
)


def collector_for(function: Value) -> Collector | None:
    """What can stand in for a list of run-time length, as the first argument of that function."""
    if any(function is each for each in _TAKE_ITERABLES):
        return _as_iterable
    return as_array if any(function is each for each in _TAKE_ARRAYS) else None


def _as_iterable(t: Trace, stream: Stream) -> Stream:
    _item_of_list(t, stream)
    return replace(stream, parallel=False, placement=None)


def as_array(t: Trace, stream: Stream) -> Value:
    item = _item_of_list(t, stream)
    if not (is_array_like(item) or number_type(item)):
        raise NeedsConstant(f"A list of run-time length cannot hold {describe(item)}.")
    nth = Intrinsic(lambda t, n: stream.item(operate(t, "add", stream.lower, n)))
    return t.call(collected, length_of(t, stream), nth, not number_type(item) and getattr(item, "ndim", 1) > 0)


def _item_of_list(t: Trace, stream: Stream) -> Value:
    """Python makes all items before it reads any, so a write could change those that are views."""
    item, writes = _sample(t, stream)
    if writes:
        raise NeedsConstant("A list of run-time length cannot be compiled if it writes to arrays. Write a loop.")
    return item


def ndenumerate(t: Trace, arr: Value) -> Stream:
    array = t.call(np.asarray, arr)
    indices = stream_of(t, make_ndindex(t, shape_of(t, array)))
    return replace(indices, item=lambda k: (index := indices.item(k), t.call(at, array, *index)), once=t.path)


def sum_(t: Trace, items: Value, /, start: Value = 0) -> Value:
    """A loop cannot carry a total that starts as a number and becomes an array, so its first step comes before it."""
    if isinstance(items, Stream) or (isinstance(items, Array) and items.ndim > 1):
        items = stream = stream_of(t, items)
        if not stream.unrolled and isinstance(stream.upper, Scalar) and not isinstance(start, Array):
            if isinstance(_sample(t, stream)[0], Array):
                if_empty = "sum() of no arrays is a number, but a kernel needs an array here. Give it a `start` array"
                t.check(t.b.op("slt", as_index(t, stream.lower), stream.upper.value), ValueError, if_empty)
                start = operate(t, "add", start, stream.item(stream.lower))
                items = replace(stream, lower=operate(t, "add", stream.lower, 1))
    return t.call(add_up, items, start)


def _sample(t: Trace, stream: Stream) -> tuple[Value, bool]:
    """An item, of which only the type may be used, and whether making it writes to arrays from before."""
    positions, block = t.positions, Block(arg_types=[i64])
    with t.b.inside(block, Nesting.LOOP), t.on_new_path():
        try:
            item = stream.item(Scalar(block.args[0], INT))
        except PathEnds:
            item = 0
    made = {result for op in block.walk() for result in op.results}
    writes = any(not roots_of(array) <= made for op in block.ops for array in written_in(op))
    block.drop_all_references()
    t.move_to(positions)
    return item, writes
