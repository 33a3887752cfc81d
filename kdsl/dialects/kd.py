"""The `kd` dialect: arrays, checks, parallel loops, and the scalar operations that `arith` and `math` lack."""

import string
from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, StringAttr, SymbolRefAttr, f32, f64, i1, i64
from xdsl.dialects.utils import AbstractYieldOperation, print_assignment
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import (
    AnyAttr,
    AttrSizedOperandSegments,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, MemoryReadEffect, MemoryWriteEffect, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from kdsl.dialects.regions import PrimitiveOp, RegionOp
from kdsl.dialects.syntax import parse_value, syntax
from kdsl.dialects.types import ArrayType, array_type, element_of, is_float, text_of
from kdsl.interface.abi import MAX_ERROR_VALUES

RARELY = "kd.rarely"
"""An attribute of an `scf.if` whose first branch is seldom taken."""
BORDER = "kd.border"
"""An attribute of a loop over the few iterations at the edge of another, which are not worth optimising."""
ACCURATE = "kd.accurate"
"""An attribute of a loop whose floating-point sums must not lose more to rounding as it grows longer."""
INDEPENDENT = "kd.independent"
"""An attribute of a loop of an array operation. Apart from what it carries, its iterations are independent, unless the
arguments that it writes overlap."""
RUNNING = "kd.running"
"""An attribute of the loop of `np.cumsum`, whose running sums may be taken in another order."""
LANES = "kd.lanes"
"""An attribute of a loop that was made to become lanes, so that none around it or inside it is chosen."""
NAME = "kd.name"
"""An attribute of a loop, by which the steps of a schedule know it."""
SCHEDULED = "kd.scheduled"
"""An attribute of a loop that a schedule has put where it is."""
PROVED = "kd.proved"
"""An attribute of a parallel loop whose independence was proved before its indices were made harder to read."""
SERIAL = "kd.serial"
"""An attribute of a loop that is to run in order, though it need not."""
TASKS, UNROLLED = "kd.tasks", "kd.unrolled"
"""Attributes of the loops that a schedule gives to the CPU's threads, and of those that it unrolls."""
ANY_ORDER = "kd.any_order"
"""An attribute of a new array whose axes may lie in memory as those of its operands do, like a ufunc's result."""
PICKED = "kd.picked"
"""An attribute of a store that assigns through a mask or an array of indices."""
RESULT = "kd.result"
"""An attribute of a `kd.alloc` whose memory the kernel may return."""
BLOCKS, THREADS = "kd.blocks", "kd.threads"
"""Attributes of the loops that `kdsl.blocks` and `kdsl.threads` make, one for each extent."""
SHARED = "kd.shared"
"""An attribute of a `kd.alloc` that `kdsl.shared` makes."""
DTYPE = "kd.dtype"
"""An attribute of integer arithmetic at `traced`: the dtype of its operands, or "int" for Python's."""
KEEP = "keep"
"""The combiner of a `kd.atomic` that only reads."""
_COMBINERS = {
    False: "addi muli andi ori xori minsi maxsi minui maxui",
    True: "addf mulf min max minimumf maximumf minnumf maxnumf",
}


def verify_access(op: Operation, array: SSAValue, rank: int, value: SSAValue) -> None:
    type = array_type(array)
    if rank != type.index_count or element_of(value.type) != type.scalar:
        raise VerifyException(f"{op.name} on {type} takes {type.index_count} indices and a value of type {type.scalar}")


def _verify_combiner(combiner: StringAttr, value: SSAValue) -> None:
    if combiner.data not in (KEEP, *_COMBINERS[is_float(value.type)].split()):
        raise VerifyException(f"{combiner.data} does not combine {value.type}")


class AxisQuery(IRDLOperation):
    array = operand_def(ArrayType)
    axis = prop_def(IntegerAttr[I64])
    result = result_def(i64)

    traits = traits_def(Pure())
    print, parse = syntax("{array}, {axis}")


@irdl_op_definition
class DimOp(AxisQuery):
    name = "kd.dim"


@irdl_op_definition
class StrideOp(AxisQuery):
    """In elements."""

    name = "kd.stride"


@irdl_op_definition
class AddressOp(IRDLOperation):
    """Of the element at index zero."""

    name = "kd.address"
    array = operand_def(ArrayType)
    result = result_def(i64)

    traits = traits_def(Pure())
    print, parse = syntax("{array}")


@irdl_op_definition
class ViewOp(IRDLOperation):
    """The array with its leading indices fixed, and the unit axis that the result's type claims."""

    name = "kd.view"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)
    result = result_def(ArrayType)

    traits = traits_def(Pure())
    print, parse = syntax("{array}[{indices}]{types}")


