"""What a module that came from text says about its kernel, checked: anybody may have edited it."""

import inspect
import keyword
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType, IntegerType, ModuleOp, VectorType, bf16, f16, f32, f64
from xdsl.ir import Attribute

from kdsl.dialects import packed
from kdsl.dialects.functions import (
    PYTHON,
    Parameter,
    declare,
    functions_of,
    is_kernel,
    parameters_of,
    result_dtypes_of,
)
from kdsl.dialects.structure import blocks_of
from kdsl.dialects.types import ArrayType, dtype_of, scalar_type, text_of
from kdsl.dialects.verifier import InvalidIR
from kdsl.interface import spelling
from kdsl.interface.dtypes import is_supported
from kdsl.interface.names import NameSupply
from kdsl.interface.signature import Argument, ArrayResult, ArraySpec, Constant, Record, ScalarSpec, Shell, Spec
from kdsl.language.errors import CompileError

_SCALARS = {f16, bf16, f32, f64, *(IntegerType(bits) for bits in (1, 8, 16, 32, 64, 128))}
_MOST_LANES = 1024


def require_known_types(module: ModuleOp) -> None:
    for op in module.walk():
        for type in (*op.result_types, *(type for block in blocks_of(op) for type in block.arg_types)):
            if not _is_known(type):
                raise InvalidIR(op, f"kdsl has no code for the type {type}")


def _is_known(type: Attribute) -> bool:
    if isinstance(type, VectorType):
        shape = type.get_shape()
        is_plain = len(shape) == 1 and 0 < shape[0] <= _MOST_LANES and not type.get_num_scalable_dims()
        return is_plain and type.element_type in _SCALARS
    if not isinstance(type, ArrayType):
        return type in _SCALARS or type in (IndexType(), packed.pointer)
    try:
        has_axis = type.rank >= 0 and type.unit_axis in (None, *range(type.rank))
        return has_axis and is_supported(type.dtype) and type == ArrayType.of(type.dtype, type.rank, type.unit_axis)
    except (KeyError, TypeError):
        return False


class Declaration:
    def __init__(self, module: ModuleOp) -> None:
        """A lone function that declares nothing is the kernel, with the names and types that it shows."""
        functions = functions_of(module)
        declared = [each for each in functions if is_kernel(each)] or functions
        if len(declared) != 1 or not declared[0].body.blocks:
            raise CompileError("The IR needs one kernel: a lone `func.func`, or the one that has `kd.names`.")
        self.kernel = kernel = declared[0]
        try:
            if not is_kernel(kernel):
                _declare(kernel)
            parameters, types = parameters_of(kernel), kernel.function_type
            self.names = [parameter.name for parameter in parameters]
            self.leaves = list(_specs("kd.dtypes", types.inputs.data, [each.dtype for each in parameters]))
            results = list(_without_origins(_specs("kd.result_dtypes", types.outputs.data, result_dtypes_of(kernel))))
        except (ValueError, TypeError, KeyError, AssertionError) as error:
            raise InvalidIR(kernel, f"`kd.names`, `kd.dtypes` or `kd.result_dtypes` is wrong: {error}") from None
        try:
            self.declared, self.result = self._spelt(results)
        except (ValueError, TypeError, AssertionError) as error:
            raise InvalidIR(kernel, f"`{PYTHON}` is wrong: {error}. Correct it, or leave it out") from None

    def _spelt(self, results: list[ArraySpec | ScalarSpec]) -> spelling.Spelt:
        if (text := self.kernel.attributes.get(PYTHON)) is None:
            specs = [ArrayResult(each.dtype, each.ndim) if isinstance(each, ArraySpec) else each for each in results]
            several = Record(Shell(tuple, ()), tuple(specs)) if specs else Constant(None)
            return spelling.Spelt(self._completed([]), specs[0] if len(specs) == 1 else several)
        declared, result = spelling.read(text_of(text), iter(results))
        for position in _arguments_in(result):
            if not any(at == position and isinstance(leaf, ArraySpec) for at, leaf in enumerate(self.leaves)):
                raise ValueError(f"argument {position} is no array")
        return spelling.Spelt(self._completed(list(declared.parameters.values())), result)

    def _completed(self, declared: list[inspect.Parameter]) -> inspect.Signature:
        """The function's other parameters, such as the arrays that the kernel captured, come last."""
        kinds, known = inspect.Parameter, {parameter.name for parameter in declared}
        is_plain = all(each.kind <= kinds.POSITIONAL_OR_KEYWORD and each.default is kinds.empty for each in declared)
        kind, supply = kinds.POSITIONAL_OR_KEYWORD if is_plain else kinds.KEYWORD_ONLY, NameSupply(known)
        names = [name for name in self.names if name.partition(".")[0] not in known]
        more = [kinds(name if _is_python_name(name) else supply.name(name), kind) for name in names]
        return inspect.Signature(sorted([*declared, *more], key=lambda parameter: parameter.kind))


def _is_python_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _declare(kernel: func.FuncOp) -> None:
    def dtype(type: Attribute) -> np.dtype[Any]:
        return type.dtype if isinstance(type, ArrayType) else dtype_of(type)

    supply = NameSupply()
    parameters = [Parameter(supply.name(each.name_hint or "argument"), dtype(each.type)) for each in kernel.args]
    declare(kernel, parameters, list(map(dtype, kernel.function_type.outputs)))


def _specs(
    attribute: str, types: Sequence[Attribute], dtypes: Sequence[np.dtype[Any]]
) -> Iterator[ArraySpec | ScalarSpec]:
    if len(types) != len(dtypes):
        raise ValueError(f"{attribute} has {len(dtypes)} entries for {len(types)} values")
    for type, dtype in zip(types, dtypes, strict=True):
        if isinstance(type, ArrayType) and type == ArrayType.of(dtype, type.rank):
            yield ArraySpec(dtype, type.rank)
        elif is_supported(dtype) and dtype.kind != "c" and type == scalar_type(dtype):
            yield ScalarSpec(dtype, python=False)
        else:
            raise ValueError(f"{attribute} has {dtype}, which does not stand for {type}")


def _without_origins(specs: Iterator[ArraySpec | ScalarSpec]) -> Iterator[ArraySpec | ScalarSpec]:
    for spec in specs:
        if isinstance(spec, ArraySpec) and next(specs, None) != ScalarSpec(np.dtype(np.int64), python=False):
            raise ValueError("an array among the results must be followed by its origin, an i64: -2 for a new array")
        yield spec


def _arguments_in(result: Spec) -> Iterator[int]:
    if isinstance(result, Argument):
        yield result.position
    for field in result.fields if isinstance(result, Record) else ():
        yield from _arguments_in(field)
