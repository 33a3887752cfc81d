"""One HTML page, which needs no other file, with the source beside every level and a diff for each pass."""

import base64
import hashlib
import itertools
import keyword
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources

from xdsl.dialects.builtin import LocationAttr, ModuleOp

from kdsl.dialects.locations import positions_of
from kdsl.dialects.text import print_lines
from kdsl.inspection.changes import Change
from kdsl.inspection.excerpts import Excerpts
from kdsl.inspection.explanation import Line

_SIGNS = {"+": "added", "-": "removed", " ": ""}
# Each group is named for its class in page.css.
_NUMBER = r"(?P<n>(?<![\w.])-?\d[\w.]*(?:[+-]\d+)?)"
_IR = re.compile(
    r'(?P<s>"[^"]*")|(?P<v>%[\w$.-]+)|(?P<f>@[\w.]+)'
    r"|(?P<t>![\w.]+(?:<[\w<>, ]*>)?|vector<\w+>|\b(?:[ui]+|b?f)\d+\b)"
    rf"|(?P<k>\b[a-z]+\.[a-z_]+\b)|{_NUMBER}"
)
_PYTHON = re.compile(
    r"(?P<c>#.*)|(?P<s>'''[\s\S]*?'''|\"\"\"[\s\S]*?\"\"\"|'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\")"
    rf"|(?P<k>\b(?:{'|'.join(keyword.kwlist)})\b)|(?P<f>\b[^\W\d]\w*(?=\())|{_NUMBER}"
)


def _highlighted(text: str, tokens: re.Pattern[str]) -> list[str]:
    """Its lines, as HTML."""
    parts, done = [], 0
    for token in tokens.finditer(text):
        pieces = (f"<i class={token.lastgroup}>{escape(piece)}</i>" for piece in token[0].split("\n"))
        parts += [escape(text[done : token.start()]), "\n".join(pieces)]
        done = token.end()
    return "".join([*parts, escape(text[done:])]).split("\n")


class Page:
    def __init__(self, excerpts: Excerpts, facts: Mapping[Line, list[str]]) -> None:
        self._excerpts = excerpts
        self._facts: dict[tuple[str, int], list[str]] = {}
        for line, texts in facts.items():
            known = self._facts.setdefault(line[-1], [])
            known += [] if any(known[at : at + len(texts)] == texts for at in range(len(known))) else texts
        self._numbers: dict[tuple[str, int], int] = {}  # of each source line that some op comes from
        self._shown: dict[str, set[int]] = {}

    def html(self, title: str, summary: str, levels: Mapping[str, ModuleOp], changes: Sequence[Change]) -> str:
        panes = [_pane(level, self._level(module)) for level, module in levels.items()]
        panes.append(_pane("passes", self._changes(changes)))
        panes.insert(0, _pane("source", self._source()))  # last, when it is known which functions the ops come from
        switches = "".join(
            f"<label><input type=checkbox name={name}{' checked' * (name != 'passes')}>{name}</label>"
            for name in ("source", "explanation", *levels, "passes")
        )
        style, script = (resources.files(__package__).joinpath(f"page.{kind}").read_text() for kind in ("css", "js"))
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
        page = (
            f'<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
            f'<meta http-equiv=Content-Security-Policy content="{policy}">'
            f"<title>{escape(title)}</title><style>{style}</style>\n"
            f"<header><h1>{escape(title)}</h1><nav>{switches}</nav><p>{_with_code(summary)}</p></header>\n"
            f"<main>{''.join(panes)}</main>\n<script>{script}</script></html>\n"
        )
        return page.encode(errors="backslashreplace").decode()  # a file's name may not be Unicode

    def _origin(self, location: LocationAttr) -> str:
        """The attribute that ties a line of IR to its source lines, the innermost last."""
        numbers = []
        for position in positions_of(location):
            if position[:2] not in self._numbers:
                self._numbers[position[:2]] = len(self._numbers)
                self._shown.setdefault(position.file, set()).update(self._excerpts.definition(position))
            numbers.append(self._numbers[position[:2]])
        return f' data-from="{" ".join(map(str, numbers))}"' if numbers else ""

    def _row(self, text: str, location: LocationAttr, kind: str = "") -> str:
        return f"<div{kind and f' class={kind}'}{self._origin(location)}>{_highlighted(text, _IR)[0]}</div>"

    def _level(self, module: ModuleOp) -> Iterator[str]:
        for function in module.ops:
            yield from itertools.starmap(self._row, print_lines(function))

    def _changes(self, changes: Sequence[Change]) -> Iterator[str]:
        for (level, function), group in itertools.groupby(changes, lambda change: (change.level, change.function)):
            yield f"<h3>to {level}{escape(function and f': {function}')}</h3>"
            for change in group:
                signs = [row.sign for hunk in change.hunks for row in hunk]
                counts = f"<ins>+{signs.count('+')}</ins> <del>-{signs.count('-')}</del>"
                yield f"<details><summary>{escape(change.name)} {counts}</summary>"
                yield "<hr>".join(
                    "".join(self._row(f"{sign} {text}", at, _SIGNS[sign]) for sign, text, at in hunk)
                    for hunk in change.hunks
                )
                yield "</details>"

    def _source(self) -> Iterator[str]:
        for file, numbers in self._shown.items():
            yield f'<h3 title="{escape(file)}">{escape(os.path.basename(file))}</h3>'
            lines = self._excerpts.lines(file)
            for at, (_, run) in enumerate(itertools.groupby(enumerate(sorted(numbers)), lambda it: it[1] - it[0])):
                shown = [number for _, number in run]
                text = "\n".join("".join(lines[number - 1 : number]).rstrip() for number in shown)
                yield "<hr>" if at else ""
                for number, code in zip(shown, _highlighted(text, _PYTHON), strict=True):
                    own = self._numbers.get((file, number))
                    pickable = "" if own is None else f" data-line={own} tabindex=0 role=button"
                    yield f"<div{pickable}><b>{number}</b>{code}</div>"
                    if facts := self._facts.get((file, number)):
                        yield f"<aside>{''.join(f'<p>{_with_code(fact)}</p>' for fact in facts)}</aside>"


def _with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _pane(name: str, rows: Iterable[str]) -> str:
    heading = f"<h2>{name}<button hidden></button></h2>"
    return f"<section id={name}>{heading}<article>{''.join(rows)}</article></section>\n"


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts are to stay apart from the page's."""
    return f'<iframe sandbox=allow-scripts style="width:100%;height:36em;border:0" srcdoc="{escape(page)}"></iframe>'
