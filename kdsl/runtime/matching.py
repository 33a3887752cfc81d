"""Native code that tests a call against a row, and packs its arguments on the way."""

import ctypes

from kdsl.interface.abi import DLTensor, PackedValue, Tag
from kdsl.interface.signature import MAX_EXTENT
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.arrays import FEWEST_FOR_SHORT, SHORT_EXTENTS
from kdsl.runtime.objects import Dtype, NdArray, Number, Object, Tuple
from kdsl.runtime.table import Check, Fetch, Frame, Row, Step

_SWAPPED = ord(">")
_TENSOR_BYTES = ctypes.sizeof(DLTensor)


def match(f: Function, row_address: Word, arguments: Word, frame_address: Word) -> None:
    """Whether every step holds. If not, an exception may be set."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    with f.range(row.step_count) as index:
        step = row.steps.struct(Step, index)
        found = frame.found[index] = f.call(_fetch, step.address, arguments, frame.address)
        f.return_if(f.call(_check, step.address, found, frame.address) == 0, False)
    f.return_(True)


def _fetch(f: Function, step_address: Word, arguments: Word, frame_address: Word) -> None:
    step, frame = step_address.struct(Step), frame_address.struct(Frame)
    fetch, key = step.fetch, step.key
    with f.if_(fetch == Fetch.ARGUMENT):
        f.return_(arguments[key])
    with f.if_(fetch == Fetch.GLOBAL):
        f.return_(f.call("PyDict_GetItemWithError", step.holder, key))
    with f.if_(fetch == Fetch.WORD):
        f.return_(step.holder[key])
    f.return_if(fetch == Fetch.FIXED, step.holder)
    parent = step.holder.choose(step.holder, frame.found[step.parent])
    with f.if_(fetch == Fetch.ITEM):
        f.return_(parent.struct(Tuple).items[key])
    getter = (fetch == Fetch.ATTRIBUTE).choose(f.extern("PyObject_GetAttr"), f.extern("PyObject_GetItem"))
    found = frame.owned[frame.owned_count] = f.call(getter, parent, key)
    frame.owned_count += 1
    f.return_(found)


def _check(f: Function, step_address: Word, found: Word, frame_address: Word) -> None:
    step, frame = step_address.struct(Step), frame_address.struct(Frame)
    check = step.check
    f.return_if(check == Check.IDENTICAL, found == step.expected)
    f.return_if(check == Check.ANYTHING, True)
    f.return_if(found == 0, False)
    f.return_if(found.struct(Object).type != step.type, False)

    packed = frame.packed.struct(PackedValue, step.position)

    def pack(payload: Word) -> None:
        packed.tag, packed.padding, packed.payload = step.tag, 0, payload
        f.return_(True)

    with f.if_(check == Check.ARRAY):
        tensor = (frame.tensors + step.offset).struct(DLTensor)
        _match_array(f, step, found.struct(NdArray), tensor)
        f.return_if(f.call(_first_identical, tensor.address, frame.packed, step.position) != step.same_as, False)
        pack(tensor.address)
    with f.if_(check == Check.NUMBER):
        bits = found.struct(Number).bits & step.value_mask
        pack(step.is_float32.choose(bits.float_to_double(), bits - (bits & step.sign_bit) * 2))
    with f.if_(check == Check.INTEGER):
        overflow = f.allocate(4)
        value = f.call("PyLong_AsLongLongAndOverflow", found, overflow)
        f.return_if(overflow.cell(ctypes.c_int32).value != 0, False)
        pack(value)
    with f.if_(check == Check.HALF):
        number = f.call("PyNumber_Float", found)
        f.return_if(number == 0, False)
        bits = number.struct(Number).bits
        f.call("Py_DecRef", number)
        pack(bits)
    with f.if_(check == Check.LENGTH):
        f.return_(found.struct(Tuple).length == step.expected)
    f.return_if((check == Check.TYPE) | (found == step.expected), True)
    answer = f.call("PyObject_CallOneArg", step.predicate, found)
    f.call("Py_DecRef", answer)
    f.return_(answer == f.extern("_Py_TrueStruct"))


def _match_array(f: Function, step: Struct, array: Struct, tensor: Struct) -> None:
    """Fill `tensor`, or return False. The layout is found as in `arrays.layouts_of`."""
    dtype, ndim = array.dtype.struct(Dtype), array.ndim
    f.return_if((dtype.header.struct(Object).type != step.dtype_class) | (dtype.byte_order == _SWAPPED), False)
    f.return_if((ndim != step.tensor.struct(DLTensor).ndim) | (array.flags & step.flag_mask != step.flags), False)

    for word in range(_TENSOR_BYTES // 8):
        tensor.address[word] = step.tensor[word]
    # Copies, because the array's own may be freed by another thread once the GIL is released.
    shape = tensor.address + _TENSOR_BYTES
    strides = shape + ndim * 8
    tensor.data, tensor.shape, tensor.strides = array.data, shape, strides

    shift = step.size_shift
    offsets, unit_axis = f.variable(array.data & step.address_mask), f.variable(-1)
    size, ones, last = f.variable(1), f.variable(0), f.variable(0)
    with f.range(ndim) as axis:
        extent, stride = array.shape[axis], array.strides[axis]
        f.return_if(extent > MAX_EXTENT, False)
        shape[axis], strides[axis] = extent, stride >> shift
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
