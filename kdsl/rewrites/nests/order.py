"""Orders the loops of an array operation, and the axes of what it makes, as the arrays that it reads lie in memory."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from xdsl.dialects import func, scf
from xdsl.ir import SSAValue

from kdsl.analysis.memory import Aliasing, accesses_in, is_independent_by_making, read_in, written_in
from kdsl.analysis.nests import Sources, array_loops_in, chain_from
from kdsl.analysis.reductions import may_reorder, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import (
    Access,
    Failing,
    body_ops,
    carried,
    counter,
    defined_in,
    erase,
    inner_ops,
    ops_between,
    redirect,
    replace,
    yielded,
)
from kdsl.dialects.types import array_type
from kdsl.rewrites.nests.fusion import outer_blocks
from kdsl.rewrites.watching import remark, step


@step
def follow_layouts(function: func.FuncOp) -> None:
    """for i: for j: t[i, j] = f(x[j, i])  ->  for j: for i: t'[j, i] = f(x[j, i])"""
    aliasing, strict, sources = Aliasing(function), STRICT in function.attributes, Sources()
    turned: dict[SSAValue, Sequence[SSAValue]] = {}  # new arrays that have been transposed, and what they are made of
    for block in outer_blocks(function):
        for loop in array_loops_in(block):
            chain = chain_from(loop)
            if not (is_independent_by_making(loop, aliasing) and _is_perfect(chain, strict)):
                continue
            counters, free = list(map(counter, chain)), _free_results(chain)
            fixed = (op for op in accesses_in(loop) if op.array not in free and sources(*op.indices) >= set(counters))
            units = ((op, array_type(op.array).unit_axis) for op in fixed)
            ballots = [(each, op.array) for op, axis in units if axis is not None for each in sources(op.indices[axis])]
            votes = Counter(each for each, _ in ballots)
            # An assignment follows the nest that made its right side, if the two can then be fused.
            followed = {each for each, array in ballots if not free and _can_fuse(array, loop, turned, aliasing)}
            fastest = max(reversed(range(len(chain))), key=lambda at: (counters[at] in followed, votes[counters[at]]))
            if fastest == len(chain) - 1:
                continue
            levels = list(range(len(chain)))
            order = levels[::-1] if fastest == 0 else [*levels[:fastest], *levels[fastest + 1 :], fastest]
            remark(chain[fastest], "moved innermost, since it goes along memory")
            turned |= dict.fromkeys([_transpose(array, order) for array in free], read_in(loop))
            _interchange(chain, order)


def _can_fuse(
    array: SSAValue, reader: scf.ForOp, turned: Mapping[SSAValue, Sequence[SSAValue]], aliasing: Aliasing
) -> bool:
    if array not in turned or reader.iter_args or len(list(array.uses)) != 2:  # one store, and one load
        return False
    return not any(aliasing.overlaps_any(target, turned[array]) for target in written_in(reader))


def _is_perfect(chain: Sequence[scf.ForOp], strict: bool) -> bool:
    inside = defined_in(chain[0])
    if len(chain) < 2 or not all(may_reorder(each, strict=strict) for each in reductions_of(chain[0])):
        return False
    return not any(isinstance(op, Failing) for op in inner_ops(chain[0])) and all(
        inside.isdisjoint((inner.lb, inner.ub))
        and (tuple(inner.iter_args), tuple(inner.results)) == (tuple(carried(outer)), yielded(outer.body.block))
        and all(op is inner or is_arithmetic(op) for op in body_ops(outer.body.block))
        for outer, inner in itertools.pairwise(chain)
    )


def _free_results(chain: Sequence[scf.ForOp]) -> set[SSAValue]:
    """The new arrays that the nest fills, and whose order in memory nothing relies on."""
    counters = tuple(map(counter, chain))
    stores = (op for op in body_ops(chain[-1].body.block) if isinstance(op, kd.StoreOp))
    arrays = {op.array for op in stores if op.indices[: array_type(op.array).rank] == counters}

    def is_free(array: SSAValue) -> bool:
        made = array.owner
        if not isinstance(made, kd.AllocOp) or made.parent is not chain[0].parent:
            return False
        if any(access.array is array for op in ops_between(made, chain[0]) for access in accesses_in(op)):
            return False
        users = [use.operation for use in array.uses if not isinstance(use.operation, Access)]
        return not users or (kd.ANY_ORDER in made.attributes and all(map(_returns, users)))

    return set(filter(is_free, arrays))


def _returns(op: object) -> bool:
    """Whether it is the cast with which an array leaves the kernel."""
    return isinstance(op, kd.ViewOp) and all(isinstance(use.operation, func.ReturnOp) for use in op.result.uses)


def _transpose(array: SSAValue, order: Sequence[int]) -> SSAValue:
    old = array.owner
    assert isinstance(old, kd.AllocOp)
    b = Builder.before(old)
    new = b.create(kd.AllocOp, [old.shape[axis] for axis in order], [array.type]).result
    new.name_hint = array.name_hint
    for user in [use.operation for use in array.uses]:
        if isinstance(user, Access):
            redirect(user, new, [*(user.indices[axis] for axis in order), *user.indices[len(order) :]])
        else:
            first = [b.constant(0)] * array_type(array).index_count
            strides = [b.stride(new, order.index(axis)) for axis in range(len(order))]
            replace(user, [b.strided(new, first, old.shape, strides, user.results[0].type)])
    erase(old)
    return new


def _interchange(chain: Sequence[scf.ForOp], order: Sequence[int]) -> None:
    b = Builder.before(chain[0])
    copier = Copier(b)

    def nest(depth: int, values: Values) -> Values:
        if depth == len(order):
            for loop in chain[:-1]:
                for op in filter(is_arithmetic, body_ops(loop.body.block)):
                    copier.visit(op)
            return copier.inline(chain[-1].body.block, [copier.get(counter(chain[-1])), *values])
        loop = chain[order[depth]]

        def body(index: SSAValue, carried: Values) -> Values:
            copier.values[counter(loop)] = index
            return nest(depth + 1, carried)

        return b.loop(loop.lb, loop.ub, values, body, like=loop)

    replace(chain[0], nest(0, chain[0].iter_args))
