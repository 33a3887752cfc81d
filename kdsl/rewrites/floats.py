"""Rewrites of floating-point arithmetic: cheaper powers, fused multiply-adds, and the inlined math library."""

import functools
import math
from typing import Any

from xdsl.dialects import arith, func
from xdsl.dialects.math import PowFOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from kdsl.analysis.costs import LIBRARY_OPCODES
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import function_of
from kdsl.dialects.locations import UNKNOWN
from kdsl.dialects.opcodes import definition, opcode_of
from kdsl.dialects.structure import replace
from kdsl.dialects.types import dtype_of, element_of, lanes_of
from kdsl.frontend.trace import trace_scalar_function
from kdsl.interface.rewrites import rewrite
from kdsl.interface.signature import ScalarSpec
from kdsl.language.marks import constant
from kdsl.library.math import FUNCTIONS
from kdsl.rewrites.cpu.lanewise import in_lanes
from kdsl.rewrites.driver import apply_once
from kdsl.rewrites.simplify import simplify
from kdsl.rewrites.watching import step

_LARGEST_WHOLE_EXPONENT = 64


@step
def reduce_powers(function: func.FuncOp) -> bool:
    """x ** 2  ->  x * x, and likewise other small exponents, as far as that stays within 2 ULP."""
    return apply_once(function, cheaper_power)


@rewrite
def cheaper_power(op: PowFOp, x: Any, y: Any) -> Any:
    match exponent := constant(y):
        case 1:
            return x
        case -1:
            return 1 / x
        case 2 | 3 | 4:
            square = x * x
            return square if exponent == 2 else square * (x if exponent == 3 else square)
        case 0.5 | 1.5 | -0.5:
            return _half_power(Builder.before(op), op.lhs, exponent)
        case float() if exponent.is_integer() and 0 < abs(exponent) <= _LARGEST_WHOLE_EXPONENT:
            return _whole_power(Builder.before(op), op.lhs, int(exponent))
    return None


def _half_power(b: Builder, x: SSAValue, exponent: float) -> SSAValue:
    """Unlike sqrt, pow takes -0.0 and -inf as if they were positive."""
    base = b.select(b.op("f.oeq", x, -math.inf), math.inf, b.op("addf", x, 0.0))
    root = b.op("sqrt", base)
    return root if exponent == 0.5 else b.op("mulf", root, base) if exponent > 0 else b.op("divf", 1, root)


def _whole_power(b: Builder, x: SSAValue, exponent: int) -> SSAValue:
    """By squaring, with each product held as a rounded value and what the rounding lost."""
    base: tuple[SSAValue, SSAValue | None] = x, None
    if exponent < 0:
        inverse = b.op("divf", 1, x)
        base = inverse, b.op("mulf", b.op("fma", b.op("negf", x), inverse, 1), inverse)

    def times(p: tuple[SSAValue, SSAValue | None], q: tuple[SSAValue, SSAValue | None]) -> tuple[SSAValue, SSAValue]:
        high = b.op("mulf", p[0], q[0])
        low = b.op("fma", p[0], q[0], b.op("negf", high))
        for large, small in ((p[0], q[1]), (q[0], p[1])):
            low = low if small is None else b.op("fma", large, small, low)
        return high, low

    power = base
    for bit in f"{abs(exponent):b}"[1:]:
        power = times(times(power, power), base) if bit == "1" else times(power, power)
    high, low = power
    assert low is not None
    # Zeros and infinities have no correction.
    return b.select(b.op("f.olt", b.op("absf", low), b.op("absf", high)), b.op("addf", high, low), high)


@step
def fuse_multiply_adds(root: Operation) -> None:
    """a * b + c  ->  fma(a, b, c). Done here rather than by LLVM, so that vector bodies and scalar tails agree."""
    apply_once(root, fused_multiply_add)


@rewrite
def fused_multiply_add(op: arith.AddfOp | arith.SubfOp) -> SSAValue | None:
    subtracts = type(op) is arith.SubfOp
    for place in (1, 0):
        product, other = op.operands[place], op.operands[1 - place]
        opcode, factors = definition(product)
        if opcode == "mulf" and product.has_one_use() and product.owner.parent is op.parent:
            b, (x, y) = Builder.before(op), factors
            x = b.op("negf", x) if subtracts and place == 1 else x
            return b.op("fma", x, y, b.op("negf", other) if subtracts and place == 0 else other)
    return None


@step
def drop_rounding_marks(function: func.FuncOp) -> None:
    for op in [op for op in function.walk() if isinstance(op, kd.RoundedOp)]:
        replace(op, op.operands)


@step
def inline_math(op: Operation) -> None:
    for call in [inner for inner in op.walk() if opcode_of(inner) in LIBRARY_OPCODES]:
        body = _library_body(str(opcode_of(call)), element_of(call.results[0].type), len(call.operands))
        lanes = lanes_of(call.results[0].type)  # only a user's rewrite makes one of vectors
        b = Builder.before(call)
        replace(call, in_lanes(b, body, call.operands, lanes) if lanes else _Inliner(b).inline(body, call.operands))


class _Inliner(Copier):
    def visit(self, op: Operation) -> None:
        """The ops keep the location of the call."""
        self.values.update(zip(op.results, self.copy(op), strict=True))


@functools.cache
def _library_body(opcode: str, type: Attribute, arity: int) -> Block:
    body = trace_scalar_function(FUNCTIONS[opcode], [ScalarSpec(dtype_of(type), python=False)] * arity)
    function = function_of(opcode, body, UNKNOWN)
    inline_math(function)
    simplify(function)
    return function.body.block
