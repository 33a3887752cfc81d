"""The native function that Python calls: it finds the row that matches, runs the kernel and makes its result."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import c_int32, py_object
from typing import Any

from kdsl.cache.toolchain import runtime_code
from kdsl.interface import abi
from kdsl.interface.abi import PackedValue, Status, Tag
from kdsl.interface.program import Tier
from kdsl.native.loader import load
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Body, Function, inlined, write_module
from kdsl.runtime import callbacks, objects, spares
from kdsl.runtime.callbacks import CALLBACKS, FAILURE_KEY, Callbacks
from kdsl.runtime.launching import DROP_OWNER, Launch, close_launch, drop_owner, open_launch
from kdsl.runtime.lock import COMPILING
from kdsl.runtime.matching import match
from kdsl.runtime.objects import Bytes, List, MethodDefinition, Object, Tuple
from kdsl.runtime.ownership import install_handler
from kdsl.runtime.printing import print_values
from kdsl.runtime.results import make_result
from kdsl.runtime.table import ON_MISS, ROWS, Frame, Row
from kdsl.runtime.vectorcall import DirectFields
from kdsl.runtime.watchdog import WATCHDOG, Watchdog, begin_watched_run, end_watched_run, keep_while_watched

_NEW_ENTRY = "kdsl_new_entry"
_ENTER_DIRECTLY = "kdsl_enter_directly"
_INSTALL_HANDLER = "kdsl_install_handler"
_MISS, _DEFERRED = 1, 2  # in place of an object's address
_PACKED_BYTES = ctypes.sizeof(PackedValue)


class _LoadedEntry:
    def __init__(self) -> None:
        if object.__basicsize__ != ctypes.sizeof(Object):
            raise RuntimeError("kdsl needs a 64-bit CPython with the GIL, not a free-threaded or tracing build")
        shared: dict[str, Body] = {DROP_OWNER: drop_owner, **callbacks.exports()}
        shared |= {spares.DROP: spares.drop, spares.TAKE: spares.take, spares.KEEP: keep_while_watched}
        exports: dict[str, Body] = {**shared, _NEW_ENTRY: _new_entry, _INSTALL_HANDLER: install_handler}
        exports[_ENTER_DIRECTLY] = _enter_directly
        code = runtime_code("entry", lambda: write_module(exports), scheduled=True)  # O2 would double a cold start
        self._library = load(code, objects.numpy_symbols())
        ctypes.PYFUNCTYPE(ctypes.c_void_p)(self._library.address(_INSTALL_HANDLER))()
        self.symbols = {name: self._library.address(name) for name in (abi.TICK, CALLBACKS, *shared)}
        self.new_entry = ctypes.PYFUNCTYPE(py_object, py_object)(self._library.address(_NEW_ENTRY))
        self.direct_entry = self._library.address(_ENTER_DIRECTLY)
        self._watchdog = Watchdog.from_address(self._library.address(WATCHDOG))
        self._spares = spares.Spares.from_address(self._library.address(spares.SPARES))
        self._callbacks = Callbacks.from_address(self.symbols[CALLBACKS])
        self._callbacks.main_thread, self._callbacks.print = threading.main_thread().ident, print_values
        if code := ctypes.pythonapi.pthread_key_create(ctypes.byref(self._callbacks, Callbacks.team_key.offset), None):
            raise OSError(code, os.strerror(code))
        os.register_at_fork(after_in_child=self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        self._watchdog.forget_other_threads()
        self._spares.forget_other_threads()
        self._callbacks.main_thread = threading.get_ident()


_loaded = functools.cache(_LoadedEntry)


def new_entry(table: list[Any]) -> Callable[..., Any]:
    """A builtin function that dispatches by `table`."""
    with COMPILING:
        entry: Callable[..., Any] = _loaded().new_entry(table)
    return entry


def direct_entry() -> int:
    """The address of the function that dispatches by the table of a `Direct` object."""
    with COMPILING:
        return _loaded().direct_entry


def runtime_symbols() -> dict[str, int]:
    """The addresses that kernels and the pool link to, for the life of the process."""
    with COMPILING:
        return dict(_loaded().symbols)


def _new_entry(f: Function, table: Word) -> None:
    method = f.static("kdsl_method", MethodDefinition).struct(MethodDefinition)
    method.name, method.function, method.flags = (
        f.string("kernel"),
        f.address_of(_enter),
        objects.METH_FASTCALL_KEYWORDS,
    )
    f.return_(f.call("PyCFunction_NewEx", method.address, table, 0))


def _enter_directly(f: Function, callee: Word, arguments: Word, flagged_count: Word, keywords: Word) -> None:
    f.return_(f.call(_enter, callee.struct(DirectFields).table, arguments, flagged_count & sys.maxsize, keywords))


def _enter(f: Function, table: Word, arguments: Word, positional_count: Word, keywords: Word) -> None:
    rows = table.struct(List).items[ROWS].struct(Tuple)
    f.call("Py_IncRef", rows.address)
    outcome = f.variable(_MISS)
    with f.range(rows.length) as index:
        row = rows.items[index].struct(Tuple).items[0].struct(Bytes).content.struct(Row)
        with f.if_(row.positional_count == positional_count), f.if_(f.call(_same_names, row.keywords, keywords)):
            outcome.value = f.call(_attempt, row.address, arguments)
            f.break_if(outcome.value != _MISS)
    f.call("Py_DecRef", rows.address)
    f.return_if(outcome.value != _MISS, outcome.value)
    f.return_(f.call("PyObject_Vectorcall", table.struct(List).items[ON_MISS], arguments, positional_count, keywords))


@inlined
def _same_names(f: Function, expected: Word, given: Word) -> None:
    f.return_if((expected == 0) | (given == 0), expected == given)
    names, others = expected.struct(Tuple), given.struct(Tuple)
    f.return_if(names.length != others.length, False)
    differences = f.variable(0)
    with f.range(names.length) as index:
        differences.value |= names.items[index] != others.items[index]
    f.return_if(differences.value == 0, True)  # as is usual, since names are interned
    f.return_(f.call("PyObject_RichCompareBool", expected, given, objects.PY_EQ, returns=c_int32) == 1)


@inlined
def _attempt(f: Function, row_address: Word, arguments: Word) -> None:
    """The call's result, null with an exception, or _MISS."""
    row, frame = row_address.struct(Row), f.allocate(ctypes.sizeof(Frame)).struct(Frame)
    step_bytes = row.step_count * 8
    packed_bytes = (row.packed_count + 1) * _PACKED_BYTES
    result_bytes = (row.result_count + 1) * _PACKED_BYTES
    array_bytes = row.array_count * 16
    owned_bytes = step_bytes + array_bytes * 2  # an array result takes at most an owner, a view, and its conversion
    frame.found = f.allocate(step_bytes + owned_bytes + array_bytes + packed_bytes + result_bytes + row.tensor_bytes)
    frame.owned, frame.owned_count, frame.longest = frame.found + step_bytes, 0, 0
    frame.arrays = frame.owned + owned_bytes
    frame.packed = frame.arrays + array_bytes
    frame.results = frame.packed + packed_bytes
    frame.tensors = frame.results + result_bytes

    outcome = f.variable(0)
    with f.if_(f.call(match, row.address, arguments, frame.address)):
        outcome.value = f.call(_run, row.address, frame.address)
    with f.else_():
        outcome.value = f.call(_forgive).choose(_MISS, 0)
    with f.range(frame.owned_count) as index:
        f.call("Py_DecRef", frame.owned[index])
    f.return_(outcome.value)


