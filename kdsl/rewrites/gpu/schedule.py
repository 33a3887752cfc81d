"""Maps each parallel nest to a grid of GPU threads. The host keeps the control flow, and touches no array."""

from collections.abc import Callable, Sequence
from types import UnionType

from xdsl.dialects import func
from xdsl.ir import Attribute, Block, Operation, SSAValue

from kdsl.analysis.memory import Aliasing
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd, launch
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import STRICT
from kdsl.dialects.structure import Access, blocks_of, body_ops, replace
from kdsl.dialects.types import ArrayType, dtype_of
from kdsl.native.processor import Gpu
from kdsl.rewrites.collapse import collapse, sole_inner_loop
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.contraction.strategy import tile_contraction
from kdsl.rewrites.gpu.grids import MOST_BLOCKS, launch_grid
from kdsl.rewrites.gpu.nests import Nest, Strategy

_BLOCK_SIZE = 256
_MOST_REDUCING_BLOCKS = 1024  # each of their threads leaves a partial result
_SLOT_BYTES = 8


def map_to_grids(function: func.FuncOp, prover: Prover, gpu: Gpu) -> None:
    _Mapper(function, prover, gpu).map_block(function.body.block)


def _contains(op: Operation, kind: type[Operation] | UnionType) -> bool:
    return any(isinstance(inner, kind) for inner in op.walk())


class _Mapper:
    def __init__(self, function: func.FuncOp, prover: Prover, gpu: Gpu) -> None:
        self._aliasing, self._prover, self._strict = Aliasing(function), prover, STRICT in function.attributes
        self._gpu = gpu

    def map_block(self, block: Block) -> None:
        serial: list[Operation] = []  # from the first op that needs the device, up to the next that needs the host
        for op in body_ops(block):
            if _contains(op, kd.ParallelOp | kd.PrintOp) or any(
                isinstance(result.type, ArrayType) for result in op.results
            ):
                self._run_on_one_thread(serial)
                serial = []
                self._map_op(op)
            elif serial or _contains(op, Access):
                serial.append(op)
        self._run_on_one_thread(serial)

    def _map_op(self, op: Operation) -> None:
        if not isinstance(op, kd.ParallelOp):
            for block in blocks_of(op):
                self.map_block(block)
            return
        b = Builder.before(op)
        nest = Nest(b, op, self._prover, self._aliasing, self._strict, self._gpu, _STRATEGIES)
        replace(op, b.if_(b.op("slt", op.lb, op.ub), nest.map, lambda: op.iter_args))

    def _run_on_one_thread(self, ops: list[Operation]) -> None:
        while ops and not _contains(ops[-1], Access):
            ops.pop()
        if not ops:
            return
        b, members = Builder.before(ops[0]), {inner for op in ops for inner in op.walk()}
        needed = [
            value for op in ops for value in op.results if any(use.operation not in members for use in value.uses)
        ]

        def run() -> Values:
            copier = Copier(b)
            for op in ops:
                copier.visit(op)
            return copier.get_all(needed)

        for value, fetched in zip(needed, _fetched(b, [value.type for value in needed], run), strict=True):
            value.replace_all_uses_with(fetched)
        for op in reversed(ops):
            op.detach()
            op.erase()


def _flatten(nest: Nest) -> Values:
    b, loop = nest.b, nest.loop
    loop = Copier(b).copy_loop(loop, loop.lb, loop.ub, loop.iter_args, parallel=True)  # type: ignore[assignment]
    while inner := sole_inner_loop(loop, nest.aliasing):
        loop = collapse(loop, inner)
    results = b.if_(b.op("slt", loop.lb, loop.ub), lambda: _spread(b, loop), lambda: loop.iter_args)
    replace(loop, results)
    return results


_STRATEGIES: tuple[Strategy, ...] = (tile_contraction, _flatten)


def _spread(b: Builder, loop: kd.ParallelOp) -> Values:
    count, combiners = b.sub(loop.ub, loop.lb), Combiner.of(loop)
    blocks = b.op("minui", b.ceil_div(count, _BLOCK_SIZE), _MOST_REDUCING_BLOCKS if combiners else MOST_BLOCKS)
    types, most_threads = loop.result_types, _MOST_REDUCING_BLOCKS * _BLOCK_SIZE
    by_thread = _slots(b, types, 0, most_threads)
    by_lane = _slots(b, types, len(types) * most_threads, _BLOCK_SIZE)

    def iterate(index: SSAValue, values: Values) -> Values:
        return Copier(b).inline(loop.body.block, [b.add(loop.lb, index), *values])

    def gather(arrays: Values) -> Callable[[SSAValue, Values], Values]:
        return lambda index, totals: [
            each.combine(b, total, b.load(array, [index]))
            for each, total, array in zip(combiners, totals, arrays, strict=True)
        ]

    def launch_over(
        blocks: SSAValue, count: SSAValue, body: Callable[[SSAValue, Values], Values], into: Values
    ) -> None:
        def each_thread(thread: SSAValue, threads: SSAValue) -> None:
            # Neighbouring threads take neighbouring iterations, so that their accesses coalesce.
            def test(values: Values) -> Values:
                return [b.op("ult", values[0], count), *values]

            def step(values: Values) -> Values:
                following = body(values[0], values[1:])
                return [b.add(values[0], threads), *following]

            for value, array in zip(
                b.while_([thread, *(each.start(b) for each in combiners)], test, step)[1:], into, strict=True
            ):
                b.store(value, array, [thread])

        _grid(b, blocks, _BLOCK_SIZE, each_thread)

    launch_over(blocks, count, iterate, by_thread)
    if not combiners:
        return ()
    launch_over(b.constant(1), b.mul(blocks, _BLOCK_SIZE), gather(by_thread), by_lane)
    return _fetched(b, types, lambda: b.loop(0, _BLOCK_SIZE, loop.iter_args, gather(by_lane)))


def _grid(b: Builder, blocks: SSAValue, size: int, body: Callable[[SSAValue, SSAValue], object]) -> None:
    launch_grid(
        b, blocks, size, lambda grid: body(b.add(b.mul(grid.block, size), grid.thread), b.mul(grid.blocks, size))
    )


def _slots(b: Builder, types: Sequence[Attribute], first: int, length: int) -> list[SSAValue]:
    """An array of `length` for each type. Launches run in order, so each nest uses the workspace afresh."""
    return [
        b.create(
            launch.WorkspaceOp,
            (),
            [ArrayType.of(dtype_of(type), 1, 0)],
            offset=(first + at * length) * _SLOT_BYTES,
            length=length,
        ).result
        for at, type in enumerate(types)
    ]


def _fetched(b: Builder, types: Sequence[Attribute], compute: Callable[[], Values]) -> Values:
    """What one device thread computes, as values on the host."""
    slots = _slots(b, types, 0, 1)

    def run(*_: SSAValue) -> None:
        for value, slot in zip(compute(), slots, strict=True):
            b.store(value, slot, [0])

    _grid(b, b.constant(1), 1, run)
    return [b.create(launch.FetchOp, [slot], [type]).result for slot, type in zip(slots, types, strict=True)]
