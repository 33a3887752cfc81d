"""NumPy's ufuncs on scalars. NumPy itself picks the types; a table here picks the operation."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_type, cast, convert, widened_half
from kdsl.frontend.values import BOOL, COMPLEX, INT, Scalar, Value, numpy_type, promoted, python_class, required_type
from kdsl.interface.dtypes import is_half, kind_of
from kdsl.interface.signature import ScalarSpec
from kdsl.language.errors import CompileError
from kdsl.library import complex_functions, complex_numbers, scalars

_Implementation = str | Callable[..., Value]
_MATH = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign erf erfc"
_INVERSES = "sin cos tan tan2 sinh cosh tanh"

_TABLE: dict[str, dict[str, _Implementation]] = {
    # For each ufunc, by the kinds of dtype: an opcode, or a function in the kernel language.
    "add": {"b": "ori", "iu": "addi", "f": "addf"},
    "subtract": {"iu": "subi", "f": "subf"},
    "multiply": {"b": "andi", "iu": "muli", "f": "mulf"},
    "divide": {"f": "divf"},
    "floor_divide": {"i": "floordivsi", "u": "divui", "f": scalars.float_floor_divide},
    "remainder": {"i": "floormod", "u": "remui", "f": scalars.float_remainder},
    "fmod": {"i": "remsi", "u": "remui", "f": "fmod"},
    "power": {"iu": scalars.integer_power, "f": "powf"},
    "float_power": {"f": "powf"},
    "negative": {"iu": scalars.negate, "f": "negf"},
    "absolute": {"bu": scalars.same, "i": "absi", "f": "absf"},
    "fabs": {"f": "absf"},
    "maximum": {"b": "ori", "i": "maxsi", "u": "maxui", "f": "maximumf"},
    "minimum": {"b": "andi", "i": "minsi", "u": "minui", "f": "minimumf"},
    "fmax": {"b": "ori", "i": "maxsi", "u": "maxui", "f": "maxnumf"},
    "fmin": {"b": "andi", "i": "minsi", "u": "minui", "f": "minnumf"},
    "bitwise_and": {"biu": "andi"},
    "bitwise_or": {"biu": "ori"},
    "bitwise_xor": {"biu": "xori"},
    "left_shift": {"iu": "shli"},
    "right_shift": {"i": "shrsi", "u": "shrui"},
    "rint": {"f": "roundeven"},
    **{name: {"biu": scalars.same, "f": name} for name in ("floor", "ceil", "trunc")},
    **{name: {"f": name} for name in _MATH.split()},
    **{f"arc{name}": {"f": f"a{name}"} for name in _INVERSES.split()},
    **{name: {"biuf": function} for name, function in scalars.UFUNCS.items()},
    **{name: {"biufc": function} for name, function in scalars.LOGICAL_UFUNCS.items()},
}
for _name, _function in (complex_numbers.UFUNCS | complex_functions.UFUNCS).items():
    _TABLE[_name] = _TABLE.get(_name, {}) | {"c": _function}
COMPARISON_UFUNCS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt"}
COMPARISON_UFUNCS |= {"greater_equal": "ge"}
_NEVER_WIDENED = frozenset({"nextafter", "spacing"})


def is_pure_ufunc(function: Any) -> bool:
    """Whether this is NumPy's or SciPy's own. Any other may run Python, or bear the name of one of theirs."""
    homes = (np, sys.modules.get("scipy.special"))
    return isinstance(function, np.ufunc) and any(getattr(home, function.__name__, None) is function for home in homes)


def opcodes_of_ufuncs() -> dict[str, str]:
    """For each opcode, the first ufunc that is that one op. `ori` is `bitwise_or`, although bools add by it."""
    rows = [(found, name) for name, row in _TABLE.items() for kinds, found in row.items() if kinds != "b"]
    return {found: name for found, name in reversed(rows) if isinstance(found, str)}


def apply_ufunc(t: Trace, ufunc: np.ufunc, args: Sequence[Value]) -> Value:
    name = ufunc.__name__
    if name not in _TABLE and name not in COMPARISON_UFUNCS:
        raise CompileError(f"The ufunc `{name}` is not supported yet.")
    if len(args) != ufunc.nin:
        raise CompileError(f"`{name}` takes {ufunc.nin} argument(s) in a kernel, not {len(args)}.")
    types = [required_type(arg) for arg in args]
    if name in COMPARISON_UFUNCS:
        return Scalar(compare(t, COMPARISON_UFUNCS[name], *args), numpy_type(BOOL.dtype))
    dtypes = _loop_for(ufunc, loop_kinds(types))
    operands = [as_type(t, arg, numpy_type(dtype)) for arg, dtype in zip(args, dtypes, strict=False)]
    return apply_typed(t, name, operands)


def loop_kinds(types: Sequence[ScalarSpec]) -> tuple[Any, ...]:
    """As `resolve_dtypes` takes them. Python ints and floats are weak, unless nothing else is there."""
    weak = not all(type.python for type in types)
    return tuple(python_class(type) if weak and type.python and type != BOOL else type.dtype for type in types)


def apply_typed(t: Trace, name: str, operands: Sequence[Scalar]) -> Value:
    """The ufunc called `name`, on operands that already have the types of one of its loops."""
    type = operands[0].type
    implementation = next((found for kinds, found in _TABLE[name].items() if kind_of(type.dtype) in kinds), None)
    if implementation is None:
        raise CompileError(f"`{name}` is not defined for {type.dtype}.")
    if isinstance(implementation, str):
        return Scalar(t.op(implementation, type, *(operand.value for operand in operands)), type)
    if type == COMPLEX:
        implementation = complex_numbers.PYTHONS_OWN.get(name, implementation)
    # The library works on NumPy's scalars, and in float32 at the least.
    operands = [replace(x, type=numpy_type(x.type.dtype)) for x in operands]
    result = t.call(implementation, *(x if name in _NEVER_WIDENED else widened_half(t, x) for x in operands))

    def restored(value: Value) -> Scalar:
        dtype = required_type(value).dtype
        return as_type(
            t, value, ScalarSpec(type.dtype if dtype.kind == "f" and is_half(type.dtype) else dtype, type.python)
        )

    return tuple(map(restored, result)) if isinstance(result, tuple) else restored(result)


@functools.cache
def _loop_for(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[np.dtype[Any], ...]:
    try:
        return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError as error:
        raise CompileError(str(error)) from None


def compare(t: Trace, relation: str, x: Value, y: Value) -> SSAValue:
    """`relation` is one of eq, ne, lt, le, gt and ge. Integers of any two types compare exactly."""
    b, types = t.b, (required_type(x), required_type(y))
    kinds, dtype = {kind_of(type.dtype) for type in types}, promoted(*types).dtype
    if "c" in kinds:
        if relation not in ("eq", "ne"):
            raise CompileError("Complex numbers have no order. Compare their `abs` or their parts.")
        pairs = zip(*(as_type(t, value, numpy_type(dtype)).parts for value in (x, y)), strict=True)
        equal = b.all([b.op("f.oeq", *pair) for pair in pairs])
        return equal if relation == "eq" else b.not_(equal)
    if "f" in kinds:
        floats = convert(t, x, dtype), convert(t, y, dtype)
        result = b.op("f.une" if relation == "ne" else f"f.o{relation}", *floats)
        if all(type.python for type in types) and INT in types and not (_is_small(x) or _is_small(y)):
            # Python compares an int with a float exactly, so a tie after rounding is settled as integers.
            less = ("lt", "le", "ne") if types[0] == INT else ("gt", "ge", "ne")
            whole = [convert(t, v, INT.dtype) if type == INT else cast(b, rounded, dtype, INT.dtype)
                     for v, type, rounded in zip((x, y), types, floats, strict=True)]  # fmt: skip
            beyond = b.op("f.oge", floats[0], 2.0**63)
            tied = b.select(beyond, b.constant(relation in less, i1), b.op(_predicate(relation, "s"), *whole))
            return b.select(b.op("f.oeq", *floats), tied, result)
        return result
    ranges = [_range_of(x), _range_of(y)]
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    given = [value.type.dtype for value in (x, y) if isinstance(value, Scalar) and value.type.dtype.kind != "b"]
    for dtype in (*given, *map(np.dtype, ("i1", "i2", "i4", "i8", "u8"))):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            common = INT if all(type.python for type in types) and dtype == INT.dtype else numpy_type(dtype)
            predicate = _predicate(relation, "s" if dtype.kind == "i" else "u")
            return t.op(predicate, common, *(convert(t, v, dtype) for v in (x, y)))
    return _compare_across_signs(t, relation, x, y)


def _compare_across_signs(t: Trace, relation: str, x: Value, y: Value) -> SSAValue:
    """No 64-bit type holds both. Where one lies outside the other's range, that alone settles it."""
    b, (x_range, y_range) = t.b, (_range_of(x), _range_of(y))
    x_is_less = x_range < y_range if isinstance(x, Scalar) and isinstance(y, Scalar) else sum(x_range) < sum(y_range)
    apart = b.constant(relation in (("lt", "le", "ne") if x_is_less else ("gt", "ge", "ne")), i1)
    if not (isinstance(x, Scalar) and isinstance(y, Scalar)):
        return apart
    wide = [cast(b, value.value, value.type.dtype, INT.dtype) for value in (x, y)]
    return b.select(b.op("slt", wide[0 if x_is_less else 1], 0), apart, b.op(_predicate(relation, "u"), *wide))


def _predicate(relation: str, sign: str) -> str:
    return relation if relation in ("eq", "ne") else sign + relation


def _is_small(value: Value) -> bool:
    return not isinstance(value, Scalar) and not abs(value) >= 2**53


def _range_of(value: Value) -> tuple[int, int]:
    if not isinstance(value, Scalar):
        return int(value), int(value)
    dtype = value.type.dtype
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
