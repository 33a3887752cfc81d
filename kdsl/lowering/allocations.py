"""Decides where new arrays live, and when their memory goes."""

import math
from collections.abc import Hashable

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import Aliasing, base_of, roots_of, uses_with_views
from kdsl.dialects import kd, launch
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import (
    AnyLoop,
    ancestor_in,
    blocks_of,
    body_ops,
    enclosing,
    erase,
    is_cooperative,
    passed_on,
    replace,
    sources,
    terminator,
    yielded,
)
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.watching import step

_MOST_STACK_BYTES, _MOST_DEVICE_STACK_BYTES = 4096, 256  # of one array
_STACK_BUDGET = 1 << 17  # of all in one function, since a thread's stack may be small


@step
def place_allocations(function: func.FuncOp, *, on_gpu: bool) -> None:
    """Small arrays go on the stack. The others leave the loops that do not change their shape, and share memory."""
    for result in yielded(function.body.block):
        for root in roots_of(result) if isinstance(result.type, ArrayType) else ():
            if isinstance(root.owner, kd.AllocOp):
                root.owner.attributes[kd.RESULT] = UnitAttr()
    budget = _STACK_BUDGET
    for op in [op for op in function.walk() if isinstance(op, kd.AllocOp) and not _escapes(op.result)]:
        extents = [integer_of(extent) for extent in op.shape]
        size = math.prod(math.inf if n is None else n for n in extents) * array_type(op.result).dtype.itemsize
        # On a GPU the host makes the others, and they are device memory.
        most = _MOST_DEVICE_STACK_BYTES if _parallel_loops_around(op) else -1
        if size <= min(budget, most if on_gpu else _MOST_STACK_BYTES):
            budget -= int(size)
            scratch = Builder.before(op).create(kd.ScratchOp, op.shape, op.result_types).result
            scratch.name_hint = op.result.name_hint
            scratch.op.attributes.update(op.attributes)
            replace(op, [scratch])
    for loop in [op for op in function.walk(region_first=True) if isinstance(op, AnyLoop)]:
        # A parallel loop's iterations may go to different threads, and a GPU's block places each array by itself.
        in_block = on_gpu and is_cooperative(loop) and _parallel_loops_around(loop)
        if not isinstance(loop, kd.ParallelOp) and not in_block:
            _hoist(loop)


@step
def hoist_from_outer_loops(function: func.FuncOp) -> None:
    """The first part of `place_allocations`, for the loops that are in no parallel one."""
    for loop in [op for op in function.walk(region_first=True) if isinstance(op, scf.ForOp)]:
        if not _parallel_loops_around(loop):
            _hoist(loop)


def _parallel_loops_around(op: Operation) -> bool:
    return any(isinstance(outer, kd.ParallelOp) for outer in enclosing(op))


def _escapes(array: SSAValue) -> bool:
    uses = uses_with_views(array)
    return any(isinstance(use.operation, func.ReturnOp) or passed_on(use.operation, use.index) for use in uses)


def _places_of_use(array: SSAValue, block: Block, positions: dict[Operation, int]) -> list[int]:
    return [positions[op] for use in uses_with_views(array) if (op := ancestor_in(block, use.operation))]


def _last_use(array: SSAValue, block: Block, positions: dict[Operation, int]) -> int:
    made = positions.get(array.owner, -1) if isinstance(array.owner, Operation) else -1
    return max([made, *_places_of_use(array, block, positions)])


def _hoist(loop: Operation) -> None:
    """Arrays of one shape that are never needed at the same time become one."""
    for block in blocks_of(loop):
        positions = {op: at for at, op in enumerate(block.ops)}
        busy_until: dict[Hashable, dict[SSAValue, int]] = {}
        for op in [op for op in block.ops if isinstance(op, kd.AllocOp) and not _escapes(op.result)]:
            if any(_is_inside(extent, loop) for extent in op.shape):
                continue
            alike, last = busy_until.setdefault((op.result.type, *op.shape), {}), _last_use(op.result, block, positions)
            first = min([last, *_places_of_use(op.result, block, positions)])
            if spare := next((array for array, end in alike.items() if end < first), None):
                replace(op, [spare])
            else:
                Builder.before(loop).insert(op)
            alike[spare or op.result] = last


def _is_inside(value: SSAValue, op: Operation) -> bool:
    owner = value.owner if isinstance(value.owner, Operation) else value.owner.first_op
    return owner is not None and op in enclosing(owner)


@step
def insert_frees(function: func.FuncOp) -> None:
    """After the last use of each value that may hold an allocation. It is kept if a value that is still needed does."""
    _free_in(function.body.block, [], Aliasing(function))


def _free_in(block: Block, outer: list[SSAValue], aliasing: Aliasing) -> None:
    def holds_allocation(value: SSAValue) -> bool:
        if not isinstance(value.type, ArrayType) or any(isinstance(use.operation, kd.FreeOp) for use in value.uses):
            return False
        roots = aliasing.roots(value) if sources(value) else {value}
        return base_of(value) is value and any(isinstance(root.owner, kd.AllocOp) for root in roots)

    ops = body_ops(block)
    positions = {op: at for at, op in enumerate([*ops, terminator(block)])}
    live: dict[SSAValue, int] = {}
    for at, op in [(-1, None), *enumerate(ops)]:
        for inner in blocks_of(op) if op and not isinstance(op, launch.GridOp) else ():
            _free_in(inner, [*outer, *live], aliasing)
        made = op.results if op else block.args
        live |= {value: _last_use(value, block, positions) for value in made if holds_allocation(value)}
        following = op.next_op if op else block.first_op
        for value in [value for value, last in live.items() if last == at]:
            del live[value]
            kept = [other for other in (*outer, *live) if aliasing.may_overlap(value, other)]
            assert following is not None
            Builder.before(following).create(kd.FreeOp, [value, *kept])


@step
def drop_frees(function: func.FuncOp) -> None:
    for op in [op for op in function.walk() if isinstance(op, kd.FreeOp)]:
        erase(op)
