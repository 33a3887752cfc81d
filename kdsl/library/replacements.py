"""For each function that a kernel may call but that has no source to trace, the library's function that is traced."""

from collections.abc import Callable
from typing import Any

from kdsl.library import builtins, math_modules, numpy_functions
from kdsl.library.arrays import creation, indexing, joining, products, reductions, shapes  # noqa: F401  # they register
from kdsl.library.arrays.registry import ARRAY_FUNCTIONS, ARRAY_METHODS, ARRAY_PROPERTIES, SUBSCRIPTED, UFUNC_METHODS

__all__ = [
    "ARRAY_FUNCTIONS",
    "ARRAY_METHODS",
    "ARRAY_PROPERTIES",
    "ELEMENTWISE",
    "REPLACEMENTS",
    "SUBSCRIPTED",
    "UFUNC_METHODS",
]

REPLACEMENTS: dict[Any, Callable[..., Any]] = builtins.FUNCTIONS | math_modules.FUNCTIONS | numpy_functions.FUNCTIONS
"""Functions of numbers."""
ELEMENTWISE = frozenset(numpy_functions.FUNCTIONS)
"""Those of them that take arrays too, element by element."""
