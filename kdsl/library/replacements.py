"""For each function that a kernel may call but that has no source to trace, the library's function that is traced."""

from collections.abc import Callable
from typing import Any

from kdsl.library import builtins, math_modules, numpy_functions
from kdsl.library.arrays import (  # noqa: F401  # they register
    calculus,
    contractions,
    creation,
    elementwise,
    grids,
    histograms,
    joining,
    linalg,
    masks,
    matrices,
    picking,
    products,
    properties,
    quantiles,
    reductions,
    reshaping,
    scans,
    shapes,
    sorting,
    statistics,
)
from kdsl.library.arrays.registry import (
    ARRAY_FUNCTIONS,
    ARRAY_METHODS,
    ARRAY_PROPERTIES,
    PUBLIC_NAMES,
    SUBSCRIPTED,
    UFUNC_METHODS,
)

__all__ = [
    "ARRAY_FUNCTIONS",
    "ARRAY_METHODS",
    "ARRAY_PROPERTIES",
    "ELEMENTWISE",
    "PUBLIC_NAMES",
    "REPLACEMENTS",
    "SUBSCRIPTED",
    "UFUNC_METHODS",
]

REPLACEMENTS: dict[Any, Callable[..., Any]] = builtins.FUNCTIONS | math_modules.FUNCTIONS | numpy_functions.FUNCTIONS
"""Functions of numbers."""
ELEMENTWISE = frozenset(numpy_functions.FUNCTIONS)
"""Those of them that take arrays too, element by element."""
