"""The loop over a contraction's depth, in which tiles are staged while earlier ones are multiplied."""

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import SSAValue

from kdsl.dialects import kd, tile
from kdsl.dialects.builder import Operand, Values
from kdsl.rewrites.gpu.contraction.staging import Deposit, Stager
from kdsl.rewrites.gpu.contraction.tiles import Multiplier, quotient, remainder
from kdsl.rewrites.gpu.contraction.tilings import Tiling
from kdsl.rewrites.gpu.grids import Grid


class Pipeline:
    """The stages form a ring, with one barrier for each tile.

    After a run nothing is on its way to shared memory, but other threads may still be reading it.
    """

    def __init__(self, grid: Grid, tiling: Tiling, left: Stager, right: Stager, multiplier: Multiplier) -> None:
        self._grid, self._b, self._tiling = grid, grid.b, tiling
        self._left, self._right, self._multiplier = left, right, multiplier
        self._fetches = [(stager, offset) for stager in (left, right) for offset in stager.offsets]
        self._copies = left.layout.copies or right.layout.copies
        self._ahead = tiling.stages - 1
        self._first, self._length = left.depths[0], grid.b.sub(left.depths[1], left.depths[0])

    def run(self, registers: Values) -> Values:
        b, depth, count, pads = self._b, self._tiling.depth, len(registers), self._multiplier.stride > 1
        self._prime()
        self._arrive()
        tiles = quotient(b, b.add(self._length, depth - 1) if pads else self._length, depth)

        def multiply(number: SSAValue, values: Values) -> Values:
            stage, free, *others = values
            held = self._multiply(number, stage, free, others[:count], others[count:])
            return [self._after(stage), stage, *held]

        zero, lookahead = b.constant(0), self._tiling.lookahead
        waiting = [b.constant(0, value.type) for value in self._read(zero, 0)] if lookahead else []
        stage, _, *values = b.loop(
            0, tiles, [zero, b.constant(self._ahead), *registers, *waiting], multiply, name="tile"
        )
        if self._left.contraction.is_accurate:
            b.last.attributes[kd.ACCURATE] = IntegerAttr(depth, i64)
        self._await_copies(0)
        sums = self._multiplier.accumulate(values[:count], values[count:], zero) if waiting else values
        if pads:
            return sums

        def step(at: SSAValue, sums: Values) -> Values:
            return self._multiplier.accumulate(sums, self._read(stage, at), b.add(self._start(tiles), at))

        # No value leaves every kind of sum as it is, so the last tile stops where the loop does.
        return b.loop(0, remainder(b, self._length, depth), sums, step, name="depth")

    def _multiply(self, number: SSAValue, stage: SSAValue, free: SSAValue, sums: Values, operands: Values) -> Values:
        """With `operands`, each step's are read while the step before runs, which may be the last tile's last."""
        b, ahead = self._b, self._start(self._b.add(number, self._ahead))
        steps, deposits = range(0, self._tiling.depth, self._multiplier.stride), []
        for step, at in enumerate(steps):
            latest = self._read(stage, at)
            for index, (stager, offset) in enumerate(self._fetches):
                # Copies are spread over the steps, which they would hold up if all came at once.
                if step == (index * len(steps) // len(self._fetches) if stager.layout.copies else 0):
                    deposits.append(stager.fetch(offset, ahead, free))
            sums = self._multiplier.accumulate(sums, operands or latest, b.add(self._start(number), at))
            operands = operands and latest
        self._finish(deposits)
        self._arrive()
        return [*sums, *operands]

    def _start(self, number: SSAValue) -> SSAValue:
        return self._b.add(self._first, self._b.mul(number, self._tiling.depth))

    def _after(self, stage: SSAValue) -> SSAValue:
        return self._b.select(self._b.op("eq", stage, self._tiling.stages - 1), 0, self._b.add(stage, 1))

    def _read(self, stage: SSAValue, at: Operand) -> Values:
        return self._multiplier.read(self._left.tiles(stage), self._right.tiles(stage), at)

    def _prime(self) -> None:
        self._b.each(0, self._ahead, lambda number: self._fill(number, number))

    def _fill(self, number: SSAValue, stage: SSAValue) -> None:
        self._finish([stager.fetch(offset, self._start(number), stage) for stager, offset in self._fetches])

    def _finish(self, deposits: list[Deposit]) -> None:
        for deposit in deposits:
            deposit()
        if self._copies:
            self._b.create(tile.CommitCopiesOp)

    def _await_copies(self, pending: int) -> None:
        if self._copies:
            self._b.create(tile.WaitCopiesOp, pending=pending)

    def _arrive(self) -> None:
        """Afterwards the oldest tile that was on its way is there."""
        self._await_copies(self._ahead - 1)
        self._grid.barrier()
