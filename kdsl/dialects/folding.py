"""The identities that the builder applies to every lane-wise operation. None changes a result by a bit."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from xdsl.dialects import arith
from xdsl.ir import Attribute, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.opcodes import CASTS, INT_COMPARISONS, constant_of, definition, integer_of
from kdsl.dialects.types import bit_width, is_float

if TYPE_CHECKING:
    from kdsl.dialects.builder import Builder

_ON_SIGNED: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "minsi": min,
    "maxsi": max,
    "floordivsi": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
}
_COMMUTATIVE = frozenset({"addi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "eq", "ne"})
_RIGHT_IDENTITY = {
    **dict.fromkeys(("addi", "subi", "ori", "xori", "shli", "shrui", "shrsi"), 0),
    **dict.fromkeys(("muli", "floordivsi", "divui"), 1),
    "andi": -1,
}
_RIGHT_ABSORBER = {"muli": 0, "andi": 0, "ori": -1}
_IDEMPOTENT = frozenset({"andi", "ori", "minsi", "maxsi"})
_NEGATED = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
_NEGATED |= {negation: predicate for predicate, negation in _NEGATED.items()}
# For each test of x against y: what choosing x gives, and what choosing y gives. Where NaN fails it, `no` comes first.
_EXTREMES = {"sgt": ("maxsi", "minsi"), "sge": ("maxsi", "minsi"), "slt": ("minsi", "maxsi"), "sle": ("minsi", "maxsi")}
_EXTREMES |= {"ugt": ("maxui", "minui"), "uge": ("maxui", "minui"), "ult": ("minui", "maxui")}
_EXTREMES |= {"ule": ("minui", "maxui"), "f.ogt": ("max", "min"), "f.olt": ("min", "max")}


def fold(b: "Builder", opcode: str, operands: Sequence[SSAValue], type: Attribute) -> SSAValue | None:
    """A simpler value that equals the operation, if there is one."""
    if opcode == "select":
        return _fold_select(b, *operands)
    if opcode in CASTS:
        return _fold_cast(b, opcode, operands[0], type)
    if opcode in _SHAPE_FOLDS:
        return _SHAPE_FOLDS[opcode](b, *operands)
    if len(operands) == 2 and not is_float(operands[0].type):
        return _fold_integers(b, opcode, operands[0], operands[1], type)
    return None


def _fold_integers(b: "Builder", opcode: str, x: SSAValue, y: SSAValue, type: Attribute) -> SSAValue | None:
    left, right = integer_of(x), integer_of(y)
    if right is None:
        if left is not None and opcode in _COMMUTATIVE:
            return b.op(opcode, y, x)
        if opcode == "addi" and (difference := definition(y))[0] == "subi" and difference[1][1] is x:
            return difference[1][0]
        if x is y and opcode in _IDEMPOTENT:
            return x
        if x is y and (opcode == "subi" or opcode in _ON_SIGNED.keys() & INT_COMPARISONS):
            return b.constant(_ON_SIGNED[opcode](0, 0), type)
        return None
    if left is not None and opcode in _ON_SIGNED:
        return b.constant(_ON_SIGNED[opcode](left, right), type)
    if _RIGHT_IDENTITY.get(opcode) == right:
        return x
    if _RIGHT_ABSORBER.get(opcode) == right:
        return y
    if opcode == "subi":
        return b.op("addi", x, -right)
    match opcode, definition(x):
        case ("addi", ("addi", (inner, offset))) | ("xori", ("xori", (inner, offset))):
            if (earlier := integer_of(offset)) is not None:
                return b.op(opcode, inner, _ON_SIGNED[opcode](earlier, right))
        case "xori", (str(predicate), compared) if predicate in _NEGATED and right:
            return b.op(_NEGATED[predicate], *compared)
    return None


def _fold_cast(b: "Builder", opcode: str, x: SSAValue, type: Attribute) -> SSAValue | None:
    if x.type == type:
        return x
    number = constant_of(x)
    if number is not None and opcode in ("extsi", "trunci", "extf"):
        return b.constant(number, type)
    if number is not None and opcode == "extui":
        return b.constant(number % (1 << bit_width(x.type)), type)
    match opcode, definition(x):
        case "truncf", ("extf", (narrow,)) if narrow.type == type:
            return narrow
        case "trunci", ("extsi" | "extui" as extension, (narrow,)):
            return b.op("trunci" if bit_width(narrow.type) > bit_width(type) else extension, narrow, to=type)
        case ("bitcast", ("bitcast", (first,))) | ("extui", ("extui", (first,))) | ("extsi", ("extsi", (first,))):
            return b.op(opcode, first, to=type)
    return None


def _fold_select(b: "Builder", condition: SSAValue, yes: SSAValue, no: SSAValue) -> SSAValue | None:
    if (known := integer_of(condition)) is not None:
        return yes if known else no
    if yes is no:
        return yes
    if yes.type == condition.type:
        if condition is yes or condition is no:
            return b.op("ori", condition, no) if condition is yes else b.op("andi", condition, yes)
        if (known := integer_of(yes)) is not None:
            return b.op("ori", condition, no) if known else b.op("andi", b.not_(condition), no)
        if (known := integer_of(no)) is not None:
            return b.op("ori", b.not_(condition), yes) if known else b.op("andi", condition, yes)
    match definition(condition):
        case str(predicate), (x, y) if predicate in _EXTREMES:
            if (x, y) == (yes, no):
                return b.op(_EXTREMES[predicate][0], no, yes)
            if (x, y) == (no, yes):
                return b.op(_EXTREMES[predicate][1], no, yes)
    return None


def _fold_extent(b: "Builder", x: SSAValue) -> SSAValue | None:
    if (number := integer_of(x)) is not None:
        return b.constant(max(number, 0))
    match definition(x):
        case "addi", (inner, offset) if isinstance(inner.owner, kd.ExtentOp) and (integer_of(offset) or 0) < 0:
            if isinstance(whole := inner.owner.operand.owner, arith.AddiOp) and isinstance(whole.lhs.owner, kd.DimOp):
                return b.op("extent", b.add(inner.owner.operand, offset))
    return x if isinstance(x.owner, kd.DimOp | kd.ExtentOp | kd.MeetOp | kd.BoundOp) else None


def _fold_bound(b: "Builder", index: SSAValue, extent: SSAValue) -> SSAValue | None:
    number, size = integer_of(index), integer_of(extent)
    if number is not None and size is not None:
        return b.constant(slice(number).indices(size)[1])
    return index if number == 0 or index is extent else None


def _fold_meet(b: "Builder", x: SSAValue, y: SSAValue) -> SSAValue | None:
    if (number := integer_of(x)) is not None:
        return y if number == 1 else x
    return x if x is y or integer_of(y) == 1 else None


def _fold_stretch(b: "Builder", index: SSAValue, own: SSAValue, full: SSAValue) -> SSAValue | None:
    if (number := integer_of(own)) is not None or own is full or integer_of(index) == 0:
        return b.constant(0) if number == 1 else index
    if isinstance(outer := index.owner, kd.StretchOp) and outer.own is full:
        return b.op("stretch", outer.index, own, outer.full)
    return None


_SHAPE_FOLDS: dict[str, Callable[..., SSAValue | None]] = {
    "usually": lambda _, condition: None if integer_of(condition) is None else condition,
    "extent": _fold_extent,
    "bound": _fold_bound,
    "meet": _fold_meet,
    "stretch": _fold_stretch,
}
