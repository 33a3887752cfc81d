"""What a `for` can run over: `range`, `parallel`, arrays, and `enumerate`, `zip` and `reversed` of them."""

import functools
import itertools
import operator
from collections.abc import Callable, ItemsView, Iterable, KeysView, Sequence, ValuesView
from dataclasses import dataclass, replace
from enum import EnumType

import numpy as np

from kdsl.frontend.computing import new_shape
from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import as_index, truth
from kdsl.frontend.elements import element_at, number_of, shape_of
from kdsl.frontend.evaluation import run_python, special_method
from kdsl.frontend.merging import choose
from kdsl.frontend.operators import extreme, operate
from kdsl.frontend.values import INT, Array, Flat, Scalar, Symbolic, Value, describe, is_known
from kdsl.language.errors import CompileError

MAX_UNROLLED = 20_000  # iterations that one trace runs at compile time
_MAX_STEPPED_BOUND = 1 << 62  # within this, the distance between a range's ends cannot overflow


@dataclass(eq=False)
class Stream(Symbolic):
    """`item(k)` for each `k` in `range(lower, upper)`."""

    lower: int | Scalar
    upper: int | Scalar
    item: Callable[[Value], Value]
    unrolled: bool = False  # `item` takes only known numbers
    parallel: bool = False
    is_range: bool = False
    once: object = None  # for an iterator: the path that made it, until it is used
    placement: str | None = None  # the loop's mark: `kd.RUNNING`, or for a parallel one `kd.BLOCKS` or `kd.THREADS`


@dataclass(frozen=True, eq=False)
class Grid(Symbolic):
    """`parallel` over a tuple, or `np.ndindex`."""

    axes: tuple[Stream, ...]
    parallel: bool = True


@dataclass(frozen=True, eq=False)
class Filtered(Symbolic):
    """A generator expression with an `if`."""

    tests: Stream  # whether each element is kept
    current: Callable[[], Value]  # the element that was tested last
    item: Callable[[Value], Value]


_USED_UP = object()


def is_range(value: Value) -> bool:
    """Whether it is a `range` with run-time bounds."""
    return isinstance(value, Stream) and value.is_range and value.once is None and not value.parallel


def make_range(t: Trace, *bounds: Value) -> range | Stream:
    if is_known(bounds):
        known: range = run_python(t, range, *bounds)
        return known
    if len(bounds) > 3:
        raise CompileError(f"`range` takes at most 3 arguments, not {len(bounds)}.")
    return _range_stream(t, *((0, *bounds) if len(bounds) == 1 else bounds))


def make_parallel(t: Trace, *bounds: Value, placement: str | None = None) -> Stream | Grid:
    promised = functools.partial(replace, parallel=True, placement=placement)
    if len(bounds) == 1 and isinstance(bounds[0], tuple):
        axes = (axis if isinstance(axis, range | Stream) else make_range(t, axis) for axis in bounds[0])
        return Grid(tuple(promised(stream_of(t, axis)) for axis in axes))
    return promised(stream_of(t, make_range(t, *bounds)))


def make_ndindex(t: Trace, *shape: Value) -> Grid:
    extents = new_shape(t, shape[0] if len(shape) == 1 else shape)
    return Grid(tuple(stream_of(t, make_range(t, number_of(extent))) for extent in extents), parallel=False)


def _as_int(t: Trace, value: Value) -> Value:
    return Scalar(as_index(t, value), INT) if isinstance(value, Symbolic) else run_python(t, operator.index, value)


def _range_stream(t: Trace, *bounds: Value) -> Stream:
    start, stop, step = (_as_int(t, bound) for bound in (*bounds, 1)[:3])
    if step == 1:
        return Stream(start, stop, lambda k: k, is_range=True)
    b = t.b
    t.check(b.op("ne", as_index(t, step), 0), ValueError, "range() arg 3 must not be zero")
    for end in (as_index(t, start), as_index(t, stop)):
        within = b.all([b.op("sgt", end, -_MAX_STEPPED_BOUND), b.op("slt", end, _MAX_STEPPED_BOUND)])
        t.check(within, OverflowError, "a range with a step must lie within 2**62 of zero, and {} does not", end)
    rising = truth(t, operate(t, "gt", step, 0))
    distance = choose(t, rising, lambda: operate(t, "sub", stop, start), lambda: operate(t, "sub", start, stop))
    last = b.op("floordivsi", b.sub(as_index(t, distance), 1), as_index(t, operate(t, "abs", step)))
    count = len(range(start, stop, step)) if is_known((start, stop, step)) else Scalar(b.add(last, 1), INT)
    return Stream(0, count, lambda k: operate(t, "add", start, operate(t, "mul", k, step)), is_range=True)


