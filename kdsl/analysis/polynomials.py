"""Integer values as polynomials over the values that cannot be taken apart further."""

import itertools
import math
from collections.abc import Iterator, Mapping

from xdsl.ir import SSAValue

type Monomial = tuple[SSAValue, ...]


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    @staticmethod
    def of(item: "Polynomial | SSAValue | int") -> "Polynomial":
        if isinstance(item, Polynomial):
            return item
        return Polynomial({(): item} if isinstance(item, int) else {(item,): 1})

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        terms = dict(self.terms)
        for monomial, factor in Polynomial.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial(terms)

    def __neg__(self) -> "Polynomial":
        return Polynomial({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        terms: dict[Monomial, int] = {}
        for (left, x), (right, y) in itertools.product(self.terms.items(), Polynomial.of(other).terms.items()):
            monomial = tuple(sorted(left + right, key=id))
            terms[monomial] = terms.get(monomial, 0) + x * y
        return Polynomial(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __iter__(self) -> Iterator[SSAValue]:
        """Its atoms."""
        return iter(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @property
    def offset(self) -> int:
        """The term without atoms."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """Its value, if it has no atoms."""
        return None if any(self.terms) else self.offset

    def substituted(self, atoms: "Mapping[SSAValue, Polynomial]") -> "Polynomial":
        total = Polynomial.of(0)
        for monomial, factor in self.terms.items():
            total += math.prod((atoms[atom] for atom in monomial), start=Polynomial.of(factor))
        return total

    def split(self, atom: SSAValue) -> "tuple[Polynomial, Polynomial] | None":
        """`slope, rest` such that it is `slope * atom + rest`; None if `atom` has a higher power."""
        slope: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            others = tuple(other for other in monomial if other is not atom)
            if len(others) < len(monomial) - 1:
                return None
            (rest if others == monomial else slope)[others] = factor
        return Polynomial(slope), Polynomial(rest)
