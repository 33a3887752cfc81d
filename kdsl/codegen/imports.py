"""Calls of foreign code from the host. The code holds no address: it loads each from a slot that the loader fills."""

from collections.abc import Sequence

from llvmlite import ir

from kdsl.codegen.values import POINTER, Native
from kdsl.interface.imports import CFunction, Import, slot_of


class Imports:
    def __init__(self) -> None:
        self._positions: dict[tuple[Import, int], int] = {}

    @property
    def all(self) -> tuple[Import, ...]:
        return tuple(callee for callee, _ in self._positions)

    def call(self, b: Native, callee: Import, result: Native, arguments: Sequence[Native]) -> Native:
        identity = id(callee.pointer) if isinstance(callee, CFunction) else 0  # functions without names are all equal
        name = slot_of(self._positions.setdefault((callee, identity), len(self._positions)))
        slot = b.module.globals.get(name) or ir.GlobalVariable(b.module, POINTER, name)
        # Like libffi, set the register that a variadic function reads, since `argtypes` do not say whether it is one.
        type = ir.FunctionType(result, [argument.type for argument in arguments], var_arg=True)
        return b.call(b.load(b.bitcast(slot, POINTER), typ=type.as_pointer()), arguments)
