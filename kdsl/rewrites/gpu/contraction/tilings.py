"""The shapes in which a contraction can be cut up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kdsl.analysis.contractions import Contraction
from kdsl.dialects.types import bit_width
from kdsl.rewrites.gpu.contraction.tiles import Warps


@dataclass(frozen=True)
class Tiling:
    warps: Warps
    depth: int
    stages: int  # tiles of each operand in shared memory: one that is multiplied, and those on their way
    resident_blocks: int
    speed: float = 1  # an estimate, beside the last launch of its kind
    aligned: bool = False  # whether global memory is accessed in vectors
    splits: bool = False  # whether several blocks may share a tile
    lookahead: bool = False  # whether operands are read a step early. It begins with zeros, so only for tensor cores


def tilings_for(contraction: Contraction) -> list[Sequence[Tiling]]:
    """For each launch that the host can choose, its tilings from the best to the one that needs least.

    The last launch takes any sizes and any alignment.
    """
    return _for_tensor_cores(contraction) if contraction.left.tensor_type else _for_registers()


def _for_tensor_cores(contraction: Contraction) -> list[Sequence[Tiling]]:
    line = 1024 // bit_width(contraction.left.values[0].type)  # elements in 128 bytes
    large, small = partial(Tiling, aligned=True, speed=5), partial(Tiling, aligned=True, splits=True, speed=3)
    return [
        [
            large(Warps(128, 128, 2, 2), line, 3, 2, lookahead=True),
            large(Warps(128, 128, 2, 2), line // 2, 3, 2, lookahead=True),
            large(Warps(128, 128, 2, 4), line // 2, 3, 1),
        ],
        [small(Warps(64, 64, 2, 2), line, 3, 3, lookahead=True), small(Warps(64, 64, 2, 2), line // 2, 2, 2)],
        [Tiling(Warps(64, 64, 2, 4), 32, 2, blocks, splits=True) for blocks in (2, 1)],
    ]


def _for_registers() -> list[Sequence[Tiling]]:
    large, plain = partial(Tiling, aligned=True, speed=1.3), partial(Tiling, splits=True)
    return [
        [
            large(Warps(128, 128, 4, 1), 8, 3, 2),
            large(Warps(128, 128, 4, 2), 8, 2, 1),
            large(Warps(128, 64, 4, 2), 8, 2, 1),
        ],
        [
            plain(Warps(64, 64, 2, 2), 16, 2, 3),
            plain(Warps(64, 64, 4, 2), 8, 2, 2),
            plain(Warps(64, 64, 4, 2), 8, 2, 1),
            plain(Warps(32, 32, 4, 2), 8, 2, 1),
        ],
    ]
