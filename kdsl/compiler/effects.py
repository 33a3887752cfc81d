"""What a call of a kernel does, as other frameworks need to know it without running the kernel."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdsl.analysis.extents import Decide, Extents, Known, Unknown, unknown_like
from kdsl.compiler.depth import deep_recursion
from kdsl.compiler.program import TracedProgram
from kdsl.dialects.functions import kernel_of, parameters_of
from kdsl.dialects.structure import terminator
from kdsl.dialects.types import ArrayType
from kdsl.interface.signature import COMPLEX_PARTS, Argument, ArrayResult, Constant, Record, Spec


@dataclass(frozen=True)
class Result:
    """Stands for an array that a kernel returns, or for a number, whose shape is `()`."""

    dtype: np.dtype[Any]
    shape: tuple[Any, ...]


class Effects:
    """Arrays and numbers go by their names in the IR: "x" for an argument, "pair.0" or "point.y" for a field of one."""

    def __init__(self, program: TracedProgram) -> None:
        self._kernel, self._result = kernel_of(program.loops), program.result
        self._parameters = parameters_of(self._kernel)
        names = [parameter.name for parameter in self._parameters]
        passed = len(names) - len(program.captured)
        self.arguments = tuple(names[:passed])
        """The arrays and numbers that are not fixed at compile time."""
        self.captured = dict(zip(names[passed:], program.captured, strict=True))
        """The arrays from globals and closures."""
        self.written = frozenset(names[position] for position in program.written)
        """The arrays that the kernel may write."""

    def result(
        self, sizes: Mapping[str, Any], *, decide: Decide = bool, unknown: Callable[[], Any] = lambda: None
    ) -> Any:
        """What the kernel returns if it does not raise, with a `Result` for each array and each run-time number.

        `sizes` has the shapes of arrays and the values of numbers. They may be symbolic: then `decide` says whether a
        comparison of them holds, or gives None. `unknown` gives each extent that depends on anything else.
        """
        sizes = {**{name: tuple(array.shape) for name, array in self.captured.items()}, **sizes}
        arguments = self._kernel.args
        given: dict[Any, Known] = {}
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            size = sizes.get(parameter.name)
            is_array = isinstance(argument.type, ArrayType)
            if size is None or not (is_array or parameter.dtype.name in ("bool", "int64", "float64")):
                given[argument] = unknown_like(argument)
            else:
                given[argument] = tuple(size) if is_array else size
        extents = Extents(given, decide)
        values: Iterator[Any] = iter(terminator(self._kernel.body.block).operands)
        stand_in = functools.cache(lambda _: unknown())

        def array(dtype: np.dtype[Any], value: Any) -> Result:
            shape = known if (known := extents.of(value)) is not None else unknown_like(value)
            return Result(dtype, tuple(stand_in(each) if isinstance(each, Unknown) else each for each in shape))

        def made(spec: Spec) -> Any:
            if isinstance(spec, Constant):
                return spec.value
            if isinstance(spec, Argument):
                return array(self._parameters[spec.position].dtype, arguments[spec.position])
            if isinstance(spec, Record):
                fields = list(map(made, spec.fields))
                is_complex = spec.shell.keys == COMPLEX_PARTS and np.dtype(spec.shell.kind).kind == "c"
                return Result(np.dtype(spec.shell.kind), ()) if is_complex else spec.shell.fill(fields)
            value = next(values)
            if isinstance(spec, ArrayResult):
                next(values)  # its origin
                return array(spec.dtype, value)
            return Result(spec.dtype, ())

        with deep_recursion():
            return made(self._result)
