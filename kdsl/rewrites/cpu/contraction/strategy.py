"""Replaces each contraction of a function with blocks and tiles."""

from xdsl.dialects import func
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.contractions import Contraction
from kdsl.analysis.costs import LIBRARY_OPCODES
from kdsl.analysis.memory import Aliasing, written_in
from kdsl.analysis.prover import Prover
from kdsl.analysis.slices import inputs_of, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.opcodes import opcode_of
from kdsl.dialects.structure import Failing, Loop, counter, defined_in, enclosing, erase, inner_ops, loops_in
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.contraction import sizes
from kdsl.rewrites.cpu.contraction.blocks import BlockBuilder, Work, packs_left, reads_in_place, share
from kdsl.rewrites.cpu.contraction.nests import Nest, contraction_around, is_expression, is_free, is_threaded, trips
from kdsl.rewrites.cpu.contraction.orders import sink_depths
from kdsl.rewrites.cpu.contraction.packing import Packer, allocate, shapes_for
from kdsl.rewrites.cpu.contraction.sizes import Tile
from kdsl.rewrites.cpu.contraction.vectors import follow_memory
from kdsl.rewrites.cpu.tasks import most_trips
from kdsl.rewrites.floats import inline_math
from kdsl.rewrites.nests.tiles import IN_TILE
from kdsl.rewrites.watching import Topic, remark, step

_FEW_TILES = 2  # of rows, which like `sizes.FEW_ROWS` do not pay for packing


@step
def tile_contractions(function: func.FuncOp, prover: Prover, processor: Processor) -> None:
    """for i: for j: {reduce k: f(a[i, k], b[k, j]); finish}  ->  blocks that fit the caches, and tiles in registers"""
    aliasing = Aliasing(function)
    sink_depths(function, aliasing)
    for loop in [loop for loop in loops_in(function) if _may_hold_depth(loop)]:
        assert isinstance(loop, kd.ParallelOp)
        found = contraction_around(loop, aliasing)
        if found and any(opcode_of(op) in LIBRARY_OPCODES for op in inner_ops(found.loops[0])):
            inline_math(found.loops[0])
            found = contraction_around(loop, aliasing)
        if found and (tile := Tile.of(found, processor)):
            _replace(found, tile, processor, aliasing, prover)
        else:
            follow_memory(loop, aliasing, processor)


def _may_hold_depth(loop: Loop) -> bool:
    if not isinstance(loop, kd.ParallelOp) or loop.iter_args or not all(map(is_free, (loop, *enclosing(loop)))):
        return False
    return any(isinstance(op, Loop) and op.iter_args for op in loop.body.block.ops)


def _replace(found: Contraction, tile: Tile, processor: Processor, aliasing: Aliasing, prover: Prover) -> None:
    nest, first = Nest(found, found.loops[0]), found.loops[0]
    _explain(nest, tile)
    sharers = _sharers(found, aliasing)
    once = _pack_once(found, sharers, tile, processor) if sharers else None
    b = Builder.before(first)
    b.location = found.depth.location
    has_few_rows = b.op("sle", trips(b, nest.rows), sizes.FEW_ROWS)
    in_place, shared = once or (reads_in_place(b, nest, tile, processor, has_few_rows), ())
    runs = b.all([b.op("slt", loop.lb, loop.ub) for loop in found.loops])
    work = _work(b, nest, tile, prover)
    b.if_(runs, lambda: BlockBuilder(b, nest, tile, in_place, shared).build(processor, work))
    erase(first)


def _work(b: Builder, nest: Nest, tile: Tile, prover: Prover) -> Work | None:
    """None where it makes no tasks. In a tile of rows it does, which get the threads if there is no other tile."""
    first = nest.found.loops[0]
    if is_threaded(first):
        return Work(sizes.estimate_cycles(b, nest, tile, trips(b, nest.rows)), b.constant(True, i1))
    tiles = first.parent_op()
    if IN_TILE not in nest.rows.attributes or not isinstance(tiles, kd.ParallelOp) or not is_threaded(tiles):
        return None
    b, inside = Builder.before(tiles), defined_in(tiles)  # where the loop over tiles finds it for its own estimate
    others = (*nest.found.batch, nest.columns, *nest.depths)
    if any(bound in inside for loop in others for bound in (loop.lb, loop.ub)):
        return None
    if (rows := most_trips(b, nest.rows, inside, prover)) is None:
        return None
    return Work(sizes.estimate_cycles(b, nest, tile, b.op("maxsi", rows, 0)), b.op("eq", trips(b, tiles), 1))


