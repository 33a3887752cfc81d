"""Chooses a spread for each loop of a block, so that its arrays can stay in the registers of their threads."""

from collections.abc import Collection, Mapping, Sequence

from xdsl.ir import SSAValue

from kdsl.analysis.polynomials import Polynomial
from kdsl.dialects import kd
from kdsl.dialects.device import VECTOR_BYTES, WARP_SIZE
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, Loop, counter
from kdsl.dialects.types import array_type
from kdsl.rewrites.gpu.bands import Motion
from kdsl.rewrites.gpu.blocks.groups import Body, Group
from kdsl.rewrites.gpu.blocks.ownership import Owned, Share, owned
from kdsl.rewrites.gpu.blocks.products import Product
from kdsl.rewrites.gpu.blocks.spreads import Digit, Spread, are_compatible, bits_of, power_of_two, take_digits
from kdsl.rewrites.gpu.vectors import Vectors

_ROW_SLOTS = 4  # the least that a thread takes of a row, since each further thread costs the row a shuffle


class Layout:
    """Products and `threads` loops have spreads of their own. The others follow the `guides` that they access."""

    def __init__(
        self, body: Body, products: Mapping[Group, Product], block_size: int, guides: Collection[SSAValue]
    ) -> None:
        self.body, self.products, self.block_size = body, products, block_size
        self.spreads: dict[Loop, Spread] = {}
        self._arrays: dict[SSAValue, list[Spread]] = {}
        self._bounds = dict(body.bounds)
        self._contexts: dict[Access, Sequence[Loop]] = {op: group.context for op, group in body.group_of.items()}
        sums = {array for product in products.values() for array in product.sums}
        for product in products.values():
            self._seed(product, guides)
        self._guided = sorted((op for op in self._contexts if op.array in guides), key=lambda op: op.array not in sums)
        for group in body.groups.values():
            if group.by_hand:
                self._choose(group)
        for group in sorted(body.groups.values(), key=self._urgency, reverse=True):
            self._propagate()
            self._choose(group)

    def _seed(self, product: Product, guides: Collection[SSAValue]) -> None:
        for loop, share in product.shares.items():
            self.spreads[loop], self._bounds[loop] = share
        for load in product.operands:
            del self._contexts[load]
        if product.fragments and product.fragments.array in guides:
            self._contexts[product.fragments] = [product.contraction.left.loop, product.contraction.depth]

    def _urgency(self, group: Group) -> tuple[int, bool, bool]:
        rank = max(len(each.context) for each in group.family())
        return rank, bool(group.children), bool(self.body.global_accesses(group))

    def digits(self, loops: Sequence[Loop]) -> list[Digit]:
        """Those that tell the threads of different iterations apart."""
        return [digit for loop in loops if loop in self.spreads for digit in self.spreads[loop].threads]

    def slots(self, loop: Loop) -> int | None:
        return None if (bound := self._bounds[loop]) is None else self.spreads[loop].slots(bound)

    def axes(self, access: Access) -> list[Owned | None]:
        rank, prover = array_type(access.array).rank, self.body.scope.prover
        if access not in self._contexts:
            return [None] * rank
        shares = {loop: Share(self.spreads[loop], self._bounds[loop]) for loop in self._contexts[access]}
        return [owned(prover, index, shares, self.body.group_of[access].inside) for index in access.indices[:rank]]

    def tells_threads_apart(self, access: Access) -> bool:
        """Whether its element shows whose iteration it belongs to."""
        shown = [digit for axis in self.axes(access) if axis for digit in axis.spread.threads]
        return access in self._contexts and sorted(shown) == sorted(self.digits(self._contexts[access]))

    def counted_by(self, access: Access) -> list[Loop | None]:
        """For each axis, the shared loop from zero whose counter is the index."""
        loops = {Polynomial.of(counter(loop)): loop for loop in self._contexts[access] if integer_of(loop.lb) == 0}
        indices = access.indices[: array_type(access.array).rank]
        return [loops.get(self.body.scope.prover.form(index, modular=True)) for index in indices]

    def _propagate(self) -> None:
        known = -1
        while known < (known := len(self.spreads) + len(self._arrays)):
            for access in self._guided:
                if access.array not in self._arrays and all(loop in self.spreads for loop in self._contexts[access]):
                    self._lead(access)
            for access in self._guided:
                for loop, spread in zip(self.counted_by(access), self._arrays.get(access.array, ()), strict=False):
                    if loop and loop not in self.spreads and self._allows(self.body.group_of[access], loop, spread):
                        self.spreads[loop] = spread

    def _lead(self, access: Access) -> None:
        axes = self.axes(access)
        is_whole = self.body.group_of[access].by_hand or None not in self.counted_by(access)
        if is_whole and None not in axes:
            self._arrays[access.array] = [axis.spread for axis in axes if axis]

    def _allows(self, group: Group, loop: Loop, spread: Spread) -> bool:
        top = group.parent or group
        if top.children and any((digit.size * digit.stride).bit_count() > 1 for digit in spread.threads):
            return False  # a team's shuffles go by bits
        paths = (each.context for each in top.family() if loop in each.context)
        return all(are_compatible([*self.digits(path), *spread.threads]) for path in paths)

    def _choose(self, group: Group) -> None:
        if not group.children:
            return self._deal(group, self.digits(group.context), takes_all=True)
        children = list(group.children.values())
        used = bits_of(digit for each in group.family() for digit in self.digits(each.loops))
        along = [sum(each.motion(op, each.fastest) is Motion.ALONG for op in each.accesses) for each in group.family()]
        if in_rows := group.by_hand or sum(along[1:]) >= along[0]:
            longest = max(self.block_size if each.area is None else each.area for each in children)
            lanes = min(power_of_two(longest if group.by_hand else longest // _ROW_SLOTS), WARP_SIZE)
            lanes = max(lanes, self.block_size // power_of_two(group.area or self.block_size))
            used |= bits_of(take_digits(used, self.block_size, lanes)) if not used else set()
        self._deal(group, list(used), takes_all=in_rows)
        for child in children:
            self._choose(child)

    def _deal(self, group: Group, used: list[Digit], *, takes_all: bool) -> None:
        """Neighbouring threads go to the last loop. Those that are too many get places past the end of the first."""
        loops = [loop for loop in group.loops if loop not in self.spreads]
        for loop in reversed(loops):
            bound, run = group.bounds[loop], self._run(group) if loop is group.fastest else 1
            wanted = WARP_SIZE if bound is None else max(-(-bound // run), 1)
            if not group.by_hand or group.parent or group.children:
                wanted = power_of_two(wanted)
            taken = take_digits(used, self.block_size, self.block_size if takes_all and loop is loops[0] else wanted)
            self.spreads[loop], used = Spread.of([Digit(run), *taken]), [*used, *taken]

    def _run(self, group: Group) -> int:
        if group.by_hand or group.children:
            return 1
        each = _ROW_SLOTS if group.parent else (group.area or self.block_size * VECTOR_BYTES) // self.block_size
        return self.vectors(group, power_of_two(each + 1) // 2 or 1).width

    def vectors(self, group: Group, most: int) -> Vectors:
        accesses = [op for op in self.body.global_accesses(group) if isinstance(op, kd.LoadOp | kd.StoreOp)]
        return Vectors(self.body.scope, group.fastest, group.lanes[group.fastest], accesses, most)
