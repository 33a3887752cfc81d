"""Reads a loop nest as statements and variables, the form in which its loops can move freely around them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from xdsl.ir import BlockArgument, Operation, SSAValue

from kdsl.analysis.memory import Aliasing, written_in
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import Reduction, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import (
    Access,
    Loop,
    body_ops,
    captured_by,
    carried,
    counter,
    defined_in,
    enclosing,
    is_placed,
    loop_counted_by,
    yielded,
)
from kdsl.rewrites.invariants import is_in_range


@dataclass(eq=False)
class Variable:
    """A value that passes from one statement to another, or that loops carry."""

    value: SSAValue
    loops: tuple[Loop, ...]  # each iteration of these has its own
    carrier: Loop | None = None
    reduction: Reduction | None = None


@dataclass(eq=False)
class Statement:
    """The ops between two loops, and what they then assign."""

    loops: tuple[Loop, ...]
    ops: list[Operation]
    assigns: dict[Variable, SSAValue]
    reads: set[Variable] = field(default_factory=set)
    loads: list[kd.LoadOp] = field(default_factory=list)
    """Of arrays that the nest does not write. Like arithmetic on counters, they are repeated where they are used."""

    @property
    def inputs(self) -> list[SSAValue]:
        own = {result for op in self.ops for result in op.results}
        used = [value for op in self.ops for value in inputs_of(op)]
        return [value for value in dict.fromkeys([*used, *self.assigns.values()]) if value not in own]

    def walk(self) -> Iterator[Operation]:
        return (inner for op in (*self.loads, *self.ops) for inner in op.walk())


def inputs_of(op: Operation) -> list[SSAValue]:
    return [*op.operands, *(captured_by(op) if op.regions else ())]


def bounds_of(loops: Iterable[Loop]) -> list[SSAValue]:
    return [bound for loop in loops for bound in (loop.lb, loop.ub)]


def is_movable(op: Operation | None) -> bool:
    return isinstance(op, Loop) and not is_placed(op)


def root_of(loop: Loop) -> Loop:
    """A nest is a loop with those directly inside it. One under a branch or a `while` begins a nest of its own."""
    while isinstance(outer := loop.parent_op(), Loop) and is_movable(outer):
        loop = outer
    return loop


class Nest:
    def __init__(self, root: Loop, prover: Prover, aliasing: Aliasing) -> None:
        self.root, self.prover, self.aliasing = root, prover, aliasing
        self.inside, self.written = defined_in(root), written_in(root)
        self.loops: list[Loop] = []
        self.statements: list[Statement] = []
        self.variables: dict[SSAValue, Variable] = {}
        self._derived: set[SSAValue] = set()  # from counters and constant memory, and so computed where they are needed
        self._add((), [], self._declare(root, ()))
        self._read((root,))
        makers: dict[SSAValue, Statement] = {
            result: each for each in self.statements for op in each.ops for result in op.results
        }
        for value in [*bounds_of(self.loops), *(value for each in self.statements for value in each.inputs)]:
            if value in makers and value not in self.variables:
                self.variables[value] = Variable(value, makers[value].loops)
                makers[value].assigns[self.variables[value]] = value
        for each in self.statements:
            used = [*each.inputs, *bounds_of(each.loops)]
            each.reads = {self.variables[value] for value in used if value in self.variables}
            each.loads = self.loads_behind(each.inputs)

    def _read(self, loops: tuple[Loop, ...]) -> None:
        loop = loops[-1]
        ops: list[Operation] = []
        self.loops.append(loop)
        self._derived.add(counter(loop))
        for op in body_ops(loop.body.block):
            if isinstance(op, Loop) and is_movable(op):
                self._add(loops, ops, self._declare(op, loops))
                self._read((*loops, op))
                ops = []
            elif self._is_repeatable(op) and all(x in self._derived or x not in self.inside for x in op.operands):
                self._derived.update(op.results)
            else:
                ops.append(op)
        pairs = ((self.variables[old], new) for old, new in zip(carried(loop), yielded(loop.body.block), strict=True))
        self._add(loops, ops, {old: new for old, new in pairs if self.variables.get(new) is not old})

    def _is_repeatable(self, op: Operation) -> bool:
        is_constant = isinstance(op, kd.LoadOp) and not self.aliasing.overlaps_any(op.array, self.written)
        return is_constant or is_arithmetic(op)

    def _add(self, loops: tuple[Loop, ...], ops: list[Operation], assigns: dict[Variable, SSAValue]) -> None:
        if ops or assigns:
            self.statements.append(Statement(loops, ops, assigns))

    def _declare(self, loop: Loop, around: tuple[Loop, ...]) -> dict[Variable, SSAValue]:
        """The initial values of what the loop carries. One that the loop around merely passes through is the same."""
        outer = around[-1] if around else None
        passing = set(zip(carried(outer), yielded(outer.body.block), strict=True)) if outer else set()
        initial = {}
        for first, value, last, reduction in zip(
            loop.iter_args, carried(loop), loop.results, reductions_of(loop), strict=True
        ):
            if (first, last) in passing and first.has_one_use() and last.has_one_use():
                variable = self.variables[first]
            else:
                initial[variable := Variable(value, around, loop, reduction)] = first
            self.variables[value] = self.variables[last] = variable
        return initial

    def _behind(self, values: Iterable[SSAValue], *, through_bounds: bool = False) -> list[SSAValue]:
        """The values, and those of the nest from which they can be computed again."""
        found = list(dict.fromkeys(value for value in values if value in self.inside))
        seen = set(found)
        for value in found:
            op, loop = value.owner, loop_counted_by(value)
            inputs = op.operands if isinstance(op, Operation) and self._is_repeatable(op) else ()
            for each in bounds_of([loop]) if loop and through_bounds else inputs:
                if each in self.inside and each not in seen and value not in self.variables:
                    seen.add(each)
                    found.append(each)
        return found

    def loads_behind(self, values: Iterable[SSAValue], *, through_bounds: bool = False) -> list[kd.LoadOp]:
        found = (value for value in self._behind(values, through_bounds=through_bounds) if value not in self.variables)
        return [value.owner for value in found if isinstance(value.owner, kd.LoadOp)]

    def loops_behind(self, values: Iterable[SSAValue], *, early: bool = False) -> set[Loop] | None:
        """The loops on whose iteration the values depend, directly or through bounds. None if more comes into it.

        If `early`, they are to be computed ahead of their place, where a load must be known to be in range.
        """
        loops: set[Loop] = set()
        for value in self._behind(values, through_bounds=True):
            if (loop := loop_counted_by(value)) and loop in self.loops:
                loops.add(loop)
            elif (
                not isinstance(op := value.owner, Operation)
                or not self._is_repeatable(op)
                or (early and isinstance(op, kd.LoadOp) and not self.is_safe(op))
            ):
                return None
        return loops

    def is_safe(self, op: Access) -> bool:
        """Whether it is in range for all values of the counters in its indices, whatever else encloses it."""
        return op.array not in self.inside and is_in_range([op.array, *op.indices], self.root, self.prover)

    def loops_bounding(self, loop: Loop) -> set[Loop]:
        """Those that must have been entered before the bounds of `loop` are known."""
        loops: set[Operation | None] = set()
        for value in self._behind(bounds_of([loop])):
            if variable := self.variables.get(value):
                loops.update(variable.loops, [value.block.parent_op()] if isinstance(value, BlockArgument) else ())
            elif isinstance(op := value.owner, kd.LoadOp) and not self.is_safe(op):
                loops.update(enclosing(op))
            else:
                loops.add(loop_counted_by(value))
        return {each for each in self.loops if each in loops}
