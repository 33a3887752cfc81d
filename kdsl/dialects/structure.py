"""Reading the nesting of the IR: loops, terminators, and what a region takes from around it."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from kdsl.dialects import kd

Loop = scf.ForOp | kd.ParallelOp
"""A counted loop. Its step is a positive constant, and 1 until it is scheduled."""
AnyLoop = Loop | scf.WhileOp
Access = kd.LoadOp | kd.Write
Failing = kd.IndexOp | kd.CheckOp


def counter(loop: Loop) -> BlockArgument:
    return loop.body.block.args[0]


def carried(loop: Loop) -> Sequence[BlockArgument]:
    return loop.body.block.args[1:]


def loop_counted_by(value: SSAValue) -> Loop | None:
    if isinstance(value, BlockArgument) and value.index == 0 and isinstance(loop := value.block.parent_op(), Loop):
        return loop
    return None


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def yielded(block: Block) -> Sequence[SSAValue]:
    return tuple(terminator(block).operands)


def body_ops(block: Block) -> list[Operation]:
    """All but the terminator, as a list that edits to the block leave alone."""
    return list(block.ops)[:-1]


def blocks_of(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def inner_ops(op: Operation) -> Iterator[Operation]:
    for region in op.regions:
        yield from region.walk()


def loops_in(op: Operation) -> list[Loop]:
    """Inner loops come before those around them."""
    return [inner for inner in op.walk(region_first=True) if isinstance(inner, Loop) and inner is not op]


def enclosing(op: Operation) -> Iterator[Operation]:
    """The ops around `op`, from the inside out."""
    while (parent := op.parent_op()) is not None:
        yield (op := parent)


def is_placed(op: Operation) -> bool:
    """Whether it is a `blocks` or a `threads` loop."""
    return kd.BLOCKS in op.attributes or kd.THREADS in op.attributes


def is_cooperative(op: Operation) -> bool:
    """Whether it stands in a `blocks` loop, outside every `threads` loop."""
    return next((kd.THREADS not in outer.attributes for outer in enclosing(op) if is_placed(outer)), False)


def ancestor_in(block: Block, op: Operation) -> Operation | None:
    """The op of `block` that is, or holds, `op`."""
    return next((each for each in (op, *enclosing(op)) if each.parent is block), None)


def ops_after(op: Operation) -> Iterator[Operation]:
    while op.next_op is not None:
        yield (op := op.next_op)


def ops_between(first: Operation, last: Operation) -> list[Operation]:
    """Of two ops in one block, in this order."""
    ops, op = [], first.next_op
    while op is not last:
        assert op is not None
        ops.append(op)
        op = op.next_op
    return ops


def precedes(first: SSAValue, second: SSAValue) -> bool:
    """Whether `first` is in scope where `second` is defined."""
    user = second.owner if isinstance(second.owner, Operation) else second.owner.first_op
    block = first.owner.parent if isinstance(first.owner, Operation) else first.owner
    if user is None or block is None or (op := ancestor_in(block, user)) is None:
        return False
    while op is not None and op.prev_op is not first.owner:
        op = op.prev_op
    return op is not None or first.owner is block


def defined_in(op: Operation) -> set[SSAValue]:
    """The values that exist only inside the regions of `op`."""
    values: set[SSAValue] = {result for inner in inner_ops(op) for result in inner.results}
    return values.union(argument for inner in op.walk() for block in blocks_of(inner) for argument in block.args)


def captured_by(op: Operation) -> list[SSAValue]:
    """The values from outside that the regions of `op` use, in order of first use."""
    inside = defined_in(op)
    return list(dict.fromkeys(value for inner in inner_ops(op) for value in inner.operands if value not in inside))


def sources(value: SSAValue) -> Sequence[SSAValue]:
    """For a result or block argument of a branch or loop: the values that control flow hands to it."""
    index: int = value.index  # type: ignore[attr-defined]
    if isinstance(value, BlockArgument):
        parent = value.block.parent_op()
        if isinstance(parent, Loop) and index:
            return sources(parent.results[index - 1])
        if isinstance(parent, scf.WhileOp):
            if value.block is parent.after_region.block:
                return sources(parent.results[index])
            return parent.operands[index], yielded(parent.after_region.block)[index]
        return ()
    op = value.owner
    if isinstance(op, scf.IfOp):
        return [yielded(block)[index] for block in blocks_of(op)]
    if isinstance(op, Loop):
        return op.iter_args[index], yielded(op.body.block)[index]
    if isinstance(op, scf.WhileOp):
        return (yielded(op.before_region.block)[index + 1],)
    return ()


def passed_on(op: Operation, index: int) -> Sequence[SSAValue] | None:
    """The values to which a branch or loop hands this operand of `op`; None if it does not."""
    if isinstance(op, Loop):
        return (carried(op)[index - 3], op.results[index - 3]) if index >= 3 else None
    if isinstance(op, scf.WhileOp):
        return (op.before_region.block.args[index],)
    parent = op.parent_op()
    if isinstance(op, scf.ConditionOp) and isinstance(parent, scf.WhileOp):
        return (parent.after_region.block.args[index - 1], parent.results[index - 1]) if index else None
    if not isinstance(op, scf.YieldOp | kd.YieldOp) or parent is None:
        return None
    if isinstance(parent, scf.WhileOp):
        return (parent.before_region.block.args[index],)
    return (carried(parent)[index], parent.results[index]) if isinstance(parent, Loop) else (parent.results[index],)


def redirect(access: Access, array: SSAValue, indices: Sequence[SSAValue]) -> None:
    """Have it go to another element."""
    access.set_operands([*access.operands[: -1 - len(access.indices)], array, *indices])


def replace(op: Operation, values: Sequence[SSAValue] = ()) -> None:
    """Erase `op`, whose results `values` stand for."""
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def erase(op: Operation) -> None:
    """Of an op whose results have no use."""
    op.detach()
    op.erase()
