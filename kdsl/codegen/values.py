"""How the IR's types and values look in LLVM. An array takes several: its address, shape and strides."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute

from kdsl.dialects.packed import PointerType
from kdsl.dialects.types import ArrayType, bit_width, element_of, is_float, lanes_of

type Native = Any  # llvmlite has no type annotations
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()


class Array(NamedTuple):
    data: Native
    shape: Sequence[Native]
    strides: Sequence[Native]

    @staticmethod
    def of(type: ArrayType, parts: Sequence[Native]) -> "Array":
        strides = [I64(1) if axis == type.unit_axis else stride for axis, stride in enumerate(parts[1 + type.rank :])]
        return Array(parts[0], parts[1 : 1 + type.rank], strides)

    def in_parts(self, b: Native) -> "Array":
        """A complex array as one of floats, with one more axis."""
        doubled = [I64(2 * s.constant) if isinstance(s, ir.Constant) else b.add(s, s) for s in self.strides]
        return Array(self.data, [*self.shape, I64(2)], [*doubled, I64(1)])

    @property
    def parts(self) -> list[Native]:
        return [self.data, *self.shape, *self.strides]


@functools.cache
def native_type(type: Attribute) -> Native:
    if lanes := lanes_of(type):
        return ir.VectorType(native_type(element_of(type)), lanes)
    if isinstance(type, PointerType):
        return POINTER
    if is_float(type) and bit_width(type) > 16:  # the others are only ever loaded, stored and converted
        return ir.FloatType() if bit_width(type) == 32 else ir.DoubleType()
    return I64 if isinstance(type, IndexType) else ir.IntType(bit_width(type))


def part_types(type: Attribute, pointer: Native = POINTER) -> list[Native]:
    return [pointer, *[I64] * (2 * type.rank)] if isinstance(type, ArrayType) else [native_type(type)]


def shaped_like(element: Native, other: Native) -> Native:
    return ir.VectorType(element, other.count) if isinstance(other, ir.VectorType) else element


def stored_type(type: Native) -> Native:
    """A bool takes a byte in memory."""
    return shaped_like(I8, type) if getattr(type, "element", type) == I1 else type


def to_stored(b: Native, value: Native) -> Native:
    type = stored_type(value.type)
    return value if type == value.type else b.zext(value, type)


def from_stored(b: Native, value: Native, type: Native) -> Native:
    return value if type == value.type else b.icmp_unsigned("!=", value, value.type(None))


def number(type: Native, value: int | float) -> Native:
    return type([type.element(value)] * type.count) if isinstance(type, ir.VectorType) else type(value)


def lane_numbers(lanes: Sequence[int], element: Native = I32) -> Native:
    return ir.VectorType(element, len(lanes))([element(lane) for lane in lanes])


def splat(b: Native, scalar: Native, lanes: int) -> Native:
    type = ir.VectorType(scalar.type, lanes)
    if isinstance(scalar, ir.Constant):
        return type([scalar] * lanes)
    first = b.insert_element(type(ir.Undefined), scalar, I32(0))
    return b.shuffle_vector(first, type(ir.Undefined), lane_numbers([0] * lanes))


def byte_offset(b: Native, pointer: Native, offset: Native | int) -> Native:
    return element_pointer(b, pointer, I8, I64(offset) if isinstance(offset, int) else offset)


def element_pointer(b: Native, pointer: Native, element: Native, offset: Native) -> Native:
    """Not `inbounds`: the first lane of a masked access may lie outside the array."""
    result = b.gep(pointer, [offset], source_etype=element)
    # llvmlite would keep an alloca's typed pointer, and does not know that a vector gives a vector.
    space = getattr(pointer.type, "element", pointer.type).addrspace
    result.type = shaped_like(ir.PointerType(addrspace=space), offset.type)
    return result


def call(b: Native, name: str, result: Native, *arguments: Native) -> Native:
    """Call an external function or an intrinsic, declaring it first if need be."""
    function = b.module.globals.get(name)
    if function is None:
        function = ir.Function(b.module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
    return b.call(function, arguments)


def mangled(type: Native) -> str:
    """As the name of an overloaded intrinsic spells it."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{mangled(type.element)}"
    return "p0" if isinstance(type, ir.PointerType) else str(type.intrinsic_name)


def constant_global(module: Native, value: Native, address_space: int = 0) -> Native:
    variable = ir.GlobalVariable(module, value.type, module.get_unique_name("constant"), address_space)
    variable.initializer, variable.global_constant, variable.linkage = value, True, "private"
    variable.type = ir.PointerType(addrspace=address_space)
    return variable


def c_string(module: Native, text: str) -> Native:
    data = bytearray(text.replace("\0", "\\0") + "\0", "utf-8", "backslashreplace")
    return constant_global(module, ir.ArrayType(I8, len(data))(data))
