"""`kdsl.from_ir`: a program from the text of any level, which joins the pipeline where it stands."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xdsl.dialects import func, gpu
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Operation
from xdsl.utils.exceptions import ParseError

from kdsl.analysis.calls import Calls
from kdsl.compiler.declarations import Declaration, require_known_types
from kdsl.compiler.depth import deep_recursion
from kdsl.compiler.program import binary_of, processor_for
from kdsl.dialects import kd, launch, packed, tile
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import functions_of
from kdsl.dialects.locations import refusal
from kdsl.dialects.structure import enclosing, replace
from kdsl.dialects.text import parse
from kdsl.dialects.types import text_of
from kdsl.dialects.verifier import InvalidIR, verify
from kdsl.interface import spelling
from kdsl.interface.abi import DeviceType
from kdsl.interface.dtypes import kind_of
from kdsl.interface.program import Axis, Binary, Layout, Read, Target, Tier
from kdsl.interface.signature import ArraySpec, Constant, ScalarSpec, Signature, Static, leaves
from kdsl.language.errors import CompileError
from kdsl.lowering import pipeline
from kdsl.lowering.foreign import keep_to_target
from kdsl.lowering.versions import Request
from kdsl.native.machine import gpu_machine
from kdsl.native.processor import Gpu
from kdsl.runtime.dispatch import Dispatcher

_SCHEDULED_DIALECTS = ("simd", "launch", "device", "tile", "gpu")
_ACCESSES = ("kd.load", "kd.store", "kd.update", "kd.atomic", "kd.compare_swap", "simd.load", "simd.store")


def callable_from(text: str, target: Target | None) -> Callable[..., Any]:
    program = TextProgram(text)
    if program.device is DeviceType.CUDA and target is None:
        target = "cuda"
    if target is not None:
        program.require_device(target)
    declared = program.declaration.declared

    def stand_in() -> None:
        """It has the kernel's parameters, for the dispatcher to bind."""

    parameters = declared.parameters.values()
    stand_in.__qualname__ = program.declaration.kernel.sym_name.data
    stand_in.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [each if each.annotation is each.empty else each.replace(annotation=Static) for each in parameters]
    )
    defaults = [each for each in parameters if each.default is not each.empty]
    stand_in.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    stand_in.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    return Dispatcher(stand_in, program.checked_for, target).entry


class TextProgram:
    """Implements `Program`. No user's rewrite runs on it."""

    captured: tuple[Any, ...] = ()
    reads: tuple[Read, ...] = ()

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts: dict[Operation, int] = {}
        with self._blaming_the_text():
            self._module = module = parse(text, self._starts)
            self._level = _level_of(module)
            require_known_types(module)
            verify(module, is_scheduled=self._level != "loops")
            self.declaration = Declaration(module)
            self.device = _device_of(module) if self._level != "loops" else None
            self.exceptions = _exceptions_of(module)
            _refuse_to_defer(module)
            pipeline.catch_up(module, self._level)
            self.written = Calls(module).written_positions(self.declaration.kernel)
        self.result = self.declaration.result
        self.unread: dict[int, tuple[Axis, ...]] = {}
        self.broadcasts = any(isinstance(op, kd.MeetOp | kd.StretchOp) for op in module.walk())

    def checked_for(self, signature: Signature) -> "TextProgram":
        """Itself, if the arguments have the types that it was made for."""
        declaration = self.declaration
        for parameter, spec in zip(declaration.declared.parameters.values(), signature, strict=True):
            if parameter.annotation not in (parameter.empty, ...) and spec != Constant(parameter.annotation):
                raise TypeError(f"this IR was made for {parameter.name}={spelling.literal(parameter.annotation)}")
        if len(given := list(leaves(signature))) != len(declaration.leaves):
            raise TypeError(
                f"this IR takes {len(declaration.leaves)} arrays and numbers ({', '.join(declaration.names)}), "
                f"and the arguments hold {len(given)}"
            )
        for name, spec, wanted in zip(declaration.names, given, declaration.leaves, strict=True):
            if not _suits(spec, wanted):
                raise TypeError(f"argument {name!r} must be {_described(wanted)} in this IR, not {_described(spec)}")
        return self

    def require_device(self, target: Target) -> None:
        if self.device is DeviceType.CPU and target != "cpu":
            raise TypeError(f'this IR is scheduled for the CPU, not for "{target}". Start from `loops` or `traced`.')
        if self.device is DeviceType.CUDA and target == "cpu":
            raise TypeError('this IR is scheduled for a GPU: its target is "cuda" or "sim"')

    def build(self, target: Target, arch: str | None, layouts: Mapping[int, Layout], tier: Tier) -> Binary:
        self.require_device(target)
        if self._level != "loops" and any(layout.read_only for layout in layouts.values()):
            raise ValueError("assignment destination is read-only")  # this code was made for an array that is not
        processor = processor_for(target, arch)
        with self._blaming_the_text():
            module = self._module.clone()
            if self._level == "loops":
                pipeline.to_scheduled(module, Request(layouts, [tier]), processor)
            elif isinstance(processor, Gpu) and not processor.is_simulated:
                _require_capability(module, processor)
            keep_to_target(module, on_gpu=target != "cpu", can_offload=target == "cuda")
            if self._level != "split":
                pipeline.to_split(module, DeviceType.CPU if target == "cpu" else DeviceType.CUDA)
            binary = binary_of(module, target, arch)
            if target == "sim":  # which compiles its device code later
                gpu_machine(arch).optimise(binary.device_code, scheduled=True)
            return binary

    @contextmanager
    def _blaming_the_text(self) -> Iterator[None]:
        try:
            with deep_recursion():
                yield
        except ParseError as error:
            raise CompileError(self._at(error.span.start, f"This IR does not parse: {error.msg}")) from None
        except InvalidIR as error:
            if (start := self._starts.get(error.op)) is None:
                raise
            raise CompileError(self._at(start, error.message)) from None
        except CompileError:
            raise
        except Exception as error:  # passes take more for granted than is verified, and LLVM verifies what they make
            summary = "\n".join(str(error).strip().splitlines()[:4])
            raise CompileError(f"kdsl cannot compile this IR. {type(error).__name__}: {summary}") from error

    def _at(self, offset: int, message: str) -> str:
        *earlier, before = self._text[:offset].split("\n")
        line = (before + self._text[offset:].partition("\n")[0]).strip()
        return f"{message}\n  In the IR, line {len(earlier) + 1}\n    {line}\n    {' ' * len(before.lstrip())}^"


