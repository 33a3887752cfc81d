"""Turns each `print` of an exported kernel into calls of `c/printing.c`."""

import re
import string
from collections.abc import Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from kdsl.dialects import kd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.types import text_attr, text_of
from kdsl.export import syntax
from kdsl.interface.dtypes import dtype_named, is_bfloat16, kind_of, part_of
from kdsl.language.errors import CompileError, SourcePosition

_FORMAT = re.compile(
    r"(?:(?P<fill>[^\0])?(?P<align>[<>=^]))?(?P<sign>[-+ ])?(?P<z>z)?(?P<alternate>#)?(?P<zero>0)?(?P<width>\d{1,4})?"
    r"(?P<grouping>[,_])?(?:\.(?P<precision>\d{1,4}))?(?P<type>[bdoxXeEfFgG%s])?",
    re.ASCII,
)
_EXPONENT_FROM = {16: "1e3", 32: "1e6", 64: "1e16"}  # by a float's bits, as NumPy has it


class Prints:
    def __init__(self) -> None:
        self._cases: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._cases)

    def take_from(self, module: ModuleOp) -> None:
        """Leaves each one's number as its template."""
        for op in module.walk():
            if isinstance(op, kd.PrintOp):
                case = " ".join(_statements(op))
                op.template = text_attr(str(self._cases.setdefault(case, len(self._cases))))

    def definition(self) -> str:
        cases = "".join(f"    case {number}: {case} break;\n" for case, number in self._cases.items())
        head = "static void write_line(FILE *out, int number, const int64_t *values)"
        return f"{head} {{\n    char text[NUMBER_BYTES];\n    switch (number) {{\n{cases}    }}\n}}"


def _statements(op: kd.PrintOp) -> Iterator[str]:
    classes = text_of(op.classes).split()
    for literal, field, specification, conversion in string.Formatter().parse(text_of(op.template)):
        yield f"fwrite({syntax.string(literal)}, 1, {len(syntax.encoded(literal))}, out);"
        if field is None:
            continue
        name, parts = classes[int(field)], _FORMAT.fullmatch(specification or "")
        if parts is None or (specification and not conversion and "complex" in name):
            raise CompileError(
                f"An exported kernel cannot print {name} in the format {specification!r}. Use a plainer one, and "
                "print the parts of a complex number one by one.",
                tuple(SourcePosition(*each) for each in positions_of(op.location)),
            )
        word = sum(1 + ("complex" in earlier) for earlier in classes[: int(field)])
        if conversion or not specification:
            yield from _as_text(name, word, conversion, _format(parts, "<"))
        else:
            yield _as_number(name, word, parts)


def _as_number(name: str, word: int, parts: re.Match[str]) -> str:
    kind, format, value = kind_of(dtype_named(name.removeprefix("np."))), _format(parts, ">"), f"values[{word}]"
    if kind != "f" and (parts["type"] or "d") in "bdoxX":
        return f"put_integer(out, {format}, {value}, {int(kind != 'u')});"
    return f"put_float(out, {format}, {'double_of' if kind == 'f' else '(uint64_t)' * (kind == 'u')}({value}));"


def _as_text(name: str, word: int, conversion: str | None, format: str) -> Iterator[str]:
    """Without a conversion, a NumPy number is formatted as the Python number that it equals."""
    dtype, value = dtype_named(name.removeprefix("np.")), f"values[{word}]"
    if not conversion and kind_of(dtype) in "fc":
        dtype = np.result_type(np.float64, dtype if dtype.kind == "c" else np.float64)
    shows_class = conversion in ("r", "a") and name.startswith("np.") and not is_bfloat16(dtype)
    before, after = ("", "") if not shows_class else ("np.", "_") if dtype.kind == "b" else (f"{name}(", ")")
    bits = 8 * part_of(dtype).itemsize
    if is_bfloat16(dtype):
        yield f'sprintf(text, "%g", isnan(double_of({value})) ? NAN : double_of({value}));'
    elif dtype.kind == "f":
        yield f"write_real(text, double_of({value}), {bits}, {_EXPONENT_FROM[bits]}, true);"
    elif dtype.kind == "c":
        parts = f"double_of({value}), double_of(values[{word + 1}])"
        yield f"write_complex(text, {parts}, {bits}, {_EXPONENT_FROM[bits]}, {int(not shows_class)});"
    elif dtype.kind == "b":
        yield f'strcpy(text, {value} ? "True" : "False");'
    else:
        yield f'sprintf(text, "%ll{"u" if dtype.kind == "u" else "d"}", (long long){value});'
    yield f'put_text(out, {format}, "{before}", text, "{after}");'


def _format(parts: re.Match[str], usual_align: str) -> str:
    fill = parts["fill"] or ("0" if parts["zero"] else " ")
    align = parts["align"] or ("=" if parts["zero"] and usual_align == ">" else usual_align)
    letters = (f"'{each}'" if each else "0" for each in (align, *parts.group("sign", "grouping", "type")))
    numbers = parts["width"] or 0, parts["precision"] or -1, bool(parts["alternate"]), bool(parts["z"])
    return f"&(Format){{{', '.join([syntax.string(fill), *letters, *(str(int(each)) for each in numbers)])}}}"
