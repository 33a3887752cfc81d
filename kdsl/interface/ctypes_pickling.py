"""Lets ctypes' libraries and their functions travel with a kernel, as names and types. Each is loaded anew."""

import ctypes
import pickle
from collections.abc import Mapping
from typing import Any

from kdsl.interface.ctypes_objects import CType, NdPointer, c_type_of, is_c_function, library_of, obstacle_to

type Declaration = tuple[list[CType | NdPointer | None], CType | NdPointer | None]


def allow_pickling(value: object) -> None:
    """Of its whole class, which is all that picklers offer. Such objects could not be pickled before.

    Not through `copyreg`: a pickler is already at work, and joblib's has its own copy of that table.
    """
    kind: Any = type(value)
    if (kind is ctypes.CDLL or is_c_function(value)) and "__reduce__" not in vars(kind):
        kind.__reduce__ = _reduce_library if kind is ctypes.CDLL else _reduce_function


def _declaration_of(function: Any) -> Declaration | None:
    """None unless it says all that a call depends on."""
    types, result = list(map(c_type_of, function.argtypes or ())), c_type_of(function.restype)
    is_whole = all(types) and (result or function.restype is None) and not obstacle_to(function)
    return (types, result) if is_whole else None


def _reduce_function(function: Any) -> tuple[Any, ...]:
    if (library := library_of(function)) is None:
        raise pickle.PicklingError(
            "a ctypes function that is known only by its address cannot go to another process. "
            "Make it, and the kernel, in a module that the other process imports"
        )
    if (declaration := _declaration_of(function)) is None:
        raise pickle.PicklingError(f"`{function.__name__}` is not a function that a kernel can call")
    return _load_function, (library._name, function.__name__, declaration)


def _reduce_library(library: ctypes.CDLL) -> tuple[Any, ...]:
    functions = {name: each for name, each in vars(library).items() if is_c_function(each)}
    named = {
        name: (each.__name__, _declaration_of(each)) for name, each in functions.items() if library_of(each) is library
    }
    return _load_library, (library._name, {name: pair for name, pair in named.items() if pair[1]})


def _declared(function: Any, declaration: Declaration) -> Any:
    types, result = declaration
    function.argtypes = [type.rebuilt() for type in types if type]
    function.restype = result.rebuilt() if result else None
    return function


def _load_function(library: str | None, name: str, declaration: Declaration) -> Any:
    return _declared(ctypes.CDLL(library)[name], declaration)


def _load_library(name: str | None, functions: Mapping[str, tuple[str, Declaration]]) -> ctypes.CDLL:
    """The functions are this very object's, or they would be left behind when it is sent on."""
    library = ctypes.CDLL(name)
    for attribute, (symbol, declaration) in functions.items():
        setattr(library, attribute, _declared(library[symbol], declaration))
    return library
