"""Loads and stores of vectors."""

from collections.abc import Sequence

from llvmlite import ir

from kdsl.codegen.memory import address_of, size_of
from kdsl.codegen.values import (
    I1,
    I32,
    I64,
    Array,
    Native,
    byte_offset,
    call,
    constant_global,
    element_pointer,
    from_stored,
    lane_numbers,
    mangled,
    splat,
    stored_type,
    to_stored,
)
from kdsl.dialects.simd import DENSE_STEPS, PIECE_BYTES


class VectorAccess:
    """The lanes of a `simd.load` or `simd.store`. `mask` is None if all are active."""

    def __init__(
        self,
        b: Native,
        array: Array,
        indices: Sequence[Native],
        steps: Sequence[int],
        mask: Native | None,
        type: Native,
    ) -> None:
        self._b, self._mask, self._type = b, mask, stored_type(type)
        self._lanes, self._element = type.count, self._type.element
        self._align = size_of(self._element)
        self._first = address_of(b, array, indices, self._element)
        moving = [(step, stride) for step, stride in zip(steps, array.strides, strict=True) if step]
        known = not isinstance(self._first.type, ir.VectorType) and all(isinstance(s, ir.Constant) for _, s in moving)
        self._known_step: int = sum(step * stride.constant for step, stride in moving) if known else 0
        self._step = I64(0)
        for step, stride in moving:
            self._step = b.add(self._step, b.mul(stride, I64(step)))

    def load(self, type: Native) -> Native:
        b, zeros = self._b, self._type(None)
        if self._known_step in (1, -1):
            if self._mask is None:
                value = b.load(self._lowest(), typ=self._type, align=self._align)
            else:
                value = self._masked(
                    "load", self._type, self._lowest(), I32(self._align), self._ordered(self._mask), zeros
                )
            value = self._ordered(value)
        elif self._is_strided() and self._known_step in DENSE_STEPS:
            (value,) = self._load_interleaved(self._known_step, 1)
        elif self._is_strided():
            value = zeros
            for lane in range(self._lanes):
                value = b.insert_element(value, b.load(self._at(lane), typ=self._element, align=self._align), I32(lane))
        else:
            # Idle lanes read a zero. Where LLVM gathers with scalar loads, a mask would cost a branch for each.
            pointers, everything = self._pointers(), splat(b, I1(1), self._lanes)
            if self._mask is not None:
                pointers = b.select(
                    self._mask, pointers, splat(b, byte_offset(b, constant_global(b.module, I64(0)), 0), self._lanes)
                )
            value = self._masked("gather", self._type, pointers, I32(self._align), everything, zeros)
        return from_stored(b, value, type)

    def store(self, value: Native, *, streaming: bool = False) -> None:
        b, value = self._b, to_stored(self._b, value)
        if self._known_step in (1, -1) and self._mask is None:
            store = b.store(self._ordered(value), self._lowest(), align=PIECE_BYTES if streaming else self._align)
            if streaming:
                store.set_metadata("nontemporal", b.module.add_metadata([I32(1)]))
        elif self._known_step in (1, -1):
            operands = self._ordered(value), self._lowest(), I32(self._align), self._ordered(self._mask)
            # Some processors take over ten times as long with a mask.
            with b.if_else(call(b, f"llvm.vector.reduce.and.{mangled(operands[3].type)}", I1, operands[3])) as arms:
                with arms[0]:
                    b.store(*operands[:2], align=self._align)
                with arms[1]:
                    self._masked("store", ir.VoidType(), *operands)
        elif self._is_strided():
            for lane in range(self._lanes):
                b.store(b.extract_element(value, I32(lane)), self._at(lane), align=self._align)
        else:
            mask = splat(b, I1(1), self._lanes) if self._mask is None else self._mask
            self._masked("scatter", ir.VoidType(), value, self._pointers(), I32(self._align), mask)

    def _load_interleaved(self, step: int, length: int) -> list[Native]:
        """Pick the lanes, and their neighbours, out of whole vectors. The last of those ends at the last element."""
        b, count, total = self._b, self._lanes, (self._lanes - 1) * step + length
        columns = [self._type(None)] * length
        for start in (*range(0, total - count, count), total - count):
            whole = b.load(self._beside(self._first, start), typ=self._type, align=self._align)
            for column, value in enumerate(columns):
                places = (lane * step + column - start for lane in range(count))
                picks = [count + place if 0 <= place < count else lane for lane, place in enumerate(places)]
                columns[column] = b.shuffle_vector(value, whole, lane_numbers(picks))
        return columns

    def _beside(self, pointer: Native, distance: int) -> Native:
        return element_pointer(self._b, pointer, self._element, I64(distance))

    def _is_strided(self) -> bool:
        """Then scalar accesses need no vector of addresses, and beat a gather."""
        return self._mask is None and not isinstance(self._first.type, ir.VectorType)

    def _at(self, lane: int) -> Native:
        return element_pointer(self._b, self._first, self._element, self._b.mul(self._step, I64(lane)))

    def _lowest(self) -> Native:
        return self._first if self._known_step == 1 else self._at(self._lanes - 1)

    def _ordered(self, vector: Native) -> Native:
        if self._known_step == 1:
            return vector
        return self._b.shuffle_vector(vector, vector, lane_numbers(range(self._lanes)[::-1]))

    def _pointers(self) -> Native:
        offsets = self._b.mul(splat(self._b, self._step, self._lanes), lane_numbers(range(self._lanes), I64))
        return element_pointer(self._b, self._first, self._element, offsets)

    def _masked(self, name: str, result: Native, *operands: Native) -> Native:
        pointer = operands[0 if result == self._type else 1]
        return call(self._b, f"llvm.masked.{name}.{mangled(self._type)}.{mangled(pointer.type)}", result, *operands)


