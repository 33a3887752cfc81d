"""Which function of the library stands for which of NumPy's."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

Value = Any
Known = Annotated[Any, "known"]
"""A parameter that takes only compile-time values."""
Axis = Annotated[Any, "axis"]
"""As `Known`, but a single axis of the first argument may be chosen at run time."""

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

ARRAY_FUNCTIONS: dict[Any, Function] = {}
ARRAY_METHODS: dict[str, Function] = {}
ARRAY_PROPERTIES: dict[str, Function] = {}
UFUNC_METHODS: dict[str, Function] = {}
"""Each takes the ufunc first."""
SUBSCRIPTED: dict[str, Function] = {}
"""By the name of an object such as `np.mgrid`: what takes the key."""
PUBLIC_NAMES: dict[Function, str] = {}
"""What an error calls each of the above."""


def implements(
    *functions: Any, method: str = "", property: str = "", ufunc_method: str = "", subscript: str = ""
) -> Callable[[_F], _F]:
    """A function that is None, because an older NumPy lacks it, is left out."""
    functions = tuple(filter(None, functions))

    def register(function: _F) -> _F:
        ARRAY_FUNCTIONS.update(dict.fromkeys(functions, function))
        tables = ARRAY_METHODS, ARRAY_PROPERTIES, UFUNC_METHODS, SUBSCRIPTED
        for table, name in zip(tables, (method, property, ufunc_method, subscript), strict=True):
            table.update({name: function} if name else {})
        PUBLIC_NAMES[function] = functions[0].__name__ if functions else method or property or ufunc_method or subscript
        return function

    return register
