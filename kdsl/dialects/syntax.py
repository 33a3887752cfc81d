"""Custom syntax from a template. Unlike xDSL's `assembly_format`, it need not repeat the types of operands.

That is possible because our IR has no jumps, so that the text defines each value before it uses it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, SymbolRefAttr, i64
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, Variadicity, VerificationContext
from xdsl.parser import Parser
from xdsl.printer import Printer

_TYPES, _ARGUMENTS = "types", ".args"


def syntax(template: str) -> tuple[Any, Any]:
    """An op's `print` and `parse`. In `template`, `{name}` is an operand, a property or a region.

    `{name.args}` are a region's arguments, and `{types}` those of the results, after a colon. Without it they must
    follow from the op's definition. Other attributes come before the first region, or else last.
    """
    pieces = re.split(r"\{([\w.]+)\}", template)
    parts = list(zip(pieces[::2], [*pieces[1::2], ""], strict=True))

    def print(op: IRDLOperation, printer: Printer) -> None:
        printer.print_string("" if template.startswith("{types}") else " ")
        first_region = _first_region(type(op))
        for text, name in parts:
            if name == first_region:
                printer.print_string(text.rstrip())
                printer.print_op_attributes(op.attributes, print_keyword=True)
                text = " "
            printer.print_string(text)
            if name:
                _print_field(op, name, printer)
        if first_region is None:
            printer.print_op_attributes(op.attributes)

    def parse(kind: type[IRDLOperation], parser: Parser) -> IRDLOperation:
        reader = _Reader(kind, parser)
        for text, name in parts:
            for token in re.findall(r"\w+|\S", text):
                parser.parse_characters(token)
            if name:
                reader.read(name)
        return reader.finish()

    return print, classmethod(parse)


def _first_region(kind: type[IRDLOperation]) -> str | None:
    return next((name for name, _ in kind.get_irdl_definition().regions), None)


def _print_field(op: Operation, name: str, printer: Printer) -> None:
    if name == _TYPES:
        printer.print_string(" : " if op.results else "")
        return printer.print_list(op.result_types, printer.print_attribute)
    if name.endswith(_ARGUMENTS):
        arguments = getattr(op, name.removesuffix(_ARGUMENTS)).block.args
        return printer.print_list(arguments, lambda each: printer.print_block_argument(each, each.type != i64))
    match getattr(op, name):
        case SSAValue() as value:
            printer.print_operand(value)
        case Region() as region:
            printer.print_region(region, print_entry_block_args=False)
        case IntegerAttr() as number:
            printer.print_int(number.value.data)
        case StringAttr() as text:
            printer.print_identifier_or_string_literal(text)
        case DenseArrayBase() as numbers:
            printer.print_string(str(list(numbers.get_values())))
        case Attribute() as attribute:
            printer.print_attribute(attribute)
        case values:
            printer.print_list(values, printer.print_operand)


def parse_value(parser: Parser) -> SSAValue:
    """An operand, with the type that its definition gave it."""
    operand = parser.parse_unresolved_operand()
    known = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(known):
        parser.raise_error(f"%{operand.operand_name} is not defined here", operand.span)
    return known[operand.index]


@dataclass
class _Reader:
    kind: type[IRDLOperation]
    parser: Parser
    fields: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)

    def read(self, name: str) -> None:
        parser, definition = self.parser, self.kind.get_irdl_definition()
        found: object
        if name == _TYPES:
            has_types = parser.parse_optional_punctuation(":")
            found = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type) if has_types else []
        elif name.endswith(_ARGUMENTS):
            found = self._list(self._argument)
        elif operand := dict(definition.operands).get(name):
            is_single = operand.variadicity is Variadicity.SINGLE
            found = parse_value(parser) if is_single else self._list(lambda: parse_value(parser))
        elif name in definition.properties:
            found = self._property(definition.properties[name].constr.get_bases() or set())
        else:
            if name == _first_region(self.kind) and (given := parser.parse_optional_attr_dict_with_keyword()):
                self.attributes = dict(given.data)
            found = parser.parse_region(self.fields.get(name + _ARGUMENTS))
        self.fields[name] = found

    def _list(self, item: Callable[[], Any]) -> list[Any]:
        start = self.parser.pos
        if self.parser.lexer.input.slice(start, start + 1) not in ("%", b"%"):
            return []
        return list(self.parser.parse_comma_separated_list(self.parser.Delimiter.NONE, item))

    def _argument(self) -> Parser.Argument:
        name = self.parser.parse_argument(expect_type=False)
        return name.resolve(self.parser.parse_type() if self.parser.parse_optional_punctuation(":") else i64)

    def _property(self, bases: set[type[Attribute]]) -> Attribute:
        parser = self.parser
        if bases == {IntegerAttr}:
            return IntegerAttr(parser.parse_integer(), i64)
        if bases == {StringAttr}:
            return StringAttr(parser.parse_identifier_or_str_literal())
        if bases == {DenseArrayBase}:
            numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            return DenseArrayBase.from_list(i64, numbers)
        return SymbolRefAttr(parser.parse_symbol_name()) if bases == {SymbolRefAttr} else parser.parse_attribute()

    def _result_types(self) -> Iterator[Attribute | Sequence[Attribute]]:
        results, given = self.kind.get_irdl_definition().results, self.fields.get(_TYPES)
        if given is None:
            yield from (each.constr.infer(VerificationContext(), length=1)[0] for _, each in results)
        elif results[0][1].variadicity is Variadicity.VARIADIC:
            yield given
        elif len(given) == len(results):
            yield from given
        else:
            self.parser.raise_error(f"{self.kind.name} needs the type of its result, after a colon")

    def finish(self) -> IRDLOperation:
        definition, fields = self.kind.get_irdl_definition(), self.fields
        return self.kind.build(
            operands=[fields[name] for name, _ in definition.operands],
            result_types=list(self._result_types()),
            properties={name: fields[name] for name in definition.properties if name in fields},
            attributes=self.attributes if definition.regions else self.parser.parse_optional_attr_dict(),
            regions=[fields[name] for name, _ in definition.regions],
        )
