"""Gives a contraction on the CPU panels of columns, with what all rows share packed in the order of its use."""

import functools
from collections.abc import Callable

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import op_cost
from kdsl.analysis.memory import Aliasing, read_in, written_in
from kdsl.analysis.nests import Contraction, Sources, contraction_in
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of, is_arithmetic
from kdsl.dialects.structure import (
    Failing,
    body_ops,
    carried,
    counter,
    defined_in,
    enclosing,
    erase,
    inner_ops,
    loops_in,
)
from kdsl.dialects.types import ArrayType, bit_width, dtype_of
from kdsl.native.processor import Processor
from kdsl.rewrites.nests.tiles import IN_TILE, PRODUCT_ROWS, tile
from kdsl.rewrites.watching import remark, step

_TILE_ROWS = 2 * PRODUCT_ROWS
_LEAST_EXTENT = 5  # of rows and of columns
_LIGHT_EPILOGUE = 3.0  # cycles, up to which it is repeated for each row of a register tile


@step
def pack_panels(function: func.FuncOp, prover: Prover, processor: Processor) -> None:
    """for i: for j: reduce k: f(a[i, k], b[k, j])  ->
    packed[p, k, l] = b[k, p * width + l];  for tile: for p: for i in tile: for l: reduce k: f(a[i, k], packed[p, k, l])
    """
    aliasing = Aliasing(function)
    loops = [loop for loop in loops_in(function) if isinstance(loop, scf.ForOp) and kd.INDEPENDENT in loop.attributes]
    for found in [found for loop in loops if (found := contraction_in(loop)) and found.rows is loop]:
        if _suits(found, aliasing):
            if IN_TILE not in found.rows.attributes:
                tile([found.rows], prover, lambda b, _: b.constant(_TILE_ROWS))
            width = 2 * processor.vector_bits // max(32, *map(bit_width, found.depth[0].result_types))
            _Panels(found, width, aliasing).build()


def _suits(found: Contraction, aliasing: Aliasing) -> bool:
    rows, columns, inside = found.rows, found.columns, defined_in(found.rows)
    if any((integer_of(loop.ub) or _LEAST_EXTENT) < _LEAST_EXTENT for loop in (rows, columns)):
        return False
    if any(integer_of(loop.lb) != 0 or loop.ub in inside for loop in (columns, *found.depth)):
        return False
    around = (op for op in body_ops(rows.body.block) if op is not columns)
    if not all(map(is_arithmetic, around)) or any(isinstance(op, Failing) for op in inner_ops(rows)):
        return False
    written = written_in(rows)
    return all(map(aliasing.is_plain, written)) and not any(
        aliasing.overlaps_any(each, written) for each in read_in(found.depth[0])
    )


