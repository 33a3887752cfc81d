"""What functions write through the functions that they call, for IR that is scheduled already."""

from collections.abc import Sequence

from xdsl.dialects import func, gpu
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, i1
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import roots_of, written_in
from kdsl.dialects import kd, launch, tile
from kdsl.dialects.verifier import InvalidIR

Function = func.FuncOp | gpu.FuncOp


class Calls:
    """Raises InvalidIR for a call that does not fit its callee, or that recurses."""

    def __init__(self, module: ModuleOp) -> None:
        functions = [op for op in module.walk() if isinstance(op, Function)]
        self._functions = {(isinstance(op, gpu.FuncOp), op.sym_name.data): op for op in functions}
        self._written: dict[Function, frozenset[int] | None] = {}
        for function in functions:
            self.written_positions(function)

    def written_positions(self, function: Function) -> frozenset[int]:
        if function not in self._written:
            self._written[function] = None
            arrays = (array for op in function.body.walk() if not op.regions for array in self._written_by(op))
            roots = {root for array in arrays for root in roots_of(array)}
            self._written[function] = frozenset(each.index for each in function.body.block.args if each in roots)
        if (written := self._written[function]) is None:
            raise InvalidIR(function, "it calls itself")
        return written

    def _written_by(self, op: Operation) -> Sequence[SSAValue]:
        match op:
            case func.CallOp() | kd.AttemptOp():
                callee = self._callee(op, op.callee, op.arguments)
                if op.result_types != (*[i1] * isinstance(op, kd.AttemptOp), *callee.function_type.outputs):
                    raise InvalidIR(op, "its results are not those of its callee")
                arguments: Sequence[SSAValue] = op.arguments
            case launch.RunTasksOp():
                callee = self._callee(op, op.callee, arguments := [op.count, op.count, *op.captured])
            case gpu.LaunchFuncOp():
                callee = self._callee(op, op.kernel, arguments := op.kernelOperands)
            case _:
                return [op.target] if isinstance(op, tile.CopyAsyncOp) else written_in(op, visibly=True)
        return [arguments[position] for position in self.written_positions(callee)]

    def _callee(self, op: Operation, symbol: SymbolRefAttr, arguments: Sequence[SSAValue]) -> Function:
        name = [symbol.root_reference, *symbol.nested_references][-1].data
        callee = self._functions.get((isinstance(op, gpu.LaunchFuncOp), name))
        if callee is None or not callee.body.blocks:
            raise InvalidIR(op, f"there is no function {name}")
        if tuple(each.type for each in arguments) != callee.body.block.arg_types:
            raise InvalidIR(op, f"its arguments are not those of {name}")
        return callee
