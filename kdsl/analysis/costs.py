"""Rough cycle counts of code as it stands, and as it would be with a loop's iterations as lanes."""

import math
from collections.abc import Iterator

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1, i64
from xdsl.ir import Block, Operation, OpResult, SSAValue

from kdsl.analysis.lanes import Lanes, element_step, known_strides
from kdsl.analysis.prover import Prover
from kdsl.analysis.rows import Rows
from kdsl.dialects import foreign, kd
from kdsl.dialects.opcodes import constant_of, definition, integer_of, opcode_of
from kdsl.dialects.simd import DENSE_STEPS
from kdsl.dialects.structure import Access, AnyLoop, Failing, Loop, blocks_of, body_ops, carried, counter, inner_ops
from kdsl.dialects.types import array_type, bit_width, is_float
from kdsl.native.processor import Processor

LIBRARY_OPCODES = frozenset(
    "exp exp2 expm1 log log2 log10 log1p powf sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "  # noqa: SIM905
    "erf erfc cbrt hypot fmod".split()
)
INTEGER_DIVISIONS = frozenset({"floordivsi", "floormod", "divsi", "remsi", "divui", "remui"})
EXACT_BITS = 50
"""Integers of that size can be divided as float64."""
_SIMPLE, _DIVISION, _LIBRARY, _ATOMIC = 0.4, 4.5, 16.0, 18.0
_CALL = 50.0
_LATENCY = 4.0  # of a floating-point operation that the next iteration waits for
_MISPREDICTION = 2.0  # on average, for a branch on the data
_GATHER = 1.8  # for each lane
_TRANSPOSING, _THROUGH_TILE = 1.0, 3.5  # for each register
_CACHE_LINE_BITS, _CACHE_MISS = 512, 2.0
_USUAL_TRIPS, _TRIPS_FROM_DATA = 100, 16


def op_cost(op: Operation) -> float:
    """Of one scalar op, or of one register's worth of a vector op, without its regions."""
    opcode = opcode_of(op)
    if isinstance(op, kd.Atomic):
        return _ATOMIC
    if type(op) is foreign.CallOp:
        return _CALL
    if opcode in LIBRARY_OPCODES:
        return _LIBRARY
    if opcode in INTEGER_DIVISIONS:
        return _DIVISION * (2 if constant_of(op.operands[1]) is None else 0.5)
    if isinstance(op, (arith.ConstantOp, kd.DimOp, kd.RoundedOp, *kd.SHAPE_OPS)):
        return 0
    return _DIVISION if opcode in ("divf", "sqrt") else _SIMPLE


def usual_ops(block: Block) -> Iterator[Operation]:
    """The ops of `block` and of its branches, except those that seldom run. Loops are not entered."""
    for op in body_ops(block):
        if kd.BORDER not in op.attributes:
            yield op
        if isinstance(op, scf.IfOp):
            for inner in blocks_of(op)[kd.RARELY in op.attributes :]:
                yield from usual_ops(inner)


def expected_trips(loop: AnyLoop) -> float:
    if isinstance(loop, scf.WhileOp):
        return _TRIPS_FROM_DATA
    lower, upper = integer_of(loop.lb), integer_of(loop.ub)
    if lower is not None and upper is not None:
        return max(upper - lower, 1)
    match lower, definition(loop.ub):
        case 0, ("minsi", (_, most)) if (upper := integer_of(most)) is not None:
            return max(min(upper, _USUAL_TRIPS), 1)
    return _TRIPS_FROM_DATA if _comes_from_memory(loop.lb) and _comes_from_memory(loop.ub) else _USUAL_TRIPS


def _comes_from_memory(value: SSAValue, depth: int = 8) -> bool:
    if not isinstance(value, OpResult) or not depth:
        return False
    return isinstance(value.op, kd.LoadOp) or any(_comes_from_memory(v, depth - 1) for v in value.op.operands)


def goes_through_floats(op: Operation, processor: Processor) -> bool:
    """Whether lanes have no instruction for it, so that `rewrites/cpu/integers` stands in."""
    opcode = opcode_of(op)
    if opcode in ("sitofp", "fptosi"):
        return not processor.converts_int64 and i64 in (*op.operand_types, *op.result_types)
    if opcode not in ("floordivsi", "floormod", "divui", "remui"):
        return False
    divisor = integer_of(op.operands[1])  # LLVM multiplies narrower lanes by a constant's inverse
    return divisor is None or (bit_width(op.results[0].type) == 64 and 0 < divisor <= 1 << EXACT_BITS)


