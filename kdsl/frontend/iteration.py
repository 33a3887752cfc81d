"""The builtins that need more of an iterable than a `for` gives: its first item apart, or its items by number."""

import functools
from collections.abc import Callable
from dataclasses import replace

from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import truth
from kdsl.frontend.merging import choose
from kdsl.frontend.operators import extreme, operate
from kdsl.frontend.streams import Stream, iterator, length_of, stream_of
from kdsl.frontend.values import Array, Intrinsic, Value, number_type
from kdsl.interface.program import ABSENT
from kdsl.language.errors import CompileError
from kdsl.library.builtins import fold


def _fold_from_first(t: Trace, function: Value, stream: Stream) -> Value:
    rest = replace(stream, lower=operate(t, "add", stream.lower, 1))
    return t.call(fold, function, rest, stream.item(stream.lower))


def _has_items(t: Trace, stream: Stream) -> Value:
    return truth(t, operate(t, "lt", stream.lower, stream.upper))


def reduce(t: Trace, function: Value, iterable: Value, initial: Value = ABSENT, /) -> Value:
    if initial is not ABSENT:
        return t.call(fold, function, iterable, initial)
    stream = stream_of(t, iterable)
    return choose(
        t,
        _has_items(t, stream),
        lambda: _fold_from_first(t, function, stream),
        lambda: t.fail(TypeError, "reduce() of empty iterable with no initial value"),
    )


def chooser(name: str) -> Callable[..., Value]:
    """The builtin `min` or `max`. Of equal items, the first is kept."""

    def by_keys(t: Trace, kept: tuple[Value, Value], other: tuple[Value, Value]) -> Value:
        return choose(
            t, truth(t, operate(t, "lt" if name == "min" else "gt", other[0], kept[0])), lambda: other, lambda: kept
        )

    def better(t: Trace, kept: Value, other: Value) -> Value:
        if number_type(kept) and number_type(other):
            return extreme(t, name, kept, other)
        return by_keys(t, (kept, kept), (other, other))[1]

    def best_of(t: Trace, stream: Stream, key: Value) -> Value:
        if key is None:
            return _fold_from_first(t, Intrinsic(better), stream)
        keyed = replace(stream, item=lambda k: (t.call(key, item := stream.item(k)), item))
        return _fold_from_first(t, Intrinsic(by_keys), keyed)[1]

    def best(t: Trace, first: Value, /, *more: Value, key: Value = None, default: Value = ABSENT) -> Value:
        if more and default is not ABSENT:
            raise CompileError(f"TypeError: `{name}` takes no default beside several arguments")
        if more and key is None:
            return functools.reduce(functools.partial(better, t), more, first)
        stream = stream_of(t, (first, *more) if more else first)
        return choose(
            t,
            _has_items(t, stream),
            lambda: best_of(t, stream, key),
            lambda: t.fail(ValueError, f"{name}() iterable argument is empty") if default is ABSENT else default,
        )

    return best


def product(t: Trace, *iterables: Value, repeat: int = 1) -> Stream:
    """`itertools.product`, as one loop whose counter is divided into digits."""
    if any(isinstance(x, Array) or (isinstance(x, Stream) and x.once is not None) for x in iterables):
        raise CompileError("`product` would have to copy an array or an iterator. Give it ranges or tuples.")
    streams = operate(t, "mul", [stream_of(t, iterable) for iterable in iterables], repeat)
    lengths = [length_of(t, stream) for stream in streams]
    radices = [extreme(t, "max", length, 1) for length in lengths]  # so that no division needs a check

    def item(n: Value) -> Value:
        items = []
        for stream, radix in zip(streams[::-1], radices[::-1], strict=True):
            items.append(stream.item(operate(t, "add", stream.lower, operate(t, "mod", n, radix))))
            n = operate(t, "floordiv", n, radix)
        return tuple(reversed(items))

    total = functools.reduce(functools.partial(operate, t, "mul"), lengths, 1)
    return replace(iterator(t, streams, total, item), parallel=False, placement=None)
