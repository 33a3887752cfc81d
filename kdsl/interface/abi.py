"""The calling convention of compiled kernels, and the runtime functions that they call.

The packed function is `int32 f(void *handle, const Any *args, int32 count, Any *result)`, laid out as in
apache-tvm-ffi's `c_api.h`. Integers travel as int64 (a uint64 as its bits) and floats as float64. One result is
written to `result`. For two or more, the caller passes one more argument, an OPAQUE_POINTER to that many `Any`.
An array result takes several, as a `PackedArray`.
On the CPU `handle` is ignored; for a GPU it points to a `DeviceContext`.
"""

import ctypes
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from enum import IntEnum


class Status(IntEnum):
    OK = 0
    FAILED = -1  # SET_ERROR has been called, on the calling thread
    INTERRUPTED = -2  # POLL or PRINT said so; the runtime knows why
    DEFERRED = 1  # the guard failed, or a run that can be repeated did: call the next tier


class Tag(IntEnum):
    NONE = 0
    INT = 1
    BOOL = 2
    FLOAT = 3
    OPAQUE_POINTER = 4
    DLTENSOR_POINTER = 7
    TENSOR_OBJECT = 70  # a pointer to an object header, which a DLTensor follows


OBJECT_HEADER_BYTES = 24


class DeviceType(IntEnum):
    CPU = 1
    CUDA = 2


ON_CUDA = (DeviceType.CUDA, 13)  # DLPack's device types of plain and of managed memory

DLPACK_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}  # by `dtypes.kind_of`
DLPACK_BFLOAT = 4


class PackedValue(ctypes.Structure):
    """tvm-ffi's `Any`."""

    _fields_ = (("tag", c_int32), ("padding", c_uint32), ("payload", c_int64))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("type_code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", c_void_p),
        ("strides", c_void_p),  # in elements; null for C order
        ("byte_offset", c_uint64),
    )


class Block(ctypes.Structure):
    """An allocation. It is itself from `malloc`, and on the CPU its memory is part of it, so `free` releases both."""

    _fields_ = (
        ("next", c_int64),
        ("start", c_int64),
        ("size", c_int64),
        ("owner", c_int64),  # on a GPU, for the use of `DeviceContext.allocate`
        ("returned", c_int64),
    )


BLOCK_ALIGNMENT = 64


class PackedArray(ctypes.Structure):
    """The `Any` of an array result, by their payloads."""

    _fields_ = (
        ("data_tag", c_int64),
        ("data", c_int64),
        ("block_tag", c_int64),
        ("block", c_int64),  # the `Block` of a new array, or null. The caller frees it, once even if results share it
        ("origin_tag", c_int64),
        ("origin", c_int64),  # see `ArrayResult`
        ("axes", PackedValue * 0),  # the extents, then the strides in elements
    )


def packed_array_length(ndim: int) -> int:
    return ctypes.sizeof(PackedArray) // ctypes.sizeof(PackedValue) + 2 * ndim


OUT_OF_MEMORY = 2  # as the CUDA driver says it
TEMPORARY = -1


class DeviceContext(ctypes.Structure):
    """All that a host function knows of the GPU: CUDA driver functions, or the simulator's, and their arguments."""

    _fields_ = (
        ("cuLaunchKernel", c_void_p),
        ("cuMemsetD8Async", c_void_p),
        ("cuMemcpyDtoHAsync", c_void_p),
        ("cuStreamSynchronize", c_void_p),
        ("stream", c_void_p),
        ("functions", c_void_p),  # an array of CUfunction
        ("workspace", c_void_p),  # device memory that is this call's alone, aligned to 16 bytes
        # `int32 (DeviceContext *, Block *, int64 dtype, int64 ndim, const int64 *shape)` sets the `start` of a block
        # that has its `size`, and gives a driver's status. `dtype` is TEMPORARY, or for an array that may be returned
        # its index in `dtypes.NAMES`. Like `void (DeviceContext *, Block *)`, which frees, it acts in stream order.
        ("allocate", c_void_p),
        ("free", c_void_p),
        ("shared_bytes", c_int64),  # the most that a block may have
        # Only for a binary that `waits`:
        ("record", c_void_p),  # RECORD_BYTES that both host and device can reach
        ("fetched", c_void_p),  # FETCHED_BYTES of host memory, to which a copy is quick
    )


SET_ERROR = "kdsl_set_error"
"""`void (const char *kind, const char *message)`: the name of an exception class and its text, in UTF-8."""

POSITION_MARK = "\n  at "
"""A message ends with this and `file:line:column`, once for the kernel and once for each helper on the way."""
MAX_ERROR_VALUES = 6  # run-time numbers in one message
RECORD_BYTES = 8 * (1 + MAX_ERROR_VALUES)  # an error's site, which is 0 while there is none, and its values
FETCHED_BYTES = 256

RUN_TASKS = "kdsl_run_tasks"
"""`int32 (int32 (*task)(void *closure, int64 first, int64 last), void *closure, int64 count, int64 work)`.

Calls `task` on non-empty ranges that cover `0 .. count` once, on any threads. Returns 0, or the status of a task that
failed, after which ranges may be left out. `work` estimates the whole in CPU cycles, or is UNKNOWN_WORK.
"""
UNKNOWN_WORK = -1

TICK = "kdsl_tick"
"""An int32 that changes every few hundredths of a second while a kernel runs. Long loops watch it."""

POLL = "kdsl_poll"
"""`int32 (void)`, for any thread that sees TICK change. Unless it gives Status.OK, the function returns that status."""

PRINT = "kdsl_print"
"""`int32 (const char *template, const char *types, const int64 *values)`, on any thread; returns a Status.

`template` is for `str.format`, in UTF-8, with a numbered field for each value. `types` names their classes, with
spaces between: `bool`, `int`, `float`, `complex`, or `np.` and a dtype's name. A float is given as the bits of a
float64, and a complex number as two. Python's `print(x)` is the field `{0!s}` and an f-string's `{x}` is `{0}`: they
differ for a float32. Nothing is added, not even a newline.
"""
