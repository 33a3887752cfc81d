"""Source positions on ops, and users' names on values."""

import re
from collections.abc import Sequence

from xdsl.dialects.builtin import CallSiteLoc, FileLineColLoc, IntAttr, LocationAttr, UnknownLoc
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.dialects.types import text_attr, text_of
from kdsl.interface.names import identifier
from kdsl.language.errors import CompileError, SourcePosition

UNKNOWN = UnknownLoc()


def location_of(positions: Sequence[SourcePosition]) -> LocationAttr:
    """`positions` leads from the kernel through its helpers."""
    location: LocationAttr = UNKNOWN
    for file, line, column in positions:
        here = FileLineColLoc(text_attr(file), IntAttr(line), IntAttr(column))
        location = here if location is UNKNOWN else CallSiteLoc(here, location)
    return location


def positions_of(location: Attribute) -> tuple[SourcePosition, ...]:
    if isinstance(location, CallSiteLoc):
        return positions_of(location.caller) + positions_of(location.callee)
    if isinstance(location, FileLineColLoc):
        return (SourcePosition(text_of(location.filename), location.line.data, location.column.data),)
    return ()


def refusal(op: Operation, message: str) -> CompileError:
    return CompileError(message, positions_of(op.location))


def suggest_name(value: SSAValue, name: str | None) -> None:
    if name and not value.name_hint:
        value.name_hint = hint_for(name)


def hint_for(name: str) -> str:
    # The printer tells equal hints apart with `_1`, `_2`, ..., so no hint may end that way.
    return re.sub(r"_(?=[\d_]*\d$)", "", identifier(name))
