"""Whether an index stays among the places that a spread gives to the thread which computes it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from xdsl.ir import SSAValue

from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop, counter, loop_counted_by
from kdsl.rewrites.gpu.blocks.spreads import Digit, Spread


class Share(NamedTuple):
    """Of a loop among the threads."""

    spread: Spread
    bound: int | None


class Owned(NamedTuple):
    """An index that is `origin + place`, where `place` is one of the thread's own under `spread`."""

    spread: Spread
    origin: Polynomial
    place: Polynomial  # over the loops' counters, of which the shared ones count from zero
    reach: int | None  # above any place, even that of a slot past the end of its loop


class _Term(NamedTuple):
    """`weight` times a number from 0 to `most`, which a thread goes through by itself."""

    weight: int
    most: int | None


def owned(prover: Prover, index: SSAValue, shares: Mapping[Loop, Share], inside: Collection[SSAValue]) -> Owned | None:
    """`inside` are the values that differ between iterations."""
    form = prover.form(index, modular=True)
    starts: dict[SSAValue, Polynomial] = {
        counter(loop): prover.form(loop.lb) + Polynomial.of(counter(loop)) for loop in shares
    }
    form = form.substituted({atom: starts.get(atom, Polynomial.of(atom)) for atom in form})
    origin = Polynomial({atoms: n for atoms, n in form.terms.items() if not any(atom in inside for atom in atoms)})
    threads: list[tuple[int, Digit]] = []
    terms: list[_Term] = []
    for (atom, *others), factor in (form - origin).terms.items():
        if others or factor < 0 or (loop := loop_counted_by(atom)) is None:
            return None
        if loop not in shares:
            lower, upper = integer_of(loop.lb), integer_of(loop.ub)
            if lower is None or upper is None or lower < 0:
                return None
            terms.append(_Term(factor, max(upper - 1, 0)))
            continue
        spread, bound = shares[loop]
        threads += [(factor * weight, digit) for weight, digit in spread.weighted() if digit.stride]
        terms += [_Term(factor * weight, digit.size - 1) for weight, digit in spread.weighted() if not digit.stride]
        terms.append(_Term(factor * spread.period, None if bound is None else max(bound - 1, 0) // spread.period))
    if (found := _spread_of(threads)) is None or not _leave_threads_alone(terms, found):
        return None
    if origin.offset > 0 and _leave_threads_alone(with_offset := [*terms, *_terms_of(origin.offset, found)], found):
        terms, origin = with_offset, origin - origin.offset
    mosts = [weight * most for weight, most in terms if most is not None]
    reach = 1 + sum(mosts) + sum(weight * (digit.size - 1) for weight, digit in threads)
    return Owned(found, origin, form - origin, reach if len(mosts) == len(terms) else None)


def _spread_of(threads: list[tuple[int, Digit]]) -> Spread | None:
    digits, top = [], 1
    for weight, digit in sorted(threads):
        if weight % top:
            return None
        digits += [Digit(weight // top), digit]
        top = weight * digit.size
    return Spread.of(digits)


def _terms_of(number: int, spread: Spread) -> list[_Term]:
    low = [_Term(weight, number // weight % digit.size) for weight, digit in spread.weighted()]
    return [*low, _Term(spread.period, number // spread.period)]


def _leave_threads_alone(terms: list[_Term], spread: Spread) -> bool:
    """Whether no sum of them reaches, or carries into, a digit that tells threads apart."""
    for weight, digit in spread.weighted():
        below = [term for term in terms if term.most != 0 and term.weight % (weight * digit.size)]
        if digit.stride and sum(weight if most is None else size * most for size, most in below) >= weight:
            return False
    return True
