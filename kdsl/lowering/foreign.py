"""Shows the optimiser what foreign code can reach, and keeps each kind of call to its target."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import base_of, roots_of
from kdsl.dialects import foreign, kd
from kdsl.dialects.builder import Builder, segments
from kdsl.dialects.locations import refusal
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import blocks_of, defined_in, enclosing, passed_on, replace
from kdsl.dialects.types import ArrayType
from kdsl.rewrites.watching import step


@step
def lend_arrays(function: func.FuncOp) -> None:
    """An address may be kept in a variable, in memory or by a library, so each call gets every array that has given
    one. Passes then keep those arrays whole, up to date and alive, as they do for any op that they do not know.
    """
    if not any(isinstance(op, foreign.CallOp) for op in function.walk()):
        return
    addresses = [op for op in function.walk() if isinstance(op, kd.AddressOp)]
    for op in addresses:
        _refuse_to_outlive(op)
    exposed = {root for op in addresses for root in roots_of(op.array)}

    def is_lent(value: SSAValue) -> bool:
        return isinstance(value.type, ArrayType) and base_of(value) is value and bool(exposed & roots_of(value))

    other = [each for each in function.args if isinstance(each.type, ArrayType) and each not in exposed]

    def visit(block: Block, outer: Sequence[SSAValue]) -> None:
        lent = [*outer, *filter(is_lent, block.args)]
        for op in block.ops:
            if isinstance(op, foreign.CallOp):
                arguments = list(op.arguments)
                op.set_operands([*arguments, *lent, *other])
                op.properties.update(segments(arguments, lent, other))
            for inner in blocks_of(op):
                visit(inner, lent)
            lent += filter(is_lent, op.results)

    visit(function.body.block, ())


def _refuse_to_outlive(address: kd.AddressOp) -> None:
    """A new array ends with the block that made it unless it is handed on, where in Python its name would keep it."""
    base = base_of(address.array)
    home = next((op for op in enclosing(address) if base in defined_in(op)), None)
    if home is None or isinstance(home, func.FuncOp) or roots_of(base).isdisjoint(inside := defined_in(home)):
        return
    for user in _users_of(address.result):
        is_handed_on = user.parent_op() is home and user.next_op is None
        if is_handed_on or (isinstance(user, kd.Write) and not roots_of(user.array) <= inside):
            raise refusal(
                address,
                "This address leaves the branch or loop body in which its array was made, and would outlive it. "
                "Hand on the array, and take its address afterwards.",
            )


def _users_of(address: SSAValue) -> Iterator[Operation]:
    """Also those of the numbers that are computed from it."""
    seen, pending = {address}, [address]
    while pending:
        for use in pending.pop().uses:
            yield (user := use.operation)
            following = user.results if is_arithmetic(user) else passed_on(user, use.index) or ()
            pending += (new := [value for value in following if value.type != i1 and value not in seen])
            seen.update(new)


def keep_to_target(root: Operation, *, on_gpu: bool, can_offload: bool) -> None:
    for op in [op for op in root.walk() if isinstance(op, foreign.CallOp | foreign.OffloadOp)]:
        if isinstance(op, foreign.CallOp) and on_gpu:
            called = f"`{name}`" if (name := op.callee.data.name) else "a ctypes function"
            raise refusal(op, f'A GPU cannot call {called}, which is code for the CPU. Use host arrays and "cpu".')
        if isinstance(op, foreign.OffloadOp) and not can_offload:
            replace(op, [Builder.before(op).constant(False, i1)])
