"""What is known while an array program is written: its values, and what each place in it may use."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fuzzing.arrays import extents
from fuzzing.arrays.extents import AREA, ONE, THREE, Extent, M, N, P, roots_of
from fuzzing.draft import SIZES, Draft
from fuzzing.scalars import Expression

_DTYPE_WEIGHTS = {np.float64: 12, np.float32: 10, np.int64: 4, np.int32: 5, np.uint8: 2, np.int16: 1, np.float16: 1}
_DTYPE_WEIGHTS |= {np.complex128: 1, np.complex64: 2}
_USUAL_WORK, _MOST_WORK, _MOST_STEPS = 60_000, 12_000_000, 4_000


class Value(NamedTuple):
    """A number if it has no axes."""

    text: str
    dtype: type
    shape: tuple[Extent, ...]
    owners: frozenset[str] = frozenset()  # the parameters and variables whose memory it may share
    writable: bool = True
    same_strides: bool = False  # as in NumPy, whose new arrays need not be in C order
    may_be_copy: bool = False  # in only one of the two: a reshape of other strides

    def __str__(self):
        return self.text


@dataclass(frozen=True)
class Scope:
    variables: list[Value] = field(default_factory=list)
    rebindable: list[Value] = field(default_factory=list)
    helpers: list[tuple[Value, list[Value]]] = field(default_factory=list)  # each one's result and parameters
    counters: tuple[tuple[str, Extent], ...] = ()  # with the extents that they stay below
    repeats: tuple[Extent, ...] = ()  # bounds on the iterations of the loops around
    accumulators: tuple[Value, ...] = ()
    hidden: frozenset[str] = frozenset()  # owners that a parallel loop writes
    parallel: bool = False
    in_block: bool = False  # where a `threads` loop may stand
    jumps: tuple[str, ...] = ("return",)

    def inner(self, **changes):
        """A scope whose definitions do not outlive it."""
        lists = {name: list(getattr(self, name)) for name in ("variables", "rebindable", "helpers")}
        return replace(self, **lists | changes)

    def in_loop(self, extent, counter=None):
        counters = (*self.counters, (counter, extent)) if counter else self.counters
        return self.inner(counters=counters, repeats=(*self.repeats, extent), jumps=(*self.jumps, "continue", "break"))

    def in_loops(self, shape, counters):
        for extent, counter in zip(shape, counters, strict=True):
            self = self.in_loop(extent, counter)
        return self

    def in_parallel(self, written=frozenset()):
        """What comes from outside can only be read, and not at all if the iterations write it."""
        variables = [each._replace(writable=False) for each in self.variables if not each.owners & written]
        changes = {"rebindable": [], "helpers": [], "accumulators": (), "jumps": (), "in_block": False}
        return self.inner(variables=variables, hidden=self.hidden | written, parallel=True, **changes)


class ArrayDraft(Draft):
    whole_arrays = True

    def __init__(self, choices):
        super().__init__(choices)
        self.rounds = choices.chance(10)  # they never do here, but `strict=True` is scheduled otherwise
        self.dtypes = [choices.weighted(_DTYPE_WEIGHTS) for _ in range(choices.weighted({1: 7, 2: 3}))]
        self.plain = choices.chance(50)
        """Whether it has several short statements over few arrays of much the same shape, which can fuse."""
        self.statements_left += self.plain
        self._roots = {N: 8, M: 6 * choices.chance(80), P: 4 * choices.chance(40)}
        self._roots |= dict.fromkeys((THREE, ONE, AREA), not self.plain)
        cuts = [*extents.CONSTANT_CUTS.items()]
        self._cuts = [cuts[0], choices.pick(cuts)] if self.plain else cuts
        self._favours: dict[object, int] = {}
        self._work: set[tuple[Extent, ...]] = set()  # the extents of what NumPy iterates over

    def form(self, usual, others):
        """One of the weighted keys. Each program leaves out some of the others, and so has more of the rest."""
        for form in others:
            if form not in self._favours:
                self._favours[form] = self.choices.weighted({0: 6 if self.plain else 2, 1: 2, 2: 1})
        return self.choices.weighted(usual | {form: weight * self._favours[form] for form, weight in others.items()})

    def parameter(self, shape, dtype, **role):
        return _value_of(self.new_array([extent.text for extent in shape], dtype, **role))

    def visible(self, scope):
        """From the oldest to the newest."""
        given = [_value_of(each) for each in self.arrays if each.holds == "values" and each.name not in scope.hidden]
        return [*(each._replace(writable=not scope.parallel) for each in given), *scope.variables]

    def note_write(self, target):
        self.written.update(array for array in self.arrays if array.name in target.owners)

    def note_work(self, scope, shape):
        self.nests.add(roots_of(scope.repeats))
        self._work.add(roots_of((*scope.repeats, *shape)))

    def integer(self):
        """A parameter that may be negative, or beyond any extent."""
        if not self.scalars or (len(self.scalars) == 1 and self.choices.chance(30)):
            self.scalars.append(Expression(self.name("c"), int))
        return self.choices.pick(self.scalars).text

    def recent(self, options):
        return options[-1 - min(self.choices.below(len(options)), self.choices.below(len(options)))]

    def extent(self, scope):
        known = [extent for each in self.visible(scope) for extent in each.shape]
        return self.recent(known) if known and self.choices.chance(50) else self.choices.weighted(self._roots)

    def shape(self, scope):
        """Mostly that of an array at hand, or of a part of one."""
        choose = self.choices
        known = [each.shape for each in self.visible(scope) if each.shape]
        if known and choose.chance(95 if self.plain else 80):
            shape = list(self.recent(known))
            if len(shape) > 1 and choose.chance(65 if scope.counters else 15):
                del shape[choose.below(len(shape))]
        else:
            shape = [self.extent(scope) for _ in range(choose.weighted({1: 3 if self.plain else 7, 2: 11, 3: 2}))]
        return self.part(scope, shape) if choose.chance(15 if self.plain else 35) else tuple(shape)

    def part(self, scope, shape):
        return tuple(self.shorter(scope, extent) if self.choices.chance(70) else extent for extent in shape)

    def shorter(self, scope, extent):
        choose = self.choices
        if extent is ONE or len(extent.lineage) > 2:
            return extent
        if (counters := [name for name, bound in scope.counters if extent in bound.lineage]) and choose.chance(70):
            return extents.cut(extent, *choose.pick([*extents.COUNTER_CUTS.items()]), i=choose.pick(counters))
        if choose.chance(8 if self.plain else 25):
            return extents.cut(extent, *choose.pick([*extents.RUN_TIME_CUTS.items()]), c=self.integer())
        return extents.cut(extent, *choose.pick(self._cuts))

    def sizes(self, number):
        """For the input with that number. Extents of 1 and short rows are rare, since each is compiled apart."""
        if self.constant_sizes:
            return self.constant_sizes
        choose = self.choices
        sizes = {name: choose.pick((choose.between(4, 40), 5, 8, 16, 17, 33)) for name in SIZES}
        most = _USUAL_WORK
        if number == 1:
            most = _MOST_WORK
            sizes = {name: choose.pick((choose.between(40, 290), 2 * choose.between(128, 350), 37)) for name in SIZES}
            match choose.weighted({"any": 4, "aligned": 3, "short rows": 2, "long rows": 2}):
                case "aligned":
                    sizes = {name: size + -size % 16 for name, size in sizes.items()}
                case "short rows":
                    sizes |= {"n": 1025 + 9 * choose.below(256), choose.pick("mmp"): choose.between(2, 4)}
                case "long rows":
                    sizes = dict.fromkeys(SIZES, choose.between(5, 7))
                    lasts = [array.extents[-1] for array in self.arrays if array.extents[-1] in SIZES]
                    sizes[choose.pick(lasts or SIZES)] = 9000 + 98 * choose.below(256)
        elif number == 3 and choose.chance(60):
            sizes[choose.pick("nnmmp")] = choose.pick((0, 1, 1, 2, 3))
        return self._affordable(sizes, most)

    def fix_sizes(self):
        """Gives the lines that cut the parameters to constant shapes, as a tile has."""
        sizes = {name: self.choices.pick((16, 32, 64, 8, 4, 3, 24, 33, 100)) for name in SIZES}
        self.constant_sizes = self._affordable(sizes, _MOST_WORK // 10)
        keys = (", ".join(f":{extent}" for extent in array.extents) for array in self.arrays)
        return [f"{array.name} = {array.name}[{key}]" for array, key in zip(self.arrays, keys, strict=True)]

    def _affordable(self, sizes, most):
        def largest(shapes):
            return max((eval(" * ".join(["1", *map(str, shape)]), {}, sizes) for shape in shapes), default=0)

        arrays = [array.extents for array in self.arrays]
        while largest(self._work) > most or largest(arrays) > most / 40 or largest(self.nests) > _MOST_STEPS:
            if sizes[name := max(SIZES, key=sizes.get)] <= 4:
                break
            sizes[name] = sizes[name] * 3 // 4
        return sizes


def _value_of(array):
    shape = tuple(ONE if text == "1" else Extent(text) for text in array.extents)
    return Value(array.name, array.dtype, shape, frozenset({array.name}), same_strides=True)
