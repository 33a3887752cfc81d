"""Widens accesses whose lanes lie in different rows: pieces of rows move whole, and are transposed in registers."""

import functools

from xdsl.dialects.builtin import DenseArrayBase
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.lanes import Lanes, inner_axis
from kdsl.analysis.rows import Moved, Rows, Run, offsets_from
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, Loop, carried, counter, defined_in
from kdsl.dialects.types import ArrayType, array_type
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.accesses import lanes_below, load_rows, load_vector, store_rows, store_vector
from kdsl.rewrites.cpu.exchange import Exchange
from kdsl.rewrites.cpu.widen import Widener

_TILES_BYTES = 1 << 14  # of those that one loop walks, together
_LONGEST_TILE = 128

type Tiles = dict[Access, SSAValue]
"""For each access that walks along rows, an array with a vector of all lanes for each of some steps."""


def allocate_tiles(b: Builder, rows: Rows, width: int) -> Tiles:
    tiles: Tiles = {}
    for op, walk in rows.walks.items():
        together = [each for each, other in rows.walks.items() if other.along is walk.along]
        step_bytes = width * sum(array_type(each.array).dtype.itemsize for each in together)
        steps = min(_LONGEST_TILE, max(simd.PIECE_BYTES, 1 << (_TILES_BYTES // step_bytes).bit_length() - 1))
        type = ArrayType.of(array_type(op.array).dtype, 2, 1)
        tiles[op] = b.create(kd.AllocOp, [b.constant(steps), b.constant(width)], [type]).result
        tiles[op].name_hint = "tile"
    return tiles


class TransposingWidener(Widener):
    """`count` lanes are active, the first ones; all of them if it is None."""

    def __init__(
        self,
        b: Builder,
        lanes: Lanes,
        width: int,
        processor: Processor,
        rows: Rows,
        tiles: Tiles,
        count: SSAValue | None,
    ) -> None:
        mask = None if count is None else lanes_below(b, count, width)
        super().__init__(b, lanes, width, mask, processor)
        self._rows, self._tiles, self._register_bytes = rows, tiles, processor.vector_bits // 8
        self._count = b.constant(width) if count is None else b.op("minsi", count, width)
        self._loaded: dict[Run, Values] = {}
        self._step_in_tile: dict[Loop, SSAValue] = {}

    def copy(self, op: Operation) -> Values:
        if not isinstance(op, kd.LoadOp | kd.StoreOp):
            return super().copy(op)
        if walk := self._rows.walks.get(op):
            place = [self._step_in_tile[walk.along], self.b.constant(0)]
            if isinstance(op, kd.LoadOp):
                return [load_vector(self.b, self._tiles[op], place, self._width)]
            return store_vector(self.b, self.vector(op.operands[0]), self._tiles[op], place)
        if (run := self._rows.runs.get(op)) is None or not integer_of(self.mask):
            return super().copy(op)
        first, *_, last = run.places
        if isinstance(op, kd.LoadOp):
            if op is first:
                self._loaded[run] = load_rows(self.b, *self._start_of(run, op), run.length, self._width)
            return [self._loaded[run][run.places[op]]]
        if op is last:
            columns = [self.vector(each.operands[0]) for each in sorted(run.places, key=run.places.__getitem__)]
            store_rows(self.b, columns, *self._start_of(run, op))
        return ()

    def _start_of(self, run: Run, op: Moved) -> tuple[SSAValue, Values, DenseArrayBase]:
        (array, _, *indices), steps = self._addressing(op)
        axis = inner_axis(op.array) or 0
        indices[axis] = self.b.sub(indices[axis], run.places[op])
        return array, indices, steps

    def _uniform_loop(self, op: Loop) -> Values:
        """for t: f(x[lanes, t])  ->  for part: {tile = x[lanes, part].T;  for t in part: f(tile[t])}"""
        walkers = [each for each, walk in self._rows.walks.items() if walk.along is op]
        if not walkers:
            return super()._uniform_loop(op)
        b, lower, upper = self.b, self.get(op.lb), self.get(op.ub)
        most = integer_of(b.dim(self._tiles[walkers[0]], 0))
        assert most is not None

        def part(start: SSAValue, values: Values) -> Values:
            length = b.op("minsi", b.sub(upper, start), most)

            def body(step: SSAValue, values: Values) -> Values:
                self._step_in_tile[op] = step
                return self.run(op.body.block, [b.add(start, step), *values], carried(op))

            for load in (each for each in walkers if isinstance(each, kd.LoadOp)):
                firsts = [
                    b.op("eq", self.get(counter(each)), self.get(each.lb)) for each in self._rows.walks[load].repeats
                ]
                is_stale = b.any([b.op("sgt", b.sub(upper, lower), most), b.all(firsts)])
                b.if_(is_stale, lambda: self._exchange(load, op, start, length).fill())  # noqa: B023
            values = b.loop(0, length, values, body, like=op)
            for store in (each for each in walkers if isinstance(each, kd.StoreOp)):
                self._exchange(store, op, start, length).empty()
            return values

        results = b.loop(lower, upper, self._shaped(op.iter_args, carried(op)), part, step=most, name="part")
        b.last.attributes.update({key: mark for key, mark in op.attributes.items() if key == kd.ACCURATE})
        return results

    def _exchange(self, op: Moved, along: Loop, start: SSAValue, length: SSAValue) -> Exchange:
        origin, axis = self.get_all(op.indices), inner_axis(op.array) or 0
        offsets = offsets_from(op.indices[axis], counter(along), defined_in(along)) or ()
        origin[axis] = functools.reduce(self.b.add, self.get_all(offsets), start)
        moves = [self._lanes.stride(index) or 0 for index in op.indices]
        width = min(self._width, self._register_bytes // array_type(op.array).dtype.itemsize)
        return Exchange(self.b, self._tiles[op], self.get(op.array), origin, moves, self._count, length, width)
