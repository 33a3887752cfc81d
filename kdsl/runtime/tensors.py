"""Native code that reads an array into a DLTensor, and tests it against a step."""

import ctypes

from kdsl.interface.abi import DLTensor, PackedValue, Tag
from kdsl.interface.signature import MAX_EXTENT
from kdsl.native.words import Operand, Struct, Word
from kdsl.native.writer import Function, inlined
from kdsl.runtime.arrays import FEWEST_FOR_SHORT, SHORT_EXTENTS, SHORT_HEIGHTS
from kdsl.runtime.objects import PY_EQ, CupyOffsets, Dtype, Object, Tuple
from kdsl.runtime.table import Check, Frame, Step

_SWAPPED = ord(">")
_TENSOR_BYTES = ctypes.sizeof(DLTensor)


def match_ndarray(f: Function, step: Struct, array: Struct, frame: Struct) -> None:
    """Returns False unless it holds. The shape and strides are copied: another thread may free the array's own."""
    dtype, tensor = array.dtype.struct(Dtype), (frame.tensors + step.offset).struct(DLTensor)
    f.return_if((dtype.header.struct(Object).type != step.dtype_class) | (dtype.byte_order == _SWAPPED), False)
    ndim, data = step.tensor.struct(DLTensor).ndim, array.data
    f.return_if((array.ndim != ndim) | (array.flags & step.flag_mask != step.flags), False)
    _begin_tensor(step, tensor, ndim)
    tensor.data = data
    with f.if_(ndim == 1):  # most of the tests then fold away
        _match_layout(f, step, array, tensor, frame, 1)
    with f.else_():
        _match_layout(f, step, array, tensor, frame, ndim)
    _pack(f, step, tensor, frame)


