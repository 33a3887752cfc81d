"""The record of which rewrites fired where, and the errors that name them."""

from typing import NamedTuple

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.types import text_of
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
        said = "\n".join([str(error), *getattr(error, "__notes__", ())])
        return blame(rewrite, f"raised {type(error).__name__}{where}: {said}", positions)
    return blame(rewrite, f"failed{where}: {error.message}", tuple(dict.fromkeys((*positions, *error.positions))))


def certain_failure(b: Builder) -> CompileError:
    """For a replacement whose trace has ended in a check that cannot hold."""
    check = b.last
    what = f"{text_of(check.kind)}: {text_of(check.message)}" if isinstance(check, kd.CheckOp) else "on every path"
    return CompileError(f"what it gives always raises {what}")


def never_settles(rewrite: Rewrite, op: str, positions: tuple[SourcePosition, ...]) -> RewriteError:
    advice = "Give it a guard, or use `kdsl.rewrite(..., once=True)`."
    return blame(rewrite, f"never settles: it keeps matching {op}. {advice}", positions)
