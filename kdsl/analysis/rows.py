"""Finds the accesses whose lanes lie in different rows, and that can still move whole vectors."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.lanes import Lanes, element_step, inner_axis
from kdsl.analysis.memory import Aliasing, accesses_in, is_opaque, written_in
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.opcodes import definition, integer_of
from kdsl.dialects.simd import DENSE_STEPS, PIECE_BYTES
from kdsl.dialects.structure import Access, Loop, blocks_of, body_ops, counter, defined_in, enclosing, inner_ops
from kdsl.dialects.types import array_type

_LONGEST_RUN, _LONGEST_GAP = 16, 3
_MOST_WALKS = 4  # in one loop
_SHORTEST_WALK = 12

type Moved = kd.LoadOp | kd.StoreOp


@dataclass(frozen=True, eq=False)
class Run:
    """Loads, or stores, of neighbouring elements in one block: `p[i, 0]`, `p[i, 1]`, `p[i, 2]`."""

    places: dict[Moved, int]
    """In the order of the code, with the distance of each from the lowest element."""

    @property
    def length(self) -> int:
        return max(self.places.values()) + 1


@dataclass(frozen=True)
class Walk:
    """An access that a loop moves along a row, one element at a time: `for t: x[i, t]`."""

    along: Loop
    repeats: tuple[Loop, ...]
    """The loops around that one, in all of whose iterations it reads the same elements."""


class Rows:
    """For one loop as lanes. Only code that all lanes reach is searched."""

    def __init__(self, loop: Loop, lanes: Lanes, prover: Prover, aliasing: Aliasing) -> None:
        self._loop, self.lanes, self._prover, self.aliasing = loop, lanes, prover, aliasing
        self.runs: dict[Access, Run] = {}
        self.walks: dict[Access, Walk] = {}
        for block in self._blocks(loop):
            if spread := [op for op in block.ops if self._is_spread(op)]:
                self._find_walks(block, spread)
                self._find_runs(block, [op for op in spread if op not in self.walks])

    def _blocks(self, op: Operation) -> Iterator[Block]:
        for block in blocks_of(op):
            yield block
            for inner in block.ops:
                is_usual = kd.RARELY not in inner.attributes and kd.BORDER not in inner.attributes
                if isinstance(inner, Loop | scf.IfOp) and is_usual and not self.lanes.diverges(inner):
                    yield from self._blocks(inner)

    def _is_spread(self, op: Operation) -> bool:
        if not isinstance(op, kd.LoadOp | kd.StoreOp) or not self.lanes.is_uniform(op.array):
            return False
        return inner_axis(op.array) is not None and element_step(op, self.lanes) not in (-1, 0, 1)

    def _find_runs(self, block: Block, spread: list[Moved]) -> None:
        rows: dict[Hashable, dict[Moved, int]] = {}
        for op in spread:
            forms, axis = [self._prover.form(index, modular=True) for index in op.indices], inner_axis(op.array)
            assert axis is not None
            forms[axis] -= (offset := forms[axis].offset)
            rows.setdefault((type(op), op.array, *forms), {})[op] = offset
        for offsets in rows.values():
            for run in _cut(offsets):
                if self._pays(run) and self._can_join(run):
                    self.runs.update(dict.fromkeys(run.places, run))

    def _pays(self, run: Run) -> bool:
        first = next(iter(run.places))
        if len(run.places) < 2 or (
            isinstance(first, kd.StoreOp) and sorted(run.places.values()) != [*range(run.length)]
        ):
            return False
        step, type = element_step(first, self.lanes), array_type(first.array)
        is_dense = step in DENSE_STEPS and (isinstance(first, kd.LoadOp) or step == run.length)
        return is_dense or 2 * run.length * type.dtype.itemsize // len(type.parts) >= PIECE_BYTES

    def _can_join(self, run: Run) -> bool:
        """Loads all move up to the first, and stores down to the last."""
        members = list(run.places)
        is_load = isinstance(members[0], kd.LoadOp)
        moving: set[Moved] = set(members[1:] if is_load else ())
        op: Operation | None = members[0]
        while op is not None and op is not members[-1]:
            if isinstance(op, kd.LoadOp | kd.StoreOp) and op in run.places:
                moving = moving - {op} if is_load else moving | {op}
            # A call may touch the row, and a check of shapes may be what keeps its later elements in range.
            if any(is_opaque(each) or (is_load and isinstance(each, kd.CheckOp)) for each in op.walk()):
                return False
            for other in [] if op in run.places else accesses_in(op):
                if not (is_load and isinstance(other, kd.LoadOp)) and any(self._meet(other, each) for each in moving):
                    return False
            op = op.next_op
        return True

    def _meet(self, first: Access, second: Access) -> bool:
        """Within one iteration: the loop's independence keeps different lanes apart."""
        if first.array is not second.array:
            return self.aliasing.may_overlap(first.array, second.array)
        pairs = zip(first.indices, second.indices, strict=True)
        gaps = (self._prover.form(x, modular=True) - self._prover.form(y, modular=True) for x, y in pairs)
        return not (self.aliasing.is_plain(first.array) and any(gap.constant for gap in gaps))

    def _find_walks(self, block: Block, spread: list[Moved]) -> None:
        along = block.parent_op()
        if along is self._loop or not isinstance(along, Loop) or integer_of(along.step) != 1:
            return
        length = (self._prover.form(along.ub) - self._prover.form(along.lb)).constant
        # A check of shapes may be what keeps the later elements in range.
        if (length or _SHORTEST_WALK) < _SHORTEST_WALK or any(isinstance(op, kd.CheckOp) for op in inner_ops(along)):
            return
        inside, accesses = defined_in(along), accesses_in(along)

        def is_alone(op: Moved) -> bool:
            """Its elements are read ahead, or written late. An update in place is both."""
            others = (each for each in accesses if each is not op and self.aliasing.may_overlap(op.array, each.array))
            pairs = ((each, op) if isinstance(op, kd.StoreOp) else (op, each) for each in others)
            return all(isinstance(y, kd.LoadOp) or self._is_update(x, y, block) for x, y in pairs) and not (
                isinstance(op, kd.StoreOp) and not self.aliasing.is_plain(op.array)
            )

        found = [op for op in spread if self._walks(op, along, inside) and is_alone(op)]
        for op in found if len(found) <= _MOST_WALKS else ():
            self.walks[op] = Walk(along, tuple(self._repeats(op, along)))

    def _is_update(self, load: Access, store: Access, block: Block) -> bool:
        ops = body_ops(block)
        if not (isinstance(load, kd.LoadOp) and isinstance(store, kd.StoreOp) and load in ops and store in ops):
            return False
        same = tuple(load.operands) == tuple(store.operands)[1:] and self.aliasing.is_plain(load.array)
        return same and ops.index(load) < ops.index(store)

    def _walks(self, op: Moved, along: Loop, inside: set[SSAValue]) -> bool:
        if array_type(op.array).is_complex or op.array in inside:
            return False
        others, lanes = list(op.indices), self.lanes
        column = others.pop(inner_axis(op.array) or 0)
        moves = [lanes.stride(index) for index in others]
        if not inside.isdisjoint(others) or None in moves or not lanes.is_uniform(column):
            return False
        return offsets_from(column, counter(along), inside) is not None

    def _repeats(self, op: Moved, along: Loop) -> Iterator[Loop]:
        inner: Operation = along
        needed = {op.array, along.lb, along.ub, *op.indices} - defined_in(along)
        needed.update(offsets_from(op.indices[inner_axis(op.array) or 0], counter(along), defined_in(along)) or ())
        for outer in takewhile(lambda each: each is not self._loop, enclosing(along)):
            if not isinstance(outer, Loop) or inner.parent is not outer.body.block:
                break
            if not defined_in(outer).isdisjoint(needed) or self.aliasing.overlaps_any(op.array, written_in(outer)):
                break
            yield (inner := outer)


def offsets_from(index: SSAValue, counter: SSAValue, inside: set[SSAValue]) -> list[SSAValue] | None:
    """The values from outside that add up, with `counter`, to `index`."""
    match definition(index):
        case "addi", (x, y) if (x in inside) != (y in inside):
            moving, fixed = (x, y) if x in inside else (y, x)
            rest = offsets_from(moving, counter, inside)
            return None if rest is None else [*rest, fixed]
    return [] if index is counter else None


def _cut(offsets: dict[Moved, int]) -> Iterator[Run]:
    parts: list[list[int]] = []
    for offset in sorted(set(offsets.values())):
        if parts and offset - parts[-1][-1] <= _LONGEST_GAP and offset - parts[-1][0] < _LONGEST_RUN:
            parts[-1].append(offset)
        else:
            parts.append([offset])
    for part in parts:
        yield Run({op: offset - part[0] for op, offset in offsets.items() if part[0] <= offset <= part[-1]})
