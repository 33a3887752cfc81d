"""Checks each access: that it is aligned, lies in device memory, and does not race with another thread's.

Memory has a shadow, made page by page as a launch touches it. For each granule it holds the stamps of two writes and
two reads. A page's granule is as large as its smallest access. Time goes in epochs, which begin at each block and each
barrier.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kdsl.interface.simulation import SITE_BITS, Touch
from kdsl.native.words import Operand, Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.fibers import STACK_BYTES, allocate, stop
from kdsl.runtime.gpu.simulator.native.state import WARP_SIZE, Fiber, Outcome, Region, bit, current, state

_PAGE_BITS = 12
_CELL_BYTES = 32
_THREAD_SHIFT = SITE_BITS + 3
_EPOCH_SHIFT = _THREAD_SHIFT + 10


class Stamp(NamedTuple):
    """Who made an access, and when."""

    site: int
    touch: Touch
    thread: int
    epoch: int

    @staticmethod
    def of(word: int) -> "Stamp":
        site, touch = word % (1 << SITE_BITS), Touch(word >> SITE_BITS & 7)
        return Stamp(site, touch, word >> _THREAD_SHIFT & 1023, word >> _EPOCH_SHIFT)


def kind_of(stamp: Word) -> Word:
    return (stamp >> SITE_BITS) & 7


def _thread(stamp: Word) -> Word:
    return (stamp >> _THREAD_SHIFT) & 1023


def _is_atomic(kind: Word) -> Word:
    return (kind == Touch.ATOMIC) | (kind == Touch.ATOMIC_READ)


def stamp_now(f: Function, kind: Operand) -> Word:
    own = current(f)
    return (state(f).epoch << _EPOCH_SHIFT) | (own.number << _THREAD_SHIFT) | (own.site + kind * (1 << SITE_BITS))


def access(f: Function, site: Word, kind: Word, address: Word, shape: Word, span: Word, value: Word) -> None:
    """The hook before a load, store or atomic."""
    size, alignment = shape >> 8, shape & 0xFF
    current(f).site = site
    with f.if_((address < span[0]) | (address > span[1] - size)):
        stop(f, Outcome.OUT_OF_BOUNDS, address, stamp_now(f, kind), size)
    f.call(touch, kind, address, size, alignment, value)


def touch(f: Function, kind: Word, address: Word, size: Word, alignment: Word, value: Word) -> None:
    """`value` is the address of what a plain write stores."""
    s, stamp = state(f), stamp_now(f, kind)
    with f.if_(address & (alignment - 1)):
        stop(f, Outcome.MISALIGNED, address, stamp, alignment)
    region = f.call(_region_of, address, size)
    with f.if_(region == 0):
        stack = s.fiber.struct(Fiber).stack
        f.return_if(((address >= stack) & (address < stack + STACK_BYTES)) | (s.regions == 0))
        stop(f, Outcome.OUT_OF_BOUNDS, address, stamp, size)
    f.return_if((s.has_failed != 0) | (s.is_instrumented == 0))  # a thread that fails leaves its work undone
    f.return_if((kind <= Touch.ATOMIC_READ) & (region.struct(Region).is_written == 0))
    first_epoch = (region == s.shared).choose(s.block_epoch, 1)
    done, granule = f.variable(0), (size & (size * -1)).at_most(alignment)
    with f.while_(lambda: done.value < size):
        at = address + done.value
        page = f.call(_page_of, region, at, granule)
        cell = page + 8 + ((at & ((1 << _PAGE_BITS) - 1)) >> page[0]) * _CELL_BYTES
        step = bit(page[0])
        f.call(_shadow, cell, stamp, first_epoch, at, step, value + done.value)
        is_unset = (region == s.shared) & (cell[0] >> _EPOCH_SHIFT < first_epoch)
        with f.if_(is_unset & (kind < Touch.WRITE) & (s.unset_read == 0)):
            # A missing barrier looks like this too, so go on: the write may yet come, and say more.
            s.unset_read, s.unset_address = stamp, at
        f.call(_remember, cell + (kind <= Touch.ATOMIC_READ).choose(16, 0), stamp, first_epoch)
        done.value += step


def _region_of(f: Function, address: Word, size: Word) -> None:
    def offer(region: Word) -> None:
        start = region.struct(Region).start
        f.return_if((address >= start) & (address <= start + region.struct(Region).size - size), region)

    s = state(f)
    offer(s.shared)
    low, high = f.variable(0), f.variable(s.region_count)
    with f.while_(lambda: low.value < high.value):
        middle = (low.value + high.value) >> 1
        region = s.regions.struct(Region, middle)
        offer(region.address)
        is_below = address < region.start
        low.value, high.value = is_below.choose(low.value, middle + 1), is_below.choose(middle, high.value)


def _page_of(f: Function, region_address: Word, address: Word, granule: Word) -> None:
    """A page's shadow is the logarithm of its granule, and then its cells."""
    region = region_address.struct(Region)
    with f.if_(region.pages == 0):
        region.pages = f.call(allocate, ((region.size >> _PAGE_BITS) + 2) * 8)
    entry = (region.pages + ((address >> _PAGE_BITS) - (region.start >> _PAGE_BITS)) * 8).cell()
    with f.if_(entry.value != 0):
        f.return_if(granule >> entry.value[0], entry.value)
    entry.value = f.call(_refined, entry.value, granule)
    f.return_(entry.value)


