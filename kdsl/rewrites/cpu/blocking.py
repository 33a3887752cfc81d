"""Has a nest that goes across the rows of its arrays go along them: by exchanging its loops, or block by block."""

from collections.abc import Callable
from functools import partial

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import expected_trips, is_contiguous
from kdsl.analysis.lanes import Lanes, element_step
from kdsl.analysis.memory import Aliasing, accesses_in, is_opaque, written_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import (
    AnyLoop,
    Failing,
    body_ops,
    counter,
    defined_in,
    enclosing,
    erase,
    inner_ops,
    loops_in,
)
from kdsl.dialects.types import ArrayType, array_type
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.cpu.exchange import Exchange
from kdsl.rewrites.watching import remark, step

_READ_BYTES, _PADDING_BYTES = 256, 64  # of each row; the padding spreads a tile's rows over the sets of a cache
_LONGEST_ROW = 1024
_CACHED_SHARE = 4  # of the last cache, up to which a nest does better as it is
_SHORTEST = 17
_MOST_TILES = 4
_PLACED = (kd.SCHEDULED, kd.LANES, kd.TASKS, kd.BORDER)


@step
def block_transposes(function: func.FuncOp, processor: Processor) -> None:
    """for i: for j: y[i, j] = f(x[j, i])  ->  for block: {t = x[block].T;  for i, j in block: y[i, j] = f(t[i, j])}"""
    aliasing = Aliasing(function)
    for outer in loops_in(function):
        if isinstance(outer, kd.ParallelOp) and (inner := sole_inner_loop(outer, aliasing)) and _suits(outer, inner):
            for rows, columns in ((outer, inner), (inner, outer)):
                if loads := _across(outer, inner, rows, columns, aliasing):
                    _Blocks(outer, inner, rows, columns, loads, processor).build()
                    break
            else:
                if _goes_along(outer, inner) and not _goes_along(inner, inner):
                    _interchange(outer, inner)


def _goes_along(loop: kd.ParallelOp, inner: kd.ParallelOp) -> bool:
    lanes = Lanes(loop)
    return all(lanes.is_uniform(op.array, *op.indices) or is_contiguous(op, lanes) for op in accesses_in(inner))


def _interchange(outer: kd.ParallelOp, inner: kd.ParallelOp) -> None:
    remark(outer, "moved innermost, since it goes along memory")
    b = Builder.before(outer)

    def element(row: SSAValue, column: SSAValue) -> Values:
        copier = Copier(b, {counter(inner): row, counter(outer): column})
        for op in (*body_ops(outer.body.block)[:-1], *body_ops(inner.body.block)):
            copier.visit(op)
        return ()

    def each_column(row: SSAValue, _: Values) -> Values:
        b.location = outer.location
        return b.loop(outer.lb, outer.ub, (), lambda column, _: element(row, column), parallel=True, like=outer)

    b.location = inner.location
    b.loop(inner.lb, inner.ub, (), each_column, parallel=True, like=inner)
    erase(outer)


def _suits(outer: kd.ParallelOp, inner: kd.ParallelOp) -> bool:
    if outer.iter_args or min(expected_trips(outer), expected_trips(inner)) < _SHORTEST:
        return False
    if any(mark in op.attributes for op in (inner, *enclosing(inner)) for mark in _PLACED):
        return False
    unsuited = AnyLoop | Failing | kd.UpdateOp | kd.Atomic
    return not any(op is not inner and (isinstance(op, unsuited) or is_opaque(op)) for op in inner_ops(outer))


def _across(
    outer: kd.ParallelOp, inner: kd.ParallelOp, rows: kd.ParallelOp, columns: kd.ParallelOp, aliasing: Aliasing
) -> list[kd.LoadOp]:
    """The loads that `rows` moves along memory, if `columns` so moves all stores."""
    accesses = accesses_in(inner)
    if not any(isinstance(op, kd.LoadOp) and len(op.indices) > 1 for op in accesses):
        return []
    down, along, written, inside = Lanes(rows), Lanes(columns), written_in(outer), defined_in(outer)
    if not all(is_contiguous(op, along) for op in accesses if isinstance(op, kd.Write)):
        return []

    def is_across(op: kd.LoadOp) -> bool:
        type = array_type(op.array)
        if op.parent is not inner.body.block or op.array in inside or type.is_complex or type.unit_axis is None:
            return False
        moves = [along.stride(index) for index in op.indices]
        if None in moves or moves[type.unit_axis] or element_step(op, along) is not None:
            return False
        is_along = is_contiguous(op, down) and down.stride(op.indices[type.unit_axis]) == 1
        return is_along and not aliasing.overlaps_any(op.array, written)

    loads = [op for op in accesses if isinstance(op, kd.LoadOp) and is_across(op)]
    return loads if len(loads) <= _MOST_TILES else []


