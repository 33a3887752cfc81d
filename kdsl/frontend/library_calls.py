"""Calls of the library's array functions, whose annotations say which arguments must be known."""

import functools
import inspect
from collections.abc import Callable

from numpy.exceptions import AxisError

from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import as_index
from kdsl.frontend.merging import choose
from kdsl.frontend.values import BOOL, Array, Scalar, Value, is_known
from kdsl.library.arrays.registry import Axis, Function, Known

Variables = dict[str, Value]


@functools.cache
def _options(function: Function) -> dict[str, bool]:
    """The parameters that must be known, and whether each is an `Axis`."""
    parameters = inspect.signature(function).parameters
    return {name: each.annotation == Axis for name, each in parameters.items() if each.annotation in (Known, Axis)}


def with_known_options(t: Trace, name: str, function: Function, given: Variables, run: Callable[..., Value]) -> Value:
    """`run(given)`. For an axis that is chosen at run time, there is a branch for each that it can be."""
    option = next((option for option in _options(function) if not is_known(given[option])), None)
    if option is None:
        return run(given)
    value, array = given[option], next(iter(given.values()))
    if not (_options(function)[option] and isinstance(value, Scalar) and isinstance(array, Array) and array.ndim):
        raise NeedsConstant(
            f"`{option}` of `{name}` must be known at compile time. Annotate the kernel's parameter with `kdsl.Static`."
        )
    b, ndim, axis = t.b, array.ndim, as_index(t, value)
    in_range = b.all([b.op("sge", axis, -ndim), b.op("slt", axis, ndim)])
    t.check(in_range, AxisError, f"axis {{}} is out of bounds for array of dimension {ndim}", axis)

    def from_axis(k: int) -> Value:
        is_this = k == ndim - 1 or Scalar(b.any([b.op("eq", axis, k), b.op("eq", axis, k - ndim)]), BOOL)
        known = given | {option: k}
        return choose(t, is_this, lambda: with_known_options(t, name, function, known, run), lambda: from_axis(k + 1))

    return from_axis(0)
