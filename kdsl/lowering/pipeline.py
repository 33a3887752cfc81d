"""The way of a kernel from `traced` to `split`, on one page. Each step changes the module in place."""

import functools

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.functions import STRICT, UNOPTIMISED, functions_of, kernel_of
from kdsl.interface.abi import DeviceType
from kdsl.interface.program import Tier
from kdsl.lowering.allocations import drop_frees, hoist_from_outer_loops, insert_frees, place_allocations
from kdsl.lowering.arrays import expand_products, has_array_ops, lower_to_nests, resolve_views, split_own_reductions
from kdsl.lowering.claims import claim_doubtful_accesses
from kdsl.lowering.entry import add_packed_entry
from kdsl.lowering.foreign import keep_to_target, lend_arrays
from kdsl.lowering.outline import outline_launches
from kdsl.lowering.races import refuse_visible_races
from kdsl.lowering.versions import Request, schedule_versions
from kdsl.native.processor import Gpu, Processor
from kdsl.rewrites.cpu.blocking import block_transposes
from kdsl.rewrites.cpu.borders import peel_borders
from kdsl.rewrites.cpu.contraction.strategy import tile_contractions
from kdsl.rewrites.cpu.crossings import split_at_crossings
from kdsl.rewrites.cpu.schedule import schedule_for_cpu
from kdsl.rewrites.cpu.speculation import speculate_loads
from kdsl.rewrites.cpu.time_tiles import tile_time_steps
from kdsl.rewrites.dead_code import erase_unused
from kdsl.rewrites.floats import drop_rounding_marks, fuse_multiply_adds, inline_math, reduce_powers
from kdsl.rewrites.gpu.blocks.staging import stage_products
from kdsl.rewrites.gpu.scatters import parallelise_scatters
from kdsl.rewrites.gpu.schedule import layout_for_grids, map_to_grids
from kdsl.rewrites.halves import widen_halves
from kdsl.rewrites.inlining import inline_calls, inline_regions
from kdsl.rewrites.invariants import hoist_invariants
from kdsl.rewrites.narrow import narrow_integers
from kdsl.rewrites.nests.fusion import fuse_nests, fuse_rows
from kdsl.rewrites.nests.halos import tile_stencils
from kdsl.rewrites.nests.order import follow_layouts
from kdsl.rewrites.nests.overwriting import overwrite_temporaries
from kdsl.rewrites.nests.pinning import pin_variables
from kdsl.rewrites.nests.producers import inline_producers
from kdsl.rewrites.nests.tiles import tile_rows
from kdsl.rewrites.origins import correct_origins
from kdsl.rewrites.parallelism import make_serial, settle_parallelism
from kdsl.rewrites.polls import insert_polls
from kdsl.rewrites.schedules.record import follow_schedule
from kdsl.rewrites.simplify import forward_stores, prune, simplify
from kdsl.rewrites.sums import sum_in_runs
from kdsl.rewrites.unroll import unroll_marked_loops


def to_loops(module: ModuleOp) -> None:
    _to_loops(kernel_of(module), refuses_races=True)


def _to_loops(kernel: func.FuncOp, *, refuses_races: bool) -> None:
    if inline_regions(kernel):
        prune(kernel)  # which finds the shapes of what they returned
    if has_arrays := has_array_ops(kernel):
        expand_products(kernel)
        resolve_views(kernel)
    lend_arrays(kernel)  # before anything is fused, shared or moved
    if has_arrays:
        reduce_powers(kernel)  # so that producers show their true cost
        if UNOPTIMISED not in kernel.attributes:
            inline_producers(kernel)
            split_own_reductions(kernel)
        lower_to_nests(kernel)
    simplify(kernel)
    if refuses_races:
        refuse_visible_races(kernel)  # after simplifying: a variable that is never read again is no race
    if widen_halves(kernel) | reduce_powers(kernel):
        simplify(kernel)


