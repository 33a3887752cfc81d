"""Maps a contraction to tiles. The host picks one of a few tilings by the sizes and the alignment."""

from collections.abc import Sequence
from contextlib import ExitStack

from xdsl.ir import SSAValue

from kdsl.analysis.contractions import Contraction, as_tensor_product, find_contraction
from kdsl.dialects import kd, tile
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.types import is_float
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.gpu.contraction.blocks import launch_tiles
from kdsl.rewrites.gpu.contraction.merging import merged_contraction
from kdsl.rewrites.gpu.contraction.plans import Plan, extent
from kdsl.rewrites.gpu.contraction.tilings import tilings_for
from kdsl.rewrites.gpu.grids import MOST_BLOCKS
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.watching import Topic, remark

_LEAST_DEPTH = 4
_LEAST_MERGED_SIDE = 24  # merged loops cost divisions, which a thin tile does not repay
_MOST_WASTE = 16  # elements of a tile for each one that the loops have


def tile_contraction(nest: Nest) -> Values | None:
    b, loops = nest.b, [nest.loop]
    while inner := sole_inner_loop(loops[-1], nest.aliasing):
        loops.append(inner)
    if contraction := find_contraction(loops, nest.aliasing):
        return _tile(nest, loops, contraction, ())
    with ExitStack() as cleanup:
        if not (nest.aliasing.disjoint and (merged := merged_contraction(b, loops, nest.aliasing, cleanup))):
            return None
        contraction, is_narrow = merged
        sides = (extent(b, side.loop) for side in (contraction.left, contraction.right))
        return _tile(nest, loops, contraction, [is_narrow, *(b.op("sge", side, _LEAST_MERGED_SIDE) for side in sides)])


def _tile(nest: Nest, loops: Sequence[kd.ParallelOp], contraction: Contraction, tests: Values) -> Values | None:
    b = nest.b
    may_round = not (nest.strict and is_float(contraction.depth.result_types[0]))
    if nest.gpu.capability >= tile.LEAST_CAPABILITY and may_round:
        contraction = as_tensor_product(contraction) or contraction
    # The general version is seldom run, so it gets only the launch that takes everything.
    launches = tilings_for(contraction)[0 if nest.aliasing.disjoint else -1 :]
    candidates = ((Plan(b, contraction, tiling, nest.gpu) for tiling in each) for each in launches)
    best = [next((plan for plan in plans if plan.fits), None) for plans in candidates]
    if best[-1] is None:
        return None

    def choose(plans: Sequence[Plan]) -> Values:
        plan, *others = plans
        for loop in loops:
            remark(loop, "mapped to a grid in tiles, as a matrix product", topic=Topic.GRID)
        remark(contraction.depth, "tiled through shared memory", topic=Topic.GRID)
        beats = [b.any([b.not_(other.is_aligned), b.op("f.ole", plan.cost, other.cost)]) for other in others]
        suits = b.all([plan.is_aligned, *beats])
        return b.if_(suits, lambda: launch_tiles(b, plan), lambda: choose(others) if others else ())

    return b.if_(b.all([*tests, _pays(b, best[-1])]), lambda: choose([plan for plan in best if plan]), nest.map)


def _pays(b: Builder, plan: Plan) -> SSAValue:
    """For the smallest tiling. Thin and tiny products are better off with a thread or a warp for each element."""
    contraction, warps = plan.contraction, plan.tiling.warps
    rows, columns, depth = (
        extent(b, loop) for loop in (contraction.left.loop, contraction.right.loop, contraction.depth)
    )
    filled = b.mul(b.op("minsi", rows, warps.rows), b.op("minsi", columns, warps.columns))
    tests = [b.op("sge", filled, warps.rows * warps.columns // _MOST_WASTE), b.op("sge", depth, _LEAST_DEPTH)]
    tests += [b.op("sgt", plan.tiles, 0), b.op("sle", plan.tiles, MOST_BLOCKS)]
    return b.all(tests)
