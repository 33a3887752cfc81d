"""The native functions by which a running kernel reaches Python: `abi.SET_ERROR`, `abi.POLL` and `abi.PRINT`.

An exception from a signal handler or from `print` stays set in the calling thread's state, while Status.INTERRUPTED
unwinds the kernel. A worker of the pool has no lasting state, so its exception travels through the call's `Team`.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int32, c_int64, c_uint32, py_object

from kdsl.interface import abi
from kdsl.interface.abi import Status
from kdsl.native.words import Struct, Word
from kdsl.native.writer import Body, Function
from kdsl.runtime.posix import nanoseconds

CALLBACKS = "kdsl_callbacks"
RAISE_FOR_TEAM = "kdsl_raise_for_team"
FAILURE_KEY = "kdsl.failure"  # in the dict that CPython keeps for each thread

# A busy Python thread gives up the GIL only after 5 ms, so a poll that had to wait is followed by a pause in polling.
_PAUSE_PER_WAIT = 20
_LONGEST_PAUSE_NANOSECONDS = 100_000_000


class Team(ctypes.Structure):
    """What the threads that work on one call share."""

    _fields_ = (
        ("status", c_int64),  # the first that was not OK
        ("exception", c_int64 * 3),  # as from `PyErr_Fetch`
    )


class Callbacks(ctypes.Structure):
    _fields_ = (
        ("team_key", c_uint32),  # for `pthread_getspecific`: the thread's Team, or null
        ("main_thread", c_int64),
        ("next_poll", c_int64),
        ("print", py_object),
    )


def exports() -> dict[str, Body]:
    return {abi.SET_ERROR: _set_error, abi.POLL: _poll, abi.PRINT: _print, RAISE_FOR_TEAM: _raise_for_team}


def _callbacks(f: Function) -> Struct:
    return f.static(CALLBACKS, Callbacks).struct(Callbacks)


def _team(f: Function) -> Struct:
    return f.call("pthread_getspecific", _callbacks(f).team_key).struct(Team)


def _on_main_thread(f: Function) -> Word:
    return f.call("pthread_self") == _callbacks(f).main_thread


@contextmanager
def _in_python(f: Function) -> Iterator[None]:
    """Holds the GIL. Once Python is shutting down, other threads than the main one return OK instead."""
    f.return_if((f.call("Py_IsInitialized", returns=c_int32) | _on_main_thread(f)) == 0, Status.OK)
    key, team = _callbacks(f).team_key, _team(f)
    f.call("pthread_setspecific", key, 0)  # a kernel that the Python code calls is another call
    gil = f.call("PyGILState_Ensure", returns=c_int32)
    yield
    f.call("PyGILState_Release", gil)
    f.call("pthread_setspecific", key, team.address)


def _set_error(f: Function, kind: Word, message: Word) -> None:
    with _in_python(f), f.if_(f.call("PyErr_Occurred") == 0):  # a Ctrl-C that came too is not to be lost
        failure = f.call("Py_BuildValue", f.string("yy"), kind, message, fixed=1)
        with f.if_(failure != 0):
            f.call("PyDict_SetItemString", f.call("PyThreadState_GetDict"), f.string(FAILURE_KEY), failure)
            f.call("Py_DecRef", failure)


def _poll(f: Function) -> None:
    callbacks, team = _callbacks(f), _team(f)
    with f.if_(team.address != 0):
        f.return_if(team.cell("status").load("monotonic") != Status.OK, Status.INTERRUPTED)
    f.return_if(_on_main_thread(f) == 0, Status.OK)  # Python runs signal handlers nowhere else
    asked = nanoseconds(f)
    f.return_if(asked < callbacks.next_poll, Status.OK)
    with _in_python(f):
        callbacks.next_poll = asked + ((nanoseconds(f) - asked) * _PAUSE_PER_WAIT).at_most(_LONGEST_PAUSE_NANOSECONDS)
        raised = f.call("PyErr_CheckSignals", returns=c_int32)
    f.return_(raised.choose(Status.INTERRUPTED, Status.OK))


def _print(f: Function, template: Word, types: Word, values: Word) -> None:
    team, result = _team(f), f.variable(0)
    with _in_python(f):
        arguments = f.call("Py_BuildValue", f.string("yyL"), template, types, values, fixed=1)
        with f.if_(arguments != 0):
            result.value = f.call("PyObject_CallObject", _callbacks(f).print, arguments)
        f.call("Py_DecRef", arguments)
        f.call("Py_DecRef", result.value)
        with f.if_((result.value == 0) & (team.address != 0)):
            with f.if_(team.exception[0] == 0):
                f.call("PyErr_Fetch", team.exception, team.exception + 8, team.exception + 16)
            f.call("PyErr_Clear")
    f.return_(result.value.choose(Status.OK, Status.INTERRUPTED))


def _raise_for_team(f: Function, team_address: Word) -> None:
    """Move the team's exception to the calling thread, unless that has one of its own."""
    exception = team_address.struct(Team).exception
    parts = [exception[index] for index in range(3)]
    exception[0] = 0
    with _in_python(f):
        with f.if_(f.call("PyErr_Occurred") == 0):
            f.call("PyErr_Restore", *parts)
        with f.else_():
            for part in parts:
                f.call("Py_DecRef", part)
