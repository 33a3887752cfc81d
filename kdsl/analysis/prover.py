"""Proves inequalities between integer values, or finds what else would have to hold for them.

Every claim has the form `polynomial >= 0`, in true arithmetic. The prover replaces the innermost atom by one of its
bounds (a counter's range, the arms of a `min`, an enclosing test), until numbers settle the claim.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, OpResult, SSAValue

from kdsl.analysis.intervals import Interval, Intervals, forwarded, product
from kdsl.analysis.polynomials import Polynomial
from kdsl.dialects import kd
from kdsl.dialects.opcodes import definition, integer_of
from kdsl.dialects.structure import Loop, loop_counted_by, sources, yielded
from kdsl.dialects.types import bit_width

type Claims = list[Polynomial]
type Given = Callable[[SSAValue], bool]

_STEPS = 300  # for one claim
_MOST_TERMS = 24
_SMALL = 1 << 15  # an array may well be longer than any value of a range this small


def nothing(_: SSAValue) -> bool:
    return False


class Prover:
    def __init__(self, moderate: Collection[SSAValue] = ()) -> None:
        self._moderate = moderate
        self.intervals = Intervals(moderate)
        self._assumed: dict[Polynomial, Polynomial] = {}  # of claims that differ by a number, the strongest
        self._forms: dict[tuple[SSAValue, bool], Polynomial] = {}
        self._facts: dict[Block, Claims] = {}
        self._heights: dict[SSAValue, int] = {}
        self._equal: dict[SSAValue, Polynomial] = {}
        self._steps = 0

    def equate(self, value: SSAValue, polynomial: Polynomial) -> None:
        """From here on, `value` is taken to be the polynomial, whose atoms do not depend on it."""
        self._equal[value] = polynomial
        if (value, False) in self._forms or (value, True) in self._forms:
            self._forms.clear()

    @property
    def assumed(self) -> Claims:
        """Claims about the arguments that a guard tests."""
        return list(self._assumed.values())

    def assume(self, claims: Claims) -> None:
        for claim in claims:
            key = claim - claim.offset
            self._assumed[key] = min(self._assumed.get(key, claim), claim, key=lambda each: each.offset)

    def renamed(self, copies: Mapping[SSAValue, SSAValue]) -> "Prover":
        """The prover for a rebuilt function, with those assumptions whose atoms it still has."""
        prover = Prover([copies[value] for value in self._moderate])
        for claim in self.assumed:
            if all(atom in copies and copies[atom].owner.parent is not None for atom in claim):
                prover.assume([claim.substituted({atom: prover.form(copies[atom]) for atom in claim})])
        return prover

    def form(self, value: SSAValue, *, modular: bool = False) -> Polynomial:
        """The polynomial that equals `value`. If `modular`, it may differ by what wrapping took away."""
        if (value, modular) not in self._forms:
            found = self._expand(forwarded(value), modular)
            self._forms[value, modular] = found if len(found.terms) <= _MOST_TERMS else Polynomial.of(value)
        return self._forms[value, modular]

    def _expand(self, value: SSAValue, modular: bool) -> Polynomial:
        if (number := integer_of(value)) is not None:
            return Polynomial.of(number)
        if (equal := self._equal.get(value)) is not None:
            return equal.substituted({atom: self.form(atom, modular=modular) for atom in equal})
        opcode, operands = definition(value)
        if opcode == "extsi" or (opcode == "extui" and self.intervals.of(operands[0])[0] >= 0):
            return self.form(operands[0])
        if opcode in ("addi", "subi", "muli") and (modular or self.intervals.never_wraps(value)):
            x, y = (self.form(operand, modular=modular) for operand in operands)
            return x + y if opcode == "addi" else x - y if opcode == "subi" else x * y
        return Polynomial.of(value)

    def range_of(self, polynomial: Polynomial) -> Interval:
        low = high = 0
        for monomial, factor in polynomial.terms.items():
            term = factor, factor
            for atom in monomial:
                term = product(term, self.intervals.of(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def fits(self, polynomial: Polynomial, bits: int) -> bool:
        """Whether it, and its negation, can be computed in signed integers of that width."""
        return max(map(abs, self.range_of(polynomial))) < 1 << (bits - 1)

    def in_range(self, index: SSAValue, extent: SSAValue, offset: Polynomial | int = 0) -> Claims:
        """The claims that `0 <= index + offset < extent`."""
        position = self.form(index, modular=True) + offset
        return [position, self.form(extent) - position - 1]

    def claims_for(self, condition: SSAValue, holds: bool = True) -> Claims | None:
        """Claims that together imply the condition, or its opposite."""
        match definition(condition):
            case (("andi" | "ori" as opcode), parts) if (opcode == "andi") == holds:
                claims = [self.claims_for(part, holds) for part in parts]
                return None if None in claims else [claim for part in claims for claim in part or ()]
            case (("eq" | "ne" as opcode), (x, y)) if (opcode == "ne") == holds and bit_width(x.type) > 1:
                return [self.form(x) - self.form(y) - 1]
        return self._comparison(condition, holds)

    def _comparison(self, condition: SSAValue, holds: bool) -> Claims | None:
        """Claims that are equivalent to a comparison."""
        opcode, operands = definition(condition)
        if opcode not in ("slt", "sle", "sgt", "sge", "eq", "ne") or bit_width(operands[0].type) == 1:
            return None
        excess = self.form(operands[0]) - self.form(operands[1])
        if opcode in ("eq", "ne"):
            return [excess, -excess] if (opcode == "eq") == holds else None
        claim = {"slt": -excess - 1, "sle": -excess, "sgt": excess - 1, "sge": excess}[opcode]
        return [claim if holds else -claim - 1]

    def proves(self, claims: Claims | None, at: Operation) -> bool:
        return self.needs(claims, at, nothing) == []

    def needs(self, claims: Claims | None, at: Operation, given: Given) -> Claims | None:
        """Claims about `given` atoms alone that imply `claims` wherever `at` runs. None if none were found."""
        assert at.parent is not None
        return None if claims is None else self._needs_all(claims, self._facts_in(at.parent), given)

    def _needs_all(self, claims: Claims, facts: Claims, given: Given) -> Claims | None:
        needed: Claims = []
        for claim in claims:
            self._steps = _STEPS
            found = self._search(claim, facts, given)
            if found:
                self._steps = _STEPS
                found = [] if self._search(claim, facts, nothing) == [] else found
            if found is None:
                return None
            needed += found
        return needed

    def _search(self, claim: Polynomial, facts: Claims, given: Given) -> Claims | None:
        low, high = self.range_of(claim)
        if low >= 0:
            return []
        self._steps -= 1
        if high < 0 or self._steps < 0:
            return None
        atoms = set(claim)
        related = [fact for fact in facts if not atoms.isdisjoint(fact)]
        assumed = self._assumed.get(claim - claim.offset)
        if any(self.range_of(claim - fact)[0] >= 0 for fact in (*related, *filter(None, [assumed]))):
            return []
        unknown = [atom for atom in claim if not given(atom)]
        if not unknown:
            return [claim] if _is_plausible(claim) else None
        atom = max(unknown, key=self._height)
        if (parts := claim.split(atom)) is None:
            return None
        slope = parts[0]
        rising = self.range_of(slope)[1] > 0
        weight = slope if rising else -slope
        if (for_sign := self._search(weight, facts, given)) is None:
            return None
        best: Claims | None = None
        for bounds in (*self._fact_bounds(atom, related), *self._bounds(atom, lower=rising)):
            found = self._search_cases(claim, atom, weight, rising, bounds, facts, given)
            if found == []:
                return for_sign
            best = best or found
        return best and for_sign + best

    def _search_cases(
        self,
        claim: Polynomial,
        atom: SSAValue,
        weight: Polynomial,
        rising: bool,
        cases: Claims,
        facts: Claims,
        given: Given,
    ) -> Claims | None:
        """One of `cases` holds, though it is not known which. One without `atom` is a premise instead."""
        needed: Claims = []
        for case in cases:
            parts = case.split(atom)
            scale = parts and parts[0].constant
            if scale is None or (scale and (scale > 0) != rising):
                return None
            # Fourier-Motzkin. Since the claim is an integer, scaling it leaves `scale - 1` to spare.
            rest = claim * abs(scale) - weight * case + (abs(scale) - 1) if scale else case
            if (found := self._search(rest, facts, given)) is None:
                return None
            needed += found
        return needed

    def _fact_bounds(self, atom: SSAValue, facts: Claims) -> list[Claims]:
        height = self._height(atom)
        mentions = (fact for fact in facts if atom in set(fact))
        return [[fact] for fact in mentions if all(self._height(other) <= height for other in fact)]

    def _bounds(self, atom: SSAValue, *, lower: bool) -> Iterator[Claims]:
        """What the definition of `atom` says of it, from one side."""
        itself, owner = Polynomial.of(atom), atom.owner

        def beyond(bound: Polynomial | int) -> Polynomial:
            return itself - bound if lower else -itself + bound

        if loop := loop_counted_by(atom):
            yield [beyond(self.form(loop.lb) if lower else self.form(loop.ub) - 1)]
        elif initial := self.intervals.counted_from(atom):
            yield from [[beyond(self.form(initial))]] * lower
        elif isinstance(owner, kd.IndexOp):
            yield [beyond(0 if lower else self.form(owner.extent) - 1)]
        elif isinstance(owner, scf.IfOp):
            yield [beyond(self.form(arm)) for arm in sources(atom)]
        match definition(atom):
            case (("minsi" | "maxsi" as opcode), arms) if (opcode == "maxsi") == lower:
                yield from ([beyond(self.form(arm))] for arm in arms)
            case ("minsi" | "maxsi", arms) | ("select", (_, *arms)):
                yield [beyond(self.form(arm)) for arm in arms]
            case "andi", (whole, mask) if not lower and (integer_of(mask) or 0) < 0:
                yield [beyond(self.form(whole))]
            case "extent", (length,):
                yield [beyond(self.form(length)), *[beyond(0)] * (not lower)]
            case "bound", (index, extent):
                yield [beyond(self.form(extent)), *[beyond(self.form(index))] * lower]
            case "floormod", (_, divisor):
                yield [self.form(divisor) - 1, beyond(0 if lower else self.form(divisor) - 1)]
            case "floordivsi", (dividend, divisor) if (size := integer_of(divisor) or 0) > 0:
                remainder = self.form(dividend) - itself * size
                yield [-remainder + (size - 1) if lower else remainder]
        low, high = self.intervals.of(atom)
        if abs(low if lower else high) < _SMALL:
            yield [beyond(low if lower else high)]

    def bound(self, polynomial: Polynomial, given: Given, *, lower: bool) -> Polynomial | None:
        """A polynomial over `given` atoms that is never above (`lower`), or never below, the other."""
        while unknown := [atom for atom in polynomial if not given(atom)]:
            atom = max(unknown, key=self._height)
            if (parts := polynomial.split(atom)) is None:
                return None
            low, high = self.range_of(parts[0])
            if low < 0 < high:
                return None
            from_below = (low >= 0) == lower
            limits = (cases[0].split(atom) for cases in self._bounds(atom, lower=from_below) if len(cases) == 1)
            rest = next((limit[1] for limit in limits if limit and limit[0].constant in (1, -1)), None)
            if rest is None:
                return None
            polynomial = parts[0] * (-rest if from_below else rest) + parts[1]
        return polynomial

    def _height(self, value: SSAValue) -> int:
        """Greater than that of every value that `value`, or a bound on it, is computed from."""
        if value not in self._heights:
            loop, initial = loop_counted_by(value), self.intervals.counted_from(value)
            inputs = [loop.lb, loop.ub] if loop else [initial] if initial else []
            if isinstance(value, OpResult):
                inputs = [*value.op.operands, *(sources(value) if isinstance(value.op, scf.IfOp) else ())]
            depth = 0 if isinstance(value, OpResult) else _depth(value.owner)
            self._heights[value] = max([depth, *(self._height(forwarded(other)) + 1 for other in inputs)])
        return self._heights[value]

    def _facts_in(self, block: Block) -> Claims:
        if block not in self._facts:
            op = block.parent_op()
            facts = list(self._facts_in(op.parent)) if op and op.parent else []
            if isinstance(op, Loop):
                facts.append(self.form(op.ub) - self.form(op.lb) - 1)
            elif isinstance(op, scf.IfOp):
                self._learn(op.cond, block.parent is op.true_region, facts)
            elif isinstance(op, scf.WhileOp) and block.parent is op.after_region:
                self._learn(yielded(op.before_region.block)[0], True, facts)
            self._facts[block] = facts
        return self._facts[block]

    def _learn(self, condition: SSAValue, holds: bool, facts: Claims) -> None:
        if isinstance(choice := condition.owner, scf.IfOp):  # `and` and `or`, where the second operand may fail
            for taken, (arm, other) in ((True, sources(condition)), (False, sources(condition)[::-1])):
                known = (not taken) if other is choice.cond else integer_of(other)
                if known is not None and bool(known) != holds:
                    self._learn(choice.cond, taken, facts)
                    self._learn(arm, holds, facts)
        match definition(condition):
            case (("andi" | "ori" as opcode), parts) if (opcode == "andi") == holds:
                for part in parts:
                    self._learn(part, holds, facts)
            case "xori", (part, true) if integer_of(true):
                self._learn(part, not holds, facts)
            case (("eq" | "ne" as opcode), (x, y)) if (opcode == "ne") == holds and bit_width(x.type) > 1:
                excess = self.form(x) - self.form(y)
                facts += [side - 1 for side in (excess, -excess) if self._needs_all([side], facts, nothing) == []]
            case _:
                facts += self._comparison(condition, holds) or ()


def _depth(block: Block | Operation) -> int:
    """Puts the counter of an inner loop above whatever is computed outside it, in all but the longest chains."""
    parent = block.parent_op()
    return 0 if parent is None else _depth(parent) + 16


def _is_plausible(claim: Polynomial) -> bool:
    """False for a claim such as `n <= 1`, which would rule out nearly every call."""
    factors = [factor for monomial, factor in claim.terms.items() if monomial]
    return any(factor > 0 or claim.offset >= -2 * factor for factor in factors)
