"""The rewrites and dialects that hold for every kernel."""

from typing import Any

from kdsl.interface.rewrites import is_dialect

ENTRIES: dict[object, tuple[object, ...]] = {}
"""What each call of `kdsl.register` added, oldest first."""


def registered_rewrites() -> list[object]:
    return [item for items in list(ENTRIES.values()) for item in items if not is_dialect(item)]


def registered_dialects() -> tuple[Any, ...]:
    """Of several with one name, as after a notebook's cell ran again, the newest."""
    dialects: list[Any] = [item for items in list(ENTRIES.values()) for item in items if is_dialect(item)]
    return tuple({dialect.name: dialect for dialect in dialects}.values())
