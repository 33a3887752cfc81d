"""The errors that kdsl raises about a kernel."""

import linecache
from collections.abc import Sequence
from typing import NamedTuple


class SourcePosition(NamedTuple):
    file: str
    line: int
    column: int  # in characters, from 1

    def __str__(self) -> str:
        """The position as a traceback shows it, with a caret under the column."""
        header = f'  File "{self.file}", line {self.line}'
        text = linecache.getline(self.file, self.line).rstrip()
        if not text:
            return header
        code = text.lstrip()
        indent = len(text) - len(code)
        return f"{header}\n    {code}\n    {' ' * (self.column - 1 - indent)}^"


class CompileError(Exception):
    """kdsl cannot compile a kernel faithfully. `positions` leads from the kernel through its helpers to the cause."""

    def __init__(self, message: str, positions: Sequence[SourcePosition] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.positions = tuple(positions)

    def __str__(self) -> str:
        return "\n".join([self.message, *map(str, self.positions)])


class RaceError(RuntimeError):
    """The simulator has found a data race, or a read of shared memory that nothing has written."""


class KernelWarning(UserWarning):
    """A kernel means what the Python means, but that is probably not what was meant."""


class ScheduleError(CompileError):
    """A step of a schedule could change what the kernel means, or names something that is not there."""


class RewriteError(CompileError):
    """A user's rewrite raised, never settled or left invalid IR."""
