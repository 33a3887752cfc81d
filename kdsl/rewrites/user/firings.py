"""The record of which rewrites fired where, and the errors that name them."""

from typing import NamedTuple

from kdsl.interface.rewrites import Rewrite, Rule
from kdsl.language.errors import CompileError, RewriteError, SourcePosition


class Firing(NamedTuple):
    name: str
    level: str
    op: str  # what was matched; empty for a pass
    positions: tuple[SourcePosition, ...]


Fired = dict[Firing, None]
"""In the order in which they first happened. A loop's body may be traced several times."""


def blame(rewrite: Rewrite, what: str, positions: tuple[SourcePosition, ...]) -> RewriteError:
    return RewriteError(
        f"The {'rule' if isinstance(rewrite.action, Rule) else 'rewrite'} {rewrite.name} {what}", positions
    )


def raised(rewrite: Rewrite, error: Exception, op: str, positions: tuple[SourcePosition, ...]) -> RewriteError:
    """`positions` are the kernel's. An error of the frontend adds those inside the rewrite."""
    where = f" on {op}" if op else ""
    if not isinstance(error, CompileError):
        return blame(rewrite, f"raised {type(error).__name__}{where}: {error}", positions)
    return blame(rewrite, f"failed{where}: {error.message}", tuple(dict.fromkeys((*positions, *error.positions))))


def never_settles(rewrite: Rewrite, op: str, positions: tuple[SourcePosition, ...]) -> RewriteError:
    advice = "Give it a guard, or use `kdsl.rewrite(..., once=True)`."
    return blame(rewrite, f"never settles: it keeps matching {op}. {advice}", positions)
