"""Gives a contraction with several depth loops, such as a convolution, the form of a matrix product."""

from collections.abc import Sequence
from contextlib import ExitStack

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.contractions import Contraction, find_contraction
from kdsl.analysis.memory import Aliasing
from kdsl.analysis.slices import is_pure
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import Loop, body_ops, carried, counter, defined_in, erase, terminator, yielded
from kdsl.rewrites.gpu.indices import Unraveller


class Merged:
    """A copy of a nest in which each of the `groups` of loops, and the `depths`, are one loop."""

    def __init__(
        self, b: Builder, loops: Sequence[Loop], groups: Sequence[Sequence[Loop]], depths: Sequence[Loop]
    ) -> None:
        self._b, self._copier, self._depths = b, Copier(b), depths
        self._ranges = {group[0]: _Range(b, group) for group in (*groups, depths)}
        self.is_narrow = b.all([each.unraveller.is_narrow for each in self._ranges.values()])
        self.loops: list[kd.ParallelOp] = []
        self._enter(groups, _ops_of(loops))

    def _enter(self, groups: Sequence[Sequence[Loop]], ops: Sequence[Operation]) -> Values:
        if not groups:
            for op in ops:
                if op is self._depths[0]:
                    self._copier.bind(op.results, self._depth())
                else:
                    self._copier.visit(op)
            return ()
        own = self._ranges[groups[0][0]]

        def body(number: SSAValue, _: Values) -> Values:
            own.enter(self._copier, number, ())
            return self._enter(groups[1:], ops)

        self._b.loop(0, own.count, (), body, parallel=True, like=groups[0][-1])
        assert isinstance(self._b.last, kd.ParallelOp)
        self.loops.insert(0, self._b.last)
        return ()

    def _depth(self) -> Values:
        depths, copier, own = self._depths, self._copier, self._ranges[self._depths[0]]

        def body(number: SSAValue, sums: Values) -> Values:
            own.enter(copier, number, sums)
            for op in _ops_of(depths):
                copier.visit(op)
            return copier.get_all(yielded(depths[-1].body.block))

        like = next((loop for loop in depths if kd.ACCURATE in loop.attributes), depths[0])
        any_order = all(isinstance(loop, kd.ParallelOp) for loop in depths)
        return self._b.loop(0, own.count, copier.get_all(depths[0].iter_args), body, parallel=any_order, like=like)


class _Range:
    def __init__(self, b: Builder, loops: Sequence[Loop]) -> None:
        counts = [b.trip_count(loop.lb, loop.ub) for loop in loops]
        self._loops, self.count, self.unraveller = loops, b.product(counts), Unraveller(b, counts)

    def enter(self, copier: Copier, number: SSAValue, values: Values) -> None:
        for loop, place in zip(self._loops, self.unraveller.narrow_places(number), strict=True):
            copier.bind([counter(loop), *carried(loop)], [copier.b.add(loop.lb, place), *values])


def _ops_of(nest: Sequence[Loop]) -> list[Operation]:
    return [op for loop in nest for op in body_ops(loop.body.block) if op not in nest]


def _depths_from(loop: Loop) -> list[Loop]:
    """With the loops to which it hands its sums, and from which it takes them back as they are."""
    inner = terminator(loop.body.block).prev_op
    if isinstance(inner, Loop) and tuple(inner.iter_args) == tuple(carried(loop)):
        if tuple(inner.results) == yielded(loop.body.block) and all(value.has_one_use() for value in carried(loop)):
            return [loop, *_depths_from(inner)]
    return [loop]


def merged_contraction(
    b: Builder, loops: Sequence[kd.ParallelOp], aliasing: Aliasing, cleanup: ExitStack
) -> tuple[Contraction, SSAValue] | None:
    """That of a copy which lasts until the `cleanup`, and the host's test that the copy means the same."""
    candidates = (_depths_from(op) for op in body_ops(loops[-1].body.block) if isinstance(op, Loop) and is_pure(op))
    depths = next((each for each in candidates if len(each) > 1 and each[0].iter_args), None)
    if depths is None or len(loops) < 2 or loops[0].iter_args:
        return None
    if not defined_in(loops[0]).isdisjoint(bound for loop in (*loops, *depths) for bound in (loop.lb, loop.ub)):
        return None

    def attempt(groups: Sequence[Sequence[Loop]]) -> tuple[Merged, Contraction | None]:
        merged = Merged(b, loops, groups, depths)
        cleanup.callback(erase, merged.loops[0])
        return merged, find_contraction(merged.loops, aliasing)

    merged, found = attempt([[loop] for loop in loops])
    if found is None:
        return None
    # Loops that move one side alone join its loop, so that small images still fill a tile.
    moving = [found.slices.variables(*side.values) for side in (found.left, found.right)]
    groups: dict[object, list[Loop]] = {}
    for loop, copy in zip(loops, merged.loops, strict=True):
        moves = [counter(copy) in variables for variables in moving]
        groups.setdefault(moves.index(True) if sum(moves) == 1 else loop, []).append(loop)
    if len(groups) < len(loops):
        merged, found = attempt(list(groups.values()))
    return None if found is None else (found, merged.is_narrow)
