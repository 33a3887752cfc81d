"""Places a barrier between two accesses, one of them a write, wherever different threads may make them."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.device import WARP_SIZE
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, Loop, blocks_of, body_ops, defined_in, terminator
from kdsl.rewrites.gpu.blocks.groups import Group
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.blocks.storage import Storage

_LEADER = "leader"


class _Touch(NamedTuple):
    access: Access
    owner: Hashable  # if two touches have the same, one thread makes both wherever they meet. None if unknown
    inputs: frozenset[SSAValue] = frozenset()  # on which it depends which thread that is


class _Stretch(NamedTuple):
    """Of code. `first` may come before any barrier in it, and `last` after all of them."""

    first: frozenset[_Touch] = frozenset()
    last: frozenset[_Touch] = frozenset()
    is_open: bool = True  # there is a way through it with no barrier

    def then(self, later: "_Stretch") -> "_Stretch":
        first = self.first | later.first if self.is_open else self.first
        return _Stretch(first, self.last | later.last if later.is_open else later.last, self.is_open and later.is_open)


_BARRIER = _Stretch(is_open=False)


class Barriers:
    def __init__(
        self, plan: Plan, storage: Storage, late: Collection[Access], ahead: Mapping[Operation, Sequence[Operation]]
    ) -> None:
        """The `late` stores are asynchronous copies, which only these barriers wait for.

        A loop with statements that run `ahead` begins each iteration with a barrier of its own.
        """
        self._plan, self._storage, self._late, self._ahead = plan, storage, late, ahead
        self.before: set[Operation] = set()
        self._sequence(plan.body.ops, None)

    def _sequence(self, ops: Iterable[Operation], group: Group | None) -> _Stretch:
        whole = _Stretch()
        for op in ops:
            stretch = self._control(op) if op in self._plan.body.around else self._statement(op, group)
            if self._conflict(whole.last, stretch.first):
                self.before.add(op)
                whole = whole.then(_BARRIER)
            whole = whole.then(stretch)
        return whole

    def _control(self, op: Operation) -> _Stretch:
        blocks = blocks_of(op)
        if isinstance(op, scf.IfOp):
            yes, no, *_ = *(self._sequence(body_ops(block), None) for block in blocks), _Stretch()
            return _Stretch(yes.first | no.first, yes.last | no.last, yes.is_open or no.is_open)
        ahead, inside = self._ahead.get(op, ()), defined_in(op)
        body = self._sequence((each for block in blocks for each in body_ops(block) if each not in ahead), None)
        if ahead:
            self._sequence(ahead, None)
            body = _BARRIER.then(body)
        if self._conflict((_forgotten(touch, inside) for touch in body.last), body.first):
            self.before.add(terminator(blocks[-1]))
            body = body.then(_BARRIER)
        if isinstance(op, Loop):
            prover = self._plan.body.scope.prover
            runs = prover.proves([prover.form(op.ub) - prover.form(op.lb) - 1], op)
            return body._replace(is_open=body.is_open or not runs)
        tested = (touch for each in body_ops(blocks[0]) for touch in self._touches(each))  # it ends after its test
        return _Stretch(body.first, body.last.union(tested), is_open=True)

    def _statement(self, op: Operation, parent: Group | None) -> _Stretch:
        group = None if parent else self._plan.body.groups.get(op)
        if group and group.children:
            self._sequence(group.ops, group)
        touches = frozenset(self._touches(op))
        # Totals, and what the leader alone has computed, pass from warp to warp between barriers of their own.
        exchanges = not parent and bool(op.results) and (group is not None or self._plan.writes_memory(op))
        stretch = _Stretch(touches, touches)
        return stretch.then(_BARRIER) if exchanges and self._plan.block_size > WARP_SIZE and not self._late else stretch

    def _touches(self, op: Operation) -> Sequence[_Touch]:
        return [self._touch(access) for access in self._plan.in_memory(op)]

    def _touch(self, access: Access) -> _Touch:
        plan, group = self._plan, self._plan.body.group_of.get(access)
        if group is None:
            return _Touch(access, _LEADER if plan.writes_memory(self._statement_of(access)) else None)
        is_repeated = plan.speculates(group) or (group.children and plan.spare_digits(group))
        if group in plan.sweeps or group in plan.products or (is_repeated and isinstance(access, kd.LoadOp)):
            return _Touch(access, None)
        if access.array in group.inside or not plan.layout.tells_threads_apart(access):
            return _Touch(access, None)
        axes = [axis if axis and axis.spread.threads else None for axis in plan.layout.axes(access)]
        inputs = {atom for axis in axes if axis for atom in axis.origin}
        inputs |= set() if self._storage.is_fixed(access.array) else {access.array}
        return _Touch(access, (access.array, *(axis and axis[:2] for axis in axes)), frozenset(inputs))

    def _statement_of(self, op: Operation) -> Operation:
        while op not in self._plan.body.ops and (parent := op.parent_op()) and parent not in self._plan.body.around:
            op = parent
        return op

    def _conflict(self, earlier: Iterable[_Touch], later: Collection[_Touch]) -> bool:
        return any(self._must_wait(first, second) for first in earlier for second in later)

    def _must_wait(self, earlier: _Touch, later: _Touch) -> bool:
        x, y = earlier.access, later.access
        if isinstance(x, kd.LoadOp) and isinstance(y, kd.LoadOp):
            return False
        if earlier.owner is not None and earlier.owner == later.owner and x not in self._late:
            return False
        if isinstance(x, kd.UpdateOp) and isinstance(y, kd.UpdateOp) and x.combiner == y.combiner:
            return x.array is not y.array and self._plan.body.scope.overlaps_any(x.array, [y.array])
        if x.array is y.array and (x.array not in self._plan.body.scope.varying or self._storage.is_fixed(x.array)):
            numbers = zip(map(integer_of, x.indices), map(integer_of, y.indices), strict=True)
            return not any(None not in pair and pair[0] != pair[1] for pair in numbers)
        return self._plan.body.scope.overlaps_any(x.array, [y.array])


def _forgotten(touch: _Touch, changed: Collection[SSAValue]) -> _Touch:
    """As the next iteration of a loop sees it."""
    return touch if touch.inputs.isdisjoint(changed) else _Touch(touch.access, None)
