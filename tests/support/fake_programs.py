"""Stands in for the compiler, to show what the dispatcher asks of it. The packed function calls back into Python."""

import ctypes
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kdsl.interface import abi
from kdsl.interface.program import Binary, Tier
from kdsl.interface.signature import Constant
from kdsl.native.machine import host_machine
from kdsl.runtime.dispatch import Dispatcher

_Packed = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(abi.PackedValue), ctypes.c_int32, ctypes.POINTER(abi.PackedValue)
)
_KINDS = {code: kind for kind, code in abi.DLPACK_TYPE_CODES.items()}


class Defer(Exception):
    """Raised by a body whose guard fails."""


@dataclass
class FakeProgram:
    """`body` gets the packed call's values, with arrays as views, and returns an int or None."""

    body: Any = lambda *values: None
    result: Any = field(default_factory=lambda: Constant(None))
    written: frozenset = frozenset()
    broadcasts: bool = False
    unread: dict = field(default_factory=dict)
    captured: tuple = ()
    reads: tuple = ()
    exceptions: dict = field(default_factory=dict)
    builds: list = field(default_factory=list)  # (target, layouts, tier)
    runs: list = field(default_factory=list)  # (layouts, tier, handle, values)
    callbacks: list = field(default_factory=list)

    def build(self, target, arch, layouts, tier):
        self.builds.append((target, dict(layouts), tier))
        callback = _Packed(lambda *packed: self._run(dict(layouts), tier, *packed))
        self.callbacks.append(callback)
        address = ctypes.cast(callback, ctypes.c_void_p).value
        source = f"""
            define i32 @entry(ptr %handle, ptr %values, i32 %count, ptr %result) {{
              %status = call i32 inttoptr (i64 {address} to ptr)(ptr %handle, ptr %values, i32 %count, ptr %result)
              ret i32 %status
            }}"""
        return Binary(host_machine().object_code(source), "entry")

    def _run(self, layouts, tier, handle, packed, count, result):
        values = [_unpack(packed[index]) for index in range(count)]
        self.runs.append((layouts, tier, handle, values))
        try:
            answer = self.body(*values)
        except Defer:
            return abi.Status.DEFERRED
        if answer is not None:
            result[0].payload = answer
        return abi.Status.OK

    @property
    def values(self):
        return self.runs[-1][3]

    @property
    def layouts(self):
        return self.runs[-1][0]

    @property
    def tier(self) -> Tier:
        return self.runs[-1][1]


def _unpack(value):
    if value.tag == abi.Tag.DLTENSOR_POINTER:
        return _view(abi.DLTensor.from_address(value.payload))
    if value.tag == abi.Tag.FLOAT:
        return struct.unpack("d", struct.pack("q", value.payload))[0]
    return {abi.Tag.INT: int, abi.Tag.BOOL: bool}[value.tag](value.payload)


def _view(tensor):
    size = tensor.bits // 8
    shape, steps = ((ctypes.c_int64 * tensor.ndim).from_address(at) for at in (tensor.shape, tensor.strides))
    interface = {
        "version": 3,
        "data": (tensor.data, False),
        "typestr": f"<{_KINDS.get(tensor.type_code, 'V')}{size}",
        "shape": tuple(shape),
        "strides": tuple(step * size for step in steps),
    }
    return np.asarray(type("Memory", (), {"__array_interface__": interface})())


class FakeKernel:
    """Counts what the dispatcher does. `program` is a FakeProgram, or a function that makes one for each trace."""

    def __init__(self, function, program=None, target=None):
        self.program = FakeProgram() if program is None else program
        self.signatures = []
        self.python_calls = 0
        self.dispatcher = _CountingDispatcher(self, function, target)
        self.entry = self.dispatcher.entry

    def trace(self, signature):
        self.signatures.append(signature)
        return self.program() if callable(self.program) else self.program

    def __call__(self, /, *args, **kwargs):
        return self.entry(*args, **kwargs)

    def natively(self, /, *args, **kwargs):
        """Calls twice, and requires that the second call never reaches the Python path."""
        self(*args, **kwargs)
        before = self.python_calls
        result = self(*args, **kwargs)
        assert self.python_calls == before
        return result


class _CountingDispatcher(Dispatcher):
    def __init__(self, kernel, function, target):
        self._kernel = kernel
        super().__init__(function, kernel.trace, target)

    def _call(self, /, *args, **kwargs):
        self._kernel.python_calls += 1
        return super()._call(*args, **kwargs)
