"""Small edits and questions."""

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import writers_in
from kdsl.dialects.foreign import OffloadOp
from kdsl.dialects.functions import STRICT, is_kernel, kernel_of, parameters_of
from kdsl.dialects.structure import enclosing
from kdsl.interface.names import NameSupply
from kdsl.ir.retyping import values_in
from kdsl.rewrites.user.walking import substitute


def parameter(op: Operation, name: str) -> SSAValue:
    """The kernel's parameter of this name, as `op` or the module `op` has it. Tasks and grids at `split` have none."""
    functions = [kernel_of(op)] if isinstance(op, ModuleOp) else [op, *enclosing(op)]
    function = next((each for each in functions if isinstance(each, func.FuncOp)), None)
    module = op.get_toplevel_object()
    if function is not None and isinstance(module, ModuleOp):
        kernel = kernel_of(module)
        names = [each.name for each in parameters_of(kernel)]
        if name not in names:
            raise ValueError(f"the kernel has no run-time parameter {name!r}, but {', '.join(names) or 'none'}")
        if is_kernel(function) or _is_version(function, kernel):
            return function.args[names.index(name)]
    raise ValueError(f"this {op.name} stands where the kernel's parameters are out of sight")


def _is_version(function: func.FuncOp, kernel: func.FuncOp) -> bool:
    return function.sym_name.data.removeprefix(f"{kernel.sym_name.data}.") in ("in_range", "disjoint", "general")


def unique_name(op: Operation, wanted: str) -> str:
    """A name like `wanted` that no function or value in the module of `op` has, and that is legal in all outputs."""
    root = [op, *enclosing(op)][-1]
    symbols = (it.callee if isinstance(it, OffloadOp) else it.get_attr_or_prop("sym_name") for it in root.walk())
    taken = [symbol.data for symbol in symbols if isinstance(symbol, StringAttr)]
    return NameSupply([*taken, *(value.name_hint for value in values_in(root))]).name(wanted)


def clone[Op: Operation](op: Op, substitutions: Mapping[SSAValue, SSAValue] | None = None) -> Op:
    """A copy in which every value that `op` defines is new. It uses the substitutes of values from outside."""
    return op.clone(dict(substitutions or {}))


def replace(op: Operation, *replacements: Operation | SSAValue) -> None:
    """Put values in the place of its results, or else new ops, of which the last gives them. With neither, erase it."""
    substitute(op, replacements)


def may_write(op: Operation) -> bool:
    """Whether it, or an op inside it, may write to an array that exists already."""
    return bool(writers_in(op))


def is_strict(module: ModuleOp) -> bool:
    """Whether floating-point operations must keep their order."""
    return STRICT in kernel_of(module).attributes
