"""IR as text, in both directions.

A location is printed only where the source line changes; the parser gives an op without one that of the op before.
"""

import functools
import io

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, gpu, math, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from kdsl.dialects import array, device, kd, launch, packed, sim, simd, tile
from kdsl.dialects.locations import UNKNOWN, positions_of

_DIALECTS = (builtin.Builtin, func.Func, arith.Arith, math.Math, scf.Scf, gpu.GPU)
_OWN_DIALECTS = (kd.KD, array.ARRAY, simd.SIMD, launch.LAUNCH, device.DEVICE, tile.TILE, sim.SIM, packed.PACKED)


class _LocatingPrinter(Printer):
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


@functools.cache
def context() -> Context:
    loaded = Context()
    for dialect in (*_DIALECTS, *_OWN_DIALECTS):
        loaded.load_dialect(dialect)
    return loaded


def parse(text: str) -> ModuleOp:
    module = Parser(context(), text).parse_module()
    location = module.location
    for op in module.walk():
        if op.location == UNKNOWN:
            op.location = location
        location = op.location
    return module
