"""Takes a call's arguments apart, into a signature and the values of the packed call."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kdsl.interface.signature import COMPLEX_PARTS, Constant, Record, ScalarSpec, Shell, Signature, Spec, take_apart
from kdsl.runtime.arrays import Array, accept_array, supported_dtype
from kdsl.runtime.parameters import Parameter

_PYTHON_SCALARS: dict[type, ScalarSpec] = {kind: ScalarSpec(np.dtype(kind), python=True) for kind in (bool, int, float)}
_ALWAYS_CONSTANT = (str, type(None), np.dtype, type, range, slice, enum.Enum)
_MUTABLE = (list, dict, set, bytearray, np.ndarray)
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "lshift", "rshift", "and", "or", "xor")
_OTHER = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "round", "bool", "int", "index", "float")
_OPERATORS = (*(f"__{side}{name}__" for side in ("", "r", "i") for name in _BINARY), *map("__{}__".format, _OTHER))


class Scalar(NamedTuple):
    given: Any
    spec: ScalarSpec

    @property
    def canonical(self) -> Any:
        number = self.spec.dtype.type(self.given)
        return number.item() if self.spec.python else number


type Leaf = Array | Scalar


def flatten(parameters: Sequence[Parameter], values: Sequence[Any]) -> tuple[Signature, list[Leaf]]:
    leaves: list[Leaf] = []
    signature = tuple(
        _static(parameter, value) if parameter.static else _dynamic(parameter.name, value, leaves)
        for parameter, value in zip(parameters, values, strict=True)
    )
    return signature, leaves


def accept_captured(captured: Sequence[Any]) -> list[Array]:
    arrays = (accept_array("an array that the kernel captures", value) for value in captured)
    return [array for array in arrays if array is not None]


def _static(parameter: Parameter, value: Any) -> Spec:
    if parameter.variadic and (record := take_apart(value)):
        shell, fields = record
        return Record(shell, tuple(_static(parameter._replace(variadic=False), field) for field in fields))
    _refuse_mutable(parameter.name, value)
    return Constant(value)


def _refuse_mutable(path: str, value: Any) -> None:
    if isinstance(value, _MUTABLE):
        raise TypeError(
            f"argument {path!r} is Static, but a {type(value).__name__} can change once compiled in: pass a tuple"
        )
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            _refuse_mutable(f"{path}[{index}]", item)


def _dynamic(path: str, value: Any, leaves: list[Leaf]) -> Spec:
    if isinstance(value, _ALWAYS_CONSTANT):
        return Constant(value)
    name = f"argument {path!r}"
    if isinstance(value, complex | np.complexfloating):
        kind = supported_dtype(name, value.dtype).type if isinstance(value, np.generic) else _plain_class(name, value)
        parts = tuple(_dynamic(f"{path}.{part}", getattr(value, part), leaves) for part in COMPLEX_PARTS)
        return Record(Shell(kind, COMPLEX_PARTS), parts)
    if leaf := _accept_scalar(name, value) or accept_array(name, value):
        leaves.append(leaf)
        return leaf.spec
    if record := take_apart(value):
        shell, fields = record
        keys = shell.keys or getattr(value, "_fields", ())
        paths = [f"{path}.{key}" for key in keys] or [f"{path}[{index}]" for index in range(len(fields))]
        return Record(shell, tuple(_dynamic(*pair, leaves) for pair in zip(paths, fields, strict=True)))
    if callable(value):
        return Constant(value)
    if isinstance(value, list):
        raise TypeError(f"{name} is a list: pass np.asarray(...) of it for an array, or a tuple for a few values")
    raise TypeError(
        f"{name} is a {type(value).__name__}, which kernels do not take: pass an array, a number, or a "
        "tuple, dataclass or dict (with string keys) of those; or annotate the parameter with kdsl.Static"
    )


def _accept_scalar(name: str, value: Any) -> Scalar | None:
    if isinstance(value, np.generic):
        return Scalar(value, ScalarSpec(supported_dtype(name, value.dtype), python=False))
    if not isinstance(value, int | float):
        return None
    scalar = Scalar(value, _PYTHON_SCALARS[_plain_class(name, value)])
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        raise OverflowError(f"{name} is an int that does not fit in int64: pass a float, or np.uint64 if that holds it")
    return scalar


def _plain_class(name: str, number: complex) -> type:
    """A subclass is taken for the builtin, provided that it computes as the builtin does."""
    kind = type(number)
    plain = next(base for base in kind.__mro__ if base in (bool, int, float, complex))
    if any(each in vars(base) for base in kind.__mro__[: kind.__mro__.index(plain)] for each in _OPERATORS):
        raise TypeError(
            f"{name} is a {kind.__name__}, whose own operators a kernel would ignore: pass {plain.__name__}(...) of it"
        )
    return plain