class Costs:
    """Of scalar code; or given `rows`, of `width` lanes of the loop that it is for."""

    def __init__(self, processor: Processor, prover: Prover, rows: Rows | None = None, width: int = 1) -> None:
        self._processor, self._prover, self._rows, self._width = processor, prover, rows, width

    def own(self, loop: AnyLoop) -> float:
        """Of one iteration, leaving out the loops inside."""
        ops, rows = [op for block in blocks_of(loop) for op in usual_ops(block)], self._rows
        cost = 1 + sum(self._vector_op(op, rows) if rows else op_cost(op) for op in ops)
        if isinstance(loop, scf.WhileOp):
            return 2 * cost  # each step waits for the one before
        cost += sum(self._misses(op, loop) for op in ops if isinstance(op, Access))
        if rows and rows.lanes.diverges(loop):  # a mask, and a selection of each value that it carries
            cost += self._registers(64) * _SIMPLE * (3 + 2 * len(carried(loop)))
        if not rows:
            cost += _MISPREDICTION * sum(isinstance(op, scf.IfOp) and _is_unforeseen(op) for op in ops)
        return max(cost, _LATENCY) if any(is_float(value.type) for value in carried(loop)) else cost

    def whole(self, loop: AnyLoop) -> float:
        """Of one iteration, with the loops inside."""
        cost = self.own(loop)
        for inner in inner_loops(loop):
            waiting = 1.5 if self._rows and self._rows.lanes.diverges(inner) else 1  # for the slowest lane
            cost += waiting * expected_trips(inner) * self.whole(inner)
        return cost

    def _registers(self, bits: int) -> float:
        return max(1, self._width * bits / self._processor.vector_bits)

    def _vector_op(self, op: Operation, rows: Rows) -> float:
        lanes, width = rows.lanes, self._width
        if isinstance(op, kd.Atomic | foreign.CallOp):
            return width * (op_cost(op) + 2)
        if isinstance(op, Access) and not lanes.is_uniform(*op.operands):
            return self._access(op, rows)
        if isinstance(op, kd.PrefetchOp):
            return _SIMPLE * (1 if all(lanes.stride(index) in (-1, 0, 1) for index in op.indices) else width)
        values = [*op.operands, *op.results]
        if op.regions or all(lanes.stride(value) is not None for value in op.results or op.operands):
            return op_cost(op)
        bits = max((bit_width(value.type) for value in values if value.type != i1), default=32)
        opcode, wide = opcode_of(op), bits == 64 and not self._processor.converts_int64
        if goes_through_floats(op, self._processor):
            return self._registers(64) * (_DIVISION + 1 if opcode in INTEGER_DIVISIONS else 1.5)
        converts = opcode in ("uitofp", "fptoui") and any(value.type == i64 for value in values)
        by_lane = opcode in INTEGER_DIVISIONS and (bits == 64 or constant_of(op.operands[1]) is None)
        if (converts and wide) or by_lane or isinstance(op, kd.LookupOp):
            return width * (op_cost(op) + 0.8)
        slow = isinstance(op, Failing) or (wide and opcode in ("muli", "minsi", "maxsi", "shrsi"))
        return self._registers(bits) * op_cost(op) * (3 if slow else 1.2)

    def _access(self, op: Access, rows: Rows) -> float:
        type, is_load = array_type(op.array), isinstance(op, kd.LoadOp)
        registers, step = self._registers(bit_width(type.scalar)), element_step(op, rows.lanes)
        plain = registers * (0.5 if is_load else 1)
        if step in (1, -1):
            return plain
        rounds = 2 if bit_width(type.scalar) < 32 else 1  # of shuffles
        if walk := rows.walks.get(op):
            return plain + registers * rounds * _THROUGH_TILE / math.prod(
                min(expected_trips(each), 16) for each in walk.repeats
            )
        strided = rows.lanes.is_uniform(op.array) and None not in map(rows.lanes.stride, op.indices)
        if run := rows.runs.get(op):
            addresses = 0 if step else self._width * (0.5 if strided else 1) / len(run.places)
            return plain + registers * rounds * _TRANSPOSING + addresses
        if is_load and step and step in DENSE_STEPS:
            return step * (plain + registers * _SIMPLE)
        return self._width * ((0.8 if strided else _GATHER) + (0 if is_load else 0.8))

    def _misses(self, op: Access, loop: Loop) -> float:
        """An access that the loop moves across the rows meets new cache lines in every iteration."""
        moved = (axis for axis, index in enumerate(op.indices) if counter(loop) in set(self._prover.form(index)))
        if set(moved) <= known_strides(op.array).keys():
            return 0
        if self._rows is None or self._rows.lanes.is_uniform(*op.indices):
            return _CACHE_MISS
        bits = self._width * 8 * array_type(op.array).dtype.itemsize
        is_near = element_step(op, self._rows.lanes) in (-1, 1, *DENSE_STEPS)
        run = self._rows.runs.get(op)
        return _CACHE_MISS * (
            max(1, bits / _CACHE_LINE_BITS) if is_near else self._width / (len(run.places) if run else 1)
        )


def _is_unforeseen(branch: scf.IfOp) -> bool:
    return kd.RARELY not in branch.attributes and _comes_from_memory(branch.cond)


def inner_loops(loop: AnyLoop) -> list[AnyLoop]:
    return [op for block in blocks_of(loop) for op in usual_ops(block) if isinstance(op, AnyLoop)]


def is_contiguous(op: Access, lanes: Lanes) -> bool:
    """Whether the lanes go along the unit axis."""
    if not lanes.is_uniform(op.array):
        return element_step(op, lanes) == 1
    unit_axis = array_type(op.array).unit_axis
    steps = [(lanes.stride(index), axis == unit_axis) for axis, index in enumerate(op.indices)]
    return unit_axis is not None and all(step in ((1, -1) if is_unit else (0,)) for step, is_unit in steps)


def hottest_loop(loop: AnyLoop) -> AnyLoop:
    """The innermost loop with the most work."""
    inner = [hottest_loop(each) for each in inner_loops(loop)]
    return max(inner, key=lambda each: sum(map(op_cost, inner_ops(each))), default=loop)
