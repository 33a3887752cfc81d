"""Arrays, checks, vectors and what only a GPU does, as CUDA C++."""

import functools
import math
from collections.abc import Mapping, Sequence

from xdsl.dialects import gpu
from xdsl.dialects.builtin import f32, f64, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.codegen.cuda.arithmetic import expression
from kdsl.codegen.cuda.syntax import (
    LANE,
    Binding,
    Code,
    call,
    choice,
    element_name,
    infix,
    integer,
    lane_list,
    listed,
    literal,
    negation,
    scalar_name,
    stored_name,
    type_name,
    typed,
)
from kdsl.codegen.cuda.writer import Writer, each_lane
from kdsl.codegen.emitter import emits
from kdsl.dialects import device, kd, simd, tile
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import ArrayType, array_type, bit_width, element_of, is_float, lanes_of, text_of
from kdsl.interface.names import NameSupply

RECORD = "error"
_REGISTERS = {
    gpu.ThreadIdOp: "threadIdx",
    gpu.BlockIdOp: "blockIdx",
    gpu.BlockDimOp: "blockDim",
    gpu.GridDimOp: "gridDim",
}
_SHUFFLES = {"idx": "__shfl_sync", "bfly": "__shfl_xor_sync", "up": "__shfl_up_sync", "down": "__shfl_down_sync"}
_ATOMICS = {"addi": "Add", "andi": "And", "ori": "Or", "xori": "Xor", "minui": "Min", "maxui": "Max"}
_WORDS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_SIGNED_ATOMICS = {"minsi": "Min", "maxsi": "Max"}


def array_literal(type: ArrayType, data: object, shape: Sequence[object], strides: Sequence[object]) -> Code:
    strides = [1 if axis == type.unit_axis else stride for axis, stride in enumerate(strides)]
    return Code(f"{type_name(type)}{{{data}, {{{listed(shape)}}}, {{{listed(strides)}}}}}")


def from_stored(code: Code, type: Attribute) -> Code:
    return infix(code, "!=", integer(0)) if element_of(type) == i1 else code


def _plain(code: Code) -> str:
    """An integer, for CUDA's own functions."""
    return code.text if code.is_plain else f"{code.within(Binding.WHOLE)}.value"


def _apply(opcode: str, operands: Sequence[Code], source: Attribute, result: Attribute) -> Code:
    code = expression(opcode, operands, source, result)
    assert code is not None
    return code


