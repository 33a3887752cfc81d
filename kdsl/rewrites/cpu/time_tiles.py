"""Runs several time steps of a stencil on each band of rows while it is in the cache.

Each nest of each step is a stage, whose row `i` needs the rows within `reach` of it from the stages before. First, each
band does what needs no other band: a trapezoid, narrower by `reach` on both sides in each stage. Then the triangles
between them are filled. Either is swept by a slanted wave, so that only a few rows are live at a time.
"""

from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import op_cost
from kdsl.analysis.memory import Aliasing, accesses_in, is_opaque, written_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import (
    Access,
    Failing,
    body_ops,
    counter,
    defined_in,
    enclosing,
    inner_ops,
    loops_in,
    precedes,
    replace,
    sources,
)
from kdsl.dialects.types import array_type
from kdsl.native.processor import Processor
from kdsl.rewrites.watching import Topic, remark, step

_FARTHEST_REACH = 8
_LEAST_SLANT, _MOST_SLANT = 6, 32  # rows from the first stage's to the last one's
_BAND_PER_SLANT = 4
_LEAST_BANDS = 8
_WAVE_BYTES = 1 << 14
_LEAST_SHARED_WORK = 1 << 22  # bytes times the cycles for an element, from which threads make up for their barriers


@dataclass(frozen=True)
class _Stencil:
    nests: list[kd.ParallelOp]
    reach: int
    axes: dict[SSAValue, int]  # for each argument or allocation that is written, that of the rows


@step
def tile_time_steps(function: func.FuncOp, prover: Prover, processor: Processor) -> None:
    aliasing = Aliasing(function)
    for loop in loops_in(function) if aliasing.disjoint else ():
        if isinstance(loop, scf.ForOp) and not any(isinstance(op, kd.ParallelOp) for op in enclosing(loop)):
            if stencil := _stencil_in(loop, prover, aliasing):
                remark(loop, "tiled: each band of rows takes several steps while it is in the cache")
                for nest in stencil.nests:
                    remark(nest, "threaded, in bands", topic=Topic.THREADS)
                _Tiling(loop, stencil, processor).build()


def _stencil_in(loop: scf.ForOp, prover: Prover, aliasing: Aliasing) -> _Stencil | None:
    ops, inside = body_ops(loop.body.block), defined_in(loop)
    changed = frozenset().union(*map(aliasing.roots, written_in(loop)))
    nests = [op for op in ops if isinstance(op, kd.ParallelOp) and not op.iter_args and inside.isdisjoint(op.operands)]

    def can_repeat(op: Operation) -> bool:
        return is_arithmetic(op) or (isinstance(op, kd.LoadOp) and changed.isdisjoint(aliasing.roots(op.array)))

    if not nests or not all(op in nests or can_repeat(op) for op in ops):
        return None
    if any(
        isinstance(op, Failing | kd.UpdateOp | kd.Atomic) or is_opaque(op) or kd.SCHEDULED in op.attributes
        for op in (loop, *inner_ops(loop))
    ):
        return None
    axes: dict[SSAValue, int] = {}
    rows: list[tuple[Access, int]] = []
    for nest in nests:
        own = defined_in(nest)
        for access in accesses_in(nest):
            if not (roots := aliasing.roots(access.array) & changed - own):
                continue
            distances = [(prover.form(index) - Polynomial.of(counter(nest))).constant for index in access.indices]
            axis = next((at for at, each in enumerate(distances) if each is not None), None)
            if (
                axis is None
                or not _is_whole(access.array)
                or any(axes.setdefault(each, axis) != axis for each in roots)
            ):
                return None
            rows.append((access, distances[axis] or 0))
    if not all(
        precedes(root, counter(loop)) and array_type(root).unit_axis == array_type(root).rank - 1 for root in axes
    ):
        return None
    writes = {(aliasing.roots(op.array), row) for op, row in rows if isinstance(op, kd.Write)}
    reach = max(
        (abs(row - other) for roots, row in writes for op, other in rows if roots & aliasing.roots(op.array)), default=0
    )
    return _Stencil(nests, reach, axes) if 0 < reach <= _FARTHEST_REACH else None


def _is_whole(array: SSAValue) -> bool:
    """Whether its indices are those of the argument or allocation that it is, whichever that is."""
    seen, pending = {array}, [array]
    while pending:
        value = pending.pop()
        op = value.owner
        if isinstance(op, kd.StridedOp) or (isinstance(op, kd.ViewOp) and op.indices):
            return False
        inputs = set([op.array] if isinstance(op, kd.ViewOp) else sources(value)) - seen
        seen |= inputs
        pending += inputs
    return True


