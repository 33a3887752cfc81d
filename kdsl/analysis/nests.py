"""The shapes of the loop nests that array operations become."""

import itertools
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop, body_ops, captured_by, counter, enclosing, inner_ops, loop_counted_by


class Sources:
    """The block arguments, such as loops' counters, that a value is computed from."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, frozenset[SSAValue]] = {}

    def __call__(self, *values: SSAValue) -> frozenset[SSAValue]:
        return frozenset().union(*map(self._of, values))

    def _of(self, value: SSAValue) -> frozenset[SSAValue]:
        if value not in self._known:
            op = value.owner
            if isinstance(op, Block):
                self._known[value] = frozenset({value})
            else:
                self._known[value] = self(*op.operands, *(captured_by(op) if op.regions else ()))
        return self._known[value]


def array_loops_in(block: Block) -> list[scf.ForOp]:
    return [op for op in body_ops(block) if isinstance(op, scf.ForOp) and kd.INDEPENDENT in op.attributes]


def sole_loop_in(loop: Loop) -> scf.ForOp | None:
    """The body's one loop, if it is an array operation's."""
    loops = [op for op in body_ops(loop.body.block) if isinstance(op, Loop | scf.WhileOp)]
    return (
        loops[0]
        if len(loops) == 1 and isinstance(loops[0], scf.ForOp) and kd.INDEPENDENT in loops[0].attributes
        else None
    )


def chain_from(loop: scf.ForOp) -> list[scf.ForOp]:
    """The loop, its sole loop, and so on."""
    inner = sole_loop_in(loop)
    return [loop, *(chain_from(inner) if inner else ())]


@dataclass(frozen=True)
class Contraction:
    """for rows: for columns: reduce over depth, with loads that all rows share and others that all columns share."""

    rows: scf.ForOp
    columns: scf.ForOp
    depth: list[scf.ForOp]


def contraction_in(loop: scf.ForOp) -> Contraction | None:
    """In the nest that begins with `loop`, whose further outer loops are a batch."""
    chain = chain_from(loop)
    split = next((at for at, each in enumerate(chain) if each.iter_args), len(chain))
    if split < 2 or split == len(chain):
        return None
    rows, columns, sources = chain[split - 2], chain[split - 1], Sources()
    outer = {counter(rows), counter(columns)}
    loads: list[Operation] = [op for op in inner_ops(chain[-1]) if isinstance(op, kd.LoadOp)]
    uses = {sources(*op.operands) & outer for op in loads}
    return Contraction(rows, columns, chain[split:]) if all(frozenset({each}) in uses for each in outer) else None


def is_depth_of_rows(loop: Loop) -> bool:
    """Whether it reduces each pair of a row of one array and a row of another, as in `a @ b.T`."""
    around = list(itertools.islice(enclosing(loop), 2))
    outer = [each for each in around if isinstance(each, Loop) and not each.iter_args and integer_of(each.ub) is None]
    if len(outer) < 2 or not loop.iter_args:
        return False
    counters, sources = set(map(counter, outer)), Sources()
    loads = [op for op in inner_ops(loop) if isinstance(op, kd.LoadOp) and op.indices]
    uses = {sources(*op.operands) & counters for op in loads if counter(loop) in sources(op.indices[-1])}
    return uses >= {frozenset({each}) for each in counters} and counters not in uses


def has_product(op: Operation) -> bool:
    """Whether one block in it loads like `a[i, k]` and `b[k, j]`: by a shared counter, and each by one of its own."""
    sources, by_block = Sources(), dict[Block | None, set[frozenset[SSAValue]]]()
    for load in (inner for inner in op.walk() if isinstance(inner, kd.LoadOp) and len(inner.indices) > 1):
        by_block.setdefault(load.parent, set()).add(frozenset(filter(loop_counted_by, sources(*load.indices))))
    return any(x & y and x - y and y - x for uses in by_block.values() for x, y in itertools.combinations(uses, 2))
