"""C++ expressions, types and literals."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from xdsl.dialects.builtin import IndexType, f16, f32, i1, i8
from xdsl.ir import Attribute

from kdsl.dialects.types import ArrayType, bit_width, dtype_of, element_of, is_float, is_half, lanes_of

LANE = "lane"


class Binding(IntEnum):
    """How tightly an expression holds together. Operators whose order is hard to remember get parentheses."""

    LOOSE = 0
    CONJUNCTION = 1
    COMPARISON = 2
    SUM = 3
    PRODUCT = 4
    PREFIX = 5
    WHOLE = 6


_BINDINGS = dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Binding.COMPARISON) | {"&&": Binding.CONJUNCTION}
_BINDINGS |= dict.fromkeys("+-", Binding.SUM) | dict.fromkeys("*/%", Binding.PRODUCT)


@dataclass(frozen=True)
class Code:
    """An expression. That of a vector gives the lane whose number is the variable `lane`."""

    text: str
    binding: Binding = Binding.WHOLE
    is_plain: bool = False  # it stands for an integer, but has one of C++'s own types, which do not wrap
    lanes: tuple["Code", ...] = ()  # of a vector, where each has its own expression

    def __str__(self) -> str:
        return self.text

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def is_simple(self) -> bool:
        """Whether it costs nothing to repeat."""
        return not self.lanes and bool(re.fullmatch(r"-?[\w.]+(e[-+]\w+)?(\[\w+\])?", self.text))

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"\b{name}\b", self.text)) or any(lane.mentions(name) for lane in self.lanes)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def lane_list(lanes: Iterable[Code]) -> str:
    return "{{" + listed(lanes) + "}}"


def call(function: str, *arguments: object) -> Code:
    return Code(f"{function}({listed(arguments)})")


def infix(left: Code, operator: str, right: Code) -> Code:
    if (binding := _BINDINGS.get(operator)) is None:
        least = Binding.COMPARISON if operator == "||" else Binding.PREFIX
        return Code(f"{left.within(least)} {operator} {right.within(least)}", Binding.LOOSE)
    first = left.within(binding + (binding is Binding.COMPARISON))
    return Code(f"{first} {operator} {right.within(binding + 1)}", binding)


def prefix(operator: str, operand: Code) -> Code:
    return Code(operator + operand.within(Binding.WHOLE), Binding.PREFIX)


def negation(condition: Code) -> Code:
    return prefix("!", condition)


def choice(condition: Code, yes: Code, no: Code) -> Code:
    parts = [part.within(Binding.CONJUNCTION) for part in (condition, yes, no)]
    return Code("{} ? {} : {}".format(*parts), Binding.LOOSE, yes.is_plain and no.is_plain)


def typed(code: Code, type: Attribute) -> Code:
    return call(scalar_name(type), code) if code.is_plain else code


def plain(code: Code) -> str:
    """An integer, for CUDA's own functions."""
    return code.text if code.is_plain else f"{code.within(Binding.WHOLE)}.value"


def scalar_name(type: Attribute) -> str:
    type = element_of(type)
    if is_float(type):
        return ("f16" if type == f16 else "bf16") if is_half(type) else "float" if type == f32 else "double"
    return "i64" if isinstance(type, IndexType) else "bool" if type == i1 else f"i{bit_width(type)}"


def stored_name(type: Attribute) -> str:
    """A bool in memory is a byte of any value."""
    return scalar_name(i8 if element_of(type) == i1 else type)


def element_name(type: ArrayType) -> str:
    return f"Lanes<{stored_name(type.scalar)}, 2>" if type.is_complex else stored_name(type.scalar)


def type_name(type: Attribute) -> str:
    if isinstance(type, ArrayType):
        return f"Array<{element_name(type)}, {type.rank}>"
    return f"Lanes<{scalar_name(type)}, {lanes}>" if (lanes := lanes_of(type)) else scalar_name(type)


def integer(number: int) -> Code:
    if number == -(1 << 63):
        return Code(f"{number + 1} - 1", Binding.SUM, is_plain=True)
    if abs(number) >= 1 << 63:
        high, low = divmod(number + (1 << 63), 1 << 64)
        return infix(infix(call("i128", integer(high)), "<<", integer(64)), "+", integer(low - (1 << 63)))
    return Code(str(number), Binding.PREFIX if number < 0 else Binding.WHOLE, is_plain=True)


def literal(number: int | float, type: Attribute) -> Code:
    if not is_float(type):
        return Code("true" if number else "false") if type == i1 else integer(int(number))
    value = dtype_of(type).type(number)
    bits = int(value.view(f"i{value.itemsize}"))
    if is_half(type):
        return call(scalar_name(type), bits)
    if not np.isfinite(value):
        return call(f"bit_cast<{scalar_name(type)}>", f"{bits % (1 << bit_width(type)):#x}u")
    return Code(str(value) + "f" * (type == f32), Binding.PREFIX if bits < 0 else Binding.WHOLE)
