"""Runs a group each of whose iterations is for one thread."""

from collections.abc import Sequence
from functools import partial

from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd, sim, tile
from kdsl.dialects.builder import Values, segments
from kdsl.dialects.device import VECTOR_BYTES
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import counter
from kdsl.dialects.types import array_type
from kdsl.native.processor import Gpu
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.blocks.groups import Group
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.blocks.registers import Places, RegisterFile
from kdsl.rewrites.gpu.blocks.slots import Slot, Slots
from kdsl.rewrites.gpu.blocks.storage import Storage
from kdsl.rewrites.gpu.lockstep import DeviceCopier, Lockstep
from kdsl.rewrites.gpu.sweeps import combine_all


class Leaf:
    """Is made on the host."""

    def __init__(self, plan: Plan, storage: Storage, group: Group, gpu: Gpu) -> None:
        self._plan, self._group, self._b = plan, group, plan.body.scope.b
        run = plan.layout.spreads[group.fastest].run
        self._vectors, self._speculates = plan.layout.vectors(group, run & -run), plan.speculates(group)
        self._is_aligned = self._vectors.are_aligned(self._b) if self._vectors.width > 1 else None
        self.copy = self._plain_copy(storage) if gpu.capability >= tile.LEAST_CAPABILITY else None
        """The store, if all that the group does is to bring whole chunks from global memory to shared memory."""

    def _plain_copy(self, storage: Storage) -> kd.StoreOp | None:
        group, width = self._group, self._vectors.width
        match [op for op in group.ops if not is_arithmetic(op)]:
            case [kd.LoadOp() as load, kd.StoreOp() as store] if store.value is load.result:
                if group.parent or group.outer.results or load not in self._vectors.accesses:
                    return None
                if not storage.is_fixed(store.array) or width * array_type(store.array).dtype.itemsize != VECTOR_BYTES:
                    return None
                *others, last = self._plan.layout.counted_by(store) or [None]
                is_along = last is group.fastest and all(map(group.lanes[group.fastest].is_uniform, store.indices[:-1]))
                is_whole = not others or storage.shapes[store.array][-1] % width == 0
                return store if is_along and is_whole and not array_type(store.array).is_complex else None
        return None

    def run(
        self, copier: DeviceCopier, registers: RegisterFile, slots: Slots, firsts: Places, combiners: Sequence[Combiner]
    ) -> Values:
        """Returns the thread's part of each reduction."""
        b, width, starts = self._b, self._vectors.width, [each.start(self._b) for each in combiners]

        def by(width: int) -> Values:
            if self.copy and width > 1:
                slots.run(firsts, (), partial(self._copy_async, copier, slots), width)
                return b.create(tile.CommitCopiesOp).results
            step = partial(self._step, copier, registers, slots, combiners, width)
            # What is repeated must be a real iteration.
            tests = [b.op("sgt", count, 0) for count in slots.counts] if self._speculates else []
            return b.if_(b.all(tests), lambda: slots.run(firsts, starts, step, width), lambda: starts)

        if self._is_aligned is None:
            return by(1)
        is_whole = b.op("eq", b.op("andi", slots.counts[-1], width - 1), 0)
        return b.if_(b.all([self._is_aligned, is_whole]), partial(by, width), partial(by, 1))

    def _step(
        self,
        copier: DeviceCopier,
        registers: RegisterFile,
        slots: Slots,
        combiners: Sequence[Combiner],
        width: int,
        slot: Slot,
        totals: Values,
    ) -> Values:
        b, group, places = self._b, self._group, list(slot.places)
        is_real, last = b.all([slots.is_leader, *slot.exists.values()]), counter(group.fastest)
        for at, loop in enumerate(group.loops):
            if self._speculates and loop in slot.exists:
                places[at] = b.select(slot.exists[loop], places[at], 0)

        def iterate() -> Values:
            copiers = []
            for at in range(width):
                firsts = {**slot.firsts, last: b.add(slot.firsts[last], at)}
                copiers.append(copier.fork(registers.accesses(group, firsts, slot.exists if self._speculates else {})))
                starts = [each.start(b) for each in combiners] if at else totals
                group.enter(copiers[-1], [*places[:-1], b.add(places[-1], at)], starts)
            lockstep = Lockstep(copiers, self._plan.body.scope, self._vectors.accesses, width)
            for op in group.ops:
                only_real = is_real if self._speculates and self._has_effect(op) else b.constant(True, i1)
                b.if_(only_real, partial(_run, lockstep, op))
            results = group.totals(copiers[0])
            for each in copiers[1:]:
                results = combine_all(b, combiners, results, group.totals(each))
            return results

        if self._speculates:
            return [b.select(is_real, new, old) for new, old in zip(iterate(), totals, strict=True)]
        return b.if_(is_real, iterate, lambda: totals)

    def _has_effect(self, op: Operation) -> bool:
        return isinstance(op, sim.ClaimOp) or self._plan.writes_memory(op)

    def _copy_async(self, copier: DeviceCopier, slots: Slots, slot: Slot, _: Values) -> Values:
        b, store, copier = self._b, self.copy, copier.fork()
        assert store is not None and isinstance(store.value.owner, kd.LoadOp)
        load = store.value.owner

        def start() -> Values:
            self._group.enter(copier, slot.places, ())
            for op in filter(is_arithmetic, self._group.ops):
                copier.visit(op)
            always: SSAValue = b.constant(True, i1)
            parts = [[load.array], load.indices, [store.array], store.indices, [always]]
            b.location = load.location
            operands = copier.get_all(value for part in parts for value in part)
            return b.create(tile.CopyAsyncOp, operands, **segments(*parts)).results

        return b.if_(b.all([slots.is_leader, *slot.exists.values()]), start)


def _run(lockstep: Lockstep, op: Operation) -> Values:
    lockstep.run([op])
    return ()
