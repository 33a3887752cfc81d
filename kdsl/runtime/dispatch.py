"""From a call of a kernel to its machine code. This is the Python path, which the native entry takes on a miss."""

import ctypes
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kdsl.interface.program import Layout, Program, Target, Tracer, holds
from kdsl.interface.signature import Signature, array_results
from kdsl.runtime import gpu, pytorch
from kdsl.runtime.arguments import Leaf, Scalar, accept_captured, flatten
from kdsl.runtime.arrays import Array, layouts_of
from kdsl.runtime.conversion import Converter
from kdsl.runtime.entry import new_entry
from kdsl.runtime.errors import OwnFramesHidden
from kdsl.runtime.gpu.libraries import library_of
from kdsl.runtime.gpu.routes import Route
from kdsl.runtime.lock import COMPILING
from kdsl.runtime.parameters import Parameters
from kdsl.runtime.placement import Placement, copy_elements
from kdsl.runtime.realignment import aligned_copies
from kdsl.runtime.rows import call_row, flat_entry
from kdsl.runtime.table import ROWS
from kdsl.runtime.versions import Trace, Version


@dataclass(frozen=True)
class Specialisation:
    """What a call would build."""

    program: Program
    target: Target
    layouts: Mapping[int, Layout]
    overlaps: bool  # whether an array that it writes may overlap itself or another, apart from `Layout.same_as`
    leaves: Sequence[Leaf]


@dataclass(slots=True)
class _Call:
    trace: Trace
    target: Target
    leaves: list[Leaf]  # of the packed call, so with the copies
    arrays: dict[int, Array]  # the same, without the scalars
    copied: dict[int, Array]  # the arrays that were replaced by aligned copies
    layouts: dict[int, Layout]

    @property
    def like(self) -> Array | None:
        """The argument whose kind new arrays take: the first on a GPU, or else the first, or else None."""
        passed = len(self.leaves) - len(self.trace.program.captured)
        arrays = [array for position, array in self.arrays.items() if position < passed]
        return max(arrays, key=lambda array: array.on_device, default=None)


class Dispatcher:
    _with_traces: ClassVar[weakref.WeakSet["Dispatcher"]] = weakref.WeakSet()

    def __init__(self, function: Callable[..., Any], tracer: Tracer, target: Target | None) -> None:
        self._function = function
        self._tracer = tracer
        self._target = target
        self._parameters = Parameters(function)
        self._traces: dict[Signature, Trace] = {}
        self.table: list[Any] = [self._call, ()]

    @property
    def entry(self) -> Callable[..., Any]:
        """The kernel as a builtin function. The first in a process compiles the native entry."""
        return new_entry(self.table)

    @classmethod
    def forget_all_traces(cls) -> None:
        with COMPILING:
            for dispatcher in list(cls._with_traces):
                dispatcher._traces = {}
                dispatcher._publish_rows()

    def specialise(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target | None = None
    ) -> Specialisation:
        """Trace for these arguments, among which an `ArraySpec` may stand for an array, and run nothing."""
        call = self._prepare(*self._flatten(args, kwargs), target or self._target)
        distinct = {at: array for at, array in call.arrays.items() if call.layouts[at].same_as is None}
        written = {at if (first := call.layouts[at].same_as) is None else first for at in call.trace.written}
        return Specialisation(call.trace.program, call.target, call.layouts, _overlaps(distinct, written), call.leaves)

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Signature, list[Leaf]]:
        if not all(map(holds, self._parameters.reads)):
            with COMPILING:
                self._parameters, self._traces = Parameters(self._function), {}
                self._publish_rows()
        return flatten(self._parameters.each, self._parameters.bind(*args, **kwargs))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        with OwnFramesHidden():
            return self._prepare_and_run(args, kwargs)

    def _prepare_and_run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        signature, leaves = self._flatten(args, kwargs)
        for leaf in leaves:
            if isinstance(leaf, Array) and leaf.address is None:
                raise TypeError(f"{leaf.name} is a kdsl.spec, which only `lower` takes: pass an array")
        call = self._prepare(signature, leaves, self._target)
        try:
            with _session(call) as session:
                version = call.trace.version(call.target, session.arch if session else None, call.layouts)
                if _can_be_native(call):
                    self._add_row(call, version, len(args), tuple(kwargs), session.index if session else None)
                _note_writes(call)
                return _run(call, version, session)
        finally:
            _copy_back(call)

    def _prepare(self, signature: Signature, leaves: list[Leaf], target: Target | None) -> _Call:
        trace = self._trace(signature)
        passed, captured = [leaf for leaf in leaves if isinstance(leaf, Array)], accept_captured(trace.program.captured)
        # A captured host array follows the arguments, so that a kernel with a table runs anywhere.
        target = _choose_target([*passed, *(array for array in captured if array.on_device)], target)
        leaves = [*leaves, *captured]
        arrays = {position: leaf for position, leaf in enumerate(leaves) if isinstance(leaf, Array)}
        copied = {}
        for position, copy in aligned_copies(arrays, trace.written).items():
            copied[position] = arrays[position]
            leaves[position] = arrays[position] = copy
        return _Call(trace, target, leaves, arrays, copied, layouts_of(arrays, trace.written, trace.broadcasts))

    def _trace(self, signature: Signature) -> Trace:
        known = self._traces.get(signature)
        if known is not None and known.is_current():
            return known
        with COMPILING:
            self._traces = {key: trace for key, trace in self._traces.items() if trace.is_current()}
            self._publish_rows()
            self._with_traces.add(self)
            if signature not in self._traces:  # or else another thread has just traced it
                self._traces[signature] = Trace(signature, self._tracer(signature))
            return self._traces[signature]

    def _add_row(
        self, call: _Call, version: Version, positional_count: int, keywords: tuple[str, ...], device: int | None
    ) -> None:
        types = [(type(leaf.given), type(getattr(leaf.given, "dtype", None))) for leaf in call.leaves]
        gradients = [pytorch.is_torch(leaf.given) and leaf.given.requires_grad for leaf in call.leaves]
        key: Any = (version, positional_count, keywords, device, *types, *gradients)
        if key not in call.trace.rows:
            route = None if device is None else Route([array.given for array in call.arrays.values()], version.binaries)
            signature = call.trace.signature
            row = call_row(version, self._parameters, positional_count, keywords, signature, call.leaves, route)
            with COMPILING:
                call.trace.rows[key] = row
                self._publish_rows()

    def _publish_rows(self) -> None:
        self.table[ROWS] = tuple(row for trace in self._traces.values() for row in trace.rows.values())


