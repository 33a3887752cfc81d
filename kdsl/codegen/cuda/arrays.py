"""Arrays, their accesses, and checks, as CUDA C++."""

import functools
import math
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.codegen.cuda.syntax import (
    Code,
    call,
    element_name,
    infix,
    integer,
    listed,
    negation,
    plain,
    stored_name,
    type_name,
)
from kdsl.codegen.cuda.writer import Writer
from kdsl.codegen.emitter import emits
from kdsl.dialects import device, kd
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import ArrayType, array_type, bit_width, element_of, text_of
from kdsl.interface.names import NameSupply

RECORD = "error"
_WORDS = {8: "char", 16: "short", 32: "int", 64: "long long"}


def array_literal(type: ArrayType, data: object, shape: Sequence[object], strides: Sequence[object]) -> Code:
    strides = [1 if axis == type.unit_axis else stride for axis, stride in enumerate(strides)]
    return Code(f"{type_name(type)}{{{data}, {{{listed(shape)}}}, {{{listed(strides)}}}}}")


def from_stored(code: Code, type: Attribute) -> Code:
    return infix(code, "!=", integer(0)) if element_of(type) == i1 else code


class ArrayWriter(Writer):
    def __init__(self, names: NameSupply, checks: Mapping[Operation, int]) -> None:
        super().__init__(names)
        self._checks = checks

    def _element(self, array: SSAValue, indices: Sequence[Code]) -> Code:
        rank = array_type(array).rank
        return Code(f"{self.get(array)}({listed(indices[:rank])})" + "".join(f"[{part}]" for part in indices[rank:]))

    def _at(self, array: SSAValue, indices: Sequence[SSAValue]) -> Code:
        return self._element(array, self.get_all(indices))

    def _fail_unless(self, op: Operation, holds: Code, kind: str, values: Sequence[Code]) -> None:
        self.write(f"if ({negation(holds)}) return {call('fail', RECORD, self._checks[op], *values)};  // {kind!a}")

    @emits(kd.CheckOp)
    def _check(self, op: kd.CheckOp) -> None:
        self._fail_unless(op, self.get(op.condition), text_of(op.kind), self.get_all(op.values))

    @emits(kd.IndexOp)
    def _index(self, op: kd.IndexOp) -> None:
        index, extent = self.steady(op.index), self.steady(op.extent)
        self.bind(
            op.result, checked := self.declare(i64, op.result.name_hint or "index", call("from_end", index, extent))
        )
        self._fail_unless(op, call("unsigned_less", checked, extent), "IndexError", [index, extent])

    @emits(kd.DimOp, kd.StrideOp)
    def _axis(self, op: kd.AxisQuery) -> Code:
        return Code(f"{self.get(op.array)}.{'shape' if isinstance(op, kd.DimOp) else 'strides'}[{op.axis.value.data}]")

    @emits(kd.AddressOp)
    def _address(self, op: kd.AddressOp) -> Code:
        return call("bit_cast<i64>", f"{self.get(op.array)}.data")

    @emits(kd.ViewOp)
    def _view(self, op: kd.ViewOp) -> Code:
        array, axes = self.get(op.array), range(len(op.indices), array_type(op.array).rank)
        shape, strides = ([f"{array}.{field}[{axis}]" for axis in axes] for field in ("shape", "strides"))
        return array_literal(array_type(op.result), f"&{self._at(op.array, op.indices)}", shape, strides)

    @emits(kd.StridedOp)
    def _strided(self, op: kd.StridedOp) -> Code:
        type, shape = array_type(op.result), [self.steady(extent) for extent in op.shape]
        data, own = f"&{self._at(op.array, op.indices)}", f"{self.get(op.array)}.data"
        if element_name(type) != element_name(array_type(op.array)) or len(op.indices) > array_type(op.array).rank:
            data, own = (f"reinterpret_cast<{element_name(type)}*>({pointer})" for pointer in (data, own))
        if doubtful := [f"{code} == 0" for code, extent in zip(shape, op.shape, strict=True) if not integer_of(extent)]:
            data = f"{' || '.join(doubtful)} ? {own} : {data}"
        return array_literal(type, data, shape, self.get_all(op.strides))

    @emits(kd.AbsentOp)
    def _absent(self, op: kd.AbsentOp) -> Code:
        type = array_type(op.results[0])
        return array_literal(type, "nullptr", [0] * type.rank, [0] * type.rank)

    def _dense(self, result: SSAValue, data: str, extents: Sequence[SSAValue]) -> Code:
        def product(factors: Sequence[SSAValue]) -> Code:
            known = math.prod(integer_of(factor) or 1 for factor in factors)
            codes = [self.steady(factor) for factor in factors if not integer_of(factor)]
            codes += [integer(known)] * (known != 1 or not codes)
            return functools.reduce(lambda left, right: infix(left, "*", right), codes)

        shape = [self.steady(extent) for extent in extents]
        return array_literal(
            array_type(result), data, shape, [product(extents[axis + 1 :]) for axis in range(len(shape))]
        )

    @emits(kd.ScratchOp)
    def _scratch(self, op: kd.ScratchOp) -> Code:
        name = self.name(f"{op.result.name_hint or 'scratch'}_data")
        count = max(math.prod(integer_of(extent) or 0 for extent in op.shape), 1)
        self.write(f"alignas({device.VECTOR_BYTES}) {element_name(array_type(op.result))} {name}[{count}];")
        return self._dense(op.result, name, op.shape)

    @emits(device.SharedOp)
    def _shared(self, op: device.SharedOp) -> Code:
        start = f"&shared_memory[{plain(self.get(op.offset))}]"
        return self._dense(op.result, f"reinterpret_cast<{element_name(array_type(op.result))}*>({start})", op.shape)

    @emits(kd.LoadOp)
    def _load(self, op: kd.LoadOp) -> Code:
        self.loads()
        return from_stored(self._at(op.array, op.indices), op.result.type)

    @emits(kd.StoreOp)
    def _store_element(self, op: kd.StoreOp) -> None:
        self.act(f"{self._at(op.array, op.indices)} = {self.get(op.value)};")

    @emits(kd.PrefetchOp)
    def _prefetch(self, op: kd.PrefetchOp) -> None:
        self.act(f'asm volatile("prefetch.L2 [%0];" :: "l"(&{self._at(op.array, op.indices)}));')

    @emits(kd.LookupOp)
    def _lookup(self, op: kd.LookupOp) -> Code:
        type, name, entries = op.result.type, self.name("table"), op.table.get_values()
        width, index = max(bit_width(type), 8), self.get(op.index)
        words = listed(f"{int(entry) % (1 << width):#x}" for entry in entries)
        self.write(f"static const unsigned {_WORDS[width]} {name}[] = {{{words}}};")
        position = call("unsigned_min", call("i64", index), len(entries) - 1)
        return from_stored(call(f"bit_cast<{stored_name(type)}>", f"{name}[{position}.value]"), type)
