"""Rebuilds a function without dead code, with arithmetic folded, shared and hoisted, and small branches as selects."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.costs import op_cost
from kdsl.analysis.memory import Aliasing, Allocation, written_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Nesting, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of, is_arithmetic
from kdsl.dialects.structure import Loop, blocks_of, body_ops, carried, counter, erase, terminator, yielded
from kdsl.dialects.types import ArrayType, lanes_of
from kdsl.rewrites.dead_code import erase_unused, live_in
from kdsl.rewrites.watching import step

_CHEAP_BRANCH = 4.0  # cycles that are better spent than risked on a misprediction
_T = TypeVar("_T")
Renaming = dict[SSAValue, SSAValue]
"""What became of each value that is still there."""


def prune(function: func.FuncOp) -> None:
    """Only drop dead code, and leave the rest as it was written."""
    _rebuild(function, _Preserver, hoist=False)


@step
def simplify(function: func.FuncOp) -> Renaming:
    return _rebuild(function, _Simplifier, hoist=True)


@step
def forward_stores(function: func.FuncOp) -> Renaming:
    """Also reuse a stored value in place of loading it. This hides `a[k] += v`, so it comes after parallelism."""
    return _rebuild(function, _StoreForwarder, hoist=True)


def _rebuild(function: func.FuncOp, kind: type["_Pruner"], *, hoist: bool) -> Renaming:
    old = function.body.block
    new = Block(arg_types=old.arg_types)
    b = Builder(new, hoist=hoist)
    copier = kind(b, function)
    b.create(func.ReturnOp, copier.inline(old, new.args))
    function.body.detach_block(old)
    function.body.add_block(new)
    erase_unused(function)
    return copier.values


class _Pruner(Copier):
    def __init__(self, builder: Builder, function: func.FuncOp) -> None:
        super().__init__(builder)
        self._live = live_in(function)

    def _kept(self, items: Sequence[_T], owners: Sequence[SSAValue]) -> list[_T]:
        return [item for item, owner in zip(items, owners, strict=True) if owner in self._live]

    def _run(self, block: Block, originals: Sequence[SSAValue], copies: Values) -> Values:
        self.bind(self._kept(originals, originals), copies)
        for op in body_ops(block):
            self.visit(op)
        return self.get_all(yielded(block))

    def visit(self, op: Operation) -> None:
        if op not in self._live:
            return
        self.b.location = op.location
        if isinstance(op, scf.IfOp):
            copies = self._if(op)
        elif isinstance(op, Loop):
            copies = self._loop(op)
        elif isinstance(op, scf.WhileOp):
            copies = self._while(op)
        else:
            return super().visit(op)
        self.bind(self._kept(op.results, op.results), copies)

    def _if(self, op: scf.IfOp) -> Values:
        def arm(position: int) -> Values:
            blocks = blocks_of(op)
            return self._kept(self._run(blocks[position], (), ()), op.results) if position < len(blocks) else ()

        condition = self.get(op.cond)
        if (known := integer_of(condition)) is not None:
            return arm(0 if known else 1)
        first = self.b.block((), Nesting.BRANCH, scf.YieldOp, lambda _: self._scoped(None, lambda: arm(0)))
        second = self.b.block((), Nesting.BRANCH, scf.YieldOp, lambda _: self._scoped(None, lambda: arm(1)))
        return self._branch(op, condition, first, second)

    def _branch(self, op: scf.IfOp, condition: SSAValue, first: Block, second: Block) -> Values:
        copy = self.b.branch(condition, first, second)
        copy.attributes.update(op.attributes)
        return copy.results

    def _scoped(self, loop: Operation | None, build: Callable[[], Values]) -> Values:
        """Build a branch's arm, or a part of `loop`."""
        return build()

    def _loop(self, op: Loop) -> Values:
        def body(index: SSAValue, values: Values) -> Values:
            self.bind([counter(op)], [index])
            return self._kept(self._scoped(op, lambda: self._run(op.body.block, carried(op), values)), op.results)

        initial = self._kept(self.get_all(op.iter_args), op.results)
        step, parallel = integer_of(op.step), isinstance(op, kd.ParallelOp)
        assert step is not None
        return self.b.loop(self.get(op.lb), self.get(op.ub), initial, body, step=step, parallel=parallel, like=op)

    def _while(self, op: scf.WhileOp) -> Values:
        before, after = op.before_region.block, op.after_region.block

        def test(values: Values) -> Values:
            condition, *forwarded = self._scoped(op, lambda: self._run(before, before.args, values))
            return [condition, *self._kept(forwarded, op.results)]

        def body(values: Values) -> Values:
            return self._kept(self._scoped(op, lambda: self._run(after, after.args, values)), before.args)

        return self.b.while_(self._kept(self.get_all(op.operands), before.args), test, body)


class _Preserver(_Pruner):
    def copy(self, op: Operation) -> Values:
        if kd.DTYPE not in op.attributes:
            return super().copy(op)
        copy = self.b.create(type(op), self.get_all(op.operands), op.result_types, (), **op.properties)
        copy.attributes.update(op.attributes)
        return copy.results


