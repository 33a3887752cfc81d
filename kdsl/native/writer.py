"""Small native functions, written in Python so that they read like C.

    def total(f: Function, numbers: Word, count: Word) -> None:
        result = f.variable(0)
        with f.range(count) as i:
            result.value += numbers[i]
        f.return_(result.value)

    host_machine().object_code(write_module({"total": total}))

Every parameter and result is a word. That suits any C prototype of pointers and 64-bit integers, and narrower results.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from llvmlite import ir

from kdsl.native.machine import host_machine
from kdsl.native.words import WORD, Cell, CType, Operand, Word, as_ir, ir_type, widen

type Body = Callable[..., None]
"""Takes a `Function` and a `Word` for each parameter. Where it ends without `return_`, the result is 0."""

_BYTE = ir.IntType(8)


def inlined[B: Body](body: B) -> B:
    """Has it copied into its callers, also by the few passes that do no other inlining."""
    vars(body)["is_inlined"] = True
    return body


def write_module(exports: Mapping[str, Body], triple: str | None = None) -> str:
    """LLVM IR that defines these functions, and all the bodies that they call. By default it is for this machine."""
    module = ir.Module()
    module.triple = triple or host_machine().triple
    for name, body in exports.items():
        _define(module, name, body)
    return str(module)


def internal_function(module: ir.Module, body: Body) -> ir.Function:
    """The body's function in this module, which is written when it is first asked for."""
    if body not in _defined(module):
        _define(module, module.get_unique_name(f"native.{body.__name__}"), body).linkage = "internal"
    return _defined(module)[body]


def _defined(module: ir.Module) -> dict[Body, ir.Function]:
    defined: dict[Body, ir.Function] = vars(module).setdefault("kdsl_bodies", {})
    return defined


def _define(module: ir.Module, name: str, body: Body) -> ir.Function:
    prototype = ir.FunctionType(WORD, [WORD] * (body.__code__.co_argcount - 1))
    function = _defined(module)[body] = ir.Function(module, prototype, name)
    if "is_inlined" in vars(body):
        function.attributes.add("alwaysinline")
    writer = Function(function)
    body(writer, *(Word(writer.builder, argument) for argument in function.args))
    if not writer.builder.block.is_terminated:
        writer.return_(0)
    return function


class Function:
    """The function that is being written."""

    def __init__(self, function: ir.Function) -> None:
        self._module = function.module
        self._variables = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._variables.position_before(self._variables.branch(self.builder.block))
        self._loop_exits: list[ir.Block] = []
        self._last_condition: Word

    def variable(self, initial: Operand) -> Cell:
        cell = Cell(self.builder, self._variables.alloca(WORD), ctypes.c_int64)
        cell.value = initial
        return cell

    def allocate(self, size: Operand) -> Word:
        """Bytes on the stack, until the function returns. Only a constant size may be asked for in a loop."""
        memory = (self.builder if isinstance(size, Word) else self._variables).alloca(_BYTE, as_ir(size))
        memory.align = 16
        return self._address(memory)

    def static(self, name: str, layout: CType) -> Word:
        """The address of an exported variable that starts as zeros, at the start of a cache line."""
        if name not in self._module.globals:
            kind = ir.ArrayType(_BYTE, ctypes.sizeof(layout))
            variable = ir.GlobalVariable(self._module, kind, name)
            variable.initializer, variable.align = kind(None), 128
        return self._address(self._module.globals[name])

    def extern(self, name: str) -> Word:
        """The address of a variable that is defined elsewhere."""
        return self._address(self._module.globals.get(name) or ir.GlobalVariable(self._module, _BYTE, name))

    def string(self, text: str) -> Word:
        data = bytearray(text.encode() + b"\0")
        kind = ir.ArrayType(_BYTE, len(data))
        variable = ir.GlobalVariable(self._module, kind, self._module.get_unique_name("string"))
        variable.initializer, variable.linkage, variable.global_constant = kind(data), "private", True
        return self._address(variable)

    def address_of(self, body: Body) -> Word:
        return self._address(internal_function(self._module, body))

    def _address(self, pointer: ir.Value) -> Word:
        return Word(self.builder, self.builder.ptrtoint(pointer, WORD))

    def call(
        self,
        callee: Body | str | Word,
        *arguments: Operand | ir.Value,
        returns: CType = ctypes.c_int64,
        fixed: int | None = None,
    ) -> Word:
        """Call a body, or a C function by its name or address. A variadic one has `fixed` parameters."""
        values = [as_ir(item) if isinstance(item, Word | int) else item for item in arguments]
        parameters = [value.type for value in values[:fixed]]
        prototype = ir.FunctionType(ir_type(returns), parameters, var_arg=fixed is not None)
        if isinstance(callee, str):
            function = self._declare(callee, prototype)
        elif isinstance(callee, Word):
            function = self.builder.inttoptr(callee.ir, prototype.as_pointer())
        else:
            function = internal_function(self._module, callee)
        return widen(self.builder, self.builder.call(function, values), returns)

    def _declare(self, name: str, prototype: ir.FunctionType) -> ir.Function:
        return self._module.globals.get(name) or ir.Function(self._module, prototype, name)

    def pause(self) -> None:
        """Tell the processor that this is a spin loop."""
        if self._module.triple.startswith("x86_64"):
            self.builder.call(self._declare("llvm.x86.sse2.pause", ir.FunctionType(ir.VoidType(), [])), [])
        elif self._module.triple.startswith("aarch64"):
            hint = self._declare("llvm.aarch64.hint", ir.FunctionType(ir.VoidType(), [ir.IntType(32)]))
            self.builder.call(hint, [ir.IntType(32)(1)])  # `yield`

    def return_(self, value: Operand = 0) -> None:
        self.builder.ret(as_ir(value))

    def return_if(self, condition: Word, value: Operand = 0) -> None:
        with self.if_(condition):
            self.return_(value)

    @contextmanager
    def if_(self, condition: Word) -> Iterator[None]:
        inside, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch(condition.truth(), inside, after)
        self.builder.position_at_end(inside)
        yield
        self._leave_for(after)
        self.builder.position_at_end(after)
        self._last_condition = condition

    def else_(self) -> AbstractContextManager[None]:
        """Directly after an `if_`."""
        return self.if_(self._last_condition == 0)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeat until `break_if` or `return_`."""
        start, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.branch(start)
        self.builder.position_at_end(start)
        self._loop_exits.append(after)
        yield
        self._loop_exits.pop()
        self._leave_for(start)
        self.builder.position_at_end(after)

    def break_if(self, condition: Word) -> None:
        with self.if_(condition):
            self.builder.branch(self._loop_exits[-1])

    @contextmanager
    def while_(self, condition: Callable[[], Word]) -> Iterator[None]:
        with self.loop():
            self.break_if(condition() == 0)
            yield

    @contextmanager
    def range(self, stop: Operand, *, start: Operand = 0) -> Iterator[Word]:
        counter = self.variable(start)
        with self.loop():
            index = counter.value
            self.break_if(index >= stop)
            counter.value = index + 1
            yield index

    def _leave_for(self, block: ir.Block) -> None:
        if not self.builder.block.is_terminated:
            self.builder.branch(block)
