"""Kernels that are written as IR at `loops`, for what the frontend would not write."""

import numpy as np

import kdsl
from kdsl.compiler.program import TracedProgram
from kdsl.dialects.functions import Parameter, declare, functions_of
from kdsl.dialects.types import ArrayType, dtype_of
from kdsl.runtime.dispatch import Dispatcher


class _Program(TracedProgram):
    captured, reads = (), ()

    def __init__(self, text, result):
        self.loops, self.result, self.exceptions = kdsl.parse(text), result, {}
        (function,) = functions_of(self.loops)
        parameters = [Parameter(argument.name_hint, _dtype(argument.type)) for argument in function.args]
        declare(function, parameters, list(map(_dtype, function.function_type.outputs)))


def _dtype(type) -> np.dtype:
    return type.dtype if isinstance(type, ArrayType) else dtype_of(type)


def ir_kernel(text, result, target="cpu"):
    """`VECTOR` in the text stands for the type of a 1-D float64 array."""
    text = text.replace("VECTOR", "!kd.array<f64, 1>")
    return Dispatcher(lambda *values: None, lambda signature: _Program(text, result), target).entry
