"""Moves memory accesses and checks that are the same in every iteration out of their loop."""

from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing, Allocation, accesses_in, is_opaque, written_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import Reduction, element_update
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import integer_of, is_arithmetic
from kdsl.dialects.structure import (
    Access,
    Failing,
    Loop,
    body_ops,
    counter,
    defined_in,
    enclosing,
    inner_ops,
    loops_in,
    replace,
    terminator,
)
from kdsl.dialects.types import array_type
from kdsl.rewrites.watching import step

Element = tuple[SSAValue, ...]  # an array and its indices
Held = dict[Element, Reduction | None]
"""The elements that a variable stands for. With a reduction, it holds only what the loop adds to the element."""


@step
def hoist_invariants(function: func.FuncOp, prover: Prover, *, from_parallel: bool) -> None:
    """for j: y[j] = x[i]  ->  v = x[i]; for j: y[j] = v
    for k: y[i] += x[k]    ->  s = y[i]; for k: s += x[k]; y[i] = s
    """
    aliasing = Aliasing(function)
    for loop in loops_in(function):
        if any(map(is_opaque, inner_ops(loop))):
            continue
        inside = defined_in(loop)
        hoisted = _hoistable(loop, inside, aliasing) if from_parallel or isinstance(loop, scf.ForOp) else []
        elements = _promotable(loop, inside, aliasing, prover)
        shared = [element for element in elements if not _is_own(loop, element, prover)]
        # Other threads may update a shared element too, so only the loop's own contribution can be held apart.
        sums = {element: _sum_into(loop, element, STRICT in function.attributes) for element in shared}
        elements = [element for element in elements if sums.get(element, True)]
        if hoisted or elements:
            _move(loop, hoisted, {element: sums.get(element) for element in elements}, prover)


def _hoistable(loop: Loop, inside: set[SSAValue], aliasing: Aliasing) -> list[Operation]:
    """Removes their results from `inside`."""
    written, hoisted = written_in(loop), []
    any_order = any(isinstance(op, kd.ParallelOp) for op in (loop, *enclosing(loop)))
    may_fail = True  # as long as no error that Python would raise first is passed
    for op in body_ops(loop.body.block):
        loads = isinstance(op, kd.LoadOp) and not aliasing.overlaps_any(op.array, written)
        if inside.isdisjoint(op.operands) and (is_arithmetic(op) or (may_fail and (loads or isinstance(op, Failing)))):
            hoisted.append(op)
            inside.difference_update(op.results)
        elif not any_order and any(isinstance(inner, Failing | scf.WhileOp) for inner in op.walk()):
            may_fail = False
    return hoisted


def _promotable(loop: Loop, inside: set[SSAValue], aliasing: Aliasing, prover: Prover) -> list[Element]:
    """The elements that the loop writes, and that can live in a variable meanwhile."""
    accesses = accesses_in(loop)

    def apart(first: Access, second: Access) -> bool:
        gaps = (prover.form(x) - prover.form(y) for x, y in zip(first.indices, second.indices, strict=False))
        same_array = first.array is second.array
        return not aliasing.may_overlap(first.array, second.array) or (same_array and any(g.constant for g in gaps))

    def is_alone(store: kd.StoreOp) -> bool:
        own = {other for other in accesses if _element(other) == _element(store) and other.parent is loop.body.block}
        return all((other in own and not isinstance(other, kd.Atomic)) or apart(store, other) for other in accesses)

    stores = (op for op in body_ops(loop.body.block) if isinstance(op, kd.StoreOp) and aliasing.is_plain(op.array))
    return list(dict.fromkeys(_element(op) for op in stores if inside.isdisjoint(_element(op)) and is_alone(op)))


def _sum_into(loop: Loop, element: Element, strict: bool) -> Reduction | None:
    """The reduction, if the loop only updates `element`, in one way that has an identity and may be reordered."""
    accesses = [access for access in accesses_in(loop) if _element(access) == element]
    updates = [element_update(access) for access in accesses if isinstance(access, kd.StoreOp)]
    reduction, *others = {update and update.reduction for update in updates}
    if not reduction or others or len(accesses) != 2 * len(updates):
        return None
    return None if reduction.identity is None or (strict and reduction.rounds) else reduction


