"""What an exported kernel takes and gives, in terms that C and tvm-ffi share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from kdsl.dialects.functions import kernel_of, parameters_of
from kdsl.interface.abi import packed_array_length
from kdsl.interface.dtypes import is_supported
from kdsl.interface.names import identifier
from kdsl.interface.signature import (
    COMPLEX_PARTS,
    Argument,
    ArrayResult,
    ArraySpec,
    Constant,
    Record,
    ScalarSpec,
    Shell,
    Signature,
    Spec,
    leaves,
)
from kdsl.language.errors import CompileError
from kdsl.language.sources import signature_of
from kdsl.lowering.versions import written_positions
from kdsl.runtime.arguments import accept_captured
from kdsl.runtime.arrays import Array
from kdsl.runtime.dispatch import Specialisation


class Input(NamedTuple):
    name: str  # with dots for the fields of records
    spec: ArraySpec | ScalarSpec
    is_written: bool


class Output(NamedTuple):
    """One node of the result."""

    path: tuple[str, ...]
    spec: Spec  # a Constant is None, a string or a real NumPy number
    slot: int  # its first among the packed results
    is_key: bool = False


@dataclass(frozen=True)
class Interface:
    name: str  # for tvm-ffi and in messages
    inputs: Sequence[Input]
    captured: Sequence[np.ndarray[Any, Any]]  # in C order
    outputs: Sequence[Output]  # in preorder, with a key before each field of a dict or dataclass
    constants: Mapping[str, object]  # the compile-time arguments
    on_gpu: bool

    @property
    def c_name(self) -> str:
        """The prefix keeps a kernel called `exp` or `select` from replacing the C library's function."""
        return f"kdsl_{identifier(self.name).rstrip('_')}"

    @property
    def slot_count(self) -> int:
        return sum(_slots_of(output.spec) for output in self.outputs)

    def array_of(self, output: Output) -> ArraySpec | None:
        spec = output.spec
        if isinstance(spec, Argument):
            specs = [*(each.spec for each in self.inputs), *(ArraySpec(a.dtype, a.ndim) for a in self.captured)]
            found = specs[spec.position]
            assert isinstance(found, ArraySpec)
            return found
        return ArraySpec(spec.dtype, spec.ndim) if isinstance(spec, ArrayResult) else None


def is_map(record: Record) -> bool:
    return not issubclass(record.shell.kind, tuple | complex | np.complexfloating)


def interface_of(
    function: FunctionType, name: str | None, signature: Signature, loops: ModuleOp, call: Specialisation
) -> Interface:
    if name is None:
        name = function.__name__ if function.__name__.isidentifier() else identifier(function.__name__.strip("<>"))
    elif not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"the name of an export must be an identifier, not {name!r}")
    kernel = kernel_of(loops)
    names, written = [parameter.name for parameter in parameters_of(kernel)], written_positions(kernel)
    inputs = [Input(names[at], spec, at in call.program.written) for at, spec in enumerate(leaves(signature))]
    arrays = enumerate(accept_captured(call.program.captured), len(inputs))
    captured = [_snapshot(names[at], array, at in written) for at, array in arrays]
    named = zip(signature_of(function).parameters, signature, strict=True)
    constants = dict(constant for pair in named for constant in _constants_of(*pair))
    return Interface(name, inputs, captured, _outputs_of(call.program.result), constants, call.target != "cpu")


def _snapshot(name: str, array: Array, is_written: bool) -> np.ndarray[Any, Any]:
    """The present values of a captured array, which become part of the library."""
    if is_written:
        raise CompileError(
            f"The kernel writes to the captured array `{name}`, of which an export could only have a copy. "
            "Pass it as an argument."
        )
    return np.array(np.from_dlpack(array.given, device="cpu") if array.host is None else array.host, order="C")


def _constants_of(name: str, spec: Spec) -> Iterator[tuple[str, object]]:
    if isinstance(spec, Constant):
        yield name, spec.value
    elif isinstance(spec, Record):
        for key, field in _fields_of(spec):
            yield from _constants_of(f"{name}.{key}", field)


def _outputs_of(result: Spec) -> list[Output]:
    outputs: list[Output] = []

    def visit(path: tuple[str, ...], spec: Spec) -> None:
        spec = _plain(spec.value) if isinstance(spec, Constant) else spec
        outputs.append(Output(path, spec, sum(_slots_of(each.spec) for each in outputs)))
        if isinstance(spec, Record):
            for key, field in _fields_of(spec):
                if is_map(spec):
                    outputs.append(Output(path, Constant(key), 0, is_key=True))
                visit((*path, key), field)

    visit((), result)
    return outputs


def _fields_of(record: Record) -> Iterator[tuple[str, Spec]]:
    keys = record.shell.keys or getattr(record.shell.kind, "_fields", None) or range(len(record.fields))
    return zip(map(str, keys), record.fields, strict=True)


def _slots_of(spec: Spec) -> int:
    return packed_array_length(spec.ndim) if isinstance(spec, ArrayResult) else isinstance(spec, ScalarSpec)


def _plain(value: Any) -> Constant | Record:
    if value is None or type(value) is str:
        return Constant(value)
    if isinstance(value, int | float | complex | np.generic) and is_supported((number := np.asarray(value)).dtype):
        if number.dtype.kind == "c":
            return Record(Shell(complex, COMPLEX_PARTS), (_plain(number.real[()]), _plain(number.imag[()])))
        return Constant(number[()])
    raise CompileError(
        f"An exported kernel cannot return {value!r}. Return arrays, numbers, strings, None, or records of those."
    )
