"""The `foreign` dialect: calls of code that kdsl did not compile."""

from xdsl.dialects.builtin import I64, ArrayAttr, DenseArrayBase, StringAttr, i1
from xdsl.ir import Data, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType, is_half, lanes_of, text_attr, text_of
from kdsl.interface.imports import CFunction


@irdl_attr_definition
class CalleeAttr(Data[CFunction]):
    """`#foreign.callee<"j0" in "libm.so.6">`. The text has no address."""

    name = "foreign.callee"

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(text_attr(self.data.name))
            printer.print_string(" in ")
            printer.print_attribute(text_attr(self.data.library))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> CFunction:
        with parser.in_angle_brackets():
            name = text_of(StringAttr(parser.parse_str_literal()))
            parser.parse_keyword("in")
            return CFunction(name, text_of(StringAttr(parser.parse_str_literal())))


@irdl_op_definition
class CallOp(IRDLOperation):
    """Calls a C function on the CPU, with addresses as i64.

    From `loops` on, it lists the arrays that the callee may read and write: the `lent` ones, whose address the kernel
    takes anywhere, and the `other` arguments, whose address the callee can only have from elsewhere.
    """

    name = "foreign.call"
    arguments = var_operand_def()
    lent = var_operand_def(ArrayType)
    other = var_operand_def(ArrayType)
    callee = prop_def(CalleeAttr)
    outputs = var_result_def()

    irdl_options = (AttrSizedOperandSegments(),)
    print, parse = syntax("{callee}({arguments}) lent({lent}) other({other}){types}")

    def verify_(self) -> None:
        types = (*self.arguments.types, *self.result_types)
        if len(self.outputs) > 1 or any(isinstance(it, ArrayType) or lanes_of(it) or is_half(it) for it in types):
            raise VerifyException("it takes integers and floats of 32 or 64 bits, and gives at most one")


@irdl_op_definition
class WritableOp(IRDLOperation):
    """Whether the array is no read-only argument, nor a view of one. Each version knows."""

    name = "foreign.writable"
    array = operand_def(ArrayType)
    result = result_def(i1)

    print, parse = syntax("{array}")


@irdl_op_definition
class OffloadOp(IRDLOperation):
    """Has a C++ function queue work on the GPU's stream, and says whether it did. On other targets it never does.

    `writes` are the positions of the arguments that the work writes. `sources` together define the function.
    """

    name = "foreign.offload"
    arguments = var_operand_def()
    callee = prop_def(StringAttr)
    writes = prop_def(DenseArrayBase[I64])
    includes = prop_def(ArrayAttr[StringAttr])
    sources = prop_def(ArrayAttr[StringAttr])
    result = result_def(i1)

    print, parse = syntax("{callee}({arguments}) writes {writes} includes {includes} sources {sources}")

    @property
    def written(self) -> list[SSAValue]:
        return [self.arguments[int(position)] for position in self.writes.get_values()]

    def verify_(self) -> None:
        arrays = {at for at, type in enumerate(self.arguments.types) if isinstance(type, ArrayType)}
        if not arrays.issuperset(self.writes.get_values()) or any(map(lanes_of, self.arguments.types)):
            raise VerifyException("it takes arrays and scalars, and writes only arrays among them")


FOREIGN = Dialect("foreign", [CallOp, WritableOp, OffloadOp], [CalleeAttr])
