"""Python's operators: on known values, on numbers, and on objects whose classes define them."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdsl.dialects import kd
from kdsl.frontend.broadcasting import elementwise, is_array_like, update
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_number, as_type, convert, truth
from kdsl.frontend.evaluation import NOT_EVALUATED, evaluate_known, evaluate_numbers, run_python, special_method
from kdsl.frontend.merging import choose
from kdsl.frontend.ufuncs import apply_typed, apply_ufunc, compare
from kdsl.frontend.values import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    Array,
    Scalar,
    Symbolic,
    Value,
    class_of,
    describe,
    is_known,
    number_type,
    numpy_type,
    promoted,
    required_type,
)
from kdsl.interface.dtypes import kind_of
from kdsl.interface.signature import take_apart
from kdsl.language.errors import CompileError
from kdsl.library.builtins import COMPARISONS, true_divide
from kdsl.library.complex_numbers import REAL_ON_THE_LEFT, REAL_ON_THE_RIGHT


class Operator(NamedTuple):
    name: str  # as in `operator.add` and `__add__`
    ufunc: np.ufunc
    reflection: str = ""  # where it is not `__r<name>__`

    @property
    def function(self) -> Callable[..., Any]:
        found: Callable[..., Any] = getattr(operator, f"__{self.name}__")
        return found


OPERATORS = {
    entry.name: entry
    for entry in (
        *(Operator("add", np.add), Operator("sub", np.subtract), Operator("mul", np.multiply)),
        *(Operator("truediv", np.divide), Operator("floordiv", np.floor_divide), Operator("mod", np.remainder)),
        *(Operator("pow", np.power), Operator("lshift", np.left_shift), Operator("rshift", np.right_shift)),
        *(Operator("and", np.bitwise_and), Operator("or", np.bitwise_or), Operator("xor", np.bitwise_xor)),
        *(Operator("neg", np.negative), Operator("pos", np.positive), Operator("invert", np.invert)),
        *(Operator("abs", np.absolute), Operator("matmul", np.matmul)),
        *(Operator("eq", np.equal, "eq"), Operator("ne", np.not_equal, "ne"), Operator("lt", np.less, "gt")),
        *(
            Operator("le", np.less_equal, "ge"),
            Operator("gt", np.greater, "lt"),
            Operator("ge", np.greater_equal, "le"),
        ),
    )
}
_BITWISE = frozenset({"and", "or", "xor"})
_MODULAR = _BITWISE | {"add", "sub", "mul"}
_LONGEST_UNROLLED_POWER = 64


def operate(t: Trace, name: str, *operands: Value) -> Value:
    entry, operands = OPERATORS[name], tuple(as_number(t, operand) for operand in operands)
    if _are_arrays(name, operands):
        if name == "matmul":
            return t.call(np.matmul, *operands)
        return elementwise(t, functools.partial(_on_elements, t, name), operands)
    types = [number_type(operand) for operand in operands]
    if None in types:
        return _on_objects(t, entry, operands)
    if (result := evaluate_numbers(entry.function, operands)) is not NOT_EVALUATED:
        return result
    if name == "pow" and _is_small_integer_power(*operands):
        return _unrolled_power(t, *operands)
    if types == [COMPLEX, numpy_type(FLOAT.dtype)]:  # `complex` goes first, and takes NumPy's float64 as a float
        return operate(t, name, operands[0], as_type(t, operands[1], FLOAT))
    if all(type and type.python for type in types):
        return _on_python_numbers(t, entry, operands)
    result = apply_ufunc(t, entry.ufunc, operands)
    if name in ("add", "sub", "mul") and not t.in_library:
        t.wrapping.note_arithmetic(result, operands, t.positions)
    return result


def operate_in_place(t: Trace, name: str, target: Value, operand: Value) -> Value:
    if method := special_method(t, target, f"i{name}"):
        return t.call(method, target, operand)
    if isinstance(target, Array):
        if name == "matmul":
            return t.call(np.matmul, target, operand, out=target)
        update(t, OPERATORS[name].ufunc.__name__, functools.partial(_on_elements, t, name), target, operand)
        return target
    if isinstance(target, list | dict | set):
        t.require_changeable(target)
        if isinstance(operand, list | tuple | dict | set | int):
            return run_python(t, getattr(operator, f"__i{name}__"), target, operand)
    return operate(t, name, target, operand)


def _are_arrays(name: str, operands: Sequence[Value]) -> bool:
    """Whether this is an operation of NumPy's, on arrays and on what it makes arrays of."""
    if not any(map(is_array_like, operands)) or not all(is_array_like(x) or number_type(x) for x in operands):
        return False
    has_scalar = any(not type.python for type in map(number_type, operands) if type)
    return any(isinstance(x, Array) for x in operands) or (has_scalar and name != "mul")  # `*` repeats a sequence


