"""Uses the ranges of integers to pick cheaper operations: shifts, unsigned division, and narrower lanes."""

from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerType, i16, i32, i64
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.intervals import Intervals, within
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import INT_COMPARISONS, definition, integer_of, opcode_of
from kdsl.dialects.structure import replace
from kdsl.rewrites.watching import step

_UNSIGNED = {"floordivsi": "divui", "floormod": "remui"}
_NARROWABLE = frozenset("addi subi muli andi ori xori minsi maxsi absi select floordivsi floormod".split())  # noqa: SIM905
_SHIFTS = frozenset({"shli", "shrsi"})


@step
def narrow_integers(function: func.FuncOp, intervals: Intervals) -> None:
    """int(u8) + int(u8)  ->  ext(int16(u8) + int16(u8)), which the next operation on it continues."""
    for op in [op for op in function.walk() if opcode_of(op)]:
        narrow, type = _narrow_type(op, intervals), op.results[0].type
        if not narrow and opcode_of(op) not in _UNSIGNED:
            continue
        b = Builder.before(op)
        operands = [
            b.op("trunci", value, to=narrow) if narrow and value.type == i64 else value for value in op.operands
        ]
        result = _cheapest(b, op, operands, intervals)
        if type == i64:
            result = b.op("extsi", result, to=i64)
            intervals.assume(result, intervals.of(op.results[0]))
        replace(op, [result])


def _cheapest(b: Builder, op: Operation, operands: list[SSAValue], intervals: Intervals) -> SSAValue:
    opcode = str(opcode_of(op))
    if opcode not in _UNSIGNED:
        return b.op(opcode, *operands, to=op.results[0].type if opcode == "sitofp" else None)
    natural, divisor = all(intervals.of(value)[0] >= 0 for value in op.operands), integer_of(operands[1]) or 0
    if divisor <= 0 or divisor.bit_count() != 1:
        return b.op(_UNSIGNED[opcode] if natural else opcode, *operands)
    if opcode == "floormod":
        return b.op("andi", operands[0], divisor - 1)
    return b.op("shrui" if natural else "shrsi", operands[0], divisor.bit_length() - 1)


def _narrow_type(op: Operation, intervals: Intervals) -> IntegerType | None:
    opcode, wide = opcode_of(op), [value for value in op.operands if value.type == i64]
    if not wide or not (opcode in _NARROWABLE or opcode in INT_COMPARISONS or opcode in ("sitofp", *_SHIFTS)):
        return None
    # Only values that began narrow are worth it; a counter is better left as it is, with a stride.
    if not all(_is_widened(value) or integer_of(value) is not None for value in wide):
        return None
    ranges = [intervals.of(value) for value in (*wide, *op.results) if value.type == i64]
    for type in (i32,) if opcode == "sitofp" else (i16, i32):
        half = 1 << (type.bitwidth - 1)
        shifts_within = opcode not in _SHIFTS or within(ranges[1], (0, type.bitwidth - 1))
        if shifts_within and all(within(each, (-half, half - 1)) for each in ranges):
            return type
    return None


def _is_widened(value: SSAValue) -> bool:
    return definition(value)[0] in ("extsi", "extui")
