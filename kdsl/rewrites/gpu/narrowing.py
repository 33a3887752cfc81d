"""Compares, clamps, wraps and divides a band's indices in 32 bits, where the host finds the extents small enough.

Sums and products stay as they are: ptxas drops the upper halves that nothing reads.
"""

from functools import partial

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import INTEGER_DIVISIONS
from kdsl.analysis.intervals import Intervals, within
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import INT_COMPARISONS, definition, integer_of, opcode_of
from kdsl.dialects.structure import loop_counted_by
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.indices import Divisor
from kdsl.rewrites.gpu.lockstep import Overrides
from kdsl.rewrites.gpu.scopes import Scope

LIMIT = 1 << 29  # of what the host gives, either way, so that short sums fit
_INT32 = -(1 << 31) + 1, (1 << 31) - 1
_UNSIGNED = {"floordivsi": "divui", "floormod": "remui", "divui": "divui", "remui": "remui"}
_CANDIDATES = frozenset({"minsi", "maxsi", "sitofp", *INT_COMPARISONS, *_UNSIGNED})


class Narrowing:
    """Is made on the host. The `overrides` are right where the `tests` hold."""

    def __init__(self, scope: Scope, band: Band) -> None:
        b = self._b = scope.b
        self._scope = scope
        self._divisors: dict[SSAValue, Divisor] = {}
        ops = [op for top in band.ops for op in top.walk() if opcode_of(op) in _CANDIDATES]
        inputs = {op: self._inputs(op) for op in ops if op.operands[0].type == i64}
        ops = list(inputs)
        for _ in range(2):  # the second time, only what the tests cover is assumed
            needed, self._intervals = dict.fromkeys(value for op in ops for value in inputs[op]), Intervals()
            for value in needed:
                low, high = scope.prover.intervals.of(value)
                self._intervals.assume(value, (max(low, -LIMIT), min(high, LIMIT)))
            ops = [op for op in ops if self._fits(op)]
        self.overrides: Overrides = {op: self._plan(op) for op in ops}
        self.divides = any(opcode_of(op) in INTEGER_DIVISIONS for op in ops)
        self.tests = [b.op("ule", b.add(value, LIMIT), 2 * LIMIT) for value in needed]
        self.tests += [b.op("sgt", divisor, 0) for divisor in self._divisors]

    def _inputs(self, op: Operation) -> list[SSAValue]:
        """The host's values from which its operands are computed."""
        seen = dict.fromkeys(pending := list(op.operands))
        while pending:
            if (value := pending.pop()) in self._scope.varying:
                loop = loop_counted_by(value)
                earlier = (loop.lb, loop.ub) if loop else definition(value)[1][definition(value)[0] == "select" :]
                pending += (new := [each for each in earlier if each.type == i64 and each not in seen])
                seen |= dict.fromkeys(new)
        return [value for value in seen if value not in self._scope.varying and integer_of(value) is None]

    def _fits(self, op: Operation) -> bool:
        least = 0 if opcode_of(op) in ("divui", "remui") else _INT32[0]
        return all(within(self._intervals.of(value), (least, _INT32[1])) for value in op.operands)

    def _plan(self, op: Operation) -> "partial[Values]":
        opcode, prover = str(opcode_of(op)), self._scope.prover
        if opcode not in _UNSIGNED:
            return partial(self._narrow, op, opcode)
        number, divisor = op.operands
        x, n = prover.form(number), prover.form(divisor)
        is_natural = self._intervals.of(number)[0] >= 0 or prover.proves([x], op)
        if _UNSIGNED[opcode] == "remui" and prover.proves([n - 1, x + n, n + n - x - 1], op):
            return partial(self._wrap, op, not is_natural, not prover.proves([n - x - 1], op))
        if not is_natural or divisor in self._scope.varying or integer_of(divisor) is not None:
            return partial(self._narrow, op, opcode)
        if divisor not in self._divisors:
            self._divisors[divisor] = Divisor(self._b, divisor)
        return partial(self._divide, op, self._divisors[divisor])

    def _operands(self, op: Operation, copier: Copier) -> Values:
        return [self._b.op("trunci", value, to=i32) for value in copier.get_all(op.operands)]

    def _widen(self, op: Operation, value: SSAValue) -> Values:
        if value.type != i32:
            return [value]
        return [self._b.op("extui" if self._intervals.of(op.results[0])[0] >= 0 else "extsi", value, to=i64)]

    def _narrow(self, op: Operation, opcode: str, copier: Copier) -> Values:
        to = op.results[0].type if opcode == "sitofp" else None
        return self._widen(op, self._b.op(opcode, *self._operands(op, copier), to=to))

    def _wrap(self, op: Operation, may_be_below: bool, may_be_above: bool, copier: Copier) -> Values:
        b, (x, n) = self._b, self._operands(op, copier)
        wrapped = b.select(b.op("slt", x, 0), b.add(x, n), x) if may_be_below else x
        return self._widen(op, b.select(b.op("sge", x, n), b.sub(x, n), wrapped) if may_be_above else wrapped)

    def _divide(self, op: Operation, divisor: Divisor, copier: Copier) -> Values:
        quotient, remainder = divisor.divide(self._operands(op, copier)[0])
        return self._widen(op, quotient if _UNSIGNED[str(opcode_of(op))] == "divui" else remainder)
