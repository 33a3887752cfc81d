"""The simulated processor's state, which its native code and Python share."""

import ctypes
from ctypes import c_int64
from enum import IntEnum, auto

from kdsl.native.words import Operand, Struct, Word, as_ir
from kdsl.native.writer import Function

STATE = "simulator.state"
WARP_SIZE = 32
FULL_MASK = (1 << WARP_SIZE) - 1
MAX_BLOCK_THREADS = 1024
MAX_SHARED_BYTES = 163 * 1024  # what a block may ask for on sm_80
GARBAGE = 0x7F  # huge as an integer and as a float, so that it shows in whatever is computed from it

OPERAND_WORDS = 10
"""An intrinsic's host version gets a frame: this many words for operands, and then its results, 32 bits each."""
FRAME_WORDS = OPERAND_WORDS + 2

_JumpBuffer = c_int64 * 48  # holds a `jmp_buf` of x86-64 or AArch64


class Outcome(IntEnum):
    """Why the processor has stopped."""

    RUNNING = 0  # its time slice is over
    DONE = auto()
    DIVERGED = auto()
    NOT_A_MEMBER = auto()
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    UNINITIALISED = auto()
    RACE = auto()
    ITERATIONS_RACE = auto()
    OUT_OF_MEMORY = auto()


def words(*names: str) -> list[tuple[str, type]]:
    return [(name, c_int64) for name in names]


class Fiber(ctypes.Structure):
    """A stack. A thread has one from its start to its end, so threads that never wait all use the same."""

    _fields_ = (("context", _JumpBuffer), *words("stack", "next_idle"))


class Thread(ctypes.Structure):
    _fields_ = (
        *words("number", "fiber", "site", "next"),
        *words("frame", "members", "action", "variant"),  # of the operation at which it waits
        *words("copies", "copy_count", "copy_room", "group"),
        ("met", c_int64 * WARP_SIZE),  # the epoch that began when it last shared a warp barrier with each lane
    )


class Warp(ctypes.Structure):
    _fields_ = words("waiting", "exited")  # masks of lanes


class Region(ctypes.Structure):
    _fields_ = words("start", "size", "is_written", "pages")


class State(ctypes.Structure):
    _fields_ = (
        # The launch. `regions` is null if nothing is known of device memory.
        *words("entry", "parameters", "regions", "region_count", "is_instrumented"),
        ("grid", c_int64 * 3),
        ("block", c_int64 * 3),
        ("shared", Region),
        # Its progress. It starts as zeros.
        *words("blocks_begun", "block_number", "started", "exited", "thread", "ready", "budget", "has_failed"),
        *words("at_barrier", "barrier_count", "epoch", "block_epoch", "barrier_epoch", "allocations"),
        *words("claims", "claim_count", "claim_room", "unset_read", "unset_address"),
        *words("outcome", "fault_address", "fault_first", "fault_second"),
        # What lasts from one launch to the next.
        *words("fiber", "idle_fibers", "fibers_started"),
        ("scheduler", _JumpBuffer),
        ("warps", Warp * (MAX_BLOCK_THREADS // WARP_SIZE)),
        ("threads", Thread * MAX_BLOCK_THREADS),
        ("fibers", Fiber * (MAX_BLOCK_THREADS + 1)),
    )


def state(f: Function) -> Struct:
    return f.static(STATE, State).struct(State)


def current(f: Function) -> Struct:
    return state(f).thread.struct(Thread)


def thread(f: Function, number: Operand) -> Struct:
    return state(f).threads.struct(Thread, number)


def bit(position: Word) -> Word:
    return Word(position.builder, as_ir(1)) << position


def operand(frame: Word, position: Operand) -> Word:
    """One of 32 bits."""
    return (frame + position * 8).cell(ctypes.c_uint32).value


def set_result(frame: Word, position: Operand, value: Operand) -> None:
    (frame + 8 * OPERAND_WORDS + position * 4).cell(ctypes.c_uint32).value = value
