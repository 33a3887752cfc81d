"""The `tile` dialect as NVVM intrinsics."""

from collections.abc import Iterable

from llvmlite import ir
from xdsl.ir import SSAValue

from kdsl.codegen import memory
from kdsl.codegen.emitter import Emitter, Parts, emits
from kdsl.codegen.values import I32, Native, call, native_type, stored_type
from kdsl.dialects import device, tile
from kdsl.dialects.types import array_type

_VOID, _TWO_HALVES = ir.VoidType(), ir.VectorType(ir.HalfType(), 2)
_FLOAT_PRODUCTS = {"f16": "m16n8k16.row.col.f32.f32", "bf16": "m16n8k16.row.col.bf16"}


class TileEmitter(Emitter):
    def _chunk_at(self, array: SSAValue, indices: Iterable[SSAValue]) -> Native:
        element = stored_type(native_type(array_type(array).scalar))
        return memory.address_of(self.b, self.array(array), self.values(indices), element)

    def _four(self, name: str, type: Native, *arguments: Native) -> list[Native]:
        results = call(self.b, name, ir.LiteralStructType([type] * 4), *arguments)
        return [self.b.extract_value(results, at) for at in range(4)]

    @emits(tile.MmaOp)
    def _mma(self, op: tile.MmaOp) -> Native:
        b, sums, factors = self.b, self.value(op.sums), self.values(op.factors)
        if op.left.data == "f16":
            factors = [b.bitcast(factor, _TWO_HALVES) for factor in factors]
        types = ".".join(dict.fromkeys([op.left.data, op.right.data]))
        name = "llvm.nvvm.mma." + _FLOAT_PRODUCTS.get(types, f"m16n8k32.row.col.{types}")
        earlier = [b.extract_element(sums, I32(at)) for at in range(4)]
        for at, total in enumerate(self._four(name, sums.type.element, *factors, *earlier)):
            sums = b.insert_element(sums, total, I32(at))
        return sums

    @emits(tile.LoadMatricesOp)
    def _load_matrices(self, op: tile.LoadMatricesOp) -> Parts:
        name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * op.transposed.value.data}.b16.p3"
        return self._four(name, I32, self._chunk_at(op.array, op.indices))

    @emits(tile.CopyAsyncOp)
    def _copy_async(self, op: tile.CopyAsyncOp) -> None:
        target, source = self._chunk_at(op.target, op.target_indices), self._chunk_at(op.source, op.source_indices)
        size = self.b.select(self.value(op.present), I32(device.VECTOR_BYTES), I32(0))
        call(self.b, "llvm.nvvm.cp.async.cg.shared.global.16.s", _VOID, target, source, size)

    @emits(tile.CommitCopiesOp)
    def _commit_copies(self, op: tile.CommitCopiesOp) -> None:
        call(self.b, "llvm.nvvm.cp.async.commit.group", _VOID)

    @emits(tile.WaitCopiesOp)
    def _wait_copies(self, op: tile.WaitCopiesOp) -> None:
        call(self.b, "llvm.nvvm.cp.async.wait.group", _VOID, I32(op.pending.value.data))
