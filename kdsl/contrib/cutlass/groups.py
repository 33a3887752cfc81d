"""Finds a matrix product, and the element-wise operations after it that can become its epilogue."""

from dataclasses import dataclass, field

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, f32
from xdsl.ir import Operation, SSAValue

from kdsl import ir
from kdsl.contrib.cutlass.epilogues import Epilogue, Unsupported

_ELEMENTS = (f16, bf16, f32)


def type_of(array: SSAValue) -> ir.ArrayType:
    assert isinstance(array.type, ir.ArrayType)
    return array.type


@dataclass
class Group:
    """Only the last member's array is used outside it."""

    product: ir.array.MatmulOp
    maps: list[ir.array.ComputeOp] = field(default_factory=list)
    bias: SSAValue | None = None
    epilogue: Epilogue = field(init=False)
    equal: list[tuple[SSAValue, SSAValue]] = field(default_factory=list)
    """Extents that are the same where nothing but the bias is broadcast, and nothing is sliced."""

    def __post_init__(self) -> None:
        """Raises Unsupported."""
        self._counters: dict[SSAValue, SSAValue] = {}
        self.epilogue = Epilogue(self.product.result, type_of(self.product.result).element)
        for op in self.maps:
            self._add(op)

    @property
    def members(self) -> list[Operation]:
        return [self.product, *self.maps]

    @property
    def result(self) -> SSAValue:
        return self.members[-1].results[0]

    def is_closed(self) -> bool:
        users = (use.operation for member in self.members[:-1] for use in member.results[0].uses)
        out = type_of(self.result).element
        holds_bias = self.bias is None or out in (f32, type_of(self.bias).element)  # CUTLASS loads it as that type
        return out in _ELEMENTS and holds_bias and all(user.parent_op() in self.maps for user in users)

    def _add(self, op: ir.array.ComputeOp) -> None:
        if len(op.arrays) != 1 or len(op.shape) != 2 or type_of(op.arrays[0]).is_complex:
            raise Unsupported
        self.equal += zip(op.shape, self.product.shape, strict=True)
        *body, end = op.body.block.ops
        for inner in body:
            if isinstance(inner, ir.kd.LoadOp):
                self._load(op, inner)
            elif isinstance(inner, ir.kd.StretchOp | ir.kd.IndexOp):
                self._index(op, inner)
            elif not isinstance(inner, arith.ConstantOp):
                self.epilogue.compute(inner)
        self.epilogue.alias(op.arrays[0], end.operands[0])

    def _load(self, op: ir.array.ComputeOp, load: ir.kd.LoadOp) -> None:
        is_member = load.array.owner in self.members
        if not is_member:
            type = type_of(load.array)
            if self.bias not in (None, load.array) or type.rank != 1 or type.element not in _ELEMENTS:
                raise Unsupported
            self.bias = load.array
        if tuple(self._counters.get(index, index) for index in load.indices) != op.body.block.args[not is_member :]:
            raise Unsupported
        if is_member:
            self.epilogue.alias(load.result, load.array)
        else:
            self.epilogue.take_bias(load.result)

    def _index(self, op: ir.array.ComputeOp, index: ir.kd.StretchOp | ir.kd.IndexOp) -> None:
        """A counter passes through a broadcast or a check unchanged, if the axis is as long as the loop."""
        counter, extent = self._counters.get(index.index, index.index), index.operands[1]
        if counter not in op.body.block.args or op.is_ancestor(extent.owner):
            raise Unsupported
        self.equal.append((extent, op.shape[op.body.block.args.index(counter)]))
        self._counters[index.result] = counter


def group_from(product: ir.array.MatmulOp) -> Group | None:
    """The longest one. It runs where its last member stands, so nothing may be written on the way there."""
    lhs, rhs, result = map(type_of, (product.lhs, product.rhs, product.result))
    if (lhs.rank, rhs.rank) != (2, 2) or lhs.element != rhs.element or lhs.element not in _ELEMENTS:
        return None
    if result.element not in (lhs.element, f32):
        return None
    longest = group = Group(product)
    op = product.next_op
    while op is not None and not ir.may_write(op):
        arrays = (inner.array for inner in op.walk() if isinstance(inner, ir.kd.LoadOp))
        if isinstance(op, ir.array.ComputeOp) and any(array.owner in group.members for array in arrays):
            try:
                group = Group(product, [*group.maps, op])
            except Unsupported:
                break
            longest = group if group.is_closed() else longest
        op = op.next_op
    return longest
