"""Parallel loops that nest directly, as one range of iterations, and how their accesses move through memory."""

from collections.abc import Sequence
from enum import Enum, auto

from xdsl.ir import SSAValue

from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import accesses_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import definition
from kdsl.dialects.structure import Access, body_ops, carried, counter, yielded
from kdsl.dialects.types import array_type
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.watching import Topic, remark

_NEAR = 4  # elements from one iteration to the next that still share sectors of memory
_KEEP_NEAR = frozenset("addi subi minsi maxsi absi select andi floormod remui floordivsi divui shrsi shrui".split())  # noqa: SIM905


class Motion(Enum):
    """Where an access goes from one iteration of a loop to the next."""

    STILL = auto()
    ALONG = auto()  # to a neighbour in memory
    ACROSS = auto()


class Band:
    def __init__(self, loop: kd.ParallelOp, scope: Scope, loops: Sequence[kd.ParallelOp] = ()) -> None:
        """It has several loops only if the host knows all their bounds. Or it has the given `loops`, in their order."""
        self.outer, self.loops, self._scope = loop, list(loops or [loop]), scope
        while not loops and (inner := sole_inner_loop(self.loops[-1], scope.aliasing)):
            if any(bound in scope.varying for bound in (loop.lb, loop.ub, inner.lb, inner.ub)):
                break
            self.loops.append(inner)
        self._body = self.loops[-1].body.block
        self.ops = [op for each in self.loops for op in body_ops(each.body.block) if op not in self.loops]
        self.accesses = accesses_in(loop)
        self.lanes = {each: Lanes(each) for each in self.loops}
        if len(self.loops) > 1 and not loops:
            self.loops = sorted(self.loops, key=self._closeness)

    @property
    def fastest(self) -> kd.ParallelOp:
        """The loop whose iterations go to neighbouring threads."""
        return self.loops[-1]

    @property
    def accurate_loop(self) -> kd.ParallelOp:
        """The one whose name and attributes a thread's own loop takes."""
        return next((loop for loop in self.loops if kd.ACCURATE in loop.attributes), self.fastest)

    def remark(self, text: str, *mentioned: object) -> None:
        for loop in self.loops:
            remark(loop, text, *mentioned, topic=Topic.GRID)

    def motion(self, access: Access, loop: kd.ParallelOp) -> Motion:
        lanes, type = self.lanes[loop], array_type(access.array)
        moving = [axis for axis, index in enumerate(access.indices) if not lanes.is_uniform(index)]
        if lanes.stride(access.array) is None:
            return Motion.ACROSS
        if not moving:
            return Motion.STILL
        nearest = (
            type.rank - 1 if type.unit_axis is None and access.array not in self._scope.varying else type.unit_axis
        )
        return Motion.ALONG if moving == [nearest] and is_near(access.indices[moving[0]], lanes) else Motion.ACROSS

    def _closeness(self, loop: kd.ParallelOp) -> tuple[int, int]:
        """Stores come first, since a cache can make up for scattered loads."""
        along = [access for access in self.accesses if self.motion(access, loop) is Motion.ALONG]
        return sum(isinstance(access, kd.Write) for access in along), len(along)

    def counts(self, copier: Copier) -> list[SSAValue]:
        return [copier.b.trip_count(*copier.get_all((loop.lb, loop.ub))) for loop in self.loops]

    def enter(self, copier: Copier, places: Values, totals: Values) -> None:
        """Make `copier` that of one iteration, whose `places` count from zero."""
        for loop, place in zip(self.loops, places, strict=True):
            copier.bind([counter(loop)], [copier.b.add(copier.get(loop.lb), place)])
            copier.bind(carried(loop), totals)

    def totals(self, copier: Copier) -> Values:
        """After `ops`."""
        return copier.get_all(yielded(self._body))


def is_near(index: SSAValue, lanes: Lanes, depth: int = 6) -> bool:
    """Clamping, wrapping and checking keep most neighbours together."""
    if (stride := lanes.stride(index)) is not None:
        return abs(stride) <= _NEAR
    opcode, operands = definition(index)
    if isinstance(index.owner, kd.IndexOp):
        operands = [index.owner.index]
    elif opcode not in _KEEP_NEAR:
        return False
    return depth > 0 and all(is_near(each, lanes, depth - 1) for each in operands[opcode == "select" :])
