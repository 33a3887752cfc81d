"""Whether different iterations of a loop can touch the same element, one of them to write it."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing, accesses_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import Access, Loop, counter, defined_in, enclosing, loop_counted_by

type Span = tuple[float, float]
"""The least and the greatest number of iterations, which may be infinite."""
ANY_DISTANCE = -math.inf, math.inf


class Certainty(IntEnum):
    UNKNOWN = 0  # only the user can know: an index comes from the data, or from strides that are arguments
    POSSIBLE = 1  # the indices may collide, or do unless a branch keeps the accesses apart
    CERTAIN = 2
    OVERLAP = 3  # the caller may have passed the same memory twice, which no promise covers


@dataclass(frozen=True)
class Conflict:
    write: kd.Write
    other: Access
    certainty: Certainty


class Dependences:
    def __init__(
        self, loop: Loop, prover: Prover, aliasing: Aliasing, *, as_written: bool = False, within: Loop | None = None
    ) -> None:
        """`as_written` reads indices as the source has them, as if none were negative or out of range.

        Iterations are compared within one run of `loop`, or of the loop `within`, which lies around it.
        """
        self._loop, self._prover, self._aliasing, self._as_written = loop, prover, aliasing, as_written
        self._counter, self._inside = counter(loop), defined_in(within or loop)
        self._spans: dict[tuple[Polynomial, Polynomial], Span | None] = {}
        self._data: dict[SSAValue, bool] = {}

    def conflicts(self) -> Iterator[Conflict]:
        by_array: dict[SSAValue, list[Access]] = {}
        for access in accesses_in(self._loop):
            by_array.setdefault(access.array, []).append(access)
        for array, accesses in by_array.items():
            writes = [access for access in accesses if isinstance(access, kd.Write)]
            if not writes or self._aliasing.roots(array) <= self._inside:  # or else each iteration has its own
                continue
            for others in (found for key, found in by_array.items() if self._aliasing.may_overlap(array, key)):
                yield from self._between(writes, others)

    def distance(self, first: Access, second: Access) -> Span | None:
        """How many iterations after `first` `second` may touch the same element. None if it never does."""
        x, y, aliasing = first.array, second.array, self._aliasing
        varies = x in self._inside or y in self._inside
        if not (aliasing.may_overlap(x, y) or (varies and aliasing.roots(x) & aliasing.roots(y))):
            return None
        if varies and aliasing.roots(x) | aliasing.roots(y) <= defined_in(self._loop):  # each iteration has its own
            return 0, 0
        if varies or x is not y or not aliasing.is_plain(x):
            return ANY_DISTANCE
        low, high = ANY_DISTANCE
        for axis in zip(map(self._form, first.indices), map(self._form, second.indices), strict=True):
            if axis not in self._spans:
                self._spans[axis] = self._span(*axis)
            if (span := self._spans[axis]) is None:
                return None
            low, high = max(low, span[0]), min(high, span[1])
        return (low, high) if low <= high else None

    def allows_lanes(self) -> bool:
        """Whether each op of an innermost loop may run for many iterations before the next op runs for any."""
        accesses = accesses_in(self._loop)
        for first, second in itertools.combinations_with_replacement(accesses, 2):
            if isinstance(first, kd.Write) or isinstance(second, kd.Write):
                # The later op must not touch an element in an iteration before the one in which the earlier op does.
                if (span := self.distance(first, second)) is not None and span[0] < 0:
                    return False
        return True

    def _span(self, first: Polynomial, second: Polynomial) -> Span | None:
        ours, gap = first.split(self._counter), (first - second).constant
        if ours and gap is not None and (step := ours[0].constant) and all(map(self._is_invariant, ours[1])):
            return None if gap % step else (gap // step, gap // step)
        if self._exceeds(first, second, 1) or self._exceeds(second, first, 1):
            return None
        return (0, 0) if self._separates(first, second) else ANY_DISTANCE

    def _between(self, writes: list[kd.Write], others: list[Access]) -> Iterator[Conflict]:
        same_array = writes[0].array is others[0].array
        if self._as_written and not same_array:
            return
        if not (self._aliasing.is_plain(writes[0].array) or self._as_written):
            yield Conflict(writes[0], others[0], Certainty.OVERLAP)
            return
        if not same_array or writes[0].array in self._inside:
            yield Conflict(writes[0], writes[0] if same_array else others[0], Certainty.UNKNOWN)
            return
        places, separates = self._by_indices(others), functools.cache(self._separates)
        # Most often all accesses share one index that tells the iterations apart, and no pair needs a look.
        if any(len(set(axis)) == 1 and separates(axis[0], axis[0]) for axis in zip(*places, strict=True)):
            return
        for first, stores in self._by_indices(writes).items():
            for second, accesses in places.items():
                if any(separates(*axis) for axis in zip(first, second, strict=True)):
                    continue
                collide = self._collide(first, second)
                flat = first == second and any(self._counter in set(index) for index in first)
                opaque = not collide and (flat or any(self._is_data(a) for index in first + second for a in index))
                for write in stores:
                    assert isinstance(write, kd.Write)
                    for other in accesses:
                        certain = self._always_runs(write) and self._always_runs(other)
                        doubt = Certainty.UNKNOWN if opaque else Certainty.POSSIBLE
                        yield Conflict(write, other, Certainty.CERTAIN if collide and certain else doubt)

    def _by_indices(self, accesses: list[Access] | list[kd.Write]) -> dict[tuple[Polynomial, ...], list[Access]]:
        groups: dict[tuple[Polynomial, ...], list[Access]] = {}
        for access in accesses:
            groups.setdefault(tuple(map(self._form, access.indices)), []).append(access)
        return groups

    def _form(self, index: SSAValue) -> Polynomial:
        if isinstance(check := index.owner, kd.IndexOp):
            if self._as_written or self._prover.proves([self._prover.form(check.index, modular=True)], check):
                index = check.index  # what passes the check is what went in
        return self._prover.form(index, modular=True)

    def _is_data(self, value: SSAValue) -> bool:
        """Whether `value` depends on what the loop loads, or on what a loop in it carries."""
        if value not in self._data:
            inner, op = loop_counted_by(value), value.owner
            if self._is_invariant(value) or inner:
                inputs: tuple[SSAValue, ...] = (inner.lb, inner.ub) if inner and value in self._inside else ()
            elif isinstance(op, Operation) and (is_arithmetic(op) or isinstance(op, kd.IndexOp)):
                inputs = tuple(op.operands)
            else:
                return True
            self._data[value] = any(map(self._is_data, inputs))
        return self._data[value]

    def _is_invariant(self, atom: SSAValue) -> bool:
        return atom not in self._inside

    def _exceeds(self, first: Polynomial, second: Polynomial, margin: Polynomial | int) -> bool:
        """Whether `first` in any iteration is at least `margin` above `second` in any other."""
        low = self._prover.bound(first, self._is_invariant, lower=True)
        high = self._prover.bound(second, self._is_invariant, lower=False)
        return low is not None and high is not None and self._prover.proves([low - high - margin], self._loop)

    def _separates(self, first: Polynomial, second: Polynomial) -> bool:
        """Whether these two indices into one axis differ whenever the iterations do."""
        ours, theirs = first.split(self._counter), second.split(self._counter)
        if ours and theirs and ours[0] == theirs[0] and ours[0].terms and all(map(self._is_invariant, ours[0])):
            step, gap = ours[0].constant, (ours[1] - theirs[1]).constant
            if step and gap is not None and all(map(self._is_invariant, ours[1])):
                if gap == 0 or gap % step:
                    return True
            # Each iteration keeps to a window that is no wider than the step.
            width = Polynomial.of(abs(step)) if step else ours[0]
            if self._exceeds(ours[1], theirs[1], -width + 1) and self._exceeds(theirs[1], ours[1], -width + 1):
                return True
            # Or it does so again and again, a whole sweep of the loop further on, as in a grid-stride loop.
            sweep = (step or 0) * ((self._prover.form(self._loop.ub) - self._prover.form(self._loop.lb)).constant or 0)
            near = [_without_multiples(rest, sweep) for rest in (ours[1], theirs[1])] if sweep else []
            if near and self._exceeds(near[0], near[1], -width + 1) and self._exceeds(near[1], near[0], -width + 1):
                return True
        return self._exceeds(first, second, 1) or self._exceeds(second, first, 1)

    def _collide(self, first: tuple[Polynomial, ...], second: tuple[Polynomial, ...]) -> bool:
        """Whether the indices alone show two iterations that meet, in a loop that is long enough."""
        distances = set()
        for x, y in zip(first, second, strict=True):
            ours, theirs = x.split(self._counter), y.split(self._counter)
            if not ours or not theirs or not all(map(self._is_regular, (*ours[1], *theirs[1]))):
                return False
            step, gap = ours[0].constant, (ours[1] - theirs[1]).constant
            if ours[0] == theirs[0] and step is not None and gap is not None:
                if step:
                    distances.add(Fraction(gap, step))
                elif gap and all(map(self._is_invariant, ours[1])):
                    return False
            elif self._start_together(x, y):
                continue
            elif step != 1 or theirs[0].terms or not self._is_reached(theirs[1] - ours[1]):
                return False
        return len(distances) <= 1 and all(distance and distance.denominator == 1 for distance in distances)

    def _start_together(self, x: Polynomial, y: Polynomial) -> bool:
        """Whether they are the counters of two inner loops with one lower bound, as in an assignment of rows."""
        atoms = [next(iter(each), None) for each in (x, y)]
        loops = [loop_counted_by(atom) for atom in atoms if atom in self._inside and atom is not self._counter]
        plain = len(loops) == 2 and [x, y] == [Polynomial.of(atom) for atom in atoms if atom]
        return plain and len({loop and loop.lb for loop in loops}) == 1

    def _is_regular(self, atom: SSAValue) -> bool:
        """Whether `atom` goes through the same values in every iteration."""
        inner = loop_counted_by(atom)
        return self._is_invariant(atom) or (inner is not None and all(map(self._is_invariant, (inner.lb, inner.ub))))

    def _is_reached(self, iteration: Polynomial) -> bool:
        lower, upper = self._prover.form(self._loop.lb), self._prover.form(self._loop.ub)
        margins = ((iteration - lower).constant, (upper - 1 - iteration).constant)
        return any(margin is not None and margin >= 0 for margin in margins)

    def _always_runs(self, access: Access) -> bool:
        for op in enclosing(access):
            if op is self._loop:
                break
            if isinstance(op, scf.IfOp | scf.WhileOp) or not all(map(self._is_invariant, op.operands[:2])):
                return False
        return True


def _without_multiples(polynomial: Polynomial, number: int) -> Polynomial:
    return Polynomial({atoms: factor for atoms, factor in polynomial.terms.items() if factor % number or not atoms})
