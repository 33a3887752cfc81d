"""Native code that makes a call's Python result from what the packed function left."""

from kdsl.interface.abi import PackedValue
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function, inlined
from kdsl.runtime.objects import Tuple
from kdsl.runtime.returned import make_arrays
from kdsl.runtime.table import Frame, Make, Part, Row


@inlined
def make_result(f: Function, row_address: Word, frame_address: Word) -> None:
    """A new reference, or null with an exception."""
    row = row_address.struct(Row)
    with f.if_(row.array_count != 0):
        f.return_if(f.call(make_arrays, row_address, frame_address) == 0)
    f.return_(f.call(_make, row.result, frame_address))


def _make(f: Function, part_address: Word, frame_address: Word) -> None:
    """A new reference to this part of the result, or null with an exception."""
    part, frame = part_address.struct(Part), frame_address.struct(Frame)
    make = part.make
    with f.if_(make <= Make.ARRAY):
        existing = f.variable(part.object)
        with f.if_(make == Make.FOUND):
            existing.value = frame.found[part.index]
        with f.if_(make == Make.ARRAY):
            existing.value = frame.arrays[part.index]
        f.call("Py_IncRef", existing.value)
        f.return_(existing.value)
    with f.if_(make == Make.RECORD):
        _make_record(f, part, frame)

    value = frame.results.struct(PackedValue, part.index)
    with f.if_(make == Make.INT):
        f.return_(f.call("PyLong_FromLongLong", value.payload))
    with f.if_(make == Make.FLOAT):
        f.return_(f.call("PyFloat_FromDouble", value.payload.as_double()))
    with f.if_(make == Make.BOOL):
        f.return_(f.call("PyBool_FromLong", value.payload))
    with f.if_(make == Make.HALF):
        number = f.call("PyFloat_FromDouble", value.payload.as_double())
        f.return_if(number == 0)
        half = f.call("PyObject_CallOneArg", part.object, number)
        f.call("Py_DecRef", number)
        f.return_(half)
    with f.if_(make == Make.NUMPY_FLOAT32):
        value.payload = value.payload.double_to_float()
    f.return_(f.call("PyArray_Scalar", value.address_of("payload"), part.object, 0))  # the low bytes come first


def _make_record(f: Function, part: Struct, frame: Struct) -> None:
    values = f.call("PyTuple_New", part.field_count)
    f.return_if(values == 0)
    with f.range(part.field_count) as index:
        field = f.call(_make, part.fields.struct(Part, index).address, frame.address)
        with f.if_(field == 0):
            f.call("Py_DecRef", values)
            f.return_()
        values.struct(Tuple).items[index] = field
    f.return_if(part.object == 0, values)
    record = f.call("PyObject_CallOneArg", part.object, values)
    f.call("Py_DecRef", values)
    f.return_(record)
