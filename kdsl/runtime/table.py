"""The data that drives the native entry. `rows` writes it; `matching` and `entry` read it.

A table is the Python list `[on_miss, rows]`, and `rows` is a tuple of pairs: the bytes of a `Row`, and a list of all
that the row points to. So the garbage collector sees every reference, and changes never disturb a running call.
"""

import ctypes
from ctypes import c_int64
from enum import IntEnum

from kdsl.interface.abi import DLTensor

ON_MISS, ROWS = range(2)


class Fetch(IntEnum):
    """Where a step finds its object."""

    ARGUMENT = 0  # the call's, at index `key`
    GLOBAL = 1  # in the dict `holder`, at `key`; null if it is absent
    WORD = 2  # of the object `holder`, at index `key`
    FIXED = 3  # `holder` itself
    ITEM = 4  # of the tuple that step `parent` found, at index `key`
    # These give references that the call owns, since another thread may replace them while the kernel runs.
    ATTRIBUTE = 5  # of `holder`, or if that is null of what step `parent` found
    KEY = 6
    CALL = 7  # what `key` returns for what step `parent` found


class Check(IntEnum):
    """What a step asks of its object. All from TYPE on ask for `Step.type` too."""

    ANYTHING = 0
    IDENTICAL = 1  # is `expected`
    TYPE = 2
    LENGTH = 3  # a tuple of `expected` items
    PREDICATE = 4  # is `expected`, or `predicate` returns True for it
    # These fill `Step.position` of the packed call.
    ARRAY = 5
    DESCRIBED = 6  # an array on a GPU, for which `predicate` is `Library.describe`, and `expected` the dtype
    CUPY = 7  # the same, but `predicate` points to `CupyOffsets`
    EXCHANGED = 8  # a tensor, on a GPU or the host, for which `predicate` is `Library.reader`
    INTEGER = 9  # a Python bool or int, which may be the address of a DLTensor
    NUMBER = 10  # a Python float or a NumPy scalar
    HALF = 11  # a float16 or bfloat16 scalar


class Step(ctypes.Structure):
    _fields_ = (
        ("fetch", c_int64),
        ("holder", c_int64),
        ("parent", c_int64),
        ("key", c_int64),
        ("check", c_int64),
        ("type", c_int64),
        ("expected", c_int64),
        ("predicate", c_int64),
        ("position", c_int64),
        ("tag", c_int64),
        # For NUMBER:
        ("value_mask", c_int64),
        ("sign_bit", c_int64),  # 0 unless it is a signed integer
        ("is_float32", c_int64),
        # For arrays:
        ("dtype_class", c_int64),
        ("size_shift", c_int64),  # log2 of the element size
        ("address_mask", c_int64),  # the bits that must be clear
        ("unit_axis", c_int64),  # or -1
        ("same_as", c_int64),  # or -1
        ("broadcasts", c_int64),  # whether extents of 1 count
        ("ones", c_int64),  # a bit for each axis whose extent is 1, if they count
        ("short_extent", c_int64),  # as `arrays.short_extent` gives it
        ("short_height", c_int64),
        ("pitch", c_int64),
        ("flag_mask", c_int64),
        ("flags", c_int64),
        ("tensor", DLTensor),  # without its addresses
        ("offset", c_int64),  # in `Frame.tensors`, of the DLTensor, which its shape and strides follow
    )


class Make(IntEnum):
    """How a part of the result is made."""

    FIXED = 0  # it is `object`
    FOUND = 1  # it is what step `index` found
    ARRAY = 2  # it is the frame's array `index`
    INT = 3  # from the packed function's result `index`, like the next five
    FLOAT = 4
    BOOL = 5
    NUMPY = 6  # `object` is the dtype
    NUMPY_FLOAT32 = 7
    HALF = 8  # `object` is the class
    RECORD = 9  # a tuple of `fields`, which is passed through `object` unless that is null


class ArrayPart(ctypes.Structure):
    """An `ArrayResult`."""

    _fields_ = (
        ("index", c_int64),  # of its first `Any` among the packed function's results
        ("dtype", c_int64),
        ("dtype_number", c_int64),  # in `dtypes.NAMES`
        ("itemsize", c_int64),
        ("ndim", c_int64),
        ("flags", c_int64),  # NumPy's for being writable, or 0
    )


class Part(ctypes.Structure):
    _fields_ = (
        ("make", c_int64),
        ("object", c_int64),
        ("index", c_int64),
        ("fields", c_int64),
        ("field_count", c_int64),
    )


class Row(ctypes.Structure):
    """One way to call one version of a kernel."""

    _fields_ = (
        ("positional_count", c_int64),
        ("keywords", c_int64),  # a tuple of names, or null
        ("steps", c_int64),
        ("step_count", c_int64),
        ("packed_count", c_int64),
        ("result_count", c_int64),
        ("tensor_bytes", c_int64),
        ("functions", c_int64),  # the packed function of each tier, null until it is built
        ("brief_extents", c_int64),  # and its `Binary.brief_extent`
        ("build", c_int64),  # called with a tier, fills `functions`
        ("handle_step", c_int64),  # found a callable that gives a tier's handle; -1 on the CPU
        ("on_cuda", c_int64),  # then that handle is a `Launch` to open
        ("make_error", c_int64),  # called with the (kind, message) of a failure, gives the exception
        ("result", Part),
        ("arrays", c_int64),  # an `ArrayPart` for each array in the result
        ("array_count", c_int64),
        ("argument_steps", c_int64),  # by position in the packed call, the step that finds what the user passed
        # Found a callable that makes array results, or is -1. It takes the array's number, the address of its
        # `PackedArray`, what the entry has made of it, and the argument or library's array in which it lies (or Nones).
        ("convert_step", c_int64),
        ("converts_all", c_int64),  # also those that the entry can make, though never an argument itself
    )


class Frame(ctypes.Structure):
    """The arrays on the stack of one attempt to use a row."""

    _fields_ = (
        ("found", c_int64),  # each step's object
        ("owned", c_int64),
        ("owned_count", c_int64),
        ("arrays", c_int64),  # the array results, and then the owners of their memory
        ("packed", c_int64),
        ("results", c_int64),
        ("tensors", c_int64),
        ("handle", c_int64),
        ("longest", c_int64),  # of the arrays' axes
    )
