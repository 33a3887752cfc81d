"""Rewrites the tables of docs/numpy.md from the library's registries."""

import importlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kdsl.library import numpy_functions
from kdsl.library import replacements as library

PAGE = Path(__file__).parents[1] / "docs" / "numpy.md"
MARK = "<!-- What follows is written by scripts/list_array_functions.py. -->\n"
_HOMES = {"np": np, "np.linalg": np.linalg, "np.lib.stride_tricks": np.lib.stride_tricks}


def _names_of(function: Any) -> list[str]:
    homes = _HOMES.items()
    return [f"{prefix}.{name}" for prefix, home in homes for name, own in vars(home).items() if own is function]


def _parameters(function: Callable[..., Any], skipped: int) -> str:
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    return str(inspect.Signature(bare))[1:-1]


def _entries() -> Iterator[tuple[Callable[..., Any], list[str], str]]:
    """The library's function, what it stands for, and the parameters that a caller sees."""
    for function, own in (numpy_functions.FUNCTIONS | library.ARRAY_FUNCTIONS).items():
        yield own, _names_of(function), _parameters(own, 0)
    for name, own in library.ARRAY_METHODS.items():
        is_also_function = own in library.ARRAY_FUNCTIONS.values()
        yield own, [f"a.{name}"], _parameters(own, 0 if is_also_function else 1)
    for name, own in library.ARRAY_PROPERTIES.items():
        yield own, [f"a.{name}"], _parameters(own, 0) if own in library.ARRAY_FUNCTIONS.values() else ""
    yield from ((own, [f"ufunc.{name}"], _parameters(own, 1)) for name, own in library.UFUNC_METHODS.items())
    yield from ((own, [f"np.{name}[...]"], "") for name, own in library.SUBSCRIPTED.items())


def tables() -> str:
    modules: dict[str, dict[tuple[Any, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for own, names, parameters in _entries():
        modules[own.__module__][own, parameters] += names
    lines = []
    for module, rows in sorted(modules.items(), key=lambda item: item[0].rpartition(".")[2]):
        title = module.rpartition(".")[2].replace("numpy_functions", "numbers").capitalize()
        summary = inspect.getdoc(importlib.import_module(module)).partition("\n")[0]
        lines += ["", f"### {title}", "", summary, "", "| Name | Parameters |", "|---|---|"]
        for (_, parameters), names in sorted(rows.items(), key=lambda row: row[1][0].rpartition(".")[2]):
            lines.append(f"| {' '.join(f'`{name}`' for name in names)} | {parameters and f'`{parameters}`'} |")
    return "\n".join(lines) + "\n"


def current_page() -> str:
    return PAGE.read_text().partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(current_page())
