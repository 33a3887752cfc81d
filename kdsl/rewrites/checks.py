"""Removes the checks that can be proved, or that one test of the arguments can stand for."""

from collections.abc import Callable

from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerType, i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Claims, Prover, nothing
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import definition, integer_of, is_arithmetic
from kdsl.dialects.structure import AnyLoop, Loop, blocks_of, enclosing, replace
from kdsl.dialects.types import is_float
from kdsl.rewrites.watching import step

WIDE = IntegerType(128)
_INDEX_ARITHMETIC = frozenset({"addi", "subi", "muli", "minsi", "maxsi", "floordivsi", "select", "absi", "extent"})


def index_arguments(function: func.FuncOp) -> list[SSAValue]:
    """The int64 arguments from which indices or loop bounds are computed."""
    users = (op for op in function.walk() if isinstance(op, Loop | kd.IndexOp | kd.BoundOp | kd.ExtentOp))
    pending = [value for op in users for value in op.operands[:2]]
    seen: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) not in seen and value.type == i64:
            seen.add(value)
            opcode, operands = definition(value)
            pending += operands if opcode in _INDEX_ARITHMETIC else ()
    return [argument for argument in function.args if argument in seen]


class CheckRemover:
    def __init__(self, function: func.FuncOp, prover: Prover, *, may_assume: bool) -> None:
        """If `may_assume`, claims about the arguments alone are added to `prover.assumed`, for a guard to test."""
        self._function, self._prover, self._may_assume = function, prover, may_assume
        self._is_given = FromArguments(function)
        self.conditions: list[SSAValue] = []
        """Further assumptions: the conditions of checks that depend on the arguments alone."""

    def run(self) -> None:
        # Every proof is made on the IR as it stands, so that none rests on itself.
        outcomes: list[tuple[Operation, Callable[[Builder], Values] | None]] = [
            (op, self._outcome(op)) for op in self._function.walk() if isinstance(op, kd.IndexOp | kd.CheckOp)
        ]
        outcomes += [(op, self._never_taken(op)) for op in self._function.walk() if kd.RARELY in op.attributes]
        for op, outcome in outcomes:
            if outcome is not None:
                replace(op, outcome(Builder.before(op)))

    def _outcome(self, op: kd.IndexOp | kd.CheckOp) -> Callable[[Builder], Values] | None:
        """What builds the results of `op` without a check; None if it has to stay."""
        prover = self._prover
        if isinstance(op, kd.CheckOp):
            return (lambda _: ()) if self._passes(op) else None
        natural = prover.in_range(op.index, op.extent)
        negative = prover.in_range(op.index, op.extent, prover.form(op.extent))
        if self._holds(natural, op):
            return lambda _: [op.index]
        if self._holds(negative, op):
            return lambda b: [b.add(op.index, op.extent)]
        return (lambda b: [wrapped(b, op)]) if self._holds([negative[0], natural[1]], op) else None

    def _never_taken(self, op: Operation) -> Callable[[Builder], Values] | None:
        """For a branch that handles unusual values, such as ints that are no floats."""
        if not self._prover.proves(self._prover.claims_for(op.operands[0], holds=False), op):
            return None
        usual = blocks_of(op)[1:]
        return lambda b: Copier(b).inline(usual[0]) if usual else ()

    def _passes(self, op: kd.CheckOp) -> bool:
        claims = self._prover.claims_for(op.condition)
        if self._prover.proves(claims, op):
            return True
        if integer_of(op.condition) is not None or not any(isinstance(outer, AnyLoop) for outer in enclosing(op)):
            return False
        if self._may_assume and self._is_given(op.condition):
            self.conditions.append(op.condition)
            return True
        return self._holds(claims, op)

    def _holds(self, claims: Claims | None, op: Operation) -> bool:
        needs = self._prover.needs(claims, op, self._is_given if self._may_assume else nothing)
        if needs is None or not all(self._prover.fits(need, WIDE.bitwidth) for need in needs):
            return False
        self._prover.assume(needs)
        return True


class FromArguments:
    """Whether a value follows from the arguments by arithmetic alone.

    Not that of floats: a guard would not round it as the version does, which may fuse it.
    """

    def __init__(self, function: func.FuncOp) -> None:
        self._known: dict[SSAValue, bool] = dict.fromkeys(function.args, True)

    def __call__(self, value: SSAValue) -> bool:
        if value not in self._known:
            op = value.owner
            exact = isinstance(op, Operation) and is_arithmetic(op) and not (is_float(value.type) and op.operands)
            self._known[value] = exact and isinstance(op, Operation) and all(map(self, op.operands))
        return self._known[value]


def wrapped(b: Builder, op: kd.IndexOp) -> SSAValue:
    return b.select(b.op("slt", op.index, 0), b.add(op.index, op.extent), op.index)


@step
def drop_index_checks(function: func.FuncOp) -> None:
    for op in [op for op in function.walk() if isinstance(op, kd.IndexOp)]:
        replace(op, [wrapped(Builder.before(op), op)])


def evaluate(b: Builder, polynomial: Polynomial, atoms: dict[SSAValue, SSAValue], type: IntegerType = i64) -> SSAValue:
    """`atoms` maps each atom to the value that stands for it here."""
    total = b.constant(0, type)
    for monomial, factor in polynomial.terms.items():
        term = b.constant(factor, type)
        for atom in monomial:
            term = b.mul(b.op("extsi", atoms.get(atom, atom), to=type), term)
        total = b.add(total, term)
    return total
