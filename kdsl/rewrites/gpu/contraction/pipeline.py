"""The loop over a contraction's depth, in which tiles are staged while earlier ones are multiplied."""

from xdsl.ir import SSAValue

from kdsl.dialects import tile
from kdsl.dialects.builder import Operand, Values
from kdsl.rewrites.gpu.contraction.staging import Deposit, Stager
from kdsl.rewrites.gpu.contraction.tiles import Multiplier, quotient, remainder
from kdsl.rewrites.gpu.contraction.tilings import Tiling
from kdsl.rewrites.gpu.grids import Grid


class Pipeline:
    """The stages form a ring, with one barrier for each tile.

    The barrier comes before the tile's last step, whose operands are in registers by then. So the next tile's first
    operands are read while that step runs, and the stage is free for the tile after those that are on their way.
    """

    def __init__(self, grid: Grid, tiling: Tiling, left: Stager, right: Stager, multiplier: Multiplier) -> None:
        self._grid, self._b, self._tiling, self._multiplier = grid, grid.b, tiling, multiplier
        self._left, self._right = left, right
        self._fetches = [(stager, offset) for stager in (left, right) for offset in stager.offsets]
        self._copies = left.layout.copies or right.layout.copies

    def run(self, registers: Values) -> Values:
        """Afterwards nothing is on its way to shared memory, but other threads may still be reading it."""
        b, depth, (first, last) = self._b, self._tiling.depth, self._left.depths
        count, pads = len(registers), self._multiplier.stride > 1
        b.each(0, self._tiling.stages - 1, lambda stage: self._fill(b.add(first, b.mul(stage, depth)), stage))
        self._arrive()
        length = b.sub(last, first)
        tiles = quotient(b, b.add(length, depth - 1) if pads else length, depth)

        def multiply(number: SSAValue, values: Values) -> Values:
            start = b.add(first, b.mul(number, depth))
            return self._multiply(start, values[0], values[1], values[2 : 2 + count], values[2 + count :])

        zero = b.constant(0)
        waiting = [b.constant(0, value.type) for value in self._read(zero, 0)] if self._tiling.lookahead else []
        initial = [zero, b.constant(self._tiling.stages - 1), *registers, *waiting]
        stage, _, *values = b.loop(0, tiles, initial, multiply, name="tile")
        if self._copies:
            b.create(tile.WaitCopiesOp, pending=0)
        if pads:
            return self._multiplier.accumulate(values[:count], values[count:], zero) if waiting else values
        # No value leaves every kind of sum as it is, so the last tile stops where the loop does.
        start = b.add(first, b.mul(tiles, depth))

        def step(at: SSAValue, sums: Values) -> Values:
            return self._multiplier.accumulate(sums, self._read(stage, at), b.add(start, at))

        return b.loop(0, remainder(b, length, depth), values[:count], step, name="depth")

    def _multiply(self, start: SSAValue, stage: SSAValue, free: SSAValue, sums: Values, operands: Values) -> Values:
        b, tiling = self._b, self._tiling
        following = b.select(b.op("eq", stage, tiling.stages - 1), 0, b.add(stage, 1))
        ahead = b.add(start, (tiling.stages - 1) * tiling.depth)
        steps, deposits = range(0, tiling.depth, self._multiplier.stride), []
        for number, at in enumerate(steps):
            latest = self._read(stage, at)
            for index, (stager, offset) in enumerate(self._fetches):
                # Copies are spread over the steps, which they would hold up if all came at once.
                if number == (
                    index * len(steps) // len(self._fetches) if stager.layout.copies and tiling.spread else 0
                ):
                    deposits.append(stager.fetch(offset, ahead, free))
            sums = self._multiplier.accumulate(sums, operands or latest, b.add(start, at))
            operands = operands and latest
        self._finish(deposits)
        self._arrive()
        return [following, stage, *sums, *operands]

    def _read(self, stage: SSAValue, at: Operand) -> Values:
        return self._multiplier.read(self._left.tiles(stage), self._right.tiles(stage), at)

    def _fill(self, start: SSAValue, stage: SSAValue) -> None:
        self._finish([stager.fetch(offset, start, stage) for stager, offset in self._fetches])

    def _finish(self, deposits: list[Deposit]) -> None:
        for deposit in deposits:
            deposit()
        if self._copies:
            self._b.create(tile.CommitCopiesOp)

    def _arrive(self) -> None:
        """Afterwards the oldest tile that was on its way is there."""
        if self._copies:
            self._b.create(tile.WaitCopiesOp, pending=self._tiling.stages - 2)
        self._grid.barrier()
