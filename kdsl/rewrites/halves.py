"""Computes 16-bit floats in float32, as NumPy does. Afterwards they are only loaded, stored and converted."""

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from kdsl.analysis.reductions import accumulating_values, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import constant_of, opcode_of
from kdsl.dialects.structure import Access, blocks_of, loops_in, replace
from kdsl.dialects.types import is_half
from kdsl.rewrites.watching import step

_EXACT = frozenset(
    {"select", "rounded", "negf", "absf", "copysign", "min", "max", "minimumf", "maximumf", "minnumf", "maxnumf"}
)
_STORAGE = ("truncf", "bitcast", "extf")


@step
def widen_halves(function: func.FuncOp) -> bool:
    """a + b : f16  ->  ext(trunc(ext(a) + ext(b))) : f32. A sum or a product over a loop is rounded only at its end."""
    ops = list(function.walk())
    arguments = [argument for op in ops for block in blocks_of(op) for argument in block.args]
    halves = [value for value in (*arguments, *(result for op in ops for result in op.results)) if is_half(value.type)]
    unrounded, totals = _accumulators(function) if halves and STRICT not in function.attributes else (set(), set())
    stored = [
        (use.operation, use.index, value.type) for value in halves for use in value.uses if _takes_bits(use.operation)
    ]
    for value in halves:
        _widen(function, value, rounds=value in totals or (_rounds(value) and value not in unrounded))
    for op, position, type in stored:
        op.operands[position] = Builder.before(op).op("truncf", op.operands[position], to=type)
    return bool(halves)


def _accumulators(function: func.FuncOp) -> tuple[set[SSAValue], set[SSAValue]]:
    """The values that accumulate, and the results in which they leave their outermost loop."""
    chains: set[SSAValue] = set()
    results: set[SSAValue] = set()
    for loop in loops_in(function):
        for position, reduction in enumerate(reductions_of(loop)):
            if reduction and reduction.rounds:
                chains.update(accumulating_values(loop, position))
                results.add(loop.results[position])
    return chains, results - chains


def _rounds(value: SSAValue) -> bool:
    return opcode_of(value.owner) not in (None, *_EXACT)


def _takes_bits(op: Operation) -> bool:
    return isinstance(op, kd.Write | func.ReturnOp) or opcode_of(op) in _STORAGE


def _widen(function: func.FuncOp, value: SSAValue, *, rounds: bool) -> None:
    type: Attribute = value.type
    owner = value.owner
    if isinstance(owner, arith.ConstantOp) and (number := constant_of(value)) is not None:
        return replace(owner, [Builder.before(owner).constant(number, f32)])
    is_bits = owner is function.body.block or isinstance(owner, Access | kd.LookupOp) or opcode_of(owner) in _STORAGE
    if not is_bits:
        value = Rewriter.replace_value_with_new_type(value, f32)
        if not rounds:
            return
    users = list(value.uses)
    b = (
        Builder.after(value.op)
        if isinstance(value, OpResult)
        else Builder(function.body.block, before=function.body.block.first_op)
    )
    wide = b.op("extf", b.op("truncf", value, to=type), to=f32)
    for use in users:
        use.operation.operands[use.index] = wide
