"""Splits off the iterations in which an index is checked, clamped, wrapped or tested, from those where it is plain."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import UnitAttr, i1, i64
from xdsl.ir import Operation, OpResult, SSAValue

from kdsl.analysis.memory import accesses_in
from kdsl.analysis.prover import Claims, Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import definition, opcode_of
from kdsl.dialects.structure import Loop, blocks_of, counter, defined_in, enclosing, inner_ops, loop_counted_by, replace
from kdsl.dialects.types import array_type
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.watching import remark, step

_PLAIN = frozenset({"addi", "subi", "muli"})
_SIGNED_TESTS = frozenset({"slt", "sle", "sgt", "sge", "eq", "ne"})
_WIDEST_BORDER = 16


@dataclass(frozen=True)
class _Bend:
    """An op whose result is just `plain` wherever `claims` hold."""

    op: Operation
    plain: SSAValue | bool
    claims: Claims | None


@step
def peel_borders(function: func.FuncOp, prover: Prover) -> bool:
    """for j in 0..m: x[max(j - 1, 0)]  ->  for j in 0..1: x[max(j - 1, 0)];  for j in 1..m: x[j - 1]"""
    pending, changed = _outermost_loops(function), False
    while pending:
        loop = pending.pop()
        interior = _peel(loop, prover)
        changed |= interior is not loop
        pending += _outermost_loops(interior)
    return changed


def _outermost_loops(around: Operation) -> list[Loop]:
    ops = (op for block in blocks_of(around) for op in block.ops)
    return [loop for op in ops for loop in ([op] if isinstance(op, Loop) else _outermost_loops(op))]


def _peel(loop: Loop, prover: Prover) -> Loop:
    """Returns the interior."""
    inside, index = defined_in(loop), counter(loop)
    plain: dict[Operation, SSAValue | bool] = {}
    limits: Claims = []
    for bend in (bends := _Bends(loop, inside, prover)).find():
        needs = prover.needs(bend.claims, bend.op, lambda atom: atom is index or atom not in inside)
        slopes = [need.split(index) for need in needs or ()]
        linear = all(parts and parts[0].constant is not None and prover.fits(parts[1], 63) for parts in slopes)
        if needs is not None and linear:
            plain[bend.op] = bend.plain
            limits += needs
    if not plain:
        return loop
    remark(loop, "split: the iterations at its borders run apart and in order, so that the others have plain indices")
    b = Builder.before(loop)
    end = b.op("maxsi", loop.ub, loop.lb)
    lower, upper = _interior(b, loop, end, list(dict.fromkeys(limits)))

    def border(first: SSAValue, last: SSAValue, initial: Values) -> Values:
        if first is last:
            return initial
        # A window may be long, and so may the border that it makes. In a loop around, other threads have other rows.
        is_brief = not bends.has_windows or any(isinstance(outer, Loop) for outer in enclosing(loop))
        copy = Copier(b).copy_loop(
            loop, first, last, initial, parallel=not is_brief and isinstance(loop, kd.ParallelOp)
        )
        copy.attributes.update({kd.BORDER: UnitAttr()} if is_brief else {})
        return copy.results

    values = border(loop.lb, lower, loop.iter_args)
    interior = _Straightener(b, plain).copy_loop(loop, lower, upper, values, parallel=isinstance(loop, kd.ParallelOp))
    replace(loop, border(upper, end, interior.results))
    return interior


def _interior(b: Builder, loop: Loop, end: SSAValue, limits: Claims) -> tuple[SSAValue, SSAValue]:
    lower, upper = loop.lb, end
    for limit in limits:
        parts = limit.split(counter(loop))
        assert parts is not None
        slope, rest = parts[0].constant or 0, evaluate(b, parts[1], {})
        if slope > 0:
            lower = b.op("maxsi", lower, b.sub(0, b.op("floordivsi", rest, slope)))
        elif slope < 0:
            upper = b.op("minsi", upper, b.add(b.op("floordivsi", rest, -slope), 1))
        else:
            upper = b.select(b.op("sge", rest, 0), upper, loop.lb)
    lower = lower if lower is loop.lb else b.op("minsi", lower, end)
    return lower, upper if upper is end else b.op("maxsi", upper, lower)


class _Straightener(Copier):
    def __init__(self, builder: Builder, plain: dict[Operation, SSAValue | bool]) -> None:
        super().__init__(builder)
        self._plain = plain

    def copy(self, op: Operation) -> Values:
        if (plain := self._plain.get(op)) is None:
            return super().copy(op)
        return [self.b.constant(plain, i1) if isinstance(plain, bool) else self.get(plain)]


class _Bends:
    def __init__(self, loop: Loop, inside: set[SSAValue], prover: Prover) -> None:
        self._loop, self._inside, self._prover = loop, inside, prover
        self._moves: dict[SSAValue, bool] = {counter(loop): True}
        self._bends: dict[Operation, _Bend] = {}
        self.has_windows = False

    def find(self) -> Iterator[_Bend]:
        """Those between the counter and an index of an array's fastest axis, and then tests for that axis's ends."""
        walks = False
        for access in accesses_in(self._loop):
            type = array_type(access.array)
            axis = type.rank - 1 if type.unit_axis is None else type.unit_axis
            walks |= axis >= 0 and self._moves_with_counter(access.indices[axis])
        tests = [self._edge_test(op) for op in inner_ops(self._loop) if walks and opcode_of(op) in _SIGNED_TESTS]
        return itertools.chain(self._bends.values(), filter(None, tests))

    def _edge_test(self, op: Operation) -> _Bend | None:
        """A comparison of the counter with a number near 0, or near an array's extent."""
        prover, opcode = self._prover, str(opcode_of(op))
        excess = prover.form(op.operands[0]) - prover.form(op.operands[1])
        if not (parts := excess.split(counter(self._loop))) or (slope := parts[0].constant) not in (1, -1):
            return None
        rising = excess * slope
        at_end = any(isinstance(atom.owner, kd.DimOp) and rising.terms.get((atom,)) == -1 for atom in rising)
        moves = [self._moves_with_counter(operand) for operand in op.operands]
        limit = prover.form(op.operands[moves[0]])
        is_near = limit.constant is not None if not at_end else len(list(limit)) == 1
        if moves[0] == moves[1] or not is_near or abs(limit.offset) > _WIDEST_BORDER:
            return None
        greater = (slope == 1) != at_end  # how the operands compare away from the edge
        holds = opcode in (("sgt", "sge", "ne") if greater else ("slt", "sle", "ne"))
        claims = (
            [(excess if greater else -excess) - 1]
            if opcode in ("eq", "ne")
            else prover.claims_for(op.results[0], holds)
        )
        return _Bend(op, holds, claims)

    def _moves_with_counter(self, value: SSAValue) -> bool:
        if value not in self._moves:
            self._moves[value] = value in self._inside and (
                self._follow(value) if isinstance(value, OpResult) else self._slides(value)
            )
        return self._moves[value]

    def _slides(self, value: SSAValue) -> bool:
        """Whether it counts through a window around the counter, which is cut off at the array's ends."""
        if (window := loop_counted_by(value)) is None:
            return False
        if not all(self._is_beside_counter(bound) for bound in (window.lb, window.ub)):
            return False
        self.has_windows = True
        return all([self._moves_with_counter(bound) for bound in (window.lb, window.ub)])  # noqa: C419

    def _is_beside_counter(self, bound: SSAValue) -> bool:
        opcode, operands = definition(bound)
        arms = operands if opcode in ("minsi", "maxsi") else [bound]
        slopes = [(parts := self._prover.form(arm).split(counter(self._loop))) and parts[0].constant for arm in arms]
        return slopes in ([1], [1, 0], [0, 1])

    def _follow(self, value: OpResult) -> bool:
        op, prover, moves = value.op, self._prover, self._moves_with_counter
        opcode, operands = definition(value)
        if value.type != i64:
            return False
        if opcode in _PLAIN:
            if opcode == "muli" and prover.form(operands[1]).constant is None:
                return False
            return any([moves(operand) for operand in operands])  # noqa: C419  # each may hold a bend
        if (isinstance(op, kd.IndexOp) or opcode == "floormod") and moves(op.operands[0]):
            bend = _Bend(op, op.operands[0], prover.in_range(*op.operands))
        elif opcode in ("minsi", "maxsi") and moves(operands[0]) != moves(operands[1]):
            plain, limit = operands if moves(operands[0]) else operands[::-1]
            excess = prover.form(plain) - prover.form(limit)
            bend = _Bend(op, plain, [excess if opcode == "maxsi" else -excess])
        else:
            return opcode == "select" and any([moves(arm) for arm in operands[1:]])  # noqa: C419
        self._bends[op] = bend
        return True
