"""The IR's types, and how NumPy's dtypes map to them."""

import functools
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from xdsl.dialects.builtin import (
    AnyFloat,
    ComplexType,
    IntAttr,
    IntegerType,
    Signedness,
    StringAttr,
    VectorType,
    bf16,
    f16,
    f32,
    f64,
    i1,
)
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from kdsl.interface.dtypes import dtype_named, part_of

_FLOATS: dict[str, Attribute] = {"float16": f16, "bfloat16": bf16, "float32": f32, "float64": f64}
_FLOAT_NAMES = {type: name for name, type in _FLOATS.items()}
_NO_AXIS = -1


@irdl_attr_definition
class ArrayType(ParametrizedAttribute, TypeAttribute):
    """`!kd.array<f32, 2>`: an address, with run-time extents and strides. `unit 1` adds that axis 1 has stride 1.

    An access to a complex array takes one more index: 0 for the real part and 1 for the imaginary.
    """

    name = "kd.array"

    element: Attribute
    rank_attr: IntAttr
    unit_attr: IntAttr

    @staticmethod
    def of(dtype: np.dtype[Any], rank: int, unit_axis: int | None = None) -> "ArrayType":
        element = IntegerType(8 * dtype.itemsize, Signedness.UNSIGNED) if dtype.kind == "u" else scalar_type(dtype)
        element = ComplexType(element) if dtype.kind == "c" else element  # type: ignore[type-var]
        return ArrayType(element, IntAttr(rank), IntAttr(_NO_AXIS if unit_axis is None else unit_axis))

    @property
    def rank(self) -> int:
        return self.rank_attr.data

    @property
    def is_complex(self) -> bool:
        return isinstance(self.element, ComplexType)

    @property
    def parts(self) -> tuple[tuple[int, ...], ...]:
        """For each scalar of an element, the indices that follow the element's own."""
        return ((0,), (1,)) if self.is_complex else ((),)

    @property
    def index_count(self) -> int:
        return self.rank + self.is_complex

    @property
    def unit_axis(self) -> int | None:
        return None if self.unit_attr.data == _NO_AXIS else self.unit_attr.data

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.element)

    @property
    def scalar(self) -> Attribute:
        """The type of a loaded element: `arith` works on signless integers."""
        return scalar_type(self.dtype)

    def with_unit_axis(self, axis: int | None) -> "ArrayType":
        return ArrayType.of(self.dtype, self.rank, axis)

    def print_parameters(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(self.element)
            printer.print_string(f", {self.rank}" + ("" if self.unit_axis is None else f", unit {self.unit_axis}"))

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            element = parser.parse_type()
            parser.parse_punctuation(",")
            rank, unit_axis = parser.parse_integer(), _NO_AXIS
            if parser.parse_optional_punctuation(","):
                parser.parse_keyword("unit")
                unit_axis = parser.parse_integer()
        return element, IntAttr(rank), IntAttr(unit_axis)


def array_type(value: SSAValue) -> ArrayType:
    assert isinstance(value.type, ArrayType)
    return value.type


@functools.cache
def scalar_type(dtype: np.dtype[Any]) -> Attribute:
    """For a complex dtype, that of its parts."""
    if dtype.kind == "b":
        return i1
    return IntegerType(8 * dtype.itemsize) if dtype.kind in "iu" else _FLOATS[part_of(dtype).name]


@functools.cache
def dtype_of(scalar: Attribute) -> np.dtype[Any]:
    """The dtype that stores `scalar`; a signless integer counts as signed."""
    if isinstance(scalar, ComplexType):
        return np.dtype(f"complex{2 * bit_width(scalar.element_type)}")
    if not isinstance(scalar, IntegerType):
        return dtype_named(_FLOAT_NAMES[scalar])
    if scalar == i1:
        return np.dtype(bool)
    return np.dtype(f"{'uint' if scalar.signedness.data is Signedness.UNSIGNED else 'int'}{scalar.bitwidth}")


@functools.cache
def with_lanes(scalar: Attribute, lanes: int | None) -> Attribute:
    return scalar if lanes is None else VectorType(scalar, [lanes])


def lanes_of(type: Attribute) -> int | None:
    return type.shape.data[0].data if isinstance(type, VectorType) else None


def element_of(type: Attribute) -> Attribute:
    element: Attribute = type.element_type if isinstance(type, VectorType) else type
    return element


def bit_width(type: Attribute) -> int:
    """Of a scalar, or of a vector's lanes."""
    width: int = element_of(type).bitwidth  # type: ignore[attr-defined]
    return width


def is_float(type: Attribute) -> bool:
    return isinstance(element_of(type), AnyFloat)


def is_half(type: Attribute) -> bool:
    return is_float(type) and bit_width(type) == 16


def text_attr(text: str) -> StringAttr:
    """Users' text as an attribute. It is percent-encoded, because xDSL parses only ASCII back into a string."""
    return StringAttr(quote(text, safe=" !#$&'()*+,/:;<=>?@[]^`{|}", errors="surrogatepass"))


def text_of(attribute: Attribute) -> str:
    assert isinstance(attribute, StringAttr)
    return unquote(attribute.data, errors="surrogatepass")
