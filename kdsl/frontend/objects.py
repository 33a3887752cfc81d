"""Attributes and items of everything that is not an array."""

import ctypes
import dataclasses
import enum
import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, MemberDescriptorType, ModuleType

import numpy as np
from xdsl.dialects.builtin import DenseArrayBase, i64

from kdsl.dialects import kd
from kdsl.dialects.types import scalar_type
from kdsl.frontend import arrays, indexing
from kdsl.frontend.broadcasting import assign, cast_element
from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import as_index, as_type, cast, real_and_imag
from kdsl.frontend.evaluation import refuse_own_methods, run_python, special_method
from kdsl.frontend.outside import is_fixed
from kdsl.frontend.pointers import Cell, pointer_attribute, set_value
from kdsl.frontend.ufuncs import apply_typed
from kdsl.frontend.values import (
    INT,
    Array,
    Bound,
    Flat,
    Intrinsic,
    Pointer,
    Scalar,
    Symbolic,
    Value,
    class_of,
    describe,
    is_known,
    number_type,
    numpy_type,
    required_type,
)
from kdsl.interface.ctypes_objects import is_c_function
from kdsl.interface.signature import ScalarSpec
from kdsl.language.errors import CompileError
from kdsl.library.arrays.picking import flat_item, set_flat_item
from kdsl.library.builtins import is_integer
from kdsl.library.replacements import ARRAY_METHODS, SUBSCRIPTED

_SUBSCRIPTED = {id(getattr(np, name)): function for name, function in SUBSCRIPTED.items()}


def get_attribute(t: Trace, owner: Value, name: str) -> Value:
    if isinstance(owner, Array):
        return arrays.array_attribute(t, owner, name)
    if isinstance(owner, Scalar):
        return _scalar_attribute(t, owner, name)
    if isinstance(owner, Pointer | Cell):
        return pointer_attribute(t, owner, name)
    if isinstance(owner, Symbolic):
        raise CompileError(f"The attributes of {describe(owner)} are not available in a kernel.")
    try:
        if isinstance(owner, ModuleType):
            return t.outside.module_attribute(owner, name)
        if isinstance(owner, ctypes.CDLL) and is_c_function(getattr(owner, name)):  # the first look loads it
            return t.outside.read(vars(owner), name)
        if isinstance(owner, enum.Enum) and name in ("name", "value"):
            return t.outside.read(vars(owner), f"_{name}_") if t.outside.holds(owner) else getattr(owner, name)
        if isinstance(owner, np.generic) or is_fixed((owner if isinstance(owner, type) else type(owner)).__module__):
            plain = not hasattr(owner, "__dict__") or name not in vars(owner) or isinstance(owner, type)
            return getattr(owner, name) if plain else t.outside.read(vars(owner), name)
        return _declared_attribute(t, owner, name)
    except AttributeError as error:
        raise CompileError(f"AttributeError: {error}") from None


def _declared_attribute(t: Trace, owner: Value, name: str) -> Value:
    """An attribute of a user's class, or of an instance of one. No code of theirs is run to find it."""
    found, kind = inspect.getattr_static(owner, name), owner if isinstance(owner, type) else type(owner)
    if owner is not kind and name in getattr(owner, "__dict__", ()):
        return t.outside.read(vars(owner), name) if t.outside.holds(owner) else found
    if owner is not kind and hasattr(owner, "__dict__") and t.outside.holds(owner):
        t.outside.watch(vars(owner), name)  # the instance may come to hide its class's attribute
    if name == "_replace" and isinstance(owner, tuple):
        return Bound(Intrinsic(replace_fields), owner)
    if isinstance(found, staticmethod):
        return t.outside.watch(kind, name)
    if isinstance(found, classmethod):
        t.outside.watch_contents(kind)  # the attribute itself is a new object at every look
        return Bound(found.__func__, kind)
    if owner is kind or not hasattr(type(found), "__get__"):
        return t.outside.read(owner if t.outside.holds(owner) else kind, name)
    t.outside.watch(kind, name)
    if isinstance(found, property):
        return t.call(found.fget, owner)
    if isinstance(found, FunctionType) or hasattr(found, "py_func"):
        return Bound(found, owner)
    if isinstance(owner, tuple) or (isinstance(found, MemberDescriptorType) and not t.outside.holds(owner)):
        return getattr(owner, name)
    if isinstance(found, MemberDescriptorType):
        return t.outside.read(owner, name)
    raise CompileError(f"`{name}` is {describe(found)}, which a kernel cannot read.")


