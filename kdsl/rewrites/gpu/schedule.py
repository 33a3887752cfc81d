"""Maps each parallel nest to a grid of GPU threads. The host keeps the control flow, and touches no array."""

from collections.abc import Sequence
from types import UnionType

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import Aliasing
from kdsl.analysis.prover import Prover
from kdsl.dialects import foreign, kd, launch
from kdsl.dialects.builder import Builder, Nesting, Values
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, AnyLoop, Failing, blocks_of, body_ops, enclosing, terminator
from kdsl.dialects.types import ArrayType
from kdsl.interface.program import Layout
from kdsl.native.processor import Gpu
from kdsl.rewrites.gpu.blocks.strategy import map_blocks
from kdsl.rewrites.gpu.contraction.strategy import tile_contraction
from kdsl.rewrites.gpu.cooperation import Division
from kdsl.rewrites.gpu.flat import map_flat, map_jammed
from kdsl.rewrites.gpu.nests import Nest, Strategy
from kdsl.rewrites.gpu.rows import map_rows
from kdsl.rewrites.gpu.scalars import keep_scalars_on_device
from kdsl.rewrites.gpu.scans import is_scan, map_row_scans, map_scan
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.serial import fits_one_block, run_on_one_block, run_on_one_thread
from kdsl.rewrites.gpu.stencils import map_stencil
from kdsl.rewrites.gpu.transposes import map_transposed
from kdsl.rewrites.gpu.workspace import place_slots
from kdsl.rewrites.parallelism import set_parallel
from kdsl.rewrites.watching import Topic, remark, step

_HOST_ONLY = kd.PrintOp | launch.GridOp | foreign.OffloadOp
_STRATEGIES: tuple[Strategy, ...] = (
    map_blocks,
    tile_contraction,
    map_row_scans,
    map_transposed,
    map_stencil,
    map_jammed,
    map_rows,
    map_flat,
)
_LONGEST_OWN_ROW = 4


def layout_for_grids(layout: Layout) -> Layout:
    """Loops over a row of constant length are written out. One thread then has the row, and its accesses stride."""
    last = max(layout.extents, default=None)
    extents = tuple(pair for pair in layout.extents if pair[1] <= (_LONGEST_OWN_ROW if pair == last else 1))
    return layout._replace(extents=extents, pitch=layout.pitch if layout.pitch <= _LONGEST_OWN_ROW else 0)


@step
def map_to_grids(function: func.FuncOp, prover: Prover, gpu: Gpu) -> None:
    mapper = _Mapper(function, prover, gpu)
    mapper.map_block(function.body.block)
    mapper.finish()
    keep_scalars_on_device(function)
    place_slots(function)


def _contains(op: Operation, kind: type[Operation] | UnionType) -> bool:
    return any(isinstance(inner, kind) for inner in op.walk())


def _gives_arrays(op: Operation) -> bool:
    return any(isinstance(result.type, ArrayType) for result in op.results)


