"""Gives each iteration of a nest's outer band to one thread, which runs any loops inside it alone."""

import functools
import itertools

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import AnyLoop, Loop, enclosing
from kdsl.rewrites.gpu.bands import Band, Motion, is_near
from kdsl.rewrites.gpu.indices import ceil_log2, ceil_shifted, shifted_left
from kdsl.rewrites.gpu.launches import Launcher, Thread, starts
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.sweeps import LOOPING_PIECES, Sweep, Workers, most_copies
from kdsl.rewrites.gpu.teams import BLOCK_BITS, WARP_BITS

_JAMMED_ROWS = 4
_JAMMED_OPS = 800  # in all the copies of a body together
_ENOUGH_BLOCK_BITS = 8  # as a power of two, blocks for every multiprocessor
_ENOUGH_TO_JAM = 1 << 15  # iterations; with fewer, the inner loops are better shared out


def map_flat(nest: Nest) -> Values:
    scope = Scope.of(nest)
    return _launch(scope, Band(nest.loop, scope), 1)


def map_jammed(nest: Nest) -> Values | None:
    """Where neighbours along a slower loop read the same elements, as in a stencil, a thread takes several of them."""
    if not nest.aliasing.disjoint:  # the general version is seldom run
        return None
    scope = Scope.of(nest)
    b, band, ops = scope.b, Band(nest.loop, scope), scope.walk()
    if len(band.loops) == 1 or any(isinstance(op, Allocation | scf.WhileOp) for op in ops):
        return None
    jammed = max(band.loops[-2::-1], key=lambda loop: _reuse(scope, band, loop))
    has_loops = any(isinstance(op, Loop) and op not in band.loops for op in ops)
    if not _reuse(scope, band, jammed) or (not has_loops and most_copies(band.ops) == 1):
        return None
    rows = _JAMMED_ROWS
    while rows * len(ops) > _JAMMED_OPS:
        rows //= 2
    if rows < 2:
        return None
    band.loops.sort(key=lambda loop: loop is not jammed)
    if not has_loops:
        return _launch(scope, band, rows)
    is_large = b.op("sge", b.product(band.counts(Copier(b))), _ENOUGH_TO_JAM)
    return b.if_(is_large, lambda: _launch(scope, band, rows), nest.map)


def _reuse(scope: Scope, band: Band, loop: kd.ParallelOp) -> int:
    """The loads that neighbouring iterations of `loop` may have in common."""
    lanes = band.lanes[loop]
    loads = [op for op in band.accesses if isinstance(op, kd.LoadOp) and scope.is_constant(op.array)]
    shifted = 0
    for array in {load.array for load in loads}:
        for axis in zip(*(load.indices for load in loads if load.array is array), strict=True):
            shifted += max(
                len({index for index in axis if not lanes.is_uniform(index) and is_near(index, lanes)}) - 1, 0
            )
    repeated = 0
    for load in loads:
        around = list(itertools.takewhile(lambda op: op not in band.loops, enclosing(load)))
        if any(isinstance(op, AnyLoop) for op in around) and not any(map(lanes.diverges, around)):
            # One that is the same for a whole warp saves little.
            repeated += band.motion(load, loop) is Motion.STILL and 1 + (
                band.motion(load, band.fastest) is Motion.ALONG
            )
    return shifted + repeated


def _launch(scope: Scope, band: Band, rows: int) -> Values:
    neighbours = ", each with {} neighbours along {}" if rows > 1 else ""
    band.remark(f"mapped to the threads of a grid{neighbours}", rows, band.loops[0])
    b, counts = scope.b, band.counts(Copier(scope.b))
    launcher = Launcher(scope, band, b.product(counts))
    takes_turns = launcher.combiners or any(isinstance(op, kd.UpdateOp) for op in band.accesses)
    sweep = Sweep(scope, band, pieces=LOOPING_PIECES if takes_turns else 1, rows=rows)
    lane_bits = _lane_bits(scope, band, b.product(counts)) if rows == 1 else b.constant(BLOCK_BITS)
    shares = sweep.shares(counts, lane_bits)
    threads = functools.reduce(functools.partial(b.op, "maxsi"), shares)

    def body(thread: Thread) -> Values:
        workers = Workers(thread.block, thread.block_bits, thread.grid.thread, lane_bits)
        works = b.op("slt", thread.grid.thread, shifted_left(b, 1, lane_bits))
        return b.if_(
            b.any([b.op("eq", lane_bits, BLOCK_BITS), works]),
            lambda: sweep.run(thread.copier, workers, shares, launcher.combiners),
            lambda: starts(b, launcher.combiners),
        )

    return launcher.results(launcher.launch(ceil_shifted(b, threads, lane_bits), body))


def _lane_bits(scope: Scope, band: Band, iterations: SSAValue) -> SSAValue:
    """A few long iterations use only the first warps of each block, so that every multiprocessor gets some."""
    b, ops = scope.b, [op for top in band.ops for op in top.walk()]
    if not any(isinstance(op, AnyLoop) for op in ops) or any(isinstance(op, kd.AllocOp) for op in ops):
        return b.constant(BLOCK_BITS)
    return b.clamp(b.sub(ceil_log2(b, iterations), _ENOUGH_BLOCK_BITS), WARP_BITS, BLOCK_BITS)
