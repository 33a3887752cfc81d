"""The hooks that device code calls on the simulator. Their parameters and results are 64-bit integers."""

import ctypes
from enum import IntEnum
from typing import NamedTuple

from kdsl.language.errors import SourcePosition

POLL = "simulator.poll"
"""`()`, in each iteration of each loop."""
ARRIVE = "simulator.arrive"
"""`(site)`, before an NVVM intrinsic."""
ACCESS = "simulator.access"
"""`(site, touch, address, size << 8 | alignment, span, value)`, before an access.

The last two are addresses: of the array's start and end, and of what is stored.
"""
CLAIM = "simulator.claim"
"""`(site, touch, address, address of a Claim)`, for `sim.claim`."""
FAIL = "simulator.fail"
"""`()`, before a thread leaves because a check has failed."""

SITES = "simulator.sites"
"""Begins a comment in a module with hooks. A list of `Site`s follows, as JSON. They are numbered from 1."""
WRITTEN = "simulator.written"
"""Begins another, with the positions of the parameters through which each function may write, by its name."""
SITE_BITS = 18


class Touch(IntEnum):
    """What an access does. Those before WRITE read, and those after ATOMIC_READ write."""

    READ = 0
    ATOMIC_READ = 1
    ATOMIC = 2
    WRITE = 3
    COPY = 4  # an asynchronous one begins
    LANDING = 5  # and ends


class Site(NamedTuple):
    op: str
    arrays: tuple[str, ...] = ()  # the names of its operands
    positions: tuple[SourcePosition, ...] = ()
    origin: tuple[SourcePosition, ...] = ()  # a claim's loop; or where the array is made, if that is in device code
    serial: int = 0  # tells apart two barriers that are on one line


class Claim(ctypes.Structure):
    """`run` is a hash of the counters outside the loop. The element's `rank` indices follow."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("loop", "run", "iteration", "stored", "rank"))
