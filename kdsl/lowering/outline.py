"""Moves the bodies of tasks and grids into functions of their own. Their parameters are what they use from outside."""

from collections.abc import Sequence

from xdsl.dialects import arith, func, gpu
from xdsl.dialects.builtin import DenseArrayBase, IndexType, ModuleOp, StringAttr, SymbolRefAttr, i32, i64
from xdsl.ir import Block, Operation, Region, SSAValue

from kdsl.analysis.memory import Aliasing, written_in
from kdsl.dialects import device, launch
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import function_of, functions_of
from kdsl.dialects.structure import Failing, body_ops, captured_by, inner_ops, replace
from kdsl.dialects.types import ArrayType
from kdsl.interface.names import identifier
from kdsl.rewrites.watching import step

DEVICE_MODULE = "device"


@step
def outline_launches(module: ModuleOp) -> None:
    device_functions: list[Operation] = []
    for host in functions_of(module):
        launches = [op for op in host.walk(region_first=True) if isinstance(op, launch.TasksOp | launch.GridOp)]
        aliasing = Aliasing(host)
        for number, op in enumerate(launches):
            if isinstance(op, launch.TasksOp):
                module.body.block.add_op(_outline_tasks(op, f"{host.sym_name.data}.task{number}"))
            else:
                name = identifier(f"{host.sym_name.data}_{number}")
                device_functions.append(_outline_grid(op, host, aliasing, name))
    if device_functions:
        body = Region(Block(device_functions))
        module.body.block.add_op(
            gpu.ModuleOp.create(properties={"sym_name": StringAttr(DEVICE_MODULE)}, regions=[body])
        )


def _parameters(op: Operation) -> list[SSAValue]:
    return [value for value in captured_by(op) if not isinstance(value.owner, arith.ConstantOp)]


def _copier_for(op: Operation, block: Block, parameters: Sequence[SSAValue], arguments: Sequence[SSAValue]) -> Copier:
    copier = Copier(Builder(block))
    copier.bind(parameters, arguments)
    for value in captured_by(op):
        if isinstance(value.owner, arith.ConstantOp):
            copier.visit(value.owner)
    copier.b.location = op.location
    return copier


def _outline_tasks(op: launch.TasksOp, name: str) -> func.FuncOp:
    parameters = _parameters(op)
    block = Block(arg_types=[i64, i64, *(value.type for value in parameters)])
    copier = _copier_for(op, block, parameters, block.args[2:])
    copier.b.create(func.ReturnOp, copier.inline(op.body.block, block.args[:2]))
    Builder.before(op).create(launch.RunTasksOp, [op.count, op.work, *parameters], callee=SymbolRefAttr(name))
    replace(op)
    return function_of(name, block, op.location)


def _outline_grid(op: launch.GridOp, host: func.FuncOp, aliasing: Aliasing, name: str) -> gpu.FuncOp:
    """The parameters are the kernel's arrays as declared, then other arrays, then scalars."""
    declared = [argument for argument in host.args if isinstance(argument.type, ArrayType)]
    others = sorted(_parameters(op), key=lambda value: not isinstance(value.type, ArrayType))
    parameters = list(dict.fromkeys([*declared, *others]))
    block, size = Block(arg_types=[value.type for value in parameters]), op.block_size.value.data
    copier = _copier_for(op, block, parameters, block.args)
    b, x = copier.b, gpu.DimensionAttr(gpu.DimensionEnum.X)
    thread, own_block, blocks = (
        b.op("index_cast", b.create(query, (), [IndexType()], dimension=x).results[0], to=i64)
        for query in (gpu.ThreadIdOp, gpu.BlockIdOp, gpu.GridDimOp)
    )
    copier.bind(op.body.block.args, [own_block, thread, blocks])
    written = written_in(op)
    for inner in inner_ops(op):  # moving the ops takes a fraction of the time that copying them does
        if not copier.values.keys().isdisjoint(inner.operands):
            inner.set_operands(copier.get_all(inner.operands))
    for inner in body_ops(op.body.block):
        b.insert(inner)
    b.create(gpu.ReturnOp)
    _add_roll_calls(block)
    function = gpu.FuncOp(name, (block.arg_types, ()), Region(block), kernel=True, known_block_size=(size, 1, 1))
    function.location = op.location
    arrays = [(at, value) for at, value in enumerate(parameters) if isinstance(value.type, ArrayType)]
    read_only = [at for at, array in arrays if not aliasing.overlaps_any(array, written)]
    function.attributes[launch.READ_ONLY] = DenseArrayBase.from_list(i64, read_only)
    if op.resident_blocks.value.data:
        function.attributes[launch.RESIDENT_BLOCKS] = op.resident_blocks
    b = Builder.before(op)
    ones = [b.constant(1)] * 2
    symbol = SymbolRefAttr(DEVICE_MODULE, [name])
    call = gpu.LaunchFuncOp(
        symbol,
        [op.blocks, *ones],
        [b.constant(size), *ones],
        kernelOperands=parameters,
        dynamicSharedMemorySize=b.op("trunci", b.op("minsi", op.shared_bytes, (1 << 32) - 1), to=i32),
    )
    call.location = op.location
    b.insert(call)
    replace(op)
    return function


def _add_roll_calls(body: Block) -> None:
    """A thread whose check fails leaves. Those that would wait for it, or use what it did not make, then leave too."""
    ops = list(body.walk())
    if not any(isinstance(op, Failing) for op in ops):
        return
    called: tuple[Block | None, SSAValue | None] | None = None  # the last roll call, while nobody can have left since
    for op in ops:
        if isinstance(op, device.BarrierOp):
            Builder.before(op).create(device.BlockRollCallOp)
            replace(op)
        elif isinstance(op, device.WarpOp) and called != (op.parent, members := getattr(op, "members", None)):
            b, called = Builder.before(op), (op.parent, members)
            b.create(device.WarpRollCallOp, [members or b.constant(-1, i32)])
        elif op.regions or isinstance(op, Failing):
            called = None
