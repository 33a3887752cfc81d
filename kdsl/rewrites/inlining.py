"""Takes away what users put around code: primitives, labelled regions and functions."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import functions_of, is_kernel, kernel_of
from kdsl.dialects.locations import refusal
from kdsl.dialects.regions import PrimitiveOp, RegionOp
from kdsl.dialects.structure import body_ops, erase, replace, yielded
from kdsl.rewrites.watching import step


@step
def inline_regions(root: Operation) -> bool:
    """kd.primitive { f(x) }  ->  f(x), and likewise `kd.region`."""
    found = [op for op in root.walk() if type(op) is PrimitiveOp or type(op) is RegionOp]
    for op in found:
        b = Builder.before(op)
        for inner in body_ops(op.body.block):
            b.insert(inner)
        replace(op, yielded(op.body.block))
    return bool(found)


@step
def inline_calls(module: ModuleOp) -> None:
    """Only the kernel is lowered and scheduled, so the functions that a pass has added become part of it."""
    helpers = {each.sym_name.data: each for each in functions_of(module) if each.body.blocks and not is_kernel(each)}
    for depth in range(len(helpers) + 1 if helpers else 0):
        for call in [op for op in kernel_of(module).walk() if isinstance(op, func.CallOp)]:
            if helper := helpers.get(call.callee.string_value()):
                if depth == len(helpers):
                    raise refusal(call, f"The function {helper.sym_name.data} calls itself, which kdsl cannot compile.")
                replace(call, Copier(Builder.before(call)).inline(helper.body.block, call.arguments))
    for helper in helpers.values():
        erase(helper)