def _element(access: Access) -> Element:
    return access.array, *access.indices


class _Promoter(Copier):
    held: dict[Element, SSAValue]

    def copy(self, op: Operation) -> Values:
        if isinstance(op, kd.LoadOp) and _element(op) in self.held:
            return [self.held[_element(op)]]
        if isinstance(op, kd.StoreOp) and _element(op) in self.held:
            self.held[_element(op)] = self.get(op.value)
            return ()
        return super().copy(op)


def _move(loop: Loop, hoisted: list[Operation], elements: Held, prover: Prover) -> None:
    b = Builder.before(loop)
    loaded = [*(_element(op) for op in hoisted if isinstance(op, kd.LoadOp)), *elements]
    # What moves out would also run where the loop is empty. In range, it does no harm there.
    harmless = not any(isinstance(op, Failing) for op in hoisted)
    harmless = harmless and all(is_in_range(element, loop, prover) for element in loaded)
    if not (harmless or prover.proves([prover.form(loop.ub) - prover.form(loop.lb) - 1], loop)):
        if integer_of(runs := b.op("slt", loop.lb, loop.ub)) == 0:
            return
        _enclose(loop, runs)
    for op in hoisted:
        Builder.before(loop).insert(op)
    if elements:
        _promote(loop, elements)


def is_in_range(element: Sequence[SSAValue], at: Operation, prover: Prover) -> bool:
    """Whether an array and its indices are known to be an element, from what holds before `at`."""
    array, *indices = element
    claims = (prover.in_range(index, _extent(array, axis, at)) for axis, index in enumerate(indices))
    return all(prover.proves(each, at) for each in claims)


def _extent(array: SSAValue, axis: int, at: Operation) -> SSAValue:
    """The value by which the rest of the function, and so the prover, knows this extent."""
    ops = (use.operation for use in array.uses)
    known = (op.result for op in ops if isinstance(op, kd.DimOp) and op.axis.value.data == axis)
    return next(known, None) or Builder.before(at).dim(array, axis)


def _is_own(loop: Loop, element: Element, prover: Prover) -> bool:
    """Whether each parallel loop around has its counter for one of the indices, or makes the array itself."""
    forms, made = [prover.form(index) for index in element[1:]], element[0].owner
    around = enclosing(made) if isinstance(made, Allocation) else ()
    shared = (op for op in set(enclosing(loop)).difference(around) if isinstance(op, kd.ParallelOp))
    return all(Polynomial.of(counter(op)) in forms for op in shared)


def _promote(loop: Loop, elements: Held) -> None:
    b, count = Builder.before(loop), len(loop.iter_args)

    def body(index: SSAValue, values: Values) -> Values:
        promoter = _Promoter(b)
        promoter.held = dict(zip(elements, values[count:], strict=True))
        return [*promoter.inline(loop.body.block, [index, *values[:count]]), *promoter.held.values()]

    initial = list(loop.iter_args)
    for (array, *indices), reduction in elements.items():
        identity = reduction.identity if reduction else None
        initial.append(b.load(array, indices) if identity is None else b.constant(identity, array_type(array).scalar))
    results = b.loop(loop.lb, loop.ub, initial, body, parallel=isinstance(loop, kd.ParallelOp), like=loop)
    for ((array, *indices), reduction), value in zip(elements.items(), results[count:], strict=True):
        b.store(b.op(reduction.combiner, b.load(array, indices), value) if reduction else value, array, indices)
    replace(loop, results[:count])


def _enclose(loop: Loop, condition: SSAValue) -> None:
    """Put the loop itself inside `if condition`."""
    b = Builder.before(loop)
    results = b.if_(condition, lambda: loop.iter_args, lambda: loop.iter_args)
    branch = b.last
    assert isinstance(branch, scf.IfOp)
    for old, new in zip(loop.results, results, strict=True):
        old.replace_all_uses_with(new)
    end = terminator(branch.true_region.block)
    Builder.before(end).insert(loop)
    end.set_operands(loop.results)