@irdl_op_definition
class StridedOp(IRDLOperation):
    """The memory from `array[indices]` on, under another shape and strides, and maybe as another dtype.

    Its elements are all elements of `array`, or parts of them. If it has none, its address is that of `array`.
    """

    name = "kd.strided"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)
    shape = var_operand_def(i64)
    strides = var_operand_def(i64)
    result = result_def(ArrayType)

    irdl_options = (AttrSizedOperandSegments(),)
    traits = traits_def(Pure())
    print, parse = syntax("{array}[{indices}] shape({shape}) strides({strides}){types}")


@irdl_op_definition
class ScratchOp(IRDLOperation):
    """An uninitialised array of constant shape, in C order, on the thread's stack until its block ends."""

    name = "kd.scratch"
    shape = var_operand_def(i64)
    result = result_def(ArrayType)

    print, parse = syntax("({shape}){types}")


@irdl_op_definition
class AllocOp(IRDLOperation):
    """An uninitialised array in C order, whose extents are not negative. May raise MemoryError.

    It lasts until a `kd.free`, or else until its call or its task ends, unless it is returned.
    """

    name = "kd.alloc"
    shape = var_operand_def(i64)
    result = result_def(ArrayType)

    print, parse = syntax("({shape}){types}")


@irdl_op_definition
class AbsentOp(IRDLOperation):
    """An array without elements, for a variable that has no value on this path."""

    name = "kd.absent"
    result = result_def(ArrayType)

    traits = traits_def(Pure())
    print, parse = syntax("{types}")


@irdl_op_definition
class FreeOp(IRDLOperation):
    """Releases the allocation in which `array` lies, if there is one and none of `kept` lies in it too."""

    name = "kd.free"
    array = operand_def(ArrayType)
    kept = var_operand_def(ArrayType)

    print, parse = syntax("{array} keeping({kept})")


@irdl_op_definition
class LoadOp(IRDLOperation):
    """Its indices, like those of every access, are in range: `kd.index` has seen to that, or a proof."""

    name = "kd.load"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)
    result = result_def()

    traits = traits_def(MemoryReadEffect())
    print, parse = syntax("{array}[{indices}]{types}")

    def verify_(self) -> None:
        verify_access(self, self.array, len(self.indices), self.result)


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """A hint that an element will soon be read. It changes nothing and never fails, so any indices will do."""

    name = "kd.prefetch"
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)

    print, parse = syntax("{array}[{indices}]")

    def verify_(self) -> None:
        if len(self.indices) != (type := array_type(self.array)).index_count:
            raise VerifyException(f"kd.prefetch on {type} takes {type.index_count} indices")


class Write(IRDLOperation):
    value = operand_def()
    array = operand_def(ArrayType)
    indices = var_operand_def(i64)

    def verify_(self) -> None:
        verify_access(self, self.array, len(self.indices), self.value)


@irdl_op_definition
class StoreOp(Write):
    name = "kd.store"

    traits = traits_def(MemoryWriteEffect())
    print, parse = syntax("{value}, {array}[{indices}]")


@irdl_op_definition
class UpdateOp(Write):
    """Combines `value` into an element that other iterations update too. Atomic on a GPU.

    A float32 element may take a float64 value, and is then rounded once, after they are combined.
    """

    name = "kd.update"
    combiner = prop_def(StringAttr)

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    print, parse = syntax("{combiner} {value}, {array}[{indices}]")

    def verify_(self) -> None:
        _verify_combiner(self.combiner, self.value)
        if (self.value.type, array_type(self.array).scalar) != (f64, f32):
            super().verify_()


class Atomic(Write):
    """Changes an element in one step on every target, and gives what it held."""

    result = result_def()

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())


@irdl_op_definition
class AtomicOp(Atomic):
    name = "kd.atomic"
    combiner = prop_def(StringAttr)

    print, parse = syntax("{combiner} {value}, {array}[{indices}]{types}")

    def verify_(self) -> None:
        _verify_combiner(self.combiner, self.value)
        super().verify_()


