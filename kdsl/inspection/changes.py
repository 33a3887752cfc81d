"""Records what each pass changes, as a diff of the IR's text."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation

from kdsl.dialects.structure import enclosing
from kdsl.dialects.text import print_lines
from kdsl.rewrites.watching import Topic

type Lines = list[tuple[str, LocationAttr]]
_CONTEXT = 3  # lines around a change
_NUMBERING = re.compile(r"^ +|(?<=%)\d+|(?<=[\w.])_\d+\b")


class Row(NamedTuple):
    sign: str  # "+", "-" or " "
    text: str
    location: LocationAttr


class Change(NamedTuple):
    name: str  # of the pass
    level: str  # to which it leads
    function: str
    hunks: list[list[Row]]


class Changes:
    """Implements `Watcher`. A pass that another runs counts as part of that one."""

    def __init__(self) -> None:
        self.all: list[Change] = []
        self.level = ""
        self._is_inside = False
        self._last: tuple[Operation, Lines] | None = None

    def remark(self, op: Operation, topic: Topic, text: str, mentioned: Sequence[object]) -> None:
        pass

    @contextmanager
    def step(self, name: str, subject: Operation) -> Iterator[None]:
        if self._is_inside:
            yield
            return
        root = next((op for op in (subject, *enclosing(subject)) if isinstance(op, func.FuncOp)), subject)
        before = print_lines(root)
        if self._last and self._last[0] is root:
            self._record(f"before {name}", root, self._last[1], before)
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False
        self._last = root, print_lines(root)
        self._record(name, root, before, self._last[1])

    def _record(self, name: str, root: Operation, before: Lines, after: Lines) -> None:
        if hunks := diff(before, after):
            self.all.append(
                Change(name, self.level, root.sym_name.data if isinstance(root, func.FuncOp) else "", hunks)
            )


def diff(before: Lines, after: Lines) -> list[list[Row]]:
    """Lines count as equal whatever their indentation and the numbers of their values, which any change shifts."""
    old, new = ([_NUMBERING.sub("", text) for text, _ in lines] for lines in (before, after))
    if old == new:
        return []
    hunks = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        rows = []
        for tag, old_start, old_stop, start, stop in group:
            rows += [Row("-", *line) for line in before[old_start:old_stop] if tag != "equal"]
            rows += [Row(" " if tag == "equal" else "+", *line) for line in after[start:stop]]
        hunks.append(rows)
    return hunks
