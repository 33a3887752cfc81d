"""Functions that work element by element, but are more than a function of numbers."""

import numpy as np

from kdsl.language.arrays import elementwise
from kdsl.library import numpy_functions
from kdsl.library.arrays.basics import into, is_exact
from kdsl.library.arrays.registry import Known, Value, implements


@implements(method="clip")
def _clip_method(a: Value, min: Value = None, max: Value = None, out: Value = None) -> Value:
    return np.clip(a, min, max, out=out)


@implements(method="round")
def _round_method(a: Value, decimals: Known = 0, out: Value = None) -> Value:
    return np.round(a, decimals, out=out)


@implements(np.nan_to_num)
def nan_to_num(x: Value, copy: Known = True, nan: Value = 0.0, posinf: Value = None, neginf: Value = None) -> Value:
    result = elementwise(numpy_functions.nan_to_num, x, True, nan, posinf, neginf)
    return result if copy or not isinstance(x, np.ndarray) else x if is_exact(x.dtype) else into(x, result)


@implements(np.allclose)
def allclose(a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False) -> Value:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Value, a2: Value, equal_nan: Value = False) -> Value:
    x, y = np.asarray(a1), np.asarray(a2)
    return x.shape == y.shape and bool(np.all((x == y) | ((x != x) & (y != y) & bool(equal_nan))))


@implements(ufunc_method="outer")
def outer(ufunc: Value, a: Value, b: Value, /, **options: Value) -> Value:
    b = np.asarray(b)
    return ufunc(np.asarray(a)[(..., *[None] * b.ndim)], b, **options)


@implements(np.polyval)
def polyval(p: Value, x: Value) -> Value:
    x = np.asarray(x)
    if np.ndim(p) != 1:
        raise ValueError("polyval in a kernel takes a vector of coefficients")
    p = np.asarray(p)

    def horner(number: Value) -> Value:
        total = np.result_type(p, x).type(0)
        for coefficient in p:
            total = total * number + coefficient
        return total

    return elementwise(horner, x)