class _Mapper:
    """Builds the launches beside the code that they replace, which stays to the end, since the prover remembers it."""

    def __init__(self, function: func.FuncOp, prover: Prover, gpu: Gpu) -> None:
        self._aliasing, self._prover, self._strict = Aliasing(function), prover, STRICT in function.attributes
        self._gpu = gpu
        self._scans = {op for op in function.walk() if is_scan(op, prover, self._aliasing, self._strict)}
        self._standing_for: dict[SSAValue, SSAValue] = {}
        self._runs: list[list[Operation]] = []
        self._replaced: list[Operation] = []
        self._serialised: list[kd.ParallelOp] = []
        self._offered: dict[Operation, scf.IfOp] = {}

    def finish(self) -> None:
        for ops in reversed(self._runs):  # only now is it known what the host's bounds need of them
            members = {inner for op in ops for inner in op.walk()}
            results = (result for op in ops for result in op.results)
            needed = [value for value in results if any(use.operation not in members for use in value.uses)]
            self._replace(ops, needed, run_on_one_thread(self._scope(ops), needed))
        for old, new in self._standing_for.items():
            while new in self._standing_for:
                new = self._standing_for[new]
            old.replace_all_uses_with(new)
        for op in self._replaced:
            op.detach()
            op.drop_all_references()
        for loop, choice in self._offered.items():
            for old, new in zip(loop.results, choice.results, strict=True):
                old.replace_all_uses_with(new)
            end = terminator(choice.false_region.block)
            Builder.before(end).insert(loop)
            end.set_operands(loop.results)
        for loop in self._serialised:
            set_parallel(loop, False)

    def _replace(self, ops: Sequence[Operation], old: Values, new: Values) -> None:
        self._standing_for.update(zip(old, new, strict=True))
        self._replaced += ops

    def _scope(self, ops: Sequence[Operation]) -> Scope:
        return Scope(Builder.before(ops[0]), ops, self._prover, self._aliasing)

    def _suits_device(self, op: Operation) -> bool:
        if _gives_arrays(op) or _contains(op, _HOST_ONLY):
            return False
        return not _contains(op, kd.AllocOp) or self._scope([op]).has_bounded_arrays()

    def _is_serial(self, op: Operation) -> bool:
        return self._suits_device(op) and not any(
            isinstance(each, kd.ParallelOp) or each in self._scans for each in op.walk()
        )

    def map_block(self, block: Block) -> None:
        serial: list[Operation] = []  # ops for one device thread, which wait for others to join them
        pending: set[SSAValue] = set()
        for op in body_ops(block):
            is_serial = self._is_serial(op)
            if serial and _can_go_first(op, serial, pending):
                Builder.before(serial[0]).insert(op)
            elif is_serial and (serial or _contains(op, Access)):
                serial.append(op)
                pending.update(op.results)
            else:
                self._end_run(serial)
                serial, pending = [], set()
                if op in self._scans:
                    self._replace([op], op.results, map_scan(self._scope([op])))
                elif not is_serial and not isinstance(op, launch.GridOp):
                    self._map_op(op)
        self._end_run(serial)

    def _map_op(self, op: Operation) -> None:
        if isinstance(op, kd.ParallelOp) and self._suits_device(op):
            b = Builder.before(op)
            nest = Nest(b, op, self._prover, self._aliasing, self._strict, self._gpu, _STRATEGIES)
            self._replace([op], op.results, b.if_(b.op("slt", op.lb, op.ub), nest.map, lambda: op.iter_args))
            return
        blocks = blocks_of(op)
        if isinstance(op, kd.ParallelOp):
            remark(op, "it prints, or makes arrays whose size the host cannot bound", topic=Topic.IN_ORDER)
            self._serialised.append(op)
        elif isinstance(op, AnyLoop) and self._suits_device(op):
            self._offer_one_block(op)
        for block in blocks:
            self.map_block(block)

    def _offer_one_block(self, loop: AnyLoop) -> None:
        """Leave the loop to the host only if its parallel loops are long enough to be worth their launches."""
        if any(outer in self._offered for outer in enclosing(loop)):
            return
        division = Division(self._scope([loop]), [loop])
        if (is_short := fits_one_block(division)) is not None and integer_of(is_short) != 0:
            remark(loop, "if the parallel loops inside it are short, one block runs all of it, in one launch")
            b = division.scope.b
            blank = [b.nothing(type) for type in loop.result_types]
            one = b.block((), Nesting.BRANCH, scf.YieldOp, lambda _: run_on_one_block(division))
            many = b.block((), Nesting.BRANCH, scf.YieldOp, lambda _: blank)
            self._offered[loop] = b.create(scf.IfOp, [is_short], loop.result_types, [one, many])

    def _end_run(self, ops: list[Operation]) -> None:
        while ops and not _contains(ops[-1], Access):
            ops.pop()
        self._runs += [ops] if ops else []


def _can_go_first(op: Operation, serial: Sequence[Operation], pending: set[SSAValue]) -> bool:
    """Whether the host can do `op` ahead of these, so that it need not wait for the result."""
    if _contains(op, Access | kd.ParallelOp | _HOST_ONLY):
        return False
    if any(not pending.isdisjoint(inner.operands) for inner in op.walk()):
        return False
    may_raise = _contains(op, Failing | kd.AllocOp | scf.WhileOp)
    return not may_raise or not any(_contains(each, Failing) for each in serial)
