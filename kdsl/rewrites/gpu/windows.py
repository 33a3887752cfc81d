"""The loads of a stencil: where they lie beside their iteration, and how a thread's rows share them."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.polynomials import Polynomial
from kdsl.dialects import kd
from kdsl.dialects.builder import Values
from kdsl.dialects.device import ROLLED
from kdsl.dialects.opcodes import definition, integer_of
from kdsl.dialects.structure import AnyLoop, Loop, body_ops, carried, counter, enclosing, loop_counted_by, yielded
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.lockstep import DeviceCopier, Lockstep
from kdsl.rewrites.gpu.scopes import Scope

_MOST_STEPS, _MOST_OPS = 8, 800  # of a loop that are written out, and in all their copies


@dataclass(frozen=True)
class Offset:
    """An index less the counter that it follows, before any clamping."""

    form: Polynomial
    low: SSAValue
    high: SSAValue
    clamps: Sequence[tuple[str, SSAValue]]


@dataclass(eq=False)
class Window:
    """Loads from one plane of an array, whose two `axes` follow the last two loops of a band."""

    first: kd.LoadOp
    axes: Sequence[int]
    loads: dict[Operation, Sequence[Offset]] = field(default_factory=dict)

    def reach(self, scope: Scope, side: int) -> tuple[SSAValue, SSAValue]:
        """The least offset along the rows (0) or columns (1), and how much greater the greatest is."""
        b, offsets = scope.b, [each[side] for each in self.loads.values()]
        low = functools.reduce(functools.partial(b.op, "minsi"), (each.low for each in offsets))
        return low, b.sub(functools.reduce(functools.partial(b.op, "maxsi"), (each.high for each in offsets)), low)

    def tests(self, scope: Scope) -> Values:
        """For the host: that the plane has elements, and that every clamp is to its edge."""
        b, array = scope.b, self.first.array
        tests = [b.op("sgt", extent, 0) for extent in b.shape(array)]
        for offsets in self.loads.values():
            for axis, offset in zip(self.axes, offsets, strict=True):
                edges = {"maxsi": b.constant(0), "minsi": b.sub(b.dim(array, axis), 1)}
                tests += [b.op("eq", limit, edges[opcode]) for opcode, limit in offset.clamps]
        return list(dict.fromkeys(tests))


def windows_of(scope: Scope, band: Band) -> list[Window]:
    windows: dict[Hashable, Window] = {}
    batch = set(map(counter, band.loops[:-2]))
    for load in band.accesses:
        if not isinstance(load, kd.LoadOp) or load.array in scope.varying or not scope.is_constant(load.array):
            continue
        around = itertools.takewhile(lambda op: op not in band.loops, enclosing(load))
        if not all(isinstance(op, Loop) and scope.varying.isdisjoint((op.lb, op.ub)) for op in around):
            continue
        found = [
            [(axis, offset) for axis, index in enumerate(load.indices) if (offset := _offset(scope, band, index, loop))]
            for loop in band.loops[-2:]
        ]
        if any(len(each) != 1 for each in found):
            continue
        offsets = dict(each[0] for each in found)
        others = [index for axis, index in enumerate(load.indices) if axis not in offsets]
        if all(index in batch or index not in scope.varying for index in others):
            window = windows.setdefault((load.array, *offsets, *others), Window(load, list(offsets)))
            window.loads[load] = list(offsets.values())
    return list(windows.values())


def _offset(scope: Scope, band: Band, index: SSAValue, loop: Loop) -> Offset | None:
    clamps: list[tuple[str, SSAValue]] = []
    while (opcode := definition(index)[0]) in ("minsi", "maxsi"):
        limit, index = sorted(definition(index)[1], key=lambda value: value in scope.varying)
        if limit in scope.varying:
            return None
        clamps.append((opcode, limit))
    form = scope.prover.form(index) - Polynomial.of(counter(loop))
    if any(atom in scope.varying and loop_counted_by(atom) in (None, *band.loops) for atom in form):
        return None
    low, high = (scope.prover.bound(form, lambda atom: atom not in scope.varying, lower=side) for side in (True, False))
    if low is None or high is None:
        return None
    return Offset(form, evaluate(scope.b, low, {}), evaluate(scope.b, high, {}), clamps)


@dataclass(frozen=True)
class Staged:
    """A window's part for one tile, in shared memory. `origin` is where the thread's first row finds offset zero."""

    window: Window
    tile: SSAValue
    origin: Values


class WindowLockstep(Lockstep):
    """For iterations in neighbouring rows. What several of them read from a tile is loaded once."""

    def __init__(self, copiers: Sequence[DeviceCopier], scope: Scope, staged: Iterable[Staged]) -> None:
        super().__init__(copiers, scope)
        self._staged: Mapping[Operation, Staged] = {load: each for each in staged for load in each.window.loads}
        self._steps: dict[SSAValue, Polynomial] = {}  # the counters of loops whose steps are written out

    def run(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if op in self._staged:
                self._b.location = op.location
                self._read(op, self._staged[op])
            else:
                super().run([op])

    def _read(self, load: Operation, staged: Staged) -> None:
        b, forms = self._b, [offset.form for offset in staged.window.loads[load]]
        atoms = {atom: Polynomial.of(self._copiers[0].get(atom)) for form in forms for atom in form} | self._steps
        down, across = (form.substituted(atoms) for form in forms)
        for row, copier in enumerate(self._copiers):
            if (key := (staged.tile, down + row, across)) not in self._known:
                place = (
                    b.add(start, evaluate(b, form, {})) for start, form in zip(staged.origin, key[1:], strict=True)
                )
                self._known[key] = [b.load(staged.tile, list(place))]
            copier.bind(load.results, self._known[key])

    def _loop(self, op: Loop) -> None:
        """Steps that move down the rows read nearly the same elements, so their loop goes inside and is written out."""
        inner = sole_inner_loop(op, self._scope.aliasing) if isinstance(op, kd.ParallelOp) else None
        loops = [op, inner] if inner and self._scope.varying.isdisjoint((inner.lb, inner.ub)) else [op]
        ops = [each for loop in loops for each in body_ops(loop.body.block) if each not in loops]
        inside = [each for top in ops for each in top.walk()]
        steps = min(_MOST_OPS // (len(self._copiers) * max(len(inside), 1)), _MOST_STEPS)
        rows = (staged.window.loads[load][0].form for load, staged in self._staged.items())
        slides = any(counter(op) in set(form) for form in rows) and integer_of(op.step) == 1
        if not slides or steps < 2 or len(self._copiers) == 1 or any(isinstance(each, AnyLoop) for each in inside):
            return super()._loop(op)
        b = self._b

        def from_step(step: int, first: SSAValue, values: Values) -> Values:
            self._steps[counter(op)] = Polynomial.of(first) + step
            self._bind([counter(op)], [b.add(first, step)] * len(self._copiers))
            for loop in loops:
                self._bind(carried(loop), values)
            known = dict(self._known)
            self.run(ops)
            values = self._all(yielded(loops[-1].body.block))
            if step + 1 < steps:
                goes_on = b.op("sgt", b.sub(op.ub, first), step + 1)
                values = b.if_(
                    goes_on, functools.partial(from_step, step + 1, first, values), functools.partial(list, values)
                )
            self._known = known
            return values

        def down(values: Values) -> Values:
            values = b.loop(op.lb, op.ub, values, functools.partial(from_step, 0), step=steps, like=op)
            b.last.attributes[ROLLED] = UnitAttr()
            return values

        def across(index: SSAValue, values: Values) -> Values:
            self._bind([counter(loops[-1])], [index] * len(self._copiers))
            return down(values)

        initial, last = self._all(op.iter_args), loops[-1]
        self._bind(op.results, down(initial) if last is op else b.loop(last.lb, last.ub, initial, across, like=last))
        return None
