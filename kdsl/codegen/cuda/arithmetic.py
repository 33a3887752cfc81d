"""Lane-wise operations as C++. The type `Int` and the other helpers give them the meaning that `opcodes` states."""

from collections.abc import Sequence

from xdsl.dialects.builtin import f32, f64, i1, i8
from xdsl.ir import Attribute

from kdsl.codegen.cuda.syntax import Code, call, choice, infix, integer, literal, negation, prefix, scalar_name, typed
from kdsl.dialects.opcodes import CASTS, COMPARISONS
from kdsl.dialects.types import bit_width, is_float, is_half

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
_OPERATORS = {"addi": "+", "subi": "-", "muli": "*", "divsi": "/", "remsi": "%", "addf": "+", "subf": "-"}
_OPERATORS |= {"andi": "&", "ori": "|", "xori": "^", "shli": "<<", "shrsi": ">>"}
_OPERATORS |= {"eq": "==", "ne": "!=", "f.une": "!=", "f.oeq": "=="}
_OPERATORS |= {kind + name: _RELATIONS[name] for kind in ("s", "f.o") for name in _OPPOSITES}
_LOGIC = {"andi": "&&", "ori": "||", "xori": "!=", "ne": "!=", "eq": "=="}
_HELPERS = {
    "divui": "unsigned_div",
    "remui": "unsigned_mod",
    "shrui": "unsigned_shift",
    "minui": "unsigned_min",
    "maxui": "unsigned_max",
    "ult": "unsigned_less",
    "floordivsi": "floor_div",
    "floormod": "floor_mod",
    "absi": "absolute",
    "ctpop": "count_ones",
    "ctlz": "leading_zeros",
    "cttz": "trailing_zeros",
    **dict.fromkeys(("minsi", "min"), "lesser"),
    **dict.fromkeys(("maxsi", "max"), "greater"),
    "minimumf": "minimum",
    "maximumf": "maximum",
    "f.uno": "unordered",
    "f.one": "less_or_greater",
}
_NEGATED = {"uge": "ult", "ule": "ugt", "f.ord": "f.uno", "f.ueq": "f.one"}
_LIBRARY = {"absf": "fabs", "roundeven": "rint", "minnumf": "fmin", "maxnumf": "fmax"}
_LIBRARY |= {name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "round", "copysign")}
_UNFUSED = {"mulf": "mul", "divf": "div"}  # nvcc would fuse `*` with a sum, and `/` too if it divides by a power of 2

LIBRARY_NAMES = tuple(name + suffix for name in _LIBRARY.values() for suffix in ("", "f"))


def expression(opcode: str, operands: Sequence[Code], source: Attribute, result: Attribute) -> Code | None:
    """None if there is no such operation. `source` is the type of the last operand. No operand is repeated."""
    if opcode == "select":
        return choice(*operands)
    if opcode == "index_cast":
        return operands[0]
    if opcode in CASTS:
        return _cast(opcode, typed(operands[0], source), source, result)
    if source == i1:
        return _on_bools(opcode, operands)
    first, *others = operands
    if opcode == "addi" and others[0].is_plain and others[0].text[1:].isdigit() and others[0].text[0] == "-":
        if int(others[0].text[1:]) < 1 << (bit_width(source) - 1):
            return infix(typed(first, source), "-", integer(int(others[0].text[1:])))
    if opcode in _OPERATORS:
        return infix(typed(first, source) if others[0].is_plain else first, _OPERATORS[opcode], others[0])
    if opcode in _HELPERS:
        return call(_HELPERS[opcode], typed(first, source), *others)
    if opcode == "ugt":
        return expression("ult", operands[::-1], source, result)
    if opcode in _NEGATED and (opposite := expression(_NEGATED[opcode], operands, source, result)):
        return negation(opposite)
    if opcode.startswith("f.u"):
        return negation(infix(first, _OPPOSITES[opcode[3:]], others[0]))
    if opcode in ("f.true", "f.false"):
        return literal(opcode == "f.true", i1)
    return _on_floats(opcode, operands, source)


def _on_floats(opcode: str, operands: Sequence[Code], type: Attribute) -> Code | None:
    if opcode in _LIBRARY:
        return call(_LIBRARY[opcode] + "f" * (type == f32), *operands)
    if opcode in _UNFUSED:
        return call(f"__{'f' if type == f32 else 'd'}{_UNFUSED[opcode]}_rn", *operands)
    if opcode == "rsqrt" and (root := _on_floats("sqrt", operands, type)):
        return _on_floats("divf", [literal(1, type), root], type)
    return prefix("-", operands[0]) if opcode == "negf" else None


def _on_bools(opcode: str, operands: Sequence[Code]) -> Code | None:
    if opcode == "xori" and operands[1].text == "true":
        return negation(operands[0])
    if opcode in _LOGIC:
        return infix(operands[0], _LOGIC[opcode], operands[1])
    extension = "extui" if opcode.endswith("ui") or opcode == "ctpop" else "extsi"
    wide = expression(opcode, [_cast(extension, operand, i1, i8) for operand in operands], i8, i8)
    return wide if wide is None or opcode in COMPARISONS else _cast("trunci", wide, i8, i1)


def _cast(opcode: str, value: Code, source: Attribute, result: Attribute) -> Code:
    name = scalar_name(result)
    if opcode == "bitcast":
        return value if is_half(source) or is_half(result) else call(f"bit_cast<{name}>", value)
    if opcode.startswith("fpto"):  # C++'s own cast is undefined out of range
        whole = "u" * (opcode == "fptoui") + ("ll" if bit_width(result) > 32 else "int")
        value = call(f"__{scalar_name(source)}2{whole}_rz", value)
    elif is_half(source):
        value = call(f"from_{scalar_name(source)}", value)
        return value if result == f32 else call(name, value)
    elif is_half(result):
        return call(f"to_{name}", call("round_to_odd", value) if source == f64 else value)
    elif source == i1 and opcode in ("extsi", "sitofp"):
        return call(name, Code(f"-int({value})"))
    elif source != i1 and opcode in ("extui", "uitofp"):
        value = call("as_unsigned", value)
    if result == i1 and not is_float(source):
        return infix(infix(value, "&", integer(1)), "!=", integer(0))
    return call(name, value)
