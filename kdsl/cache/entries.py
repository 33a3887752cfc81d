"""What is kept of a program, as JSON. Classes and other live objects stand as their numbers in a survey."""

import dataclasses
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdsl.cache.descriptions import NoFingerprint
from kdsl.cache.survey import Survey
from kdsl.interface.ctypes_objects import callee_of
from kdsl.interface.dtypes import dtype_named, is_supported
from kdsl.interface.imports import CppUnit, Import
from kdsl.interface.program import Axis, Binary
from kdsl.interface.signature import Argument, ArrayResult, ArraySpec, Constant, Record, ScalarSpec, Shell

_COMPOSITES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Argument, ArrayResult, ArraySpec, Constant, Record, ScalarSpec, Shell, range, slice)
}


class Outline(NamedTuple):
    """What the runtime needs of a `Program` besides its reads and its code."""

    written: frozenset[int]
    result: Any
    exceptions: Mapping[str, type[BaseException]]
    broadcasts: bool
    unread: Mapping[int, tuple[Axis, ...]]


def write_outline(outline: Outline, survey: Survey) -> bytes:
    written, result, exceptions, broadcasts, unread = outline
    parts = tuple(sorted(written)), result, tuple(exceptions.items()), broadcasts, tuple(unread.items())
    return json.dumps(_encode(parts, survey)).encode()


def read_outline(content: bytes, survey: Survey) -> Outline:
    written, result, exceptions, broadcasts, unread = _decode(json.loads(content), survey)
    return Outline(frozenset(written), result, dict(exceptions), broadcasts, dict(unread))


def write_binary(binary: Binary, functions: Sequence[object] = ()) -> bytes:
    """A ctypes function stands as its position among `functions`."""
    fields: dict[str, Any] = vars(binary) | {"imports": [_encode_import(each, functions) for each in binary.imports]}
    object_code: bytes = fields.pop("object_code")
    return json.dumps(fields).encode() + b"\n" + object_code


def read_binary(content: bytes, functions: Sequence[object] = ()) -> Binary:
    header, _, object_code = content.partition(b"\n")
    fields: dict[str, Any] = json.loads(header)
    fields["imports"] = [_decode_import(each, functions) for each in fields["imports"]]
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Binary(object_code, **fields)


def _encode_import(callee: Import, functions: Sequence[object]) -> list[Any]:
    if isinstance(callee, CppUnit):
        return [callee.name, callee.source, callee.includes]
    if (position := next((at for at, each in enumerate(functions) if each is callee.pointer), None)) is None:
        raise NoFingerprint(f"{callee.name} cannot be found again")
    return [position]


def _decode_import(encoded: list[Any], functions: Sequence[object]) -> Import:
    if len(encoded) == 1:
        return callee_of(functions[encoded[0]])
    name, source, includes = encoded
    return CppUnit(name, source, tuple(includes))


def _encode(value: Any, survey: Survey) -> list[Any]:
    kind = type(value)
    if (number := survey.find(value)) is not None:
        return ["object", number]
    if value is None or kind in (bool, int, str):
        return ["plain", value]
    if kind is float:
        return ["float", struct.pack("d", value).hex()]
    if kind is complex:
        return ["complex", _encode((value.real, value.imag), survey)]
    if kind is tuple:
        return ["tuple", [_encode(item, survey) for item in value]]
    if isinstance(value, np.dtype) and is_supported(value):
        return ["dtype", value.name]
    if isinstance(value, np.generic) and is_supported(value.dtype) and kind is dtype_named(value.dtype.name).type:
        return ["scalar", [value.dtype.name, value.tobytes().hex()]]
    if _COMPOSITES.get(kind.__name__) is kind:
        names = ["start", "stop", "step"] if kind in (range, slice) else [it.name for it in dataclasses.fields(value)]
        return [kind.__name__, _encode(tuple(getattr(value, name) for name in names), survey)]
    raise NoFingerprint(f"a {kind.__name__} cannot be found again")


def _decode(encoded: list[Any], survey: Survey) -> Any:
    tag, content = encoded
    match tag:
        case "object":
            return survey.objects[content]
        case "plain":
            return content
        case "float":
            return struct.unpack("d", bytes.fromhex(content))[0]
        case "complex":
            return complex(*_decode(content, survey))
        case "tuple":
            return tuple(_decode(item, survey) for item in content)
        case "dtype":
            return dtype_named(content)
        case "scalar":
            return np.frombuffer(bytes.fromhex(content[1]), dtype_named(content[0]))[0]
    return _COMPOSITES[tag](*_decode(content, survey))
