"""Works out the shapes of a function's arrays from those of its arguments, without running it.

Numbers meet only Python's operators, so they may be another library's symbolic integers.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import f64, i1, i64
from xdsl.ir import Block, OpResult, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.opcodes import constant_of, integer_of, opcode_of
from kdsl.dialects.structure import terminator
from kdsl.dialects.types import ArrayType

type Decide = Callable[[Any], bool | None]
"""Whether a comparison holds, or None if that cannot be told."""
type Known = Any
"""A number, a bool or an `Unknown`. For an array, a tuple of them; or None if it is `kd.absent`."""

_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sle": operator.le}
_COMPARISONS |= {"sgt": operator.gt, "sge": operator.ge, "f.olt": operator.lt, "f.ogt": operator.gt}
_LOGIC = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
_ARITHMETIC: dict[str, Callable[..., Any]] = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul}
_ARITHMETIC |= {"floordivsi": operator.floordiv, "floormod": operator.mod, "absi": abs, "absf": abs}
_ARITHMETIC |= {"addf": operator.add, "subf": operator.sub, "mulf": operator.mul, "divf": operator.truediv}
_ARITHMETIC |= {"sitofp": lambda x: x * 1.0, "fptosi": lambda x: math.trunc(x), "extui": int}
_ARITHMETIC |= {"roundeven": lambda x: round(x) * 1.0}
_ARITHMETIC |= {"floor": lambda x: math.floor(x) * 1.0, "ceil": lambda x: math.ceil(x) * 1.0}


class Unknown:
    """A number that depends on the data. The same object stands for the same number."""


class _Undecided(Exception):
    pass


class Extents:
    """Evaluates only what is asked for, so that a symbolic size is compared only where a shape depends on it."""

    def __init__(self, given: Mapping[SSAValue, Known], decide: Decide) -> None:
        self._known, self._decide = dict(given), decide

    def of(self, value: SSAValue) -> Known:
        if value not in self._known:
            try:
                self._known[value] = self._find(value)
            except _Undecided:
                self._known[value] = unknown_like(value)
        return self._known[value]

    def _find(self, value: SSAValue) -> Known:
        is_pythons = value.type in (i1, i64, f64) or opcode_of(value.owner) == "fptosi"  # which has been checked to fit
        if not isinstance(value, OpResult) or not (is_pythons or isinstance(value.type, ArrayType)):
            raise _Undecided
        match op := value.op:
            case kd.AllocOp() | kd.StridedOp():
                return tuple(map(self.of, op.shape))
            case kd.AbsentOp():
                return None
            case kd.ViewOp():
                return self._shape(op.array)[len(op.indices) :]
            case kd.DimOp():
                return self._shape(op.array)[op.axis.value.data]
            case scf.IfOp():
                sides = (terminator(region.block).operands[value.index] for region in op.regions)
                return self._either(op.cond, *sides)
            case scf.ForOp():
                return self._after_loop(op.iter_args, op.body.block.args[1:], op.body.block)[value.index]
            case scf.WhileOp():
                return self._after_while(op)[value.index]
        if (number := constant_of(value)) is not None:
            return bool(number) if value.type == i1 else number
        return self._apply(opcode_of(op) or "", op.operands, is_truth=value.type == i1)

    def _apply(self, opcode: str, operands: Sequence[SSAValue], is_truth: bool) -> Known:
        if opcode == "select":
            return self._either(*operands)
        if opcode in ("usually", "rounded") or (opcode == "extsi" and operands[0].type != i1):
            return self.of(operands[0])
        if opcode == "meet":
            left, right = map(self.of, operands)
            if self._are_equal(right, 1) or self._are_equal(left, right):
                return left
            return right if self._holds(self._number(operands[0]) == 1) else left
        if opcode == "extent" and isinstance(self.of(operands[0]), Unknown) and self._is_size(operands[0]):
            return self.of(operands[0])
        numbers = map(self._number, operands)
        if is_truth:
            if opcode in _LOGIC:
                return _LOGIC[opcode](*numbers)
            if opcode in _COMPARISONS and operands[0].type != i1:
                return self._holds(_COMPARISONS[opcode](*numbers))
        elif opcode in _ARITHMETIC:
            try:
                result = _ARITHMETIC[opcode](*numbers)
            except (ArithmeticError, ValueError):  # the kernel will raise
                raise _Undecided from None
            return (result + (1 << 63)) % (1 << 64) - (1 << 63) if type(result) is int else result
        elif opcode in ("shli", "shrsi") and (count := integer_of(operands[1])) is not None and 0 <= count < 32:
            return next(numbers) * (1 << count) if opcode == "shli" else next(numbers) // (1 << count)
        elif opcode in ("maxsi", "minsi"):
            return self._extreme(opcode == "maxsi", *numbers)
        elif opcode == "extent":
            return self._extreme(True, next(numbers), 0)
        elif opcode == "bound":
            bound, extent = numbers
            if self._holds(bound < 0):
                return self._extreme(True, bound + extent, 0)
            return self._extreme(False, bound, extent)
        raise _Undecided

    def _is_size(self, value: SSAValue) -> bool:
        return isinstance(value.owner, kd.DimOp | kd.ExtentOp | kd.MeetOp)

    def _extreme(self, is_largest: bool, left: Any, right: Any) -> Any:
        return left if self._holds(left >= right if is_largest else left <= right) else right

    def _shape(self, array: SSAValue) -> tuple[Known, ...]:
        if (shape := self.of(array)) is None:
            raise _Undecided
        return tuple(shape)

    def _number(self, value: SSAValue) -> Any:
        if isinstance(number := self.of(value), Unknown):
            raise _Undecided
        return number

    def _holds(self, comparison: Any) -> bool:
        if (answer := self._decide(comparison)) is None:
            raise _Undecided
        return answer

    def _are_equal(self, left: Known, right: Known) -> bool:
        if isinstance(left, Unknown) or isinstance(right, Unknown):
            return left is right
        return bool(self._decide(left == right))

    def _either(self, condition: SSAValue, first: SSAValue, second: SSAValue) -> Known:
        if isinstance(holds := self.of(condition), Unknown):
            return self._joined(self.of(first), self.of(second))
        return self.of(first if holds else second)

    def _joined(self, left: Known, right: Known, varying: set[Unknown] | None = None) -> Known:
        """What both have in common. In a loop, `varying` holds the unknowns that stand for any number."""
        if left is None and right is not None and varying is not None:  # its unknowns are those of one iteration
            return tuple(self._joined(Unknown(), x, varying) if isinstance(x, Unknown) else x for x in right)
        if left is None or right is None:
            return right if left is None else left
        if isinstance(left, tuple):
            return tuple(self._joined(*pair, varying) for pair in zip(left, right, strict=True))
        if (varying and isinstance(left, Unknown) and left in varying) or self._are_equal(left, right):
            return left
        unknown = Unknown()
        if varying is not None:
            varying.add(unknown)
        return unknown

    def _after_loop(self, initial: Sequence[SSAValue], carried: Sequence[SSAValue], body: Block) -> list[Known]:
        return self._induce(initial, carried, lambda inside: list(map(inside.of, terminator(body).operands)))

    def _after_while(self, loop: scf.WhileOp) -> list[Known]:
        before, after = loop.before_region.block, loop.after_region.block
        passed: list[Known] = []

        def once(inside: Extents) -> list[Known]:
            passed[:] = map(inside.of, terminator(before).operands[1:])
            inside._known.update(zip(after.args, passed, strict=True))
            return list(map(inside.of, terminator(after).operands))

        self._induce(loop.arguments, before.args, once)
        self._known.update(zip(loop.results, passed, strict=True))
        return passed

    def _induce(
        self, initial: Sequence[SSAValue], carried: Sequence[SSAValue], once: Callable[["Extents"], list[Known]]
    ) -> list[Known]:
        """Assumes that the loop keeps each number and extent, and gives up those that one iteration does not keep."""
        state, varying = list(map(self.of, initial)), set[Unknown]()
        while True:
            progress = len(varying), sum(each is None for each in state)
            inside = Extents(self._known | dict(zip(carried, state, strict=True)), self._decide)
            state = [self._joined(*pair, varying) for pair in zip(state, once(inside), strict=True)]
            if progress == (len(varying), sum(each is None for each in state)):
                return state


def unknown_like(value: SSAValue) -> Known:
    return tuple(Unknown() for _ in range(value.type.rank)) if isinstance(value.type, ArrayType) else Unknown()
