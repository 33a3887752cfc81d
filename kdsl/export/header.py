"""The plain C functions of an export: their header, and their definitions."""

import hashlib
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from kdsl.export.interface import Input, Interface, Output
from kdsl.export.syntax import comment, element_type, scalar_type
from kdsl.interface.abi import Tag
from kdsl.interface.dtypes import is_half, kind_of, part_of
from kdsl.interface.names import NameSupply
from kdsl.interface.signature import ArraySpec, Constant, Record, ScalarSpec
from kdsl.runtime.dlpack import type_code
from kdsl.runtime.pool import MAX_THREADS

MARK = "exported by kdsl"  # in the first line
_WIDTH = 116
_ARRAYS = (
    "An array is the address of its first element, its extents, and its strides. Strides count elements and may be "
    "negative or zero; pass NULL for C order. Arrays may overlap, with the meaning that has in NumPy."
)
_GPU = (
    "Arrays lie in the memory of the calling thread's current CUDA device, and extents and strides on the host. The "
    "work is queued on `{stream}`, a CUstream or cudaStream_t of the primary context, or NULL for the default one."
)
_STATUS = "Returns 0, or else -1, and then {name}_error() says why. Any number of threads may call it at once."


def tag_of(dtype: np.dtype[Any]) -> Tag:
    return {"f": Tag.FLOAT, "b": Tag.BOOL}.get(kind_of(dtype), Tag.INT)


class CFunctions:
    def __init__(self, interface: Interface) -> None:
        self._interface, self._name = interface, interface.c_name
        names, fields = NameSupply([f"{self._name}_result"]), NameSupply()
        self._inputs = [names.name(each.name) for each in interface.inputs]
        self._axes = [(names.name(f"{name}_shape"), names.name(f"{name}_strides")) for name in self._inputs]
        self._result, self._stream = names.name("result"), names.name("stream")
        self._fields = {
            at: fields.name(_field_name(output)) for at, output in enumerate(interface.outputs) if _is_field(output)
        }
        self._blocks = fields.name("blocks")
        self.array_count = sum(interface.array_of(output) is not None for output in interface.outputs)

    def header(self, needs: str) -> str:
        interface, name = self._interface, self._name
        declarations = [
            self._result_type(),
            f"{self._description()}\n{self._prototype(public=True)};",
            *(f"{_paragraphs(text)}\n{prototype};" for text, prototype, _ in self._helpers()),
        ]
        # A plain guard would skip a second export of this name, whose calls would then reach the first.
        guard = f"KDSL_EXPORT_{name.removeprefix('kdsl_')}_H"
        digest = f"0x{hashlib.sha256(repr([interface.name, *declarations]).encode()).hexdigest()[:7]}"
        sections = [
            _paragraphs(
                f"A kernel {MARK}: {interface.name}. It needs {needs}.",
                f"Through apache-tvm-ffi it is {interface.name}({', '.join(each.name for each in interface.inputs)}).",
            ),
            f"#ifndef {guard}\n#define {guard} {digest}",
            "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>",
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *declarations,
            "#ifdef __cplusplus\n}\n#endif",
            f'#elif {guard} != {digest}\n#error "two exports are called {name}: give one another name"\n#endif',
        ]
        return "\n\n".join(filter(None, sections)) + "\n"

    def definitions(self) -> str:
        """They follow the runtime's many macros, so they name their parameters themselves and undefine the fields."""
        lines = ["Call call;", "call.device = CURRENT_DEVICE, call.takes_stream_from_ffi = false;"]
        lines.append(f"call.stream = {'stream' if self._interface.on_gpu else 'NULL'};")
        for at, each in enumerate(self._interface.inputs):
            lines += _packing(at, each)
        if self._fields:
            lines.append('if (!result) return fail("ValueError", "the place for the result of %s is null", NAME);')
            lines.append(f"{self._name}_result made = {{0}};")
            lines.append("if (run(&call)) return *result = made, STATUS_FAILED;")
            lines += [line for at in self._fields for line in self._unpacking(at)]
            lines += [f"list_blocks(&call, made.{self._blocks});"] * bool(self.array_count)
        lines.append("return *result = made, STATUS_OK;" if self._fields else "return run(&call);")
        functions = [(self._prototype(public=False), "\n    ".join(lines)), *(each[1:] for each in self._helpers())]
        undone = [f"#undef {field}" for field in self._fields.values() if field != "defined"]
        return "\n".join([*undone, *(f"PUBLIC {prototype} {{\n    {body}\n}}" for prototype, body in functions)])

    def _prototype(self, *, public: bool) -> str:
        groups = []
        for at, each in enumerate(self._interface.inputs):
            name, shape, strides = (self._inputs[at], *self._axes[at]) if public else _private_names(at)
            if isinstance(each.spec, ScalarSpec):
                groups.append(f"{scalar_type(each.spec.dtype)} {name}")
            else:
                axes = f", const int64_t {shape}[{each.spec.ndim}], const int64_t *{strides}" * bool(each.spec.ndim)
                groups.append(f"{'const ' * (not each.is_written)}{element_type(each.spec.dtype)} *{name}{axes}")
        groups += [f"{self._name}_result *{self._result if public else 'result'}"] * bool(self._fields)
        groups += [f"void *{self._stream if public else 'stream'}"] * self._interface.on_gpu
        return f"int {self._name}(" + (",".join(f"\n    {group}" for group in groups) or "void") + ")"

    def _description(self) -> str:
        interface, width = self._interface, max(map(len, self._inputs), default=0)
        inputs = [
            comment(f"  {name:{width}}  {_described(each.spec)}{', written' * each.is_written}")
            for name, each in zip(self._inputs, interface.inputs, strict=True)
        ]
        constants = ", ".join(f"{name} = {_shown(value)}" for name, value in interface.constants.items())
        notes = [
            *[f"Compiled in: {constants}."] * bool(constants),
            *[_ARRAYS] * any(isinstance(each.spec, ArraySpec) for each in interface.inputs),
            *[_GPU.format(stream=self._stream)] * interface.on_gpu,
            _STATUS.format(name=self._name),
        ]
        return "\n".join([*inputs, *["//"] * bool(inputs), _paragraphs(*notes)])

    def _result_type(self) -> str:
        lines = []
        for at, name in self._fields.items():
            output = self._interface.outputs[at]
            if array := self._interface.array_of(output):
                axes = f" int64_t shape[{array.ndim}], strides[{array.ndim}];" * bool(array.ndim)
                lines.append(f"struct {{ {element_type(array.dtype)} *data;{axes} }} {name};  // {_described(array)}")
            elif (dtype := _dtype_of(output)) is not None:
                lines.append(f"{scalar_type(dtype)} {name};  // {dtype.name}")
            else:
                lines.append(f"const char *{name};")
        if self.array_count:
            lines.append(f"void *{self._blocks}[{self.array_count}];  // for {self._name}_free")
        body = "".join(f"    {line}\n" for line in lines)
        return body and f"typedef struct {self._name}_result {{\n{body}}} {self._name}_result;"

    def _unpacking(self, at: int) -> Iterator[str]:
        output, field = self._interface.outputs[at], f"made.{self._fields[at]}"
        if array := self._interface.array_of(output):
            axes = f"{field}.shape, {field}.strides" if array.ndim else "NULL, NULL"
            yield f"{field}.data = read_array(&parts[{at}], &call, {axes});"
        elif (dtype := _dtype_of(output)) is not None:
            value = f"parts[{at}].constant" if isinstance(output.spec, Constant) else f"call.slots[{output.slot}]"
            yield f"{field} = {'double_of' * (kind_of(dtype) == 'f')}({value}.payload);"
        else:
            yield f"{field} = parts[{at}].text;"

    def _helpers(self) -> Iterator[tuple[str, str, str]]:
        """What each does, its prototype and its body."""
        name, on_gpu = self._name, self._interface.on_gpu
        if self.array_count:
            yield (
                f"Frees the result's new arrays{', in the order of the stream,' * on_gpu} and clears it. An array that "
                "lies in an argument is not affected. Harmless after a failed call, or a second time. Returns 0 or -1.",
                f"int {name}_free({name}_result *result{', void *stream' * on_gpu})",
                f"int status = result ? free_blocks(result->{self._blocks}, {'stream' if on_gpu else 'NULL'}) : 0;\n"
                "    if (result) memset(result, 0, sizeof *result);\n    return status;",
            )
        yield (
            "This thread's last error, as Python names and words it, with the kernel's file and line. It is in UTF-8, "
            "and valid until the thread's next error in any exported kernel.",
            f"const char *{name}_error(void)",
            "return SHARED(error)()->text;",
        )
        if not on_gpu:
            yield (
                f"Lets calls use from 1 to {MAX_THREADS} threads, the calling one included, instead of "
                "KDSL_NUM_THREADS, or else one for each CPU up to OMP_NUM_THREADS. Exports that are linked into one "
                "program share them. Returns 0 or -1.",
                f"int {name}_set_num_threads(int count)",
                "return set_num_threads(count);",
            )