def _forgive(f: Function) -> None:
    """Clear an exception from matching, which the Python path will meet again, unless it is the likes of Ctrl-C."""
    f.return_if(f.call("PyErr_Occurred") == 0, True)
    f.return_if(f.call("PyErr_ExceptionMatches", f.extern("PyExc_Exception")[0], returns=c_int32) == 0, False)
    f.call("PyErr_Clear")
    f.return_(True)


@inlined
def _run(f: Function, row_address: Word, frame_address: Word) -> None:
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    outcome = f.variable(0)
    with f.range(len(Tier)) as tier:
        with f.if_(row.functions[tier] == 0):
            f.call("Py_DecRef", _call_with_tier(f, row.build, tier))
        frame.handle = 0
        with f.if_(row.handle_step >= 0):
            answer = _call_with_tier(f, frame.found[row.handle_step], tier)
            frame.handle = f.call("PyLong_AsVoidPtr", answer)
            f.call("Py_DecRef", answer)
        with f.if_(row.on_cuda):
            outcome.value = f.call(_run_on_cuda, row_address, frame_address, tier)
        with f.else_():
            outcome.value = f.call(_run_tier, row_address, frame_address, tier)
        f.return_if(outcome.value != _DEFERRED, outcome.value)


def _run_on_cuda(f: Function, row_address: Word, frame_address: Word, tier: Word) -> None:
    frame, outcome = frame_address.struct(Frame), f.variable(0)
    template, frame.handle = frame.handle, f.allocate(ctypes.sizeof(Launch))
    with f.if_(f.call(open_launch, frame.handle, template)):
        outcome.value = f.call(_run_tier, row_address, frame_address, tier)
    f.return_if(f.call(close_launch, frame.handle), outcome.value)
    with f.if_(outcome.value != _DEFERRED):
        f.call("Py_DecRef", outcome.value)


