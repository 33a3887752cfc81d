"""Takes a thread through its slots of a group's loops."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr, i32
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.device import UNROLLED
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop, counter
from kdsl.rewrites.gpu.blocks.groups import Group
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.blocks.registers import Places
from kdsl.rewrites.gpu.blocks.spreads import threads_in_use


class Slot(NamedTuple):
    places: Values  # in each loop, counted from its start
    firsts: Places
    exists: dict[Loop, SSAValue]  # for the loops past whose end it may lie


class Slots:
    def __init__(self, b: Builder, plan: Plan, group: Group, thread: SSAValue, counts: Values) -> None:
        self._b, self._plan, self._group, self._thread, self.counts = b, plan, group, thread, counts
        in_use = threads_in_use(plan.layout.digits(group.context), plan.block_size)
        tests = [b.op("eq", digit.of(b, thread), 0) for digit in plan.spare_digits(group)]
        self.is_leader = b.all(tests + [b.op("slt", thread, in_use)] * (in_use < plan.block_size))
        """Whether this is the first of the threads that have the same iterations."""

    def run(self, firsts: Places, totals: Values, body: Callable[[Slot, Values], Values], width: int = 1) -> Values:
        """Of each `width` slots along the last loop, `body` gets the first."""

        def nest(slot: Slot, totals: Values) -> Values:
            if (level := len(slot.places)) == len(self.counts):
                return body(slot, totals)
            step = width if level == len(self.counts) - 1 else 1
            return self._loop(level, step, totals, lambda at, totals: nest(self._extended(slot, at), totals))

        return nest(Slot([], firsts, {}), totals)

    def _loop(self, level: int, step: int, totals: Values, body: Callable[[Operand, Values], Values]) -> Values:
        b, plan, loop = self._b, self._plan, self._group.loops[level]
        spread, most = plan.layout.spreads[loop], plan.layout.slots(loop)
        is_unrolled = plan.is_unrolled(self._group, loop)
        if most == step:
            return body(0, totals)
        count: Operand | None = most
        if count is None or not (is_unrolled or integer_of(self.counts[level]) is not None):
            count = b.mul(b.ceil_div(self.counts[level], spread.period), spread.period_slots)
        totals = b.loop(0, count, totals, body, step=step, name=f"{counter(loop).name_hint}_slot".lstrip("_"))
        if is_unrolled or kd.ACCURATE in loop.attributes:
            b.last.attributes[UNROLLED if is_unrolled else kd.ACCURATE] = UnitAttr()
        return totals

    def _extended(self, slot: Slot, at: Operand) -> Slot:
        b, group, level = self._b, self._group, len(slot.places)
        loop, exists = group.loops[level], dict(slot.exists)
        spread, bound = self._plan.layout.spreads[loop], group.bounds[loop]
        place, count = spread.place(b, self._thread, at), self.counts[level]
        known = integer_of(count)
        if known is None or known % spread.period or spread.slots(known) != self._plan.layout.slots(loop):
            is_short = bound is not None and bound < 1 << 30
            exists[loop] = b.op("slt", *(b.op("trunci", each, to=i32) if is_short else each for each in (place, count)))
        return Slot([*slot.places, place], {**slot.firsts, counter(loop): spread.place(b, 0, at)}, exists)
