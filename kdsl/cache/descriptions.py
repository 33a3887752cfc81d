"""Says what one object is, as plain data in which the objects that it holds stand as numbers."""

import builtins
import collections
import ctypes
import dataclasses
import functools
import struct
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from kdsl.cache.packages import is_library, is_users, library_name, version_of
from kdsl.interface.ctypes_objects import c_type_of, is_c_function, obstacle_to
from kdsl.language.sources import code_digest, text_of

LEFT_OUT = frozenset(
    {
        # Of classes: notes that hold addresses or any type at all, and what Python fills in as it goes.
        *("__abstractmethods__", "__annotations__", "__doc__", "__orig_bases__", "__parameters__", "__slotnames__"),
        *("__static_attributes__", "__type_params__", "_abc_impl", "_value2member_map_"),
        *("__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"),
        # Ways into a namespace that pass by the record of reads.
        *("__builtins__", "__dict__", "__globals__", "__subclasses__"),
    }
)
"""Attributes that no description covers, so that code which names one has no fingerprint."""

_IMMUTABLE_TYPE = 1 << 8  # set in `__flags__` by classes that are written in C


class NoFingerprint(Exception):
    """Something could differ in another process without the fingerprint showing it."""


class Numbering(Protocol):
    def number(self, value: object) -> int: ...

    def namespace(self, names: dict[str, Any]) -> int:
        """Numbers the globals of a module without looking into them."""


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def describe(value: Any, survey: Numbering) -> object:
    kind = type(value)
    if kind in _ATOMS:
        return kind.__name__, _ATOMS[kind](value)
    if is_array(value):
        return "array", kind.__module__, kind.__qualname__, repr(value.dtype), int(value.ndim)
    if issubclass(kind, types.ModuleType):
        return _module(value, survey)
    if (described := _of_ctypes(value, survey)) is not None:
        return described
    if callable(value) and (issubclass(kind, type) or is_library(kind.__module__)):
        if named := library_name(value):
            return "library", survey.number(named[0]), named[1]
        if kind.__module__.startswith(("kdsl", "numba")) and hasattr(value, "py_func"):
            return "kernel", survey.number(kind), survey.number(value.py_func), getattr(value, "strict", None)
    if issubclass(kind, type):
        return _class(value, survey)
    return "instance", survey.number(kind), _native_state(value, survey), _python_state(value, survey)


def _of_ctypes(value: Any, survey: Numbering) -> object:
    """Neither addresses nor paths count, since code is linked to the functions that the present process has."""
    if is_c_function(value):
        types = [*map(c_type_of, value.argtypes or ()), c_type_of(value.restype)]
        return "C function", types, obstacle_to(value), survey.number(ctypes.ArgumentError)
    if issubclass(type(value), ctypes.CDLL):
        declared = {name: it for name, it in vars(value).items() if is_c_function(it) and it.argtypes is not None}
        members = [(name, survey.number(declared[name])) for name in sorted(declared)]
        return "C library", survey.namespace(vars(value)), members
    return "ArgumentError" if value is ctypes.ArgumentError else c_type_of(value)  # without the module itself


def _module(module: types.ModuleType, survey: Numbering) -> object:
    name, names = module.__name__, vars(module)
    if is_library(name):
        return "library module", name, version_of(name), survey.namespace(names)
    if "__getattr__" in names or type(module) is not types.ModuleType:
        raise NoFingerprint(f"the module {name} computes its attributes")
    return "module", name, sorted(names.keys() - {"__warningregistry__"}), survey.namespace(names)  # for `hasattr`


def _class(kind: type, survey: Numbering) -> object:
    names = kind.__module__, kind.__qualname__, kind.__name__
    if _is_native(kind):
        if not is_library(kind.__module__):
            raise NoFingerprint(f"{kind} is not written in Python")
        return "native class", names
    members = [(name, survey.number(member)) for name, member in vars(kind).items() if name not in LEFT_OUT]
    return "class", names, _numbers((type(kind), *kind.__mro__), survey), members


