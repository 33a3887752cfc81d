"""Keeps the text that functions were imported from, so that editing a file changes no kernel."""

import contextlib
import hashlib
import inspect
import linecache
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from zipimport import zipimporter

_IMPORTED_AT = time.time()
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Source(NamedTuple):
    lines: list[str]  # of the whole file or cell
    trusted: bool  # it is the original even if it compiles to other code, as under pytest or IPython


_kept: dict[int, Source] = {}
_received: dict[str, Source] = {}


def source_of(function: FunctionType) -> Source:
    """The function's file as it was when first asked for. A kernel asks when it is decorated."""
    code: CodeType = function.__code__
    if id(code) not in _kept:  # by identity: code objects from different files can be equal
        _kept[id(code)] = (_received.get(code_digest(code)) if _received else None) or _read(function)
        weakref.finalize(code, _kept.pop, id(code), None)
    return _kept[id(code)]


def receive(sources: Mapping[str, Source]) -> None:
    """Take sources, by `code_digest`, for functions that come from another process."""
    _received.update((digest, source) for digest, source in sources.items() if source.lines)


def text_of(function: FunctionType) -> str:
    """The lines on which the function stands."""
    code = function.__code__
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    return "".join(source_of(function).lines[code.co_firstlineno - 1 : last])


def changed_since_import(file: str) -> bool:
    """Since kdsl was imported. Unlike the time of modification, `ctime` cannot be set back."""
    try:
        return _IMPORTED_AT < os.path.getctime(file) <= time.time()
    except OSError:
        return False


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """`code` and all that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def code_digest(code: CodeType) -> str:
    """Covers what the code does and where in its file it stands, but not the file's name, which cloudpickle drops."""
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    place = code.co_firstlineno, code.co_linetable
    steps = code.co_code, code.co_exceptiontable, _constant(code.co_consts)
    return hashlib.sha256(ascii((parameters, names, place, steps)).encode()).hexdigest()


def _constant(value: object) -> str:
    if isinstance(value, CodeType):
        return code_digest(value)
    if isinstance(value, tuple):
        return f"({','.join(map(_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_constant, value)))}}}"
    return hex(value) if type(value) is int else repr(value)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its own, not that of what it wraps. Annotations may name what exists only for a type checker."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=False, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=False)


def _read(function: FunctionType) -> Source:
    file, names = function.__code__.co_filename, function.__globals__
    is_module = file == names.get("__file__")
    linecache.checkcache(file)
    lines = linecache.getlines(file, names if is_module else None)
    if not lines and file.startswith("<"):
        with contextlib.suppress(OSError):  # the REPL and `python -c` keep their text by code object
            lines = inspect.findsource(function)[0]
    # "<string>" is the name of `python -c`, but also of all that `exec` is given.
    unaltered = file == "<string>" or (is_module and type(names.get("__loader__")) in (SourceFileLoader, zipimporter))
    is_own = is_module and file.startswith(_OWN_FOLDER)  # so it was not imported before kdsl
    return Source(lines, trusted=(is_own or not unaltered) and not changed_since_import(file))
