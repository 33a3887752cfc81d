"""Gives the loops that a schedule binds the form that `kdsl.blocks` and `kdsl.threads` have."""

from xdsl.dialects import func
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import Loop, enclosing, is_placed, loops_in, replace
from kdsl.rewrites.parallelism import set_parallel


def complete_grids(version: func.FuncOp) -> None:
    """Threads get blocks if they have none. The other loops around and inside them run in order."""
    for loop in loops_in(version):
        if kd.THREADS in loop.attributes and not any(map(is_placed, enclosing(loop))):
            free = [op for op in enclosing(loop) if isinstance(op, kd.ParallelOp) and kd.SCHEDULED in op.attributes]
            for outer in free:
                outer.attributes[kd.BLOCKS] = UnitAttr()
            if not free:
                _put_in_block(loop)
    bound = [loop for loop in loops_in(version) if is_placed(loop) and kd.SCHEDULED in loop.attributes]
    serial = {outer for loop in bound for outer in enclosing(loop)}
    serial.update(inner for loop in bound if kd.THREADS in loop.attributes for inner in loops_in(loop))
    for loop in loops_in(version):
        if loop in serial and not is_placed(loop):
            loop.attributes[kd.SERIAL] = UnitAttr()
            if isinstance(loop, kd.ParallelOp):
                set_parallel(loop, False)


def _put_in_block(loop: Loop) -> None:
    b = Builder.before(loop)

    def body(_: SSAValue, values: Values) -> Values:
        return Copier(b).copy_loop(loop, loop.lb, loop.ub, values, parallel=True).results

    results = b.loop(0, 1, loop.iter_args, body, parallel=True, name="block")
    b.last.attributes.update(dict.fromkeys((kd.SCHEDULED, kd.BLOCKS), UnitAttr()))
    replace(loop, results)
