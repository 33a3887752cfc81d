"""Lets CPython call an object's native function directly, where a class's `__call__` would first pack a tuple."""

import ctypes
from ctypes import c_char_p, c_int, c_ssize_t, c_ulong, c_void_p
from typing import TYPE_CHECKING, Any

from kdsl.runtime.objects import Object

_BASETYPE, _HAVE_VECTORCALL = 1 << 10, 1 << 11
_FLAGS_OFFSET = 168  # of `tp_flags`
_TP_MEMBERS, _SSIZE_T, _READONLY = 72, 19, 1


class DirectFields(ctypes.Structure):
    _fields_ = (("header", Object), ("function", c_void_p), ("table", c_void_p))


class _Member(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type", c_int), ("offset", c_ssize_t), ("flags", c_int), ("doc", c_char_p))


class _Slot(ctypes.Structure):
    _fields_ = (("slot", c_int), ("value", c_void_p))


class _TypeSpec(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("size", c_int), ("item_size", c_int), ("flags", c_int), ("slots", c_void_p))


_MEMBERS = (_Member * 2)(_Member(b"__vectorcalloffset__", _SSIZE_T, DirectFields.function.offset, _READONLY))
_SLOTS = (_Slot * 2)(_Slot(_TP_MEMBERS, ctypes.addressof(_MEMBERS)))
_SPEC = _TypeSpec(
    f"{__name__}._WithFunction".encode(), DirectFields.table.offset, 0, _BASETYPE, ctypes.addressof(_SLOTS)
)

if TYPE_CHECKING:
    _WithFunction = object
else:  # only the C API can give a class a word that is no object
    _from_spec = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p)(("PyType_FromSpec", ctypes.pythonapi))
    _WithFunction = _from_spec(ctypes.byref(_SPEC))


class Direct(_WithFunction):
    """Laid out as `DirectFields`. Until `direct_to`, and unless its class is `called_directly`, `__call__` runs."""

    __slots__ = ("_table",)

    def _direct_to(self, function: int, table: list[Any]) -> None:
        self._table = table
        DirectFields.from_address(id(self)).function = function


def called_directly[T: type](kind: T) -> T:
    """For a subclass of `Direct`. CPython takes it back if `__call__` is overridden or replaced."""
    flags = c_ulong.from_address(id(kind) + _FLAGS_OFFSET)
    if flags.value == kind.__flags__ and Direct.__basicsize__ == ctypes.sizeof(DirectFields):
        flags.value |= _HAVE_VECTORCALL
    return kind
