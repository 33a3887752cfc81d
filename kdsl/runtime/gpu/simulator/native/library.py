"""The library's functions, and the intrinsics that they stand for."""

import re

from kdsl.interface import simulation
from kdsl.native.words import Word
from kdsl.native.writer import Body, Function, write_module
from kdsl.runtime.gpu.simulator.native import accesses, claims, collectives, fibers, scheduler, tiles
from kdsl.runtime.gpu.simulator.native.state import current, state

RUN_SLICE, FREE_ALL = "simulator.run_slice", "simulator.free_all"


def _variants(body: Body, pattern: str, names: tuple[str, ...]) -> dict[str, tuple[Body, int]]:
    return {pattern.format(re.escape(name)): (body, variant) for variant, name in enumerate(names)}


_INTRINSICS: dict[str, tuple[Body, int]] = {
    **_variants(scheduler.read_register, "read.ptx.sreg.{}", scheduler.REGISTERS),
    **_variants(collectives.barrier, "barrier.cta.{}(.aligned)?.all", collectives.BARRIERS),
    **_variants(collectives.shuffle, "shfl.sync.{}.[if]32", collectives.SHUFFLES),
    **_variants(collectives.vote, "vote.{}.sync", collectives.VOTES),
    **_variants(tiles.multiply, "mma.{}", tiles.PRODUCTS),
    **_variants(tiles.load_matrices, "ldmatrix.sync.aligned.m8n8.{}.b16.p[03]", tiles.MATRIX_LOADS),
    **_variants(tiles.await_copies, "cp.async.wait.{}", ("group", "all")),
    **{f"cp.async.c[ag].shared.global.{size}": (tiles.copy_async, size) for size in (4, 8, 16)},
    **{f"cp.async.c[ag].shared.global.{size}.s": (tiles.copy_async, -size) for size in (4, 8, 16)},
    "cp.async.commit.group": (tiles.commit_copies, 0),
    "bar.warp.sync": (collectives.warp_barrier, 0),
}


def _symbol(body: Body) -> str:
    return f"simulator.{body.__name__}"


def host_version(intrinsic: str) -> tuple[str, int] | None:
    """A function of `(frame, variant)`, and the variant."""
    for pattern, (body, variant) in _INTRINSICS.items():
        if re.fullmatch(f"llvm.nvvm.{pattern}", intrinsic):
            return _symbol(body), variant
    return None


def _arrive(f: Function, site: Word) -> None:
    current(f).site = site


def _fail(f: Function) -> None:
    state(f).has_failed = 1


HOOKS: dict[str, Body] = {
    simulation.POLL: fibers.poll,
    simulation.ACCESS: accesses.access,
    simulation.CLAIM: claims.claim,
    simulation.ARRIVE: _arrive,
    simulation.FAIL: _fail,
}


def library_source() -> str:
    intrinsics = {_symbol(body): body for body, _ in _INTRINSICS.values()}
    return write_module({**HOOKS, **intrinsics, RUN_SLICE: scheduler.run_slice, FREE_ALL: fibers.free_all})
