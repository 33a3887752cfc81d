"""What a name can hold during a trace, besides the Python objects that are known at compile time."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from kdsl.dialects.builder import Builder
from kdsl.dialects.types import array_type
from kdsl.interface.ctypes_objects import CType
from kdsl.interface.dtypes import dtype_named, is_supported, part_of
from kdsl.interface.signature import ScalarSpec, take_apart
from kdsl.language.errors import CompileError

type Value = Any

_PYTHON_NUMBERS: dict[type, ScalarSpec] = {
    kind: ScalarSpec(np.dtype(kind), python=True) for kind in (bool, int, float, complex)
}
BOOL, INT, FLOAT, COMPLEX = _PYTHON_NUMBERS.values()
_PYTHON_CLASSES = {spec: kind for kind, spec in _PYTHON_NUMBERS.items()}


class Symbolic:
    """A value that Python's own operations must never be given."""


@dataclass(frozen=True, eq=False)
class Scalar(Symbolic):
    value: SSAValue
    type: ScalarSpec
    imag: SSAValue | None = None  # of a complex number, whose real part is `value`

    @staticmethod
    def of(parts: Sequence[SSAValue], type: ScalarSpec) -> "Scalar":
        return Scalar(parts[0], type, *parts[1:])

    @property
    def parts(self) -> list[SSAValue]:
        return [self.value] if self.imag is None else [self.value, self.imag]


type Indices = Sequence[SSAValue]


class View(NamedTuple):
    shape: Indices
    place: Callable[[Indices], Indices]  # builds the base's indices from the view's
    part: int | None = None  # of a complex base: 0 for the real parts, and 1 for the imaginary


@dataclass(frozen=True, eq=False)
class Array(Symbolic):
    """An array of the IR, or a view of it. Accesses go to `base`, where analyses can compare them."""

    base: SSAValue
    origin: SSAValue  # of `base`, as `ArrayResult` defines it
    view: View | None = None
    writable: bool | SSAValue = True  # an argument's own flag is checked later

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = array_type(self.base).dtype
        return dtype if self.view is None or self.view.part is None else part_of(dtype)

    @property
    def ndim(self) -> int:
        return array_type(self.base).rank if self.view is None else len(self.view.shape)

    def extents(self, b: Builder) -> Indices:
        return b.shape(self.base) if self.view is None else self.view.shape


@dataclass(frozen=True, eq=False)
class Flat(Symbolic):
    """`array.flat`"""

    array: Array


@dataclass(frozen=True, eq=False)
class Pointer(Symbolic):
    """One of ctypes' pointers, or `array.ctypes`, or what a function gives for a `c_void_p`."""

    address: SSAValue
    type: CType
    role: Literal["pointer", "interface", "int or None"] = "pointer"


@dataclass(frozen=True, eq=False)
class Bound(Symbolic):
    """A function with its first argument, as a method has."""

    function: Value
    receiver: Value


@dataclass(frozen=True, eq=False)
class Intrinsic(Symbolic):
    """A function of the compiler, which takes the trace before the call's own arguments."""

    function: Callable[..., Value]


@dataclass(frozen=True, eq=False)
class MaybeUnbound(Symbolic):
    value: Value
    is_bound: SSAValue


@dataclass(frozen=True)
class Unusable(Symbolic):
    """What is left where run-time paths disagree. It is an error only if it is read."""

    reason: str


def number_type(value: Value) -> ScalarSpec | None:
    if isinstance(value, Scalar):
        return value.type
    if isinstance(value, np.generic):
        return ScalarSpec(value.dtype, python=False) if is_supported(value.dtype) else None
    return next((spec for kind, spec in _PYTHON_NUMBERS.items() if isinstance(value, kind)), None)


def required_type(value: Value) -> ScalarSpec:
    if (type := number_type(value)) is None:
        hint = " Take one of its elements, or use NumPy's function for arrays."
        raise CompileError(f"Expected a number, not {describe(value)}.{hint if isinstance(value, Array) else ''}")
    return type


def numpy_type(dtype: np.dtype[Any]) -> ScalarSpec:
    if not is_supported(dtype):
        raise CompileError(f"This needs {dtype}, which kernels do not have.")
    return ScalarSpec(dtype, python=False)


def part_type(type: ScalarSpec) -> ScalarSpec:
    return ScalarSpec(part_of(type.dtype), type.python)


def part_count(dtype: np.dtype[Any]) -> int:
    return 2 if dtype.kind == "c" else 1


@functools.cache
def promoted(first: ScalarSpec, second: ScalarSpec) -> ScalarSpec:
    """NumPy's promotion. Two Python numbers stay one."""
    dtype = np.result_type(*(_PYTHON_CLASSES[type]() if type.python else type.dtype for type in (first, second)))
    return ScalarSpec(dtype, first.python and second.python)


def python_class(type: ScalarSpec) -> type:
    return _PYTHON_CLASSES[type]


def name_of(type: ScalarSpec) -> str:
    """As the IR records it: "int" is Python's, and "int64" NumPy's."""
    return _PYTHON_CLASSES[type].__name__ if type.python else type.dtype.name


def type_named(name: str) -> ScalarSpec:
    pythons = {"int": INT, "float": FLOAT, "complex": COMPLEX}
    return pythons.get(name) or numpy_type(dtype_named(name))


def class_of(value: Value) -> type:
    """What `type(value)` would be in Python."""
    if isinstance(value, Scalar):
        return _PYTHON_CLASSES[value.type] if value.type.python else value.type.dtype.type
    if isinstance(value, Symbolic) and not isinstance(value, Array):
        raise CompileError(f"The type of {describe(value)} is not available in a kernel.")
    return np.ndarray if isinstance(value, Array) else type(value)


def is_known(value: Value) -> bool:
    """Whether nothing in `value` depends on the run."""
    if isinstance(value, Symbolic):
        return False
    if isinstance(value, slice):
        return is_known((value.start, value.stop, value.step))
    if isinstance(value, list | tuple | dict):
        return all(map(is_known, value.values() if isinstance(value, dict) else value))
    return (parts := take_apart(value)) is None or is_known(parts[1])


def describe(value: Value) -> str:
    if isinstance(value, Array):
        return f"a {value.ndim}-d {value.dtype} array"
    if value is None:
        return "None"
    if isinstance(value, Scalar):
        return f"a run-time {class_of(value).__name__}"
    name = type(value).__name__.lower() if isinstance(value, Symbolic) else type(value).__name__
    size = f" of {len(value)}" if isinstance(value, tuple) else ""
    return f"{'an' if name[0] in 'aeio' else 'a'} {name}{size}"
