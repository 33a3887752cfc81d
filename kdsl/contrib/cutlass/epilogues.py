"""An epilogue as C++ statements on one element.

CUTLASS's own activations round once, at the end, and drop NaN. These round after each operation, as NumPy does, and
call only functions that CUDA keeps within 2 ULP. So every spelling of ReLU and GELU keeps its own results.
"""

import math

from xdsl.dialects.builtin import bf16, f16, f32, f64
from xdsl.ir import Attribute, Operation, SSAValue

import kdsl

ELEMENTS: dict[Attribute, str] = {f16: "cutlass::half_t", bf16: "cutlass::bfloat16_t", f32: "float", f64: "double"}
_CALLS = {  # in float, and in double; nvcc would fuse `*` with `+`
    "arith.addf": ("__fadd_rn", "__dadd_rn"),
    "arith.subf": ("__fsub_rn", "__dsub_rn"),
    "arith.mulf": ("__fmul_rn", "__dmul_rn"),
    "arith.divf": ("__fdiv_rn", "__ddiv_rn"),
    "arith.negf": ("-", "-"),
    "arith.maximumf": ("kdsl_cutlass::maximum", "kdsl_cutlass::maximum"),
    "arith.extf": ("float", "double"),
    "arith.truncf": ("float", "double"),
    "math.tanh": ("tanhf", "tanh"),
    "math.erf": ("erff", "erf"),
}


class Unsupported(Exception):
    """CUTLASS's epilogue cannot hold this."""


class Epilogue:
    """It takes `total` and `bias`, both floats. A number of 16 bits is held in a float too."""

    def __init__(self, product: SSAValue, element: Attribute) -> None:
        self._lines: list[str] = []
        self._names: dict[SSAValue, str] = {}
        self._features: dict[str, None] = {}
        self._define(product, element, "total")

    @property
    def features(self) -> list[str]:
        """What people call its parts."""
        return list(self._features)

    def statements(self, result: SSAValue) -> list[str]:
        return [*self._lines, f"return {self._names[result]};"]

    def alias(self, new: SSAValue, old: SSAValue) -> None:
        self._names[new] = self._operand(old)

    def take_bias(self, value: SSAValue) -> None:
        self._names[value], self._features["bias"] = "bias", None

    def compute(self, op: Operation) -> None:
        if len(op.results) != 1 or not {*op.operand_types, (type := op.results[0].type)} <= ELEMENTS.keys():
            raise Unsupported
        operands = list(map(self._operand, op.operands))
        if op.name == "math.powf" and type != f64 and (power := kdsl.constant(op.operands[1])) in (2, 3):
            expression = f"float({' * '.join([f'double({operands[0]})'] * int(power))})"
        elif op.name in _CALLS and not (f64 in op.operand_types and type in (f16, bf16)):  # which would round twice
            expression = f"{_CALLS[op.name][type == f64]}({', '.join(operands)})"
        else:
            raise Unsupported
        if op.name == "arith.maximumf" and 0 in map(kdsl.constant, op.operands):
            self._features["relu"] = None
        if op.name == "arith.mulf" and any(name in line for name in ("tanh", "erf") for line in self._lines):
            self._features["gelu"] = None
        self._define(op.results[0], type, expression)

    def _define(self, value: SSAValue, type: Attribute, expression: str) -> None:
        name = self._names[value] = f"v{len(self._lines)}"
        rounded = f"float({ELEMENTS[type]}({expression}))" if type in (f16, bf16) else expression
        self._lines.append(f"{'double' if type == f64 else 'float'} {name} = {rounded};")

    def _operand(self, value: SSAValue) -> str:
        if value in self._names:
            return self._names[value]
        if not isinstance(number := kdsl.constant(value), float) or not math.isfinite(number):
            raise Unsupported
        return f"{number!r}{'' if value.type == f64 else 'f'}"
