"""Rough cycle counts of code as it stands, and as it would be with a loop's iterations as lanes."""

from collections.abc import Iterator

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1, i64
from xdsl.ir import Block, Operation, OpResult, SSAValue

from kdsl.analysis.lanes import Lanes
from kdsl.analysis.prover import Prover
from kdsl.dialects import foreign, kd
from kdsl.dialects.opcodes import constant_of, definition, integer_of, opcode_of
from kdsl.dialects.structure import Access, AnyLoop, Failing, Loop, blocks_of, body_ops, carried, counter, inner_ops
from kdsl.dialects.types import array_type, bit_width, is_float
from kdsl.native.processor import Processor

LIBRARY_OPCODES = frozenset(
    "exp exp2 expm1 log log2 log10 log1p powf sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "  # noqa: SIM905
    "erf erfc cbrt hypot fmod".split()
)
INTEGER_DIVISIONS = frozenset({"floordivsi", "floormod", "divsi", "remsi", "divui", "remui"})
_SIMPLE, _DIVISION, _LIBRARY, _ATOMIC = 0.4, 4.5, 16.0, 18.0
_CALL = 50.0
_LATENCY = 4.0  # of a floating-point operation that the next iteration waits for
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


class Costs:
    def __init__(self, processor: Processor, prover: Prover) -> None:
        self._processor, self._prover = processor, prover

    def own(self, loop: AnyLoop, lanes: Lanes | None = None, width: int = 1) -> float:
        """Of one iteration, leaving out the loops inside. With `lanes`, of `width` lanes of it."""
        ops = [op for block in blocks_of(loop) for op in usual_ops(block)]
        cost = 1 + sum(self._vector_op(op, lanes, width) if lanes else op_cost(op) for op in ops)
        if isinstance(loop, scf.WhileOp):
            return 2 * cost  # each step waits for the one before
        cost += sum(self._misses(op, loop, lanes, width) for op in ops if isinstance(op, Access))
        return max(cost, _LATENCY) if any(is_float(value.type) for value in carried(loop)) else cost

    def in_lanes(self, loop: AnyLoop, lanes: Lanes, width: int) -> float:
        """Of one iteration in `width` lanes, with the loops inside."""
        cost = self.own(loop, lanes, width)
        for inner in inner_loops(loop):
            waiting = 1.5 if lanes.diverges(inner) else 1  # for the slowest lane
            cost += waiting * expected_trips(inner) * self.in_lanes(inner, lanes, width)
        return cost

    def _vector_op(self, op: Operation, lanes: Lanes, width: int) -> float:
        if isinstance(op, kd.Atomic | foreign.CallOp):
            return width * (op_cost(op) + 2)
        if isinstance(op, Access) and not lanes.is_uniform(*op.operands):
            return self._access(op, lanes, width)
        if isinstance(op, kd.PrefetchOp):
            return _SIMPLE * (1 if all(lanes.stride(index) in (-1, 0, 1) for index in op.indices) else width)
        values = [*op.operands, *op.results]
        if op.regions or all(lanes.stride(value) is not None for value in op.results or op.operands):
            return op_cost(op)
        bits = max((bit_width(value.type) for value in values if value.type != i1), default=32)
        registers, opcode = max(1, width * bits / self._processor.vector_bits), opcode_of(op)
        wide = bits == 64 and not self._processor.converts_int64
        converts = opcode in ("sitofp", "uitofp", "fptosi", "fptoui") and any(value.type == i64 for value in values)
        by_lane = opcode in INTEGER_DIVISIONS and (bits == 64 or constant_of(op.operands[1]) is None)
        if (converts and wide) or by_lane or isinstance(op, kd.LookupOp):
            return width * (op_cost(op) + 0.8)
        slow = isinstance(op, Failing) or (wide and opcode in ("muli", "minsi", "maxsi", "shrsi"))
        return registers * op_cost(op) * (3 if slow else 1.2)

    def _access(self, op: Access, lanes: Lanes, width: int) -> float:
        if is_contiguous(op, lanes):
            bits = 8 * array_type(op.array).dtype.itemsize
            return max(1, width * bits / self._processor.vector_bits) * (0.5 if isinstance(op, kd.LoadOp) else 1)
        strided = all(lanes.stride(index) is not None for index in op.indices)
        return width * ((0.8 if strided else 1.8) + (0 if isinstance(op, kd.LoadOp) else 0.8))

    def _misses(self, op: Access, loop: Loop, lanes: Lanes | None, width: int) -> float:
        """An access that the loop moves across the rows meets new cache lines in every iteration."""
        type = array_type(op.array)
        moved = (axis for axis, index in enumerate(op.indices) if counter(loop) in set(self._prover.form(index)))
        if all(axis == type.unit_axis for axis in moved):
            return 0
        if lanes is None or lanes.is_uniform(*op.indices):
            return _CACHE_MISS
        lines = max(1, width * 8 * type.dtype.itemsize / _CACHE_LINE_BITS) if is_contiguous(op, lanes) else width
        return _CACHE_MISS * lines


def inner_loops(loop: AnyLoop) -> list[AnyLoop]:
    return [op for block in blocks_of(loop) for op in usual_ops(block) if isinstance(op, AnyLoop)]


def is_contiguous(op: Access, lanes: Lanes) -> bool:
    unit_axis = array_type(op.array).unit_axis
    steps = [(lanes.stride(index), axis == unit_axis) for axis, index in enumerate(op.indices)]
    return unit_axis is not None and all(step in ((1, -1) if is_unit else (0,)) for step, is_unit in steps)


def hottest_loop(loop: AnyLoop) -> AnyLoop:
    """The innermost loop with the most work."""
    inner = [hottest_loop(each) for each in inner_loops(loop)]
    return max(inner, key=lambda each: sum(map(op_cost, inner_ops(each))), default=loop)
