"""Python's values, NumPy's dtypes and ctypes' types, spelt in C."""

import ctypes
from typing import Any

import numpy as np

from kdsl.interface.dtypes import is_half, kind_of

_PLAIN = frozenset(range(32, 127)) - set(b'"\\?')  # a question mark could begin a trigraph


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def string(text: str) -> str:
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded(text)) + '"'


def comment(text: str) -> str:
    """One line, which nothing in the text can end early or continue."""
    shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    while "??" in shown:
        shown = shown.replace("??", "? ?")
    return f"// {shown}".rstrip("\\ ")


def scalar_type(dtype: np.dtype[Any]) -> str:
    """A 16-bit float travels as a double, so that it is rounded only once."""
    if kind_of(dtype) == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def element_type(dtype: np.dtype[Any]) -> str:
    if is_half(dtype) or dtype.kind == "c":
        return "uint16_t" if is_half(dtype) else "void"
    return scalar_type(dtype)


def c_type(kind: Any) -> str:
    if kind in (ctypes.c_void_p, ctypes.c_char_p):
        return "void *" if kind is ctypes.c_void_p else "const char *"
    return f"{'u' * (kind(-1).value > 0)}int{8 * ctypes.sizeof(kind)}_t "


def structure(layout: Any) -> str:
    def field(name: str, kind: Any) -> str:
        if issubclass(kind, ctypes.Array):
            return f"{c_type(kind._type_)}{name}[{kind._length_}];"
        return f"{c_type(ctypes.c_void_p if kind is ctypes.py_object else kind)}{name};"

    return f"typedef struct {{ {' '.join(field(*each) for each in layout._fields_)} }} {layout.__name__};"
