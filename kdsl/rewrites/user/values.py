"""Traced values: what a rewrite's function and a rule's guard are given, as they run in plain Python."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from kdsl.dialects.opcodes import constant_of
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_type
from kdsl.frontend.elements import in_ir
from kdsl.frontend.objects import get_attribute
from kdsl.frontend.operators import OPERATORS, operate_in_place
from kdsl.frontend.values import Array, Bound, Scalar, Value, describe, number_type, promoted, required_type
from kdsl.interface.rewrites import Rule
from kdsl.interface.signature import ScalarSpec
from kdsl.language.errors import CompileError
from kdsl.language.marks import constant


class NeedsTracing(BaseException):
    """Python has asked a run-time value for its truth or its number. NumPy would swallow an `Exception`."""


class TracedValue:
    """A number or an array of the kernel. Operators and NumPy's functions on it add ops, as they do in a kernel."""

    def __init__(self, t: Trace, held: Value, ssa: SSAValue | None = None, type: ScalarSpec | None = None) -> None:
        self._t, self._held, self._ssa, self._type = t, held, ssa, type

    @property
    def value(self) -> SSAValue:
        """For the constructors of ops."""
        if self._ssa is None:
            self._ssa = in_one_value(self._t, self._held)
        return self._ssa

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._held.dtype if isinstance(self._held, Array) else (self._type or required_type(self._held)).dtype

    @property
    def ndim(self) -> int:
        return self._held.ndim if isinstance(self._held, Array) else 0

    def __repr__(self) -> str:
        return f"<traced: {describe(self._held) if constant(self) is None else self._held}>"

    def _call(self, function: Value, /, *args: Value, **kwargs: Value) -> Any:
        result = self._t.call(function, *unwrapped(args), **{key: unwrapped(value) for key, value in kwargs.items()})
        return wrapped(self._t, result)

    def _known(self, convert: Callable[[Any], Any]) -> Any:
        if isinstance(self._held, Scalar | Array):
            raise NeedsTracing
        return convert(self._held)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("type", "owner", "uses"):
            raise AttributeError(f"a traced value has no `{name}`, but its `.value` has")
        found = get_attribute(self._t, self._held, name)
        return functools.partial(self._call, found) if isinstance(found, Bound) else wrapped(self._t, found)

    def __getitem__(self, key: Value) -> Any:
        return self._call(operator.getitem, self, key)

    def __setitem__(self, key: Value, value: Value) -> None:
        self._call(operator.setitem, self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Value, **kwargs: Value) -> Any:
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Value, _: object, args: Sequence[Value], kwargs: dict[str, Value]) -> Any:
        return self._call(function, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self._known(np.asarray)

    def __iter__(self) -> Iterator[NoReturn]:
        raise NeedsTracing

    __hash__ = object.__hash__


def _operator(function: Callable[..., Any], order: int) -> Callable[..., Any]:
    return lambda self, *others: self._call(function, *(self, *others)[::order])


def _update(name: str) -> Callable[..., Any]:
    return lambda self, other: wrapped(self._t, operate_in_place(self._t, name, self._held, unwrapped(other)))


def _conversion(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: self._known(convert)


for _entry in OPERATORS.values():
    setattr(TracedValue, f"__{_entry.name}__", _operator(_entry.function, 1))
    if _entry.ufunc.nin == 2 and not _entry.reflection:
        setattr(TracedValue, f"__r{_entry.name}__", _operator(_entry.function, -1))
    if hasattr(operator, f"__i{_entry.name}__"):
        setattr(TracedValue, f"__i{_entry.name}__", _update(_entry.name))
for _convert in (bool, int, float, complex, len, round, operator.index):
    setattr(TracedValue, f"__{_convert.__name__}__", _conversion(_convert))


def in_one_value(t: Trace, value: Value) -> SSAValue:
    if isinstance(value, Array):
        return in_ir(t, value)
    if (type := required_type(value)).dtype.kind == "c":
        raise CompileError("a complex number is two values in the IR. Take its `.real` and its `.imag`.")
    return as_type(t, value, type).value


def wrapped(t: Trace, value: Value) -> Any:
    if type(value) is tuple:
        return tuple(wrapped(t, item) for item in value)
    return TracedValue(t, value) if isinstance(value, Scalar | Array) else value


def unwrapped(value: Any) -> Value:
    if type(value) in (tuple, list):
        return type(value)(map(unwrapped, value))
    if isinstance(value, slice):
        return slice(*unwrapped((value.start, value.stop, value.step)))
    return value._held if isinstance(value, TracedValue) else value


@constant.register
def _(value: TracedValue, /) -> Any:
    return constant(value._held)


@constant.register(SSAValue)
def _(value: SSAValue, /) -> Any:
    number = constant_of(value)
    return bool(number) if number is not None and value.type == i1 else number


def guard_holds(t: Trace, rule: Rule, values: Sequence[Value]) -> bool:
    if rule.when is None:
        return True
    strong = [ScalarSpec(each.dtype, python=False) if isinstance(each, Array) else number_type(each) for each in values]
    first = next((type for type in strong if type and not type.python), None)

    def traced(value: Value) -> Any:
        type = number_type(value)
        if type and type.python and first:  # a Python number has the dtype of what it meets
            return TracedValue(t, value, type=promoted(type, first))
        return TracedValue(t, value) if type or isinstance(value, Array) else wrapped(t, value)

    try:
        return bool(rule.when(*map(traced, values)))
    except NeedsTracing:
        advice = "It can ask for `x.dtype`, `x.ndim` and `kdsl.constant(x)`."
        raise CompileError(f"its guard depends on a value that only the run knows. {advice}") from None
