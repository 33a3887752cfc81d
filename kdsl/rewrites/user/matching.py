"""Finds the ways in which an example fits a call, given where each of its operands came from."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kdsl.frontend.values import Array, Scalar, Symbolic, Value, is_known, number_type, numpy_type, promoted
from kdsl.interface.dtypes import kind_of
from kdsl.interface.signature import ScalarSpec
from kdsl.rewrites.user.calls import Call
from kdsl.rewrites.user.examples import Variable, items_of

Source = Callable[[Value], Call | None]
"""The call that gave a value, if one is known."""


class Match(NamedTuple):
    bound: Mapping[int, Value]
    inner: tuple[Call, ...]  # the calls that it looked through

    @property
    def values(self) -> list[Value]:
        return [self.bound[position] for position in sorted(self.bound)]


def matches(pattern: Call, call: Call, source: Source) -> Iterator[Match]:
    return _Matcher(source).calls(pattern, call, Match({}, ()))


class _Matcher:
    def __init__(self, source: Source) -> None:
        self._source = source

    def calls(self, pattern: Call, call: Call, so_far: Match) -> Iterator[Match]:
        for spelling in call.spellings():
            if spelling.function == pattern.function and _computes_alike(pattern, spelling):
                yield from self._all(pattern.operands, spelling.operands, so_far)

    def _all(self, patterns: Sequence[Value], values: Sequence[Value], so_far: Match) -> Iterator[Match]:
        if len(patterns) != len(values):
            return
        if not patterns:
            yield so_far
            return
        for match in self._one(patterns[0], values[0], so_far):
            yield from self._all(patterns[1:], values[1:], match)

    def _one(self, pattern: Value, value: Value, so_far: Match) -> Iterator[Match]:
        if isinstance(pattern, Variable):
            if pattern.position in so_far.bound:
                yield from self._one(so_far.bound[pattern.position], value, so_far)
            else:
                yield Match({**so_far.bound, pattern.position: value}, so_far.inner)
        elif _is_same(pattern, value):
            yield so_far
        elif isinstance(pattern, Call):
            if call := self._source(value):
                yield from self.calls(pattern, call, Match(so_far.bound, (*so_far.inner, call)))
        elif isinstance(pattern, Scalar | Array):  # a parameter's second use, as in `x[i] * x[i]`
            if first := self._source(pattern):
                yield from self._one(first, value, Match(so_far.bound, (*so_far.inner, first)))
        elif (items := items_of(pattern)) is not None and isinstance(value, slice) == isinstance(pattern, slice):
            if (others := items_of(value)) is not None:
                yield from self._all(items, others, so_far)


def _is_same(x: Value, y: Value) -> bool:
    if x is y:
        return True
    if isinstance(x, Scalar) and isinstance(y, Scalar):
        return x.parts == y.parts and x.type == y.type
    if isinstance(x, Symbolic) or items_of(x) is not None or not is_known(y):
        return False
    if number_type(x) and number_type(y):
        a, b = complex(x), complex(y)
        same_sign = math.copysign(1, a.real) == math.copysign(1, b.real)
        return (bool(x == y) and same_sign) or (math.isnan(a.real) and math.isnan(b.real))
    kinds = (str, type, np.dtype)
    return isinstance(x, kinds) and isinstance(y, kinds) and bool(x == y)


def _computes_alike(pattern: Call, call: Call) -> bool:
    """`x * 2` fits `y * 2.0` where `y` is a float. On integers the first wraps, and so may what a rule makes of it."""
    if not isinstance(call.function, str) or len(pattern.operands) != len(call.operands):
        return True
    types = [numpy_type(value.dtype) if isinstance(value, Array) else number_type(value) for value in call.operands]
    stated = [number_type(example) or type for example, type in zip(pattern.operands, types, strict=True)]
    return _domain(pattern, list(filter(None, stated))) == _domain(call, list(filter(None, types)))


def _domain(call: Call, types: Sequence[ScalarSpec]) -> str:
    """The numbers in which it computes. Floats of any width are alike, since a replacement is widened to fit."""
    kinds = {kind_of(type.dtype) for type in types}
    if "c" in kinds:
        return "complex"
    if "f" in kinds or call.is_in_floats or call.function == "divide" or not types:
        return "float"
    return functools.reduce(promoted, types).dtype.name
