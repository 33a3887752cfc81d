"""Puts into words why the processor has stopped."""

import ctypes
import math
from collections.abc import Sequence

from kdsl.interface.simulation import Claim, Site, Touch
from kdsl.language.errors import RaceError, SourcePosition
from kdsl.runtime.gpu.simulator.native.accesses import Stamp
from kdsl.runtime.gpu.simulator.native.state import WARP_SIZE, Outcome, State, Thread

_VERBS = {
    Touch.READ: "reads",
    Touch.ATOMIC_READ: "atomically reads",
    Touch.ATOMIC: "atomically updates",
    Touch.WRITE: "writes",
    Touch.COPY: "begins to copy to",
    Touch.LANDING: "ends a copy to",
}


def error_for(state: State, sites: Sequence[Site]) -> Exception:
    return _Report(state, sites).error()


def _lines(heading: str, positions: Sequence[SourcePosition]) -> str:
    return "\n".join([heading + (":" if positions else "."), *map(str, positions)])


class _Report:
    def __init__(self, state: State, sites: Sequence[Site]) -> None:
        self._state, self._sites = state, [Site("a collective operation"), *sites]

    def error(self) -> Exception:
        state = self._state
        # An uninitialised read may come of a race for shared memory, and anything else may come of that read.
        if state.unset_read and not (state.outcome == Outcome.RACE and self._is_shared(state.fault_address)):
            return self._unset_read(Stamp.of(state.unset_read))
        if state.outcome == Outcome.RACE:
            return self._race(Stamp.of(state.fault_first), Stamp.of(state.fault_second))
        if state.outcome == Outcome.ITERATIONS_RACE:
            return self._iterations_race(Stamp.of(state.fault_first), Stamp.of(state.fault_second))
        if state.outcome == Outcome.OUT_OF_BOUNDS:
            return self._bad_address("outside {}")
        if state.outcome == Outcome.MISALIGNED:
            return self._bad_address(f"{{}} at an address that is not a multiple of {state.fault_second}")
        if state.outcome == Outcome.NOT_A_MEMBER:
            thread = Thread.from_address(state.thread)
            site = self._sites[thread.site]
            heading = f"Thread {thread.number} is not in the mask {thread.members:#010x} that it gives to {site.op}"
            return RuntimeError(_lines(heading, site.positions))
        if state.outcome == Outcome.DIVERGED:
            return self._divergence()
        return MemoryError("the simulator has run out of memory")

    def _is_shared(self, address: int) -> bool:
        return bool(0 <= address - self._state.shared.start < self._state.shared.size)

    def _array(self, stamp: Stamp, address: int) -> str:
        """An op with two arrays copies from global to shared memory."""
        in_shared = self._is_shared(address) or stamp.touch >= Touch.COPY
        site = self._sites[stamp.site]
        if not (name := site.arrays[-1 if in_shared else 0] if site.arrays else ""):
            return "shared memory" if in_shared else "device memory"
        return f"`{name}`"

    def _access(self, who: str, stamp: Stamp, what: str = "it") -> str:
        return _lines(f"{who} {_VERBS[stamp.touch]} {what}", self._sites[stamp.site].positions)

    def _race(self, first: Stamp, second: Stamp) -> RaceError:
        names = " and ".join(dict.fromkeys(self._array(each, self._state.fault_address) for each in (first, second)))
        missing = "no wait for the copy" if first.touch == Touch.COPY else "no barrier"
        heading = f"Two accesses race for an element of {names}, with {missing} between them."
        same_block = first.epoch >= self._state.block_epoch
        earlier = f"Thread {first.thread} of " + (
            f"block {self._state.block_number}" if same_block else "another block"
        )
        return RaceError("\n".join([heading, self._access(earlier, first), self._access(self._who(second), second)]))

    def _iterations_race(self, first: Stamp, second: Stamp) -> RaceError:
        claim, site = Claim.from_address(self._state.fault_address), self._sites[second.site]
        indices = (ctypes.c_int64 * claim.rank).from_address(self._state.fault_address + ctypes.sizeof(Claim))
        element = f"`{site.arrays[0] or 'an array'}[{', '.join(map(str, indices)) or '()'}]`"
        heading = _lines(f"Two iterations of a parallel loop race for {element}", site.origin[-1:])
        return RaceError("\n".join([heading, self._access("One", first), self._access("Another", second)]))

    def _who(self, stamp: Stamp) -> str:
        return f"Thread {stamp.thread} of block {self._state.block_number}"

    def _unset_read(self, read: Stamp) -> RaceError:
        what = f"an uninitialised element of {self._array(read, self._state.unset_address)}"
        lines = [self._access(self._who(read), read, what)]
        if origin := self._sites[read.site].origin:
            lines.append(_lines("Shared memory holds anything until it is written. The array is made here", origin))
        return RaceError("\n".join(lines))

    def _bad_address(self, what: str) -> RuntimeError:
        stamp, address = Stamp.of(self._state.fault_first), self._state.fault_address
        return RuntimeError(self._access(self._who(stamp), stamp, what.format(self._array(stamp, address))))

    def _divergence(self) -> RuntimeError:
        state = self._state
        places: dict[tuple[int, ...] | None, list[int]] = {}
        waiting, link = set(), state.at_barrier
        while link:
            waiting.add((thread := Thread.from_address(link)).number)
            link = thread.next
        for number in range(math.prod(state.block)):
            warp, lane, thread = state.warps[number // WARP_SIZE], 1 << number % WARP_SIZE, state.threads[number]
            if warp.exited & lane:
                places.setdefault(None, []).append(number)
            elif warp.waiting & lane or number in waiting:
                places.setdefault((thread.site, thread.action, thread.variant, thread.members), []).append(number)
        lines = [f"The threads of block {state.block_number} diverge at a barrier or a warp's operation."]
        for place, numbers in places.items():
            who = f"Thread {numbers[0]}" + (f", like {len(numbers) - 1} more," if numbers[1:] else "")
            site = self._sites[place[0]] if place else None
            lines.append(_lines(f"{who} waits at {site.op}", site.positions) if site else f"{who} has exited.")
        return RuntimeError("\n".join(lines))
