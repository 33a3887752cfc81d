"""`register` and `transform`. Like the decorator, they import the compiler only when they need it."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from kdsl.interface import registry
from kdsl.interface.rewrites import as_rewrite, is_dialect
from kdsl.runtime.dispatch import Dispatcher
from kdsl.runtime.lock import COMPILING

if TYPE_CHECKING:
    from xdsl.ir import Operation


class Registration:
    """It lasts until `remove()`, or until the end of a `with` block."""

    def __init__(self, items: tuple[object, ...]) -> None:
        self._has_rewrites = not all(map(is_dialect, items))
        with COMPILING:
            registry.ENTRIES[self] = items
            self._take_effect()

    def remove(self) -> None:
        with COMPILING:
            if registry.ENTRIES.pop(self, None):
                self._take_effect()

    def _take_effect(self) -> None:
        if self._has_rewrites:
            Dispatcher.forget_all_traces()  # so that no call has to ask whether the registry has changed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register(*items: Any) -> Registration:
    """Add rewrites to every kernel in the process, or make xDSL dialects known to `kdsl.parse`."""
    for item in items:
        if is_dialect(item):
            from kdsl.dialects.text import require_new_name

            require_new_name(item)
        else:
            as_rewrite(item)
    return Registration(items)


def transform(
    op: "Operation",
    preorder: Callable[[Any], object] | None = None,
    postorder: Callable[[Any], object] | None = None,
    only: type | Iterable[type] = (),
) -> "Operation":
    """Call back for each op of a clone whose type is in `only`, or for all, before and after its children.

    A callback returns None, or the op or ops that replace the one it was given. What `preorder` returns is not entered.
    `op` never changes: the result is the clone, or `op` itself if nothing was replaced.
    """
    from kdsl.compiler.depth import deep_recursion
    from kdsl.rewrites.user.walking import transformed

    with deep_recursion():
        return transformed(op, preorder, postorder, tuple(only) if isinstance(only, Iterable) else (only,))