def _on_elements(t: Trace, name: str, *numbers: Value) -> Value:
    if (
        name == "pow"
        and type(numbers[1]) is float
        and numbers[1] == 0.5
        and required_type(numbers[0]).dtype.kind in "fc"
    ):
        return apply_ufunc(t, np.sqrt, numbers[:1])  # unlike a scalar's power, which takes -inf for inf
    if name == "pow" and type(numbers[1]) is int and numbers[1] == 2 and required_type(numbers[0]).dtype.kind == "b":
        return apply_ufunc(t, np.square, numbers[:1])
    return operate(t, name, *numbers)


def negation(t: Trace, value: Value) -> bool | Scalar:
    holds = truth(t, value)
    return Scalar(t.b.not_(holds.value), BOOL) if isinstance(holds, Scalar) else not holds


def is_same(x: Value, y: Value) -> bool:
    """Python's `is`, where it does not depend on the run."""
    copies = x is not y and take_apart(x) and not is_known((x, y))  # records are rebuilt where paths meet
    if not isinstance(x, Symbolic) and not isinstance(y, Symbolic) and not copies:
        return x is y
    if x is not None and y is not None and class_of(x) is class_of(y):
        raise CompileError("`is` cannot compare run-time values. Use `==` for numbers.")
    return False


def extreme(t: Trace, name: str, kept: Value, other: Value) -> Value:
    """One step of the builtin `max` or `min`: `other` replaces `kept` only if it is strictly better."""
    type = promoted(required_type(kept), required_type(other))
    if (
        is_known((kept, other))
        or type.dtype.kind == "c"
        or not all(_fits(value, type.dtype) for value in (kept, other))
    ):
        better = truth(t, operate(t, "gt" if name == "max" else "lt", other, kept))
        return choose(t, better, lambda: other, lambda: kept)
    opcode = name + {"f": "", "i": "si", "u": "ui", "b": "ui"}[kind_of(type.dtype)]
    return Scalar(t.op(opcode, type, convert(t, kept, type.dtype), convert(t, other, type.dtype)), type)


def _fits(value: Value, dtype: np.dtype[Any]) -> bool:
    if dtype.kind not in "iu" or required_type(value) != INT:
        return True
    return dtype == INT.dtype if isinstance(value, Scalar) else np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _on_python_numbers(t: Trace, entry: Operator, operands: Sequence[Value]) -> Value:
    b, name = t.b, entry.name
    if entry.reflection:
        return Scalar(compare(t, name, *operands), BOOL)
    types = {required_type(operand) for operand in operands}
    type = FLOAT if FLOAT in types else BOOL if types == {BOOL} and name in _BITWISE else INT
    if COMPLEX in types and len(types) > 1 and name in REAL_ON_THE_LEFT:
        reals = [required_type(operand) != COMPLEX for operand in operands]
        numbers = (as_type(t, x, FLOAT if is_real else COMPLEX) for x, is_real in zip(operands, reals, strict=True))
        return t.call((REAL_ON_THE_LEFT if reals[0] else REAL_ON_THE_RIGHT)[name], *numbers)
    if COMPLEX in types:
        type = COMPLEX
    elif name == "pow" and is_known(operands[1]) and operands[1] < 0:
        type = FLOAT
    if type == INT:
        operands = [_within_int64(name, operand) for operand in operands]
        if name in ("truediv", "floordiv", "mod"):
            nonzero = b.op("ne", convert(t, operands[1], INT.dtype), 0)
            t.check(
                nonzero,
                ZeroDivisionError,
                "division by zero" if name == "truediv" else "integer division or modulo by zero",
            )
        if (
            name == "truediv"
            and not all(map(_is_exact_as_float, operands))
            and all(_fits(x, INT.dtype) for x in operands)
        ):
            return t.call(true_divide, *(as_type(t, operand, INT) for operand in operands))
        if name in ("lshift", "rshift"):
            t.check(b.op("sge", convert(t, operands[1], INT.dtype), 0), ValueError, "negative shift count")
    type = FLOAT if name == "truediv" and type == INT else type
    return apply_typed(t, entry.ufunc.__name__, [as_type(t, operand, type) for operand in operands])