class _Simplifier(_Pruner):
    def __init__(self, builder: Builder, function: func.FuncOp) -> None:
        super().__init__(builder, function)
        self._aliasing = Aliasing(function)
        self._loaded: dict[tuple[Any, ...], tuple[SSAValue, SSAValue]] = {}  # the original array, and the value
        self._checked: dict[Hashable, Values] = {}

    def visit(self, op: Operation) -> None:
        super().visit(op)
        if op in self._live and not is_arithmetic(op):
            self._forget_loads(op)
            if isinstance(op, kd.StoreOp) and self._forwards(op):
                self._loaded[kd.LoadOp, *self.get_all(op.operands[1:])] = op.array, self.get(op.value)

    def _forwards(self, store: kd.StoreOp) -> bool:
        """No other iteration of a parallel loop can know of an array that was made in the same block."""
        return isinstance(store.array.owner, Allocation) and store.array.owner.parent is store.parent

    def _copy_block(self, op: Operation, block: Block) -> Block:
        """Nothing is known of when the regions of other ops than loops and branches run."""
        self._loaded, self._checked = {}, {}
        copy = super()._copy_block(op, block)
        self._loaded, self._checked = {}, {}
        return copy

    def copy(self, op: Operation) -> Values:
        key = (type(op), *self.get_all(op.operands))
        if isinstance(op, kd.LoadOp):
            if key not in self._loaded:
                self._loaded[key] = op.array, super().copy(op)[0]
            return [self._loaded[key][1]]
        if isinstance(op, kd.CheckOp) and integer_of(self.get(op.condition)):
            return ()
        if isinstance(op, kd.IndexOp | kd.CheckOp):
            if key not in self._checked:
                self._checked[key] = super().copy(op)
            return self._checked[key]
        return super().copy(op)

    def _forget_loads(self, op: Operation) -> None:
        if not self._loaded or not (written := written_in(op)):
            return
        place = (
            self.get_all(op.operands[1:])
            if isinstance(op, kd.StoreOp) and isinstance(op.array.owner, Allocation)
            else ()
        )
        self._loaded = {
            key: entry
            for key, entry in self._loaded.items()
            if not self._aliasing.overlaps_any(entry[0], written) or _are_apart(key[1:], place)
        }

    def _scoped(self, loop: Operation | None, build: Callable[[], Values]) -> Values:
        if loop is not None:
            self._forget_loads(loop)
        outer = self._loaded, self._checked
        self._loaded, self._checked = dict(self._loaded), dict(self._checked)
        values = build()
        self._loaded, self._checked = outer
        return values

    def _branch(self, op: scf.IfOp, condition: SSAValue, first: Block, second: Block) -> Values:
        """if c: v = x + 1  else: v = y  ->  v = select(c, x + 1, y)"""
        ops = [*body_ops(first), *body_ops(second)]
        scalars = not any(isinstance(type, ArrayType) or lanes_of(type) for type in terminator(first).operand_types)
        cheap = all(is_arithmetic(inner) or isinstance(inner, kd.CheckOp) for inner in ops)
        if not (scalars and cheap and sum(map(op_cost, ops)) <= _CHEAP_BRANCH) or op.attributes:
            return super()._branch(op, condition, first, second)
        arms = [
            _Speculator(self.b, skipped).inline(block)
            for skipped, block in ((self.b.not_(condition), first), (condition, second))
        ]
        for block in (first, second):
            block.drop_all_references()
        self.b.location = op.location
        return [self.b.select(condition, yes, no) for yes, no in zip(*arms, strict=True)]


def _are_apart(first: Values, second: Values) -> bool:
    """Whether two accesses, each an array and its indices, go to one array with different numbers on some axis."""
    numbers = ((integer_of(x), integer_of(y)) for x, y in zip(first[1:], second[1:], strict=False))
    return bool(second) and first[0] is second[0] and any(None not in pair and pair[0] != pair[1] for pair in numbers)


class _Speculator(Copier):
    """Copies a branch so that it may run whether it is taken or not."""

    def __init__(self, builder: Builder, skipped: SSAValue) -> None:
        super().__init__(builder)
        self._skipped = skipped

    def copy(self, op: Operation) -> Values:
        if isinstance(op, kd.CheckOp):
            condition = self.b.op("ori", self._skipped, self.get(op.condition))
            return self.b.create(kd.CheckOp, [condition, *self.get_all(op.values)], **op.properties).results
        return super().copy(op)


class _StoreForwarder(_Simplifier):
    def _forwards(self, store: kd.StoreOp) -> bool:
        return True

    def _branch(self, op: scf.IfOp, condition: SSAValue, first: Block, second: Block) -> Values:
        """if c: a[i] = x  else: a[i] = y  ->  a[i] = x if c else y"""
        stores = [_last_store(first), _last_store(second)]
        if not (stores[0] and stores[1] and stores[0].operands[1:] == stores[1].operands[1:]):
            return super()._branch(op, condition, first, second)
        (_, array, *indices), location = stores[0].operands, stores[0].location
        for block, store in zip((first, second), filter(None, stores), strict=True):
            terminator(block).set_operands([*yielded(block), store.value])
            erase(store)
        *results, value = self._branch(op, condition, first, second)
        self.b.location = location
        self.b.store(value, array, indices)
        return results


def _last_store(block: Block) -> kd.StoreOp | None:
    last = next((op for op in reversed(body_ops(block)) if not is_arithmetic(op)), None)
    return last if isinstance(last, kd.StoreOp) else None
