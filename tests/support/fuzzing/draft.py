"""What is known while a kernel is written: its parameters, and what each place in it may read and write."""

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fuzzing.scalars import DTYPE_WEIGHTS, Expression

SIZES = ("n", "m", "p")


class Array(NamedTuple):
    name: str
    dtype: type
    extents: tuple[str, ...]  # expressions over `SIZES`
    points_into: str | None = None  # an array of indices, which is never written, stays below this extent
    holds: str = "values"  # or "indices", "bounds" (not negative) or "permutation"


class Counter(NamedTuple):
    """A loop variable: `low <= name < extent - high`."""

    name: str
    extent: str
    parallel: bool = False
    low: int = 0
    high: int = 0


class Index(NamedTuple):
    text: str
    extent: str
    separates: frozenset[str] = frozenset()  # parallel counters, no two values of which give the same element


class Local(NamedTuple):
    value: Expression
    depth: int  # the parallel loops around its definition; it may be assigned only at that depth


class Accumulator(NamedTuple):
    value: Expression
    step: str  # a template over the accumulator and the operand
    starts_in_python: bool  # as a Python number, which takes the type of whatever is added first


@dataclass
class Region:
    """The use of arrays in an outermost parallel loop. Each has one role there, which keeps the promise."""

    read: set[Array] = field(default_factory=set)
    owned: dict[Array, list[Index]] = field(default_factory=dict)
    updated: dict[Array, str] = field(default_factory=dict)

    def is_written(self, array):
        return array in self.owned or array in self.updated


@dataclass(frozen=True)
class Scope:
    counters: tuple[Counter, ...] = ()
    locals: list[Local] = field(default_factory=list)
    accumulators: tuple[Accumulator, ...] = ()  # which cannot be read until their loop has ended
    region: Region | None = None
    jumps: tuple[str, ...] = ()
    helper_result: type | None = None  # a helper sees nothing but its own parameters

    @property
    def parallel_counters(self):
        return frozenset(counter.name for counter in self.counters if counter.parallel)

    def inner(self, **changes):
        """A scope whose definitions do not outlive it."""
        return replace(self, **{"locals": list(self.locals), **changes})

    def in_loop(self, *counters):
        parallel = any(counter.parallel for counter in counters)
        return self.inner(
            counters=(*self.counters, *counters),
            region=self.region or (Region() if parallel else None),
            jumps=("continue",) if parallel else ("continue", "break"),
        )

    def define(self, value):
        self.locals.append(Local(value, len(self.parallel_counters)))

    def assignable(self):
        return [local.value for local in self.locals if local.depth == len(self.parallel_counters)]


class Draft:
    whole_arrays = False
    processor = None  # the architecture and the caches to plan for, if not this machine's
    size_ranges = None  # the least and the greatest usual value of each size, if the kernel needs certain ones

    def __init__(self, choices):
        self.choices = choices
        self.rounds = choices.chance(30)
        """Whether floats may be inexact, so that only `strict=True` gives CPython's bits."""
        self.dtypes = [choices.weighted(DTYPE_WEIGHTS) for _ in range(choices.weighted({1: 5, 2: 4, 3: 1}))]
        self.statements_left = choices.weighted({2: 30, 3: 30, 4: 20, 6: 15, 9: 5})
        self.arrays: list[Array] = []
        self.written: set[Array] = set()
        self.scalars: list[Expression] = []
        self.helpers: list[str] = []
        self.nests: set[tuple[str, ...]] = set()  # the extents of loops within each other
        self.constant_sizes: dict[str, int] = {}  # which the kernel assigns itself
        self._numbers = itertools.count()

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def dtype(self):
        return self.choices.pick(self.dtypes)

    def new_array(self, extents, dtype=None, **role):
        self.arrays.append(Array(self.name("a"), dtype or self.dtype(), tuple(extents), **role))
        return self.arrays[-1]

    def array(self, extents, reuse_percent, is_allowed):
        """An array of values with these extents."""
        known = [each for each in self.arrays if each.extents == tuple(extents) and each.holds == "values"]
        allowed = list(filter(is_allowed, known))
        return self.choices.pick(allowed) if allowed and self.choices.chance(reuse_percent) else self.new_array(extents)

    def scalar(self, type_):
        """A parameter."""
        known = next((each for each in self.scalars if each.type is type_), None)
        if known is None:
            self.scalars.append(known := Expression(self.name("c"), type_))
        return known

    def enter(self, scope, *counters):
        inner = scope.in_loop(*counters)
        self.nests.add(tuple(counter.extent for counter in inner.counters))
        return inner
