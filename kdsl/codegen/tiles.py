"""The `tile` dialect as NVVM intrinsics, and as PTX where LLVM has none."""

from collections.abc import Iterable, Sequence

from llvmlite import ir
from xdsl.ir import SSAValue

from kdsl.codegen import memory
from kdsl.codegen.emitter import Emitter, Parts, emits
from kdsl.codegen.values import I32, Native, call, native_type, stored_type
from kdsl.dialects import device, tile
from kdsl.dialects.types import array_type

_VOID, _TWO_HALVES = ir.VoidType(), ir.VectorType(ir.HalfType(), 2)
_FLOAT_PRODUCTS = {"f16": "m16n8k16.row.col.f32.f32", "bf16": "m16n8k16.row.col.bf16"}

_CHUNK = device.VECTOR_BYTES  # a matrix descriptor counts in these
_STEPS, _GROUP_LINES, _ADDRESS_BITS = 4, 8, 0x3FFFF
# A descriptor's low word has the address and the distance between panels. The high one has that between groups of
# lines, and the kind of swizzle.
_LOW_BITS = tile.PANEL_LINES * tile.LINE_BYTES // _CHUNK << 16
_HIGH_WORD = _GROUP_LINES * tile.LINE_BYTES // _CHUNK | 1 << 30


def _descriptor_steps(op: tile.GroupMmaOp) -> list[tuple[int, ...]]:
    """For each `wgmma`, what it adds to both addresses, in chunks, for the low words of the descriptors."""
    sizes = [(tile.PANEL_LINES if each else 1) * tile.LINE_BYTES // _STEPS // _CHUNK for each in op.transposed]
    return [tuple(_LOW_BITS + step * size for size in sizes) for step in range(_STEPS)]


def group_mma_ptx(op: tile.GroupMmaOp, sums: Sequence[str], left: str, right: str) -> list[str]:
    """From the names of the sums and of the two addresses."""
    is_float = op.left.data in _FLOAT_PRODUCTS
    shape = f"m64n{2 * len(sums)}" + ("k16.f32" if is_float else "k32.s32")
    name = f"wgmma.mma_async.sync.aligned.{shape}.{op.left.data}.{op.right.data}"
    options = ", ".join(map(str, [1, 1, 1, *op.transposed] if is_float else [1]))  # add to the sums, and negate nothing
    lines = ["{ .reg .b64 left, right; .reg .b32 low;", "wgmma.fence.sync.aligned;"]
    for steps in _descriptor_steps(op):
        for side, start, step in zip(("left", "right"), (left, right), steps, strict=True):
            lines.append(f"add.s32 low, {start}, {step:#x}; mov.b64 {side}, {{low, {_HIGH_WORD:#x}}};")
        lines.append(f"{name} {{{','.join(sums)}}}, left, right, {options};")
    return [*lines, "wgmma.commit_group.sync.aligned; }"]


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

    def _in_place(self, text: str, vectors: Sequence[Native], *words: Native) -> Parts:
        """Run PTX that changes the lanes of `vectors`. They are its first operands, and `words` follow them."""
        b = self.b
        lanes = [b.extract_element(vector, I32(at)) for vector in vectors for at in range(4)]
        outputs = ["=r" if lane.type == I32 else "=f" for lane in lanes]
        constraints = ",".join([*outputs, *"r" * len(words), *map(str, range(len(lanes))), "~{memory}"])
        arguments = [*words, *lanes]
        type = ir.FunctionType(ir.LiteralStructType([lane.type for lane in lanes]), [each.type for each in arguments])
        results = b.call(ir.InlineAsm(type, text, constraints, side_effect=True), arguments, attrs=["convergent"])
        changed = list(vectors)
        for at in range(len(lanes)):
            changed[at // 4] = b.insert_element(changed[at // 4], b.extract_value(results, at), I32(at % 4))
        return changed

    def begin_product(self, op: tile.GroupMmaOp, sums: Sequence[Native], starts: Sequence[Native]) -> Parts:
        *names, left, right = (f"${at}" for at in range(4 * len(sums) + 2))
        offsets = (self.b.and_(self.b.ptrtoint(start, I32), I32(_ADDRESS_BITS)) for start in starts)
        chunks = (self.b.udiv(offset, I32(_CHUNK)) for offset in offsets)
        return self._in_place(r"\0A\09".join(group_mma_ptx(op, names, left, right)), sums, *chunks)

    def await_products(self, sums: Sequence[Native], pending: int) -> Parts:
        return self._in_place(f"wgmma.wait_group.sync.aligned {pending};", sums)

    @emits(tile.GroupMmaOp)
    def _group_mma(self, op: tile.GroupMmaOp) -> Parts:
        return self.begin_product(op, self.values(op.sums), [self._chunk_at(*start) for start in op.starts])

    @emits(tile.WaitProductsOp)
    def _wait_products(self, op: tile.WaitProductsOp) -> Parts:
        return self.await_products(self.values(op.sums), op.pending.value.data)

    @emits(tile.PublishOp)
    def _publish(self, op: tile.PublishOp) -> None:
        call(self.b, "llvm.nvvm.fence.proxy.async.shared_cta", _VOID)
