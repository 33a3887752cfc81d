"""Sums and arrays of items whose number is known only at run time."""

from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import Block

from kdsl.analysis.memory import roots_of, written_in
from kdsl.dialects.builder import Nesting
from kdsl.frontend.context import NeedsConstant, PathEnds, Trace
from kdsl.frontend.conversions import as_index
from kdsl.frontend.operators import operate
from kdsl.frontend.streams import Stream, length_of, stream_of
from kdsl.frontend.values import INT, Array, Intrinsic, Scalar, Value, describe, number_type
from kdsl.library.arrays.creation import collected
from kdsl.library.builtins import add_up

_COLLECTORS = (
    *(sum, min, max, np.array, np.asarray, np.stack, np.vstack),
    *(np.sum, np.prod, np.mean, np.std, np.var, np.median, np.min, np.max, np.argmin, np.argmax, np.any, np.all),
)


def collects_items(function: Value) -> bool:
    """Whether it gives the same for a list as for the array of the list's items."""
    return any(function is each for each in _COLLECTORS)


def as_array(t: Trace, stream: Stream) -> Value:
    item, writes = _sample(t, stream)
    if writes or not (isinstance(item, Array) or number_type(item)):
        problem = "writes to arrays" if writes else f"holds {describe(item)}"
        raise NeedsConstant(f"A list of run-time length cannot be compiled if it {problem}. Write a loop.")
    nth = Intrinsic(lambda t, n: stream.item(operate(t, "add", stream.lower, n)))
    return t.call(collected, length_of(t, stream), nth, isinstance(item, Array) and item.ndim > 0)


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
