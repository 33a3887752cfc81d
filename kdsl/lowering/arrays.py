"""Takes the `array` dialect apart: products into reductions, views into strides, and the rest into loop nests."""

from collections.abc import Callable

from xdsl.dialects import func
from xdsl.dialects.builtin import UnitAttr, f32, i1, i64
from xdsl.ir import Block, SSAValue

from kdsl.analysis.memory import foreign_calls_in, is_pure, written_outside
from kdsl.analysis.prover import Prover
from kdsl.dialects import array, kd
from kdsl.dialects.builder import Builder, Nesting, Values, segments
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import definition, integer_of
from kdsl.dialects.structure import enclosing, replace, yielded
from kdsl.dialects.types import ArrayType, array_type, dtype_of, is_float, is_half
from kdsl.frontend.conversions import cast
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.nests.producers import PRODUCT
from kdsl.rewrites.watching import step

_PART = 256  # elements


def has_array_ops(function: func.FuncOp) -> bool:
    return any(isinstance(op, array.Iterating | array.MatmulOp | array.ViewOp) for op in function.walk())


@step
def expand_products(function: func.FuncOp) -> None:
    """a @ b  ->  compute i, j: reduce k: a[i, k] * b[k, j]"""
    for op in [op for op in function.walk() if isinstance(op, array.MatmulOp)]:
        replace(op, [_product(Builder.before(op), op)])


def _product(b: Builder, op: array.MatmulOp) -> SSAValue:
    result = array_type(op.result)
    total = f32 if is_half(result.scalar) else result.scalar
    add, multiply = ("addf", "mulf") if is_float(total) else ("ori", "andi") if total == i1 else ("addi", "muli")
    left, right = array_type(op.lhs).rank, array_type(op.rhs).rank
    batch = result.rank - (left > 1) - (right > 1)

    def factor(operand: SSAValue, indices: Values) -> SSAValue:
        view = operand.owner
        if isinstance(view, array.ViewOp):
            element = b.load(view.array, Copier(b).inline(view.body.block, indices))
        else:
            element = b.load(operand, indices)
        return cast(b, element, array_type(operand).dtype, dtype_of(total))

    def element(at: Values) -> Values:
        def term(k: Values) -> Values:
            row = [*at[: batch * (left > 2)], *at[batch : batch + (left > 1)], *k]
            column = [*at[: batch * (right > 2)], *k, *at[len(at) - (right > 1) :]]
            return [b.op(multiply, factor(op.lhs, row), factor(op.rhs, column))]

        body = b.block([i64], Nesting.LOOP, kd.YieldOp, term)
        combiner = b.block([total] * 2, Nesting.LOOP, kd.YieldOp, lambda pair: [b.op(add, *pair)])
        depth, zero = [b.dim(op.lhs, left - 1)], [b.constant(0, total)]
        (value,) = b.create(array.ReduceOp, [*depth, *zero], [total], [body, combiner], **segments(depth, zero)).results
        return [b.op("truncf", value, to=result.scalar)]

    compute = b.create(
        array.ComputeOp, op.shape, [result], [b.block([i64] * result.rank, Nesting.LOOP, kd.YieldOp, element)]
    )
    if left > 1 and right > 1:
        compute.attributes[PRODUCT] = UnitAttr()
    compute.results[0].name_hint = op.result.name_hint
    return compute.results[0]


@step
def resolve_views(function: func.FuncOp) -> None:
    """Accesses go to a view's base already. What is left is a view that is returned, or that meets another."""
    for op in [op for op in function.walk() if isinstance(op, array.ViewOp)]:
        replace(op, [_strided(Builder.before(op), op)] if op.result.first_use else [op.array])


def _strided(b: Builder, op: array.ViewOp) -> SSAValue:
    prover, axes = Prover(), range(len(op.shape))
    first = Copier(b).inline(op.body.block, [b.constant(0) for _ in axes])
    parts = 2 if len(first) > array_type(op.array).rank else 1

    def stride(axis: int) -> SSAValue:
        total, following = b.constant(0), Copier(b).inline(op.body.block, [b.constant(k == axis) for k in axes])
        for base_axis in range(array_type(op.array).rank):
            step = prover.form(following[base_axis], modular=True) - prover.form(first[base_axis], modular=True)
            total = b.add(total, b.mul(b.stride(op.array, base_axis), evaluate(b, step * parts, {})))
        return total

    indices = [*first, b.constant(0)][: array_type(op.array).index_count]
    return b.strided(op.array, indices, op.shape, list(map(stride, axes)), op.result.type)


