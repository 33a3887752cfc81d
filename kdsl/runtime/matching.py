"""Native code that tests a call against a row, and packs its arguments on the way."""

import ctypes

from kdsl.interface.abi import PackedValue
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function, inlined
from kdsl.runtime.objects import NdArray, Number, Object, Tuple
from kdsl.runtime.table import Check, Fetch, Frame, Row, Step
from kdsl.runtime.tensors import match_ndarray, match_other_array


@inlined
def match(f: Function, row_address: Word, arguments: Word, frame_address: Word) -> None:
    """Whether every step holds. If not, an exception may be set."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    with f.range(row.step_count) as index:
        step = row.steps.struct(Step, index)
        fetched = f.variable(0)
        with f.if_(step.fetch == Fetch.ARGUMENT):
            fetched.value = arguments[step.key]
        with f.else_():
            fetched.value = f.call(_fetch, step.address, frame.address)
        found = frame.found[index] = fetched.value
        with f.if_(step.check == Check.ARRAY):
            f.return_if(found == 0, False)
            f.return_if(found.struct(Object).type != step.type, False)
            match_ndarray(f, step, found.struct(NdArray), frame)
        with f.else_():
            f.return_if(f.call(_check, step.address, found, frame.address) == 0, False)
    f.return_(True)


@inlined
def _fetch(f: Function, step_address: Word, frame_address: Word) -> None:
    step, frame = step_address.struct(Step), frame_address.struct(Frame)
    fetch, key = step.fetch, step.key
    with f.if_(fetch == Fetch.GLOBAL):
        f.return_(f.call("PyDict_GetItemWithError", step.holder, key))
    with f.if_(fetch == Fetch.WORD):
        f.return_(step.holder[key])
    f.return_if(fetch == Fetch.FIXED, step.holder)
    parent = step.holder.choose(step.holder, frame.found[step.parent])
    with f.if_(fetch == Fetch.ITEM):
        f.return_(parent.struct(Tuple).items[key])
    with f.if_(fetch == Fetch.CALL):
        f.return_(frame_owns(frame, f.call("PyObject_CallOneArg", key, parent)))
    with f.if_(fetch == Fetch.ATTRIBUTE):
        f.return_(frame_owns(frame, f.call("PyObject_GetAttr", parent, key)))
    f.return_(frame_owns(frame, f.call("PyObject_GetItem", parent, key)))


def frame_owns(frame: Struct, reference: Word) -> Word:
    """Until the call ends. It may be null."""
    frame.owned[frame.owned_count] = reference
    frame.owned_count += 1
    return reference


@inlined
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

    with f.if_((check >= Check.DESCRIBED) & (check <= Check.EXCHANGED)):
        f.return_(f.call(match_other_array, step.address, found, frame.address))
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