class _Tiling:
    def __init__(self, loop: scf.ForOp, stencil: _Stencil, processor: Processor) -> None:
        self._loop, self._nests, self._reach = loop, stencil.nests, stencil.reach
        self._b = b = Builder.before(loop)
        self._first, self._last = self._nests[0].lb, self._nests[0].ub
        for nest in self._nests[1:]:
            self._first, self._last = b.op("minsi", self._first, nest.lb), b.op("maxsi", self._last, nest.ub)
        rows, row_bytes = b.trip_count(self._first, self._last), b.constant(1)
        for array, axis in stencil.axes.items():
            others = b.product(b.shape(array)[axis + 1 :])
            row_bytes = b.add(row_bytes, b.mul(others, array_type(array).dtype.itemsize))
        cached = b.op("divui", processor.second_cache * 3 // 4, row_bytes)
        slant = b.op(
            "minsi", b.clamp(cached, _LEAST_SLANT, _MOST_SLANT), b.op("divui", rows, _BAND_PER_SLANT * _LEAST_BANDS)
        )
        self._slant_of_step = self._reach * len(self._nests)
        # What stays in the last cache anyway does better if each thread keeps to its rows.
        is_cached = b.op("ult", rows, b.op("divui", processor.last_cache // 2, row_bytes))
        self._steps = b.select(is_cached, 1, b.op("maxsi", b.op("divui", slant, self._slant_of_step), 1))
        height = b.op("minsi", b.op("divui", rows, _LEAST_BANDS), b.select(is_cached, rows, cached))
        self._height = b.op("maxsi", height, b.mul(self._steps, _BAND_PER_SLANT * self._slant_of_step))
        cycles = 1 + sum(op_cost(op) for nest in self._nests for op in inner_ops(nest))
        is_small = b.op("ult", rows, b.op("divui", int(_LEAST_SHARED_WORK / cycles), row_bytes))
        self._bands = b.select(is_small, 1, b.op("maxsi", b.op("divui", rows, self._height), 1))
        self._wave = b.op("maxsi", b.op("divui", _WAVE_BYTES, row_bytes), 1)

    def build(self) -> None:
        b, loop = self._b, self._loop

        def block(values: Values) -> Values:
            start, *carried = values
            stop = b.add(start, b.op("minui", b.sub(loop.ub, start), self._steps))
            b.each(0, 2, lambda phase: self._phase(phase, start, stop, carried))
            return [stop, *b.loop(start, stop, carried, lambda t, now: _Step(b, {}).inline(loop.body.block, [t, *now]))]

        def test(values: Values) -> Values:
            return [b.op("slt", values[0], loop.ub), *values]

        replace(loop, b.while_([loop.lb, *loop.iter_args], test, block)[1:])

    def _phase(self, phase: SSAValue, start: SSAValue, stop: SSAValue, carried: Values) -> None:
        b, is_triangle = self._b, self._b.op("eq", phase, 1)
        slant = b.sub(b.mul(b.sub(stop, start), self._slant_of_step), self._reach)

        def band(number: SSAValue, _: Values) -> Values:
            top = b.add(self._first, b.mul(number, self._height))
            bottom = b.select(
                b.op("eq", b.add(number, 1), self._bands), b.add(self._last, slant), b.add(top, self._height)
            )
            bottom = b.select(is_triangle, b.add(top, b.mul(slant, 2)), bottom)

            def wave(count: SSAValue) -> None:
                front = b.add(top, b.mul(count, self._wave))
                back = b.op("minsi", b.add(front, self._wave), bottom)

                def one_step(t: SSAValue, values: Values) -> Values:
                    bounds = {}
                    for stage, nest in enumerate(self._nests):
                        shift = b.add(b.mul(b.sub(t, start), self._slant_of_step), stage * self._reach)
                        edge = b.add(top, shift)
                        lower = b.select(
                            b.any([is_triangle, b.op("eq", number, 0)]), nest.lb, b.op("maxsi", edge, nest.lb)
                        )
                        upper = b.select(is_triangle, b.op("minsi", edge, nest.ub), nest.ub)
                        bounds[nest] = (
                            b.op("maxsi", b.sub(front, shift), lower),
                            b.op("minsi", b.sub(back, shift), upper),
                        )
                    return _Step(b, bounds).inline(self._loop.body.block, [t, *values])

                b.loop(start, stop, carried, one_step, like=self._loop)

            b.each(0, b.ceil_div(b.trip_count(top, bottom), self._wave), wave)
            return ()

        b.loop(
            phase,
            b.select(b.all([is_triangle, b.op("eq", slant, 0)]), 0, self._bands),
            (),
            band,
            parallel=True,
            name="band",
        )


class _Step(Copier):
    """Copies a time step, with each nest over the given rows; or without its nests."""

    def __init__(self, builder: Builder, bounds: dict[kd.ParallelOp, tuple[SSAValue, SSAValue]]) -> None:
        super().__init__(builder)
        self._bounds, self._is_in_nest = bounds, False

    def copy(self, op: Operation) -> Values:
        if self._is_in_nest or not isinstance(op, kd.ParallelOp):
            return super().copy(op)
        if op in self._bounds:
            self._is_in_nest = True
            self.copy_loop(op, *self._bounds[op], (), parallel=True)
            self._is_in_nest = False
        return ()
