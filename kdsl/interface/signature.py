"""What a trace depends on in the arguments, and what it gives back: types and structure, never sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from types import MethodType
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

_T = TypeVar("_T")
STATIC = "kdsl.Static"
Static = Annotated[_T, STATIC]
"""Annotates a parameter whose value is fixed at compile time."""

COMPLEX_PARTS = ("real", "imag")
MAX_EXTENT = 1 << 48  # of one axis; the compiler's proofs about indices rely on it


@dataclass(frozen=True)
class ArraySpec:
    dtype: np.dtype[Any]
    ndim: int


@dataclass(frozen=True)
class ScalarSpec:
    dtype: np.dtype[Any]
    python: bool  # a Python bool, int or float, which takes the type of the NumPy value that it meets


@dataclass(frozen=True, eq=False)
class Constant:
    """A compile-time value. Two are equal only where no kernel could tell them apart: `1` is not `1.0`."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and _identity(self.value) == _identity(other.value)

    def __hash__(self) -> int:
        return hash(_identity(self.value))


def _identity(value: Any) -> object:
    if isinstance(value, tuple):
        return type(value), tuple(map(_identity, value))
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    if isinstance(value, int | str | bytes | np.dtype):
        return type(value), value
    if isinstance(value, range | slice):
        return type(value), _identity((value.start, value.stop, value.step))
    if isinstance(value, MethodType):  # a new object each time that it is looked up
        return id(value.__self__), id(value.__func__)
    return id(value)


@dataclass(frozen=True)
class Argument:
    """In a result: the array that was passed at this position of the packed call."""

    position: int


@dataclass(frozen=True)
class ArrayResult:
    """In a result: an array that is new, a view, or chosen at run time.

    The kernel's function returns two values for it: the array, and its origin. That is twice the position in the packed
    call of the argument in which it lies, or twice NEW_ARRAY; plus one if it is a view rather than that array itself.
    """

    dtype: np.dtype[Any]
    ndim: int
    read_only: bool = False
    same_as: int | None = None  # the number of an earlier `ArrayResult` that is the same object in Python


NEW_ARRAY = -1


@dataclass(frozen=True)
class Shell:
    """A tuple, NamedTuple, dataclass or dict with string keys, or a complex number, without its fields' values."""

    kind: type
    keys: tuple[str, ...]  # empty for tuples

    def fill(self, values: Sequence[Any]) -> Any:
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, values)
        if self.kind is dict:
            return dict(zip(self.keys, values, strict=True))
        if issubclass(self.kind, complex | np.complexfloating):
            return self.kind(complex(*values))
        record: Any = object.__new__(self.kind)  # the fields are final: `__post_init__` must not run again
        for key, value in zip(self.keys, values, strict=True):
            object.__setattr__(record, key, value)
        return record


def take_apart(value: Any) -> tuple[Shell, tuple[Any, ...]] | None:
    """A record's shell and its fields' values, or None for anything else."""
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return Shell(type(value), ()), tuple(tuple.__iter__(value))
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return Shell(dict, tuple(value)), tuple(value.values())
    if is_dataclass(value) and not isinstance(value, type):
        keys = tuple(dict.fromkeys([*(field.name for field in fields(value)), *getattr(value, "__dict__", ())]))
        return Shell(type(value), keys), tuple(getattr(value, key) for key in keys)
    return None


@dataclass(frozen=True)
class Record:
    shell: Shell
    fields: tuple["Spec", ...]


type Spec = ArraySpec | ScalarSpec | Constant | Argument | ArrayResult | Record
type Signature = tuple[Spec, ...]
"""One spec for each parameter, in order, with defaults applied. `*args` is a tuple and `**kwargs` a dict."""


def leaves(specs: Sequence[Spec]) -> Iterator[ArraySpec | ScalarSpec]:
    """The specs that stand for run-time values, in the order of the packed call."""
    for item in specs:
        if isinstance(item, Record):
            yield from leaves(item.fields)
        elif isinstance(item, ArraySpec | ScalarSpec):
            yield item


def array_results(result: Spec) -> Iterator[ArrayResult]:
    if isinstance(result, Record):
        for field in result.fields:
            yield from array_results(field)
    elif isinstance(result, ArrayResult):
        yield result


def spec(dtype: DTypeLike, ndim: int) -> ArraySpec:
    """Stands for an array in `kernel.lower(...)`."""
    if not isinstance(ndim, int) or ndim < 0:
        raise TypeError(f"kdsl.spec takes a dtype and a number of dimensions, not {ndim!r}")
    return ArraySpec(np.dtype(dtype), ndim)
