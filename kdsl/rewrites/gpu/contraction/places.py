"""Where a tile lies in a contraction's loops, and the code that runs for each of its elements."""

from collections.abc import Collection, Sequence

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.analysis.reductions import Reduction
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import counter, yielded
from kdsl.dialects.types import bit_width, is_float
from kdsl.rewrites.gpu.contraction.neighbours import Neighbours
from kdsl.rewrites.gpu.contraction.plans import Plan, extent

_PATCH_ROWS = 8


def divided(b: Builder, number: SSAValue, size: SSAValue) -> list[SSAValue]:
    """The quotient and the remainder of block numbers, which have 31 bits."""
    x, y = (b.op("trunci", value, to=i32) for value in (number, size))
    whole = b.op("divui", x, y)
    return [b.op("extui", part, to=i64) for part in (whole, b.sub(x, b.mul(whole, y)))]


def converted(b: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    opcodes = ("extf", "truncf") if is_float(type) else ("extsi", "trunci")
    return b.op(opcodes[bit_width(type) < bit_width(value.type)], value, to=type)


class Place:
    """Tiles are numbered so that blocks which run together take a squarish patch, whose operands stay in the cache."""

    def __init__(self, b: Builder, plan: Plan, number: SSAValue) -> None:
        self._b, self._plan, contraction, copier = b, plan, plan.contraction, Copier(b)
        self._loops = contraction.left.loop, contraction.right.loop
        self._reductions: Sequence[Reduction | None] = contraction.reductions or [None] * len(plan.sum_types)
        if contraction.batch:
            batch, number = divided(b, number, b.mul(plan.down, plan.across))
            for loop in reversed(contraction.batch):
                batch, index = divided(b, batch, extent(b, loop))
                copier.bind([counter(loop)], [b.add(loop.lb, index)])
        patch, within = divided(b, number, b.mul(plan.across, b.op("minsi", plan.down, _PATCH_ROWS)))
        first = b.mul(patch, _PATCH_ROWS)
        column, row = divided(b, within, b.op("minsi", b.sub(plan.down, first), _PATCH_ROWS))
        self.origins = b.mul(b.add(first, row), plan.tiling.warps.rows), b.mul(column, plan.tiling.warps.columns)
        """Its first row and column, counted from the starts of their loops."""
        self.firsts = [b.add(loop.lb, origin) for loop, origin in zip(self._loops, self.origins, strict=True)]

        slices, counters = contraction.slices, set(copier.values)
        for op in slices.needed_for([*contraction.depth.iter_args, *yielded(contraction.depth.body.block)]):
            if slices.variables(*op.results) <= counters:
                copier.visit(op)
        self.known = copier.values
        """The values that are the same for the whole tile."""

    def has(self, row: SSAValue, column: SSAValue) -> SSAValue:
        b, triples = self._b, zip(self._loops, self.origins, (row, column), strict=True)
        return b.all([b.op("slt", offset, b.sub(extent(b, loop), origin)) for loop, origin, offset in triples])

    def _values_at(self, row: SSAValue, column: SSAValue) -> dict[SSAValue, SSAValue]:
        triples = zip(self._loops, self.firsts, (row, column), strict=True)
        return {**self.known, **{counter(loop): self._b.add(first, offset) for loop, first, offset in triples}}

    def start(self, row: SSAValue, column: SSAValue) -> Values:
        """An element's sums before the depth loop. A sum that has an identity gets its initial value at the end."""
        b, contraction = self._b, self._plan.contraction
        triples = zip(contraction.depth.iter_args, self._reductions, self._plan.sum_types, strict=True)
        starts = [
            value if each is None or each.identity is None else b.constant(each.identity, type)
            for value, each, type in triples
        ]

        def compute() -> Values:
            copier = Copier(b, self._values_at(row, column))
            for op in contraction.slices.needed_for(starts, self.known):
                copier.visit(op)
            return copier.get_all(starts)

        if contraction.slices.variables(*starts).isdisjoint(map(counter, self._loops)):
            return [self.known.get(value, value) for value in starts]
        return b.if_(self.has(row, column), compute, lambda: [b.constant(0, value.type) for value in starts])

    def finish(self, row: SSAValue, column: SSAValue, sums: Sequence[Values], vectors: Collection[Operation]) -> Values:
        """Run the rest of the body for the neighbours from this element on. `sums` has each sum in each of them."""
        b, contraction = self._b, self._plan.contraction
        depth, rest = contraction.depth, [op for op in self._plan.rest if self.known.keys().isdisjoint(op.results)]
        earlier = [op for op in rest if op.parent is not depth.parent or op.is_before_in_block(depth)]
        neighbours = Neighbours(b, self._values_at(row, column), self._loops[1], len(sums[0]), vectors)
        neighbours.run(earlier)
        for result, initial, reduction, lanes in zip(
            depth.results, depth.iter_args, self._reductions, sums, strict=True
        ):
            if reduction and reduction.identity is not None:
                pairs = zip(neighbours.get(initial), lanes, strict=True)
                lanes = [b.op(reduction.combiner, converted(b, first, lane.type), lane) for first, lane in pairs]
            neighbours.bind(result, [converted(b, lane, result.type) for lane in lanes])
        neighbours.run(rest[len(earlier) :])
        return ()
