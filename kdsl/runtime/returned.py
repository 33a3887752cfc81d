"""Native code that turns a packed function's array results into Python's arrays, and takes over their memory."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kdsl.interface.abi import Block, DeviceContext, PackedArray, PackedValue
from kdsl.interface.signature import NEW_ARRAY
from kdsl.native.words import Operand, Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.launching import OWNER_ARRAY, OWNER_DTYPE, OWNER_SHAPE
from kdsl.runtime.matching import frame_owns
from kdsl.runtime.objects import ARRAY_WRITEABLE, MAX_RANK, NdArray, Object, Tuple
from kdsl.runtime.ownership import take_over
from kdsl.runtime.table import ArrayPart, Frame, Row


def make_arrays(f: Function, row_address: Word, frame_address: Word) -> None:
    """Fill `Frame.arrays`; False with an exception. Either way every block is owned by an array, or freed."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    with f.range(row.array_count * 2) as word:
        frame.arrays[word] = 0
    made = f.call(_make_all, row_address, frame_address)
    with _each_array(f, row, frame) as (_, _, packed):
        block = packed.block
        with f.if_(block != 0):
            _forget(f, row, frame, block)
            with f.if_(frame.handle != 0):
                f.call(frame.handle.struct(DeviceContext).free, frame.handle, block)
            f.call("free", block)
    f.return_(made)


@contextmanager
def _each_array(f: Function, row: Struct, frame: Struct) -> Iterator[tuple[Word, Struct, Struct]]:
    with f.range(row.array_count) as number:
        part = row.arrays.struct(ArrayPart, number)
        yield number, part, _packed(frame, part)


def _packed(frame: Struct, part: Struct) -> Struct:
    return frame.results.struct(PackedValue, part.index).address.struct(PackedArray)


def _forget(f: Function, row: Struct, frame: Struct, block: Word, owner: Operand = 0) -> None:
    """The block is no longer the results' to free. Those that lie in it note its owner."""
    with _each_array(f, row, frame) as (number, _, packed), f.if_(packed.block == block):
        packed.block, frame.arrays[row.array_count + number] = 0, owner


def _hold(f: Function, frame: Struct, made: Word) -> Word:
    """Until the call ends. Leaves the function that is being written if there is no object."""
    f.return_if(made == 0, False)
    return frame_owns(frame, made)


def _make_all(f: Function, row_address: Word, frame_address: Word) -> None:
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    with f.if_(frame.handle == 0):
        f.return_if(f.call(_make_new_on_host, row_address, frame_address) == 0, False)
    with f.range(row.array_count) as number:
        made = frame.arrays[number] = f.call(_finish, row_address, frame_address, number)
        f.return_if(made == 0, False)
    f.return_(True)


def _finish(f: Function, row_address: Word, frame_address: Word, number: Word) -> None:
    """The array, which the frame holds, or null with an exception."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    part = row.arrays.struct(ArrayPart, number)
    packed, made, base = _packed(frame, part), f.variable(frame.arrays[number]), f.variable(0)
    with f.range(number) as earlier:
        f.return_if(f.call(_are_same, row_address, frame_address, earlier, number), frame.arrays[earlier])
    with f.if_(packed.origin >= 0):
        base.value = frame.found[row.argument_steps[packed.origin >> 1]]
        f.return_if(packed.origin & 1 == 0, base.value)
        with f.if_(row.convert_step < 0):
            f.return_(frame_owns(frame, f.call(_view, part.address, packed.address, base.value)))
    with f.if_(row.on_cuda & (packed.block != 0)), f.if_(packed.block.struct(Block).owner != 0):
        base.value = packed.block.struct(Block).owner.struct(Tuple).items[OWNER_ARRAY]
        with f.if_(f.call(_is_as_allocated, part.address, packed.address)):
            f.call("Py_IncRef", base.value)
            made.value = frame_owns(frame, base.value)
    f.return_if((made.value != 0) & (row.converts_all == 0), made.value)
    objects = (each.value.choose(each.value, f.extern("_Py_NoneStruct")) for each in (made, base))
    arguments = frame.found[row.convert_step], f.string("LLOO"), number, packed.address, *objects
    f.return_(frame_owns(frame, f.call("PyObject_CallFunction", *arguments, fixed=2)))


def _make_new_on_host(f: Function, row_address: Word, frame_address: Word) -> None:
    """Arrays that are whole blocks come first, so that they are the bases of the others."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    owners = frame.arrays + row.array_count * 8

    def own(array: Word, block: Word) -> None:
        f.call(take_over, _hold(f, frame, array), block)
        _forget(f, row, frame, block, array)

    with _each_array(f, row, frame) as (number, part, packed), f.if_(packed.block != 0):
        block = packed.block
        with f.if_(f.call(_is_whole, part.address, packed.address)):
            array = frame.arrays[number] = f.call(_array, part.address, packed.address, 0)
            own(array, block)
    with _each_array(f, row, frame) as (number, part, packed), f.if_((packed.origin < 0) & (frame.arrays[number] == 0)):
        with f.if_(packed.block != 0):
            own(_bytes_of(f, packed.block.struct(Block)), packed.block)
        frame.arrays[number] = _hold(f, frame, f.call(_view, part.address, packed.address, owners[number]))
    f.return_(True)