def _is_native(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or type(vars(kind).get("__new__")) is types.BuiltinFunctionType


def _python_state(value: object, survey: Numbering) -> object:
    """The `__dict__` and the slots. No code of the class runs."""
    slots = []
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is types.MemberDescriptorType and (kind, name) != (dataclasses.Field, "type"):
                try:
                    slots.append((name, survey.number(slot.__get__(value))))
                except AttributeError:  # it is not set
                    continue
    return slots, survey.number(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else None


def _native_state(value: Any, survey: Numbering) -> object:
    """What the nearest base that is written in C holds."""
    base = next(filter(_is_native, type(value).__mro__))
    if base in _ATOMS:
        return _ATOMS[base](value)
    if base in _FIELDS:
        return _numbers([vars(base)[name].__get__(value) for name in _FIELDS[base]], survey)
    if base in _STATES:
        return _STATES[base](value, survey)
    if issubclass(base, np.generic) and not value.dtype.hasobject:
        return repr(value.dtype), value.tobytes()
    if issubclass(base, np.dtype) and not (value.hasobject or value.metadata):
        return repr(value), value.isbuiltin
    raise NoFingerprint(f"a {base.__name__} keeps its state to itself")


def _numbers(values: Iterable[object], survey: Numbering) -> list[int]:
    return [survey.number(value) for value in values]


def _items(base: Any) -> Callable[[Any, Numbering], object]:
    """In the order of iteration, which a kernel can see even in a set."""
    return lambda value, survey: _numbers(base.__iter__(value), survey)


def _mapping(value: Mapping[Any, Any], survey: Numbering, base: Any = dict) -> object:
    return [_numbers(item, survey) for item in base.items(value)]


def _function(function: types.FunctionType, survey: Numbering) -> object:
    names = function.__module__, function.__qualname__, function.__name__
    held = function.__code__, function.__defaults__, function.__kwdefaults__, *(function.__closure__ or ())
    own = (text_of(function), survey.namespace(function.__globals__)) if is_users(function) else ()
    return names, _numbers(held, survey), own


def _cell(cell: types.CellType, survey: Numbering) -> object:
    try:
        return survey.number(cell.cell_contents)
    except ValueError:  # it is empty
        return None


def _builtin(function: types.BuiltinFunctionType, survey: Numbering) -> object:
    """A method: the functions of libraries go by their names."""
    if isinstance(function.__self__, types.ModuleType | None):
        raise NoFingerprint(f"{function} is not written in Python")
    return function.__name__, survey.number(function.__self__)


def _field_getter(getter: Any, survey: Numbering) -> object:
    return getter.__reduce__()[1][0]


_ATOMS: dict[type, Callable[[Any], object]] = {
    types.NoneType: repr,
    types.EllipsisType: repr,
    types.NotImplementedType: repr,
    bool: repr,
    int: lambda value: int.__format__(value, "x"),
    float: lambda value: struct.pack("d", value),
    complex: lambda value: np.complex128(complex.__complex__(value)).tobytes(),
    str: str.__repr__,
    bytes: bytes.hex,
    types.CodeType: lambda code: (code.co_filename, code_digest(code)),
}
_DESCRIPTORS = (
    *(types.ClassMethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType),
)
_FIELDS: dict[type, tuple[str, ...]] = {
    object: (),
    types.SimpleNamespace: (),
    range: ("start", "stop", "step"),
    slice: ("start", "stop", "step"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    types.UnionType: ("__args__",),
    types.GenericAlias: ("__origin__", "__args__"),
    **dict.fromkeys(_DESCRIPTORS, ("__objclass__", "__name__")),
}
_MAPPINGS = (dict, getattr(builtins, "frozendict", dict), collections.OrderedDict, types.MappingProxyType)
_STATES: dict[type, Callable[[Any, Numbering], object]] = {
    **{base: _items(base) for base in (tuple, list, set, frozenset)},
    **{base: functools.partial(_mapping, base=base) for base in _MAPPINGS},
    getattr(builtins, "sentinel", types.NoneType): lambda value, _: (value.__module__, value.__name__),
    types.FunctionType: _function,
    types.CellType: _cell,
    types.BuiltinFunctionType: _builtin,
    type(vars(collections.namedtuple("_", "field"))["field"]): _field_getter,
}
