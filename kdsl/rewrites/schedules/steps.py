"""The object that a schedule gets: each method checks one step, and takes it or raises ScheduleError."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing
from kdsl.analysis.prover import Prover
from kdsl.dialects.locations import hint_for, positions_of
from kdsl.dialects.structure import Loop
from kdsl.language.errors import ScheduleError
from kdsl.rewrites.schedules.axes import Axis, Fusion, Split
from kdsl.rewrites.schedules.buffers import accesses_below
from kdsl.rewrites.schedules.legality import Judge
from kdsl.rewrites.schedules.orderings import Orderings
from kdsl.rewrites.schedules.plans import (
    BLOCK_AXES,
    PARALLELIZE,
    THREAD_AXES,
    UNROLL,
    VECTORIZE,
    Plan,
    Prefetching,
    Staging,
)
from kdsl.rewrites.schedules.statements import Nest, root_of

type Step = tuple[str | int, ...]
"""A method's name and its arguments."""
_LARGEST_NUMBER = 1 << 30


class Schedule:
    """A loop is named by its variable, as in "j" and "j#2", or by the name that a step returned."""

    def __init__(
        self, function: func.FuncOp, prover: Prover, names: Mapping[Loop, str], *, is_replay: bool = False
    ) -> None:
        self._function, self._prover, self._aliasing = function, prover, Aliasing(function)
        self._names, self._is_replay = names, is_replay
        self._live: dict[str, Loop] = {name: root_of(loop) for loop, name in names.items()}
        self._retired: dict[str, str] = {}
        self._axes: dict[str, Axis] = {}
        self._untouched: dict[Loop, Judge] = {}
        self.judges: dict[Operation, Judge] = {}
        """Of the nests that steps have touched, by their outermost loops."""
        self.steps: list[Step] = []
        self.steps_on: dict[str, list[str]] = {name: [] for name in names.values()}
        """For each loop of the source, as they were written."""
        self._step_text = ""

    @property
    def loops(self) -> tuple[str, ...]:
        """The names that a step can take now."""
        return tuple(self._live)

    def __str__(self) -> str:
        """The loops as they stand."""
        lines = []
        for root in dict.fromkeys(self._live.values()):
            plan = self._judge(root).plan
            for node in plan.tree.inner():
                notes = sorted(plan.marks_of(node.axis))
                notes += [f"stage {each.array.name_hint}" for each in plan.stagings if each.at is node.axis]
                notes += [f"prefetch {each.array.name_hint}" for each in plan.prefetchings if each.at is node.axis]
                length = "" if node.axis.length is None else f" in {node.axis.length}"
                lines.append(f"{'  ' * (len(node.path) - 1)}for {node.axis.name}{length}: {', '.join(notes)}".rstrip())
        return "\n".join(lines)

    def split(self, loop: str, factor: int) -> tuple[str, str]:
        """Returns the loop over tiles, and the loop over the `factor` iterations of one. The last may be shorter."""
        with self._step("split", loop, factor):
            plan, (axis,) = self._find(loop)
            split = Split.of(self._unspoken(plan, axis), _count(factor, "factor"))
            self._take(plan.split(split), axis)
            self._succeed([axis], [split.outer, split.inner])
        return split.outer.name, split.inner.name

    def fuse(self, outer: str, inner: str) -> str:
        """Returns one loop that runs through the iterations of both."""
        with self._step("fuse", outer, inner):
            plan, axes = self._find(outer, inner)
            for statement, path in plan.paths.items():
                if axes[0] in path or axes[1] in path:
                    if axes[0] not in path or path[path.index(axes[0]) :][1:2] != (axes[1],):
                        raise ScheduleError(
                            f"`{axes[1].name}` must stand directly inside `{axes[0].name}`, and alone.",
                            positions_of((statement.ops or statement.loops)[-1].location),
                        )
            if math.prod(map(plan.relations.tile_size, axes)) > _LARGEST_NUMBER:
                raise ScheduleError("A fused loop runs through whole tiles, and these have over 2**30 iterations.")
            fusion = Fusion.of(*(self._unspoken(plan, axis) for axis in axes))
            self._take(plan.fused(fusion), *axes)
            self._succeed(axes, [fusion.whole])
        return fusion.whole.name

    def reorder(self, *loops: str) -> None:
        """Nest these loops in this order, from the outside in. Others keep their places."""
        with self._step("reorder", *loops):
            plan, axes = self._find(*loops)
            if not any(set(axes) <= set(path) for path in plan.paths.values()):
                raise ScheduleError("These loops do not all stand one inside the other.")
            self._take(plan.reordered(axes), *axes)

    def tile(self, i: str, j: str, ti: int, tj: int) -> tuple[str, str, str, str]:
        """Split both loops, and put the loops over tiles outside. Returns `io, jo, ii, ji`."""
        with self._step("tile", i, j, ti, tj):
            plan, axes = self._find(i, j)
            if not any(set(axes) <= set(path) for path in plan.paths.values()):
                raise ScheduleError("These loops do not stand one inside the other.")
            first, second = (
                Split.of(self._unspoken(plan, axis), _count(size, "tile's size"))
                for axis, size in zip(axes, (ti, tj), strict=True)
            )
            order = first.outer, second.outer, first.inner, second.inner
            self._take(plan.split(first).split(second).reordered(order), *axes)
            for split in (first, second):
                self._succeed([split.whole], [split.outer, split.inner])
        return first.outer.name, second.outer.name, first.inner.name, second.inner.name

    def unroll(self, loop: str) -> None:
        """Write out its iterations: all of them if their number is known, and otherwise four at a time."""
        self._mark(UNROLL, loop)

    def parallelize(self, loop: str) -> None:
        """Share its iterations out among threads."""
        self._mark(PARALLELIZE, loop)

    def vectorize(self, loop: str) -> None:
        """Make its iterations SIMD lanes."""
        self._mark(VECTORIZE, loop)

    def _mark(self, mark: str, loop: str) -> None:
        with self._step(mark, loop):
            plan, (axis,) = self._find(loop)
            self._take(plan.marked(axis, mark), axis)

    def bind(self, loop: str, axis: str) -> None:
        """Give its iterations to a GPU's blocks or threads: "block.x", "thread.y", ..."""
        with self._step("bind", loop, axis):
            if axis not in (known := (*BLOCK_AXES[::-1], *THREAD_AXES[::-1])):
                raise ScheduleError(f"A loop can be bound to {', '.join(known)}.")
            plan, (found,) = self._find(loop)
            self._take(plan.marked(found, axis), found)

    def stage(self, array: str, at: str) -> None:
        """Each iteration of `at` works on a packed copy of the elements that it uses, and writes back its changes."""
        with self._step("stage", array, at):
            plan, (axis,) = self._find(at)
            more = (Staging(each, axis) for each in self._arrays(plan, axis, array))
            self._take(replace(plan, stagings=tuple(dict.fromkeys((*plan.stagings, *more)))), axis)

    def prefetch(self, array: str, at: str, distance: int = 1) -> None:
        """Each iteration of `at` asks the caches for the elements that the one `distance` later uses."""
        with self._step("prefetch", array, at, distance):
            plan, (axis,) = self._find(at)
            more = (Prefetching(each, axis, _count(distance, "distance")) for each in self._arrays(plan, axis, array))
            self._take(replace(plan, prefetchings=(*plan.prefetchings, *more)), axis)

    @contextmanager
    def _step(self, name: str, *arguments: Any) -> Iterator[None]:
        self._step_text = f"{name}({', '.join(map(repr, arguments))})"
        try:
            yield
        except ScheduleError as error:
            error.message = f"{self._step_text}: {error.message}"
            error.args = (error.message,)
            raise
        self.steps.append((name, *(each if isinstance(each, str) else operator.index(each) for each in arguments)))

    def _judge(self, root: Loop) -> Judge:
        if root not in self._untouched:
            nest = Nest(root, self._prover, self._aliasing)
            self._untouched[root] = Judge(plan := Plan.of(nest, self._names), Orderings(nest, self._function))
            self._axes |= {axis.name: axis for loop, axis in plan.sources.items() if loop in self._names}
        return self.judges.get(root, self._untouched[root])

    def _find(self, *loops: object) -> tuple[Plan, list[Axis]]:
        names = [self._known(loop) for loop in loops]
        if not names:
            raise ScheduleError("It takes the names of loops.")
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ScheduleError(f"`{twice[0]}` is named twice.")
        root, *others = dict.fromkeys(self._live[name] for name in names)
        if others:
            raise ScheduleError(
                "These loops are not in one nest: they stand side by side, or an `if` or a `while` lies between them.",
                positions_of(root.location) + positions_of(others[0].location)[-1:],
            )
        return self._judge(root).plan, [self._axes[name] for name in names]

    def _known(self, loop: object) -> str:
        if isinstance(loop, str):
            variable, mark, number = loop.partition("#")
            for name in (loop, hint_for(variable) + (mark + number) * (number != "1")):
                if name in self._live:
                    return name
                if name in self._retired:
                    raise ScheduleError(f"The loop `{name}` has become {self._retired[name]}.")
        others = f"The loops are {_listed(self._live)}." if self._live else "The kernel has none that can be named."
        raise ScheduleError(
            f"There is no loop {loop!r}. {others} Array expressions, `blocks`, `threads`, and loops that `break` or "
            "`return` have no names."
        )

    def _arrays(self, plan: Plan, at: Axis, name: object) -> list[SSAValue]:
        nodes = (node for node in plan.tree.inner() if node.axis is at)
        used = list(dict.fromkeys(op.array for node in nodes for op in accesses_below(node)))
        found = [array for array in used if isinstance(name, str) and array.name_hint == hint_for(name)]
        if not found and not self._is_replay:  # a version knows two arguments that are the same by one name
            names = _listed(dict.fromkeys(array.name_hint for array in used if array.name_hint)) or "none"
            raise ScheduleError(f"`{at.name}` uses no array {name!r}. It uses {names}.")
        return found

    def _unspoken(self, plan: Plan, axis: Axis) -> Axis:
        if plan.marks_of(axis) or any(each.at is axis for each in plan.stagings + plan.prefetchings):
            raise ScheduleError(f"An earlier step has given `{axis.name}` a task. Split and fuse loops before that.")
        return axis

    def _take(self, plan: Plan, *named: Axis) -> None:
        root = plan.nest.root
        judge = Judge(replace(plan, named=plan.named.union(named)), self._judge(root).orderings)
        judge.check_all()
        self.judges[root] = judge
        for loop in dict.fromkeys(loop for axis in named for loop in axis.loops):
            self.steps_on[self._names[loop]].append(self._step_text)

    def _succeed(self, old: list[Axis], new: list[Axis]) -> None:
        root = self._live[old[0].name]
        for axis in old:
            del self._live[axis.name]
            self._retired[axis.name] = _listed(each.name for each in new)
        self._live |= {axis.name: root for axis in new}
        self._axes |= {axis.name: axis for axis in new}


def _count(number: Any, what: str) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__") or not 1 <= number <= _LARGEST_NUMBER:
        raise ScheduleError(f"A {what} is a whole number from 1 to 2**30.")
    return operator.index(number)


def _listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)