class _Panels:
    def __init__(self, found: Contraction, width: int, aliasing: Aliasing) -> None:
        self.found, self.width, self._aliasing, self._sources = found, width, aliasing, Sources()
        self.packs: dict[SSAValue, tuple[SSAValue, list[scf.ForOp]]] = {}  # the array, and the loops that index it

    def build(self) -> None:
        found = self.found
        for value in self._shared_by_rows():
            self._pack(value)
        packs = ", for which what all rows read is packed" if self.packs else ""
        remark(found.columns, "tiled into panels of {} columns{}", self.width, packs)
        for loop in found.depth:
            loop.attributes.pop(kd.ACCURATE, None)  # as in a matrix product
        tiles = found.rows.parent_op()
        assert tiles is not None
        b = Builder.before(tiles if found.columns.ub not in defined_in(tiles) else found.rows)
        panels, b = b.ceil_div(found.columns.ub, self.width), Builder.before(found.rows)
        b.independent(0, panels, lambda panel: self._panel(b, panel), "panel")
        erase(found.rows)

    def lanes(self, b: Builder, panel: SSAValue, action: Callable[[SSAValue, SSAValue], object]) -> None:
        """`action` takes the lane and its column."""
        first = b.mul(panel, self.width)
        count = b.op("minsi", b.sub(self.found.columns.ub, first), self.width)
        b.independent(0, count, lambda lane: action(lane, b.add(first, lane)), "lane")
        b.last.attributes[kd.LANES] = UnitAttr()

    def _shared_by_rows(self) -> list[SSAValue]:
        """The values that differ by column and come from memory, where they meet what differs by row."""
        found, inside = self.found, defined_in(self.found.depth[0])
        varying = {counter(found.rows), *(value for loop in found.depth for value in carried(loop))}
        users = (op for op in body_ops(found.depth[-1].body.block) if self._sources(*op.operands) & varying)
        values = dict.fromkeys(value for op in users for value in op.operands if value in inside and value.type != i1)
        shared = (x for x in values if counter(found.columns) in self._sources(x) and not self._sources(x) & varying)
        return [value for value in shared if any(isinstance(op, kd.LoadOp) for op in _slice(value, inside))]

    def _served_by(self, value: SSAValue) -> list[scf.ForOp]:
        """The loops around the rows, innermost first, for all of whose iterations one packing serves."""
        found = self.found
        served: list[scf.ForOp] = []
        own = {counter(loop) for loop in (found.columns, *found.depth)}
        for outer in enclosing(found.rows):
            if not isinstance(outer, scf.ForOp) or kd.INDEPENDENT not in outer.attributes:
                break
            inside, written = defined_in(outer), written_in(outer)
            ops = _slice(value, inside)
            extents = [loop.ub for loop in (found.columns, *found.depth)]
            bounds = [bound for loop in served for bound in (loop.lb, loop.ub)]
            if not inside.isdisjoint([*extents, *self._sources(*bounds), *(self._sources(value) - own)]):
                break
            if not all(is_arithmetic(op) for bound in bounds for op in _slice(bound, inside)):
                break
            if not all(is_arithmetic(op) or isinstance(op, kd.LoadOp) for op in ops):
                break
            if any(isinstance(op, kd.LoadOp) and self._aliasing.overlaps_any(op.array, written) for op in ops):
                break
            if any(isinstance(op, Failing) for op in inner_ops(outer)):  # it may be what keeps the loads in range
                break
            served.append(outer)
        return served

    def _pack(self, value: SSAValue) -> None:
        served = self._served_by(value)
        place = served[-1] if served else self.found.rows
        b, inside = Builder.before(place), defined_in(place)
        b.location = self.found.rows.location
        # The loads are known to be in range only where all these loops run.
        known = functools.partial(Copier(b).recompute, is_missing=inside.__contains__)
        is_read = b.all([b.op("slt", known(loop.lb), known(loop.ub)) for loop in (*served, *self.found.depth)])
        loops = [loop for loop in self.found.depth if counter(loop) in self._sources(value)]
        panels = b.select(is_read, b.ceil_div(self.found.columns.ub, self.width), b.constant(0))
        shape = [panels, *(loop.ub for loop in loops), b.constant(self.width)]
        packed = b.create(kd.AllocOp, shape, [ArrayType.of(dtype_of(value.type), len(shape), len(shape) - 1)]).result
        packed.name_hint = "packed"
        self.packs[value] = packed, loops

        def fill(indices: list[SSAValue]) -> None:
            def store(lane: SSAValue, column: SSAValue) -> None:
                counters = dict(zip(map(counter, (self.found.columns, *loops)), (column, *indices[1:]), strict=True))
                b.store(Copier(b, counters).recompute(value, inside.__contains__), packed, [*indices, lane])  # type: ignore[arg-type]

            if len(indices) > len(loops):
                return self.lanes(b, indices[0], store)
            b.independent(0, shape[len(indices)], lambda k: fill([*indices, k]), "k" if indices else "panel")

        fill([])

    def _panel(self, b: Builder, panel: SSAValue) -> None:
        """A heavy epilogue gets a loop of its own, so that the register tile does not repeat it for each row."""
        rows, reduction = self.found.rows, self.found.depth[0]
        others = [op for op in body_ops(self.found.columns.body.block) if op is not reduction]
        first_write = next(
            (op for op in body_ops(self.found.columns.body.block) if op is reduction or written_in(op)), None
        )
        heavy = (
            sum(op_cost(inner) for op in others for inner in op.walk()) > _LIGHT_EPILOGUE and first_write is reduction
        )
        shape = [b.constant(_TILE_ROWS), b.constant(self.width)]
        types = [ArrayType.of(dtype_of(type), 2, 1) for type in reduction.result_types] if heavy else []
        totals = [b.create(kd.AllocOp, shape, [type]).result for type in types]
        for kind in (_Accumulating, _Finishing) if heavy else (_Whole,):
            copier = kind(b, self, panel, totals)
            b.independent(rows.lb, rows.ub, lambda row: copier.inline(rows.body.block, [row]), "i")  # noqa: B023


def _slice(value: SSAValue, inside: set[SSAValue]) -> set[Operation]:
    """The ops from which `value` follows, as far as their results are `inside`."""
    ops: set[Operation] = set()
    pending = [value]
    while pending:
        if (each := pending.pop()) in inside and isinstance(op := each.owner, Operation) and op not in ops:
            ops.add(op)
            pending += op.operands
    return ops


class _Whole(Copier):
    """Copies one row of the nest, for one panel."""

    def __init__(self, builder: Builder, panels: _Panels, panel: SSAValue, totals: Values) -> None:
        super().__init__(builder)
        self._panels, self._found, self._panel, self._totals = panels, panels.found, panel, totals

    def copy(self, op: Operation) -> Values:
        if op is self._found.columns:
            self._panels.lanes(self.b, self._panel, self._column)
            return ()
        if op.results and op.results[0] in self._panels.packs:
            packed, loops = self._panels.packs[op.results[0]]
            return [self.b.load(packed, [self._panel, *self.get_all(map(counter, loops)), self._lane])]
        return super().copy(op)

    def _column(self, lane: SSAValue, column: SSAValue) -> None:
        self._lane = lane
        self.inline(self._found.columns.body.block, [column])

    def _place(self) -> Values:
        return [self.b.sub(self.get(counter(self._found.rows)), self._found.rows.lb), self._lane]


class _Accumulating(_Whole):
    def _column(self, lane: SSAValue, column: SSAValue) -> None:
        self._lane, reduction = lane, self._found.depth[0]
        self.values[counter(self._found.columns)] = column
        for op in body_ops(self._found.columns.body.block):
            self.visit(op)
            if op is reduction:
                break
        for value, total in zip(self.get_all(reduction.results), self._totals, strict=True):
            self.b.store(value, total, self._place())


class _Finishing(_Whole):
    def copy(self, op: Operation) -> Values:
        if op is self._found.depth[0]:
            return [self.b.load(total, self._place()) for total in self._totals]
        return super().copy(op)
