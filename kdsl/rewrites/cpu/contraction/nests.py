"""Finds the contractions that the CPU tiles, and computes their values at other places than the loops do."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.contractions import Contraction, find_contraction
from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import Aliasing, written_in
from kdsl.analysis.slices import inputs_of, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import AnyLoop, Loop, body_ops, carried, counter, defined_in, enclosing, inner_ops
from kdsl.dialects.types import ArrayType, array_type, dtype_of, lanes_of
from kdsl.rewrites.cpu.widen import Widener

type Counters = Mapping[Loop, SSAValue]

_CHOSEN = (kd.SCHEDULED, kd.LANES, kd.TASKS, kd.UNROLLED, kd.SERIAL, kd.BORDER)
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_STEPS = 2, 4, 4096  # where extents are constants; below them, jamming does better


def is_free(loop: Operation) -> bool:
    """Whether nobody has decided how it runs."""
    return not any(mark in loop.attributes for mark in _CHOSEN)


def is_threaded(loop: kd.ParallelOp) -> bool:
    """Whether the threads are still free at this loop."""
    return not any(isinstance(outer, kd.ParallelOp) for outer in enclosing(loop))


def is_expression(op: Operation) -> bool:
    """Whether it only reads and computes, without a loop, so that it can be repeated."""
    return is_pure(op) and not any(isinstance(each, Loop) for each in op.walk())


def sole_loop(loop: Loop) -> Loop | None:
    """The loop that ends the body, if all before it are expressions."""
    ops = body_ops(loop.body.block)
    last = ops[-1] if ops and all(map(is_expression, ops[:-1])) else None
    return last if isinstance(last, Loop) and is_free(last) else None


def contraction_around(loop: kd.ParallelOp, aliasing: Aliasing) -> Contraction | None:
    """The one with the most loops, of which `loop` is the last before the depth."""
    loops = [loop]
    for outer in enclosing(loop):
        if not isinstance(outer, kd.ParallelOp) or outer.iter_args or not is_free(outer):
            break
        if sole_loop(outer) is not loops[0]:
            break
        loops.insert(0, outer)
    for first in range(len(loops) - 1):
        if (found := find_contraction(loops[first:], aliasing, nested=True)) and _suits(found, aliasing):
            return found
    return None


def _suits(found: Contraction, aliasing: Aliasing) -> bool:
    ops, loops = list(inner_ops(found.loops[-1])), [found.left.loop, found.right.loop, *found.depths]
    if any(isinstance(op, AnyLoop) and (op not in found.depths or not is_free(op)) for op in ops):
        return False
    if any(isinstance(op, kd.UpdateOp | kd.Atomic) for op in ops):
        return False
    written = written_in(found.loops[0])
    repeated = loads_in(op for outer in found.loops[:-1] for op in body_ops(outer.body.block)[:-1])
    if any(aliasing.overlaps_any(load.array, written) for load in repeated):
        return False
    rows, columns, *depths = map(_constant_trips, loops)
    if rows < _LEAST_ROWS or columns < _LEAST_COLUMNS or rows * columns * math.prod(depths) < _LEAST_STEPS:
        return False
    lanes = Lanes(found.right.loop)
    return lanes.possible and all(lanes.stride(each) is None for each in (*carried(found.depth), *found.right.values))


def _constant_trips(loop: Loop) -> float:
    lower, upper = integer_of(loop.lb), integer_of(loop.ub)
    return math.inf if lower is None or upper is None else max(upper - lower, 1)


class Nest:
    """A contraction, as seen from before `place`: its first loop, or one around that."""

    def __init__(self, found: Contraction, place: Loop) -> None:
        self.found, self.inside = found, defined_in(place)
        self.rows, self.columns, self.depths = found.left.loop, found.right.loop, found.depths
        self.restarts = bool(found.reductions) and all(each.combiner == "addf" for each in found.reductions)
        """Whether its sums start again in each block of the depth, so that long ones lose less to rounding."""
        self.compensates = self.restarts and found.is_accurate
        self._lanes: dict[Loop, Lanes] = {}

    def lanes(self, loop: Loop) -> Lanes:
        if loop not in self._lanes:
            self._lanes[loop] = Lanes(loop)
        return self._lanes[loop]

    def scalars(self, b: Builder, values: Values, counters: Counters) -> list[SSAValue]:
        copier = Copier(b, _bound(counters))
        return [copier.recompute(value, self.inside.__contains__) for value in values]

    def along(self, b: Builder, loop: Loop, width: int, counters: Counters, mask: SSAValue | None = None) -> "Vectors":
        """`width` iterations of `loop`, from that in `counters` on."""
        vectors = Vectors(b, self.lanes(loop), width, mask)
        vectors.values, vectors.is_missing = _bound(counters), self.inside.__contains__
        return vectors

    def loads(self, values: Values) -> Iterator[kd.LoadOp]:
        """Those for `values` whose addresses take no other load, and so can be computed for any counters."""
        needed_for = self.found.slices.needed_for
        loads = (op for op in needed_for(values) if isinstance(op, kd.LoadOp))
        return (op for op in loads if not any(map(self._reads, op.operands)))

    def _reads(self, value: SSAValue) -> bool:
        op = value.owner
        if value not in self.inside or not isinstance(op, Operation):
            return False
        return isinstance(op, kd.LoadOp | scf.IfOp) or any(map(self._reads, op.operands))

    def prefetch(self, b: Builder, values: Values, counters: Counters) -> None:
        for load in self.loads(values):
            b.create(kd.PrefetchOp, self.scalars(b, load.operands, counters))

    def view(self, b: Builder, load: kd.LoadOp, counters: Counters, shape: Values, loops: Sequence[Loop]) -> SSAValue:
        """What `load` reads from `counters` on, with an axis for each of `loops`, which move it by constant steps.

        Its address is found once. LLVM would not always take that out of a tile's loop.
        """
        array, *indices = self.scalars(b, load.operands, counters)
        strides = [b.constant(0)] * len(loops)
        for (at, loop), (axis, index) in itertools.product(enumerate(loops), enumerate(load.indices)):
            stride = 1 if axis == array_type(array).unit_axis else b.stride(array, axis)
            strides[at] = b.add(strides[at], b.mul(stride, self.lanes(loop).stride(index) or 0))
        unit_axis = len(loops) - 1 if integer_of(strides[-1]) == 1 else None
        return b.strided(
            array, indices, shape, strides, ArrayType.of(dtype_of(load.result.type), len(loops), unit_axis)
        )

    def inner_steps(self, b: Builder) -> SSAValue:
        """In each iteration of the first loop over the depth."""
        return b.product([trips(b, loop) for loop in self.depths[1:]])

    def over_depth(
        self,
        b: Builder,
        block: tuple[SSAValue, SSAValue],
        initial: Values,
        body: Callable[[Counters, SSAValue, Values], Values],
        loops: int | None = None,
    ) -> Values:
        """Loops over a `block` of the depth, given by its start and length, and over so many `loops` in all.

        `body` takes the counters, how many steps of the block came before, and the carried values.
        """

        def enter(counters: Counters, step: SSAValue, values: Values) -> Values:
            if len(counters) == (len(self.depths) if loops is None else loops):
                return body(counters, step, values)
            loop = self.depths[len(counters)]
            first, count = (loop.lb, trips(b, loop)) if counters else block
            before = b.mul(step, count)

            def inner(k: SSAValue, values: Values) -> Values:
                return enter({**counters, loop: b.add(first, k)}, b.add(before, k), values)

            return b.loop(0, count, values, inner, name=counter(loop).name_hint)

        return enter({}, b.constant(0), initial)


def is_next_element(load: kd.LoadOp, lanes: Lanes) -> bool:
    """Whether each lane reads the scalar that follows that of the lane before, along the array's unit axis."""
    type = array_type(load.array)
    steps = [int(axis == type.unit_axis) for axis in range(type.rank)]
    return lanes.is_uniform(load.array) and any(steps) and list(map(lanes.stride, load.indices)) == steps


