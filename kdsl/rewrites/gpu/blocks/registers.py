"""A block's arrays in the registers of its threads. Each holds its own slots, which LLVM takes apart once unrolled."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd, sim
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.device import UNROLLED
from kdsl.dialects.structure import Access, Loop
from kdsl.dialects.types import ArrayType, array_type
from kdsl.rewrites.checks import evaluate
from kdsl.rewrites.gpu.blocks.groups import Group
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.lockstep import Overrides

type Places = Mapping[SSAValue, SSAValue]
"""For the counter of each shared loop, the place that the first thread has in the current slot."""


class RegisterFile:
    def __init__(self, b: Builder, plan: Plan) -> None:
        self._b, self._plan = b, plan
        self.arrays: dict[SSAValue, SSAValue] = {}
        self.overrides: dict[Operation, Callable[[Copier], Values]] = {}
        for array, registers in plan.registers.items():
            rank = len(registers.shape)
            type = ArrayType.of(array_type(array).dtype, rank, rank - 1 if rank else None)
            self.arrays[array] = b.create(kd.ScratchOp, list(map(b.constant, registers.shape)), [type]).result
            self.overrides[plan.body.arrays[array]] = partial(self._make, array)
            self.overrides |= {op: lambda _: () for use in array.uses if isinstance(op := use.operation, sim.ClaimOp)}

    def _make(self, array: SSAValue, _: Copier) -> Values:
        """With zeros, so that no slot past the end is undefined, and no earlier value is kept alive."""
        self._clear(self.arrays[array], [*self._plan.registers[array].shape, *[2] * array_type(array).is_complex], [])
        return [self.arrays[array]]

    def _clear(self, array: SSAValue, shape: Sequence[int], at: Values) -> None:
        b = self._b
        if len(at) == len(shape):
            return b.store(b.constant(0, array_type(array).scalar), array, at)
        b.each(0, shape[len(at)], lambda slot: self._clear(array, shape, [*at, slot]))
        b.last.attributes[UNROLLED] = UnitAttr()

    def accesses(self, group: Group, places: Places, exists: Mapping[Loop, SSAValue] = {}) -> Overrides:
        """`exists` has a test for each loop past whose end the accesses may be run."""
        own = (op for op in group.accesses if op.array in self.arrays and self._plan.body.group_of[op] is group)
        return {op: partial(self._access, op, places, exists) for op in own}

    def _access(self, op: Access, places: Places, exists: Mapping[Loop, SSAValue], copier: Copier) -> Values:
        b, layout, array, slots = self._b, self._plan.layout, self.arrays[op.array], []
        for axis in layout.axes(op):
            assert axis is not None
            atoms = {atom: places.get(atom, copier.get(atom)) for atom in axis.place}
            slots.append(axis.spread.slot(b, evaluate(b, axis.place, atoms)))
        slots += copier.get_all(op.indices[len(slots) :])
        if isinstance(op, kd.LoadOp):
            return [b.load(array, slots)]
        shape, prover = self._plan.body.arrays[op.array].shape, self._plan.body.scope.prover
        pairs = zip(layout.counted_by(op), shape, strict=True)
        whole = [loop for loop, extent in pairs if loop and prover.form(loop.ub) == prover.form(extent)]
        # A slot past the end of the array itself may hold anything.
        tests, value = [test for loop, test in exists.items() if loop not in whole], copier.get(op.value)
        b.store(b.select(b.all(tests), value, b.load(array, slots)) if tests else value, array, slots)
        return ()


def unroll_private_loops(plan: Plan) -> None:
    """Marks the loops of single threads that choose among registers."""
    for loop in plan.choosing.difference(plan.layout.spreads):
        loop.attributes.pop(kd.ACCURATE, None)
        loop.attributes[UNROLLED] = UnitAttr()
