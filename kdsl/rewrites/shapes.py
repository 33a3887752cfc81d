"""Settles broadcasts, slices and the shapes of carried arrays, by proofs or by what a guard can test."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import i1, i64
from xdsl.ir import BlockArgument, Operation, SSAValue

from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Claims, Prover, nothing
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import definition, opcode_of
from kdsl.dialects.structure import defined_in, enclosing, is_placed, loop_counted_by, replace, sources
from kdsl.dialects.types import array_type
from kdsl.interface.program import Layout
from kdsl.rewrites.checks import WIDE, FromArguments, evaluate
from kdsl.rewrites.watching import step

type Measure = tuple[SSAValue, type[kd.AxisQuery], int]
"""An extent or a stride of an array."""


class ShapeSolver:
    """After `solve`, a guard has to test `prover.assumed`; `apply` then changes the function."""

    def __init__(
        self, function: func.FuncOp, layouts: Mapping[int, Layout], moderate: list[SSAValue], *, may_assume: bool
    ) -> None:
        self._function, self._layouts, self._moderate, self._may_assume = function, layouts, moderate, may_assume
        self._top = Builder(function.body.block, before=function.body.block.first_op)
        self._ops = [op for op in function.walk() if isinstance(op, (kd.AxisQuery, *kd.SHAPE_OPS)) or _is_equation(op)]
        self._is_given = FromArguments(function)
        self._measures: set[SSAValue] = set()  # of the arguments
        self._varying: set[Measure] = set()

    def solve(self) -> bool:
        """Whether anything was settled. A carried array is taken to keep its shape, until that proves wrong."""
        while True:
            self._start()
            for op in self._ops:
                self._settle(op)
            broken = []
            for measure in self._kept:  # which grows meanwhile
                broken += [] if self._stays(measure) else [measure]
            if not broken:
                return bool(self._capped) or any(not self._is_plain_query(op) for op in self._settled)
            self._varying.update(broken)

    def apply(self) -> None:
        forms = {op: self._form(op.results[0]) for op, holds in self._settled.items() if holds is None}
        values = {op: evaluate(Builder.before(op), form, {}) for op, form in forms.items()}
        for op, holds in self._settled.items():
            value = values[op] if holds is None else Builder.before(op).constant(holds, i1)
            op.results[0].replace_all_uses_with(value)
        for op in self._capped:
            replace(op, [Builder.before(op).op("minsi", *op.operands)])

    def _start(self) -> None:
        self.prover = Prover(self._moderate)
        self._settled: dict[Operation, bool | None] = {}  # a condition's outcome; None for a number
        self._capped: list[Operation] = []  # bounds that are not negative
        self._kept: list[Measure] = []
        self._measured: dict[Measure, Polynomial | None] = {}
        self._zero: set[Polynomial] = set()
        for position, layout in self._layouts.items():
            argument = self._function.args[position]
            for axis, extent in layout.extents:
                self.prover.equate(self._query((argument, kd.DimOp, axis)), Polynomial.of(extent))
            if layout.unit_axis is not None and any(isinstance(op, kd.StrideOp) for op in self._ops):
                self.prover.equate(self._query((argument, kd.StrideOp, layout.unit_axis)), Polynomial.of(1))

    def _is_plain_query(self, op: Operation) -> bool:
        """Whether it asks an argument for what only the argument can say."""
        if not isinstance(op, kd.AxisQuery) or op.array not in self._function.args:
            return False
        return self._form(op.result) == Polynomial.of(self._query((op.array, type(op), op.axis.value.data)))

    def _form(self, value: SSAValue) -> Polynomial:
        return self.prover.form(value, modular=True)

    def _query(self, measure: Measure) -> SSAValue:
        array, kind, axis = measure
        value = self._top.dim(array, axis) if kind is kd.DimOp else self._top.stride(array, axis)
        self._measures.add(value)
        return value

    def _settle(self, op: Operation) -> None:
        if isinstance(op, kd.UsuallyOp) or _is_equation(op):
            if (holds := self._outcome(op) if isinstance(op, kd.UsuallyOp) else self._equation(op)) is not None:
                self._settled[op] = holds
        elif (form := self._plain(op)) is not None:
            self.prover.equate(op.results[0], form)
            self._settled[op] = None

    def _plain(self, op: Operation) -> Polynomial | None:
        if isinstance(op, kd.AxisQuery):
            return self._measure((op.array, type(op), op.axis.value.data))
        forms, one = list(map(self._form, op.operands)), Polynomial.of(1)
        match opcode_of(op), forms:
            case "extent", (length,):
                return length if self._holds([length], op) else None
            case "bound", (index, extent):
                if self._holds([index, extent - index], op):
                    return index
                if self._holds([-index - 1, extent + index], op):
                    return extent + index
                self._capped += [op] * self._holds([index], op)
            case "meet", (x, y):
                return y if x == one else x if y == one or self._are_equal(x, y) else None
            case "stretch", (index, own, full):
                return Polynomial.of(0) if own == one else index if self._are_equal(own, full) else None
        return None

    def _outcome(self, op: kd.UsuallyOp) -> bool | None:
        match definition(op.operand):
            case "eq", (x, y):
                first, second = self._form(x), self._form(y)
                return False if (first - second).constant else self._unify(first, second) or None
        return self._holds(self.prover.claims_for(op.operand), op) or None

    def _equation(self, op: Operation) -> bool | None:
        """Only `reshape` and the like compare strides. An argument that they ask about is usually contiguous."""
        x, y = map(self._form, op.operands)
        for query in [atom.owner for atom in x - y if atom in self._measures]:
            if isinstance(query, kd.StrideOp):
                self._assume_contiguous(query.array)
        gap = self._current(x - y).constant
        return None if gap is None else gap % (1 << 64) == 0

    def _assume_contiguous(self, array: SSAValue) -> None:
        rank, layout = array_type(array).rank, self._layouts.get(self._function.args.index(array))
        size = Polynomial.of(1)
        for axis in reversed(range(rank - 1)) if layout and layout.unit_axis == rank - 1 else ():
            size *= self._form(self._query((array, kd.DimOp, axis + 1)))
            self._unify(size, self._form(self._query((array, kd.StrideOp, axis))))

    def _is_atom_of_call(self, atom: SSAValue) -> bool:
        return atom in self._measures or atom in self._function.args

    def _holds(self, claims: Claims | None, op: Operation) -> bool:
        """A claim about a quotient, such as that the last block is a whole one, is too often false to assume."""
        needs = self.prover.needs(claims, op, self._is_atom_of_call if self._may_assume else nothing)
        if needs is None and self._may_assume and claims and all(self._is_given(x) for claim in claims for x in claim):
            needs = self.prover.needs(claims, op, self._is_given) if len(claims) == 1 else None
        if needs is None or not all(self.prover.fits(need, WIDE.bitwidth) for need in needs):
            return False
        if isinstance(op, kd.BoundOp) and self._is_tiled(op.lhs) and any(map(_wants_margin, needs)):
            return False
        if any(map(is_placed, enclosing(op))) and any(map(self._wants_one_tile, needs)):
            return False
        self.prover.assume(needs)
        return True

    def _wants_one_tile(self, need: Polynomial) -> bool:
        """That a scalar argument, such as the size of a tile, exceed an extent."""
        signs = {(atom in self._measures, factor > 0) for atoms, factor in need.terms.items() for atom in atoms}
        return signs == {(True, False), (False, True)}

    def _is_tiled(self, index: SSAValue) -> bool:
        steps = self._form(index).terms.items()
        return any(abs(step) > 1 and any(map(loop_counted_by, atoms)) for atoms, step in steps)

    def _current(self, form: Polynomial) -> Polynomial:
        return form.substituted({atom: self._form(atom) for atom in form})

    def _are_equal(self, x: Polynomial, y: Polynomial) -> bool:
        gap = self._current(x - y)
        return not gap.terms or any(self._current(zero) in (gap, -gap) for zero in self._zero)

    def _unify(self, x: Polynomial, y: Polynomial) -> bool:
        """Assume that they are equal, if a guard can tell. One that is 1 is more likely to be stretched."""
        if self._are_equal(x, y):
            return True
        x, y = self._current(x), self._current(y)
        gap = x - y
        if (ends := _ends_of_one_slice(gap)) and self._unify(*map(self._form, ends)):
            self._zero.add(gap)
            return True
        if self._may_assume and any(self._assume_whole_tiles(atom, gap) for atom in gap):
            return True
        if not self._may_assume or 1 in (x.constant, y.constant) or gap.constant or not all(map(self._is_given, gap)):
            return False
        if not self.prover.fits(gap, WIDE.bitwidth):
            return False
        self.prover.assume([gap, -gap])
        for atom in reversed(list(gap)) if all(map(self._is_atom_of_call, gap)) else ():
            if atom in self._measures and (parts := gap.split(atom)) and (slope := parts[0].constant) in (1, -1):
                self.prover.equate(atom, parts[1] * -slope)
                return True
        self._zero.add(gap)
        return True

    def _assume_whole_tiles(self, end: SSAValue, gap: Polynomial) -> bool:
        """Where `x[k : k + 16]` has to have 16 elements for each `k`, the length of `x` is a multiple of 16."""
        opcode, operands = definition(end)
        if opcode != "minsi" or not isinstance(op := end.owner, Operation) or not self._is_tiled(operands[0]):
            return False
        stop, extent = map(self._form, operands)
        size, excess = math.gcd(*stop.terms.values()), stop - Polynomial.of(end)
        if gap not in (excess, -excess) or size == 1 or not all(map(self._is_atom_of_call, extent)):
            return False
        if not self._holds([extent - stop + size - 1], op):
            return False
        tiles = self._top.op("floordivsi", evaluate(self._top, extent, {}), size)
        self.prover.assume([Polynomial.of(tiles) * size - extent])
        self.prover.equate(end, stop)
        self._settled[op] = None
        return True

    def _measure(self, measure: Measure) -> Polynomial | None:
        array, kind, axis = measure
        if array in self._function.args:
            return self._form(self._query(measure))
        if isinstance(op := array.owner, kd.StridedOp):
            return self._form((op.shape if kind is kd.DimOp else op.strides)[axis])
        if isinstance(op, kd.AllocOp):
            extents = op.shape[axis : axis + 1] if kind is kd.DimOp else op.shape[axis + 1 :]
            return math.prod(map(self._form, extents), start=Polynomial.of(1))
        if measure not in self._measured:
            self._measured[measure] = None
            self._measured[measure] = self._guess(measure)
        return self._measured[measure]

    def _guess(self, measure: Measure) -> Polynomial | None:
        """For an array that a branch or a loop hands on: that it is always as it is at first."""
        array, kind, axis = measure
        inputs = [each for each in sources(array) if not isinstance(each.owner, kd.AbsentOp)]
        if measure in self._varying or not inputs or (form := self._measure((inputs[0], kind, axis))) is None:
            return None
        if not defined_in(_handing_on(array)).isdisjoint(form):
            return None
        self._kept.append(measure)
        return form

    def _stays(self, measure: Measure) -> bool:
        array, kind, axis = measure
        guess = self._measured[measure]
        agree = self._are_equal if isinstance(_handing_on(array), scf.IfOp) else self._unify
        inputs = (each for each in sources(array) if not isinstance(each.owner, kd.AbsentOp))
        forms = (self._measure((each, kind, axis)) for each in inputs)
        return guess is not None and all(form is not None and agree(guess, form) for form in forms)


def _ends_of_one_slice(gap: Polynomial) -> Collection[SSAValue]:
    """The two extents in sums of `min(bound, first) - min(bound, second)`."""
    by_bound: Counter[SSAValue] = Counter()
    extents: dict[SSAValue, None] = {}
    for atoms, factor in gap.terms.items():
        match list(map(definition, atoms)):
            case [("minsi", (bound, extent))]:
                by_bound[bound] += factor
                extents[extent] = None
            case _:
                return ()
    return extents if len(extents) == 2 and not any(by_bound.values()) else ()


def _wants_margin(need: Polynomial) -> bool:
    """That one extent exceed another, as it would have to for a last tile that may be cut short."""
    factors = [factor for atoms, factor in need.terms.items() if atoms]
    return len(factors) == 2 and not sum(factors) and need.offset < 0


def _handing_on(array: SSAValue) -> Operation:
    op = array.block.parent_op() if isinstance(array, BlockArgument) else array.owner
    assert isinstance(op, Operation)
    return op


def _is_equation(op: Operation) -> bool:
    return opcode_of(op) == "eq" and op.operands[0].type == i64


def has_open_shapes(function: func.FuncOp) -> bool:
    def is_open(op: Operation) -> bool:
        return isinstance(op, (kd.StridedOp, *kd.SHAPE_OPS)) or (isinstance(op, kd.DimOp) and bool(sources(op.array)))

    return any(map(is_open, function.walk()))


@step
def spell_out_shapes(function: func.FuncOp) -> None:
    """What was not settled becomes plain arithmetic."""
    for op in [op for op in function.walk() if isinstance(op, kd.SHAPE_OPS)]:
        b, (x, *others) = Builder.before(op), op.operands
        match opcode_of(op):
            case "extent":
                x = b.op("maxsi", x, 0)
            case "bound":
                x = b.clamp(b.select(b.op("slt", x, 0), b.add(x, others[0]), x), 0, others[0])
            case "meet":
                x = b.select(b.op("eq", x, 1), others[0], x)
            case "stretch":
                x = b.mul(x, b.op("extui", b.op("ne", others[0], 1), to=x.type))
        replace(op, [x])