def _is_exact_as_float(operand: Value) -> bool:
    if isinstance(operand, Scalar):
        return operand.type == BOOL or isinstance(operand.value.owner, kd.DimOp)
    return bool(abs(operand) <= 2**53)


def _within_int64(name: str, operand: Value) -> Value:
    if isinstance(operand, Scalar) or -(2**63) <= operand < 2**63 or name == "truediv":
        return operand
    if name not in _MODULAR:
        raise CompileError(f"{operand} does not fit the 64 bits of a run-time int. Use `np.uint64` or a float.")
    return (operand + 2**63) % 2**64 - 2**63


def _is_small_integer_power(base: Value, exponent: Value) -> bool:
    whole = required_type(base).dtype.kind in "iuc"
    return whole and type(exponent) is int and 0 <= exponent <= _LONGEST_UNROLLED_POWER


def _unrolled_power(t: Trace, base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else class_of(base)(1)
    half = _unrolled_power(t, base, exponent // 2)
    square = operate(t, "mul", half, half)
    return operate(t, "mul", square, base) if exponent % 2 else square


def _on_objects(t: Trace, entry: Operator, operands: Sequence[Value]) -> Value:
    attempts = [(entry.name, operands)]
    if len(operands) == 2:
        left, right = operands
        reflected = entry.reflection or f"r{entry.name}"
        if isinstance(right, tuple) and issubclass(class_of(left), np.generic) and special_method(t, right, reflected):
            if getattr(right, "__array_ufunc__", True) is not None:
                raise CompileError(f"NumPy would make an array of {describe(right)} here. Put it on the left.")
        overrides = getattr(type(right), f"__{reflected}__", None) is not getattr(type(left), f"__{reflected}__", None)
        attempts.insert(0 if overrides and isinstance(right, type(left)) else 1, (reflected, [right, left]))
    for name, (receiver, *rest) in attempts:
        method = special_method(t, receiver, name)
        if method and (result := t.call(method, receiver, *rest)) is not NotImplemented:
            return result
    if entry.name == "ne" and any(special_method(t, x, "eq") and not isinstance(x, tuple) for x in operands):
        return negation(t, operate(t, "eq", *operands))
    if not any(isinstance(operand, Symbolic) for operand in operands):
        if entry.name in ("add", "mul", "or") and any(isinstance(x, tuple | list | dict) for x in operands):
            joined = run_python(t, entry.function, *operands)  # joining and repeating containers looks at no item
            return joined if isinstance(joined, tuple) else t.fresh(joined)
        if entry.reflection and (fields := _compared_fields(entry, *operands)):
            return t.call(COMPARISONS[entry.name], *fields)
        if is_known(operands):
            return evaluate_known(t, entry.function, *operands)
    if entry.name in ("eq", "ne") and any(operand is None or isinstance(operand, str) for operand in operands):
        if not any(isinstance(operand, Array) for operand in operands):
            return entry.name == "ne"
    hint = " To show numbers, use an f-string." if isinstance(operands[0], str) else ""
    raise CompileError(f"`{entry.name}` is not supported for {' and '.join(map(describe, operands))}.{hint}")


def _compared_fields(entry: Operator, x: Value, y: Value) -> tuple[Value, Value] | None:
    """Two sequences, or dataclasses with generated comparisons, as the tuples by which they compare."""
    if (isinstance(x, tuple) and isinstance(y, tuple)) or (type(x) is list and type(y) is list):
        return tuple(x[:]), tuple(y[:])
    generated = "__eq__" if entry.name == "ne" else f"__{entry.name}__"
    if type(x) is type(y) and dataclasses.is_dataclass(x) and generated in vars(type(x)):
        names = [field.name for field in dataclasses.fields(x) if field.compare]
        return tuple(getattr(x, name) for name in names), tuple(getattr(y, name) for name in names)
    return None
