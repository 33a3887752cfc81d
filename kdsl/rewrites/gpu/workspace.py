"""Small arrays in the device memory that belongs to a call, and scalars that travel through them."""

from collections.abc import Callable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.ir import Attribute, SSAValue

from kdsl.dialects import launch
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.device import VECTOR_BYTES
from kdsl.dialects.types import ArrayType, array_type, dtype_of
from kdsl.rewrites.gpu.grids import launch_grid

_UNPLACED = "launch.unplaced"
_WIDEST_SCALAR = 8


def transient_arrays(b: Builder, types: Sequence[Attribute], length: int, beside: Values = ()) -> list[SSAValue]:
    """One for each type of scalar. Launches run in order, so any two may share memory unless one is made `beside`."""
    others = (op for array in beside if isinstance(op := array.owner, launch.WorkspaceOp))
    start = max((op.offset.value.data + _size(op) for op in others), default=0)
    return [
        _array(b, ArrayType.of(dtype_of(type), 1, 0), length, start + at * length * _WIDEST_SCALAR).result
        for at, type in enumerate(types)
    ]


def slot(b: Builder, type: Attribute, name: str | None) -> SSAValue:
    """A place for one scalar, for the whole call."""
    op = _array(b, ArrayType.of(dtype_of(type), 1, 0), 1, 0)
    op.attributes[_UNPLACED], op.result.name_hint = UnitAttr(), name
    return op.result


def _array(b: Builder, type: ArrayType, length: int, offset: int) -> launch.WorkspaceOp:
    return b.create(launch.WorkspaceOp, (), [type], offset=offset, length=length)


def place_slots(function: func.FuncOp) -> None:
    ops = [op for op in function.walk() if isinstance(op, launch.WorkspaceOp)]
    end = max((op.offset.value.data + _size(op) for op in ops if _UNPLACED not in op.attributes), default=0)
    for op in ops:
        if op.attributes.pop(_UNPLACED, None) is not None:
            op.offset = IntegerAttr(end, i64)
            end += _size(op)


def _size(op: launch.WorkspaceOp) -> int:
    return -(-op.length.value.data * array_type(op.result).dtype.itemsize // VECTOR_BYTES) * VECTOR_BYTES


def store_all(b: Builder, values: Values, slots: Values) -> Values:
    for value, array in zip(values, slots, strict=True):
        b.store(value, array, [0])
    return ()


def fetch_all(b: Builder, slots: Values) -> Values:
    return [b.create(launch.FetchOp, [array], [array_type(array).scalar]).result for array in slots]


def store_from_device(b: Builder, compute: Callable[[], Values], slots: Values) -> None:
    launch_grid(b, 1, 1, lambda _: store_all(b, compute(), slots))
