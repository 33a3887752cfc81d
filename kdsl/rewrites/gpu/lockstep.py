"""Runs several independent iterations in one thread, op by op, so that their loads are in flight together."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Access, Failing, Loop, blocks_of, body_ops, yielded
from kdsl.rewrites.gpu.grids import load_vector, store_vector
from kdsl.rewrites.gpu.scopes import Scope

Overrides = Mapping[Operation, Callable[[Copier], Values]]
"""What is built in place of some ops."""


class DeviceCopier(Copier):
    def __init__(self, builder: Builder, overrides: Overrides, values: Mapping[SSAValue, SSAValue] = {}) -> None:
        super().__init__(builder, values)
        self.overrides = overrides

    def copy(self, op: Operation) -> Values:
        return self.overrides[op](self) if op in self.overrides else super().copy(op)

    def fork(self, overrides: Overrides | None = None) -> "DeviceCopier":
        return DeviceCopier(self.b, {**self.overrides, **(overrides or {})}, self.values)


class Lockstep:
    def __init__(
        self,
        copiers: Sequence[DeviceCopier],
        scope: Scope,
        vectors: Iterable[Access] = (),
        width: int = 1,
    ) -> None:
        """Each `width` copiers have neighbouring iterations, for which each of the `vectors` is one aligned access."""
        self._b, self._copiers, self._scope = copiers[0].b, copiers, scope
        self._vectors, self._width = set(vectors) if width > 1 else set(), width
        self._known: dict[Hashable, Values] = {}  # checks, and loads from arrays that nobody writes

    def run(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            self._b.location = op.location
            if op in self._copiers[0].overrides:
                self._each(op)
            elif isinstance(op, Access) and op in self._vectors:
                self._vector(op)
            elif isinstance(op, kd.IndexOp):
                self._indices(op)
            elif isinstance(op, Failing) or self._is_constant(op):
                self._once(op)
            elif isinstance(op, scf.IfOp) and self._agree(op.cond):
                self._branch(op)
            elif isinstance(op, scf.IfOp) and kd.RARELY in op.attributes and op.results:
                self._rare_branch(op)
            elif isinstance(op, Loop) and self._agree(op.lb) and self._agree(op.ub):
                self._loop(op)
            else:
                self._each(op)

    def _is_constant(self, op: Operation) -> bool:
        return isinstance(op, kd.LoadOp) and self._scope.is_constant(op.array)

    def _agree(self, value: SSAValue) -> bool:
        return len({copier.get(value) for copier in self._copiers}) == 1

    def _each(self, op: Operation) -> None:
        for copier in self._copiers:
            copier.visit(op)

    def _once(self, op: Operation) -> None:
        for copier in self._copiers:
            if (key := _key(copier, op)) not in self._known:
                self._known[key] = copier.copy(op)
            copier.bind(op.results, self._known[key])

    def _indices(self, op: kd.IndexOp) -> None:
        """One test finds that none of them is negative or out of range."""
        b = self._b
        new = {key: copier for copier in self._copiers if (key := _key(copier, op)) not in self._known}
        if len(new) > 1:
            plain = [copier.get(op.index) for copier in new.values()]
            tests = [b.op("ult", *copier.get_all((op.index, op.extent))) for copier in new.values()]
            checked = self._rarely(
                b.not_(b.all(tests)), lambda: [each.copy(op)[0] for each in new.values()], lambda: plain
            )
            self._known |= {key: [index] for key, index in zip(new, checked, strict=True)}
        self._once(op)

    def _rare_branch(self, op: scf.IfOp) -> None:
        """One test finds that none of them takes it."""

        def apart() -> Values:
            self._each(op)
            return self._all(op.results)

        condition = self._b.any(self._all([op.cond]))
        self._bind(op.results, self._rarely(condition, apart, lambda: self._block(op.false_region.block)))

    def _rarely(self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        results = self._b.if_(condition, then, otherwise)
        if integer_of(condition) is None:
            self._b.last.attributes[kd.RARELY] = UnitAttr()
        return results

    def _vector(self, op: Access) -> None:
        for at in range(0, len(self._copiers), self._width):
            group = self._copiers[at : at + self._width]
            array, *indices = group[0].get_all((op.array, *op.indices))
            if isinstance(op, kd.Write):
                store_vector(self._b, [copier.get(op.value) for copier in group], array, indices)
                continue
            for copier, value in zip(group, load_vector(self._b, array, indices, self._width), strict=True):
                copier.bind(op.results, [value])
                self._known[_key(copier, op)] = [value]

    def _bind(self, originals: Sequence[SSAValue], values: Values) -> None:
        for at, copier in enumerate(self._copiers):
            copier.bind(originals, values[at * len(originals) : (at + 1) * len(originals)])

    def _all(self, originals: Sequence[SSAValue]) -> Values:
        return [value for copier in self._copiers for value in copier.get_all(originals)]

    def _block(self, block: Block) -> Values:
        known = dict(self._known)
        self.run(body_ops(block))
        self._known = known
        return self._all(yielded(block))

    def _branch(self, op: scf.IfOp) -> None:
        first, *second = blocks_of(op)
        condition = self._copiers[0].get(op.cond)
        results = self._b.if_(condition, lambda: self._block(first), lambda: self._block(*second) if second else ())
        if integer_of(condition) is None:
            self._b.last.attributes.update(op.attributes)
        self._bind(op.results, results)

    def _loop(self, op: Loop) -> None:
        block = op.body.block

        def body(index: SSAValue, values: Values) -> Values:
            self._bind(block.args[:1], [index] * len(self._copiers))
            self._bind(block.args[1:], values)
            return self._block(block)

        lower, upper = self._copiers[0].get_all((op.lb, op.ub))
        initial, step = self._all(op.iter_args), integer_of(op.step) or 1
        self._bind(op.results, self._b.loop(lower, upper, initial, body, step=step, like=op))


def _key(copier: Copier, op: Operation) -> Hashable:
    return type(op), *copier.get_all(op.operands)
