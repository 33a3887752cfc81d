"""Runs neighbouring nests over a few rows at a time, so that what passes between them stays in the CPU's cache."""

from collections.abc import Callable

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from kdsl.analysis.nests import chain_from, contraction_in
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.structure import counter, defined_in
from kdsl.rewrites.nests.columns import BY_COLUMNS, split_column_sums
from kdsl.rewrites.nests.fusion import outer_blocks, shrink_temporaries
from kdsl.rewrites.nests.neighbours import Group, Neighbours
from kdsl.rewrites.watching import remark, step

IN_TILE = "kd.in_tile"
"""An attribute of a loop over the rows of a tile."""
PRODUCT_ROWS = 24  # a multiple of the rows of a register tile, and of the lanes of a register
_TILE_ELEMENTS = 8192  # of each array
_COLUMN_ROWS = 8  # streams that a prefetcher can follow
_LEAST_TILES = 8


@step
def tile_rows(function: func.FuncOp, prover: Prover) -> None:
    """for i: f(i);  for i: g(i)  ->  for tile: {for i in tile: f(i);  for i in tile: g(i)}"""
    neighbours = Neighbours(function, prover)

    def suit(group: Group, loop: scf.ForOp) -> bool:
        deep = any(len(chain_from(each)) > 1 for each in (*group, loop))
        return deep and all(neighbours.in_step((each, loop), (_rows(each), _rows(loop))) for each in group)

    for block in list(outer_blocks(function)):
        for each in split_column_sums(block, neighbours):
            neighbours.forget()
            for group in neighbours.groups(each, suit):
                if len(group) > 1 or BY_COLUMNS in group[0].attributes:
                    tile(group, prover, _rows_in_tile(group))


def _rows(nest: scf.ForOp) -> scf.ForOp:
    return chain_from(nest)[1] if BY_COLUMNS in nest.attributes else nest


def _rows_in_tile(group: Group) -> Callable[[Builder, SSAValue], SSAValue]:
    def size(b: Builder, count: SSAValue) -> SSAValue:
        if len(group) == 1:
            return b.constant(_COLUMN_ROWS)
        if any((found := contraction_in(nest)) and found.rows is nest for nest in group):
            return b.clamp(b.mul(b.ceil_div(count, _LEAST_TILES * 6), 6), 6, PRODUCT_ROWS)
        longest = b.constant(1)
        for nest in group:
            inside = defined_in(nest)
            extents = [each.ub for each in chain_from(nest) if each is not _rows(nest) and each.ub not in inside]
            longest = b.op("maxsi", longest, b.product([b.op("minsi", n, _TILE_ELEMENTS) for n in extents[:4]]))
        rows = b.op("maxsi", b.op("minsi", b.op("divui", _TILE_ELEMENTS, longest), b.ceil_div(count, _LEAST_TILES)), 1)
        return b.select(b.op("sgt", rows, 8), b.op("andi", rows, -8), rows)

    return size


def tile(group: Group, prover: Prover, size_for: Callable[[Builder, SSAValue], SSAValue]) -> scf.ForOp:
    """Puts neighbouring nests, whose rows are alike, into one loop over tiles of rows."""
    b, rows = Builder.after(group[-1]), list(map(_rows, group))
    for loop in rows:
        others = [each for each in rows if each is not loop]
        remark(loop, "tiled" + " together with {}, so that their data stay in the cache" * bool(others), others)
    lower, count = rows[0].lb, b.trip_count(rows[0].lb, rows[0].ub)
    size, uses = size_for(b, count), [list(result.uses) for nest in group for result in nest.results]
    initial = [value for nest in group for value in nest.iter_args]
    bounds: list[SSAValue] = []

    def body(index: SSAValue, values: Values) -> Values:
        start = b.mul(index, size)
        bounds.extend([first := b.add(lower, start), b.add(first, b.op("minsi", size, b.sub(count, start)))])
        remaining = iter(values)
        for nest, loop in zip(group, rows, strict=True):
            nest.set_operands([*nest.operands[:3], *(next(remaining) for _ in nest.iter_args)])
            loop.set_operands([*bounds, *loop.operands[2:]])
            loop.attributes[IN_TILE] = UnitAttr()
            b.insert(nest)
        return [result for nest in group for result in nest.results]

    results = b.loop(0, b.ceil_div(count, size), initial, body, name="tile")
    tiles = b.last
    assert isinstance(tiles, scf.ForOp)
    accurate = any(kd.ACCURATE in nest.attributes for nest in group)
    tiles.attributes.update(dict.fromkeys([kd.INDEPENDENT, *[kd.ACCURATE] * accurate], UnitAttr()))
    for result, users in zip(results, uses, strict=True):
        for use in users:
            use.operation.operands[use.index] = result
    shrink_temporaries(tiles, set(map(counter, rows)), prover, (bounds[0], size))
    return tiles
