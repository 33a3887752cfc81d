"""Records what each pass changes, as a diff of the IR's text."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation

from kdsl.dialects.structure import blocks_of, enclosing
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


class _Snapshot(NamedTuple):
    root: Operation
    contents: list[object]  # far quicker to compare than the text is to print
    lines: Lines


class Changes:
    """Implements `Watcher`. A pass that another runs counts as part of that one."""

    def __init__(self, ignored: str) -> None:
        """`ignored` names a function."""
        self.all: list[Change] = []
        self.level = ""
        self._ignored, self._is_inside = ignored, False
        self._last: _Snapshot | None = None

    def remark(self, op: Operation, topic: Topic, text: str, mentioned: Sequence[object]) -> None:
        pass

    @contextmanager
    def step(self, name: str, subject: Operation) -> Iterator[None]:
        root = next((op for op in (subject, *enclosing(subject)) if isinstance(op, func.FuncOp)), subject)
        if self._is_inside or _name_of(root) == self._ignored:
            yield
            return
        self._look(root, f"before {name}")
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False
        self._look(root, name)

    def record(self, name: str, root: Operation, before: Lines, after: Lines) -> None:
        if hunks := diff(before, after):
            self.all.append(Change(name, self.level, _name_of(root), hunks))

    def _look(self, root: Operation, name: str) -> None:
        last, contents = self._last, list(map(_contents, root.walk()))
        if last is None or last.contents != contents:
            self._last = _Snapshot(root, contents, print_lines(root))
            if last is not None and last.root is root:
                self.record(name, root, last.lines, self._last.lines)


def _name_of(root: Operation) -> str:
    return root.sym_name.data if isinstance(root, func.FuncOp) else ""


def _contents(op: Operation) -> object:
    types = [value.type for value in (*op.results, *(each for block in blocks_of(op) for each in block.args))]
    return op, op.parent, tuple(op.operands), types, dict(op.attributes), dict(op.properties)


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