class RowsAccess(VectorAccess):
    """The lanes of a `simd.load_rows` or `simd.store_rows`."""

    def load_rows(self, type: Native, length: int) -> list[Native]:
        b, lanes, size = self._b, self._lanes, self._piece_size()
        if self._is_packed(length):  # LLVM has sequences of its own for this form
            whole = b.load(self._first, typ=ir.VectorType(self._element, lanes * length), align=self._align)
            columns = [_pick(b, whole, range(column, lanes * length, length)) for column in range(length)]
        elif self._known_step in DENSE_STEPS and length % size:
            columns = self._load_interleaved(self._known_step, length)
        else:
            rows, columns = self._rows(), []
            for start in range(0, length, size):
                piece = ir.VectorType(self._element, min(size, length - start))
                joined = [_joined(b, [self._piece(row, start, piece) for row in rows[at::size]]) for at in range(size)]
                columns += _transposed(b, joined)[: piece.count]
        return [from_stored(b, column, type) for column in columns]

    def store_rows(self, values: Sequence[Native]) -> None:
        b, lanes, size, length = self._b, self._lanes, self._piece_size(), len(values)
        columns = [to_stored(b, value) for value in values]
        if self._is_packed(length):
            order = [column * lanes + lane for lane in range(lanes) for column in range(length)]
            b.store(_pick(b, _joined(b, columns), order), self._first, align=self._align)
            return
        parts = [columns[start : start + size] for start in range(0, length, size)]
        turned = [_transposed(b, [part[at % len(part)] for at in range(size)]) for part in parts]
        for lane, row in enumerate(self._rows()):
            for at, (part, vectors) in enumerate(zip(parts, turned, strict=True)):
                piece = _pick(b, vectors[lane % size], [lane // size * size + column for column in range(len(part))])
                b.store(piece, self._beside(row, at * size), align=self._align)

    def _piece(self, row: Native, start: int, type: Native) -> Native:
        piece = self._b.load(self._beside(row, start), typ=type, align=self._align)
        return _pick(self._b, piece, [at % type.count for at in range(self._piece_size())])

    def _piece_size(self) -> int:
        return min(PIECE_BYTES // self._align, self._lanes)

    def _is_packed(self, length: int) -> bool:
        return self._known_step == length and length in DENSE_STEPS and length % self._piece_size() != 0

    def _rows(self) -> list[Native]:
        if self._is_strided():
            return [self._at(lane) for lane in range(self._lanes)]
        pointers = self._pointers()
        return [self._b.extract_element(pointers, I32(lane)) for lane in range(self._lanes)]


def _pick(b: Native, vector: Native, lanes: Sequence[int]) -> Native:
    return b.shuffle_vector(vector, vector.type(ir.Undefined), lane_numbers(lanes))


def _joined(b: Native, vectors: Sequence[Native]) -> Native:
    """One after the other. The last is repeated up to a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [b.shuffle_vector(x, y, lane_numbers(range(2 * x.type.count))) for x, y in pairs]
    return vectors[0]


def _transposed(b: Native, vectors: Sequence[Native]) -> list[Native]:
    """Within each square of as many lanes as there are vectors. Every round interleaves one half with the other."""
    size, count = len(vectors), vectors[0].type.count
    halves = [
        lane_numbers([lane // size * size + half + lane % size // 2 + lane % 2 * count for lane in range(count)])
        for half in (0, size // 2)
    ]
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[: size // 2], vectors[size // 2 :], strict=True)
        vectors = [b.shuffle_vector(x, y, half) for x, y in pairs for half in halves]
    return list(vectors)
