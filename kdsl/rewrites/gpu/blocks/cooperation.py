"""Copies a block's body for its threads. They all repeat what lies between the groups, but only one writes there."""

from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.analysis.reductions import reductions_of
from kdsl.analysis.slices import inputs_of
from kdsl.dialects import tile
from kdsl.dialects.builder import Values
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import AnyLoop, Loop, body_ops, counter, enclosing, terminator, yielded
from kdsl.native.processor import Gpu
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.gpu.blocks.barriers import Barriers
from kdsl.rewrites.gpu.blocks.groups import Group
from kdsl.rewrites.gpu.blocks.leaves import Leaf
from kdsl.rewrites.gpu.blocks.plans import Plan
from kdsl.rewrites.gpu.blocks.prefetching import find_prefetches
from kdsl.rewrites.gpu.blocks.registers import Places, RegisterFile
from kdsl.rewrites.gpu.blocks.slots import Slot, Slots
from kdsl.rewrites.gpu.blocks.spreads import mask_of
from kdsl.rewrites.gpu.blocks.storage import Storage
from kdsl.rewrites.gpu.blocks.versions import whole_tiles
from kdsl.rewrites.gpu.grids import Grid
from kdsl.rewrites.gpu.lockstep import DeviceCopier
from kdsl.rewrites.gpu.sweeps import Workers, combine_all
from kdsl.rewrites.gpu.teams import Team, TeamShape


class Program:
    """All that is decided on the host."""

    def __init__(self, plan: Plan, gpu: Gpu) -> None:
        self.plan, self.storage = plan, Storage(plan, gpu)
        self.products = {
            group: product
            for group, product in plan.products.items()
            if all(array in plan.registers for array in product.sums)
            and all(op.array in plan.registers or self.storage.is_fixed(op.array) for op in product.operands)
        }
        others = (group for group in plan.body.all_groups() if group not in (*plan.sweeps, *self.products))
        self.leaves = {group: Leaf(plan, self.storage, group, gpu) for group in others if not group.children}
        copies = [leaf.copy for leaf in self.leaves.values() if leaf.copy]
        self.ahead = find_prefetches(plan.body, self.storage, copies)
        self.early = {op for ops in self.ahead.values() for op in ops}
        self._copies = [store for store in copies if self.early.isdisjoint(enclosing(store))]
        self.barriers = Barriers(plan, self.storage, self._copies, self.ahead).before

    def finish_copies(self, grid: Grid) -> None:
        if self._copies:
            grid.b.create(tile.WaitCopiesOp, pending=0)


