"""Runs serial code on the device: on one thread, or on one block where it has short parallel loops inside."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.structure import Loop, blocks_of, body_ops
from kdsl.rewrites.gpu.cooperation import Cooperation, Division
from kdsl.rewrites.gpu.grids import Grid, launch_grid
from kdsl.rewrites.gpu.lockstep import DeviceCopier
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.slices import Slices
from kdsl.rewrites.gpu.teams import BLOCK_BITS, BLOCK_SIZE, Team, TeamShape
from kdsl.rewrites.gpu.workspace import fetch_all, slot, store_all

_MOST_LOOPS = 12  # what is computed ahead of more would not fit the registers
_SHORT = 2048  # iterations, which one block runs in about the time of a launch


def run_on_one_thread(scope: Scope, needed: Values) -> Values:
    b, slots = scope.b, [slot(scope.b, value.type, value.name_hint) for value in needed]
    slices = Slices(scope, [op for op in scope.walk() if isinstance(op, kd.AllocOp)])
    slices.allocate(b.constant(1))

    def run(_: Grid) -> None:
        copier = DeviceCopier(b, slices.overrides(b.constant(0)))
        for op in scope.ops:
            copier.visit(op)
        store_all(b, copier.get_all(needed), slots)

    launch_grid(b, 1, 1, run)
    return fetch_all(b, slots)


def fits_one_block(division: Division) -> SSAValue | None:
    """A test for the host of whether launching each parallel loop would take longer than running it."""
    scope, b = division.scope, division.scope.b
    if not division.is_possible or any(isinstance(op, kd.AllocOp) and op not in division.arrays for op in scope.walk()):
        return None
    if len(division.bands) > _MOST_LOOPS:
        return None
    sizes = [_iterations(scope, [loop]) for loop in division.bands]
    return None if None in sizes else b.all([b.op("sle", size, _SHORT) for size in sizes if size])


def _iterations(scope: Scope, ops: Sequence[Operation]) -> SSAValue | None:
    """Of the innermost loops, up to one more than is short."""
    b, total = scope.b, scope.b.constant(0)
    for op in ops:
        if op.regions:
            inner = _iterations(scope, [each for block in blocks_of(op) for each in body_ops(block)])
            trips = scope.most_trips(op) if isinstance(op, Loop) else b.constant(1)
            if inner is None or trips is None:
                return None
            inner = b.op("maxsi", inner, 1) if isinstance(op, Loop) else inner
            total = b.op("minsi", b.add(total, b.mul(b.op("minsi", trips, _SHORT + 1), inner)), _SHORT + 1)
    return total


def run_on_one_block(division: Division) -> Values:
    scope, b = division.scope, division.scope.b
    results = [result for op in scope.ops for result in op.results]
    slots = [slot(b, value.type, value.name_hint) for value in results]
    sweeps, slices = division.sweeps(plain=True), Slices(scope, division.arrays)
    slices.allocate(b.constant(1))

    def run(grid: Grid) -> None:
        copier = DeviceCopier(b, slices.overrides(b.constant(0)))
        block = Cooperation(copier, division, sweeps, Team(grid, TeamShape(BLOCK_BITS)))
        block.run_all()
        if slots:
            b.if_(block.team.is_leader, lambda: store_all(b, block.get_all(results), slots))

    launch_grid(b, 1, BLOCK_SIZE, run)
    return fetch_all(b, slots)
