"""What the runtime asks the compiler for, and what it gets."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Protocol

from kdsl.interface.imports import Import
from kdsl.interface.signature import Signature, Spec

Target = Literal["cpu", "cuda", "sim"]
type Axis = tuple[int, int]
"""The position of an array in the packed call, and one of its axes."""
ABSENT = object()
NEVER_BRIEF = -1


class Read(NamedTuple):
    """Something outside the arguments that a trace looked at. The trace holds while it is the same object."""

    holder: Any  # a dict, whose item `name` was read, or any other object, whose attribute was
    name: str
    value: Any  # ABSENT where the dict had no such item


def holds(read: Read) -> bool:
    if isinstance(read.holder, dict):
        return dict.get(read.holder, read.name, ABSENT) is read.value
    try:
        return getattr(read.holder, read.name) is read.value
    except (AttributeError, ValueError):  # an empty closure cell raises the second
        return read.value is ABSENT


class FixedRead(Read):
    """A read from a module such as NumPy, which is taken not to change while a process runs."""


class Snapshot:
    """The contents of a list, set, dict or class. A `Read` of its `unchanged` watches them."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self._items = self._contents()

    def _contents(self) -> list[Any]:
        if isinstance(self.container, type):
            return [member for base in self.container.__mro__[:-1] for member in vars(base).values()]
        return [*self.container, *(self.container.values() if isinstance(self.container, dict) else ())]

    @property
    def unchanged(self) -> bool:
        items = self._contents()
        return len(items) == len(self._items) and all(map(operator.is_, items, self._items))


class Layout(NamedTuple):
    """What is known of one array of the packed call."""

    unit_axis: int | None  # the last axis whose stride is one element
    same_as: int | None = None  # the position of the first earlier array with this address, dtype, shape and strides
    read_only: bool = False  # only ever set for an array that the kernel writes
    extents: tuple[tuple[int, int], ...] = ()  # `(axis, extent)`, for the few that are worth a version of their own
    pitch: int = 0  # the stride of the last axis but one, where short rows lie end to end


class Tier(IntEnum):
    """How much a version of a kernel assumes. Where its guard fails, it defers to the next tier."""

    IN_RANGE = 0  # as DISJOINT, and the indices that follow from the arguments alone are in range
    DISJOINT = 1  # the layouts hold, and written arrays overlap nothing, apart from `same_as`
    GENERAL = 2  # only `read_only` holds; never defers


@dataclass(frozen=True)
class Binary:
    """One version of a kernel, ready to load."""

    object_code: bytes  # for the host; defines `entry` as a packed function
    entry: str
    device_code: str = ""  # PTX for "cuda"; for "sim", the LLVM IR from which that PTX is made
    device_functions: tuple[str, ...] = ()  # in the order of `DeviceContext.functions`
    workspace_bytes: int = 0
    waits: bool = False  # whether the host may wait for the device
    brief_extent: int = NEVER_BRIEF  # a call whose arrays have no longer axis is over so soon that it keeps the GIL
    imports: tuple[Import, ...] = ()


class Program(Protocol):
    """A kernel, traced for one signature."""

    @property
    def captured(self) -> tuple[Any, ...]:
        """Arrays from globals and closures. In the packed call they follow the signature's leaves."""

    @property
    def reads(self) -> tuple[Read, ...]: ...

    @property
    def written(self) -> frozenset[int]:
        """The positions in the packed call of the arrays that the kernel may write."""

    @property
    def unread(self) -> Mapping[int, tuple[Axis, ...]]:
        """By position, arrays whose old values a call that succeeds neither reads nor leaves in a written array.

        That holds if nothing overlaps the array, and if its shape is the extents of these axes.
        """

    @property
    def broadcasts(self) -> bool:
        """Whether its code depends on which extents are 1."""

    @property
    def result(self) -> Spec:
        """The returned value. Its scalars and `ArrayResult`s are the packed function's results, in order."""

    @property
    def exceptions(self) -> Mapping[str, type[BaseException]]:
        """The kinds of error that it reports which are not the names of builtins."""

    def build(self, target: Target, arch: str | None, layouts: Mapping[int, Layout], tier: Tier) -> Binary:
        """`layouts` has every array, by position in the packed call; `arch` is a GPU's, such as "sm_90"."""


class Tracer(Protocol):
    def __call__(self, signature: Signature, /) -> Program: ...
