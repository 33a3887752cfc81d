"""Vectors, and what only a GPU does, as CUDA C++."""

import functools

from xdsl.dialects import gpu
from xdsl.dialects.builtin import i1, i64
from xdsl.ir import SSAValue

from kdsl.codegen.cuda.arrays import from_stored
from kdsl.codegen.cuda.atomics import AtomicWriter
from kdsl.codegen.cuda.syntax import (
    LANE,
    Code,
    call,
    choice,
    infix,
    lane_list,
    literal,
    plain,
    scalar_name,
    stored_name,
    type_name,
    typed,
)
from kdsl.codegen.cuda.writer import each_lane
from kdsl.codegen.emitter import emits
from kdsl.dialects import device, simd, tile
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import element_of, lanes_of

_REGISTERS = {
    gpu.ThreadIdOp: "threadIdx",
    gpu.BlockIdOp: "blockIdx",
    gpu.BlockDimOp: "blockDim",
    gpu.GridDimOp: "gridDim",
}
_SHUFFLES = {"idx": "__shfl_sync", "bfly": "__shfl_xor_sync", "up": "__shfl_up_sync", "down": "__shfl_down_sync"}


class DeviceWriter(AtomicWriter):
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
        return plain(self.steady(members)) if (known := integer_of(members)) is None else f"{known % (1 << 32):#x}"

    def _now(self, result: SSAValue, code: Code) -> None:
        """Whatever lanes do together must not end up in one arm of `?:`."""
        self.bind(result, self.declare(result.type, result.name_hint, code))

    @emits(device.ShuffleOp)
    def _warp_shuffle(self, op: device.ShuffleOp) -> None:
        mask, operands = self._mask(op.members), map(plain, self.get_all([op.value, op.lane]))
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