def _bytes_of(f: Function, block: Struct) -> Word:
    dtype = f.call("PyArray_DescrFromType", np.dtype(np.uint8).num)
    layout = 1, block.address_of("size"), 0, block.start, ARRAY_WRITEABLE
    return f.call("PyArray_NewFromDescr", f.extern("PyArray_Type"), dtype, *layout, 0)


def _extent(packed: Struct, axis: Word) -> Word:
    return packed.axes.struct(PackedValue, axis).payload


def _is_whole(f: Function, part_address: Word, packed_address: Word) -> None:
    part, packed = part_address.struct(ArrayPart), packed_address.struct(PackedArray)
    block, size = packed.block.struct(Block), f.variable(part.itemsize)
    with f.range(part.ndim) as axis:
        size.value *= _extent(packed, axis)
    f.return_((packed.origin == 2 * NEW_ARRAY) & (packed.data == block.start) & (size.value == block.size))


def _is_as_allocated(f: Function, part_address: Word, packed_address: Word) -> None:
    """Whether a result on a GPU is just the array that its library made."""
    part, packed = part_address.struct(ArrayPart), packed_address.struct(PackedArray)
    owner = packed.block.struct(Block).owner.struct(Tuple).items
    shape, step = owner[OWNER_SHAPE].struct(Tuple), f.variable(1)
    f.return_if((f.call(_is_whole, part_address, packed_address) == 0) | (shape.length != part.ndim), False)
    f.return_if(f.call("PyLong_AsLongLong", owner[OWNER_DTYPE]) != part.dtype_number, False)
    with f.range(part.ndim) as from_last:
        axis = part.ndim - 1 - from_last
        extent, stride = _extent(packed, axis), _extent(packed, part.ndim + axis)
        f.return_if((f.call("PyLong_AsLongLong", shape.items[axis]) != extent) | (stride != step.value), False)
        step.value *= extent
    f.return_(True)


def _are_same(f: Function, row_address: Word, frame_address: Word, first: Word, second: Word) -> None:
    """Whether two results are one new array, returned twice."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    parts = [row.arrays.struct(ArrayPart, number) for number in (first, second)]
    left, right = (_packed(frame, part) for part in parts)
    are_new = (left.origin == 2 * NEW_ARRAY) & (right.origin == 2 * NEW_ARRAY)
    f.return_if((are_new == 0) | (left.data != right.data), False)
    f.return_if((parts[0].dtype != parts[1].dtype) | (parts[0].ndim != parts[1].ndim), False)
    axis_bytes = parts[0].ndim * (2 * ctypes.sizeof(PackedValue))
    f.return_(f.call("memcmp", left.axes, right.axes, axis_bytes, returns=ctypes.c_int32) == 0)


def _array(f: Function, part_address: Word, packed_address: Word, like: Word) -> None:
    """An ndarray over the result's memory. Unless `like` is null, it gives the class and may forbid writing."""
    part, packed = part_address.struct(ArrayPart), packed_address.struct(PackedArray)
    shape, strides = (f.allocate(MAX_RANK * ctypes.sizeof(ctypes.c_int64)) for _ in range(2))
    with f.range(part.ndim) as axis:
        shape[axis], strides[axis] = _extent(packed, axis), _extent(packed, part.ndim + axis) * part.itemsize
    kind, flags = f.variable(f.extern("PyArray_Type")), f.variable(part.flags)
    with f.if_(like != 0):
        kind.value, flags.value = like.struct(Object).type, part.flags & like.struct(NdArray).flags
    f.call("Py_IncRef", part.dtype)
    layout = part.ndim, shape, strides, packed.data, flags.value
    f.return_(f.call("PyArray_NewFromDescr", kind.value, part.dtype, *layout, like))


def _view(f: Function, part_address: Word, packed_address: Word, base: Word) -> None:
    """Only an empty array can lie in no block, and so have no base."""
    view = f.call(_array, part_address, packed_address, base)
    f.return_if((view == 0) | (base == 0), view)
    f.call("Py_IncRef", base)
    f.return_if(f.call("PyArray_SetBaseObject", view, base, returns=ctypes.c_int32) == 0, view)
    f.call("Py_DecRef", view)
