"""One form for each operation, however it is spelt: `a + b` is `np.add(a, b)`, and `x.sum()` is `np.sum(x)`."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdsl.frontend.context import Trace
from kdsl.frontend.intrinsics import STRUCTURAL
from kdsl.frontend.objects import get_attribute, get_item
from kdsl.frontend.operators import OPERATORS, operate, operate_in_place
from kdsl.frontend.outside import is_fixed
from kdsl.frontend.ufuncs import is_pure_ufunc
from kdsl.frontend.values import Array, Bound, Scalar, Symbolic, Value, number_type
from kdsl.language.marks import is_primitive
from kdsl.language.sources import signature_of
from kdsl.library.replacements import ARRAY_FUNCTIONS, ARRAY_METHODS, ARRAY_PROPERTIES, ELEMENTWISE, PUBLIC_NAMES

_IN_MATH = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign erf erfc"
_UFUNC_NAMES: dict[Any, str] = {
    **{getattr(math, name): name for name in _IN_MATH.split()},
    **{getattr(math, f"a{name}"): f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{entry.function: entry.ufunc.__name__ for entry in OPERATORS.values()},
    **dict.fromkeys((abs, math.fabs, np.fabs), "absolute"),
    **dict.fromkeys((pow, math.pow), "power"),
}
_COMMUTATIVE = "add multiply maximum minimum fmax fmin equal not_equal hypot logaddexp logaddexp2 gcd lcm"
_MIRRORED = {name: name for name in _COMMUTATIVE.split()}
_MIRRORED |= {f"{kind}_{name}": f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or", "xor")}
_MIRRORED |= {"less": "greater", "greater": "less", "less_equal": "greater_equal", "greater_equal": "less_equal"}
_PRODUCTS = ARRAY_FUNCTIONS[np.matmul], ARRAY_FUNCTIONS[np.dot]


class Term(Symbolic):
    """In an example: a parameter, or an operation on some."""


@dataclass(frozen=True, eq=False)
class Call(Term):
    function: Any  # a ufunc's name, the library's function for one of NumPy's, a primitive, or a builtin
    operands: tuple[Value, ...]
    takes_arrays: bool = True  # False for the spellings of `math`
    into: tuple[np.ufunc, Array] | None = None  # for `x += y` and `out=`
    is_in_floats: bool = False  # for the spellings that, unlike their ufunc, convert integers

    @property
    def name(self) -> str:
        function = self.function
        return function if isinstance(function, str) else PUBLIC_NAMES.get(function) or function.__name__

    @property
    def is_elementwise(self) -> bool:
        function = self.function
        is_cast = isinstance(function, type) and issubclass(function, np.generic)
        return isinstance(function, str) or is_cast or function in ELEMENTWISE or function is ARRAY_METHODS["astype"]

    def spellings(self) -> Iterator["Call"]:
        """Itself, and the other calls that mean the same."""
        yield self
        if self.function in _MIRRORED and len(self.operands) == 2:
            yield replace(self, function=_MIRRORED[self.function], operands=self.operands[::-1])
        factors, options = self.operands[:2], self.operands[2:]
        if self.function in _PRODUCTS and all(option is None for option in options):
            if all(isinstance(factor, Array) and factor.ndim in (1, 2) for factor in factors):
                yield _with_defaults(_PRODUCTS[self.function is _PRODUCTS[0]], factors, {}) or self


def _is_numeric(value: Value) -> bool:
    return isinstance(value, Scalar | Array | Term) or number_type(value) is not None


class Speller:
    """Reads what the frontend is about to do, as `Trace.written` hands it over."""

    def __init__(self) -> None:
        self._methods: dict[Bound, tuple[str, Value]] = {}

    def note_method(self, perform: Callable[..., Value], args: Sequence[Value], result: Value) -> None:
        if perform is get_attribute and isinstance(result, Bound) and _is_numeric(args[0]):
            self._methods[result] = args[1], args[0]

    def call_of(self, perform: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Call | None:
        """None for what rules look through or ignore: helpers, and operations on Python's objects."""
        if perform is operate or perform is operate_in_place:
            name, *operands = args
            if not all(map(_is_numeric, operands)):
                return None
            in_place = perform is operate_in_place and isinstance(operands[0], Array)
            return self._of_function(OPERATORS[name].ufunc, operands, {"out": operands[0]} if in_place else {})
        if perform is get_attribute:
            owner, name = args
            if not _is_numeric(owner) or name in ARRAY_METHODS:
                return None
            if name in ARRAY_PROPERTIES and not hasattr(float, name):
                return _with_defaults(ARRAY_PROPERTIES[name], [owner], {})
            return Call(getattr, (owner, name))
        if perform is get_item:
            return Call(operator.getitem, tuple(args))
        assert perform is Trace.call
        return self._of_function(args[0], args[1:], kwargs)

    def _of_function(self, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Call | None:
        if isinstance(function, Bound) and function in self._methods:
            name, receiver = self._methods[function]
            return _with_defaults(ARRAY_METHODS[name], [receiver, *args], kwargs) if name in ARRAY_METHODS else None
        if is_primitive(function):
            return _with_defaults(function, args, kwargs)
        home = getattr(function, "__module__", None) or type(function).__module__
        if not (is_fixed(home.lstrip("_")) and callable(function)) or hasattr(function, "py_func"):
            return None
        if is_pure_ufunc(function) and function.nout == 1:
            outs = [*args[function.nin :], *kwargs.values()]
            if len(outs) == 1 and isinstance(outs[0], Array) and kwargs.keys() <= {"out"}:
                call = self._of_function(function, args[: function.nin], {})
                return call and replace(call, into=(function, outs[0]))
        if function in ARRAY_FUNCTIONS:
            return _with_defaults(ARRAY_FUNCTIONS[function], args, kwargs)
        operands = (*args, *sorted(kwargs.items(), key=operator.itemgetter(0)))
        if function in _UFUNC_NAMES or is_pure_ufunc(function):
            name = _UFUNC_NAMES.get(function) or function.__name__
            if not all(map(_is_numeric, args)):
                return None
            if name == "matmul":
                return self._of_function(np.matmul, args, {})
            return Call(name, operands, home != "math", is_in_floats=function in (math.pow, math.fabs, np.fabs))
        if function in STRUCTURAL and not (function in (len, bool) and all(map(_is_numeric, args))):
            return None
        return Call(function, operands, takes_arrays=home.startswith("numpy"))


def _with_defaults(function: Callable[..., Any], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Call | None:
    try:
        bound = signature_of(function).bind(*args, **kwargs)
    except TypeError:  # which the frontend reports
        return None
    bound.apply_defaults()
    return Call(function, tuple(bound.arguments.values()))