def stream_of(t: Trace, value: Value) -> Stream:
    if isinstance(value, Stream):
        if value.once is not None and value.once is not t.path:
            raise CompileError("An iterator can be used only once, and where it was made. Make a new one here.")
        stream, value.once = replace(value, once=None), value.once and _USED_UP
        return stream
    if isinstance(value, Filtered):
        return _kept_items(t, value)
    if method := special_method(t, value, "iter"):
        return stream_of(t, t.call(method, value))
    if isinstance(value, EnumType):
        return stream_of(t, tuple(value))
    if isinstance(value, range):
        return _range_stream(t, value.start, value.stop, value.step)
    if isinstance(value, Array) and value.ndim:
        return Stream(0, shape_of(t, value)[0], lambda k: element_at(t, value, (as_index(t, k),)))
    if isinstance(value, Flat):
        return Stream(0, t.call(np.size, value.array), lambda k: t.call(operator.getitem, value, k))
    if isinstance(value, Grid):
        if not value.parallel:
            return stream_of(t, t.call(itertools.product, *value.axes))
        raise CompileError("`parallel` over a tuple can only stand directly in a `for` statement.")
    if not isinstance(value, tuple | list | dict | str | bytes | frozenset | set | KeysView | ValuesView | ItemsView):
        raise CompileError(f"A kernel cannot iterate over {describe(value)}.")
    items = tuple(value)

    def item(k: int) -> Value:
        if len(value) != len(items):
            raise CompileError(f"This changes the length of {describe(value)} while it iterates over it.")
        return value[k] if isinstance(value, list) else items[k]

    return Stream(0, len(items), item, unrolled=True)


def _kept_items(t: Trace, generator: Filtered) -> Stream:
    tests = stream_of(t, generator.tests)
    outcomes = {k: tests.item(k) for k in unrolled_indices(t, tests)} if is_known((tests.lower, tests.upper)) else None
    if outcomes is None or not is_known(outcomes):
        raise NeedsConstant("A generator that filters at run time can go only to `for`, `sum`, `any` or `all`.")
    kept = [k for k, holds in outcomes.items() if holds]
    return Stream(0, len(kept), lambda n: generator.item(kept[n]), unrolled=True)


def unrolled_indices(t: Trace, stream: Stream) -> range:
    if isinstance(stream.lower, Scalar) or isinstance(stream.upper, Scalar):
        raise NeedsConstant("The length of this must be known at compile time. Use a `for` loop and an array.")
    count_unrolled(t, stream.upper - stream.lower)
    return range(stream.lower, stream.upper)


def count_unrolled(t: Trace, iterations: int) -> None:
    t.unrolled += max(iterations, 0)
    if t.unrolled > MAX_UNROLLED:
        raise CompileError(f"This kernel unrolls more than {MAX_UNROLLED:,} iterations. Put the values in an array.")


def items_of(t: Trace, value: Value) -> list[Value]:
    """Everything that `value` yields. How many must be known."""
    if type(value) in (tuple, list):
        return list(value)
    stream = stream_of(t, value)
    return [stream.item(k) for k in unrolled_indices(t, stream)]


def length_of(t: Trace, stream: Stream) -> Value:
    return operate(t, "sub", extreme(t, "max", stream.upper, stream.lower), stream.lower)


def iterator(t: Trace, parts: Sequence[Stream], length: Value, item: Callable[[Value], Value]) -> Stream:
    unrolled, parallel = any(part.unrolled for part in parts), all(part.parallel for part in parts)
    if unrolled and isinstance(length, Scalar):
        raise NeedsConstant("A tuple or list cannot be zipped with something whose length is known only at run time.")
    placement = parts[0].placement if parallel and parts else None
    return Stream(0, length, item, unrolled, parallel, once=t.path, placement=placement)


def _nth(t: Trace, stream: Stream, n: Value) -> Value:
    return stream.item(operate(t, "add", stream.lower, n))


def enumerated(t: Trace, iterable: Value, start: Value = 0) -> Stream:
    stream = stream_of(t, iterable)
    first = _as_int(t, start)
    return iterator(t, [stream], length_of(t, stream), lambda n: (operate(t, "add", n, first), _nth(t, stream, n)))


def zipped(t: Trace, *iterables: Value, strict: bool = False) -> Stream:
    streams = [stream_of(t, iterable) for iterable in iterables]
    lengths = [length_of(t, stream) for stream in streams] or [0]
    for length in lengths[1:] if strict else ():
        same = t.b.op("eq", as_index(t, length), as_index(t, lengths[0]))
        t.check(same, ValueError, "zip() arguments have different lengths")
    shortest = functools.reduce(functools.partial(extreme, t, "min"), lengths)
    return iterator(t, streams, shortest, lambda n: tuple(_nth(t, stream, n) for stream in streams))


def mapped(t: Trace, function: Value, *iterables: Iterable[Value]) -> Stream:
    rows = zipped(t, *iterables)
    return replace(rows, item=lambda n: t.call(function, *rows.item(n)))


def reversed_(t: Trace, sequence: Value, /) -> Stream:
    if isinstance(sequence, Stream) and sequence.once is not None:
        raise CompileError("An iterator is not reversible.")
    stream = stream_of(t, sequence)
    last = operate(t, "sub", stream.upper, 1)
    return iterator(t, [stream], length_of(t, stream), lambda n: stream.item(operate(t, "sub", last, n)))
