"""The source text behind positions."""

import ast
import functools
import linecache
from types import FunctionType, UnionType

from kdsl.frontend.source import parse_source, position_of
from kdsl.language.errors import SourcePosition
from kdsl.language.sources import source_of

_OPERATION = ast.BinOp | ast.Compare | ast.UnaryOp | ast.Call
_LONGEST = 60  # characters of an expression


class Excerpts:
    def __init__(self, kernel: FunctionType) -> None:
        self._kept = {kernel.__code__.co_filename: source_of(kernel).lines}
        self._nodes = functools.cache(self._parse)

    def lines(self, file: str) -> list[str]:
        return self._kept.get(file) or linecache.getlines(file)

    def line(self, file: str, number: int) -> str:
        return "".join(self.lines(file)[number - 1 : number]).strip()

    def expression(self, position: SourcePosition, kind: type[ast.AST] | UnionType = _OPERATION) -> str | None:
        """The largest one of this kind that has this position."""
        node = next((each for each in self._nodes(position.file).get(position, ()) if isinstance(each, kind)), None)
        if node is None:
            return None
        text = ast.unparse(node)
        return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."

    def definition(self, position: SourcePosition) -> range:
        """The lines of the innermost function around it."""
        nodes = (node for found in self._nodes(position.file).values() for node in found)
        spans = [
            range(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))), (node.end_lineno or 0) + 1)
            for node in nodes
            if isinstance(node, ast.FunctionDef | ast.Lambda)
        ]
        around = [span for span in spans if position.line in span]
        return min(around, key=len, default=range(position.line, position.line + 1))

    def _parse(self, file: str) -> dict[SourcePosition, list[ast.stmt | ast.expr]]:
        """Outer nodes come first."""
        found: dict[SourcePosition, list[ast.stmt | ast.expr]] = {}
        try:
            tree = parse_source("".join(self.lines(file)))
        except (SyntaxError, ValueError):  # a helper's file that has been edited since
            return found
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt | ast.expr):
                found.setdefault(position_of(file, node), []).append(node)
        return found
