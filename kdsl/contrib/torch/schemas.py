"""Spells a kernel's parameters and results in PyTorch's schema language."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import kdsl
from kdsl import ir

Spec = type(kdsl.spec(np.uint8, 0))
_SCALARS = (bool, int, float, complex, str)


def leaves(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each tensor and number, under the name that `Lowered.effects` gives it."""
    for name, value in arguments.items():
        if isinstance(value, tuple | list):
            yield from leaves({f"{name}.{index}": item for index, item in enumerate(value)})
        else:
            yield name, value


def parameters_of(names: Collection[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def schema_names(names: Sequence[str]) -> dict[str, str]:
    """A schema is in ASCII."""
    supply = ir.NameSupply(names)
    return {name: name if name.isascii() else supply.name(name) for name in names}


def schema(
    effects: Any, names: Mapping[str, str], examples: Mapping[str, Any], defaults: Mapping[str, Any], results: list[str]
) -> str:
    """Every parameter is positional, since PyTorch allows no tensor after `*`."""
    written, dynamic = parameters_of(effects.written), parameters_of(effects.arguments)
    spelt: list[str] = []
    has_defaults = True
    for index, (name, example) in reversed(list(enumerate(examples.items()))):
        kind = _type_of(name, example, is_static=name not in dynamic, alias=f"(a{index}!)" if name in written else "")
        default = _literal(defaults[name]) if name in defaults else None
        has_defaults = has_defaults and default is not None
        is_optional = example is None or default == "None"
        spelt.insert(0, f"{kind}{'?' * is_optional} {names[name]}{f'={default}' * has_defaults}")
    return f"({', '.join(spelt)}) -> ({', '.join(results)})"


def _type_of(name: str, example: Any, *, is_static: bool, alias: str) -> str:
    """An example of None stands for an optional tensor."""
    items = example if type(example) is tuple else (example,)
    kind, *others = {Spec if item is None else type(item) for item in items} or {int}
    if others or kind not in (Spec, *_SCALARS):
        raise TypeError(
            f"an operator cannot take {example!r} for `{name}`, only tensors, Python numbers, strings and tuples "
            "of one of those: register a kernel that takes those and calls this one"
        )
    item = f"Tensor{alias}" if kind is Spec else "SymInt" if kind is int and not is_static else kind.__name__
    return f"{item}{'?' * (None in items)}[]" if type(example) is tuple else item


def _literal(value: object) -> str | None:
    if type(value) is str:
        return json.dumps(value) if value.isascii() else None
    if type(value) is tuple and all(type(item) is int for item in value):
        return repr(list(value))
    is_plain = value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
    return repr(value) if is_plain else None
