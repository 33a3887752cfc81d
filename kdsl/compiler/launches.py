"""Runs a kernel's host function with no device, to learn what it would launch."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from kdsl.codegen.cuda.signatures import DeviceFunction, Parameter
from kdsl.codegen.module import Emitted
from kdsl.dialects import packed
from kdsl.dialects.functions import kernel_of, result_dtypes_of
from kdsl.interface import abi
from kdsl.native.loader import load
from kdsl.native.machine import host_machine
from kdsl.runtime.arguments import Leaf, Scalar
from kdsl.runtime.dlpack import type_code
from kdsl.runtime.gpu.driver import PROTOTYPES, Result, address_of

_ALLOCATE = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int64, c_int64, c_void_p)


@dataclass(frozen=True)
class Launch:
    function: DeviceFunction
    blocks: int
    shared_bytes: int
    arguments: tuple[np.generic, ...]  # one for each parameter; an address is a uint64


def rehearse(
    module: ModuleOp,
    code: Emitted,
    functions: Sequence[DeviceFunction],
    leaves: Sequence[Leaf],
    allocate: Callable[[int], int],
) -> list[Launch]:
    if code.imports:
        raise ValueError(f"this kernel hands work to {code.imports[0].name}, whose launches cannot be listed")
    stage = _Stage(functions, allocate)
    results = (abi.PackedValue * (1 + sum(isinstance(op, packed.PutOp) for op in module.walk())))()
    values = [stage.pack(leaf) for leaf in leaves]
    if len(result_dtypes_of(kernel_of(module))) > 1:
        values.append(abi.PackedValue(abi.Tag.OPAQUE_POINTER, 0, ctypes.addressof(results)))
    library = load(host_machine().object_code(code.host, scheduled=True), stage.symbols())
    entry = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_void_p)(library.address(code.entry))
    entry(stage.context(code), (abi.PackedValue * len(values))(*values), len(values), results)
    return stage.finish()


class _Stage:
    """Stands for the driver and the runtime."""

    def __init__(self, functions: Sequence[DeviceFunction], allocate: Callable[[int], int]) -> None:
        self._functions, self._allocate = functions, allocate
        self._launches: list[Launch] = []
        self._blocks: set[int] = set()
        self._failures: list[BaseException] = []  # which ctypes would drop
        self._held: list[object] = []

    def _hold(self, memory: Any) -> int:
        self._held.append(memory)
        return ctypes.addressof(memory)

    def _export(self, prototype: Any, call: Callable[..., object]) -> int:
        def status_of_call(*arguments: Any) -> int:
            try:
                call(*arguments)
            except BaseException as error:
                self._failures.append(error)
                return Result.UNKNOWN
            return Result.SUCCESS

        self._held.append(function := prototype(status_of_call))
        return address_of(function)

    def pack(self, leaf: Leaf) -> abi.PackedValue:
        if isinstance(leaf, Scalar):
            number = np.asarray(leaf.canonical)
            tag, wide = (abi.Tag.INT, np.int64) if number.dtype.kind in "biu" else (abi.Tag.FLOAT, np.float64)
            return abi.PackedValue(tag, 0, int(number.astype(wide).view(np.int64)))
        if leaf.address is None:
            raise TypeError(f"{leaf.name} is a kdsl.spec, but launches depend on sizes and addresses: lower an array")
        dtype, integers = leaf.spec.dtype, c_int64 * len(leaf.shape)
        axes = self._hold(integers(*leaf.shape)), self._hold(integers(*(s // dtype.itemsize for s in leaf.strides)))
        kind = type_code(dtype), 8 * dtype.itemsize, 1
        tensor = abi.DLTensor(leaf.address, abi.DeviceType.CUDA, 0, len(leaf.shape), *kind, *axes)
        return abi.PackedValue(abi.Tag.DLTENSOR_POINTER, 0, self._hold(tensor))

    def symbols(self) -> dict[str, int]:
        nothing = self._export(CFUNCTYPE(c_int), lambda: None)
        fail = self._export(CFUNCTYPE(c_int, c_char_p, c_char_p), _fail)
        return {abi.SET_ERROR: fail, abi.POLL: nothing, abi.PRINT: nothing, abi.TICK: self._hold(c_int())}

    def context(self, code: Emitted) -> int:
        numbers = range(1, 1 + len(self._functions))
        context = abi.DeviceContext(
            cuLaunchKernel=self._export(PROTOTYPES["cuLaunchKernel"], self._launch),
            cuMemcpyDtoHAsync=self._export(PROTOTYPES["cuMemcpyDtoHAsync_v2"], _refuse_to_read),
            cuStreamSynchronize=self._export(PROTOTYPES["cuStreamSynchronize"], lambda _: None),
            functions=self._hold((c_void_p * len(numbers))(*numbers)),
            allocate=self._export(_ALLOCATE, self._make_block),
            free=self._export(CFUNCTYPE(c_int, c_void_p, c_void_p), lambda _, block: self._blocks.remove(block)),
            shared_bytes=1 << 32,
            record=self._hold(ctypes.create_string_buffer(abi.RECORD_BYTES)),
        )
        self._record = context.record
        if code.workspace_bytes:
            context.workspace = self._allocate(code.workspace_bytes)
        return self._hold(context)

    def _make_block(self, _: int, address: int, *wanted: int) -> None:
        block = abi.Block.from_address(address)
        block.start = self._allocate(max(block.size, 1))
        self._blocks.add(address)

    def _launch(self, number: int, blocks: int, *more: Any) -> None:
        *_, shared_bytes, _, slots, _ = more
        function = self._functions[number - 1]
        addresses = (c_void_p * len(function.parameters)).from_address(slots)
        arguments = tuple(map(self._argument, function.parameters, addresses))
        self._launches.append(Launch(function, blocks, shared_bytes, arguments))

    def _argument(self, parameter: Parameter, address: int) -> np.generic:
        dtype = np.dtype(np.uint64) if parameter.is_pointer else parameter.dtype
        value: np.generic = np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]
        return np.uint64(self._allocate(abi.RECORD_BYTES)) if parameter.is_pointer and value == self._record else value

    def finish(self) -> list[Launch]:
        for block in self._blocks:  # of the arrays that the kernel returns
            ctypes.CDLL(None).free(c_void_p(block))
        if self._failures:
            raise self._failures[0]
        return self._launches


def no_memory(size: int) -> int:
    raise ValueError("this kernel needs device memory of its own: pass allocate=, a function from a size to an address")


def _fail(kind: bytes, message: bytes) -> None:
    raise ValueError(f"with these arguments the kernel raises {kind.decode()}: {message.decode(errors='replace')}")


def _refuse_to_read(*_: object) -> None:
    raise ValueError(
        "this kernel reads a scalar back from the device, so its launches cannot be listed in advance: "
        "store the scalar in an array instead"
    )
