"""The `launch` dialect: work that the host hands to the thread pool or to a GPU."""

from xdsl.dialects.builtin import I64, IntegerAttr, SymbolRefAttr, i64
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, Pure, RecursiveMemoryEffect

from kdsl.dialects.syntax import syntax
from kdsl.dialects.types import ArrayType

RESIDENT_BLOCKS = "launch.resident_blocks"
"""An attribute of a `gpu.func`, from its `launch.grid`."""
READ_ONLY = "launch.read_only"
"""An attribute of a `gpu.func`: the positions of the arrays whose memory nothing changes while it runs."""


@irdl_op_definition
class TasksOp(IRDLOperation):
    """Runs its body on ranges `(first, last)` that cover `0 .. count`, on any threads. `work` is in cycles."""

    name = "launch.tasks"
    count = operand_def(i64)
    work = operand_def(i64)
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())
    print, parse = syntax("({body.args}) in {count} work {work} {body}")


@irdl_op_definition
class RunTasksOp(IRDLOperation):
    """`launch.tasks` with its body outlined: the callee takes `first`, `last` and the captured values."""

    name = "launch.run_tasks"
    count = operand_def(i64)
    work = operand_def(i64)
    captured = var_operand_def()
    callee = prop_def(SymbolRefAttr)

    print, parse = syntax("{callee}({captured}) in {count} work {work}")


@irdl_op_definition
class GridOp(IRDLOperation):
    """Runs its body on each thread of a GPU grid, with `(block, thread, blocks)`. There is at least one block.

    Unless `resident_blocks` is 0, a thread gets so few registers that as many blocks fit a multiprocessor.
    """

    name = "launch.grid"
    blocks = operand_def(i64)
    shared_bytes = operand_def(i64)
    block_size = prop_def(IntegerAttr[I64])
    resident_blocks = prop_def(IntegerAttr[I64])
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())
    print, parse = syntax(
        "({body.args}) in {blocks} blocks of {block_size} shared {shared_bytes} resident {resident_blocks} {body}"
    )


@irdl_op_definition
class WorkspaceOp(IRDLOperation):
    """An array of `length` elements, `offset` bytes into the device memory that belongs to this call."""

    name = "launch.workspace"
    offset = prop_def(IntegerAttr[I64])
    length = prop_def(IntegerAttr[I64])
    result = result_def(ArrayType)

    traits = traits_def(Pure())
    print, parse = syntax("{length} at {offset}{types}")


@irdl_op_definition
class FetchOp(IRDLOperation):
    """Waits for the device, and gives the host the first element of a device array."""

    name = "launch.fetch"
    array = operand_def(ArrayType)
    result = result_def()

    traits = traits_def(MemoryReadEffect())
    print, parse = syntax("{array}{types}")


LAUNCH = Dialect("launch", [TasksOp, RunTasksOp, GridOp, WorkspaceOp, FetchOp])
