"""Runs several iterations of a parallel loop side by side through the loops inside it, so that they share loads."""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.costs import LIBRARY_OPCODES, expected_trips, hottest_loop, inner_loops, usual_ops
from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import is_opaque, written_in
from kdsl.analysis.widths import Widths
from kdsl.dialects import foreign, kd, simd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of, opcode_of
from kdsl.dialects.structure import AnyLoop, Loop, blocks_of, body_ops, carried, enclosing, inner_ops, replace, yielded
from kdsl.native.processor import Processor
from kdsl.rewrites.watching import remark

_MOST_JAMMED_OPS = 60
_MOST_LANES_IN_TILE = 64
_MOST_WINDOW_SUMS = 2
_DIRECTIONS = (1, -1)


def is_one_tile(loop: Loop) -> bool:
    """Whether a schedule has made lanes of so few iterations that they are to be as they are: not cut, nor jammed."""
    is_meant = kd.SCHEDULED in loop.attributes and kd.LANES in loop.attributes and kd.TASKS not in loop.attributes
    return is_meant and 1 < expected_trips(loop) <= _MOST_LANES_IN_TILE


def plan_jams(vectors: dict[Loop, Widths], processor: Processor) -> dict[kd.ParallelOp, int]:
    """Which loops to jam around those that become lanes, and how many times. `vectors` gives up registers for it."""
    jams = {}
    for vector, widths in vectors.items():
        outer = next((op for op in enclosing(vector) if isinstance(op, AnyLoop)), None)
        if not isinstance(outer, kd.ParallelOp) or is_one_tile(vector):
            continue
        if factor := _jam_factor(outer, vector, processor):
            most = max(2, processor.vector_registers // (2 * factor * max(_held(vector), 1)))
            body = min(widths.body, widths.tail << (most.bit_length() - 1))
            vectors[vector] = Widths(body, widths.tail, widths.masked_tail)
            jams[outer] = factor
    return jams


def _jam_factor(outer: kd.ParallelOp, vector: Loop, processor: Processor) -> int | None:
    """Jamming pays where the copies load the same vectors, or neighbours in the same cache lines."""
    hottest, rows, lanes = hottest_loop(vector), Lanes(outer), Lanes(vector)
    nest = [op for op in inner_ops(outer) if isinstance(op, AnyLoop)]
    if outer.iter_args or vector not in inner_loops(outer) or not isinstance(hottest, Loop):
        return None
    ops = list(inner_ops(outer))
    if any(map(rows.diverges, nest)) or len(ops) > _MOST_JAMMED_OPS:
        return None
    if any(opcode_of(op) in LIBRARY_OPCODES or isinstance(op, kd.UpdateOp | foreign.CallOp) for op in ops):
        return None
    loads = [
        op for op in usual_ops(hottest.body.block) if isinstance(op, kd.LoadOp) and not lanes.is_uniform(*op.indices)
    ]
    if carried(hottest) and any(rows.is_uniform(*op.indices) for op in loads):
        spare = processor.vector_registers - 2 - 2 * len(loads)
        return factor if (factor := min(6, spare // (2 * len(carried(hottest))))) > 1 else None
    is_window = any(_sliding_loads(op, rows, _DIRECTIONS) for op in inner_ops(vector) if isinstance(op, Loop))
    return 2 if is_window and _held(vector) <= _MOST_WINDOW_SUMS else None


def _held(vector: Loop) -> int:
    hottest = hottest_loop(vector)
    return len(carried(hottest)) if isinstance(hottest, Loop) else 0


def _sliding_loads(loop: Loop, rows: Lanes, directions: Sequence[int]) -> set[Operation]:
    """Those that read in the next row what they read here a step of `loop` later, or earlier for a direction of -1."""
    if not loop.iter_args or integer_of(loop.step) != 1 or kd.BORDER in loop.attributes:
        return set()
    loads = [op for op in inner_ops(loop) if isinstance(op, kd.LoadOp | simd.Load)]
    if all(rows.is_uniform(*op.operands) for op in loads) or written_in(loop) or any(map(is_opaque, inner_ops(loop))):
        return set()
    steps = Lanes(loop)

    def slides(load: Operation, direction: int) -> bool:
        pairs = [(rows.stride(value), steps.stride(value)) for value in load.operands]
        return not rows.is_uniform(*load.operands) and all(y is not None and x == direction * y for x, y in pairs)

    return {op for op in loads if any(slides(op, direction) for direction in directions)}


def unroll_and_jam(loop: kd.ParallelOp, factor: int) -> None:
    """for i: for k: f(i, k)  ->  for i by 2: for k: f(i, k); f(i + 1, k)"""
    assert not loop.iter_args
    remark(loop, "tiled in registers: {} iterations run side by side, and share their loads", factor)
    b = Builder.before(loop)
    stop = b.sub(loop.ub, b.op("remui", b.trip_count(loop.lb, loop.ub), factor))

    def body(index: SSAValue, _: Values) -> Values:
        return _Jammer(b, factor, Lanes(loop)).run(
            loop.body.block, [[b.add(index, offset)] for offset in range(factor)]
        )

    b.loop(loop.lb, stop, (), body, step=factor, like=loop)
    Copier(b).copy_loop(loop, stop, loop.ub, ())
    replace(loop)


class _Jammer:
    def __init__(self, builder: Builder, factor: int, rows: Lanes) -> None:
        self._b, self._copies = builder, [Copier(builder) for _ in range(factor)]
        self._rows = rows
        self._sliding: set[Operation] = set()  # loads that are the same in both copies, if one is a step ahead

    def run(self, block: Block, arguments: list[Values]) -> Values:
        """Takes the arguments of each copy, and returns what they yield, one copy after the other."""
        for copier, values in zip(self._copies, arguments, strict=True):
            copier.bind(block.args, values)
        for op in body_ops(block):
            self._visit(op)
        return [value for copier in self._copies for value in copier.get_all(yielded(block))]

    def _agree(self, values: Values) -> bool:
        return all(copier.get_all(values) == self._copies[0].get_all(values) for copier in self._copies[1:])

    def _each(self, values: Values) -> list[Values]:
        count = len(values) // len(self._copies)
        return [values[at * count : (at + 1) * count] for at in range(len(self._copies))]

    def _direction(self, loop: Loop) -> int | None:
        if len(self._copies) != 2 or self._sliding:
            return None
        return next((each for each in _DIRECTIONS if _sliding_loads(loop, self._rows, [each])), None)

    def _skewed(self, loop: Loop, direction: int) -> Values:
        """for u: f(i + u); g(i + 1 + u)  ->  f(i);  for u from 1: {f(i + u); g(i + u)};  the last g"""
        b, (lower, upper) = self._b, self._copies[0].get_all((loop.lb, loop.ub))
        initial = [value for copier in self._copies for value in copier.get_all(loop.iter_args)]
        leader = 0 if direction == 1 else 1

        def alone(copy: int, index: SSAValue, values: Values) -> Values:
            each = self._each(values)
            each[copy] = self._copies[copy].inline(loop.body.block, [index, *each[copy]])
            return [*each[0], *each[1]]

        def together(index: SSAValue, values: Values) -> Values:
            arguments = ([b.sub(index, int(copy != leader)), *own] for copy, own in enumerate(self._each(values)))
            return self.run(loop.body.block, list(arguments))

        def run() -> Values:
            values = b.loop(b.add(lower, 1), upper, alone(leader, lower, initial), together, like=loop)
            return alone(1 - leader, b.sub(upper, 1), values)

        self._sliding = _sliding_loads(loop, self._rows, [direction])
        results = b.if_(b.op("slt", lower, upper), run, lambda: initial)
        self._sliding = set()
        return results

    def _visit(self, op: Operation) -> None:
        b, first = self._b, self._copies[0]
        b.location = op.location
        is_common = isinstance(op, Loop) and self._agree(op.operands[:2]) and kd.BORDER not in op.attributes
        if isinstance(op, Loop) and is_common and (direction := self._direction(op)):
            results = self._skewed(op, direction)
        elif isinstance(op, Loop) and is_common:

            def body(index: SSAValue, values: Values) -> Values:
                return self.run(op.body.block, [[index, *own] for own in self._each(values)])

            initial = [value for copier in self._copies for value in copier.get_all(op.iter_args)]
            results = b.loop(first.get(op.lb), first.get(op.ub), initial, body, step=integer_of(op.step) or 1, like=op)
        elif isinstance(op, scf.IfOp) and self._agree([op.cond]):
            arms = [lambda block=block: self.run(block, [()] * len(self._copies)) for block in blocks_of(op)]
            results = b.if_(first.get(op.cond), *arms)
        elif isinstance(op, kd.LoadOp | simd.Load) and (op in self._sliding or self._agree(op.operands)):
            results = list(first.copy(op)) * len(self._copies)
        else:
            results = [value for copier in self._copies for value in copier.copy(op)]
        for copier, own in zip(self._copies, self._each(results), strict=True):
            copier.bind(op.results, own)
