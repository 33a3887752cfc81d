"""How Python calls a kernel, as text that its IR can carry: `(x, by=2.0, n: 3) -> (float, array, argument(0))`.

An annotation is the compile-time value that the kernel was traced for, or `...` if that has no literal. Each `array`,
`read_only_array` or name of a type stands for the function's next results.
"""

import ast
import collections
import dataclasses
import inspect
import keyword
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kdsl.interface.dtypes import NAMES, dtype_named
from kdsl.interface.signature import (
    COMPLEX_PARTS,
    Argument,
    ArrayResult,
    ArraySpec,
    Constant,
    Record,
    ScalarSpec,
    Shell,
    Signature,
    Spec,
    array_results,
)

_PYTHON_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, complex)}
_NUMBERS: dict[str, Callable[[str], object]] = {"b": "True".__eq__, "i": int, "u": int, "c": complex}
_NUMPY_PREFIX = "np."
_EMPTY = inspect.Parameter.empty


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def spell(declared: inspect.Signature, signature: Signature, result: Spec) -> str:
    parameters = []
    for parameter, spec in zip(declared.parameters.values(), signature, strict=True):
        annotation = _Text(literal(spec.value)) if isinstance(spec, Constant) else _EMPTY
        default = _EMPTY if parameter.default is _EMPTY else _Text(literal(parameter.default))
        parameters.append(parameter.replace(annotation=annotation, default=default))
    return f"{inspect.Signature(parameters)} -> {_spell_result(result)}"


def literal(value: Any) -> str:
    """`...` where there is none."""
    if type(value) is tuple:
        parts = list(map(literal, value))
        return "..." if "..." in parts else f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    if type(value) in (float, complex) or (isinstance(value, np.generic) and value.dtype.name in NAMES):
        is_plain = type(value) is float and np.isfinite(value)
        return repr(value) if is_plain else f"{_type_name(type(value))}({repr(np.asarray(value).item())!r})"
    is_short = type(value) is not int or value.bit_length() < 1024
    return repr(value) if type(value) in (type(None), bool, int, str, bytes) and is_short else "..."


def _type_name(kind: type) -> str:
    return _NUMPY_PREFIX + np.dtype(kind).name if issubclass(kind, np.generic) else kind.__name__


def _spell_result(spec: Spec) -> str:
    if isinstance(spec, ScalarSpec):
        return _type_name(type(spec.dtype.type(0).item()) if spec.python else spec.dtype.type)
    if isinstance(spec, Argument):
        return f"argument({spec.position})"
    if isinstance(spec, ArrayResult):
        name = "read_only_array" if spec.read_only else "array"
        return name if spec.same_as is None else f"again({name}, {spec.same_as})"
    if isinstance(spec, Constant):
        return literal(spec.value)
    assert isinstance(spec, Record)
    kind, fields = spec.shell.kind, list(map(_spell_result, spec.fields))
    if issubclass(kind, complex | np.complexfloating):
        return _type_name(kind)
    if kind is tuple:
        return f"({', '.join(fields)}{',' * (len(fields) == 1)})"
    keys = spec.shell.keys or getattr(kind, "_fields", ())
    items = f"{{{', '.join(f'{key!r}: {field}' for key, field in zip(keys, fields, strict=True))}}}"
    name = kind.__name__ if kind.__name__.isidentifier() and not keyword.iskeyword(kind.__name__) else "Record"
    return items if kind is dict else f"{name}({items})"


class Spelt(NamedTuple):
    declared: inspect.Signature  # whose annotations are the compile-time values
    result: Spec


def read(text: str, results: Iterator[ArraySpec | ScalarSpec]) -> Spelt:
    """`results` are the function's, without the origins of arrays. Raises ValueError. Nothing in `text` is run."""
    try:
        (definition,) = ast.parse(f"def kernel{text}: pass").body
    except SyntaxError as error:
        raise ValueError(error.msg) from None
    if not isinstance(definition, ast.FunctionDef) or definition.returns is None:
        raise ValueError("it has the form `(parameters) -> result`")
    result = _read_result(definition.returns, results)
    if any(each.same_as not in (None, *range(at)) for at, each in enumerate(array_results(result))):
        raise ValueError("`again` must give the number of an earlier array")
    if next(results, None) is not None:
        raise ValueError("the function has more results than it names")
    return Spelt(inspect.Signature(list(_read_parameters(definition.args))), result)


