"""Native code that turns a packed function's array results into Python's arrays, and takes over their memory."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kdsl.interface.abi import Block, PackedArray, PackedValue
from kdsl.interface.signature import NEW_ARRAY
from kdsl.native.words import Operand, Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.objects import ARRAY_WRITEABLE, MAX_RANK, NdArray, Object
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
            f.call("free", block)
    f.return_(made)


@contextmanager
def _each_array(f: Function, row: Struct, frame: Struct) -> Iterator[tuple[Word, Struct, Struct]]:
    with f.range(row.array_count) as number:
        part = row.arrays.struct(ArrayPart, number)
        yield number, part, frame.results.struct(PackedValue, part.index).address.struct(PackedArray)


def _forget(f: Function, row: Struct, frame: Struct, block: Word, owner: Operand = 0) -> None:
    """The block is no longer the results' to free. Those that lie in it note its owner."""
    with _each_array(f, row, frame) as (number, _, packed), f.if_(packed.block == block):
        packed.block, frame.arrays[row.array_count + number] = 0, owner


def _hold(f: Function, frame: Struct, made: Word) -> Word:
    """Until the call ends. Leaves the function that is being written if there is no object."""
    f.return_if(made == 0, False)
    frame.owned[frame.owned_count] = made
    frame.owned_count += 1
    return made


def _make_all(f: Function, row_address: Word, frame_address: Word) -> None:
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    with f.if_(row.handle_step < 0):
        f.return_if(f.call(_make_new_on_host, row_address, frame_address) == 0, False)
    with _each_array(f, row, frame) as (number, part, packed):
        origin = packed.origin
        with f.if_((origin >= 0) & (origin & 1 == 0)):
            frame.arrays[number] = frame.found[row.argument_steps[origin >> 1]]
        with f.else_():
            with f.if_(row.convert_step >= 0):
                new = frame.arrays[number].choose(frame.arrays[number], f.extern("_Py_NoneStruct"))
                arguments = frame.found[row.convert_step], f.string("LLO"), number, packed.address, new
                frame.arrays[number] = _hold(f, frame, f.call("PyObject_CallFunction", *arguments, fixed=2))
            with f.else_(), f.if_(origin >= 0):
                base = frame.found[row.argument_steps[origin >> 1]]
                frame.arrays[number] = _hold(f, frame, f.call(_view, part.address, packed.address, base))
    f.return_(True)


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
        with f.range(number) as earlier, f.if_(f.call(_are_same, row_address, frame_address, earlier, number)):
            frame.arrays[number] = frame.arrays[earlier]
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


def _are_same(f: Function, row_address: Word, frame_address: Word, first: Word, second: Word) -> None:
    """Whether two results are one new array, returned twice."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    parts = [row.arrays.struct(ArrayPart, number) for number in (first, second)]
    left, right = (frame.results.struct(PackedValue, part.index).address.struct(PackedArray) for part in parts)
    are_new = (left.origin == 2 * NEW_ARRAY) & (right.origin == 2 * NEW_ARRAY)
    f.return_(
        are_new & (left.data == right.data) & (parts[0].dtype == parts[1].dtype) & (parts[0].ndim == parts[1].ndim)
    )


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
