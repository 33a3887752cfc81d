"""Puts ops in the place of an op, and `kdsl.transform`, which does so along a walk."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Block, Operation, OpResult, SSAValue

from kdsl.dialects.locations import UNKNOWN, positions_of, suggest_name
from kdsl.dialects.structure import blocks_of, captured_by, replace
from kdsl.language.errors import RewriteError

Callback = Callable[[Any], object] | None


def attach(before: Operation, item: Operation | SSAValue) -> None:
    """Put an op that stands nowhere yet before `before`, along with those that it was built from."""
    op = item.op if isinstance(item, OpResult) else item
    if isinstance(op, Operation) and op.parent is None and before.parent is not None:
        for operand in (*op.operands, *captured_by(op)):
            attach(before, operand)
        before.parent.insert_op_before(op, before)
        locate(op, before)


def locate(new: Operation, old: Operation) -> None:
    for inner in new.walk():
        if inner.location == UNKNOWN:
            inner.location = old.location


def substitute(op: Operation, items: Sequence[Operation | SSAValue]) -> None:
    """Replace `op` by values, or by ops of which the last gives the results. If `op` is among them, it stays."""
    if any(item is op for item in items):
        return _surround(op, items)
    for item in items:
        attach(op, item)
    values = [item for item in items if isinstance(item, SSAValue)]
    if items and isinstance(items[-1], Operation):
        values = list(items[-1].results)
    if not values and not any(result.first_use for result in op.results):
        return replace(op, op.results)
    if len(values) != len(op.results):
        raise ValueError(f"{len(values)} value(s) cannot replace {len(op.results)}")
    for result, value in zip(op.results, values, strict=True):
        suggest_name(value, result.name_hint)
    replace(op, values)


def _surround(op: Operation, items: Sequence[Operation | SSAValue]) -> None:
    at = next(at for at, item in enumerate(items) if item is op)
    for item in items[:at]:
        attach(op, item)
    for item in items[at + 1 :][::-1]:
        if isinstance(item, Operation) and item.parent is None and op.parent is not None:
            op.parent.insert_op_after(item, op)
            locate(item, op)


def transformed(root: Operation, preorder: Callback, postorder: Callback, only: tuple[Any, ...]) -> Operation:
    if not isinstance(root, Operation):
        raise TypeError(f"kdsl.transform takes an xDSL op, such as `kernel.lower(...).module(level)`; not {root!r}")
    holder, changed = Block([root.clone()]), False

    def replaces(callback: Callback, op: Operation) -> bool:
        nonlocal changed
        if callback is None or (only and not isinstance(op, only)) or (given := callback(op)) is None:
            return False
        items: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        try:
            if not all(isinstance(item, Operation | SSAValue) for item in items):
                raise ValueError(f"it is to return None, an op or a list of ops, not {given!r}")
            substitute(op, items)
        except ValueError as error:
            name = getattr(callback, "__name__", "a callback")
            raise RewriteError(f"`{name}` failed on {op.name}: {error}.", positions_of(op.location)) from None
        changed = True
        return True

    def visit(op: Operation) -> None:
        if replaces(preorder, op):
            return
        for block in blocks_of(op):
            for inner in list(block.ops):
                if inner.parent is block:  # or else a callback has taken it away
                    visit(inner)
        replaces(postorder, op)

    try:
        visit(next(iter(holder.ops)))
        if not changed:
            return root
        if holder.first_op is None or holder.first_op is not holder.last_op:
            raise RewriteError(f"Only one op can replace the {root.name} that kdsl.transform was given.")
        return holder.detach_op(holder.first_op)
    finally:
        holder.drop_all_references()  # a clone uses the values around `root`