@irdl_op_definition
class CompareSwapOp(Atomic):
    """Stores `value` if the element has the bits of `expected`."""

    name = "kd.compare_swap"
    expected = operand_def()

    print, parse = syntax("{value}, {array}[{indices}] if {expected}{types}")


@irdl_op_definition
class IndexOp(IRDLOperation):
    """Python's indexing: a negative index counts from the end, and one out of range raises IndexError."""

    name = "kd.index"
    index = operand_def(i64)
    extent = operand_def(i64)
    axis = prop_def(IntegerAttr[I64])
    result = result_def(i64)

    assembly_format = "$index `in` $extent `axis` $axis attr-dict"


@irdl_op_definition
class CheckOp(IRDLOperation):
    """Raises `kind` unless `condition` holds.

    For each value `message` has `{}`, `{u}` (unsigned) or `{f}` (the bits of a float64); `{{` and `}}` are braces.
    """

    name = "kd.check"
    condition = operand_def(i1)
    values = var_operand_def(i64)
    kind = prop_def(StringAttr)
    message = prop_def(StringAttr)

    print, parse = syntax("{condition} else {kind} {message}({values})")

    def verify_(self) -> None:
        fields = [field for _, field, _, _ in string.Formatter().parse(text_of(self.message)) if field is not None]
        if not set(fields) <= {"", "u", "f"} or not len(fields) == len(self.values) <= MAX_ERROR_VALUES:
            raise VerifyException(f"its message needs a field for each of its values, {MAX_ERROR_VALUES} at most")


@irdl_op_definition
class PrintOp(IRDLOperation):
    """Its properties and values are the arguments of `kdsl.interface.abi.PRINT`."""

    name = "kd.print"
    values = var_operand_def(i64)
    template = prop_def(StringAttr)
    classes = prop_def(StringAttr)

    assembly_format = "$template `(` $values `)` $classes attr-dict"


@irdl_op_definition
class PollOp(IRDLOperation):
    """A point at which a signal, such as Ctrl-C, can end the call."""

    name = "kd.poll"

    assembly_format = "attr-dict"


@irdl_op_definition
class AttemptOp(IRDLOperation):
    """A call whose errors are dropped. The first result says whether it succeeded, and so whether the others count."""

    name = "kd.attempt"
    arguments = var_operand_def()
    callee = prop_def(SymbolRefAttr)
    outputs = var_result_def()

    print, parse = syntax("{callee}({arguments}){types}")


@irdl_op_definition
class DeferOp(IRDLOperation):
    """Leaves the call to a version of the kernel that assumes less."""

    name = "kd.defer"
    outputs = var_result_def()

    assembly_format = "attr-dict (`:` type($outputs)^)?"


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    name = "kd.yield"

    traits = traits_def(IsTerminator(), Pure())


@irdl_op_definition
class ParallelOp(IRDLOperation):
    """Like `scf.for`, but the iterations may run in any order or at once. What it carries are reductions."""

    name = "kd.parallel"
    lb = operand_def(i64)
    ub = operand_def(i64)
    step = operand_def(i64)
    iter_args = var_operand_def()
    res = var_result_def()
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        block, carried = self.body.block, self.iter_args.types
        if not isinstance(block.last_op, YieldOp):
            raise VerifyException("kd.parallel must end in kd.yield")
        if not block.arg_types == (i64, *carried) or not carried == self.res.types == block.last_op.operand_types:
            raise VerifyException("kd.parallel must take, yield and return the types that it carries")

    def print(self, printer: Printer) -> None:
        counter, *carried = self.body.block.args
        for word, value in ((" ", counter), (" = ", self.lb), (" to ", self.ub), (" step ", self.step)):
            printer.print_string(word)
            printer.print_ssa_value(value)
        if carried:
            printer.print_string(" iter_args")
            with printer.in_parens():
                pairs = zip(carried, self.iter_args, strict=True)
                printer.print_list(pairs, lambda pair: print_assignment(printer, *pair))
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False, print_block_terminators=bool(carried))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def after(word: str) -> SSAValue:
            parser.parse_characters(word)
            return parse_value(parser)

        def assignment() -> tuple[Parser.Argument, SSAValue]:
            name, value = parser.parse_argument(expect_type=False), after("=")
            return name.resolve(value.type), value

        (counter, lower), upper, step = assignment(), after("to"), after("step")
        carries = parser.parse_optional_keyword("iter_args")
        pairs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, assignment) if carries else []
        attributes = parser.parse_optional_attr_dict_with_keyword()
        body = parser.parse_region([counter, *(argument for argument, _ in pairs)])
        if not isinstance(body.blocks[0].last_op, YieldOp):
            body.blocks[0].add_op(YieldOp())
        return cls.create(
            operands=[lower, upper, step, *(value for _, value in pairs)],
            result_types=[value.type for _, value in pairs],
            attributes=attributes.data if attributes else {},
            regions=[body],
        )


