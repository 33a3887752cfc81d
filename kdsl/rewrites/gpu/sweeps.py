"""Shares a band's iterations out among threads, each of which takes several at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import INTEGER_DIVISIONS, op_cost, usual_ops
from kdsl.analysis.slices import inputs_of
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Operand, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of, is_arithmetic, opcode_of
from kdsl.dialects.structure import AnyLoop, blocks_of, carried
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.indices import Unraveller, shifted_left, shifted_right, take_turns
from kdsl.rewrites.gpu.lockstep import DeviceCopier, Lockstep, Overrides
from kdsl.rewrites.gpu.narrowing import Narrowing
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.vectors import Vectors

LOOPING_PIECES = 2  # the vectors in flight for a thread that takes many steps
_MOST_SCALARS = 8
_COPIES_BY_COST = ((16, 8.0), (8, 14.0), (4, 60.0))  # a costlier body hides the wait for memory by itself
_CHEAP_DIVISION = 1.5  # most are of indices, and become multiplications


@dataclass(frozen=True)
class Workers:
    """2^group_bits groups of 2^lane_bits neighbouring threads. Groups that would have no work need not exist.

    Without `group_bits` there are as many groups as it takes.
    """

    group: SSAValue
    group_bits: Operand | None
    lane: SSAValue
    lane_bits: Operand


@dataclass(frozen=True)
class Stage:
    """At each step a thread takes `pieces` of `width` neighbours each, or one iteration in each of several `rows`.

    Its pieces lie at the same place in as many equal parts of the stage's range.
    """

    width: int = 1
    pieces: int = 1
    rows: int = 1
    is_narrow: bool = True
    """Whether it computes with 32-bit indices, and so leaves everything to the last stage if they do not fit."""

    @property
    def size(self) -> int:
        return self.width * self.pieces * self.rows


def most_copies(ops: Sequence[Operation]) -> int:
    """How many iterations are worth running side by side."""
    if any(isinstance(inner, AnyLoop | kd.AllocOp | kd.ScratchOp) for op in ops for inner in op.walk()):
        return 1
    inside = (
        inner for op in ops for block in blocks_of(op)[kd.RARELY in op.attributes :] for inner in usual_ops(block)
    )
    cost = sum(_CHEAP_DIVISION if opcode_of(op) in INTEGER_DIVISIONS else op_cost(op) for op in (*ops, *inside))
    return next((copies for copies, limit in _COPIES_BY_COST if cost <= limit), 1)


class Sweep:
    """Is made on the host. Each stage takes as much as it can of what the earlier ones left."""

    def __init__(self, scope: Scope, band: Band, *, pieces: int = 1, rows: int = 1, plain: bool = False) -> None:
        """A `plain` one has a single stage, and so the least code. So has the general version, which is seldom run."""
        plain = plain or not scope.aliasing.disjoint
        b, copies = scope.b, 1 if plain else most_copies(band.ops)
        self.band, self._b, self._scope = band, b, scope
        self._steps = _accumulating_steps(band)
        lanes, most = band.lanes[band.fastest], copies if rows == 1 else 1
        self.vectors = Vectors(scope, band.fastest, lanes, band.accesses, most)
        counts = band.counts(Copier(b)) if len(band.loops) > 1 else []
        self._unraveller, width = Unraveller(b, counts), self.vectors.width
        self.is_aligned: SSAValue | None = None
        # Fewer scalars where vectors are the rule, where each has several accesses, or where the loop may be short.
        is_lean = width == 1 and len(band.accesses) <= 2 and band.fastest.ub not in scope.varying
        scalars = min(copies, _MOST_SCALARS if is_lean else _MOST_SCALARS // 2)
        self._stages = [Stage(rows=rows)] if rows > 1 else [Stage(pieces=scalars)] * (copies > 1)
        self._narrowing = Narrowing(scope, band)
        self._is_narrow = b.all([self._unraveller.is_narrow, *self._narrowing.tests])
        if not self._stages and self._narrowing.divides and not plain:
            self._stages.append(Stage())
        self._stages.append(Stage(is_narrow=False))
        if width > 1:
            whole_rows = [b.op("eq", b.op("andi", count, width - 1), 0) for count in counts[-1:]]
            self.is_aligned = b.all([self.vectors.are_aligned(b), *whole_rows])
            if counts and (is_one_run := self.vectors.are_one_run(b, band, counts)):
                self.is_aligned = b.any([self.is_aligned, is_one_run])
            self._stages.insert(0, Stage(width, min(pieces, copies // width)))

    def shares(self, counts: Values, lane_bits: Operand) -> list[SSAValue]:
        """For each stage, the number of steps that the threads take between them."""
        b, left, shares = self._b, self._b.product(counts), []
        for stage in self._stages:
            share = shifted_right(b, left, stage.size.bit_length() - 1)
            if stage.rows > 1:
                share = b.product([b.op("divui", counts[0], stage.rows), *counts[1:]])
            if stage.pieces > 1:  # each starts on a round number, and is long enough for a whole group
                share = b.op("andi", share, shifted_left(b, -1, b.op("maxsi", b.sub(lane_bits, 3), 0)))
                share = b.select(b.op("slt", share, shifted_left(b, 1, lane_bits)), 0, share)
            if stage.width > 1 and self.is_aligned is not None:
                share = b.select(self.is_aligned, share, 0)
            if stage.is_narrow:
                share = b.select(self._is_narrow, share, 0)
            shares.append(share)
            left = b.sub(left, b.mul(share, stage.size))
        return shares

    def run(self, copier: DeviceCopier, workers: Workers, shares: Values, combiners: Sequence[Combiner]) -> Values:
        """Returns the thread's part of each reduction."""
        b, start = self._b, self._b.constant(0)
        totals: Values = [each.start(b) for each in combiners]
        for stage, share in zip(self._stages, shares, strict=True):
            if integer_of(share) != 0:
                totals = self._run_stage(copier, workers, stage, share, start, combiners, totals)
            start = b.add(start, b.mul(share, stage.size))
        return totals

    def _run_stage(
        self,
        copier: DeviceCopier,
        workers: Workers,
        stage: Stage,
        share: SSAValue,
        start: SSAValue,
        combiners: Sequence[Combiner],
        totals: Values,
    ) -> Values:
        b = self._b
        bits = None if workers.group_bits is None else b.add(workers.group_bits, workers.lane_bits)
        worker = b.add(shifted_left(b, workers.group, workers.lane_bits), workers.lane)
        first, gap = b.add(start, b.mul(worker, stage.width)), b.mul(share, stage.width)
        unravel = self._unraveller.narrow_places if stage.is_narrow else self._unraveller.places
        overrides = self._narrowing.overrides if stage.is_narrow else {}

        def step(further: SSAValue, totals: Values) -> Values:
            number = b.add(first, b.mul(further, stage.width))
            pieces = [unravel(b.add(number, b.mul(gap, piece))) for piece in range(stage.pieces)]
            places = [[*piece[:-1], b.add(piece[-1], at)] for piece in pieces for at in range(stage.width)]
            if stage.rows > 1:
                places = [[b.add(b.mul(places[0][0], stage.rows), at), *places[0][1:]] for at in range(stage.rows)]
            return self.iterate(copier, places, stage.width, combiners, totals, lambda _: overrides)

        return take_turns(b, worker, share, bits, totals, step, self.band.accurate_loop)

    def iterate(
        self,
        copier: DeviceCopier,
        places: Sequence[Values],
        width: int,
        combiners: Sequence[Combiner],
        totals: Values,
        overrides: Callable[[int], Overrides] = lambda _: {},
        lockstep: Callable[[Sequence[DeviceCopier]], Lockstep] | None = None,
    ) -> Values:
        """Run the iterations at `places` in lockstep, and return `totals` with their contributions."""
        b, band = self._b, self.band
        copiers = [copier.fork(overrides(at)) for at in range(len(places))]
        is_apart = len(places) > 1 and kd.ACCURATE in band.accurate_loop.attributes  # the total then rounds once
        first = [combiner.start(b) for combiner in combiners] if is_apart else totals
        for at, (each, place) in enumerate(zip(copiers, places, strict=True)):
            band.enter(each, place, [combiner.start(b) for combiner in combiners] if at else first)
        runner = lockstep(copiers) if lockstep else Lockstep(copiers, self._scope, self.vectors.accesses, width)
        runner.run(op for op in band.ops if op not in self._steps)
        if self._steps:  # a chain takes one instruction for each term, where a tree takes two
            for each, place in zip(copiers, places, strict=True):
                band.enter(each, place, first)
                for op in self._steps:
                    each.visit(op)
                first = band.totals(each)
        parts = [band.totals(each) for each in copiers[-1 if self._steps else 0 :]]
        while len(parts) > 1:
            parts = [combine_all(b, combiners, *pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
        return combine_all(b, combiners, totals, parts[0]) if is_apart else parts[0]


def _accumulating_steps(band: Band) -> list[Operation]:
    """The ops that take the totals to their next values, if they are all arithmetic. They can then run last."""
    totals: set[SSAValue] = {value for loop in band.loops for value in carried(loop)}
    steps = []
    for op in band.ops if totals else ():
        if not totals.isdisjoint(inputs_of(op)):
            totals.update(op.results)
            steps.append(op)
    return steps if all(map(is_arithmetic, steps)) else []


def combine_all(b: Builder, combiners: Sequence[Combiner], earlier: Values, later: Values) -> Values:
    return [each.combine(b, x, y) for each, x, y in zip(combiners, earlier, later, strict=True)]