def to_scheduled(module: ModuleOp, request: Request, processor: Processor | Gpu) -> None:
    schedule, gpu = _schedule, processor if isinstance(processor, Gpu) else None
    keep_to_target(module, on_gpu=bool(gpu), can_offload=bool(gpu and not gpu.is_simulated))
    if gpu:
        request = Request({at: layout_for_grids(layout) for at, layout in request.layouts.items()}, request.tiers)
    if UNOPTIMISED in kernel_of(module).attributes:
        request, schedule = Request(request.layouts, [Tier.GENERAL]), _run_in_order
    schedule_versions(module, request, functools.partial(schedule, processor=processor))
    for function in functions_of(module):
        sum_in_runs(function)
        insert_frees(function)
        insert_polls(function)


def _run_in_order(version: func.FuncOp, prover: Prover, processor: Processor | Gpu) -> None:
    make_serial(version)
    drop_rounding_marks(version)
    inline_math(version)
    place_allocations(version, on_gpu=isinstance(processor, Gpu))
    if isinstance(processor, Gpu):
        map_to_grids(version, prover, processor)


def _schedule(version: func.FuncOp, prover: Prover, processor: Processor | Gpu) -> None:
    """Takes one version, from which every check that can be proved is gone."""
    on_cpu = isinstance(processor, Processor)
    prover = prover.renamed(simplify(version))  # indices that were checked apart are now the same value
    prover = follow_schedule(version, prover, on_gpu=not on_cpu)
    if any(kd.INDEPENDENT in op.attributes for op in version.walk()):
        prover = _arrange_nests(version, prover, processor)
    hoist_invariants(version, prover, from_parallel=on_cpu)  # on a GPU it would break up the nest
    if on_cpu and peel_borders(version, prover):
        prover = prover.renamed(simplify(version))
    settle_parallelism(version, prover)  # after both: a loop needs plain indices, and no check, to be proved parallel
    if isinstance(processor, Gpu) and processor.is_simulated:
        claim_doubtful_accesses(version, prover)
    if not on_cpu:
        parallelise_scatters(version)
    else:
        split_at_crossings(version, prover)
        speculate_loads(version, prover)
    narrow_integers(version, prover.intervals)
    prover = prover.renamed(forward_stores(version))
    if STRICT not in version.attributes and (isinstance(processor, Gpu) or processor.has_fma):
        fuse_multiply_adds(version)  # before the math library is inlined, which says itself what is fused
        erase_unused(version)
    drop_rounding_marks(version)
    if isinstance(processor, Processor):
        hoist_from_outer_loops(version)  # so that all steps have the same arrays
        tile_time_steps(version, prover, processor)
        tile_contractions(version, prover, processor)
        block_transposes(version, processor)
        schedule_for_cpu(version, prover, processor)
    else:
        stage_products(version, prover, processor)
        place_allocations(version, on_gpu=True)
        map_to_grids(version, prover, processor)
    inline_math(version)  # what is left: the vectoriser has inlined what it needs
    make_serial(version)  # what went neither to lanes nor to threads
    if on_cpu:
        place_allocations(version, on_gpu=False)
    erase_unused(version)


def _arrange_nests(version: func.FuncOp, prover: Prover, processor: Processor | Gpu) -> Prover:
    """Those of array operations, now that the version knows which of them have equal extents and cannot overlap."""
    follow_layouts(version)
    if pin_variables(version):
        prover = prover.renamed(simplify(version))
    fuse_nests(version, prover)
    prover = prover.renamed(simplify(version))  # what passed between fused nests is now a plain value
    if isinstance(processor, Processor):
        tile_stencils(version, prover, processor)
        tile_rows(version, prover)
        overwrite_temporaries(version)
    else:
        fuse_rows(version, prover)
    return prover.renamed(simplify(version))


def to_split(module: ModuleOp, device: DeviceType) -> None:
    outline_launches(module)
    add_packed_entry(module, device)


def catch_up(module: ModuleOp, level: str) -> None:
    """Lower what users' rewrites have left at `level` and the next step does not expect."""
    if level in ("scheduled", "split"):
        inline_regions(module)
        return inline_math(module)
    inline_calls(module)
    correct_origins(kernel_of(module))
    unroll_marked_loops(kernel_of(module))
    drop_frees(kernel_of(module))  # where an array lives and dies is yet to be decided
    if level == "loops":
        _to_loops(kernel_of(module), refuses_races=False)  # a loop that cannot keep its promise runs in order
