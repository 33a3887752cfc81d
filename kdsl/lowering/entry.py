"""Adds the packed function, which checks and unpacks the arguments, calls the kernel and packs its results."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, f64, i64
from xdsl.ir import Attribute, Block, SSAValue

from kdsl.dialects import kd, packed
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import Parameter, function_of, kernel_of, parameters_of, result_dtypes_of
from kdsl.dialects.locations import suggest_name
from kdsl.dialects.types import ArrayType
from kdsl.frontend.context import literal
from kdsl.frontend.conversions import cast
from kdsl.interface.abi import DLPACK_BFLOAT, DLPACK_TYPE_CODES, DeviceType, Tag
from kdsl.interface.dtypes import is_bfloat16, kind_of, part_of
from kdsl.interface.signature import MAX_EXTENT
from kdsl.rewrites.watching import step

_TAGS = {"b": Tag.BOOL, "i": Tag.INT, "u": Tag.INT, "f": Tag.FLOAT}
_INT, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)


@step
def add_packed_entry(module: ModuleOp, device: DeviceType) -> None:
    kernel = kernel_of(module)
    name, parameters, dtypes = kernel.sym_name.data, parameters_of(kernel), result_dtypes_of(kernel)
    block = Block(arg_types=[packed.pointer, i64, packed.pointer])
    values, count, result = block.args
    values.name_hint, count.name_hint, result.name_hint = "arguments", "count", "result"
    b = Builder(block)
    b.location = kernel.location
    several = len(dtypes) > 1
    expected = len(parameters) + several
    b.check(b.op("eq", count, expected), "TypeError", f"{name} takes {expected} packed arguments, not {{}}", count)
    arguments = []
    for position, (parameter, type) in enumerate(zip(parameters, kernel.body.block.arg_types, strict=True)):
        slot = _Slot(b, values, position, f"argument '{literal(parameter.name)}' of {name}")
        arguments.append(slot.array(type, device) if isinstance(type, ArrayType) else slot.scalar(parameter))
        suggest_name(arguments[-1], parameter.name)
    destination = _Slot(b, values, len(parameters), f"the last argument of {name}").pointer() if several else result
    results = b.create(func.CallOp, arguments, kernel.function_type.outputs.data, callee=SymbolRefAttr(name)).results
    for position, (payload, tag) in enumerate(_payloads(b, results, dtypes)):
        b.create(packed.PutOp, [payload, destination], position=position, tag=tag)
    b.create(func.ReturnOp)
    entry = function_of(f"{name}.packed", block, kernel.location)
    entry.attributes[packed.ENTRY] = StringAttr(device.name)
    module.body.block.insert_op_before(entry, kernel)


def _payloads(
    b: Builder, results: Sequence[SSAValue], dtypes: Sequence[np.dtype[Any]]
) -> Iterator[tuple[SSAValue, Tag]]:
    remaining = zip(results, dtypes, strict=True)
    for value, dtype in remaining:
        if isinstance(value.type, ArrayType):
            origin, _ = next(remaining)
            yield b.arithmetic(kd.AddressOp, [value], i64), Tag.OPAQUE_POINTER
            yield b.create(packed.HandOverOp, [value], [packed.pointer]).result, Tag.OPAQUE_POINTER
            yield from ((number, Tag.INT) for number in (origin, *b.shape(value), *b.strides(value)))
        else:
            yield cast(b, value, dtype, _FLOAT if kind_of(dtype) == "f" else _INT), _TAGS[kind_of(dtype)]


class _Slot:
    def __init__(self, b: Builder, values: SSAValue, position: int, subject: str) -> None:
        self._b, self._values, self._position, self._subject = b, values, position, subject
        self._tag = self._read(packed.TagOp, i64)

    def _read(self, query: type[packed.SlotQuery], type: Attribute) -> SSAValue:
        return self._b.create(query, [self._values], [type], position=self._position).result

    def _require(self, holds: SSAValue, what: str, kind: str = "TypeError") -> None:
        self._b.check(holds, kind, f"{self._subject} must be {what}")

    def _has_tag(self, *tags: Tag) -> SSAValue:
        return self._b.any([self._b.op("eq", self._tag, tag) for tag in tags])

    def pointer(self) -> SSAValue:
        self._require(self._has_tag(Tag.OPAQUE_POINTER), "a pointer to the results")
        return self._read(packed.PayloadOp, packed.pointer)

    def scalar(self, parameter: Parameter) -> SSAValue:
        b, dtype = self._b, parameter.dtype
        if kind_of(dtype) == "f":
            self._require(self._has_tag(Tag.FLOAT), "a float")
            return cast(b, self._read(packed.PayloadOp, f64), _FLOAT, dtype)
        self._require(self._has_tag(Tag.INT, Tag.BOOL), "an integer")
        wide = self._read(packed.PayloadOp, i64)
        narrow = cast(b, wide, _INT, dtype)
        self._require(b.op("eq", cast(b, narrow, dtype, _INT), wide), f"in the range of {dtype}", "OverflowError")
        return narrow

    def array(self, type: ArrayType, device: DeviceType) -> SSAValue:
        b, dtype = self._b, type.dtype
        self._require(self._has_tag(Tag.DLTENSOR_POINTER, Tag.TENSOR_OBJECT), "a tensor")
        tensor = self._read(packed.TensorOp, packed.pointer)

        def has(**fields: Any) -> SSAValue:
            found = (b.create(packed.FieldOp, [tensor], [i64], field=field).result for field in fields)
            return b.all([b.op("eq", value, int(wanted)) for value, wanted in zip(found, fields.values(), strict=True)])

        code = DLPACK_BFLOAT if is_bfloat16(dtype) else DLPACK_TYPE_CODES[dtype.kind]
        matches = has(type_code=code, bits=8 * dtype.itemsize, lanes=1, ndim=type.rank)
        self._require(matches, f"a {dtype} tensor of rank {type.rank}")
        self._require(has(device_type=device), f"on the {device.name} device")
        array = b.create(packed.ArrayOp, [tensor], [type]).result
        aligned = b.op("eq", b.op("andi", b.arithmetic(kd.AddressOp, [array], i64), part_of(dtype).itemsize - 1), 0)
        empty = [b.op("eq", extent, 0) for extent in b.shape(array)]
        sound = b.all([b.any([aligned, *empty]), *(b.op("ule", extent, MAX_EXTENT) for extent in b.shape(array))])
        self._require(sound, "aligned, with extents from 0 to 2**48", "ValueError")
        return array