def _explain(nest: Nest, tile: Tile) -> None:
    for loop in nest.found.loops if is_threaded(nest.found.loops[0]) else ():
        remark(loop, "threaded in blocks, if there is enough work", topic=Topic.THREADS)
    packed = ", whose operands are packed" * packs_left(nest)
    remark(nest.rows, "tiled in registers: {} iterations run side by side{}", tile.rows, packed)
    remark(nest.columns, "tiled into panels of {} columns, which are packed where that pays", tile.columns)
    remark(nest.columns, "vectorised: {} lanes at a time, with a masked tail", tile.columns, topic=Topic.LANES)
    remark(nest.found.depth, "tiled into blocks that stay in the caches")


def _sharers(found: Contraction, aliasing: Aliasing) -> list[kd.ParallelOp]:
    """The loops of the batch, and then those around the nest from the inside out, that all have one right operand."""
    if not found.slices.variables(*found.right.values).isdisjoint(map(counter, found.batch)):
        return []
    sharers, own = found.batch, {counter(loop) for loop in (found.right.loop, *found.depths)}
    for outer in enclosing(found.loops[0]):
        if not isinstance(outer, kd.ParallelOp):
            break
        inside, loops = defined_in(outer), [*sharers, found.right.loop, *found.depths]
        loops += [] if IN_TILE in found.left.loop.attributes else [found.left.loop]
        if any(bound in inside for loop in loops for bound in (loop.lb, loop.ub)):
            break
        if any(isinstance(op, Failing) for op in inner_ops(outer)):  # it may be what keeps the loads in range
            break
        written = written_in(outer)
        if not all(_is_invariant(value, inside - own, written, aliasing) for value in found.right.values):
            break
        sharers.append(outer)
    return sharers


def _is_invariant(value: SSAValue, inside: set[SSAValue], written: Values, aliasing: Aliasing) -> bool:
    pending, seen = [value], set()
    while pending:
        if (each := pending.pop()) not in inside or each in seen:
            continue
        seen.add(each)
        if not isinstance(op := each.owner, Operation) or not is_expression(op):
            return False
        if any(aliasing.overlaps_any(load.array, written) for load in loads_in([op])):
            return False
        pending += inputs_of(op)
    return True


def _pack_once(
    found: Contraction, sharers: list[kd.ParallelOp], tile: Tile, processor: Processor
) -> tuple[SSAValue, Values]:
    """Packs the whole right operand before the loops that share it. Returns whether it is read in place instead."""
    place = found.loops[0] if sharers[-1] in found.loops else sharers[-1]
    b, nest = Builder.before(place), Nest(found, place)
    b.location = found.depth.location
    in_tiles = not nest.inside.isdisjoint((nest.rows.lb, nest.rows.ub))
    users = sizes.bounded_product(b, [trips(b, loop) for loop in (*sharers, *[nest.rows] * (not in_tiles))])
    in_place = reads_in_place(b, nest, tile, processor, b.op("sle", users, _FEW_TILES if in_tiles else sizes.FEW_ROWS))
    block, columns = (found.depth.lb, trips(b, found.depth)), trips(b, nest.columns)
    steps = b.mul(block[1], nest.inner_steps(b))
    # The loads are known to be in range only where all these loops run.
    is_needed = b.all([b.not_(in_place), b.op("sgt", users, 0)])
    panels = b.select(is_needed, b.ceil_div(columns, tile.columns), 0)
    arrays = allocate(b, shapes_for(b, found.right, panels, steps, tile.columns))

    def pack(first: Operand, last: SSAValue) -> None:
        start = b.mul(first, tile.columns)
        count = b.sub(b.op("minsi", b.mul(last, tile.columns), columns), start)
        corner, shape = [b.value(first), b.constant(0), b.constant(0)], [b.sub(last, first), *b.shape(arrays[0])[1:]]
        own = [b.strided(array, corner, shape, b.strides(array), array.type) for array in arrays]
        Packer(b, nest, found.right, own, tile.columns, {}, block, b.add(nest.columns.lb, start), count).run(tile.lanes)

    share(b, panels, sizes.bounded_product(b, [columns, steps]) if is_threaded(place) else None, pack)
    return in_place, arrays
