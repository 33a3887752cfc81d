"""Finds the tiles that a block's loop can fetch for its next iteration, while it works on those of this one."""

from collections.abc import Iterable

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import is_opaque, read_in, written_in
from kdsl.analysis.slices import Slices, inputs_of
from kdsl.dialects import kd
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import Failing, Loop, body_ops, counter
from kdsl.rewrites.gpu.blocks.groups import Body
from kdsl.rewrites.gpu.blocks.storage import Storage


def find_prefetches(body: Body, storage: Storage, copies: Iterable[kd.StoreOp]) -> dict[Operation, list[Operation]]:
    """For each loop, the statements that run one iteration ahead. Their arrays get a second place in `storage`."""
    found: dict[Operation, list[Operation]] = {}
    for array in dict.fromkeys(store.array for store in copies):
        loop = body.arrays[array].parent_op()
        if isinstance(loop, Loop) and loop in body.around and (fills := _fills(body, loop, array)):
            if storage.alternate(array, loop):
                found.setdefault(loop, []).extend(fills)
    return found


def _fills(body: Body, loop: Loop, array: SSAValue) -> list[Operation] | None:
    ops, slices = body_ops(loop.body.block), Slices([loop])
    fills = [op for op in ops if array in written_in(op)]
    if any(op.results or written_in(op) != [array] for op in fills):
        return None
    if not all(body.is_global(each) and body.scope.is_constant(each) for op in fills for each in read_in(op)):
        return None
    earlier = ops[: ops.index(fills[-1]) + 1]
    if any(array in read_in(op) for op in earlier):
        return None
    if any(isinstance(inner, Failing | scf.WhileOp) or is_opaque(inner) for op in earlier for inner in op.walk()):
        return None  # a check may be what keeps a load in range
    inputs = [value for op in fills for value in inputs_of(op)]
    is_computed = all(is_arithmetic(op) or op is array.owner for op in slices.needed_for(inputs))
    return fills if is_computed and slices.variables(*inputs) <= {counter(loop)} else None