def _choose_target(arrays: Sequence[Array], wanted: Target | None) -> Target:
    on_device = next((array for array in arrays if array.on_device), None)
    if on_device is None or wanted == "cuda":
        return wanted or "cpu"
    if wanted is not None:
        raise TypeError(f'{on_device.name} is on a GPU, but the target is "{wanted}": copy it to the host')
    if on_host := next((array for array in arrays if array.host is not None), None):
        raise TypeError(
            f"{on_device.name} is on a GPU and {on_host.name} is in host memory: move them to one device, "
            'or give target="cuda" to have host arrays copied in and out'
        )
    return "cuda"


def _overlaps(arrays: Mapping[int, Array], written: set[int]) -> bool:
    placed = {
        at: Placement(array.address, array.shape, array.strides, array.spec.dtype.itemsize)
        for at, array in arrays.items()
        if array.address is not None and all(array.shape)
    }
    return any(
        own.may_repeat if at == other_at else max(own.start, other.start) < min(own.stop, other.stop)
        for at, own in placed.items()
        for other_at, other in placed.items()
        if at in written
    )


def _can_be_native(call: _Call) -> bool:
    arrays = call.arrays.values()
    if call.target == "cpu":
        return not call.copied and all(_is_read_natively(array.given) for array in arrays)
    return call.like is not None and all(array.on_device and library_of(array.given) for array in arrays)


def _is_read_natively(array: object) -> bool:
    return isinstance(array, np.ndarray) or bool((library := library_of(array)) and library.reader)


def _note_writes(call: _Call) -> None:
    for position in call.trace.written:
        if pytorch.is_torch(given := call.leaves[position].given):
            pytorch.write_noter()(given)


def _session(call: _Call) -> AbstractContextManager[gpu.Session | None]:
    if call.target == "cpu":
        return nullcontext()
    arrays = {position: array.given if array.host is None else array.host for position, array in call.arrays.items()}
    unread = [
        position
        for position, axes in call.trace.unread.items()
        if call.arrays[position].shape == tuple(call.arrays[other].shape[axis] for other, axis in axes)
    ]
    return gpu.session(call.target, arrays, _writable(call), unread)


def _run(call: _Call, version: Version, session: gpu.Session | None) -> Any:
    if version.flat_entry is None:
        version.flat_entry = flat_entry(version, call.leaves)

    def value(position: int, leaf: Leaf) -> Any:
        if isinstance(leaf, Scalar):
            return leaf.canonical
        return ctypes.addressof(session.tensors[position]) if session else leaf.host

    specs, seen = list(array_results(version.program.result)), session.views if session else call.arrays
    convert = Converter(specs, call.arrays | call.copied, seen, call.like, session)
    handle_of_tier = session and (lambda tier: session.handle(version.binaries[tier]))
    values = itertools.starmap(value, enumerate(call.leaves))
    return version.flat_entry(handle_of_tier, convert, *values, *[leaf.given for leaf in call.leaves])


def _writable(call: _Call) -> frozenset[int]:
    """A kernel raises where it would write a read-only array, so those never change."""
    return frozenset(position for position in call.trace.written if not call.layouts[position].read_only)


def _copy_back(call: _Call) -> None:
    for position, array in call.copied.items():
        if position in _writable(call) and array.host is not None and (copy := call.arrays[position].host) is not None:
            copy_elements(array.host, copy)
