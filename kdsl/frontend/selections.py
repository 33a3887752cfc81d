"""`array[mask]`, whose elements are moved together only if something needs them there.

Until then, arithmetic, reductions and assignment through the same mask work on the whole array, and so can fuse.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, OpResult, SSAValue

from kdsl.analysis.memory import is_opaque, written_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import is_arithmetic
from kdsl.dialects.structure import blocks_of
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_index
from kdsl.frontend.values import Array, Indices, Value
from kdsl.library.arrays.masks import packed


class Selection(Array):
    """The elements of `dense` where `mask` is true. Both are new arrays that nothing writes."""

    def __init__(self, t: Trace, mask: Array, dense: Array) -> None:
        vars(self)["origin"] = dense.origin
        self.mask, self.dense = mask, dense
        self._t, self._path = t, t.path
        self._length: Value = None

    @property
    def is_pending(self) -> bool:
        """Whether `dense` is sure to hold its values. In a loop, a write that is traced later may have run before."""
        return "base" not in vars(self) and self._t.path is self._path

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.dense.dtype

    @property
    def ndim(self) -> int:
        return 1

    @functools.cached_property
    def base(self) -> SSAValue:
        base: SSAValue = self._call_where_made(packed, self.dense, self.mask, self._length).base
        return base

    def extents(self, b: Builder) -> Indices:
        if "base" in vars(self):
            return b.shape(self.base)
        self._length = self._length or self._call_where_made(np.count_nonzero, self.mask)
        return [b.op("extent", as_index(self._t, self._length))]

    def _call_where_made(self, function: Value, *args: Value) -> Value:
        """Before the loops and branches that have been opened since."""
        t = self._t
        builder, in_library = t.b, t.in_library
        t.b = Builder(_block_of(self.dense), hoist=False)
        t.b.location = builder.location
        try:
            return t.call(function, *args)
        finally:
            t.b, t.in_library = builder, in_library


def _block_of(array: Array) -> Block:
    assert isinstance(array.base, OpResult) and array.base.op.parent is not None
    return array.base.op.parent


def selection_of(value: Value) -> tuple[Array, Array] | None:
    return (value.dense, value.mask) if isinstance(value, Selection) and value.is_pending else None


def common_mask(operands: Sequence[Value]) -> Array | None:
    """If all the arrays among them are pending selections, by masks that are known to be equal."""
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    masks = [parts[1] for parts in map(selection_of, arrays) if parts]
    are_alike = masks and len(masks) == len(arrays) and all(are_equal(masks[0], mask) for mask in masks[1:])
    return masks[0] if are_alike else None


def are_equal(first: Array, second: Array) -> bool:
    """Whether two new arrays were computed in the same way, with no write to memory since."""
    recent, op = set(), _block_of(second).last_op
    while op is not None and not written_in(op) and not any(map(is_opaque, op.walk())):
        recent.add(op)
        op = op.prev_op
    twins: dict[SSAValue, SSAValue] = {}

    def same_value(x: SSAValue, y: SSAValue) -> bool:
        if x is y or twins.get(x) is y:
            return True
        if not (isinstance(x, OpResult) and isinstance(y, OpResult) and x.index == y.index):
            return False
        return (is_arithmetic(x.op) or {x.op, y.op} <= recent) and same_op(x.op, y.op)

    def same_op(x: Operation, y: Operation) -> bool:
        if _outline(x) != _outline(y) or isinstance(x, kd.AllocOp) or not all(map(same_value, x.operands, y.operands)):
            return False
        for own, other in zip(blocks_of(x), blocks_of(y), strict=True):
            twins.update(zip(own.args, other.args, strict=True))
            if not all(map(same_op, own.ops, other.ops)):
                return False
        twins.update(zip(x.results, y.results, strict=True))
        return True

    return same_value(first.base, second.base)


def _outline(op: Operation) -> object:
    blocks = [(len(block.args), len(block.ops)) for block in blocks_of(op)]
    return type(op), op.properties, op.attributes, len(op.operands), tuple(op.result_types), blocks
