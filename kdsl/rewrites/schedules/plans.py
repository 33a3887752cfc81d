"""What a schedule has made of one nest so far. A plan never changes: a step gives a new one, which is then checked."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import SSAValue

from kdsl.dialects.structure import Loop, counter
from kdsl.rewrites.schedules.axes import Axis, Fusion, Relations, Split
from kdsl.rewrites.schedules.statements import Nest, Statement

type Path = tuple[Axis, ...]
"""Loops, from the outside in."""

UNROLL, PARALLELIZE, VECTORIZE = "unroll", "parallelize", "vectorize"
BLOCK_AXES, THREAD_AXES = ("block.z", "block.y", "block.x"), ("thread.z", "thread.y", "thread.x")


class Staging(NamedTuple):
    array: SSAValue
    at: Axis


class Prefetching(NamedTuple):
    array: SSAValue
    at: Axis
    distance: int


@dataclass(eq=False)
class Node:
    """A loop, or for the empty path what lies around the nest."""

    path: Path
    children: list["Node | Statement"]

    @property
    def axis(self) -> Axis:
        return self.path[-1]

    @cached_property
    def statements(self) -> list[Statement]:
        return [each for child in self.children for each in (child.statements if isinstance(child, Node) else [child])]

    def inner(self) -> Iterator["Node"]:
        """Outer loops come first."""
        for child in self.children:
            if isinstance(child, Node):
                yield child
                yield from child.inner()


@dataclass(frozen=True)
class Plan:
    """The statements keep their order. Neighbours share the loops with which their paths begin."""

    nest: Nest
    sources: Mapping[Loop, Axis]
    paths: Mapping[Statement, Path]
    relations: Relations = field(default_factory=Relations)
    marks: frozenset[tuple[Axis, str]] = frozenset()
    stagings: tuple[Staging, ...] = ()
    prefetchings: tuple[Prefetching, ...] = ()
    named: frozenset[Axis] = frozenset()
    """The loops that steps have named."""

    @staticmethod
    def of(nest: Nest, names: Mapping[Loop, str]) -> "Plan":
        sources = {loop: Axis.of(loop, names.get(loop) or counter(loop).name_hint or "i") for loop in nest.loops}
        return Plan(nest, sources, {each: tuple(map(sources.__getitem__, each.loops)) for each in nest.statements})

    @cached_property
    def tree(self) -> Node:
        return self._node((), self.nest.statements)

    def _node(self, path: Path, statements: Sequence[Statement]) -> Node:
        children: list[Node | Statement] = []
        for step, run in itertools.groupby(statements, lambda each: self.paths[each][len(path) : len(path) + 1]):
            members = list(run)
            children += [self._node(path + step, members)] if step else members
        return Node(path, children)

    def around(self, statements: Sequence[Statement]) -> Node:
        """The innermost loop that holds them all."""
        nodes = (self.tree, *self.tree.inner())
        return [node for node in nodes if all(each in node.statements for each in statements)][-1]

    def leaves_of(self, loops: Sequence[Loop] | set[Loop]) -> set[Axis]:
        return {leaf for loop in loops for leaf in self.relations.leaves(self.sources[loop])}

    def marks_of(self, *axes: Axis) -> set[str]:
        return {mark for axis, mark in self.marks if axis in axes}

    def binding(self, axis: Axis) -> str | None:
        return next(iter(self.marks_of(axis) & {*BLOCK_AXES, *THREAD_AXES}), None)

    def marked(self, axis: Axis, mark: str) -> "Plan":
        return replace(self, marks=self.marks | {(axis, mark)})

    def split(self, split: Split) -> "Plan":
        return self._related(split, {split.whole: (split.outer, split.inner)})

    def fused(self, fusion: Fusion) -> "Plan":
        return self._related(fusion, {fusion.outer: (fusion.whole,), fusion.inner: ()})

    def _related(self, relation: Split | Fusion, heirs: Mapping[Axis, Path]) -> "Plan":
        paths = {
            each: tuple(heir for axis in path for heir in heirs.get(axis, (axis,))) for each, path in self.paths.items()
        }
        return replace(self, paths=paths, relations=Relations((*self.relations, relation)))

    def reordered(self, order: Sequence[Axis]) -> "Plan":
        """Around each statement, those of the loops that it has exchange places."""

        def permuted(path: Path) -> Path:
            following = (axis for axis in order if axis in path)
            return tuple(next(following) if axis in order else axis for axis in path)

        return replace(self, paths={each: permuted(path) for each, path in self.paths.items()})
