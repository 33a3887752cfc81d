"""Says for each source line what became of it.

Why comes from the passes' remarks. What is left in the end (checks, arrays, launches) is read off the scheduled IR.
"""

import ast
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from kdsl.analysis.memory import Allocation
from kdsl.dialects import device, kd, launch, tile
from kdsl.dialects.functions import UNOPTIMISED, functions_of, kernel_of
from kdsl.dialects.locations import positions_of
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import AnyLoop, Failing, enclosing, inner_ops
from kdsl.dialects.types import text_of
from kdsl.inspection.accumulators import describe_reductions
from kdsl.inspection.notes import Notes, Subject
from kdsl.rewrites.user.firings import Firing
from kdsl.rewrites.watching import Topic

type Line = tuple[tuple[str, int], ...]
"""A file and a line, after those of the calls that lead there."""
type Fact = tuple[Subject, str]

_VERSIONS = {
    "in_range": "for these layouts, unless a test finds that arrays overlap or an index leaves its range",
    "disjoint": "for these layouts, if an index may leave its range but no arrays overlap",
    "general": "if a written array overlaps itself or another",
}
_FEATURES = {
    "tensor cores": tile.MmaOp,
    "asynchronous copies": tile.CopyAsyncOp,
    "shared memory": device.SharedOp,
    "warp shuffles": device.ShuffleOp,
    "vector accesses": device.LoadOp | device.StoreOp,
    "atomics": kd.Atomic | kd.UpdateOp,
}


