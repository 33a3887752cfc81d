"""A kernel's function, and what it records beside its type: parameters' names and dtypes, and options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, Region

from kdsl.dialects.structure import terminator
from kdsl.dialects.types import text_attr, text_of
from kdsl.interface.dtypes import dtype_named

STRICT = "kd.strict"
"""An attribute of a function whose floating-point operations are neither reordered nor fused."""
UNCHECKED = "kd.unchecked"
"""An attribute of a function whose indices wrap if they are negative, but are not checked."""
UNOPTIMISED = "kd.unoptimised"
"""An attribute of a function that is to be lowered and nothing more."""
REORDERS_ERRORS = "kd.reorders_errors"
"""An attribute of a function that may raise a later error than Python would, and can be run again to find the first."""
DISJOINT = "kd.disjoint"
"""An attribute of a function whose written arrays overlap neither themselves nor its other arrays."""
PITCHES = "kd.pitches"
"""An attribute of a function: for each argument, the stride of its last axis but one if that is known, or else 0."""
PYTHON = "kd.python"
"""An attribute of a kernel: how Python calls it, as `kdsl.interface.spelling` has it."""
SCHEDULE = "kd.schedule"
"""An attribute of a function: the steps of its user's schedule, each a name and arguments."""
UNSCHEDULED = "kd.unscheduled"
"""An attribute of a version that cannot follow the schedule, which says why."""
_NAMES, _DTYPES, _RESULT_DTYPES = "kd.names", "kd.dtypes", "kd.result_dtypes"


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype[Any]


def function_of(name: str, body: Block, location: LocationAttr) -> func.FuncOp:
    """A function around a block that ends in `func.return`."""
    function = func.FuncOp(name, (body.arg_types, terminator(body).operand_types), Region(body))
    function.location = location
    return function


def declare(function: func.FuncOp, parameters: Sequence[Parameter], results: Sequence[np.dtype[Any]]) -> None:
    """Mark `function` as the kernel that callers reach. An array among its results is followed by its origin."""
    function.attributes[_NAMES] = ArrayAttr(text_attr(parameter.name) for parameter in parameters)
    function.attributes[_DTYPES] = ArrayAttr(text_attr(parameter.dtype.name) for parameter in parameters)
    function.attributes[_RESULT_DTYPES] = ArrayAttr(text_attr(dtype.name) for dtype in results)


def functions_of(module: ModuleOp) -> list[func.FuncOp]:
    return [op for op in module.ops if isinstance(op, func.FuncOp)]


def is_kernel(function: func.FuncOp) -> bool:
    return _NAMES in function.attributes


def kernel_of(module: ModuleOp) -> func.FuncOp:
    return next(filter(is_kernel, functions_of(module)))


def parameters_of(kernel: func.FuncOp) -> list[Parameter]:
    names, dtypes = _texts(kernel.attributes[_NAMES]), _texts(kernel.attributes[_DTYPES])
    return [Parameter(name, dtype_named(dtype)) for name, dtype in zip(names, dtypes, strict=True)]


def result_dtypes_of(kernel: func.FuncOp) -> list[np.dtype[Any]]:
    return [dtype_named(name) for name in _texts(kernel.attributes[_RESULT_DTYPES])]


def _texts(attribute: Attribute) -> list[str]:
    assert isinstance(attribute, ArrayAttr)
    return [text_of(item) for item in attribute.data]
