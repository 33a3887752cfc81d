"""Lets `explain()` and `html()` follow the passes. Unless one of them is watching, all of this does nothing."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, Protocol, cast

from xdsl.ir import Operation


class Topic(Enum):
    """What a remark says of a loop or an array operation, for `explain()` to tell what else it need say."""

    PARALLEL = auto()
    IN_ORDER = auto()  # the text says why
    DESPITE = auto()  # the text says how it runs in parallel though it was found to be in order
    THREADS = auto()
    LANES = auto()
    IN_LANES = auto()  # more about how the lanes work
    NO_LANES = auto()  # the text says why
    GRID = auto()
    STORED = auto()  # the text says why it is not computed where it is used
    OTHER = auto()


class Watcher(Protocol):
    def remark(self, op: Operation, topic: Topic, text: str, mentioned: Sequence[object]) -> None: ...

    def step(self, name: str, subject: Operation) -> AbstractContextManager[None]: ...


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
STEPS: list[Callable[..., Any]] = []
"""The passes that have been imported."""


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def is_watched() -> bool:
    return _watcher.get() is not None


def remark(op: Operation, text: str, *mentioned: object, topic: Topic = Topic.OTHER) -> None:
    """Say what was decided about `op`, while it is still in its function.

    `text` has a `{}` for each of `mentioned`, among which ops are named as the source has them.
    """
    if watcher := _watcher.get():
        watcher.remark(op, topic, text, mentioned)


def stepping(name: str, subject: Operation) -> AbstractContextManager[None]:
    """What changes in `subject` meanwhile is one diff of `html()`."""
    watcher = _watcher.get()
    return nullcontext() if watcher is None else watcher.step(name, subject)


def step[F: Callable[..., Any]](function: F) -> F:
    """Marks a pass, which changes its first argument."""

    @functools.wraps(function)
    def run(subject: Operation, /, *args: Any, **kwargs: Any) -> Any:
        with stepping(function.__name__, subject):
            return function(subject, *args, **kwargs)

    STEPS.append(run)
    return cast(F, run)