def _scalar_attribute(t: Trace, scalar: Scalar, name: str) -> Value:
    kind = class_of(scalar)
    if not hasattr(kind, name):
        raise CompileError(f"AttributeError: '{kind.__name__}' object has no attribute '{name}'")
    if name in ("dtype", "ndim", "shape", "size", "itemsize"):
        return getattr(kind(0), name)
    if name in ("real", "imag"):
        scalar, kind = (as_type(t, scalar, INT), int) if kind is bool else (scalar, kind)
        return real_and_imag(scalar)[name == "imag"] if name == "real" or scalar.imag is not None else kind(0)
    if name not in _SCALAR_METHODS:
        if name in ARRAY_METHODS or name == "T":
            return scalar if name == "T" else Bound(ARRAY_METHODS[name], t.call(np.asarray, scalar))
        raise CompileError(f"The attribute `{name}` of a number is not supported yet.")
    return Bound(Intrinsic(_SCALAR_METHODS[name]), scalar)


def _view(t: Trace, scalar: Scalar, dtype: Value) -> Scalar:
    type = numpy_type(run_python(t, np.dtype, dtype))
    if type.dtype.itemsize != scalar.type.dtype.itemsize or {type.dtype.kind, scalar.type.dtype.kind} & {"b", "c"}:
        raise CompileError(f"A {scalar.type.dtype} cannot be viewed as {type.dtype}.")
    return Scalar(t.b.op("bitcast", scalar.value, to=scalar_type(type.dtype)), type)


def _item(t: Trace, scalar: Scalar) -> Scalar:
    type = required_type(scalar.type.dtype.type(0).item())
    return as_type(t, scalar, type)


def _count_bits(t: Trace, scalar: Scalar, opcode: str) -> Scalar:
    dtype = scalar.type.dtype
    wide = cast(t.b, scalar.value, dtype, INT.dtype)
    count = t.b.op(opcode, t.b.op("absi", wide) if dtype.kind == "i" else wide)
    return Scalar(t.b.sub(64, count) if opcode == "ctlz" else count, INT)


_SCALAR_METHODS: dict[str, Callable[..., Value]] = {
    "view": _view,
    "item": _item,
    "astype": lambda t, scalar, dtype, copy=True: cast_element(t, scalar, run_python(t, np.dtype, dtype)),
    "copy": lambda t, scalar: scalar,
    **dict.fromkeys(("conjugate", "conj"), lambda t, scalar: apply_typed(t, "conjugate", [scalar])),
    "is_integer": lambda t, scalar: t.call(is_integer, scalar),
    "bit_length": lambda t, scalar: _count_bits(t, scalar, "ctlz"),
    "bit_count": lambda t, scalar: _count_bits(t, scalar, "ctpop"),
}


def replace_fields(t: Trace, record: Value, /, **changes: Value) -> Value:
    names = getattr(record, "_fields", None) or [field.name for field in run_python(t, dataclasses.fields, record)]
    return t.call(type(record), **{name: get_attribute(t, record, name) for name in names} | changes)


def set_attribute(t: Trace, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Array) and name in ("real", "imag"):
        return assign(t, get_attribute(t, owner, name), value)
    if isinstance(owner, Array):
        if name != "flat":
            hint = " Write `a = a.reshape(...)`." if name == "shape" else ""
            raise CompileError(f"A kernel cannot set the `{name}` of an array.{hint}")
        return set_item(t, Flat(owner), slice(None), value)
    if isinstance(owner, Cell) and name == "value":
        return set_value(t, owner, value)
    t.require_changeable(owner)
    if not dataclasses.is_dataclass(owner) or not is_plain_field(t, owner, name):
        raise CompileError(f"A kernel cannot set `{name}` of {describe(owner)}: it is no plain field.")
    run_python(t, setattr, owner, name, value)


