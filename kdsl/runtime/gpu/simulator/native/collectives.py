"""What threads do together: barriers, shuffles and votes.

As on a GPU, none of them waits for a thread that has exited. Where the code reports its failed checks, that is an
error unless one has failed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from kdsl.native.words import Operand, Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.fibers import stop, wait, wake
from kdsl.runtime.gpu.simulator.native.state import (
    FULL_MASK,
    GARBAGE,
    WARP_SIZE,
    Outcome,
    Thread,
    Warp,
    bit,
    current,
    operand,
    set_result,
    state,
    thread,
)

BARRIERS = ("sync", "red.popc", "red.and", "red.or")
SHUFFLES = ("up", "down", "bfly", "idx")
VOTES = ("ballot", "any", "all")


def _block_size(f: Function) -> Word:
    block = state(f).block
    return block[0] * block[1] * block[2]


def _excuses_exits(f: Function) -> Word:
    return (state(f).has_failed != 0) | (state(f).is_instrumented == 0)


def _waits_alike(first: Struct, second: Struct) -> Word:
    same_operation = (first.action == second.action) & (first.variant == second.variant)
    return same_operation & (first.site == second.site) & (first.members == second.members)


def leave(f: Function) -> None:
    """The current thread has exited."""
    s, number = state(f), current(f).number
    warp = s.warps.struct(Warp, number // WARP_SIZE)
    s.exited += 1
    warp.exited |= bit(number % WARP_SIZE)
    with f.if_(s.at_barrier != 0):
        f.call(_open_barrier)
    with f.if_(warp.waiting != 0), f.range(WARP_SIZE) as lane, f.if_(warp.waiting & bit(lane)):
        f.call(_settle, thread(f, number - number % WARP_SIZE + lane).address)


def barrier(f: Function, frame: Word, variant: Word) -> None:
    s, own = state(f), current(f)
    own.frame, own.members, own.action, own.variant = frame, operand(frame, 0), 0, variant
    own.next, s.at_barrier = s.at_barrier, own.address
    with f.if_(own.next != 0), f.if_(_waits_alike(own, own.next.struct(Thread)) == 0):
        stop(f, Outcome.DIVERGED)
    s.barrier_count += 1
    f.call(_open_barrier)
    f.call(wait)


def _open_barrier(f: Function) -> None:
    s = state(f)
    f.return_if(s.barrier_count + _excuses_exits(f).choose(s.exited, 0) < _block_size(f))
    votes, waiting, variant = f.variable(0), f.variable(s.at_barrier), s.at_barrier.struct(Thread).variant
    with f.while_(lambda: waiting.value):
        votes.value += operand(waiting.value.struct(Thread).frame, 1) & 1
        waiting.value = waiting.value.struct(Thread).next
    verdict = (variant == BARRIERS.index("red.and")).choose(votes.value == s.barrier_count, votes.value != 0)
    result = (variant == BARRIERS.index("red.popc")).choose(votes.value, verdict)
    with f.while_(lambda: s.at_barrier):
        woken = s.at_barrier.struct(Thread)
        s.at_barrier = woken.next
        set_result(woken.frame, 0, result)
        f.call(wake, woken.address)
    s.barrier_count = 0
    s.epoch = s.barrier_epoch = s.epoch + 1


def meet(f: Function, frame: Word, variant: Word, members: Word, action: Word) -> None:
    """Wait for the lanes in `members`. Then `action(first thread of the warp, lanes, variant)` runs, once for all."""
    own = current(f)
    lane = bit(own.number % WARP_SIZE)
    own.frame, own.members, own.action, own.variant = frame, members, action, variant
    with f.if_((members & lane) == 0):
        stop(f, Outcome.NOT_A_MEMBER)
    state(f).warps.struct(Warp, own.number // WARP_SIZE).waiting |= lane
    f.call(_settle, own.address)
    f.call(wait)


def _settle(f: Function, waiting: Word) -> None:
    own = waiting.struct(Thread)
    warp, first = state(f).warps.struct(Warp, own.number // WARP_SIZE), own.number - own.number % WARP_SIZE
    existing = bit((_block_size(f) - first).at_most(WARP_SIZE)) - 1
    lanes = own.members & (existing - _excuses_exits(f).choose(warp.exited, 0))
    f.return_if((warp.waiting & lanes) != lanes)
    with each_lane(f, first, lanes) as (_, other):
        f.return_if(_waits_alike(own, other) == 0)
    f.call(own.action, first, lanes, own.variant)
    warp.waiting -= lanes
    with each_lane(f, first, lanes) as (_, other):
        f.call(wake, other.address)


@contextmanager
def each_lane(f: Function, first: Word, lanes: Word) -> Iterator[tuple[Word, Struct]]:
    with f.range(WARP_SIZE) as lane, f.if_(lanes & bit(lane)):
        yield lane, thread(f, first + lane)


def require_whole_warp(f: Function, lanes: Word) -> None:
    """For an operation with `.aligned`, which means nothing in a warp that has lost lanes."""
    f.return_if(lanes == FULL_MASK, 1)
    with f.if_(state(f).has_failed == 0):
        stop(f, Outcome.DIVERGED)


def _meet_members(f: Function, frame: Word, variant: Operand, action: Word) -> None:
    f.call(meet, frame, variant, operand(frame, 0), action)


def warp_barrier(f: Function, frame: Word, variant: Word) -> None:
    _meet_members(f, frame, variant, f.address_of(_order_memory))


def _order_memory(f: Function, first: Word, lanes: Word, _variant: Word) -> None:
    state(f).epoch += 1
    with each_lane(f, first, lanes) as (_, own), each_lane(f, first, lanes) as (other, _):
        own.met[other] = state(f).epoch


def shuffle(f: Function, frame: Word, mode: Word) -> None:
    _meet_members(f, frame, mode, f.address_of(_exchange))


def _exchange(f: Function, first: Word, lanes: Word, mode: Word) -> None:
    with each_lane(f, first, lanes) as (lane, own):
        b, c = operand(own.frame, 2) & 31, operand(own.frame, 3)
        segment = (c >> 8) & 31
        within = segment * -1 + 31
        lowest = lane & segment
        limit = lowest | (c & within)
        sources = {"up": lane - b, "down": lane + b, "bfly": (lane | b) - (lane & b), "idx": lowest | (b & within)}
        source = f.variable(0)
        for name, candidate in sources.items():
            source.value = (mode == SHUFFLES.index(name)).choose(candidate, source.value)
        is_valid = (mode == SHUFFLES.index("up")).choose(source.value >= limit, source.value <= limit)
        chosen = is_valid.choose(source.value, lane)
        set_result(own.frame, 0, GARBAGE * 0x01010101)
        with f.if_(lanes & bit(chosen)):
            set_result(own.frame, 0, operand(thread(f, first + chosen).frame, 1))


def vote(f: Function, frame: Word, kind: Word) -> None:
    _meet_members(f, frame, kind, f.address_of(_count_votes))


def _count_votes(f: Function, first: Word, lanes: Word, kind: Word) -> None:
    ballot = f.variable(0)
    with each_lane(f, first, lanes) as (lane, own):
        ballot.value |= (operand(own.frame, 1) & 1) << lane
    verdict = (kind == VOTES.index("all")).choose(ballot.value == lanes, ballot.value != 0)
    with each_lane(f, first, lanes) as (_, own):
        set_result(own.frame, 0, (kind == VOTES.index("ballot")).choose(ballot.value, verdict))
