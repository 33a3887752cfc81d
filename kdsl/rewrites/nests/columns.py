"""Has a reduction over the slow axis of an array go through memory in order, and on all threads."""

from xdsl.dialects import scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, SSAValue

from kdsl.analysis.memory import read_in, written_in
from kdsl.analysis.nests import Sources, array_loops_in, chain_from
from kdsl.analysis.reductions import SET, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import blocks_of, counter, defined_in, inner_ops, replace
from kdsl.dialects.types import ArrayType, array_type, dtype_of
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.nests.neighbours import Neighbours
from kdsl.rewrites.watching import remark

BY_COLUMNS = "kd.by_columns"
"""An attribute of a loop over columns whose inner loop, over rows, may be cut up: each part updates the totals."""
_TALL = 128  # rows, below which a thread for each range of columns does better


def split_column_sums(block: Block, neighbours: Neighbours) -> list[Block]:
    """for j: f(sum over i of x[i, j])  ->  for j: t[j] += sum over i of x[i, j];  for j: f(t[j])

    Returns the blocks that now hold the nests of `block`.
    """
    blocks, loops = [block], array_loops_in(block)
    for at, columns in enumerate(loops):
        if (rows := _rows_of(columns, neighbours)) is None:
            continue
        reads = set(read_in(rows))
        if any(
            neighbours.run_alike(each, rows) and not reads.isdisjoint(written_in(each))
            for each in loops[:at]
            if each.parent
        ):
            _split(columns, rows)  # so that it can follow its producer, tile by tile
            continue
        remark(rows, "the whole nest has two forms, and is tiled only if this loop has {} iterations or more", _TALL)
        b = Builder.before(columns)
        results = b.if_(b.op("sge", b.trip_count(rows.lb, rows.ub), _TALL), *[lambda: Copier(b).copy(columns)] * 2)  # noqa: B023
        tall = blocks_of(b.last)[0]
        replace(columns, results)
        _split(*chain_from(array_loops_in(tall)[0]))
        blocks.append(tall)
    return blocks


def _rows_of(columns: scf.ForOp, neighbours: Neighbours) -> scf.ForOp | None:
    chain, inside = chain_from(columns), defined_in(columns)
    if len(chain) != 2 or not chain[1].iter_args or not all(map(neighbours.is_free, chain)):
        return None
    rows, sources = chain[1], Sources()
    if integer_of(rows.ub) is not None or integer_of(columns.lb) != 0 or not inside.isdisjoint(rows.operands):
        return None
    earlier = [each for op in columns.body.block.ops if op is not rows for each in written_in(op)]
    if written_in(rows) or any(neighbours.aliasing.overlaps_any(each, earlier) for each in read_in(columns)):
        return None
    if any(each is None or each.combiner == SET for each in reductions_of(rows)):
        return None
    both = {counter(columns), counter(rows)}
    loads = [op for op in inner_ops(rows) if isinstance(op, kd.LoadOp) and both <= sources(*op.indices)]
    fastest = (op.indices[axis] for op in loads if (axis := array_type(op.array).unit_axis) is not None)
    return rows if 2 * sum(sources(index) & both == {counter(columns)} for index in fastest) > len(loads) else None


def _split(columns: scf.ForOp, rows: scf.ForOp) -> None:
    b, inside, combiners = Builder.before(columns), defined_in(columns), Combiner.of(rows)
    width = b.op("maxsi", columns.ub, 0)
    totals = [b.create(kd.AllocOp, [width], [ArrayType.of(dtype_of(type), 1, 0)]).result for type in rows.result_types]

    def add(column: SSAValue) -> None:
        copier = Copier(b, {counter(columns): column})
        copier.recompute(rows.results[0], inside.__contains__)
        part = copier.get(rows.results[0]).owner
        assert isinstance(part, scf.ForOp)
        part.attributes.pop(kd.ACCURATE, None)
        part.set_operands([*part.operands[:3], *(each.start(Builder.before(part)) for each in combiners)])
        for reduction, value, total in zip(reductions_of(rows), part.results, totals, strict=True):
            assert reduction is not None
            b.create(kd.UpdateOp, [value, total, column], combiner=reduction.combiner)

    def start(column: SSAValue) -> None:
        for value, total in zip(rows.iter_args, totals, strict=True):
            b.store(value, total, [column])

    b.independent(0, columns.ub, start, "j")
    b.independent(0, columns.ub, add, "j")
    b.last.attributes[BY_COLUMNS] = UnitAttr()
    replace(rows, [Builder.before(rows).load(total, [counter(columns)]) for total in totals])