def _private_names(at: int) -> tuple[str, str, str]:
    return f"value{at}", f"shape{at}", f"strides{at}"


def _packing(at: int, each: Input) -> list[str]:
    (value, shape, strides), spec = _private_names(at), each.spec
    if isinstance(spec, ScalarSpec):
        payload = f"bits_of({value})" if kind_of(spec.dtype) == "f" else f"(int64_t){value}"
        return [f"call.arguments[{at}] = (PackedValue){{TAG_{tag_of(spec.dtype).name}, 0, {payload}}};"]
    axes = (shape, strides) if spec.ndim else ("NULL", "NULL")
    return [
        f"DLTensor tensor{at} = {tensor(value, spec.dtype, spec.ndim, *axes)};",
        f"call.arguments[{at}] = (PackedValue){{TAG_DLTENSOR_POINTER, 0, (int64_t)&tensor{at}}};",
    ]


def tensor(data: str, dtype: np.dtype[Any], ndim: int, shape: str, strides: str) -> str:
    """The initialiser of a DLTensor."""
    element = f"{type_code(dtype)}, {8 * dtype.itemsize}, 1"
    return f"{{(void *){data}, DEVICE_TYPE, 0, {ndim}, {element}, (void *){shape}, (void *){strides}, 0}}"


def _is_field(output: Output) -> bool:
    return not (output.is_key or isinstance(output.spec, Record) or output.spec == Constant(None))


def _field_name(output: Output) -> str:
    name = "_".join(output.path) or "value"
    return f"item{name}" if name[0].isdigit() else name


def _dtype_of(output: Output) -> np.dtype[Any] | None:
    return getattr(output.spec.value if isinstance(output.spec, Constant) else output.spec, "dtype", None)


def _described(spec: ArraySpec | ScalarSpec) -> str:
    dtype = spec.dtype
    if isinstance(spec, ScalarSpec):
        return dtype.name
    form = f" (pairs of {scalar_type(part_of(dtype))})" if dtype.kind == "c" else " (its bits)" * is_half(dtype)
    return f"{dtype.name}{form}, {spec.ndim} {'axis' if spec.ndim == 1 else 'axes'}"


def _shown(value: object) -> str:
    return getattr(value, "__qualname__", None) or repr(value)


def _paragraphs(*texts: str) -> str:
    return "\n//\n".join("\n".join(map(comment, textwrap.wrap(text, _WIDTH))) for text in texts)
