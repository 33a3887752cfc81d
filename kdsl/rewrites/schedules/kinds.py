"""What each loop of a plan tells the passes that follow: the schedule's word, or else what is known of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute

from kdsl.dialects import kd
from kdsl.dialects.structure import inner_ops
from kdsl.rewrites.schedules.axes import Axis, Fusion, Split
from kdsl.rewrites.schedules.buffers import Buffer, Footprint
from kdsl.rewrites.schedules.legality import Judge
from kdsl.rewrites.schedules.orderings import Leeway
from kdsl.rewrites.schedules.plans import BLOCK_AXES, PARALLELIZE, THREAD_AXES, UNROLL, VECTORIZE, Node
from kdsl.rewrites.schedules.statements import Variable

_ON_CPU = {UNROLL: kd.UNROLLED, VECTORIZE: kd.LANES, PARALLELIZE: kd.TASKS, **dict.fromkeys(BLOCK_AXES, kd.TASKS)}
_ON_GPU = {UNROLL: kd.UNROLLED, **dict.fromkeys(BLOCK_AXES, kd.BLOCKS), **dict.fromkeys(THREAD_AXES, kd.THREADS)}


@dataclass(frozen=True)
class Kind:
    is_parallel: bool = False
    attributes: Mapping[str, Attribute] = field(default_factory=dict)


class Kinds:
    def __init__(self, judge: Judge, *, on_gpu: bool) -> None:
        self._judge, self._plan, self._on_gpu = judge, judge.plan, on_gpu

    def of(self, node: Node) -> Kind:
        source, marks = node.axis.loops[0], self._plan.marks_of(node.axis)
        if self._is_as_written(node):
            return Kind(isinstance(source, kd.ParallelOp), source.attributes)
        if UNROLL in marks or self._judge.obstacle(node):
            return self._kind(marks, is_parallel=False)
        doubts = [
            each
            for each in self._judge.carried_by(node)
            if each.leeway is not Leeway.RERUN
            and (not isinstance(each.subject, Variable) or each.subject in self._judge.expansions)
        ]
        # A `range` around a parallel loop leaves the threads to that one.
        ranges = [loop for loop in node.axis.loops if not isinstance(loop, kd.ParallelOp)]
        yields = any(isinstance(op, kd.ParallelOp) for loop in ranges for op in inner_ops(loop))
        if not marks and ranges and (doubts or yields):
            return self._kind((), is_parallel=False)
        return self._kind(marks, is_parallel=True, is_proved=not doubts)

    def _kind(self, marks: Iterable[str], *, is_parallel: bool, is_proved: bool = True) -> Kind:
        meanings = _ON_GPU if self._on_gpu else _ON_CPU
        names = [kd.SCHEDULED, *sorted(meanings[mark] for mark in marks if mark in meanings)]
        return Kind(is_parallel, dict.fromkeys(names + [kd.PROVED] * (is_parallel and is_proved), UnitAttr()))

    def _is_as_written(self, node: Node) -> bool:
        """Whether no step has touched the loop, nor what it holds, nor moved anything across it."""
        plan, source = self._plan, node.axis.loops[0]
        members = [each for each in plan.nest.statements if source in each.loops]
        if node.axis is not plan.sources[source] or node.statements != members:
            return False
        for each in members:
            below = plan.paths[each][len(node.path) - 1 :]
            if below != tuple(plan.sources[loop] for loop in each.loops[each.loops.index(source) :]):
                return False
            if plan.named.intersection(below) or self._judge.expansions.keys() & each.assigns.keys():
                return False
        return True

    def of_transfer(self, copy: Footprint, axis: Axis) -> Kind:
        """The loops that fill or empty a copy are like those that use it. What threads share, they copy together."""
        marks = self._plan.marks_of(axis)
        if not self._is_per_thread(copy):
            marks = set() if self._on_gpu else marks - {*BLOCK_AXES, *THREAD_AXES}
        return self._kind(marks, is_parallel=UNROLL not in marks)

    def _is_per_thread(self, buffer: Buffer) -> bool:
        return all(node.axis in buffer.axes for node in buffer.home.inner() if self._plan.binding(node.axis))

    def is_one_piece(self, kind: Kind) -> bool:
        """Whether the loop's tail has to be shared out with the rest."""
        return kind.is_parallel if self._on_gpu else kd.TASKS in kind.attributes

    def keeps_length(self, axis: Axis, kind: Kind) -> bool:
        """Whether it is to test each iteration in a tail. A thread's registers can be chosen only by constants."""
        paths = (path for path in self._plan.paths.values() if axis in path)
        in_threads = any(self._plan.marks_of(*path).intersection(THREAD_AXES) for path in paths)
        return self._on_gpu and in_threads and kd.UNROLLED in kind.attributes

    def fixed_in(self, node: Node) -> list[Axis]:
        """None where the loop is shared out together with the one inside, so that no test comes between them."""
        inner, *others = node.children
        buffers = (*self._judge.expansions.values(), *self._judge.staged)
        if isinstance(inner, Node) and not others and all(each.home is not node for each in buffers):
            kinds = self.of(node), self.of(inner)
            if all(map(self.is_one_piece, kinds)) and len({kd.BLOCKS in each.attributes for each in kinds}) == 1:
                return []
        return self.fixed_among(each.axis for each in node.inner())

    def fixed_among(self, axes: Iterable[Axis]) -> list[Axis]:
        """Those that gain from having a known length."""
        wanted = {UNROLL, *THREAD_AXES} if self._on_gpu else {UNROLL, VECTORIZE}
        return [axis for axis in axes if axis.length and (self._plan.marks_of(axis) & wanted or self._is_tested(axis))]

    def _is_tested(self, axis: Axis) -> bool:
        """Whether it comes from fusing the insides of tiles, so that each iteration would test for their tails."""
        relations = self._plan.relations
        parts = (x for each in relations.history(axis) if isinstance(each, Fusion) for x in (each.outer, each.inner))
        return any(isinstance(split := relations.origin(part), Split) and part is split.inner for part in parts)
