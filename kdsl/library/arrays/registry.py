"""Which function of the library stands for which of NumPy's."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

ARRAY_FUNCTIONS: dict[Any, Function] = {}
ARRAY_METHODS: dict[str, Function] = {}
ARRAY_PROPERTIES: dict[str, Function] = {}
UFUNC_METHODS: dict[str, Function] = {}
"""Each takes the ufunc first."""
SUBSCRIPTED: dict[type, Function] = {}
"""By the class of an object such as `np.mgrid`: what takes the key."""


def implements(*functions: Any, method: str = "", property: str = "", ufunc_method: str = "") -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        ARRAY_FUNCTIONS.update(dict.fromkeys(functions, function))
        for table, name in ((ARRAY_METHODS, method), (ARRAY_PROPERTIES, property), (UFUNC_METHODS, ufunc_method)):
            table.update({name: function} if name else {})
        return function

    return register
