"""Stands in for `malloc` and `free` in compiled kernels, to find leaks, stray writes and uses after free."""

import contextlib
import ctypes
from unittest import mock

from kdsl.interface.abi import Block
from kdsl.runtime import versions

_POISON = 0x7B  # a huge number in every type, which no sum absorbs
_MARGIN = 256
_MOST_HELD_BYTES = 1 << 26
_libc = ctypes.CDLL(None)
_libc.malloc.restype, _libc.malloc.argtypes, _libc.free.argtypes = ctypes.c_void_p, [ctypes.c_size_t], [ctypes.c_void_p]


class _Heap:
    def __init__(self):
        self._live, self._freed, self._faults = {}, {}, []
        self._held_bytes = 0
        self._callbacks = {
            "malloc": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(self.malloc),
            "free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.free),
        }

    @contextlib.contextmanager
    def watching(self):
        """Kernels that are loaded meanwhile use this heap. Gives a list, which at the end has the call's faults."""
        ours = {name: ctypes.cast(callback, ctypes.c_void_p).value for name, callback in self._callbacks.items()}
        load, self._faults = versions.load, []
        with mock.patch.object(versions, "load", lambda code, symbols: load(code, {**symbols, **ours})):
            yield self._faults
        for address in self._live:  # the results' blocks, which are still in use
            if not Block.from_address(address).returned:
                self._faults.append("a leak")
            self._check_margins(address, self._live[address])
        self._live.clear()
        self._release()

    def malloc(self, size):
        if address := _libc.malloc(size + _MARGIN):
            ctypes.memset(address, _POISON, size + _MARGIN)
            self._live[address] = size + _MARGIN
        return address

    def free(self, address):
        if (size := self._live.pop(address, None)) is None:
            return self._faults.append("a free of what is not allocated")
        self._check_margins(address, size)
        ctypes.memset(address, _POISON, size)
        self._freed[address] = size
        self._held_bytes += size
        if self._held_bytes > _MOST_HELD_BYTES:
            self._release()

    def _check_margins(self, address, size):
        block = Block.from_address(address)
        before = address + ctypes.sizeof(Block), block.start - 8  # the last word is for a result's owner
        if not (_is_poison(*before) and _is_poison(block.start + block.size, address + size)):
            self._faults.append("a write outside a new array")

    def _release(self):
        freed, self._freed, self._held_bytes = self._freed, {}, 0
        for address, size in freed.items():
            if not _is_poison(address, address + size):
                self._faults.append("a write after free")
            _libc.free(address)


def _is_poison(start, stop):
    return ctypes.string_at(start, stop - start).count(_POISON) == stop - start


HEAP = _Heap()
