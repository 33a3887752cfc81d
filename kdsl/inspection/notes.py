"""Collects the passes' remarks, in the words of the source."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import array, kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import Access, AnyLoop, Loop, counter, enclosing
from kdsl.inspection.accumulators import Accumulator, accumulators_in
from kdsl.inspection.excerpts import Excerpts
from kdsl.language.errors import SourcePosition
from kdsl.rewrites.watching import Topic


class Subject(NamedTuple):
    """What stays the same of an op when it is copied: where it comes from, and for a loop its name."""

    positions: tuple[SourcePosition, ...]
    loop: str = ""

    @staticmethod
    def of(op: Operation) -> "Subject":
        name = f"loop {counter(op).name_hint}".strip() if isinstance(op, Loop) else ""
        return Subject(positions_of(op.location), "loop" if isinstance(op, scf.WhileOp) else name)


class Notes:
    """Implements `Watcher`."""

    def __init__(self, excerpts: Excerpts) -> None:
        self.excerpts = excerpts
        self.remarks: dict[Subject, list[tuple[Topic, str]]] = {}
        self.around: dict[Subject, list[Subject]] = {}
        """For each loop that reached the scheduler, the loops around it, from the inside out."""
        self.accumulators: list[Accumulator] = []

    def step(self, name: str, subject: Operation) -> AbstractContextManager[None]:
        return nullcontext()

    def remark(self, op: Operation, topic: Topic, text: str, mentioned: Sequence[object]) -> None:
        subject = Subject.of(op)
        if not subject.positions or not any(isinstance(outer, func.FuncOp) for outer in enclosing(op)):
            return
        mentioned = [_others(each, subject) for each in mentioned]
        if not subject.loop and [] in mentioned:
            return  # it is about the steps of one library function
        words = [self._words(each, subject) for each in mentioned]
        self.remarks.setdefault(subject, []).append((topic, text.format(*words)))
        if topic in (Topic.PARALLEL, Topic.IN_ORDER):
            loops = [Subject.of(outer) for outer in enclosing(op) if isinstance(outer, AnyLoop)]
            self.around[subject] = list(dict.fromkeys([*self.around.get(subject, ()), *loops]))
            self.accumulators += accumulators_in(op)

    def texts(self, subject: Subject, topic: Topic) -> list[str]:
        return list(dict.fromkeys(text for each, text in self.remarks.get(subject, ()) if each is topic))

    def inside(self, subject: Subject) -> Iterator[Subject]:
        return (inner for inner, around in self.around.items() if subject in around)

    def expression(self, subject: Subject) -> str | None:
        """None for a statement, such as a `for` loop."""
        position = subject.positions[-1]
        return self.excerpts.expression(position) or self.excerpts.expression(position, ast.Subscript)

    def name(self, other: Subject, speaker: Subject) -> str:
        """What a remark about `speaker` calls `other`."""
        if other.positions == speaker.positions:
            return other.loop or "itself"
        if not other.positions:
            return other.loop or "generated code"
        expression = self.expression(other)
        words = " of ".join(filter(None, (other.loop, expression and f"`{expression}`"))) or "the statement"
        return words + _line(other, speaker)

    def _words(self, mentioned: object, speaker: Subject) -> str:
        if isinstance(mentioned, list):
            return " and ".join(dict.fromkeys(self._words(each, speaker) for each in mentioned))
        if isinstance(mentioned, SSAValue):
            return f"`{mentioned.name_hint}`" if mentioned.name_hint else "a temporary"
        if not isinstance(mentioned, Operation):
            return str(mentioned)
        other = Subject.of(mentioned)
        if isinstance(mentioned, AnyLoop | array.Iterating) or not other.positions:
            return self.name(other, speaker)
        access = isinstance(mentioned, Access | kd.IndexOp)
        if found := self.excerpts.expression(other.positions[-1], ast.Subscript) if access else self.expression(other):
            return f"`{found}`{_line(other, speaker)}"
        own = self._words(mentioned.array, speaker) if isinstance(mentioned, Access) else "the statement"
        return own + _line(other, speaker)


def _others(mentioned: object, speaker: Subject) -> object:
    return [op for op in mentioned if Subject.of(op) != speaker] if isinstance(mentioned, list) else mentioned


def _line(other: Subject, speaker: Subject) -> str:
    here, there = speaker.positions[-1], other.positions[-1]
    return "" if here[:2] == there[:2] else f" (line {there.line})"
