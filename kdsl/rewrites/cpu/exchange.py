"""Copies between some rows of an array and a tile that holds them transposed."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import DenseArrayBase, UnitAttr, i64
from xdsl.ir import SSAValue

from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.types import array_type
from kdsl.rewrites.cpu.accesses import load_rows, load_vector, store_rows, store_vector

_LINE_BYTES = 64
_ROWS_AHEAD = 16


@dataclass(frozen=True)
class Exchange:
    """`tile[step, row]` stands for the element that is `step` along, and `row` times `moves` across, from `origin`."""

    b: Builder
    tile: SSAValue
    array: SSAValue
    origin: Values
    moves: Sequence[int]
    rows: SSAValue
    length: SSAValue
    width: int  # rows that move together

    def fill(self, *, prefetches: bool = False) -> Values:
        """A processor finds short pieces of rows too late by itself."""
        return self._move(is_load=True, prefetches=prefetches)

    def empty(self) -> Values:
        return self._move(is_load=False, prefetches=False)

    def _place(self, row: Operand, step: SSAValue) -> list[SSAValue]:
        b, axis = self.b, array_type(self.array).unit_axis
        pairs = enumerate(zip(self.origin, self.moves, strict=True))
        return [b.add(index, step if at == axis else b.mul(row, move)) for at, (index, move) in pairs]

    def _move(self, *, is_load: bool, prefetches: bool) -> Values:
        """What whole pieces leave over goes element by element."""
        b, tile, array, width, size = self.b, self.tile, self.array, self.width, array_type(self.array).dtype.itemsize
        piece, steps = min(simd.PIECE_BYTES // size, width), DenseArrayBase.from_list(i64, list(self.moves))
        whole_rows, whole_steps = b.op("andi", self.rows, -width), b.op("andi", self.length, -piece)

        def move_pieces(row: SSAValue, step: SSAValue) -> Values:
            inside, place = [[b.add(step, column), row] for column in range(piece)], self._place(row, step)
            if not is_load:
                return store_rows(b, [load_vector(b, tile, at, width) for at in inside], array, place, steps)
            for column, at in zip(load_rows(b, array, place, steps, piece, width), inside, strict=True):
                store_vector(b, column, tile, at)
            return ()

        def prefetch(row: SSAValue) -> None:
            def line(step: SSAValue, _: Values) -> Values:
                return b.create(kd.PrefetchOp, [array, *self._place(row, step)]).results

            b.loop(0, b.add(self.length, _LINE_BYTES // size - 1), (), line, step=_LINE_BYTES // size, name="line")

        def move_rows(row: SSAValue, _: Values) -> Values:
            if prefetches:
                first = b.add(row, max(_ROWS_AHEAD, width))
                b.each(first, b.add(first, width), prefetch)
            return b.loop(0, whole_steps, (), lambda step, _: move_pieces(row, step), step=piece, name="step")

        def move_element(row: SSAValue, step: SSAValue) -> None:
            if is_load:
                b.store(b.load(array, self._place(row, step)), tile, [step, row])
            else:
                b.store(b.load(tile, [step, row]), array, self._place(row, step))

        def rest_of_row(row: SSAValue) -> None:
            first = b.select(b.op("slt", row, whole_rows), whole_steps, 0)
            b.each(first, self.length, lambda step: move_element(row, step))

        b.loop(0, whole_rows, (), move_rows, step=width, name="row")
        b.each(b.select(b.op("eq", whole_steps, self.length), whole_rows, 0), self.rows, rest_of_row)
        b.last.attributes[kd.BORDER] = UnitAttr()
        return ()
