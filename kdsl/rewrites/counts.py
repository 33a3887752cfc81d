"""Keeps sums of small integers in 32 bits, where the loops that add them up are short enough."""

import math
from itertools import takewhile

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Claims, Prover
from kdsl.analysis.reductions import Reduction, accumulating_values, reductions_of
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import opcode_of
from kdsl.dialects.structure import AnyLoop, Loop, enclosing, loops_in
from kdsl.rewrites.checks import WIDE, FromArguments
from kdsl.rewrites.watching import remark, step

_LARGEST_TERM = 1 << 16
_LARGEST_SUM = (1 << 31) - 1


@step
def narrow_sums(function: func.FuncOp, prover: Prover) -> None:
    """for k: s += int(u8[k])  ->  t = int32(0); for k: t += u8[k];  s += t. The bounds join `prover.assumed`."""
    is_given = FromArguments(function)
    for loop in reversed(loops_in(function)):
        if not any(isinstance(op, AnyLoop) for op in enclosing(loop)):
            continue  # the outermost may well be long
        for position, value in enumerate(loop.iter_args):
            if value.type != i64 or reductions_of(loop)[position] != Reduction("addi") or _is_long(loop, value):
                continue
            chain = accumulating_values(loop, position)
            needs = _needs(loop, chain, prover, is_given)
            if needs is not None and all(prover.fits(need, WIDE.bitwidth) for need in needs):
                prover.assume(needs)
                remark(loop, "{} is summed in 32 bits", chain[0])
                _narrow(loop, position, chain)


def _is_long(loop: Loop, initial: SSAValue) -> bool:
    """A total over a whole nest is narrowed only in the innermost loop."""
    return isinstance(initial, BlockArgument) and bool(loops_in(loop))


def _terms(chain: list[SSAValue]) -> list[tuple[Operation, int]]:
    additions = (value.owner for value in chain if opcode_of(value.owner) in ("addi", "subi"))
    return [(op, int(op.operands[0] in chain)) for op in additions if isinstance(op, Operation)]


def _needs(loop: Loop, chain: list[SSAValue], prover: Prover, is_given: FromArguments) -> Claims | None:
    """Each addition may contribute an equal share of what 32 bits hold."""
    terms, needs = _terms(chain), []
    for op, place in terms:
        size = max(map(abs, prover.intervals.of(op.operands[place])))
        around = [*takewhile(lambda outer: outer is not loop, enclosing(op)), loop]
        if size > _LARGEST_TERM or not all(isinstance(outer, Loop | scf.IfOp) for outer in around):
            return None
        trips = (prover.form(each.ub) - prover.form(each.lb) for each in around if isinstance(each, Loop))
        claim = -math.prod(trips, start=Polynomial.of(size)) + _LARGEST_SUM // len(terms)
        if (found := prover.needs([claim], op, is_given)) is None:
            return None
        needs += found
    return needs if terms else None


def _narrow(loop: Loop, position: int, chain: list[SSAValue]) -> None:
    for op, place in _terms(chain):
        op.operands[place] = Builder.before(op).op("trunci", op.operands[place], to=i32)
    initial, uses = loop.iter_args[position], list(loop.results[position].uses)
    loop.operands[3 + position] = Builder.before(loop).constant(0, i32)
    for value in (*chain, loop.results[position]):
        Rewriter.replace_value_with_new_type(value, i32)
    b = Builder.after(loop)
    total = b.add(initial, b.op("extsi", loop.results[position], to=i64))
    for use in uses:
        use.operation.operands[use.index] = total
