"""Lets an elementwise nest write its result over a temporary that it is the last to read."""

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.structure import AnyLoop, Loop, ancestor_in, blocks_of, counter, enclosing, inner_ops, replace
from kdsl.rewrites.watching import step


@step
def overwrite_temporaries(function: func.FuncOp) -> None:
    """old = alloc; ...; new = alloc; for i: new[i] = f(old[i])  ->  old = alloc; ...; for i: old[i] = f(old[i])"""
    for block in [block for op in function.walk() for block in blocks_of(op)]:
        allocations = [op for op in block.ops if isinstance(op, kd.AllocOp)]
        if len(allocations) > 1:
            _overwrite_in(block, allocations)


def _overwrite_in(block: Block, allocations: list[kd.AllocOp]) -> None:
    positions = {op: at for at, op in enumerate(block.ops)}
    last_uses: dict[SSAValue, int | None] = {}  # None where a view or a loop could take the array further
    for new in allocations:
        users: dict[int, list[Operation]] = {}
        for use in new.result.uses:
            users.setdefault(_position(use.operation, block, positions), []).append(use.operation)
        if not users:
            continue
        is_plain = all(isinstance(op, (kd.LoadOp, kd.StoreOp, kd.UpdateOp)) for ops in users.values() for op in ops)
        array: SSAValue = new.result
        first = min(users)
        match users[first]:
            case [kd.StoreOp() as store] if _meets_each_element_once(store, block):
                dying = (old for old in _read_only_there(store, block) if last_uses.get(old) == first)
                if old := next((old for old in dying if _are_alike(old, new)), None):
                    replace(new, [array := old])
        last_uses[array] = max(users) if is_plain else None


def _position(op: Operation, block: Block, positions: Mapping[Operation, int]) -> int:
    outermost = ancestor_in(block, op)
    assert outermost is not None
    return positions[outermost]


def _loops_around(op: Operation, block: Block) -> list[Operation]:
    """And branches, from the inside out, as far as `block`."""
    around = list(enclosing(op))
    return around[: next((at + 1 for at, outer in enumerate(around) if outer.parent is block), 0)]


def _meets_each_element_once(store: kd.StoreOp, block: Block) -> bool:
    loops = _loops_around(store, block)
    if not loops or any(isinstance(op, AnyLoop) for op in inner_ops(loops[0])):
        return False
    return all(
        isinstance(it, Loop) and kd.INDEPENDENT in it.attributes and counter(it) in store.indices for it in loops
    )


def _read_only_there(store: kd.StoreOp, block: Block) -> list[SSAValue]:
    """The arrays of which the store's nest only loads the same element, and that before the store."""
    assert store.parent is not None
    loads: dict[Operation, SSAValue] = {}
    for op in store.parent.ops:
        if op is store:
            break
        if isinstance(op, kd.LoadOp) and tuple(op.indices) == tuple(store.indices):
            loads[op] = op.array
    others = {value for op in _loops_around(store, block)[-1].walk() if op not in loads for value in op.operands}
    return [array for array in loads.values() if array not in others]


def _are_alike(old: SSAValue, new: kd.AllocOp) -> bool:
    made = old.owner
    assert isinstance(made, kd.AllocOp)
    return (old.type, tuple(made.shape), made.attributes) == (new.result.type, tuple(new.shape), new.attributes)