@step
def split_own_reductions(function: func.FuncOp) -> None:
    """A loop that carries what only the user's combiner can merge runs in order. So give it parts, which need not.

    reduce i: f(i)  ->  t = compute p: reduce i in part p: f(i);  reduce p: t[p], and once more.
    """
    for op in [op for op in function.walk() if isinstance(op, array.ReduceOp) and op.shape]:
        alone = not any(isinstance(outer, array.Iterating | kd.ParallelOp) for outer in enclosing(op))
        if alone and integer_of(op.shape[0]) is None and not _is_plain(op.combiner.block) and is_pure(op):
            _in_parts(_in_parts(op))


def _is_plain(combiner: Block) -> bool:
    results = yielded(combiner)
    pairs = zip(combiner.args, combiner.args[len(results) :], strict=False)
    return all(definition(value)[1] in (pair, pair[::-1]) for value, pair in zip(results, pairs, strict=True))


def _in_parts(op: array.ReduceOp) -> array.ReduceOp:
    b, (length, *rest), types = Builder.before(op), op.shape, op.result_types
    size = 1 if rest else _PART

    def reduce(shape: Values, element: Callable[[Values], Values]) -> array.ReduceOp:
        body = b.block([i64] * len(shape), Nesting.LOOP, kd.YieldOp, element)
        combiner = b.block(
            [*types, *types], Nesting.LOOP, kd.YieldOp, lambda pair: Copier(b).inline(op.combiner.block, pair)
        )
        made = b.create(array.ReduceOp, [*shape, *op.initial], types, [body, combiner], **segments(shape, op.initial))
        made.attributes.update(op.attributes)
        return made

    def part(index: Values) -> Values:
        first = b.mul(index[0], size)
        shape = rest or [b.op("minsi", b.sub(length, first), size)]
        return reduce(
            shape, lambda at: Copier(b).inline(op.body.block, [first, *at] if rest else [b.add(first, *at)])
        ).results

    count, kinds = (
        b.op("floordivsi", b.add(length, size - 1), size),
        [ArrayType.of(dtype_of(type), 1) for type in types],
    )
    partials = b.create(array.ComputeOp, [count], kinds, [b.block([i64], Nesting.LOOP, kd.YieldOp, part)]).results
    total = reduce([count], lambda at: [b.load(each, at) for each in partials])
    replace(op, total.results)
    return total


@step
def lower_to_nests(function: func.FuncOp) -> None:
    for op in [op for op in function.walk(region_first=True) if isinstance(op, array.Iterating)]:
        b = Builder.before(op)
        replace(op, _reduction(b, op) if isinstance(op, array.ReduceOp) else _map(b, op))


def _map(b: Builder, op: array.ComputeOp | array.EachOp) -> Values:
    arrays = [b.create(kd.AllocOp, op.shape, [result.type]).result for result in op.results]
    Copier(b).bind(op.results, arrays)
    for new in arrays if kd.ANY_ORDER in op.attributes else ():
        new.op.attributes[kd.ANY_ORDER] = UnitAttr()

    def body(indices: Values, _: Values) -> Values:
        values = iter(Copier(b).inline(op.body.block, indices))
        for target in arrays:
            for part in array_type(target).parts:
                b.store(next(values), target, [*indices, *part])
        return ()

    _nest(b, op, (), (), body)
    return arrays


def _reduction(b: Builder, op: array.ReduceOp) -> Values:
    def body(indices: Values, totals: Values) -> Values:
        return Copier(b).inline(op.combiner.block, [*totals, *Copier(b).inline(op.body.block, indices)])

    return _nest(b, op, (), op.initial, body)


def _nest(
    b: Builder, op: array.Iterating, indices: Values, initial: Values, body: Callable[[Values, Values], Values]
) -> Values:
    if len(indices) == len(op.shape):
        return body(indices, initial)
    name = array.counter_name(op, len(indices))
    results = b.loop(
        0, op.shape[len(indices)], initial, lambda k, values: _nest(b, op, [*indices, k], values, body), name=name
    )
    if kd.ACCURATE in op.attributes and any(is_float(value.type) for value in initial):
        b.last.attributes[kd.ACCURATE] = UnitAttr()
    if isinstance(op, array.EachOp) or not (written_outside(op) or foreign_calls_in(op)):  # as in `kdsl.compute`
        b.last.attributes[kd.INDEPENDENT] = UnitAttr()
    return results
