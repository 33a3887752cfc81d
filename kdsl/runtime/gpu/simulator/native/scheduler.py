"""Runs a grid: one block at a time, and each of its threads until it ends or has to wait."""

from collections.abc import Callable

from kdsl.native.words import Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.collectives import leave
from kdsl.runtime.gpu.simulator.native.fibers import start_fiber, switch, wait
from kdsl.runtime.gpu.simulator.native.state import (
    GARBAGE,
    WARP_SIZE,
    Fiber,
    Outcome,
    Region,
    Warp,
    current,
    set_result,
    state,
    thread,
)

REGISTERS = (*(f"{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"), "laneid")
_SLICE = 200_000  # threads and iterations, between two looks at signals


def _product(extents: Word) -> Word:
    return extents[0] * extents[1] * extents[2]


def _scrambled(step: Word, extent: Word) -> Word:
    """The odd numbers downwards, then the even ones upwards: 5 3 1 0 2 4.

    Code that needs either neighbour to have run first goes wrong in this order.
    """
    centred = step - (extent >> 1)
    return (centred < 0).choose(centred * -2 - 1, centred * 2)


def run_slice(f: Function) -> None:
    s = state(f)
    s.budget = _SLICE
    with f.while_(lambda: (s.outcome == Outcome.RUNNING) & (s.budget > 0)):
        f.call(_step)


def _step(f: Function) -> None:
    s = state(f)
    s.budget -= 1
    with f.if_(s.ready != 0):
        s.thread = s.ready
        s.ready, s.fiber = current(f).next, current(f).fiber
        f.return_(f.call(switch, s.scheduler, s.fiber.struct(Fiber).context))
    with f.if_((s.blocks_begun == 0) | (s.exited == _product(s.block))):
        f.return_(f.call(_begin_block))
    with f.if_(s.started == _product(s.block)):
        s.outcome = Outcome.DIVERGED
        f.return_()
    with f.if_(s.idle_fibers == 0):
        f.return_(f.call(start_fiber, f.address_of(_run_threads)))
    s.fiber = s.idle_fibers
    s.idle_fibers = s.fiber.struct(Fiber).next_idle
    f.call(switch, s.scheduler, s.fiber.struct(Fiber).context)


def _begin_block(f: Function) -> None:
    s, blocks = state(f), _product(state(f).grid)
    with f.if_((s.unset_read != 0) | (s.blocks_begun == blocks)):
        s.outcome = (s.unset_read != 0).choose(Outcome.UNINITIALISED, Outcome.DONE)
        f.return_()
    s.block_number = _scrambled(s.blocks_begun, blocks)
    s.blocks_begun += 1
    s.started = s.exited = 0
    s.epoch = s.block_epoch = s.barrier_epoch = s.epoch + 1
    with f.range((_product(s.block) + WARP_SIZE - 1) // WARP_SIZE) as number:
        s.warps.struct(Warp, number).waiting = s.warps.struct(Warp, number).exited = 0
    f.call("memset", s.shared.struct(Region).start, GARBAGE, s.shared.struct(Region).size)


def _run_threads(f: Function) -> None:
    s = state(f)
    with f.loop():
        size = _product(s.block)
        with f.while_(lambda: (s.started < size) & (s.ready == 0) & (s.budget >= 0)):
            number = _scrambled(s.started, size)
            own = thread(f, number)
            own.number, own.fiber, own.copy_count = number, s.fiber, 0
            s.thread = own.address
            s.started += 1
            s.budget -= 1
            f.call(s.entry, s.parameters)
            f.call(leave)
        s.fiber.struct(Fiber).next_idle, s.idle_fibers = s.idle_fibers, s.fiber
        f.call(wait)


def _coordinate(f: Function, number: Word, extents: Word, axis: Word) -> None:
    f.return_if((axis == 0) & (number < extents[0]), number)
    below = (axis > 0).choose(extents[0], 1) * (axis > 1).choose(extents[1], 1)
    f.return_(number // below % extents[axis])


def read_register(f: Function, frame: Word, register: Word) -> None:
    s, axis = state(f), register % 3
    readers: dict[str, Callable[[], Word]] = {
        "tid.x": lambda: f.call(_coordinate, current(f).number, s.block, axis),
        "ctaid.x": lambda: f.call(_coordinate, s.block_number, s.grid, axis),
        "ntid.x": lambda: s.block[axis],
        "nctaid.x": lambda: s.grid[axis],
        "laneid": lambda: current(f).number % WARP_SIZE,
    }
    for first, read in readers.items():
        with f.if_(register - axis == REGISTERS.index(first)):
            set_result(frame, 0, read())