class DeviceWriter(Writer):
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
        start = f"&shared_memory[{_plain(self.get(op.offset))}]"
        return self._dense(op.result, f"reinterpret_cast<{element_name(array_type(op.result))}*>({start})", op.shape)

    @emits(kd.LoadOp)
    def _load(self, op: kd.LoadOp) -> Code:
        self.loads()
        return from_stored(self._at(op.array, op.indices), op.result.type)

    @emits(kd.StoreOp)
    def _store_element(self, op: kd.StoreOp) -> None:
        self.act(f"{self._at(op.array, op.indices)} = {self.get(op.value)};")

    @emits(kd.UpdateOp)
    def _update(self, op: kd.UpdateOp) -> None:
        combiner, type, wide = op.combiner.data, array_type(op.array).scalar, op.value.type
        element, is_word = self._at(op.array, op.indices), not is_float(type) and bit_width(type) >= 32
        if is_word and combiner in _ATOMICS:
            value = call("as_unsigned", typed(self.get(op.value), type))
            update = call(f"atomic{_ATOMICS[combiner]}", call("unsigned_address", element), value)
        elif is_word and combiner in _SIGNED_ATOMICS:
            update = call(
                f"atomic{_SIGNED_ATOMICS[combiner]}", f"&{element}.value", _plain(typed(self.get(op.value), type))
            )
        elif combiner == "addf" and type == wide and type in (f32, f64):
            update = call(
                *(("atomic_add", element) if type == f32 else ("atomicAdd", f"&{element}")), self.get(op.value)
            )
        else:
            old = from_stored(Code(name := self.name("old")), type)
            new = _apply(combiner, [old if type == wide else call("double", old), self.steady(op.value)], wide, wide)
            change = f"[=]({stored_name(type)} {name}) {{ return {call(stored_name(type), new)}; }}"
            update = call("atomic_change", element, change)
        self.act(f"{update};")

    @emits(kd.LookupOp)
    def _lookup(self, op: kd.LookupOp) -> Code:
        type, name, entries = op.result.type, self.name("table"), op.table.get_values()
        width, index = max(bit_width(type), 8), self.get(op.index)
        words = listed(f"{int(entry) % (1 << width):#x}" for entry in entries)
        self.write(f"static const unsigned {_WORDS[width]} {name}[] = {{{words}}};")
        position = call("unsigned_min", call("i64", index), len(entries) - 1)
        return from_stored(call(f"bit_cast<{stored_name(type)}>", f"{name}[{position}.value]"), type)

    @emits(simd.BroadcastOp)
    def _broadcast(self, op: simd.BroadcastOp) -> Code:
        return self.steady(op.scalar)

    @emits(simd.RampOp)
    def _ramp(self, op: simd.RampOp) -> Code:
        return call(scalar_name(op.result.type), LANE)

    @emits(simd.ShuffleOp)
    def _shuffle(self, op: simd.ShuffleOp) -> Code:
        name = self.whole(op.vector)
        return Code("", lanes=tuple(Code(f"{name}[{lane}]") for lane in op.lanes.get_values()))

    @emits(simd.ExtractOp)
    def _extract(self, op: simd.ExtractOp) -> Code:
        return Code(f"{self.whole(op.vector)}[{self.get(op.lane)}]")

    @emits(simd.InsertOp)
    def _insert(self, op: simd.InsertOp) -> Code:
        if (position := integer_of(op.lane)) is None:
            chosen = infix(typed(self.steady(op.lane), i64), "==", Code(LANE))
            return choice(chosen, self.steady(op.scalar), self.get(op.vector))
        lanes = self.lanes(op.vector)
        return Code("", lanes=(*lanes[:position], self.get(op.scalar), *lanes[position + 1 :]))

    @emits(simd.AnyOp)
    def _any(self, op: simd.AnyOp) -> Code:
        return functools.reduce(lambda left, right: infix(left, "||", right), self.lanes(op.mask))

    @emits(simd.LoadOp, simd.StoreOp)
    def _masked_access(self, op: simd.LoadOp | simd.StoreOp) -> Code | None:
        indices = [
            Code(f"{self.steady(index)} + i64({LANE}) * {step}") if step else self.steady(index)
            for index, step in zip(op.indices, op.steps.get_values(), strict=True)
        ]
        element, mask = self._element(op.array, indices), self.steady(op.mask)
        if isinstance(op, simd.LoadOp):
            self.loads()
            return choice(mask, from_stored(element, op.result.type), literal(0, element_of(op.result.type)))
        self.act(f"{each_lane(op.value.type)}if ({mask}) {element} = {self.steady(op.value)};")
        return None

    @emits(device.LoadOp)
    def _load_aligned(self, op: device.LoadOp) -> Code:
        type, name = op.result.type, self.name(op.result.name_hint or f"{self.get(op.array)}_lanes")
        source = call(f"aligned<{lanes_of(type)}>", self._at(op.array, op.indices))
        self.write(f"Lanes<{stored_name(type)}, {lanes_of(type)}> {name} = {source};")
        return from_stored(Code(f"{name}[{LANE}]"), type)

    @emits(device.StoreOp)
    def _store_aligned(self, op: device.StoreOp) -> None:
        target = call(f"aligned<{lanes_of(op.value.type)}>", self._at(op.array, op.indices))
        self.act(f"{target} = {lane_list(self.lanes(op.value))};")

    @emits(*_REGISTERS)
    def _register(self, op: gpu.ThreadIdOp) -> Code:
        return call("i64", f"{_REGISTERS[type(op)]}.{op.dimension.data.value}")

    @emits(device.BarrierOp)
    def _barrier(self, op: device.BarrierOp) -> None:
        self.act("__syncthreads();")

    @emits(device.BlockRollCallOp)
    def _block_roll_call(self, op: device.BlockRollCallOp) -> None:
        self.act("if (__syncthreads_count(true) != blockDim.x) return;  // a check has failed")

    @emits(device.WarpBarrierOp)
    def _warp_barrier(self, op: device.WarpBarrierOp) -> None:
        self.act(f"__syncwarp({self._mask(op.members)});")

    @emits(device.WarpRollCallOp)
    def _warp_roll_call(self, op: device.WarpRollCallOp) -> None:
        mask = self._mask(op.members)
        self.act(f"if (~__ballot_sync({mask}, true) & {mask}) return;  // a check has failed")

    def _mask(self, members: SSAValue) -> str:
        return _plain(self.steady(members)) if (known := integer_of(members)) is None else f"{known % (1 << 32):#x}"

    def _now(self, result: SSAValue, code: Code) -> None:
        """Whatever lanes do together must not end up in one arm of `?:`."""
        self.bind(result, self.declare(result.type, result.name_hint, code))

    @emits(device.ShuffleOp)
    def _warp_shuffle(self, op: device.ShuffleOp) -> None:
        mask, operands = self._mask(op.members), map(_plain, self.get_all([op.value, op.lane]))
        self._now(op.result, call(_SHUFFLES[op.mode.data], mask, *operands))

    @emits(tile.MmaOp)
    def _mma(self, op: tile.MmaOp) -> None:
        product = call(f"mma_{op.left.data}_{op.right.data}", self.whole(op.sums), *self.get_all(op.factors))
        self.write(f"{type_name(op.result.type)} {(name := self.name(op.result.name_hint or 'sums'))} = {product};")
        self.bind(op.result, Code(f"{name}[{LANE}]"))

    @emits(tile.LoadMatricesOp)
    def _load_matrices(self, op: tile.LoadMatricesOp) -> None:
        row, name = self._at(op.array, op.indices), self.name("fragments")
        self.write(f"Lanes<i32, 4> {name} = load_matrices<{literal(op.transposed.value.data, i1)}>(&{row});")
        for position, register in enumerate(op.registers):
            self.bind(register, Code(f"{name}[{position}]"))

    @emits(tile.CopyAsyncOp)
    def _copy_async(self, op: tile.CopyAsyncOp) -> None:
        target, source = self._at(op.target, op.target_indices), self._at(op.source, op.source_indices)
        self.act(f"copy_async(&{target}, &{source}, {self.get(op.present)});")

    @emits(tile.CommitCopiesOp)
    def _commit_copies(self, op: tile.CommitCopiesOp) -> None:
        self.act("commit_copies();")

    @emits(tile.WaitCopiesOp)
    def _wait_copies(self, op: tile.WaitCopiesOp) -> None:
        self.act(f"wait_copies<{op.pending.value.data}>();")
