"""Has a nest that reduces each row or each column of a matrix go through that in the order of its memory."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from kdsl.analysis.costs import is_contiguous
from kdsl.analysis.lanes import Lanes
from kdsl.analysis.memory import Aliasing, is_opaque, written_in
from kdsl.analysis.slices import Slices, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import AnyLoop, Loop, body_ops, captured_by, counter, defined_in, erase, inner_ops, replace
from kdsl.dialects.types import ArrayType, array_type, dtype_of
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.contraction import sizes
from kdsl.rewrites.cpu.contraction.nests import is_expression, is_free, is_threaded, part_of, trips
from kdsl.rewrites.watching import remark

_COLUMN_MULTIPLE = 64  # so that only the last block has a tail


def follow_memory(loop: kd.ParallelOp, aliasing: Aliasing, processor: Processor) -> None:
    """For a loop whose one inner loop carries sums."""
    depth, *others = [op for op in inner_ops(loop) if isinstance(op, AnyLoop)]
    if others or not isinstance(depth, Loop) or not is_free(depth) or not is_pure(depth) or not is_threaded(loop):
        return
    if not defined_in(loop).isdisjoint((depth.lb, depth.ub)) or integer_of(depth.ub) is not None:
        return
    ops = body_ops(loop.body.block)
    if not all(map(is_expression, ops[: ops.index(depth)])):
        return
    slices, across, down = Slices([loop, depth]), Lanes(loop), Lanes(depth)
    loads = [op for op in body_ops(depth.body.block) if isinstance(op, kd.LoadOp)]
    matrices = [op for op in loads if slices.variables(op.result) == {counter(loop), counter(depth)}]
    if matrices and all(is_contiguous(op, down) for op in matrices) and isinstance(depth, kd.ParallelOp):
        written = written_in(loop)
        for load in loads:
            needed = loads_in(slices.needed_for([load.result]))
            if slices.variables(load.result) == {counter(depth)} and not is_contiguous(load, down):
                if not any(aliasing.overlaps_any(each.array, written) for each in needed):
                    _pack_vector(loop, depth, load)
    elif matrices and all(is_contiguous(op, across) and _changes_rows(op, down) for op in matrices):
        plain = not any(isinstance(op, kd.UpdateOp | kd.Atomic) or is_opaque(op) for op in inner_ops(loop))
        # `nests/columns` has seen to those of array operations, which may be cut up in both directions.
        if plain and kd.INDEPENDENT not in loop.attributes and Lanes(loop).possible:
            if not any(isinstance(type, ArrayType) for type in depth.result_types):
                _sweep_rows(loop, depth, processor)


def _changes_rows(load: kd.LoadOp, lanes: Lanes) -> bool:
    return lanes.is_uniform(load.indices[array_type(load.array).unit_axis or 0])


def _parallel(b: Builder, count: Operand, like: Loop, body: Callable[[SSAValue], object]) -> None:
    def iteration(index: SSAValue, _: Values) -> Values:
        body(index)
        return ()

    b.loop(0, count, (), iteration, parallel=True, name=counter(like).name_hint)


def _vector_of(b: Builder, value: SSAValue, length: SSAValue) -> SSAValue:
    return b.create(kd.AllocOp, [length], [ArrayType.of(dtype_of(value.type), 1, 0)]).result


def _pack_vector(rows: kd.ParallelOp, depth: Loop, load: kd.LoadOp) -> None:
    """for i: reduce k: f(a[i, k], x[k, 0])  ->  packed[k] = x[k, 0];  for i: reduce k: f(a[i, k], packed[k])"""
    remark(depth, "what all rows read of {} is packed, since it does not lie along memory", load.array)
    b, inside = Builder.before(rows), defined_in(rows)
    length = b.select(b.op("slt", rows.lb, rows.ub), trips(b, depth), 0)  # without a row, it may not be in range
    packed = _vector_of(b, load.result, length)
    packed.name_hint = "packed"

    def copy(step: SSAValue) -> None:
        copier = Copier(b, {counter(depth): b.add(depth.lb, step)})
        b.store(copier.recompute(load.result, inside.__contains__), packed, [step])

    b.each(0, length, copy)
    b = Builder.before(load)
    replace(load, [b.load(packed, [b.sub(counter(depth), depth.lb)])])


def _sweep_rows(columns: kd.ParallelOp, depth: Loop, processor: Processor) -> None:
    """for j: {reduce k: f(x[k, j]); finish}  ->  for block: {for a few k: for j: reduce ...;  for j: finish}"""
    remark(columns, "tiled into blocks, through which a few iterations of {} go at a time", depth)
    b, inside = Builder.before(columns), defined_in(columns)
    width, height = trips(b, columns), trips(b, depth)
    is_small = b.op("slt", sizes.bounded_product(b, [width, height]), sizes.SWEPT_ELEMENTS)
    parts = b.mul(b.ceil_div(width, sizes.SWEPT_COLUMNS * processor.cores), processor.cores)
    size = b.ceil_div(width, b.select(is_small, 1, b.op("maxsi", parts, 1)))
    size = b.clamp(b.mul(b.ceil_div(size, _COLUMN_MULTIPLE), _COLUMN_MULTIPLE), 1, sizes.SWEPT_COLUMNS)
    is_narrow = b.any([is_small, b.op("sle", width, _COLUMN_MULTIPLE)])
    steps = b.select(is_narrow, b.op("maxsi", height, 1), sizes.STREAMS)

    def block(index: SSAValue) -> None:
        sums = [_vector_of(b, value, size) for value in depth.results]
        first, count = part_of(b, columns.lb, width, index, size)

        def each_column(action: Callable[[Copier, SSAValue], Values]) -> None:
            def column(lane: SSAValue) -> None:
                values = action(Copier(b, {counter(columns): b.add(first, lane)}), lane)
                for value, array in zip(values, sums, strict=False):
                    b.store(value, array, [lane])

            _parallel(b, count, columns, column)

        def sweep(number: SSAValue) -> None:
            start, length = part_of(b, depth.lb, height, number, steps)

            def advance(copier: Copier, lane: SSAValue) -> Values:
                for value in captured_by(depth):
                    copier.recompute(value, inside.__contains__)
                so_far = [b.load(array, [lane]) for array in sums]
                return copier.copy_loop(depth, start, b.add(start, length), so_far).results

            each_column(advance)

        def finish(copier: Copier, lane: SSAValue) -> Values:
            copier.bind(depth.results, [b.load(array, [lane]) for array in sums])
            for op in body_ops(columns.body.block):
                if op is not depth:
                    copier.visit(op)
            return ()

        each_column(lambda copier, _: [copier.recompute(value, inside.__contains__) for value in depth.iter_args])
        b.each(0, b.ceil_div(height, steps), sweep)
        each_column(finish)

    _parallel(b, b.ceil_div(width, size), columns, block)
    erase(columns)
