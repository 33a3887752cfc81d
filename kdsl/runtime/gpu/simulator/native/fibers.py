"""Switching between the scheduler, on the caller's stack, and the threads' fibers."""

from ctypes import c_int32

from kdsl.native.words import Operand, Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.state import Fiber, Outcome, Thread, current, state

STACK_BYTES = 640 * 1024  # a CUDA thread has at most 512 KB of local memory
_UCONTEXT_BYTES = 5 * 1024
_UC_LINK, _UC_STACK, _UC_STACK_SIZE = 1, 2, 4  # in words, on x86-64 and AArch64


def _is_first_return(f: Function, context: Word) -> Word:
    result = f.call("_setjmp", context, returns=c_int32)
    f.builder.module.globals["_setjmp"].attributes.add("returns_twice")
    f.builder.function.attributes.add("noinline")
    return result == 0


def switch(f: Function, own: Word, other: Word) -> None:
    """`swapcontext` would make a system call each time."""
    with f.if_(_is_first_return(f, own)):
        f.call("_longjmp", other, 1)


def start_fiber(f: Function, routine: Word) -> None:
    """Run `routine` on a fiber that is not in use yet, until it switches to the scheduler."""
    s, context = state(f), f.allocate(_UCONTEXT_BYTES)
    fiber = s.fibers.struct(Fiber, s.fibers_started)
    with f.if_(fiber.stack == 0):
        fiber.stack = f.call("malloc", STACK_BYTES)
    with f.if_(fiber.stack == 0):
        s.outcome = Outcome.OUT_OF_MEMORY
        f.return_()
    s.fibers_started += 1
    s.fiber = fiber.address
    f.call("getcontext", context)
    context[_UC_LINK], context[_UC_STACK], context[_UC_STACK_SIZE] = 0, fiber.stack, STACK_BYTES
    f.call("makecontext", context, routine, 0)
    with f.if_(_is_first_return(f, s.scheduler)):
        f.call("setcontext", context)


def wait(f: Function) -> None:
    """Return once this fiber is chosen again."""
    f.call(switch, state(f).fiber.struct(Fiber).context, state(f).scheduler)


def wake(f: Function, waiting: Word) -> None:
    waiting.struct(Thread).next, state(f).ready = state(f).ready, waiting


def stop(f: Function, outcome: Outcome, address: Operand = 0, first: Operand = 0, second: Operand = 0) -> None:
    """End the launch. Never returns."""
    s = state(f)
    s.outcome, s.fault_address, s.fault_first, s.fault_second = outcome, address, first, second
    f.call("_longjmp", s.scheduler, 1)


def poll(f: Function) -> None:
    """Called in each iteration of each loop, so that Python gets to handle signals."""
    s = state(f)
    s.budget -= 1
    with f.if_(s.budget < 0):
        f.call(wake, current(f).address)
        f.call(wait)


def allocate(f: Function, size: Word) -> None:
    """Zeros, which last until the launch ends."""
    s, block = state(f), f.call("calloc", size + 8, 1)
    with f.if_(block == 0):
        stop(f, Outcome.OUT_OF_MEMORY)
    block[0], s.allocations = s.allocations, block
    f.return_(block + 8)


def free_all(f: Function) -> None:
    s = state(f)
    f.call("free", s.claims)
    s.claims = 0
    with f.while_(lambda: s.allocations):
        block = s.allocations
        s.allocations = block[0]
        f.call("free", block)
