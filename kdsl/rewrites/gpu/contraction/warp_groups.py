"""Multiplies shared tiles on `sm_90a`, where four warps hand a whole product to the tensor cores and go on."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from kdsl.dialects import tile
from kdsl.dialects.builder import Builder, Values, segments
from kdsl.rewrites.gpu.contraction.tensor_cores import TensorMultiplier
from kdsl.rewrites.gpu.contraction.tiles import SharedTile, Warps


class GroupMultiplier(TensorMultiplier):
    """For warps that each take 16 whole rows, and tiles in panels. The sums lie in the registers as for `mma`."""

    def __init__(
        self, b: Builder, thread: SSAValue, warps: Warps, types: tuple[str, str], depth_last: Sequence[bool]
    ) -> None:
        super().__init__(b, thread, warps, types, depth_last)
        self._top = b.op("andi", warps.place(b, thread)[0], -tile.PANEL_LINES)

    def begin(self, registers: Values, left: SharedTile, right: SharedTile) -> Values:
        """Until `wait`, the registers are good only for this, and the tiles are in use."""
        b, zero = self._b, self._b.constant(0)
        groups = registers, [left.array], [*left.leading, self._top, zero], [right.array], [*right.leading, zero, zero]
        return b.create(
            tile.GroupMmaOp,
            [value for group in groups for value in group],
            [value.type for value in registers],
            left=self._types[0],
            right=self._types[1],
            left_transposed=int(not left.depth_last),
            right_transposed=int(not right.depth_last),
            **segments(*groups),
        ).results

    def wait(self, registers: Values, pending: int) -> Values:
        return self._b.create(
            tile.WaitProductsOp, registers, [each.type for each in registers], pending=pending
        ).results
