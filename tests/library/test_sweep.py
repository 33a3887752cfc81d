"""Every ufunc, operator, builtin and function of `math` and `cmath` against CPython, on edge values of each type."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest
from sweeping import COMPLEXES, FLOATS, INTEGERS, Case, disagreements

import kdsl

ELEMENTARY = set(
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh arcsin arccos "
    "arctan arcsinh arccosh arctanh cbrt erf erfc gamma lgamma sinc angle phase polar rect atan2 arctan2 hypot "
    "float_power logaddexp logaddexp2 expit logit gammaln".split()
)
ROUNDED = set("pow power sqrt radians degrees deg2rad rad2deg".split())
ROUNDED_IF_COMPLEX = set("abs absolute sign mul multiply square truediv divide reciprocal".split())
NOT_ON_SCALARS = {"isnat", "matmul", "matvec", "vecdot", "vecmat"}
NEED_AN_ORDER = set("lt le gt ge less less_equal greater greater_equal maximum minimum fmax fmin min max clip".split())
OPTIMISED = {(np.float32,), (np.complex128, np.complex128), (float, float)}  # the rest compile twice as fast without
UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and f.__name__ not in NOT_ON_SCALARS}


def named(module, names):
    return [Case(f"{module.__name__}.{name}", getattr(module, name)) for name in names.split() if hasattr(module, name)]


def ufuncs(arity):
    return named(np, " ".join(name for name, ufunc in UFUNCS.items() if ufunc.nin == arity))


def spelled(**functions):
    return [Case(name, function) for name, function in functions.items()]


_IN_BOTH = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf isfinite"
NUMPY = {
    1: [
        *ufuncs(1),
        *named(np, "real imag angle round sinc nan_to_num isposinf isneginf isreal iscomplex"),
        *spelled(cents=lambda x: np.round(x, 2), tens=lambda x: np.round(x, -1)),
    ],
    2: [*ufuncs(2), *named(np, "isclose"), *spelled(where=lambda x, y: np.where(x != y, x, y))],
    3: named(np, "clip"),
}
OPERATORS = {
    1: [
        *named(operator, "neg pos invert inv abs not_ truth"),
        *spelled(bool=bool, round=round, round_2=lambda x: round(x, 2), round_tens=lambda x: round(x, -1)),
    ],
    2: [
        *named(operator, "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor eq ne lt le gt ge"),
        *spelled(divmod=divmod, min=min, max=max),
    ],
    3: spelled(pow=pow),
}
MODULES = {
    1: [
        *named(math, f"{_IN_BOTH} cbrt exp2 expm1 log2 log1p erf erfc gamma lgamma fabs degrees radians"),
        *named(math, "floor ceil trunc frexp modf ulp isqrt factorial perm gcd lcm hypot isnormal issubnormal signbit"),
        *spelled(int=int, float=float, complex=complex, index=operator.index),
    ],
    2: named(math, "atan2 pow hypot log copysign fmod remainder nextafter ldexp isclose gcd lcm comb perm fmax fmin"),
    3: [*named(math, "gcd lcm hypot fma"), *spelled(fsum=lambda *terms: math.fsum(terms))],
}
COMPLEX_MODULE = {1: named(cmath, f"{_IN_BOTH} phase polar"), 2: named(cmath, "isclose log"), 3: []}


def _is_ordinary(*numbers):
    return all(n == 0 or 1e-30 < abs(n) < 1e30 for number in numbers for n in (float(number.real), float(number.imag)))


def reliable(name, kinds):
    """A test for the arguments on which Python can serve as the reference, or None if it can on all."""
    letters = {np.dtype(kind).kind for kind in kinds}
    if set(kinds) <= {int, bool} and len(kinds) < 3:  # a huge int would be built, or a float
        if name in ("operator.pow", "operator.lshift", "math.factorial", "math.perm", "math.comb"):
            return lambda *n: n[-1] < 100 and (n[-1] >= 0 or name != "operator.pow")
    if "c" in letters:
        if name in ("cmath.tan", "cmath.tanh", "cmath.acosh"):  # older than C's corrections to Annex G
            return lambda z: not cmath.isnan(z)
        if name in ("numpy.log1p", "numpy.sinc", "numpy.square", "cmath.phase"):  # it overflows or underflows early
            return _is_ordinary
        if name == "numpy.exp2":  # its error grows with the exponent
            return lambda z: not 5 < abs(z.real) < 2000
        if name in ("numpy.power", "numpy.float_power", "operator.pow"):  # and so does that of any power
            return lambda z, w: _is_ordinary(z, w) and abs(w) < 10
    return {
        "numpy.power": lambda x, y: y != 0.5 or not np.signbit(x),  # for a scalar exponent it takes the square root
        "numpy.reciprocal": lambda x: x != 0 or letters != {"i"},  # undefined in C
        **dict.fromkeys(("tens", "round_tens"), lambda x: type(x) is not np.uint64 or x < 2**63),  # so is this
        "math.lcm": lambda *n: len(n) < 3 or max(map(abs, n)) < 100,  # a wrapped multiple has other divisors
        **dict.fromkeys(("math.log", "cmath.log"), lambda x, base=2: base != 0),  # an error in the divisor alone
        **dict.fromkeys(("scipy.special.expit", "scipy.special.gammaln"), lambda x: not 0 < abs(x) < 1e-30 and x > -50),
    }.get(name)


def adjusted(case, kinds):
    name = case.name.rpartition(".")[2]
    is_complex = any(np.dtype(kind).kind == "c" for kind in kinds)
    if name in ELEMENTARY | ROUNDED or (is_complex and name in ROUNDED_IF_COMPLEX):
        case = case._replace(ulps=16 if is_complex and "pow" in name else 4)
    if name in ("lgamma", "gammaln", "logaddexp", "logaddexp2") or (is_complex and name in ("log1p", "expm1")):
        case = case._replace(floor=1, zero_signs=False)
    if name in ("fmax", "fmin", "maximum", "minimum", "clip"):  # which zero NumPy picks depends on the processor
        case = case._replace(zero_signs=False)
    return case._replace(only=reliable(case.name, kinds) or case.only)


def sweep(tables, kinds, target="cpu", leave_out=frozenset()):
    if any(np.dtype(kind).kind == "c" for kind in kinds):
        leave_out = leave_out | NEED_AN_ORDER
    if len(set(kinds)) > 1:  # where the two meet, they are promoted
        leave_out = leave_out | {"min", "max"}
    cases = [case for table in tables for case in table[len(kinds)] if case.name.rpartition(".")[2] not in leave_out]
    found = disagreements([adjusted(case, kinds) for case in cases], kinds, target, optimise=kinds in OPTIMISED)
    assert not found, "\n".join(found)


def each(*signatures):
    return pytest.mark.parametrize("kinds", signatures, ids=lambda kinds: "-".join(kind.__name__ for kind in kinds))


@each(*((kind,) * arity for kind in (np.bool_, *INTEGERS) for arity in (1, 2)), (np.int8, int, int))
def test_numpy_integers(kinds):
    """The elementary functions only convert an integer, which one type is enough to show."""
    sweep([NUMPY, OPERATORS], kinds, leave_out=set() if kinds[0] is np.int16 else ELEMENTARY)


@each(*((kind,) * arity for kind in (*FLOATS, *COMPLEXES) for arity in (1, 2)), (np.float32, float, float))
def test_numpy_floats(kinds):
    sweep([NUMPY, OPERATORS], kinds)


@each(*((kind,) * arity for kind in (bool, int, float) for arity in (1, 2, 3)), (float, int))
def test_python_numbers(kinds):
    sweep([OPERATORS, MODULES], kinds, leave_out=set() if kinds[-1] is float else ELEMENTARY)


@each((complex,), (complex, complex), (complex, float), (float, complex))
def test_python_complex_numbers(kinds):
    sweep([OPERATORS, COMPLEX_MODULE], kinds)


@each((np.float32, int), (np.float64, np.int32), (np.uint64, np.int64), (np.uint8, int), (np.complex64, float))
def test_mixed_types(kinds):
    sweep([NUMPY, OPERATORS], kinds, leave_out=ELEMENTARY)


@each((np.uint64, np.uint64), (np.complex64, np.complex64), (float, float))
def test_on_the_simulator(kinds):
    sweep([OPERATORS, MODULES if kinds[0] is float else NUMPY], kinds, "sim")


@each((np.float32,), (float,))
def test_scipy(kinds):
    special = pytest.importorskip("scipy.special")
    sweep([{1: named(special, "erf erfc expit logit gamma gammaln")}], kinds)


@pytest.mark.parametrize("name", ["nextafter", "spacing", "frexp", "modf"])
def test_parts_of_a_bfloat16(name):
    bfloat16, ufunc = pytest.importorskip("ml_dtypes").bfloat16, UFUNCS[name]
    kernel = kdsl.kernel(lambda arguments: ufunc(*arguments))
    values = map(bfloat16, (0.0, -0.0, 1, -2.5, 1e-40, -3e38, math.inf, math.nan))
    with np.errstate(all="ignore"):
        for arguments in itertools.product(values, repeat=ufunc.nin):
            assert repr(kernel(arguments)) == repr(ufunc(*arguments))