@irdl_op_definition
class LookupOp(IRDLOperation):
    """An entry of a constant table, which holds each entry's bits. An index out of range gives the last entry."""

    name = "kd.lookup"
    index = operand_def()
    table = prop_def(DenseArrayBase[I64])
    result = result_def()

    traits = traits_def(Pure())
    print, parse = syntax("{table}[{index}]{types}")

    def verify_(self) -> None:
        if not len(self.table):
            raise VerifyException("its table has no entry")


class BinaryOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", AnyAttr())
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)

    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


@irdl_op_definition
class FloorModOp(BinaryOp):
    """The remainder of `arith.floordivsi`, with the divisor's sign."""

    name = "kd.floormod"


@irdl_op_definition
class MaxOp(BinaryOp):
    """Python's `max` of floats: `rhs` if it is greater, else `lhs`."""

    name = "kd.max"


@irdl_op_definition
class MinOp(BinaryOp):
    """Python's `min` of floats: `rhs` if it is less, else `lhs`."""

    name = "kd.min"


@irdl_op_definition
class FmodOp(BinaryOp):
    name = "kd.fmod"


@irdl_op_definition
class HypotOp(BinaryOp):
    name = "kd.hypot"


class UnaryOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", AnyAttr())
    operand = operand_def(T)
    result = result_def(T)

    traits = traits_def(Pure())
    assembly_format = "$operand attr-dict `:` type($result)"


@irdl_op_definition
class ErfcOp(UnaryOp):
    name = "kd.erfc"


@irdl_op_definition
class RoundedOp(UnaryOp):
    """Its operand, which is not to be fused with what uses it."""

    name = "kd.rounded"


# The next five compute shapes. Each has a usual outcome, which a version of the kernel may prove or assume.


@irdl_op_definition
class UsuallyOp(UnaryOp):
    """Its operand, a condition that is usually true."""

    name = "kd.usually"


@irdl_op_definition
class ExtentOp(UnaryOp):
    """Its operand, or 0 if that is negative. Nothing that depends on it runs if it is above MAX_EXTENT."""

    name = "kd.extent"


@irdl_op_definition
class BoundOp(BinaryOp):
    """Where the bound `lhs` of a slice falls, from 0 to the extent `rhs`."""

    name = "kd.bound"


@irdl_op_definition
class MeetOp(BinaryOp):
    """The extent to which two broadcast: `rhs` if `lhs` is 1, else `lhs`."""

    name = "kd.meet"


@irdl_op_definition
class StretchOp(IRDLOperation):
    """For an `index` below `full`, that of an axis of extent `own` which is broadcast to it: 0 if `own` is 1."""

    name = "kd.stretch"
    index = operand_def(i64)
    own = operand_def(i64)
    full = operand_def(i64)
    result = result_def(i64)

    traits = traits_def(Pure())
    assembly_format = "$index `,` $own `to` $full attr-dict"


SHAPE_OPS = (UsuallyOp, ExtentOp, BoundOp, MeetOp, StretchOp)
SCALAR_OPS: tuple[type[Operation], ...] = (FloorModOp, MaxOp, MinOp, FmodOp, HypotOp, ErfcOp, RoundedOp, *SHAPE_OPS)
_ARRAY_OPS: list[type[Operation]] = [DimOp, StrideOp, AddressOp, ViewOp, StridedOp, LoadOp, StoreOp, UpdateOp]
_ARRAY_OPS += [AtomicOp, CompareSwapOp, PrefetchOp, ScratchOp, AllocOp, AbsentOp, FreeOp]
_CONTROL_OPS: list[type[Operation]] = [IndexOp, CheckOp, PrintOp, PollOp, AttemptOp, DeferOp, ParallelOp, YieldOp]
KD = Dialect("kd", [*_ARRAY_OPS, *_CONTROL_OPS, PrimitiveOp, RegionOp, LookupOp, *SCALAR_OPS], [ArrayType])
