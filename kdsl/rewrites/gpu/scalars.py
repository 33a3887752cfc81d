"""Leaves scalars that the device computed on the device, unless the host needs them for control flow or a result."""

from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects import func, scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from kdsl.dialects import launch
from kdsl.dialects.builder import Builder
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import AnyLoop, blocks_of, captured_by, enclosing, inner_ops, replace, sources, terminator
from kdsl.dialects.types import ArrayType
from kdsl.rewrites.gpu.workspace import fetch_all, slot, store_from_device
from kdsl.rewrites.simplify import prune


def keep_scalars_on_device(function: func.FuncOp) -> None:
    """Launches come with each result fetched, and take it as an argument. Here they load it themselves instead."""
    if not any(isinstance(op, launch.FetchOp) for op in function.walk()):
        return
    flow = _Flow(function)
    avoidable: list[SSAValue] = [
        op.result for op in flow.ops if isinstance(op, launch.FetchOp) and not flow.is_inevitable(op)
    ]
    if not avoidable:
        return
    variables = flow.reached(avoidable) & flow.variables
    for op in reversed(flow.ops):
        avoidable += _keep_in_slots(op, variables)
    flow = _Flow(function)
    on_device = flow.reached(avoidable)
    for grid in (op for op in flow.ops if isinstance(op, launch.GridOp)):
        _compute_inside(grid, on_device)
    prune(function)
    for op in list(function.walk()):
        if isinstance(op, launch.FetchOp) and op.result.first_use is None:
            Rewriter.erase_op(op)


def _is_pure(op: Operation) -> bool:
    return all(is_arithmetic(inner) or isinstance(inner, scf.IfOp | scf.YieldOp) for inner in op.walk())


def _host_ops(block: Block) -> Iterator[Operation]:
    for op in block.ops:
        yield op
        if not isinstance(op, launch.GridOp) and not _is_pure(op):
            yield from (inner for each in blocks_of(op) for inner in _host_ops(each))


class _Flow:
    """Where the host's values go: into others that the device could compute as well, or to ops that need them."""

    def __init__(self, function: func.FuncOp) -> None:
        self.ops = list(_host_ops(function.body.block))
        self.variables: set[SSAValue] = set()
        """Where branches meet, and what loops carry."""
        self._following: dict[SSAValue, list[SSAValue]] = {}
        self._needed_by: dict[SSAValue, list[Operation]] = {}
        for op in self.ops:
            if isinstance(op, scf.YieldOp):
                continue
            if _is_pure(op):
                for value in (*op.operands, *captured_by(op)):
                    self._following.setdefault(value, []).extend(op.results)
                continue
            controls = {scf.WhileOp: 0, scf.ConditionOp: 1, scf.ForOp: 3}.get(type(op), len(op.operands))
            for value in op.operands[:controls]:
                self._needed_by.setdefault(value, []).append(op)
            for variable in (*op.results, *(argument for block in blocks_of(op) for argument in block.args)):
                self._join(op, variable)

    def _join(self, op: Operation, variable: SSAValue) -> None:
        for source in sources(variable):
            if isinstance(source.type, ArrayType):
                self._needed_by.setdefault(source, []).append(op)
            else:
                self.variables.add(variable)
                self._following.setdefault(source, []).append(variable)

    def reached(self, values: Iterable[SSAValue]) -> set[SSAValue]:
        found = set(pending := list(values))
        while pending:
            new = [value for value in self._following.get(pending.pop(), ()) if value not in found]
            found.update(new)
            pending += new
        return found

    def is_inevitable(self, fetch: launch.FetchOp) -> bool:
        """Whether the host would wait for the device about as often anyway."""
        loop = next((op for op in enclosing(fetch) if isinstance(op, AnyLoop)), None)
        needs = (op for value in self.reached([fetch.result]) for op in self._needed_by.get(value, ()))
        return any(loop is None or loop in enclosing(op) for op in needs)


def _keep_in_slots(op: Operation, variables: set[SSAValue]) -> list[SSAValue]:
    """Hold the `variables` of a branch or loop in device memory. Returns the fetches that then stand for them."""
    if isinstance(op, scf.IfOp):
        return _keep([op.results], [(terminator(block), 0) for block in blocks_of(op)], op, variables)
    if isinstance(op, scf.ForOp):
        return _keep([op.results, op.body.block.args[1:]], [(op, 3), (terminator(op.body.block), 0)], op, variables)
    if isinstance(op, scf.WhileOp):
        test, body = blocks_of(op)
        fetches = _keep([test.args], [(op, 0), (terminator(body), 0)], op, variables)
        return fetches + _keep([op.results, body.args], [(terminator(test), 1)], op, variables)
    return []


def _keep(
    names: Sequence[Sequence[SSAValue]], edges: Sequence[tuple[Operation, int]], op: Operation, variables: set[SSAValue]
) -> list[SSAValue]:
    """All `names` are the same variables. An edge is an op that sets them, and the first operand by which it does."""
    places = [at for at, value in enumerate(names[0]) if value in variables]
    slots = [slot(Builder.before(op), names[0][at].type, names[0][at].name_hint) for at in places]
    for edge, first in edges if places else ():
        b, values, targets = Builder.before(edge), [], []
        for at, target in zip(places, slots, strict=True):
            value = edge.operands[first + at]
            edge.operands[first + at] = b.constant(0, value.type)
            if not (isinstance(op, scf.IfOp) and _redirect(value, edge, target)):
                values.append(value)
                targets.append(target)
        if values:
            store_from_device(b, values.copy, targets)
    fetches: list[SSAValue] = []
    for group in names if places else ():
        start = group[0].block.first_op if isinstance(group[0], BlockArgument) else op.next_op
        assert start is not None
        fetches += fetch_all(Builder.before(start), slots)
        for at, fetch in zip(places, fetches[-len(places) :], strict=True):
            group[at].replace_all_uses_with(fetch)
    return fetches


def _redirect(value: SSAValue, edge: Operation, target: SSAValue) -> bool:
    """Make the launch that computes a branch's result store it in `target` itself."""
    fetch = value.owner
    if not isinstance(fetch, launch.FetchOp) or value.first_use is not None:
        return False
    own = fetch.array.owner
    if not isinstance(own, launch.WorkspaceOp) or own.parent is not edge.parent:
        return False
    replace(own, [target])
    return True


def _compute_inside(grid: launch.GridOp, on_device: set[SSAValue]) -> None:
    block, users = grid.body.block, list(inner_ops(grid))
    copier = Copier(Builder(block, before=block.first_op, hoist=False))

    def compute(value: SSAValue) -> None:
        if value not in on_device or value in copier.values:
            return
        op = value.owner
        assert isinstance(op, Operation)
        if isinstance(op, launch.FetchOp):
            copier.b.location = op.location
            return copier.bind([value], [copier.b.load(op.array, [0])])
        for operand in (*op.operands, *captured_by(op)):
            compute(operand)
        copier.visit(op)

    for op in users:
        for at, operand in enumerate(op.operands):
            if operand in on_device:
                compute(operand)
                op.operands[at] = copier.get(operand)
