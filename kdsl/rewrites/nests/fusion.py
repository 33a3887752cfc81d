"""Merges the loops of neighbouring array operations, and shrinks the arrays that pass between them."""

from collections.abc import Iterator

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import accesses_in
from kdsl.analysis.nests import array_loops_in, chain_from, contraction_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import Access, blocks_of, counter, erase, is_cooperative, redirect, replace
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.nests.neighbours import Group, Neighbours
from kdsl.rewrites.watching import is_watched, remark, step


def outer_blocks(op: Operation) -> Iterator[Block]:
    """Those in `op` that hold array operations and are part of none, inner ones first."""
    for block in blocks_of(op):
        for inner in [each for each in block.ops if each.regions and kd.INDEPENDENT not in each.attributes]:
            yield from outer_blocks(inner)
        if array_loops_in(block):
            yield block


@step
def fuse_nests(function: func.FuncOp, prover: Prover) -> None:
    """for i: t[i] = f(x[i]);  for i: y[i] = g(t[i], x[i])  ->  for i: y[i] = g(f(x[i]), x[i]), at every depth."""
    neighbours = Neighbours(function, prover)
    for block in outer_blocks(function):
        _fuse_in(block, neighbours)


@step
def fuse_rows(function: func.FuncOp, prover: Prover) -> None:
    """for i: reduce row i;  for i: map row i  ->  for i: {reduce row i; map row i}. A GPU gives the row a block."""
    neighbours = Neighbours(function, prover)

    def suit(group: Group, loop: scf.ForOp) -> bool:
        loops = [*group, loop]
        reduces = any(len(chain := chain_from(each)) == 2 and chain[1].iter_args for each in loops)
        plain = not any(each.iter_args or contraction_in(each) or len(chain_from(each)) > 2 for each in loops)
        plain = plain and not is_cooperative(loop)  # a block's rows pass from nest to nest in registers
        return reduces and plain and all(neighbours.in_step((each, loop), (each, loop)) for each in group)

    for block in outer_blocks(function):
        _merge_all(neighbours.groups(block, suit), neighbours)


def _fuse_in(block: Block, neighbours: Neighbours) -> None:
    def suit(group: Group, loop: scf.ForOp) -> bool:
        products = [each for each in (*group, loop) if contraction_in(each)]
        others = (inner for each in (*group, loop) if each not in products for inner in chain_from(each))
        if len(products) > 1 or (products and any(each.iter_args for each in others)):
            remark(loop, "not fused with {}: a matrix product's register tile needs the nest to itself", group)
            return False
        unlike = next((each for each in group if not _are_congruent(neighbours, (each, loop), each, loop)), None)
        if unlike and is_watched():
            _remark_apart(neighbours, unlike, loop)
        return unlike is None

    _merge_all(neighbours.groups(block, suit), neighbours)


def _remark_apart(neighbours: Neighbours, first: scf.ForOp, second: scf.ForOp) -> None:
    if not neighbours.run_alike(first, second):
        remark(second, "not fused with {}: their extents may differ", first)
    elif pair := neighbours.out_of_step((first, second), (first, second)):
        remark(
            second, "not fused with {}: a dependence, through other iterations' elements of {}", first, pair[0].array
        )
    else:
        remark(second, "not fused with {}: the loops inside them do not match", first)


def _merge_all(groups: list[Group], neighbours: Neighbours) -> None:
    merged = [_merge(group) for group in groups if len(group) > 1]
    for loop in merged:
        neighbours.forget()
        shrink_temporaries(loop, {counter(loop)}, neighbours.prover)
        _fuse_in(loop.body.block, neighbours)


def _are_congruent(
    neighbours: Neighbours, nests: tuple[Operation, Operation], first: scf.ForOp, second: scf.ForOp
) -> bool:
    """Whether they can be merged, and so can their inner loops, unless only one has any, all reductions."""
    if not (neighbours.is_free(first) and neighbours.is_free(second) and neighbours.in_step(nests, (first, second))):
        return False
    ours, theirs = (
        [op for op in loop.body.block.ops if isinstance(op, scf.ForOp | scf.WhileOp)] for loop in (first, second)
    )
    if not (ours and theirs):
        return all(inner.results for inner in (*ours, *theirs))
    match ours, theirs:
        case [scf.ForOp() as one], [scf.ForOp() as other]:
            return _are_congruent(neighbours, nests, one, other)
    return False


def _merge(group: Group) -> scf.ForOp:
    for loop in group[1:]:
        remark(loop, "fused with {}", group[0])
    b = Builder.before(group[0])

    def body(index: SSAValue, values: Values) -> Values:
        remaining = iter(values)
        results: list[SSAValue] = []
        for loop in group:
            results += Copier(b).inline(loop.body.block, [index, *(next(remaining) for _ in loop.iter_args)])
        return results

    initial = [value for loop in group for value in loop.iter_args]
    results = iter(b.loop(group[0].lb, group[0].ub, initial, body, like=group[0]))
    merged = b.last
    assert isinstance(merged, scf.ForOp)
    for loop in group:
        merged.attributes.update(loop.attributes)
        replace(loop, [next(results) for _ in loop.results])
    return merged


def shrink_temporaries(
    loop: scf.ForOp, counters: set[SSAValue], prover: Prover, tile: tuple[SSAValue, SSAValue] | None = None
) -> None:
    """Moves into `loop` each new array that only it uses, and that has one of `counters` as its index on one axis.

    That axis goes. Or, given a `tile` of the counters' first value and their number, it shrinks to that.
    """
    accesses, forms = accesses_in(loop), set(map(Polynomial.of, counters))
    for array in dict.fromkeys(access.array for access in accesses):
        own = [access for access in accesses if access.array is array]
        if (
            not isinstance(old := array.owner, kd.AllocOp)
            or old.parent is not loop.parent
            or len(own) != len(list(array.uses))
        ):
            continue
        axes = (
            k for k in range(len(old.shape)) if all(prover.form(each.indices[k], modular=True) in forms for each in own)
        )
        if (axis := next(axes, None)) is not None:
            _shrink(loop, old, own, axis, tile)


def _shrink(
    loop: scf.ForOp, old: kd.AllocOp, accesses: list[Access], axis: int, tile: tuple[SSAValue, SSAValue] | None
) -> None:
    b = Builder(loop.body.block, before=loop.body.block.first_op)
    b.location = old.location
    shape = [*old.shape[:axis], *(tile[1:] if tile else ()), *old.shape[axis + 1 :]]
    type = ArrayType.of(array_type(old.result).dtype, len(shape), len(shape) - 1 if shape else None)
    new = b.create(kd.AllocOp, shape, [type]).result
    new.name_hint = old.result.name_hint
    for access in accesses:
        indices = list(access.indices)
        indices[axis : axis + 1] = [Builder.before(access).sub(indices[axis], tile[0])] if tile else []
        redirect(access, new, indices)
    erase(old)
