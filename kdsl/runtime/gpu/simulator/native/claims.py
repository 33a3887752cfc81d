"""Finds races between the iterations of a parallel loop, whichever threads run them.

A hash table has an entry for each loop and each element that is claimed in it during the launch.
"""

import ctypes

from kdsl.interface.simulation import Claim, Touch
from kdsl.native.words import Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.accesses import kind_of, stamp_now
from kdsl.runtime.gpu.simulator.native.fibers import stop
from kdsl.runtime.gpu.simulator.native.state import Outcome, current, state, words

_FIRST_ROOM = 1024
_HASH_FACTOR = 0x2545F4914F6CDD1D


class _Entry(ctypes.Structure):
    """Each pair has two accesses of different iterations, if there were such: a stamp and an iteration for each."""

    _fields_ = (
        *words("element", "loop", "run", "stored"),
        ("writes", ctypes.c_int64 * 4),
        ("reads", ctypes.c_int64 * 4),
    )


def claim(f: Function, site: Word, kind: Word, address: Word, details: Word) -> None:
    s, claimed = state(f), details.struct(Claim)
    current(f).site = site
    with f.if_(s.claim_count * 2 >= s.claim_room):
        f.call(_grow)
    entry, stamp = f.call(_slot, address, claimed.loop).struct(_Entry), stamp_now(f, kind)
    s.claim_count += entry.element == 0
    with f.if_((entry.element == 0) | (entry.run != claimed.run)):
        f.call("memset", entry.address, 0, ctypes.sizeof(_Entry))
        entry.element, entry.loop, entry.run = address, claimed.loop, claimed.run

    for pair, matters in ((entry.writes, kind >= 0), (entry.reads, kind != Touch.READ)):
        with f.range(2) as position:
            other, iteration = pair[position * 2], pair[position * 2 + 1]
            agree = (kind_of(other) == kind) & ((kind == Touch.ATOMIC) | (entry.stored == claimed.stored))
            with f.if_(matters & (other != 0) & (iteration != claimed.iteration) & (agree == 0)):
                stop(f, Outcome.ITERATIONS_RACE, details, other, stamp)

    pair = (kind == Touch.READ).choose(entry.reads, entry.writes)
    place = ((pair[0] == 0) | (pair[1] == claimed.iteration)).choose(pair, pair + 16)
    place[0], place[1] = stamp, claimed.iteration
    entry.stored = (kind == Touch.WRITE).choose(claimed.stored, entry.stored)


def _slot(f: Function, element: Word, loop: Word) -> None:
    s = state(f)
    position = f.variable(((element + loop) * _HASH_FACTOR) >> 24)
    with f.loop():
        entry = s.claims.struct(_Entry, position.value & (s.claim_room - 1))
        f.return_if((entry.element == 0) | ((entry.element == element) & (entry.loop == loop)), entry.address)
        position.value += 1


def _grow(f: Function) -> None:
    s = state(f)
    old, old_room, room = s.claims, s.claim_room, (s.claim_room * 2).at_least(_FIRST_ROOM)
    new = f.call("calloc", room, ctypes.sizeof(_Entry))
    with f.if_(new == 0):
        stop(f, Outcome.OUT_OF_MEMORY)
    s.claims, s.claim_room = new, room
    with f.range(old_room) as position:
        entry = old.struct(_Entry, position)
        with f.if_(entry.element != 0):
            f.call("memcpy", f.call(_slot, entry.element, entry.loop), entry.address, ctypes.sizeof(_Entry))
    f.call("free", old)