@inlined
def _run_tier(f: Function, row_address: Word, frame_address: Word, tier: Word) -> None:
    """The call's result, null with an exception, or _DEFERRED."""
    row, frame = row_address.struct(Row), frame_address.struct(Frame)
    several = row.result_count > 1
    extra = frame.packed.struct(PackedValue, row.packed_count)
    extra.tag, extra.padding, extra.payload = Tag.OPAQUE_POINTER, 0, frame.results
    result = frame.results.struct(PackedValue, several.choose(row.result_count, 0))
    result.address[0] = result.address[1] = 0
    thread = f.variable(0)
    with f.if_(frame.longest > row.brief_extents[tier]):
        thread.value = f.call(begin_watched_run)
    arguments = frame.handle, frame.packed, row.packed_count + several, result.address
    status = f.call(row.functions[tier], *arguments, returns=c_int32)
    with f.if_(thread.value != 0):
        f.call(end_watched_run, thread.value)
    with f.if_(status == Status.OK):
        f.return_(f.call(make_result, row_address, frame_address))
    with f.if_(status == Status.DEFERRED):  # an attempt drops its errors, but not one from a library's allocator
        f.return_(f.call("PyErr_Occurred").choose(0, _DEFERRED))
    _raise_failure(f, row)


def _call_with_tier(f: Function, callback: Word, tier: Word) -> Word:
    """Leaves the function that is being written if the callback raises."""
    answer = f.call("PyObject_CallOneArg", callback, f.call("PyLong_FromLong", tier))  # small ints are never freed
    f.return_if(answer == 0)
    return answer


def _raise_failure(f: Function, row: Struct) -> None:
    """Without a recorded failure the exception is already set, by a signal handler or by `print`."""
    per_thread, key = f.call("PyThreadState_GetDict"), f.string(FAILURE_KEY)
    failure = f.call("PyDict_GetItemString", per_thread, key)
    f.return_if(failure == 0)
    f.call("Py_IncRef", failure)
    f.call("PyDict_DelItemString", per_thread, key)
    error = f.call("PyObject_CallOneArg", row.make_error, failure)
    f.call("Py_DecRef", failure)
    f.return_if(error == 0)
    f.call("PyErr_SetObject", error.struct(Object).type, error)
    f.call("Py_DecRef", error)
