"""Gives each array variable that a block rebinds one place, so that its tiles need not be made again and again."""

from collections.abc import Iterator

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, OpResult, SSAValue, Use

from kdsl.analysis.memory import roots_of, uses_with_views
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.structure import (
    AnyLoop,
    ancestor_in,
    blocks_of,
    carried,
    defined_in,
    enclosing,
    is_cooperative,
    ops_after,
    passed_on,
    sources,
    terminator,
)
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.watching import step


@step
def pin_variables(function: func.FuncOp) -> bool:
    """x = f(); for k: x = g(x)  ->  x = f(); for k: x[...] = g(x). Fusion then makes most of these copies vanish."""
    ops = [op for op in function.walk() if isinstance(op, scf.ForOp | scf.IfOp) and is_cooperative(op)]
    results = [result for op in ops for result in op.results if isinstance(result.type, ArrayType)]
    pinned = {result: shape for result in results if (shape := _steady_shape(result)) and _is_never_aliased(result)}
    while leaking := [result for result in pinned if not all(heir in pinned for heir in _heirs(result))]:
        pinned = {result: shape for result, shape in pinned.items() if result not in leaking}
    for result, shape in pinned.items():
        _pin(result, shape)
    return bool(pinned)


def _heirs(result: OpResult) -> Iterator[SSAValue]:
    """The variables to which its array is handed. One that is not pinned too would see it overwritten."""
    for name in (result, *([carried(result.op)[result.index]] if isinstance(result.op, scf.ForOp) else ())):
        for use in name.uses:
            yield from (passed_on(use.operation, use.index) or ())[-1:]


def _steady_shape(result: OpResult) -> Values | None:
    allocations = [root.owner for root in roots_of(result)]
    made = [op for op in allocations if isinstance(op, kd.AllocOp) and kd.SHARED not in op.attributes]
    if len(made) < len(allocations) or len(shapes := {tuple(op.shape) for op in made}) != 1:
        return None
    return shape if defined_in(result.op).isdisjoint(shape := shapes.pop()) else None


def _is_never_aliased(result: OpResult) -> bool:
    """Whether each array that reaches it was handed on by its only name."""
    seen, pending = {result}, list[SSAValue]([result])
    while pending:
        value = pending.pop()
        if not (sources(value) or isinstance(value.owner, kd.AllocOp)) or not all(
            map(_is_a_move, uses_with_views(value))
        ):
            return False
        pending += [source for source in sources(value) if source not in seen]
        seen.update(sources(value))  # type: ignore[arg-type]
    return True


def _is_a_move(use: Use[SSAValue]) -> bool:
    """If this use hands the array on: whether nothing uses it afterwards."""
    if not (targets := passed_on(use.operation, use.index)):
        return True
    op, array = use.operation, use.operation.operands[use.index]
    if isinstance(array.owner, kd.ViewOp | kd.StridedOp) or (array.owner is op.parent and array not in targets):
        return False  # arrays that a loop swaps are better left so
    home = array.owner if isinstance(array.owner, Block) else array.owner.parent
    others = [other.operation for other in uses_with_views(array) if other is not use]
    if any(op is other or op in enclosing(other) for other in others):
        return False
    while op.parent is not None:
        later = {ancestor_in(op.parent, other) for other in others}
        if not later.isdisjoint(ops_after(op)):
            return False
        if op.parent is home:
            return True
        if (outer := op.parent_op()) is None or isinstance(op := outer, AnyLoop):
            break
    return False


def _pin(result: OpResult, shape: Values) -> None:
    op, at = result.op, result.index
    home = Builder.before(op).create(kd.AllocOp, shape, [result.type]).result
    home.name_hint = result.name_hint
    result.replace_all_uses_with(home)
    handovers = [(terminator(block), at) for block in blocks_of(op)]
    if isinstance(op, scf.ForOp):
        carried(op)[at].replace_all_uses_with(home)
        handovers.append((op, 3 + at))
    for user, position in handovers:
        if user.operands[position] is not home:
            _copy(Builder.before(user), user.operands[position], home, ())
            user.operands[position] = home


def _copy(b: Builder, source: SSAValue, target: SSAValue, at: Values) -> None:
    type = array_type(target)
    if len(at) < type.rank:
        b.each(0, b.dim(target, len(at)), lambda index: _copy(b, source, target, [*at, index]))
        b.last.attributes[kd.INDEPENDENT] = UnitAttr()
        return
    for part in type.parts:
        b.store(b.load(source, [*at, *part]), target, [*at, *part])