def is_plain_field(t: Trace, owner: Value, name: str) -> bool:
    """Whether Python would just store a value that is assigned to it."""
    if isinstance(owner, Symbolic | tuple) or special_method(t, owner, "setattr"):
        return False
    declared = inspect.getattr_static(type(owner), name, None)
    is_frozen = getattr(getattr(owner, "__dataclass_params__", None), "frozen", False)
    return not is_frozen and (isinstance(declared, MemberDescriptorType) or not hasattr(type(declared), "__set__"))


def get_item(t: Trace, container: Value, key: Value) -> Value:
    if isinstance(container, Array):
        return indexing.get_item(t, container, key)
    if (type_ := number_type(container)) and not type_.python:
        return get_item(t, t.call(np.asarray, container), key)
    if isinstance(container, Flat):
        return t.call(flat_item, container.array, key)
    if isinstance(container, Symbolic):
        raise CompileError(f"A kernel cannot index {describe(container)}.")
    if id(container) in _SUBSCRIPTED:
        return t.call(_SUBSCRIPTED[id(container)], key)
    if method := special_method(t, container, "getitem"):
        return t.call(method, container, key)
    if not isinstance(container, tuple | list | dict | str | bytes | range) or hasattr(container, "__missing__"):
        raise CompileError(f"A kernel cannot index {describe(container)}.")
    if is_known(key):
        refuse_own_methods(key)
        return run_python(t, operator.getitem, container, key)
    types = {number_type(item) for item in container} if isinstance(container, tuple | list) else {None}
    if not isinstance(key, Scalar) or len(types) != 1 or (item_type := types.pop()) is None:
        raise NeedsConstant(
            f"This index into {describe(container)} must be known at compile time, "
            "unless the items are numbers of one type. Use an array."
        )
    index = indexing.checked_index(t, as_index(t, key), t.b.constant(len(container)), 0)
    return _pick(t, tuple(container), item_type, Scalar(index, INT))


def lookup(t: Trace, table: Sequence[Value], index: Value) -> Value:
    return _pick(t, table, required_type(table[0]), index) if isinstance(index, Scalar) else table[index]


def _pick(t: Trace, items: Sequence[Value], type: ScalarSpec, index: Scalar) -> Scalar:
    b = t.b
    if is_known(items) and len(items) > 4 and type.dtype.kind != "c":
        bits = run_python(t, lambda: np.array(items, type.dtype).view(f"i{type.dtype.itemsize}").tolist())
        table = {"table": DenseArrayBase.from_list(i64, bits)}
        return Scalar(b.arithmetic(kd.LookupOp, [index.value], scalar_type(type.dtype), table), type)
    picked = as_type(t, items[0], type).parts
    for position, item in enumerate(items[1:], 1):
        pairs = zip(as_type(t, item, type).parts, picked, strict=True)
        picked = [b.select(b.op("eq", index.value, position), *pair) for pair in pairs]
    return Scalar.of(picked, type)


def set_item(t: Trace, container: Value, key: Value, value: Value) -> None:
    if isinstance(container, Array):
        return indexing.set_item(t, container, key, value)
    if isinstance(container, Flat):
        t.call(set_flat_item, container.array, key, value)
        return None
    if method := special_method(t, container, "setitem"):
        t.call(method, container, key, value)
        return None
    if not isinstance(container, list | dict):
        raise CompileError(f"A kernel cannot assign to an item of {describe(container)}.")
    t.require_changeable(container)
    if not is_known(key):
        raise NeedsConstant(f"This index into {describe(container)} must be known at compile time. Use an array.")
    refuse_own_methods(key)
    run_python(t, operator.setitem, container, key, value)
