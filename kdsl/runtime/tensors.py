"""Native code that reads an array into a DLTensor, and tests it against a step."""

import ctypes

from kdsl.interface.abi import DLTensor, PackedValue, Tag
from kdsl.interface.signature import MAX_EXTENT
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.arrays import FEWEST_FOR_SHORT, SHORT_EXTENTS
from kdsl.runtime.objects import PY_EQ, CupyOffsets, Dtype, NdArray, Object, Tuple
from kdsl.runtime.table import Check, Step

_SWAPPED = ord(">")
_TENSOR_BYTES = ctypes.sizeof(DLTensor)


def match_array(f: Function, step_address: Word, array: Word, tensor_address: Word, packed: Word) -> None:
    """Whether it holds. The shape and strides are copied: another thread may free the array's own during the run."""
    step, tensor = step_address.struct(Step), tensor_address.struct(DLTensor)
    for word in range(_TENSOR_BYTES // 8):
        tensor_address[word] = step.tensor[word]
    tensor.shape = tensor_address + _TENSOR_BYTES
    tensor.strides = tensor.shape + tensor.ndim * 8
    with f.if_(step.check == Check.ARRAY):
        _read_ndarray(f, step, array.struct(NdArray), tensor)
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
    _match_layout(f, step, tensor)
    f.return_(f.call(_first_identical, tensor_address, packed, step.position) == step.same_as)


def _read_ndarray(f: Function, step: Struct, array: Struct, tensor: Struct) -> None:
    """Like the next three, it leaves the strides in bytes, or returns False."""
    dtype = array.dtype.struct(Dtype)
    f.return_if((dtype.header.struct(Object).type != step.dtype_class) | (dtype.byte_order == _SWAPPED), False)
    f.return_if((array.ndim != tensor.ndim) | (array.flags & step.flag_mask != step.flags), False)
    tensor.data = array.data
    with f.range(tensor.ndim) as axis:
        tensor.shape[axis], tensor.strides[axis] = array.shape[axis], array.strides[axis]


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


def _match_layout(f: Function, step: Struct, tensor: Struct) -> None:
    """Puts the strides in elements, or returns False. The layout is found as in `arrays.layouts_of`."""
    shift, ndim, shape, strides = step.size_shift, tensor.ndim, tensor.shape, tensor.strides
    offsets, unit_axis = f.variable(tensor.data & step.address_mask), f.variable(-1)
    size, ones, last = f.variable(1), f.variable(0), f.variable(0)
    with f.range(ndim) as axis:
        extent, stride = shape[axis], strides[axis]
        f.return_if(extent > MAX_EXTENT, False)
        strides[axis] = stride >> shift
        offsets.value |= stride
        size.value, last.value = size.value * extent, extent
        ones.value |= (extent == 1) << axis
        is_unit = (extent > 1).choose(stride >> shift == 1, axis == ndim - 1)
        unit_axis.value = is_unit.choose(axis, unit_axis.value)
    f.return_if(offsets.value >> shift << shift != offsets.value, False)
    f.return_if(size.value.choose(unit_axis.value, ndim - 1) != step.unit_axis, False)
    f.return_if(step.broadcasts.choose(ones.value, 0) != step.ones, False)
    is_short = (last.value >= SHORT_EXTENTS.start) & (last.value < SHORT_EXTENTS.stop)
    counts = is_short & (ndim > 1) & (size.value >= FEWEST_FOR_SHORT)
    f.return_if(counts.choose(last.value, 0) != step.short_extent, False)
    f.return_if((tensor.data == 0) & (size.value != 0), False)  # a tensor without memory
    with f.if_((size.value == 0) & (step.check != Check.ARRAY)):  # as in `gpu.describe`
        tensor.data = 0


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
