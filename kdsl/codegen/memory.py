"""Addresses, and loads and stores of scalars."""

from collections.abc import Sequence

from llvmlite import ir

from kdsl.codegen.values import (
    Array,
    Native,
    element_pointer,
    from_stored,
    splat,
    stored_type,
    to_stored,
)


def size_of(element: Native) -> int:
    return int(element.width // 8) if isinstance(element, ir.IntType) else 4 if element == ir.FloatType() else 8


def address_of(b: Native, array: Array, indices: Sequence[Native], element: Native) -> Native:
    """One step for each axis, so that LLVM hoists what the outer axes add. Vector indices give a vector."""
    pointer, offsets = array.data, []
    for index, stride in zip(indices, array.strides, strict=False):
        if isinstance(index.type, ir.VectorType):
            offsets.append(b.mul(index, splat(b, stride, index.type.count)))
        else:
            pointer = element_pointer(b, pointer, element, b.mul(index, stride))
    for offset in offsets[1:]:
        offsets[0] = b.add(offsets[0], offset)
    return element_pointer(b, pointer, element, offsets[0]) if offsets else pointer


def load(b: Native, array: Array, indices: Sequence[Native], type: Native) -> Native:
    element = stored_type(type)
    return from_stored(b, b.load(address_of(b, array, indices, element), typ=element, align=size_of(element)), type)


def store(b: Native, value: Native, array: Array, indices: Sequence[Native]) -> None:
    value = to_stored(b, value)
    b.store(value, address_of(b, array, indices, value.type), align=size_of(value.type))
