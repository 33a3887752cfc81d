"""Run-time errors. A failing check writes its site's number and values to a record, which the entry turns into text."""

import functools
import string
from typing import NamedTuple

from llvmlite import ir
from xdsl.ir import Operation

from kdsl.codegen.values import I8, I32, I64, POINTER, Native, byte_offset, c_string, call, constant_global
from kdsl.dialects.locations import positions_of
from kdsl.interface.abi import MAX_ERROR_VALUES, POSITION_MARK, RECORD_BYTES, SET_ERROR

_CONVERSIONS = {"": "%lld", "u": "%llu", "f": "%.17g"}
_NUMBER_BYTES = 32


class _Site(NamedTuple):
    kind: str
    format: str  # for printf
    floats: tuple[bool, ...]  # for each value, up to the last float


class ErrorSites:
    def __init__(self) -> None:
        self._numbers: dict[_Site, int] = {}

    def number(self, op: Operation, kind: str, message: str) -> int:
        text, floats = "", []
        for literal, field, _, _ in string.Formatter().parse(message):
            text += _as_format(literal) + ("" if field is None else _CONVERSIONS[field])
            floats += [] if field is None else [field == "f"]
        text += "".join(
            _as_format(f"{POSITION_MARK}{file}:{line}:{column}") for file, line, column in positions_of(op.location)
        )
        site = _Site(kind, text, tuple(floats) if any(floats) else ())
        return self._numbers.setdefault(site, len(self._numbers) + 1)

    def report(self, b: Native, record: Native) -> None:
        """Format the record's message and hand it to the caller's error handler."""
        sites, text_at = list(self._numbers), functools.cache(functools.partial(c_string, b.module))
        table = ir.ArrayType(POINTER, 2 * len(sites))([text_at(text) for site in sites for text in site[:2]])
        number, *values = (b.load(byte_offset(b, record, at), typ=I64) for at in range(0, RECORD_BYTES, 8))
        row = byte_offset(b, constant_global(b.module, table), b.mul(b.sub(number, I64(1)), I64(16)))
        size = max(4 * len(site.format) for site in sites) + MAX_ERROR_VALUES * _NUMBER_BYTES
        buffer = b.alloca(I8, size)
        snprintf = ir.Function(b.module, ir.FunctionType(I32, [POINTER, I64, POINTER], var_arg=True), "snprintf")
        format, done = b.load(byte_offset(b, row, 8), typ=POINTER), b.append_basic_block()
        blocks = {floats: b.append_basic_block() for floats in dict.fromkeys([(), *(site.floats for site in sites)])}
        switch = b.switch(number, blocks[()])
        for site in sites:
            if site.floats:
                switch.add_case(I64(self._numbers[site]), blocks[site.floats])
        for floats, block in blocks.items():
            b.position_at_end(block)
            typed = [
                b.bitcast(v, ir.DoubleType()) if floats[at : at + 1] == (True,) else v for at, v in enumerate(values)
            ]
            b.call(snprintf, [buffer, I64(size), format, *typed])
            b.branch(done)
        b.position_at_end(done)
        call(b, SET_ERROR, ir.VoidType(), b.load(row, typ=POINTER), byte_offset(b, buffer, 0))


def record_error(b: Native, record: Native, site: int, values: list[Native]) -> None:
    """Of the threads that fail, the first to come keeps the record."""
    name = f"record_error{len(values)}"
    if name not in b.module.globals:
        function = ir.Function(
            b.module, ir.FunctionType(ir.VoidType(), [record.type, *[I64] * (1 + len(values))]), name
        )
        function.linkage = "internal"
        function.attributes.add("cold")
        own, (target, number, *shown) = ir.IRBuilder(function.append_basic_block()), function.args
        # On a GPU the record is across the bus, where a read is far cheaper than an atomic.
        with own.if_then(own.icmp_signed("!=", own.load_atomic(target, "monotonic", 8, typ=I64), I64(0))):
            own.ret_void()
        with own.if_then(own.extract_value(own.cmpxchg(target, I64(0), number, "monotonic"), 1)):
            for position, value in enumerate(shown, 1):
                own.store(value, byte_offset(own, target, 8 * position))
        own.ret_void()
    b.call(b.module.globals[name], [record, I64(site), *values])


def _as_format(text: str) -> str:
    return text.replace("%", "%%")