def stages_of(found: Contraction) -> list[list[Operation]]:
    """The ops of a step, cut where a term has been added and the next begins. Few values outlive a stage."""
    sums, stages = set(carried(found.depths[-1])), [list[Operation]()]
    was_summing = False
    for op in found.step:
        is_summing = not found.slices.variables(*op.results).isdisjoint(sums)
        reads_right = not set(inputs_of(op)).isdisjoint(found.right.values)
        if was_summing and (reads_right or not is_summing):
            stages.append([])
        stages[-1].append(op)
        was_summing = is_summing
    return stages


def trips(b: Builder, loop: Loop) -> SSAValue:
    return b.trip_count(loop.lb, loop.ub)


def part_of(b: Builder, start: Operand, count: Operand, index: SSAValue, size: Operand) -> tuple[SSAValue, SSAValue]:
    """The start and the length of one of the parts of a range."""
    before = b.mul(index, size)
    return b.add(start, before), b.op("minsi", b.sub(count, before), size)


def _bound(counters: Counters) -> dict[SSAValue, SSAValue]:
    return {counter(loop): value for loop, value in counters.items()}


class Vectors(Widener):
    is_missing: Callable[[SSAValue], bool]

    def of(self, values: Values) -> list[SSAValue]:
        copies = [self.recompute(value, self.is_missing) for value in values]
        return [copy if lanes_of(copy.type) else self.vector(value) for value, copy in zip(values, copies, strict=True)]

    def perform(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            for value in inputs_of(op):
                self.recompute(value, self.is_missing)
            self.visit(op)