def _refined(f: Function, coarse: Word, granule: Word) -> None:
    shift = f.variable(0)
    with f.while_(lambda: granule >> shift.value > 1):
        shift.value += 1
    cells = bit(shift.value * -1 + _PAGE_BITS)
    page = f.call(allocate, cells * _CELL_BYTES + 8)
    page[0] = shift.value
    with f.if_(coarse != 0), f.range(cells) as position:
        source = coarse + 8 + (position >> (coarse[0] - page[0])) * _CELL_BYTES
        f.call("memcpy", page + 8 + position * _CELL_BYTES, source, _CELL_BYTES)
    f.return_(page)


def _is_over(f: Function, stamp: Word, first_epoch: Word) -> None:
    """Whether an access is sure to have happened before what the current thread does now."""
    s, own, epoch, other = state(f), current(f), stamp >> _EPOCH_SHIFT, _thread(stamp)
    f.return_if(epoch < first_epoch, 1)
    f.return_if((epoch < s.block_epoch) | (kind_of(stamp) == Touch.COPY), 0)
    f.return_if((other == own.number) | (epoch < s.barrier_epoch), 1)
    f.return_((other // WARP_SIZE == own.number // WARP_SIZE) & (epoch < own.met[other % WARP_SIZE]))


@contextmanager
def _concurrent(f: Function, pair: Word, stamp: Word, first_epoch: Word) -> Iterator[Word]:
    with f.range(2) as position:
        other = pair[position]
        both_atomic = _is_atomic(kind_of(stamp)) & _is_atomic(kind_of(other))
        with f.if_((f.call(_is_over, other, first_epoch) | both_atomic) == 0):
            yield other


def _shadow(f: Function, cell: Word, stamp: Word, first_epoch: Word, address: Word, size: Word, value: Word) -> None:
    kind = kind_of(stamp)
    with f.if_(kind == Touch.LANDING):  # the copy was checked when it began, and all since then against it
        cell[0] = cell[1] = 0
        f.return_()
    with _concurrent(f, cell, stamp, first_epoch) as other:
        differs = f.variable(1)
        with f.if_((kind == Touch.WRITE) & (kind_of(other) == Touch.WRITE)):
            differs.value = f.call("memcmp", address, value, size) & 0xFFFFFFFF
        with f.if_(differs.value):
            stop(f, Outcome.RACE, address, other, stamp)
    with f.if_(kind > Touch.ATOMIC_READ), _concurrent(f, cell + 16, stamp, first_epoch) as other:
        stop(f, Outcome.RACE, address, other, stamp)


def _remember(f: Function, pair: Word, stamp: Word, first_epoch: Word) -> None:
    """Keep two accesses that are not over, and of different warps if there are such."""
    with f.if_(f.call(_is_over, pair[0], first_epoch)):
        pair[0] = stamp
        f.return_()
    in_one_warp = _thread(pair[0]) // WARP_SIZE == _thread(pair[1]) // WARP_SIZE
    with f.if_(in_one_warp | f.call(_is_over, pair[1], first_epoch)):
        pair[1] = stamp
