"""Lane-wise operations, on scalars and vectors alike. Where LLVM leaves a case undefined, it is defined here."""

from collections.abc import Callable

from llvmlite import ir

from kdsl.codegen.values import I1, Native, call, mangled, number

_INSTRUCTIONS = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "andi": "and_",
    "ori": "or_",
    "xori": "xor",
    "addf": "fadd",
    "subf": "fsub",
    "mulf": "fmul",
    "divf": "fdiv",
    "negf": "fneg",
    "select": "select",
}
_CASTS = {
    "extsi": "sext",
    "extui": "zext",
    "trunci": "trunc",
    "extf": "fpext",
    "truncf": "fptrunc",
    **{name: name for name in ("sitofp", "uitofp", "fptosi", "fptoui", "bitcast")},
}
_INTRINSICS = {
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "absf": "fabs",
    "minnumf": "minimumnum",
    "maxnumf": "maximumnum",
    **{name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "round", "roundeven", "copysign", "ctpop")},
}
_INTRINSICS_WITH_FLAG = {"absi": "abs", "ctlz": "ctlz", "cttz": "cttz"}  # whether their edge case is poison
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def emit_arithmetic(b: Native, opcode: str, operands: list[Native], type: Native) -> Native | None:
    """None if there is no such operation."""
    if opcode in _INSTRUCTIONS:
        return getattr(b, _INSTRUCTIONS[opcode])(*operands)
    if opcode in _CASTS:
        result = getattr(b, _CASTS[opcode])(operands[0], type)
        return _freeze(b, result) if opcode.startswith("fpto") else result
    if opcode in _INTRINSICS:
        return call(b, f"llvm.{_INTRINSICS[opcode]}.{mangled(type)}", type, *operands)
    if opcode in _INTRINSICS_WITH_FLAG:
        return call(b, f"llvm.{_INTRINSICS_WITH_FLAG[opcode]}.{mangled(type)}", type, *operands, I1(0))
    if opcode in _COMPOSITE:
        return _COMPOSITE[opcode](b, *operands)
    if opcode.startswith("f."):
        compare = b.fcmp_unordered if opcode[2] == "u" else b.fcmp_ordered
        return compare(_RELATIONS.get(opcode[3:], opcode[2:]), *operands)
    if relation := _RELATIONS.get(opcode.lstrip("su")):
        return (b.icmp_signed if opcode[0] == "s" else b.icmp_unsigned)(relation, *operands)
    return None


def emit_update(b: Native, combiner: str, element: Native, value: Native) -> Native:
    """The element's next value, as `kd.update` defines it."""
    return b.fptrunc(emit_arithmetic(b, combiner, [b.fpext(element, value.type), value], value.type), element.type)


def _freeze(b: Native, value: Native) -> Native:
    frozen = ir.instructions.Instruction(b.block, value.type, "freeze", [value])
    b._insert(frozen)  # llvmlite has no method for it
    return frozen


def _is(b: Native, value: Native, constant: int) -> Native:
    return b.icmp_signed("==", value, number(value.type, constant))


def _unsigned_division(instruction: str) -> Callable[..., Native]:
    def divide(b: Native, x: Native, y: Native) -> Native:
        by_zero = _is(b, y, 0)
        return b.select(by_zero, x.type(None), getattr(b, instruction)(x, b.select(by_zero, number(y.type, 1), y)))

    return divide


def _signed_division(*, floors: bool, remainder: bool) -> Callable[..., Native]:
    def divide(b: Native, x: Native, y: Native) -> Native:
        zero, traps = x.type(None), b.or_(_is(b, y, 0), _is(b, y, -1))
        divisor = b.select(traps, number(y.type, 1), y)
        quotient, rest = b.sdiv(x, divisor), b.srem(x, divisor)
        if floors:
            too_high = b.and_(b.icmp_signed("!=", rest, zero), b.icmp_signed("<", b.xor(rest, divisor), zero))
            quotient, rest = b.add(quotient, b.sext(too_high, x.type)), b.select(too_high, b.add(rest, divisor), rest)
        return rest if remainder else b.select(traps, b.mul(x, y), quotient)

    return divide


def _shift(instruction: str) -> Callable[..., Native]:
    def shift(b: Native, x: Native, y: Native) -> Native:
        most = number(x.type, getattr(x.type, "element", x.type).width - 1)
        fits = b.icmp_unsigned("<=", y, most)
        if instruction == "ashr":
            return b.ashr(x, b.select(fits, y, most))
        return b.select(fits, getattr(b, instruction)(x, y), x.type(None))

    return shift


def _python_extreme(relation: str) -> Callable[..., Native]:
    return lambda b, x, y: b.select(b.fcmp_ordered(relation, y, x), y, x)


def _numpy_extreme(relation: str) -> Callable[..., Native]:
    def extreme(b: Native, x: Native, y: Native) -> Native:
        chosen = _python_extreme(relation)(b, y, x)
        # Frozen, it stays one instruction. With a constant, LLVM finds a shorter way by merging the two tests.
        return b.select(b.fcmp_unordered("uno", x, x), x, chosen if isinstance(y, ir.Constant) else _freeze(b, chosen))

    return extreme


_COMPOSITE: dict[str, Callable[..., Native]] = {
    "divui": _unsigned_division("udiv"),
    "remui": _unsigned_division("urem"),
    "divsi": _signed_division(floors=False, remainder=False),
    "remsi": _signed_division(floors=False, remainder=True),
    "floordivsi": _signed_division(floors=True, remainder=False),
    "floormod": _signed_division(floors=True, remainder=True),
    "shli": _shift("shl"),
    "shrui": _shift("lshr"),
    "shrsi": _shift("ashr"),
    "max": _python_extreme(">"),
    "min": _python_extreme("<"),
    "maximumf": _numpy_extreme(">"),
    "minimumf": _numpy_extreme("<"),
    "rsqrt": lambda b, x: b.fdiv(number(x.type, 1.0), emit_arithmetic(b, "sqrt", [x], x.type)),
    "index_cast": lambda b, x: x,
}