class _Blocks(Copier):
    def __init__(
        self,
        outer: kd.ParallelOp,
        inner: kd.ParallelOp,
        rows: kd.ParallelOp,
        columns: kd.ParallelOp,
        loads: list[kd.LoadOp],
        processor: Processor,
    ) -> None:
        super().__init__(Builder.after(outer))
        self._outer, self._inner, self._rows, self._columns, self._loads = outer, inner, rows, columns, loads
        sizes = [array_type(op.array).dtype.itemsize for op in loads]
        self._register_bytes, self._height = processor.vector_bits // 8, _READ_BYTES // max(sizes)
        fitting = processor.second_cache // 2 // (self._height * sum(sizes))
        self._length = min(_LONGEST_ROW, 1 << max(fitting, _PADDING_BYTES).bit_length() - 1)
        self._least = processor.last_cache // _CACHED_SHARE // max(sizes)
        self._tiles: dict[Operation, SSAValue] = {}
        self._place: Values = ()

    def build(self) -> None:
        b, rows, columns = self.b, self._rows, self._columns
        for loop in (rows, columns):
            remark(loop, "tiled if it has over {} iterations in all: each block is transposed first", self._least)

        def blocks(loop: kd.ParallelOp, size: int, body: Callable[[SSAValue, SSAValue], Values]) -> Values:
            def block(number: SSAValue, _: Values) -> Values:
                first = b.add(loop.lb, b.mul(number, size))
                return body(first, b.op("minsi", b.sub(loop.ub, first), size))

            return b.loop(0, b.ceil_div(b.trip_count(loop.lb, loop.ub), size), (), block, parallel=True, name="block")

        def all_blocks() -> Values:
            return blocks(rows, self._height, lambda *down: blocks(columns, self._length, partial(self._block, *down)))

        def as_it_is() -> Values:
            b.insert(self._outer)
            return ()

        counts = [b.op("minsi", b.trip_count(loop.lb, loop.ub), self._least) for loop in (rows, columns)]
        b.if_(b.op("sgt", b.product(counts), self._least), all_blocks, as_it_is)

    def _block(self, top: SSAValue, height: SSAValue, left: SSAValue, length: SSAValue) -> Values:
        b, along, inside = self.b, Lanes(self._columns), defined_in(self._outer)
        corner = Copier(b, {counter(self._rows): top, counter(self._columns): left})
        for op in self._loads:
            dtype = array_type(op.array).dtype
            shape = [b.constant(self._height), b.constant(self._length + _PADDING_BYTES // dtype.itemsize)]
            tile = self._tiles[op] = b.create(kd.AllocOp, shape, [ArrayType.of(dtype, 2, 1)]).result
            tile.name_hint = "tile"
            origin = [corner.recompute(index, inside.__contains__) for index in op.indices]
            moves = [along.stride(index) or 0 for index in op.indices]
            width = self._register_bytes // dtype.itemsize
            Exchange(b, tile, op.array, origin, moves, length, height, width).fill(prefetches=True)

        def element(row: SSAValue, column: SSAValue) -> Values:
            self.values = {counter(self._rows): b.add(top, row), counter(self._columns): b.add(left, column)}
            self._place = row, column
            for op in (*body_ops(self._outer.body.block)[:-1], *body_ops(self._inner.body.block)):
                self.visit(op)
            return ()

        def each_column(row: SSAValue, _: Values) -> Values:
            b.location = self._columns.location
            return b.loop(0, length, (), lambda column, _: element(row, column), parallel=True, like=self._columns)

        b.location = self._rows.location
        return b.loop(0, height, (), each_column, like=self._rows)

    def copy(self, op: Operation) -> Values:
        return [self.b.load(self._tiles[op], self._place)] if op in self._tiles else super().copy(op)
