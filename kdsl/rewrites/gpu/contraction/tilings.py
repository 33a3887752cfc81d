"""The shapes in which a contraction can be cut up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kdsl.analysis.contractions import Contraction
from kdsl.dialects.types import bit_width
from kdsl.rewrites.gpu.contraction.tiles import Warps


@dataclass(frozen=True)
class Tiling:
    warps: Warps
    depth: int
    stages: int  # tiles of each operand in shared memory: one that is multiplied, and those on their way
    resident_blocks: int
    aligned: bool = False  # whether global memory is accessed in vectors
    least_tiles: int = 0  # with fewer, the next tiling is better
    splits: bool = False  # whether several blocks may share a tile
    swizzle: bool = True
    lookahead: bool = False
    spread: bool = True
    copies: bool = True
    group: int = 8


def tilings_for(contraction: Contraction) -> list[Sequence[Tiling]]:
    """For each launch that the host can choose, its tilings from the best to the one that needs least.

    The last launch takes any sizes and any alignment.
    """
    if contraction.left.tensor_type:
        line = 1024 // bit_width(contraction.left.values[0].type)  # elements in 128 bytes
        large = [
            Tiling(Warps(128, 128, 2, 2), line, 3, 2, lookahead=True),
            Tiling(Warps(128, 128, 2, 2), line // 2, 3, 2, lookahead=True),
            Tiling(Warps(128, 128, 2, 4), line // 2, 3, 1),
        ]
        small = [Tiling(Warps(64, 64, 2, 2), line, 3, 3, lookahead=True), Tiling(Warps(64, 64, 2, 2), line // 2, 2, 2)]
        plain = [Tiling(Warps(64, 64, 2, 4), 32, 2, 2), Tiling(Warps(64, 64, 2, 4), 32, 2, 1)]
        aligned = [_with(large, aligned=True, least_tiles=96), _with(small, aligned=True, splits=True)]
        return [*aligned, _with(plain, splits=True)]
    large = [Tiling(Warps(128, 128, 2, 2), 8, 3, 2), Tiling(Warps(128, 128, 4, 2), 8, 2, 1)]
    large += [Tiling(Warps(128, 64, 4, 2), 8, 2, 1)]
    plain = [Tiling(Warps(64, 64, 2, 2), 16, 2, 3), Tiling(Warps(64, 64, 4, 2), 8, 2, 2)]
    plain += [Tiling(Warps(64, 64, 4, 2), 8, 2, 1), Tiling(Warps(32, 32, 4, 2), 8, 2, 1)]
    return [_with(large, aligned=True, least_tiles=96), _with(plain, splits=True)]


def _with(
    tilings: Sequence[Tiling], *, aligned: bool = False, least_tiles: int = 0, splits: bool = False
) -> list[Tiling]:
    return [replace(tiling, aligned=aligned, least_tiles=least_tiles, splits=splits) for tiling in tilings]