def _level_of(module: ModuleOp) -> str:
    """`traced` counts as `loops`, since the way from one to the other can be gone twice."""
    if any(packed.ENTRY in function.attributes for function in functions_of(module)):
        return "split"
    calls = (func.CallOp, kd.AttemptOp, kd.DeferOp)
    is_scheduled = any(isinstance(op, calls) or op.dialect_name() in _SCHEDULED_DIALECTS for op in module.walk())
    return "scheduled" if is_scheduled else "loops"


def _device_of(module: ModuleOp) -> DeviceType | None:
    """None for code that touches no array, which runs anywhere."""
    on_device = (launch.GridOp, gpu.FuncOp)
    entry = next((each.attributes[packed.ENTRY] for each in module.ops if packed.ENTRY in each.attributes), None)
    has_grids = any(isinstance(op, on_device) for op in module.walk())
    accesses = (op for op in module.walk() if op.name in _ACCESSES)
    on_host = next((op for op in accesses if not any(isinstance(outer, on_device) for outer in enclosing(op))), None)
    device = DeviceType.CUDA if has_grids else DeviceType.CPU if on_host else None
    if entry is not None:
        device = DeviceType[text_of(entry)]
    if on_host and device is DeviceType.CUDA:
        raise InvalidIR(on_host, "the arrays lie on a GPU, where the host cannot reach them")
    return device


def _exceptions_of(module: ModuleOp) -> dict[str, type[BaseException]]:
    """A user's class is found if its module has been imported. Otherwise a new one has its name."""
    found: dict[str, type[BaseException]] = {}
    for name in {text_of(op.kind) for op in module.walk() if isinstance(op, kd.CheckOp)}:
        parts = name.rstrip("'").split(".")
        homes = [(".".join(parts[:cut]) or "builtins", parts[cut:]) for cut in range(len(parts))]
        known: Iterator[object] = (
            functools.reduce(lambda holder, key: getattr(holder, key, None), path, sys.modules.get(home))
            for home, path in homes
        )
        classes = (each for each in known if isinstance(each, type) and issubclass(each, BaseException))
        found[name] = next(classes, None) or type(parts[-1], (Exception,), {})
    return found


def _refuse_to_defer(module: ModuleOp) -> None:
    for op in [op for op in module.walk() if isinstance(op, kd.DeferOp)]:
        b = Builder.before(op)
        b.check(b.constant(False, i1), "ValueError", "this IR has no version for these layouts, overlaps or indices")
        replace(op, list(map(b.nothing, op.result_types)))


def _require_capability(module: ModuleOp, device: Gpu) -> None:
    for op in module.walk():
        if op.dialect_name() == "tile" and device.capability < tile.LEAST_CAPABILITY:
            raise refusal(op, f"{op.name} needs sm_{tile.LEAST_CAPABILITY}, and this GPU is sm_{device.capability}.")


def _suits(given: ArraySpec | ScalarSpec, wanted: ArraySpec | ScalarSpec) -> bool:
    """A Python number may stand for a narrower one: the packed entry rounds it, or checks its range."""
    if isinstance(given, ArraySpec) or isinstance(wanted, ArraySpec):
        return given == wanted
    kinds = {"f": "f", "i": "iu", "b": "b"}[given.dtype.kind] if given.python else ""
    return given.dtype == wanted.dtype or (kind_of(wanted.dtype) in kinds and wanted.dtype.name != "uint64")


def _described(spec: ArraySpec | ScalarSpec) -> str:
    return (
        f"an array of {spec.dtype} with rank {spec.ndim}"
        if isinstance(spec, ArraySpec)
        else f"a scalar of {spec.dtype}"
    )
