"""The launches of a contraction: each block computes a tile of sums, and then runs the rest of the body on them."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from kdsl.dialects import device, kd, launch
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.types import ArrayType, dtype_of
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.contraction.pipeline import Pipeline
from kdsl.rewrites.gpu.contraction.places import Place, divided
from kdsl.rewrites.gpu.contraction.plans import Plan, Shapes, extent, size_of
from kdsl.rewrites.gpu.contraction.registers import RegisterMultiplier
from kdsl.rewrites.gpu.contraction.staging import Stager
from kdsl.rewrites.gpu.contraction.steps import row_step
from kdsl.rewrites.gpu.contraction.tensor_cores import TensorMultiplier
from kdsl.rewrites.gpu.contraction.tiles import Multiplier, Run, load_run, quotient, remainder, store_run
from kdsl.rewrites.gpu.grids import Grid, launch_grid

_GATHERING_THREADS = 128


def launch_tiles(b: Builder, plan: Plan) -> Values:
    warps, blocks, is_split = plan.tiling.warps, b.mul(plan.tiles, plan.parts), b.op("sgt", plan.parts, 1)
    types = [ArrayType.of(dtype_of(type), 1, 0) for type in plan.sum_types] if integer_of(is_split) is None else []
    partials = b.if_(
        is_split,
        lambda: [b.create(kd.AllocOp, [b.mul(blocks, warps.rows * warps.columns)], [type]).result for type in types],
        lambda: [b.create(launch.WorkspaceOp, (), [type], offset=0, length=0).result for type in types],
    )
    body = functools.partial(_compute_tile, plan, partials)
    launch_grid(b, blocks, warps.threads, body, resident_blocks=plan.tiling.resident_blocks)

    def gather() -> Values:
        count = b.mul(plan.tiles, warps.rows * warps.columns // _GATHERING_THREADS)
        launch_grid(b, count, _GATHERING_THREADS, functools.partial(_gather_parts, plan, partials))
        for array in partials:
            b.create(kd.FreeOp, [array])
        return ()

    return b.if_(is_split, gather)


def _compute_tile(plan: Plan, partials: Values, grid: Grid) -> None:
    b, contraction, warps = grid.b, plan.contraction, plan.tiling.warps
    part, number = divided(b, grid.block, plan.tiles) if partials else (b.constant(0), grid.block)
    place, first = Place(b, plan, number), b.mul(part, plan.span)
    depths = first, b.op("minsi", b.add(first, plan.span), extent(b, contraction.depth))
    grid.shared(np.dtype(np.uint8), [plan.shared_bytes])
    arrays, count = _overlay(b, plan.staged), len(contraction.left.values)
    sides = zip(plan.layouts, (arrays[:count], arrays[count:]), place.origins, strict=True)
    left, right = (Stager(grid, contraction, layout, own, place.known, origin, depths) for layout, own, origin in sides)
    multiplier: Multiplier
    if all(plan.tensor_types):
        depth_last = [layout.depth_last for layout in plan.layouts]
        multiplier = TensorMultiplier(b, grid.thread, warps, plan.tensor_types, depth_last)
    else:
        multiplier = RegisterMultiplier(b, grid.thread, warps, row_step(b, contraction, place.known, *place.firsts))
    registers = Pipeline(grid, plan.tiling, left, right, multiplier).run(multiplier.start(place.start))
    band = _overlay(b, plan.band)

    def finish(row: SSAValue, column: SSAValue, sums: Sequence[Values]) -> Values:
        def keep() -> Values:
            at = b.add(b.mul(b.add(b.mul(grid.block, warps.rows), row), warps.columns), column)
            for array, lanes in zip(partials, sums, strict=True):
                store_run(b, lanes, array, [at])
            return ()

        return b.if_(b.op("sgt", plan.parts, 1), keep, lambda: place.finish(row, column, sums, plan.vectors))

    # The sums change hands in shared memory, so that the rest of the body is one short loop of coalesced accesses.
    def hand_over(number: SSAValue) -> None:
        top = b.mul(number, height)
        grid.barrier()
        for row, runs in itertools.groupby(multiplier.runs(registers), lambda run: run.row):
            line = b.sub(row, top)
            store = functools.partial(_store_runs, b, list(runs), band, line)
            b.if_(b.all([b.op("ult", line, height)] * (height < warps.rows)), store)
        grid.barrier()
        b.each(0, height // rows_at_once, lambda turn: take(top, b.mul(turn, rows_at_once)))

    def take(top: SSAValue, first: SSAValue) -> None:
        line = b.add(quotient(b, grid.thread, warps.columns // plan.run), first)
        row, column = b.add(top, line), b.mul(remainder(b, grid.thread, warps.columns // plan.run), plan.run)
        sums = (load_run(b, array, [line, column], plan.run) for array in band)
        b.if_(place.has(row, column), lambda: finish(row, column, list(sums)))

    height, rows_at_once = plan.band[0][1][0], warps.threads * plan.run // warps.columns
    b.each(0, warps.rows // height, hand_over)


def _overlay(b: Builder, shapes: Shapes) -> list[SSAValue]:
    """Arrays from the start of the block's shared memory."""
    return [
        b.create(
            device.SharedOp,
            [b.constant(number) for number in (size_of(shapes[:at]), *shape)],
            [ArrayType.of(dtype, len(shape), len(shape) - 1)],
        ).result
        for at, (dtype, shape) in enumerate(shapes)
    ]


def _store_runs(b: Builder, runs: Sequence[Run], arrays: Values, line: SSAValue) -> Values:
    for run in runs:
        for array, lanes in zip(arrays, run.sums, strict=True):
            store_run(b, lanes, array, [line, run.column])
    return ()


def _gather_parts(plan: Plan, partials: Values, grid: Grid) -> None:
    """One thread for each element combines its parts in order."""
    b, warps = grid.b, plan.tiling.warps
    at, area = b.add(b.mul(grid.block, grid.block_size), grid.thread), warps.rows * warps.columns
    place = Place(b, plan, quotient(b, at, area))
    row, column = quotient(b, remainder(b, at, area), warps.columns), remainder(b, at, warps.columns)

    def combine(part: SSAValue, sums: Values) -> Values:
        later = [b.load(array, [b.add(b.mul(part, b.mul(plan.tiles, area)), at)]) for array in partials]
        triples = zip(plan.contraction.reductions, sums, later, strict=True)
        return [Combiner(reduction, total).combine(b, total, value) for reduction, total, value in triples]

    def finish() -> Values:
        sums = b.loop(1, plan.parts, [b.load(array, [at]) for array in partials], combine, name="part")
        if plan.contraction.is_accurate:
            b.last.attributes[kd.ACCURATE] = UnitAttr()
        return place.finish(row, column, [[total] for total in sums], ())

    b.if_(place.has(row, column), finish)
