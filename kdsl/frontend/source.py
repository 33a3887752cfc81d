"""Finds the syntax tree of a Python function."""

import __future__

import ast
import functools
import warnings
from types import CodeType, FunctionType

from kdsl.language.errors import CompileError, SourcePosition
from kdsl.language.sources import code_digest, nested_codes, source_of

Definition = ast.FunctionDef | ast.Lambda
_CHARACTERS_BEFORE = "characters_before"  # set on the nodes of lines that are not ASCII, since `ast` counts bytes


def definition_of(function: FunctionType) -> Definition:
    code, source = function.__code__, source_of(function)
    text = "".join(source.lines)
    try:
        candidates = _definitions(text, code.co_name, code.co_firstlineno)
        is_original = candidates and (source.trusted or _compiles_to(text, code))
    except (SyntaxError, ValueError):
        is_original = False
    if is_original:
        return candidates[0] if len(candidates) == 1 else _among_lambdas(candidates, code)
    if code.co_filename.startswith("<"):
        raise CompileError(
            f"Python kept no source for `{function.__qualname__}`, which was defined in {code.co_filename}. "
            "Define it in a file, in IPython or in Jupyter."
        )
    raise CompileError(
        f"{code.co_filename} no longer holds the source from which `{function.__qualname__}` was imported. "
        "Restore the file, reload the module or restart Python."
    )


def position_of(file: str, node: ast.stmt | ast.expr) -> SourcePosition:
    return SourcePosition(file, node.lineno, getattr(node, _CHARACTERS_BEFORE, node.col_offset) + 1)


def _among_lambdas(candidates: list[Definition], code: CodeType) -> Definition:
    """Of those on one line, the one whose body is the smallest that holds all the instructions."""
    spans = [(line, start) for line, _, start, end in code.co_positions() if line and start is not None and end]
    if spans:
        return max(candidates, key=lambda node: (sum(_holds(node, *span) for span in spans), node.col_offset))
    # Python 3.12 gives no column to a body that is a constant, and `-X no_debug_ranges` to none.
    for node in candidates:
        assert isinstance(node, ast.Lambda)
        *_, alone = (it for it in compile(ast.Expression(node), "", "eval").co_consts if isinstance(it, CodeType))
        if _steps(alone) == _steps(code):
            return node
    raise CompileError("Python does not say which of the lambdas on this line is meant. Give each a line of its own.")


def _steps(code: CodeType) -> object:
    return code.co_code, code.co_names, code.co_varnames, repr(code.co_consts)


def _holds(node: Definition, line: int, column: int) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    return (body.lineno, body.col_offset) <= (line, column) < (body.end_lineno or 0, body.end_col_offset or 0)


def parse_source(text: str) -> ast.Module:
    """A tree whose nodes `position_of` takes."""
    tree = _parse(text)
    _note_columns(tree, text)
    return tree


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # importing the file has given them already
        return ast.parse(text)


_tree_of_file = functools.lru_cache(maxsize=64)(_parse)


def _note_columns(tree: ast.AST, text: str) -> None:
    lines = text.split("\n")
    for node in ast.walk(tree):
        if isinstance(node, (ast.stmt, ast.expr)):
            line = lines[node.lineno - 1].encode()
            setattr(node, _CHARACTERS_BEFORE, len(line[: _anchor(node, line)].decode(errors="ignore")))


def _anchor(node: ast.stmt | ast.expr, line: bytes) -> int:
    """Where it starts, or else its operator or method, so that the operations of `a * b + c` have a position each."""
    match node:
        case ast.BinOp(first) | ast.Compare(first) | ast.Call(ast.Attribute(ast.Call() as first)):
            rest = line[first.end_col_offset :].lstrip(b" \t).")
            if first.end_lineno == node.lineno and rest[:1] not in b"#\\\r":
                return len(line) - len(rest)
    return node.col_offset


@functools.lru_cache(maxsize=1024)
def _definitions(text: str, name: str, line: int) -> list[Definition]:
    """Those of this name that start on this line."""
    found: list[Definition] = []
    for statement in _tree_of_file(text).body:
        for node in ast.walk(statement) if _first_line(statement) <= line <= (statement.end_lineno or line) else ():
            if isinstance(node, Definition) and (getattr(node, "name", "<lambda>"), _first_line(node)) == (name, line):
                _note_columns(node, text)
                found.append(node)
    return found


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _compiles_to(text: str, code: CodeType) -> bool:
    compiled = _compiled(text, code.co_filename, code.co_flags & __future__.annotations.compiler_flag)
    return code_digest(code) in map(code_digest, compiled.get(code.co_firstlineno, []))


@functools.lru_cache(maxsize=64)
def _compiled(text: str, file: str, flags: int) -> dict[int, list[CodeType]]:
    """By their first lines."""
    found: dict[int, list[CodeType]] = {}
    with warnings.catch_warnings(action="ignore"):
        module = compile(text, file, "exec", flags, dont_inherit=True)
    for code in nested_codes(module):
        found.setdefault(code.co_firstlineno, []).append(code)
    return found
