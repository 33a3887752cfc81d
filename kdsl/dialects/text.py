"""IR as text, in both directions.

A location is printed only where the source line changes; the parser gives an op without one that of the op before.
"""

import bisect
import functools
import io

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, gpu, math, scf
from xdsl.dialects.builtin import LocationAttr, ModuleOp, i1, i64
from xdsl.ir import BlockArgument, Dialect, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from kdsl.dialects import array, device, foreign, kd, launch, packed, sim, simd, tile
from kdsl.dialects.locations import UNKNOWN, positions_of
from kdsl.dialects.opcodes import constant_of
from kdsl.interface.registry import registered_dialects

_DIALECTS = (builtin.Builtin, func.Func, arith.Arith, math.Math, scf.Scf, gpu.GPU)
OWN_DIALECTS = (
    kd.KD,
    array.ARRAY,
    simd.SIMD,
    launch.LAUNCH,
    device.DEVICE,
    tile.TILE,
    sim.SIM,
    packed.PACKED,
    foreign.FOREIGN,
)
_LONGEST_NUMBER = 8  # characters, in the name of a constant


def _name_for(value: SSAValue) -> str:
    """A constant is shared by all that need its number, so it goes by that rather than by one variable's name."""
    op = value.owner
    if isinstance(op, arith.ConstantOp) and (number := constant_of(value)) is not None:
        if value.type == i1:
            return "true" if number else "false"
        digits = f"{number}".replace("+", "")
        suffix = "" if value.type == i64 or isinstance(number, float) else f"_{value.type}"
        return f"c{digits}{suffix}" if len(digits) <= _LONGEST_NUMBER else "constant"
    if not value.name_hint and isinstance(op, kd.AxisQuery) and op.array.name_hint:
        return f"{op.array.name_hint}.{op.name.removeprefix('kd.')}{op.axis.value.data}"
    if isinstance(value, BlockArgument) and isinstance(
        outer := value.block.parent_op(), array.Iterating | array.ViewOp
    ):
        return array.counter_name(outer, value.index) if value.block.parent is outer.body else value.name_hint
    return value.name_hint


class _NamingPrinter(Printer):
    def print_ssa_value(self, value: SSAValue) -> str:
        own, value.name_hint = value.name_hint, _name_for(value)
        try:
            return super().print_ssa_value(value)
        finally:
            value.name_hint = own


class _LocatingPrinter(_NamingPrinter):
    _lines: tuple[tuple[str, int], ...] = ()

    def print_op(self, op: Operation) -> None:
        lines = tuple((position.file, position.line) for position in positions_of(op.location))
        changed = lines and lines != self._lines and not isinstance(op, (arith.ConstantOp, scf.YieldOp, kd.YieldOp))
        if changed:
            self._lines = lines
        super().print_op(op)
        if changed:
            self.print_string(" ")
            self.print_attribute(op.location)


def print_ir(op: Operation) -> str:
    stream = io.StringIO()
    _LocatingPrinter(stream).print_op(op)
    return stream.getvalue() + "\n"


def print_lines(root: Operation) -> list[tuple[str, LocationAttr]]:
    """Each line of the text, which here has no locations, with the location of the op that it is part of."""
    stream, starts = io.StringIO(), [(0, root.location)]

    class Recorder(_NamingPrinter):
        def print_op(self, op: Operation) -> None:
            around = starts[-1][1]
            starts.append((stream.tell(), UNKNOWN if isinstance(op, arith.ConstantOp) else op.location))
            super().print_op(op)
            starts.append((stream.tell() + 1, around))

    Recorder(stream).print_op(root)
    lines, end = [], -1
    for line in stream.getvalue().split("\n"):
        end += len(line) + 1
        lines.append((line, starts[bisect.bisect_right(starts, end, key=lambda start: start[0]) - 1][1]))
    return lines


def context() -> Context:
    """With the dialects that users have registered."""
    loaded = _own_context().clone()
    for dialect in registered_dialects():
        if loaded.get_optional_dialect(dialect.name) is None:
            loaded.load_dialect(dialect)
    return loaded


@functools.cache
def _own_context() -> Context:
    loaded = Context()
    for dialect in (*_DIALECTS, *OWN_DIALECTS):
        loaded.load_dialect(dialect)
    return loaded


def require_new_name(dialect: Dialect) -> None:
    if any(known.name == dialect.name and known is not dialect for known in (*_DIALECTS, *OWN_DIALECTS)):
        raise ValueError(f"kdsl has a dialect named {dialect.name!r} itself: choose another name")


def is_own(op_name: str) -> bool:
    """Whether it is of a dialect that kdsl itself uses."""
    return _own_context().get_optional_op(op_name) is not None


def parse(text: str, starts: dict[Operation, int] | None = None) -> ModuleOp:
    """`starts` gets each op's offset in the text."""

    class Recorder(Parser):
        def parse_operation(self) -> Operation:
            start = self.pos
            try:
                op = super().parse_operation()
            except (VerifyException, ValueError) as error:  # from making the op, and with no position
                self.raise_error(str(error).strip().partition("\n")[0], start)
            if starts is not None:
                starts[op] = start
            return op

    module = Recorder(context(), text).parse_module()
    location = module.location
    for op in module.walk():
        if op.location == UNKNOWN:
            op.location = location
        location = op.location
    return module
