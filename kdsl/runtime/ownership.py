"""Lets an ndarray own a kernel's block, through a memory handler of NumPy's C API.

The word before the data holds the address that `malloc` gave.
"""

import ctypes
from ctypes import c_int32, c_uint8, c_void_p

from kdsl.interface.abi import Block
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.objects import ARRAY_OWNS_DATA, NdArray

_TRACE_DOMAIN = 389047  # NumPy's, which stops tracing the block when it frees it
_HEADER_BYTES = 16  # keeps the alignment that `malloc` gives


class _Handler(ctypes.Structure):
    """`PyDataMem_Handler`, and then its capsule."""

    _fields_ = (
        ("name", c_uint8 * 127),
        ("version", c_uint8),
        *((name, c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free", "capsule")),
    )


def _handler(f: Function) -> Struct:
    return f.static("kdsl_handler", _Handler).struct(_Handler)


def install_handler(f: Function) -> None:
    """The capsule, which is never released, or null with an exception."""
    handler = _handler(f)
    f.call("strcpy", handler.name, f.string("kdsl"))
    handler.version, handler.malloc, handler.calloc = 1, f.address_of(_malloc), f.address_of(_calloc)
    handler.realloc, handler.free = f.address_of(_realloc), f.address_of(_free)
    handler.capsule = f.call("PyCapsule_New", handler.address, f.string("mem_handler"), 0)
    f.return_(handler.capsule)


def take_over(f: Function, array_address: Word, block_address: Word) -> None:
    """The array starts where the block does, and has no base."""
    array, block = array_address.struct(NdArray), block_address.struct(Block)
    block.start[-1] = block_address
    array.flags, array.handler = array.flags | ARRAY_OWNS_DATA, _handler(f).capsule
    f.call("Py_IncRef", array.handler)
    f.call("PyTraceMalloc_Track", _TRACE_DOMAIN, block.start, block.size, returns=c_int32)


def _return_data(f: Function, start: Word, offset: Word | int) -> None:
    f.return_if(start == 0)
    (start + offset)[-1] = start
    f.return_(start + offset)


def _malloc(f: Function, context: Word, size: Word) -> None:
    _return_data(f, f.call("malloc", size + _HEADER_BYTES), _HEADER_BYTES)


def _calloc(f: Function, context: Word, count: Word, size: Word) -> None:
    _return_data(f, f.call("calloc", count * size + _HEADER_BYTES, 1), _HEADER_BYTES)


def _realloc(f: Function, context: Word, data: Word, size: Word) -> None:
    with f.if_(data == 0):
        f.return_(f.call(_malloc, context, size))
    offset = data - data[-1]
    _return_data(f, f.call("realloc", data[-1], size + offset), offset)


def _free(f: Function, context: Word, data: Word, size: Word) -> None:
    with f.if_(data != 0):
        f.call("free", data[-1])