def _read_parameters(node: ast.arguments) -> Iterator[inspect.Parameter]:
    kinds, count = inspect.Parameter, len(node.posonlyargs) + len(node.args)
    defaults = iter([*[None] * (count - len(node.defaults)), *node.defaults, *node.kw_defaults])
    for kind, group in (
        (kinds.POSITIONAL_ONLY, node.posonlyargs),
        (kinds.POSITIONAL_OR_KEYWORD, node.args),
        (kinds.VAR_POSITIONAL, [node.vararg] if node.vararg else []),
        (kinds.KEYWORD_ONLY, node.kwonlyargs),
        (kinds.VAR_KEYWORD, [node.kwarg] if node.kwarg else []),
    ):
        for each in group:
            default = None if kind in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD) else next(defaults)
            yield inspect.Parameter(
                each.arg,
                kind,
                default=_value(default) if default else _EMPTY,
                annotation=_value(each.annotation) if each.annotation else _EMPTY,
            )


def _type(node: ast.expr) -> Any:
    name = ast.unparse(node)
    if name.startswith(_NUMPY_PREFIX) and name.removeprefix(_NUMPY_PREFIX) in NAMES:
        return dtype_named(name.removeprefix(_NUMPY_PREFIX)).type
    return _PYTHON_TYPES.get(name)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Call(function, [ast.Constant(str(digits))]) if kind := _type(function):
            return kind(_NUMBERS.get(np.dtype(kind).kind, float)(digits))
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise ValueError(f"`{ast.unparse(node)}` is neither a literal nor a kind of result") from None


def _read_result(node: ast.expr, results: Iterator[ArraySpec | ScalarSpec]) -> Spec:
    def fields(nodes: list[ast.expr]) -> tuple[Spec, ...]:
        return tuple(_read_result(each, results) for each in nodes)

    def scalar(dtype: np.dtype[Any], python: bool) -> ScalarSpec:
        if next(results, None) != ScalarSpec(dtype, python=False):
            raise ValueError(f"it names `{ast.unparse(node)}` where the function has no result of {dtype}")
        return ScalarSpec(dtype, python)

    match node:
        case ast.Tuple(items):
            return Record(Shell(tuple, ()), fields(items))
        case ast.Dict(keys, items):
            return Record(Shell(dict, tuple(str(key and _value(key)) for key in keys)), fields(items))
        case ast.Call(ast.Name(name), [ast.Dict(keys, items)]):
            names = [str(key and _value(key)) for key in keys]
            return Record(Shell(collections.namedtuple(name, names, rename=True), ()), fields(items))
        case ast.Call(ast.Name("argument"), [ast.Constant(int(position))]):
            return Argument(position)
        case ast.Call(ast.Name("again"), [array, ast.Constant(int(number))]):
            if isinstance(again := _read_result(array, results), ArrayResult):
                return dataclasses.replace(again, same_as=number)
        case ast.Name("array" | "read_only_array" as name):
            if not isinstance(spec := next(results, None), ArraySpec):
                raise ValueError("it names an array where the function returns none")
            return ArrayResult(spec.dtype, spec.ndim, read_only=name != "array")
        case ast.Name() | ast.Attribute() if kind := _type(node):
            dtype, python = np.dtype(kind), kind in _PYTHON_TYPES.values()
            if dtype.kind != "c":
                return scalar(dtype, python)
            return Record(Shell(kind, COMPLEX_PARTS), tuple(scalar(np.finfo(dtype).dtype, python) for _ in range(2)))
    if (value := _value(node)) is ...:
        raise ValueError("the kernel returns an object that text cannot hold; put a literal in place of `...`")
    return Constant(value)
