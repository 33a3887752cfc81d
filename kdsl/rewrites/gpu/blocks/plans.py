"""Decides how many threads a block has, which arrays stay in registers, and how each group is run."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Allocation, accesses_in, is_opaque
from kdsl.analysis.slices import Slices, loads_in
from kdsl.dialects import kd, sim
from kdsl.dialects.device import WARP_SIZE
from kdsl.dialects.structure import Access, Failing, Loop, ancestor_in, loop_counted_by
from kdsl.dialects.types import array_type
from kdsl.rewrites.gpu.bands import Band
from kdsl.rewrites.gpu.blocks.groups import PRODUCT, Body, Group, is_only_accessed
from kdsl.rewrites.gpu.blocks.layouts import Layout
from kdsl.rewrites.gpu.blocks.products import Product, find_product
from kdsl.rewrites.gpu.blocks.spreads import Digit, Spread, free_digits, power_of_two
from kdsl.rewrites.gpu.sweeps import Sweep
from kdsl.rewrites.gpu.teams import BLOCK_SIZE

MOST_THREADS = 1024
_ELEMENTS_EACH, _SUMS_EACH = 4, 32  # of a tile, and of a product, for each thread
_MOST_WORDS, _BLOCK_WORDS = 128, 1 << 15  # registers for one array: of a thread, and of all
_MOST_UNROLLED = 32


class Registers(NamedTuple):
    spreads: list[Spread]
    shape: list[int]


class Plan:
    """Is made on the host."""

    def __init__(self, body: Body) -> None:
        self.body, groups = body, list(body.groups.values())
        self.block_size = _block_size(body)
        found = (find_product(body, group, self.block_size) for group in groups if PRODUCT in group.outer.attributes)
        self.products: Mapping[Group, Product] = {product.group: product for product in found if product}
        self._settle_registers()
        held = (access for access in body.group_of if access.array in self.registers)
        places = (axis.place for access in held for axis in self.layout.axes(access) if axis)
        self.choosing = {loop for place in places for atom in place if (loop := loop_counted_by(atom))}
        """The loops whose counters choose among registers."""
        self.sweeps = {group: Sweep(body.scope, band) for group in groups if (band := self._band_to_sweep(group))}

    def _settle_registers(self) -> None:
        """An array that cannot stay is no reason for a spread, and may keep others from staying."""
        operands = {load.array for product in self.products.values() for load in product.operands}
        read_whole = {op.array for each in self.products.values() for op in each.operands if op is not each.fragments}
        made = self.body.arrays.items()
        wanted = {array for array, op in made if kd.SHARED not in op.attributes and is_only_accessed(array)}
        wanted -= read_whole
        while True:
            # An operand guides its own staging, which then needs no barrier between clearing and filling it.
            guides = wanted | (operands & read_whole)
            self.layout = Layout(self.body, self.products, self.block_size, guides)
            self.registers = {array: found for array in wanted if (found := self._as_registers(array))}
            staying = {array for array in self.registers if all(map(self._reaches_every_copy, _writes_of(array)))}
            if staying == wanted:
                break
            wanted = staying

    def _as_registers(self, array: SSAValue) -> Registers | None:
        accesses = [use.operation for use in array.uses if isinstance(use.operation, Access)]
        if not all(isinstance(op, kd.LoadOp | kd.StoreOp) and op in self.body.group_of for op in accesses):
            return None
        registers = Registers([], [])
        for axes in zip(*map(self.layout.axes, accesses), strict=True):
            reaches = [axis.reach for axis in axes if axis and axis.reach and not axis.origin.terms]
            if len(reaches) < len(axes) or len(spreads := {axis.spread for axis in axes if axis}) > 1:
                return None
            registers.spreads.append(spread := spreads.pop())
            registers.shape.append(spread.slots(max(reaches)))
        words = math.prod(registers.shape) * max(array_type(array).dtype.itemsize // 4, 1)
        return registers if accesses and words <= min(_MOST_WORDS, _BLOCK_WORDS // self.block_size) else None

    def _reaches_every_copy(self, store: kd.Write) -> bool:
        """Threads that differ only in digits which no index shows each have a copy of the element."""
        group = self.body.group_of[store]
        if not self.layout.tells_threads_apart(store):
            return False
        if not self.spare_digits(group):
            return True
        if not group.children:
            return self._can_speculate(group)
        statement = ancestor_in(group.loops[-1].body.block, store)
        return statement is not None and not self.writes_memory(statement)

    def _band_to_sweep(self, group: Group) -> Band | None:
        if not _is_long(group) or group.children or not self.body.global_accesses(group) or self.has_registers(group):
            return None
        band = Band(group.outer, self.body.scope)
        return band if set(band.loops) == set(group.loops) else None

    def spare_digits(self, group: Group) -> list[Digit]:
        """Those in which the threads of one iteration differ."""
        return free_digits(self.layout.digits(group.context), self.block_size)

    def has_registers(self, group: Group) -> bool:
        return any(access.array in self.registers for access in group.accesses)

    def in_memory(self, op: Operation) -> list[Access]:
        return [access for access in accesses_in(op) if access.array not in self.registers]

    def writes_memory(self, op: Operation) -> bool:
        return any(isinstance(access, kd.Write) for access in self.in_memory(op))

    def slots(self, group: Group) -> float:
        return math.prod(math.inf if (n := self.layout.slots(loop)) is None else n for loop in group.loops)

    def is_unrolled(self, group: Group, loop: Loop) -> bool:
        is_short = self.slots(group) <= _MOST_UNROLLED and not group.children
        return loop in self.choosing or (is_short and self._can_speculate(group))

    def _is_ragged(self, group: Group, loop: kd.ParallelOp) -> bool:
        """Whether some slots may lie past its end."""
        extent = group.extents[loop].constant
        return extent is None or extent % self.layout.spreads[loop].period != 0

    def speculates(self, group: Group) -> bool:
        """Whether a thread with no iteration of its own repeats another's, but for the writing, rather than branch.

        The loads of all its slots are then in flight together, and copies of registers stay equal.
        """
        pays = self.has_registers(group) or self.slots(group) <= _MOST_UNROLLED
        if group.children or not pays or not self._can_speculate(group):
            return False
        is_ragged = any(self._is_ragged(group, loop) for loop in group.loops)
        return bool(self.spare_digits(group)) or (is_ragged and self.slots(group) > 1)

    def _can_speculate(self, group: Group) -> bool:
        memory = self.in_memory(group.outer)
        loads, written = loads_in(memory), [op.array for op in memory if isinstance(op, kd.Write)]
        if any(self.body.scope.overlaps_any(load.array, written) for load in loads):
            return False
        if not all(_is_guardable(op) or not self._has_effects(op, group.inside) for op in group.ops):
            return False
        if all(op.array not in self.registers for op in loads_in(group.ops)):
            return True
        # A slot past the end holds anything, so it must not decide what is loaded.
        slices = Slices(group.loops)
        return all(load in slices.ops and not loads_in(slices.needed_for(load.operands)) for load in loads)

    def _has_effects(self, op: Operation, inside: Collection[SSAValue]) -> bool:
        def is_unsafe(inner: Operation) -> bool:
            is_endless = isinstance(inner, Loop) and (inner.lb in inside or inner.ub in inside)
            return is_endless or isinstance(inner, Failing | Allocation | scf.WhileOp) or is_opaque(inner)

        return self.writes_memory(op) or any(map(is_unsafe, op.walk()))


def _is_guardable(op: Operation) -> bool:
    return isinstance(op, kd.StoreOp | kd.UpdateOp | sim.ClaimOp)


def _writes_of(array: SSAValue) -> Iterator[kd.Write]:
    return (use.operation for use in array.uses if isinstance(use.operation, kd.Write))


def _is_long(group: Group) -> bool:
    return group.area is None or group.area > _MOST_UNROLLED * MOST_THREADS


def _block_size(body: Body) -> int:
    def area(group: Group) -> int | None:
        widths = [child.area for child in group.children.values()] or [1]
        return None if group.area is None or None in widths else group.area * max(filter(None, widths), default=1)

    def is_exact(group: Group) -> bool:
        return all(extent.constant is not None for extent in group.extents.values())

    groups = body.groups.values()
    products = [group for group in groups if PRODUCT in group.outer.attributes]
    if by_hand := [(is_exact(group), size) for group in groups if group.by_hand and (size := area(group))]:
        size = min(max(by_hand)[1], MOST_THREADS)
    else:
        each = _SUMS_EACH if products else _ELEMENTS_EACH
        sizes = (BLOCK_SIZE if (n := area(group)) is None else n // each for group in products or groups)
        size = min(power_of_two(max(sizes, default=1)), BLOCK_SIZE)
    if products or any(group.children or _is_long(group) for group in groups):
        size = power_of_two(size)
    return -(-size // WARP_SIZE) * WARP_SIZE
