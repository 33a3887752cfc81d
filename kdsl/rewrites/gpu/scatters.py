"""Runs `a[indices] = values` in parallel, although the last of equal indices must win.

Each element that is picked gets the greatest number among the iterations that pick it. Only that one then stores.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnitAttr, i32
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing, is_repeatable
from kdsl.analysis.slices import Slices, inputs_of, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Nesting, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import REORDERS_ERRORS
from kdsl.dialects.structure import Failing, Loop, body_ops, counter, enclosing, loops_in, terminator
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.watching import Topic, remark, step

LEAST_ITERATIONS = 64  # one thread runs fewer in the time of the launches
_MOST_WINNERS, _MOST_WINNERS_EACH = 1 << 28, 8  # the greater holds: in all, or for each iteration


@step
def parallelise_scatters(function: func.FuncOp) -> None:
    aliasing, taken = Aliasing(function), set[Operation]()
    if not aliasing.disjoint:
        return
    for loop in reversed(loops_in(function)):
        if not isinstance(loop, scf.ForOp) or any(
            isinstance(op, kd.ParallelOp) or op in taken for op in enclosing(loop)
        ):
            continue
        scatter = _Scatter(_perfect_nest(loop))
        if scatter.is_possible(aliasing) and (not scatter.may_fail or is_repeatable(function)):
            if scatter.may_fail:
                function.attributes[REORDERS_ERRORS] = UnitAttr()
            scatter.offer()
            taken.add(loop)


def _perfect_nest(loop: Loop) -> list[Loop]:
    last = terminator(loop.body.block).prev_op
    return [loop, *(_perfect_nest(last) if isinstance(last, Loop) else ())]


class _Scatter:
    def __init__(self, loops: Sequence[Loop]) -> None:
        self._loops, self._slices = loops, Slices(loops)
        self._stores = [op for op in body_ops(loops[-1].body.block) if isinstance(op, kd.StoreOp)]
        self._others = [op for op in self._slices.ops if op not in self._stores]
        self.may_fail = any(isinstance(op, Failing) for op in self._others)

    def is_possible(self, aliasing: Aliasing) -> bool:
        """Whether it only stores to one array, at places that the data chooses."""
        slices, stores = self._slices, self._stores
        if any(loop.iter_args or kd.SERIAL in loop.attributes for loop in self._loops) or not stores:
            return False
        target, bounds = stores[0].array, (bound for loop in self._loops for bound in (loop.lb, loop.ub))
        if any(store.array is not target for store in stores) or any(map(slices.is_inside, (target, *bounds))):
            return False
        if not all(is_pure(op) or isinstance(op, Failing) for op in self._others):
            return False
        chosen_by = loads_in(slices.needed_for(index for store in stores for index in store.indices))
        return bool(chosen_by) and not aliasing.overlaps_any(target, (op.array for op in loads_in(self._others)))

    def _own_axis(self, loop: Loop) -> int | None:
        """The one that only this loop moves along, as in a row. All its iterations then have the same winner."""
        along = {
            (axis, index)
            for store in self._stores
            for axis, index in enumerate(store.indices)
            if counter(loop) in self._slices.variables(index)
        }
        if self.may_fail or loop is self._loops[0] or len(along) != 1:
            return None
        ((axis, _),) = along
        return axis if all(store.indices[axis] is counter(loop) for store in self._stores) else None

    def offer(self) -> None:
        outer, target = self._loops[0], self._stores[0].array
        remark(outer, "run in parallel unless it is short: the last to pick an element stores it", topic=Topic.GRID)
        b = self._b = Builder.before(outer)
        own_axes = {loop: self._own_axis(loop) for loop in self._loops}
        self._numbered = [loop for loop, axis in own_axes.items() if axis is None]
        self._axes = [axis for axis in range(array_type(target).rank) if axis not in own_axes.values()]
        shape = [b.dim(target, axis) for axis in self._axes]
        counts = {loop: b.trip_count(loop.lb, loop.ub) for loop in self._loops}
        numbers, total = b.product([counts[loop] for loop in self._numbered]), b.product(list(counts.values()))
        room = b.op("maxsi", b.mul(total, _MOST_WINNERS_EACH), _MOST_WINNERS)
        tests = [
            b.op("sge", total, LEAST_ITERATIONS),
            b.op("slt", numbers, 1 << 31),
            b.op("sle", b.product(shape), room),
        ]
        many = b.block((), Nesting.BRANCH, scf.YieldOp, lambda _: self._in_parallel(shape))
        few = b.block((), Nesting.BRANCH, scf.YieldOp, lambda _: ())
        b.create(scf.IfOp, [b.all(tests)], (), [many, few])
        Builder.before(terminator(few)).insert(outer)

    def _in_parallel(self, shape: Values) -> Values:
        b, type = self._b, ArrayType.of(np.dtype(np.int32), len(shape), len(shape) - 1)
        winners = b.create(kd.AllocOp, shape, [type]).result

        def store_if_winner(place: Values, number: SSAValue, store: Callable[[], Values]) -> None:
            b.if_(b.op("eq", b.load(winners, place), number), store)

        self._run(self._numbered, lambda place, *_: b.store(b.constant(0, i32), winners, place))
        self._run(
            self._numbered, lambda place, number, _: b.create(kd.UpdateOp, [number, winners, *place], combiner="maxsi")
        )
        self._run(self._loops, store_if_winner)
        return ()

    def _run(self, loops: Sequence[Loop], at_store: Callable[[Values, SSAValue, Callable[[], Values]], object]) -> None:
        """`at_store` takes the place among the winners, the iteration's number, and a way to make the store."""
        b, copier = self._b, Copier(self._b)
        absent = {counter(loop) for loop in self._loops if loop not in loops}

        def enter(*indices: SSAValue) -> Values:
            if len(indices) < len(loops):
                b.location = (loop := loops[len(indices)]).location
                return b.loop(loop.lb, loop.ub, (), lambda index, _: enter(*indices, index), parallel=True)
            copier.bind(map(counter, loops), indices)
            for op in self._others:
                if absent.isdisjoint(self._slices.variables(*inputs_of(op))):
                    copier.visit(op)
            number = b.constant(0)
            for loop in self._numbered:
                number = b.add(b.mul(number, b.trip_count(loop.lb, loop.ub)), b.sub(copier.get(counter(loop)), loop.lb))
            for store in self._stores:
                b.location = store.location
                place = copier.get_all(store.indices[axis] for axis in self._axes)
                at_store(place, b.op("trunci", number, to=i32), partial(copier.copy, store))
            return ()

        enter()
