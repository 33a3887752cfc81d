"""Builds vector accesses in which all lanes take part, and the mask of a tail."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, i1, i64
from xdsl.ir import SSAValue

from kdsl.dialects import simd
from kdsl.dialects.builder import Builder, Operand, Values, segments
from kdsl.dialects.types import array_type, lanes_of, with_lanes


def lanes_below(b: Builder, count: SSAValue, width: int) -> SSAValue:
    """The mask of the first `count` lanes. `count` fits a lane's number."""
    left = b.broadcast(b.op("trunci", count, to=simd.LANE_NUMBER), width)
    return b.op("slt", b.arithmetic(simd.RampOp, (), left.type), left)


def _along_last_axis(b: Builder, array: SSAValue, at: Sequence[Operand], width: int) -> tuple[Values, DenseArrayBase]:
    steps = DenseArrayBase.from_list(i64, [0] * (len(at) - 1) + [1])
    return [array, b.constant(True, with_lanes(i1, width)), *map(b.value, at)], steps


def load_vector(b: Builder, array: SSAValue, indices: Sequence[Operand], width: int) -> SSAValue:
    operands, steps = _along_last_axis(b, array, indices, width)
    return b.create(simd.LoadOp, operands, [with_lanes(array_type(array).scalar, width)], steps=steps).result


def store_vector(b: Builder, vector: SSAValue, array: SSAValue, indices: Sequence[Operand]) -> Values:
    operands, steps = _along_last_axis(b, array, indices, lanes_of(vector.type) or 1)
    return b.create(simd.StoreOp, [vector, *operands], steps=steps).results


def load_rows(b: Builder, array: SSAValue, indices: Values, steps: DenseArrayBase, length: int, width: int) -> Values:
    types = [with_lanes(array_type(array).scalar, width)] * length
    return b.create(simd.LoadRowsOp, [array, *indices], types, steps=steps).results


def store_rows(
    b: Builder, columns: Sequence[SSAValue], array: SSAValue, indices: Values, steps: DenseArrayBase
) -> Values:
    sizes = segments(columns, [array], indices)
    return b.create(simd.StoreRowsOp, [*columns, array, *indices], steps=steps, **sizes).results
