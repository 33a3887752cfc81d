"""Kernels' `malloc` and `free`, which keep large temporaries for a second or two.

glibc gives such blocks back to the system at once, and the next call would fault on each of their pages again.
A spare is a block of the real `malloc`, so a result that lies in one needs no special care.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64

from kdsl.native.words import Struct, Word
from kdsl.native.writer import Function

SPARES, TAKE, KEEP, DROP = "kdsl_spares", "kdsl_take_block", "kdsl_keep_block", "kdsl_drop_spares"
_LEAST_BYTES, _MOST_BYTES = 32 << 10, 256 << 20  # of one, and of all
_MOST_BLOCKS = 32


class _Spare(ctypes.Structure):
    _fields_ = (("block", c_int64), ("size", c_int64), ("is_stale", c_int64))


class Spares(ctypes.Structure):
    locked: int
    _fields_ = (("locked", c_int64), ("count", c_int64), ("bytes", c_int64), ("oldest_first", _Spare * _MOST_BLOCKS))

    def forget_other_threads(self) -> None:
        if self.locked:  # they were being changed
            self.locked = self.count = self.bytes = 0


def _spares(f: Function) -> Struct:
    return f.static(SPARES, Spares).struct(Spares)


def _spare(f: Function, index: Word | int) -> Struct:
    return _spares(f).oldest_first.struct(_Spare, index)


@contextmanager
def _locked(f: Function) -> Iterator[None]:
    lock = _spares(f).cell("locked")
    with f.while_(lambda: lock.replace(0, 1, "acquire") == 0):
        f.call("sched_yield")
    yield
    lock.store(0, "release")


def _remove(f: Function, index: Word) -> None:
    """Gives the block."""
    spares, spare = _spares(f), _spare(f, index)
    address = spare.block
    spares.count, spares.bytes = spares.count - 1, spares.bytes - spare.size
    f.call("memmove", spare.address, _spare(f, index + 1).address, (spares.count - index) * ctypes.sizeof(_Spare))
    f.return_(address)


def take(f: Function, size: Word) -> None:
    """As `malloc`."""
    with f.if_((size >= _LEAST_BYTES) & (size <= _MOST_BYTES)):
        found, outgrown = f.variable(-1), f.variable(-1)
        with _locked(f):
            with f.range(_spares(f).count) as index:
                own = _spare(f, index).size
                # A result may keep the block for good, so little of it may go to waste.
                found.value = ((own >= size) & (own <= size + (size >> 3))).choose(index, found.value)
                outgrown.value = ((own >= size - (size >> 2)) & (own <= size + (size >> 2))).choose(
                    index, outgrown.value
                )
            chosen, block = (found.value >= 0).choose(found.value, outgrown.value), f.variable(0)
            with f.if_(chosen >= 0):
                block.value = f.call(_remove, chosen)
        f.return_if(found.value >= 0, block.value)
        f.call("free", block.value)  # so that an array which grows or shrinks in a loop leaves no trail
    fresh = f.call("malloc", size)
    f.return_if(fresh != 0, fresh)
    f.call(drop, True)
    f.return_(f.call("malloc", size))


def keep(f: Function, address: Word, is_watched: Word) -> None:
    """As `free`. `is_watched` points to whether a thread runs that will `drop` the block."""
    spares, size = _spares(f), f.call("malloc_usable_size", address)
    unwanted = f.variable(address)
    with f.if_((size >= _LEAST_BYTES) & (size <= _MOST_BYTES)), _locked(f), f.if_(is_watched.cell().load("seq_cst")):
        with f.while_(lambda: (spares.count == _MOST_BLOCKS) | (spares.bytes + size > _MOST_BYTES)):
            f.call("free", f.call(_remove, 0))
        spare = _spare(f, spares.count)
        spare.block, spare.size, spare.is_stale = address, size, False
        spares.count, spares.bytes, unwanted.value = spares.count + 1, spares.bytes + size, 0
    f.call("free", unwanted.value)


def drop(f: Function, everything: Word) -> None:
    """Frees those that have lain unused since the last time, or all."""
    spares = _spares(f)
    with _locked(f):
        with f.while_(lambda: (spares.count > 0) & ((_spare(f, 0).is_stale | everything) != 0)):
            f.call("free", f.call(_remove, 0))
        with f.range(spares.count) as index:
            _spare(f, index).is_stale = True