class TeamCopier(DeviceCopier):
    """For the whole block, or for the threads that have one iteration of a `group` with children."""

    def __init__(self, copier: DeviceCopier, program: Program, grid: Grid, registers: RegisterFile, team: Team) -> None:
        super().__init__(copier.b, copier.overrides, copier.values)
        self._program, self._grid, self._registers, self._team = program, grid, registers, team
        self._plan, self._groups = program.plan, program.plan.body.groups
        self._firsts: Places = {}
        self._active = self.b.constant(True, i1)  # a team with no iteration still comes to barriers and shuffles

    def _forked(self) -> "TeamCopier":
        return TeamCopier(self, self._program, self._grid, self._registers, self._team)

    def visit(self, op: Operation) -> None:
        self._wait_for_others(op)
        super().visit(op)

    def inline(self, block: Block, arguments: Values = ()) -> Values:
        self.bind(block.args, arguments)
        if isinstance(loop := block.parent_op(), Loop) and loop in self._program.ahead:
            # This iteration's tiles are then there, and no thread still reads the place of the next one's.
            self.b.create(tile.WaitCopiesOp, pending=0)
            self._grid.barrier()
            self._prefetch(loop, self.b.add(arguments[0], 1))
        results = self.run([op for op in body_ops(block) if op not in self._program.early], yielded(block))
        self._wait_for_others(terminator(block))
        return results

    def run(self, ops: Sequence[Operation], results: Values) -> Values:
        b, (start, extents) = self.b, whole_tiles(self._plan, ops)
        for op in ops[:start]:
            self.visit(op)

        def rest(known: Mapping[SSAValue, int]) -> Values:
            copier = self._forked()
            copier.values |= {value: b.constant(extent) for value, extent in known.items()}
            for op in ops[start:]:
                copier.visit(op)
            return copier.get_all(results)

        are_whole = b.all([b.op("eq", self.get(value), extent) for value, extent in extents.items()])
        return b.if_(are_whole, partial(rest, extents), partial(rest, {}))

    def _prefetch(self, loop: Loop, index: SSAValue) -> None:
        copier, block = self._forked(), loop.body.block
        copier.values[counter(loop)] = index

        def fetch() -> Values:
            for op in self._program.ahead[loop]:
                for value in inputs_of(op):
                    copier.recompute(value, lambda value: value.owner.parent is block)
                copier.visit(op)
            return ()

        self.b.if_(self.b.op("slt", index, self.get(loop.ub)), fetch)

    def _wait_for_others(self, op: Operation) -> None:
        if op in self._program.barriers:
            self.b.location = op.location
            self._program.finish_copies(self._grid)
            self._grid.barrier()

    def copy(self, op: Operation) -> Values:
        b = self.b
        if isinstance(op, Loop) and op in self._program.ahead:
            if any(isinstance(outer, AnyLoop) and outer in self._plan.body.around for outer in enclosing(op)):
                self._grid.barrier()  # for the readers of its last run
            self._prefetch(op, self.get(op.lb))
        if is_arithmetic(op) or isinstance(op, Allocation) or op in self._plan.body.around:
            return super().copy(op)
        if op in self._groups:
            return self._share(self._groups[op])
        once = self._plan.writes_memory(op)
        runs = b.all([self._active, self._team.is_leader]) if once else self._active
        results = b.if_(runs, lambda: self.fork().copy(op), lambda: list(map(b.nothing, op.result_types)))
        return self._team.broadcast(results) if once else results

    def _share(self, group: Group) -> Values:
        b, grid, initial = self.b, self._grid, self.get_all(group.outer.iter_args)
        if product := self._program.products.get(group):
            product.run(self, grid.thread, grid.block_size, self._registers.arrays)
            return ()
        pairs = zip(reductions_of(group.outer), initial, strict=True)
        combiners = [Combiner(reduction, value) for reduction, value in pairs if reduction]
        parts = b.if_(self._active, partial(self._parts, group, combiners), lambda: [c.start(b) for c in combiners])
        b.location = group.outer.location
        return combine_all(b, combiners, initial, self._team.combine(combiners, parts))

    def _parts(self, group: Group, combiners: Sequence[Combiner]) -> Values:
        b, thread, bits = self.b, self._grid.thread, self._team.bits
        if sweep := self._plan.sweeps.get(group):
            shares = sweep.shares(sweep.band.counts(self), bits)
            return sweep.run(self.fork(), Workers(b.constant(0), 0, thread, bits), shares, combiners)
        slots = Slots(b, self._plan, group, thread, group.counts(self))
        if not group.children:
            return self._program.leaves[group].run(self.fork(), self._registers, slots, self._firsts, combiners)
        starts = [each.start(b) for each in combiners]
        totals = slots.run({}, starts, partial(self._iterate, group))
        return [b.select(slots.is_leader, total, start) for total, start in zip(totals, starts, strict=True)]

    def _iterate(self, group: Group, slot: Slot, totals: Values) -> Values:
        b, mask = self.b, mask_of(self._plan.spare_digits(group))
        copier = self.fork(self._registers.accesses(group, slot.firsts))
        row = TeamCopier(copier, self._program, self._grid, self._registers, Team(self._grid, TeamShape(0, mask=mask)))
        row._groups, row._firsts, row._active = group.children, slot.firsts, b.all([*slot.exists.values()])
        group.enter(row, slot.places, totals)
        for op in group.ops:
            row.visit(op)
        return [b.select(row._active, new, old) for new, old in zip(group.totals(row), totals, strict=True)]
