"""Builds the parts of a reduction: where a partial result starts, and how partial results come together."""

from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import SSAValue

from kdsl.analysis.reductions import SET, Reduction, reductions_of
from kdsl.dialects import simd
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import Loop
from kdsl.dialects.types import element_of, is_float, lanes_of, with_lanes


class Combiner:
    def __init__(self, reduction: Reduction, initial: SSAValue) -> None:
        self._reduction, self._initial = reduction, initial

    @staticmethod
    def of(loop: Loop) -> list["Combiner"]:
        """One for each value that a parallel loop carries."""
        pairs = zip(reductions_of(loop), loop.iter_args, strict=True)
        return [Combiner(_required(reduction), initial) for reduction, initial in pairs]

    @property
    def is_idempotent(self) -> bool:
        return self._reduction.identity is None

    def start(self, b: Builder) -> SSAValue:
        identity = self._reduction.identity
        return self._initial if identity is None else b.constant(identity, self._initial.type)

    def combine(self, b: Builder, earlier: SSAValue, later: SSAValue) -> SSAValue:
        if self._reduction.combiner != SET:
            return b.op(self._reduction.combiner, earlier, later)
        assert self._reduction.flag is not None
        return b.select(b.op("f.oeq" if is_float(later.type) else "eq", later, self._reduction.flag), later, earlier)

    def narrow(self, b: Builder, vector: SSAValue, lanes: int) -> SSAValue:
        """Combine halves until `lanes` are left."""
        while (count := lanes_of(vector.type) or 1) > lanes:
            type = with_lanes(element_of(vector.type), count // 2)
            halves = (range(start, start + count // 2) for start in (0, count // 2))
            picks = ({"lanes": DenseArrayBase.from_list(i64, list(half))} for half in halves)
            vector = self.combine(b, *(b.arithmetic(simd.ShuffleOp, [vector], type, pick) for pick in picks))
        return vector

    def finish(self, b: Builder, vector: SSAValue) -> SSAValue:
        """The initial value, combined with every lane."""
        total = b.arithmetic(simd.ExtractOp, [self.narrow(b, vector, 1), b.constant(0)], element_of(vector.type))
        return total if self._reduction.identity is None else self.combine(b, self._initial, total)


def _required(reduction: Reduction | None) -> Reduction:
    assert reduction is not None, "a parallel loop carries only reductions"
    return reduction