@dataclass(frozen=True)
class Explanation:
    notes: Notes
    traced: ModuleOp
    loops: ModuleOp
    scheduled: ModuleOp  # with one version
    on_gpu: bool
    fired: Sequence[Firing]

    @property
    def version(self) -> func.FuncOp:
        """A user's rewrite may have added functions, or renamed them."""
        named = (each for each in functions_of(self.scheduled) if _version_name(each) in _VERSIONS)
        return next(named, None) or kernel_of(self.scheduled)

    @property
    def summary(self) -> str:
        if UNOPTIMISED in kernel_of(self.scheduled).attributes:
            return "With `optimise=False`, everything runs in order, as it is written."
        name = _version_name(self.version)
        return f"This is the version `{name}`, which runs {_VERSIONS.get(name, 'as a rewrite has decided')}."

    def by_line(self) -> dict[Line, list[str]]:
        """An array expression is a heading, over its loops."""
        kinds = self._firings, self._arrays, self._loops, self._launches, self._reductions, self._checks
        facts = [fact for kind in kinds for fact in kind()]
        lines: dict[Line, list[str]] = {}
        headed = {subject.positions for subject, _ in facts if subject in self.notes.remarks}
        last = None
        for subject, text in self._in_order(dict.fromkeys(facts)):
            if not subject.positions:
                continue
            own = lines.setdefault(tuple(position[:2] for position in subject.positions), [])
            expression = self.notes.expression(subject) if subject.positions in headed else None
            if expression and subject.positions != last:
                own.append(f"`{expression}`")
            last = subject.positions
            own.append("  " * bool(expression) + ": ".join(filter(None, (subject.loop, text))))
        return lines

    def _in_order(self, facts: Iterable[Fact]) -> list[Fact]:
        """By line, and within one as it is evaluated."""
        times = {positions_of(op.location): time for time, op in enumerate(self.traced.walk())}

        def key(fact: Fact) -> tuple[object, ...]:
            positions = fact[0].positions
            return [(each.line, each.file) for each in positions], times.get(positions, -1), positions

        return sorted(facts, key=key)

    def text(self, heading: str) -> str:
        parts = [f"{heading}\n{self.summary}"]
        for line, facts in self.by_line().items():
            places = [f"{os.path.basename(file)}:{number}" for file, number in line]
            title = f"{' > '.join(places)}: {self.notes.excerpts.line(*line[-1])}"
            parts.append("\n    ".join([title, *facts]))
        if not any(self._checks()):
            parts.append("No checks remain.")
        return "\n\n".join(parts) + "\n"

    def _firings(self) -> Iterator[Fact]:
        """A pass has no place of its own, so it stands under the kernel's first line."""
        start = positions_of(self.version.location)
        for name, level, op, positions in self.fired:
            yield Subject(positions or start), f"rewrite {name} fired at `{level}`{op and f', on {op}'}"

    def _arrays(self) -> Iterator[Fact]:
        kept = {Subject.of(op) for op in self.version.walk() if isinstance(op, Allocation)}
        for subject in self.notes.remarks:
            if not subject.loop:
                yield from ((subject, text) for text in self.notes.texts(subject, Topic.OTHER))
                if subject in kept and (reasons := self.notes.texts(subject, Topic.STORED)):
                    yield subject, f"kept in an array: {reasons[-1]}"

    def _loops(self) -> Iterator[Fact]:
        # Outer loops first. The passes meet them last.
        for subject in sorted(self.notes.remarks, key=lambda each: len(self.notes.around.get(each, ()))):
            if subject.loop:
                texts = self.notes.texts(subject, Topic.OTHER)
                is_fused = any(text.startswith("fused") for text in texts)
                yield from ((subject, text) for text in texts if not (is_fused and text.startswith("not fused")))
                if subject in self.notes.around:
                    yield from ((subject, text) for text in (self._on_gpu if self.on_gpu else self._on_cpu)(subject))
        yield from self._whiles()

    def _whiles(self) -> Iterator[Fact]:
        left = {Subject.of(op) for op in self.version.walk() if isinstance(op, scf.WhileOp)}
        for op in self.loops.walk():
            if isinstance(op, scf.WhileOp) and (subject := Subject.of(op)) in left:
                what = "mapped to threads" if self.on_gpu else "threaded or vectorised"
                yield subject, f"not {what}: each iteration decides whether there is another"
                if lanes := self._having(Topic.LANES, map(Subject.of, enclosing(op)), subject):
                    yield subject, f"runs in each lane of {lanes} around it"

    def _having(self, topic: Topic, loops: Iterable[Subject], speaker: Subject) -> str | None:
        return next((self.notes.name(each, speaker) for each in loops if self.notes.texts(each, topic)), None)

    def _on_cpu(self, loop: Subject) -> Iterator[str]:
        """For an array expression, which the user did not write as loops, it leaves out what goes without saying."""
        notes, around = self.notes, self.notes.around[loop]
        threads, lanes = notes.texts(loop, Topic.THREADS), notes.texts(loop, Topic.LANES)
        outer_threads = self._having(Topic.THREADS, reversed(around), loop)
        outer_lanes, inner_lanes = (self._having(Topic.LANES, each, loop) for each in (around, notes.inside(loop)))
        is_written = notes.expression(loop) is None
        is_parallel = bool(notes.texts(loop, Topic.PARALLEL))
        for why in notes.texts(loop, Topic.IN_ORDER):
            if overcome := notes.texts(loop, Topic.DESPITE):
                yield f"{overcome[0]}, for {why}"
            elif is_parallel:
                yield f"in some of its copies, not threaded or vectorised: {why}"
            else:
                yield f"not threaded{' or vectorised' * (not lanes)}: {why}"
        if not is_parallel:
            yield from lanes
        else:
            if threads or not outer_threads:
                yield from threads or ["not threaded"]
            elif is_written:
                yield f"not threaded: the threads go to {outer_threads}"
            elif all(each.positions != loop.positions for each in around):
                yield f"threaded as part of {outer_threads}"
            yield from lanes[:1]
            if not lanes and not outer_lanes and (is_written or not inner_lanes):
                reasons = [f"the lanes go to {inner_lanes}"] if inner_lanes else notes.texts(loop, Topic.NO_LANES)
                yield ": ".join(["not vectorised", *reasons[:1]])
        yield from notes.texts(loop, Topic.IN_LANES)
        if outer_lanes and not lanes:
            yield f"runs in each lane of {outer_lanes} around it"

    def _on_gpu(self, loop: Subject) -> Iterator[str]:
        mappings = self.notes.texts(loop, Topic.GRID)
        for at, text in enumerate(mappings):
            yield f"or, for sizes that do not suit that: {text}" if at else text
        reasons = self.notes.texts(loop, Topic.IN_ORDER)
        yield from (f"not mapped to threads: {why}" for why in reasons)
        if reasons or (not mappings and self._having(Topic.GRID, self.notes.around[loop], loop)):
            copies = (op for op in self.version.walk() if isinstance(op, AnyLoop) and Subject.of(op) == loop)
            if places := " or ".join(dict.fromkeys(map(_place, copies))):
                yield f"runs in order, {places}"

    def _launches(self) -> Iterator[Fact]:
        by_subject: dict[Subject, list[launch.GridOp]] = {}
        for op in self.version.walk():
            if isinstance(op, launch.GridOp):
                by_subject.setdefault(Subject.of(op), []).append(op)
        for subject, grids in by_subject.items():
            ops = [op for grid in grids for op in inner_ops(grid)]
            uses = ", ".join(name for name, kind in _FEATURES.items() if any(isinstance(op, kind) for op in ops))
            sizes = " or ".join(map(str, sorted({grid.block_size.value.data for grid in grids})))
            shape = "one device thread" if all(map(_is_one_thread, grids)) else f"blocks of {sizes} threads"
            count = "1 device function" if len(grids) == 1 else f"{len(grids)} device functions"
            yield subject, f"{count}, for {shape}{uses and f', with {uses}'}"

    def _reductions(self) -> Iterator[Fact]:
        for positions, text in describe_reductions(self.traced, self.loops, self.notes.accumulators):
            yield Subject(positions), text

    def _checks(self) -> Iterator[Fact]:
        copies: dict[Fact, list[Operation]] = {}
        for op in self.version.walk():
            if isinstance(op, Failing) and (subject := Subject.of(op)).positions:
                copies.setdefault((subject, self._check(op, subject)), []).append(op)
        for (subject, text), ops in copies.items():
            loops = [[outer for outer in enclosing(op) if isinstance(outer, AnyLoop | launch.GridOp)] for op in ops]
            at_borders = all(any(kd.BORDER in loop.attributes for loop in around) for around in loops)
            where = "at the borders only" if at_borders else "in a loop" if any(loops) else "once"
            yield subject, f"check remains, {where}: {text}"

    def _check(self, op: Failing, subject: Subject) -> str:
        if isinstance(op, kd.CheckOp):
            return f"{text_of(op.kind)}: {text_of(op.message)}".removesuffix(": ")
        access = self.notes.excerpts.expression(subject.positions[-1], ast.Subscript)
        return f"the index on axis {op.axis.value.data}{f' of `{access}`' if access else ''} may be out of range"


def _version_name(function: func.FuncOp) -> str:
    return function.sym_name.data.partition(".")[2]


def _is_one_thread(grid: launch.GridOp) -> bool:
    return integer_of(grid.blocks) == 1 and grid.block_size.value.data == 1


def _place(op: Operation) -> str:
    grid = next((outer for outer in enclosing(op) if isinstance(outer, launch.GridOp)), None)
    return "on the host" if grid is None else "on one device thread" if _is_one_thread(grid) else "within each thread"