def _begin_tensor(step: Struct, tensor: Struct, ndim: Word) -> None:
    for word in range(DLTensor.device_type.offset // 8, DLTensor.shape.offset // 8):
        tensor.address[word] = step.tensor[word]
    shape = tensor.address + _TENSOR_BYTES
    tensor.shape, tensor.strides, tensor.byte_offset = shape, shape + ndim * 8, 0


def _pack(f: Function, step: Struct, tensor: Struct, frame: Struct) -> None:
    values, position = frame.packed, step.position
    f.return_if(f.call(_first_identical, tensor.address, values, position) != step.same_as, False)
    packed = values.struct(PackedValue, position)
    packed.tag, packed.padding, packed.payload = Tag.DLTENSOR_POINTER, 0, tensor.address


def match_other_array(f: Function, step_address: Word, array: Word, frame_address: Word) -> None:
    """Whether it holds. Each way of reading leaves the strides in bytes, or returns False."""
    step, frame = step_address.struct(Step), frame_address.struct(Frame)
    tensor_address = frame.tensors + step.offset
    tensor = tensor_address.struct(DLTensor)
    _begin_tensor(step, tensor, step.tensor.struct(DLTensor).ndim)
    with f.if_(step.check == Check.DESCRIBED):
        description = f.call("PyObject_CallOneArg", step.predicate, array)
        f.return_if(description == 0, False)
        holds = f.call(_read_description, step_address, description, tensor_address)
        f.call("Py_DecRef", description)
        f.return_if(holds == 0, False)
    with f.if_(step.check == Check.CUPY):
        _read_cupy(f, step, array, tensor)
    with f.if_(step.check == Check.EXCHANGED):
        _read_exchanged(f, step, array, tensor)
    size = _match_layout(f, step, tensor, tensor, frame, tensor.ndim)
    f.return_if((tensor.data == 0) & (size != 0), False)  # a tensor without memory
    with f.if_(size == 0):  # as in `gpu.describe`
        tensor.data = 0
    _pack(f, step, tensor, frame)
    f.return_(True)


def _read_description(f: Function, step_address: Word, description: Word, tensor_address: Word) -> None:
    step, tensor = step_address.struct(Step), tensor_address.struct(DLTensor)
    address, device, shape, strides, dtype = (description.struct(Tuple).items[index] for index in range(5))
    f.return_if(f.call("PyLong_AsLongLong", device) != tensor.device_id, False)
    _require_dtype(f, step, dtype)
    f.return_if(shape.struct(Tuple).length != tensor.ndim, False)
    tensor.data = f.call("PyLong_AsLongLong", address)
    with f.range(tensor.ndim) as axis:
        tensor.shape[axis] = f.call("PyLong_AsLongLong", shape.struct(Tuple).items[axis])
        tensor.strides[axis] = f.call("PyLong_AsLongLong", strides.struct(Tuple).items[axis])
    f.return_(True)


def _read_cupy(f: Function, step: Struct, array: Word, tensor: Struct) -> None:
    offsets = step.predicate.struct(CupyOffsets)
    shape, strides, pointer = array + offsets.shape, array + offsets.strides, (array + offsets.pointer)[0]
    _require_dtype(f, step, (array + offsets.dtype)[0])
    f.return_if((shape[1] - shape[0] != tensor.ndim * 8) | (pointer == f.extern("_Py_NoneStruct")), False)
    f.return_if((pointer + offsets.device).cell(ctypes.c_int32).value != tensor.device_id, False)
    tensor.data = (pointer + offsets.data)[0]
    with f.range(tensor.ndim) as axis:
        tensor.shape[axis], tensor.strides[axis] = shape[0][axis], strides[0][axis]


def _require_dtype(f: Function, step: Struct, dtype: Word) -> None:
    f.return_if(f.call("PyObject_RichCompareBool", dtype, step.expected, PY_EQ, returns=ctypes.c_int32) != 1, False)


def _read_exchanged(f: Function, step: Struct, array: Word, tensor: Struct) -> None:
    given = f.allocate(_TENSOR_BYTES).struct(DLTensor)
    f.return_if(f.call(step.predicate, array, given.address, returns=ctypes.c_int32) != 0, False)
    for name in ("device_type", "device_id", "ndim", "type_code", "bits", "lanes"):
        f.return_if(getattr(given, name) != getattr(tensor, name), False)
    f.return_if((given.strides == 0) & (given.ndim != 0), False)
    tensor.data = given.data + given.byte_offset
    with f.range(tensor.ndim) as axis:
        tensor.shape[axis], tensor.strides[axis] = given.shape[axis], given.strides[axis] << step.size_shift


def _match_layout(f: Function, step: Struct, given: Struct, tensor: Struct, frame: Struct, rank: Operand) -> Word:
    """Copies the axes, with the strides in elements, and gives the size; or returns False.

    The layout is found as in `arrays.layouts_of`.
    """
    shift, ndim, given_shape, given_strides = step.size_shift, f.variable(rank).value, given.shape, given.strides
    offsets, unit_axis = f.variable(given.data & step.address_mask), f.variable(-1)
    size, ones, last, longest = f.variable(1), f.variable(0), f.variable(0), f.variable(frame.longest)
    shape = tensor.address + _TENSOR_BYTES
    with f.range(ndim) as axis:
        extent, stride = given_shape[axis], given_strides[axis]
        shape[axis], shape[ndim + axis] = extent, stride >> shift
        offsets.value |= stride
        size.value, last.value, longest.value = size.value * extent, extent, longest.value.at_least(extent)
        ones.value |= (extent == 1) << axis
        is_unit = (extent > 1).choose(stride >> shift == 1, axis == ndim - 1)
        unit_axis.value = is_unit.choose(axis, unit_axis.value)
    frame.longest = longest.value
    f.return_if(longest.value > MAX_EXTENT, False)
    f.return_if(offsets.value >> shift << shift != offsets.value, False)
    f.return_if(size.value.choose(unit_axis.value, ndim - 1) != step.unit_axis, False)
    with f.if_(step.broadcasts):
        f.return_if(ones.value != step.ones, False)
    with f.if_(ndim > 1):
        is_short = (last.value >= SHORT_EXTENTS.start) & (last.value < SHORT_EXTENTS.stop)
        f.return_if((is_short & (size.value >= FEWEST_FOR_SHORT)).choose(last.value, 0) != step.short_extent, False)
        with f.if_(step.short_extent):
            is_packed = (shape[ndim * 2 - 1] == 1) & (shape[ndim * 2 - 2] == last.value)
            f.return_if(is_packed.choose(last.value, 0) != step.pitch, False)
            height = shape[ndim - 2]
            is_small = (ndim > 2) & (height >= SHORT_HEIGHTS.start) & (height < SHORT_HEIGHTS.stop)
            f.return_if(is_small.choose(height, 0) != step.short_height, False)
    return size.value


@inlined
def _first_identical(f: Function, tensor_address: Word, packed: Word, position: Word) -> None:
    """The position of the first earlier array with the same address, dtype, shape and strides, or -1."""
    tensor = tensor_address.struct(DLTensor)
    with f.range(position) as earlier:
        value = packed.struct(PackedValue, earlier)
        other = value.payload.struct(DLTensor)
        with f.if_(value.tag == Tag.DLTENSOR_POINTER), f.if_(other.data == tensor.data):
            same_dtype = (other.type_code == tensor.type_code) & (other.bits == tensor.bits)
            with f.if_(same_dtype & (other.ndim == tensor.ndim)):
                difference = f.call("memcmp", other.shape, tensor.shape, tensor.ndim * 16, returns=ctypes.c_int32)
                f.return_if(difference == 0, earlier)
    f.return_(-1)
