"""Gives each iteration of a `blocks` loop a block of its own."""

from functools import partial

from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import inner_ops, yielded
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.blocks.cooperation import Program, TeamCopier
from kdsl.rewrites.gpu.blocks.groups import TENSOR, Body
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.blocks.registers import RegisterFile, unroll_private_loops
from kdsl.rewrites.gpu.indices import Unraveller, shifted_left
from kdsl.rewrites.gpu.launches import Launcher, Thread, block_bits_for, starts
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.slices import Slices
from kdsl.rewrites.gpu.teams import TeamShape
from kdsl.rewrites.watching import remark


def _has_blocks(loop: kd.ParallelOp) -> bool:
    return any(kd.BLOCKS in op.attributes for op in loop.walk())


def _describe(band: Band, program: Program) -> None:
    plan = program.plan
    band.remark(f"each of its iterations gets a block of {plan.block_size} threads")
    for group in plan.body.all_groups():
        how = "on tensor cores" if TENSOR in group.outer.attributes else "in register tiles"
        group.remark(f"multiplied {how}" if group in program.products else "shared out among the block's threads")
    for place, arrays in ("registers", plan.registers), ("shared memory", program.storage.shapes):
        if names := sorted({f"`{array.name_hint}`" for array in arrays if array.name_hint}):
            remark(band.outer, f"in {place}: {', '.join(names)}")


def map_blocks(nest: Nest) -> Values | None:
    if not _has_blocks(nest.loop):
        return None
    scope, loops = Scope.of(nest), [nest.loop]
    while (inner := sole_inner_loop(loops[-1], nest.aliasing)) and _has_blocks(inner):
        if not scope.varying.isdisjoint((inner.lb, inner.ub)):
            break
        loops.append(inner)
    needs_block = any(isinstance(op, kd.ParallelOp) or kd.SHARED in op.attributes for op in inner_ops(loops[-1]))
    if kd.BLOCKS not in loops[-1].attributes or not needs_block:
        return None
    band = Band(nest.loop, scope, loops)
    program = Program(Plan(Body(scope, band.ops)), nest.gpu)
    unroll_private_loops(program.plan)
    _describe(band, program)
    b, counts = nest.b, band.counts(Copier(nest.b))
    count, unraveller = b.product(counts), Unraveller(b, counts)
    launcher = Launcher(scope, band, count, program.plan.block_size)

    def launch(*, elastic_fits: bool) -> Values:
        sliced = program.storage.sliced(elastic_fits=elastic_fits)
        slices = Slices(scope, sliced)
        block_bits = block_bits_for(b, slices.bytes_each) if sliced else None
        slices.allocate(b.op("minsi", count, shifted_left(b, 1, block_bits or 0)))
        shape = TeamShape((program.plan.block_size - 1).bit_length())

        def run(thread: Thread) -> Values:
            grid, registers = thread.grid, RegisterFile(b, program.plan)
            copier = thread.copier.fork({**registers.overrides, **slices.overrides(grid.block)})
            copier = copier.fork(program.storage.open(grid, sliced))

            def take(number: SSAValue, totals: Values) -> Values:
                block = TeamCopier(copier, program, grid, registers, thread.team)
                band.enter(block, unraveller.places(number), totals)
                totals = block.run(band.ops, yielded(band.fastest.body.block))
                program.finish_copies(grid)
                if thread.block_bits is not None and len(registers.arrays) < len(program.plan.body.arrays):
                    grid.barrier()  # the next turn has the same memory
                return totals

            initial = starts(b, launcher.combiners)
            totals = thread.take_tiles(count, initial, take, band.accurate_loop)
            return [b.select(thread.team.is_leader, *pair) for pair in zip(totals, initial, strict=True)]

        return [launcher.launch(count, run, shape, program.plan.body.arrays.values(), block_bits)]

    fits = program.storage.elastic_fits(b)
    return launcher.results(*b.if_(fits, partial(launch, elastic_fits=True), partial(launch, elastic_fits=False)))
