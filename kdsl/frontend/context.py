"""The state of one trace, which every part of the frontend shares."""

import builtins
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.ir import Block, OpResult, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.locations import location_of, suggest_name
from kdsl.dialects.opcodes import COMPARISONS, integer_of, opcode_of, spelling
from kdsl.dialects.types import ArrayType, is_float
from kdsl.frontend.outside import Outside
from kdsl.frontend.values import Array, Value, describe, name_of
from kdsl.frontend.wrapping import Wrapping
from kdsl.interface.signature import ArraySpec, ScalarSpec
from kdsl.language.errors import CompileError, SourcePosition

MAX_NESTING = 200
type Observer = Callable[[Trace, Callable[..., Value], Sequence[Value], Mapping[str, Value]], Value]


class PathEnds(Exception):
    """The path that is being traced always raises, so nothing after this point on it runs."""


class NeedsConstant(CompileError):
    """A run-time value stands where only a compile-time one can. A loop around it may answer by unrolling."""


@dataclass
class Orders:
    """For `memory_order`. An array stands as its base."""

    models: dict[SSAValue, list[list[Array]]] = field(default_factory=dict)  # NumPy may lay it out like any group
    unknown: set[SSAValue] = field(default_factory=set)  # which NumPy may lay out in any way
    asked: set[SSAValue] = field(default_factory=set)  # whose strides the kernel has read
    numbers: dict[SSAValue, int] = field(default_factory=dict)  # by which another trace knows it
    counter: Iterator[int] = field(default_factory=itertools.count)
    to_check: frozenset[int] = frozenset()


class Trace:
    def __init__(
        self, call: Callable[..., Value], spec_of: Callable[[Any, str], ArraySpec] | None = None, *, checks: bool = True
    ) -> None:
        self._checks = checks
        self.body = Block()
        self.b = Builder(self.body, hoist=False)
        self.outside = Outside(self._capture)
        self.captured: dict[str, Any] = {}
        self.exceptions: dict[str, type[BaseException]] = {}
        self.positions: tuple[SourcePosition, ...] = ()
        self.path = object()
        """Stands for the run-time branch or loop body that is being traced."""
        self.rare: set[SSAValue] = set()
        """The conditions that `rarely` has marked."""
        self.placement: str | None = None
        """The mark of the nearest `blocks` or `threads` loop around."""
        self.wrapping = Wrapping()
        self.orders = Orders()
        self.in_library = False
        self.observer: Observer | None = None
        """Performs each operation that the user wrote, in the trace's stead. That is where rules apply."""
        self.keeps_integers = False
        """Whether integer arithmetic is left unfolded, for rewrites to see."""
        self.located_at: tuple[SourcePosition, ...] | None = None
        """The place of all new ops, while the code of a rewrite is traced."""
        self.strict = False
        self.depth = 0
        self.unrolled = 0
        self._call, self._spec_of = call, spec_of
        self._nesting = 0
        self._fresh: dict[int, tuple[Value, object]] = {}

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        return self._call(self, function, args, kwargs)

    def move_to(self, positions: tuple[SourcePosition, ...]) -> None:
        if positions != self.positions:
            self.positions, self.b.location = positions, location_of(self.located_at or positions)

    def written(self, perform: Callable[..., Value], /, *args: Value, **kwargs: Value) -> Value:
        """`perform(self, ...)`, for an operator, a call, an attribute or a subscript in the source."""
        if self.observer is None or self.in_library:
            return perform(self, *args, **kwargs)
        return self.observer(self, perform, args, kwargs)

    def op(self, opcode: str, type: ScalarSpec, *operands: SSAValue) -> SSAValue:
        """An operation on numbers of `type`. On integers it records that, except in the library's index arithmetic."""
        if is_float(operands[0].type) or (type.python and self.in_library):
            return self.b.op(opcode, *operands)
        if self.keeps_integers:
            kind, properties = spelling(opcode, False)
            result_type = i1 if opcode in COMPARISONS else operands[0].type
            result: SSAValue = self.b.create(kind, operands, [result_type], (), **properties).results[0]
        else:
            result = self.b.op(opcode, *operands)
        if isinstance(result, OpResult) and opcode_of(result.op) and result not in operands:
            result.op.attributes.setdefault(kd.DTYPE, StringAttr(name_of(type)))
        return result

    @contextmanager
    def on_new_path(self) -> Iterator[None]:
        if self._nesting >= MAX_NESTING:
            raise CompileError(
                f"Branches and loops nest more than {MAX_NESTING} deep here, counting each `elif`. "
                "Look the value up in a tuple or an array."
            )
        outer, self.path = self.path, object()
        self._nesting += 1
        try:
            yield
        finally:
            self.path = outer
            self._nesting -= 1

    def fresh(self, container: Value) -> Value:
        """Note that the kernel made `container` on this path, which may therefore change it."""
        self._fresh[id(container)] = container, self.path
        return container

    def freeze(self, container: Value) -> None:
        self._fresh.pop(id(container), None)

    def may_change(self, container: Value) -> bool:
        return id(container) in self._fresh and self._fresh[id(container)][1] is self.path

    def require_changeable(self, container: Value) -> None:
        if id(container) not in self._fresh:
            raise CompileError(f"A kernel cannot change {describe(container)} that it did not just make. Use an array.")
        if not self.may_change(container):
            raise NeedsConstant(f"Changing {describe(container)} under run-time control is not possible. Use an array.")

    def check(self, condition: SSAValue, kind: type[BaseException], message: str, *values: SSAValue) -> None:
        """Raise `kind` at run time unless `condition` holds. `message` has a `{}` for each value."""
        if not self._checks and integer_of(condition) is None:
            return
        name = kind.__name__
        if getattr(builtins, name, None) is not kind:
            name = f"{kind.__module__}.{kind.__qualname__}"
            while self.exceptions.setdefault(name, kind) is not kind:
                name += "'"
        self.b.check(condition, name, message, *values)
        if integer_of(condition) == 0:
            raise PathEnds

    def fail(self, kind: type[BaseException], message: str, *values: SSAValue) -> NoReturn:
        self.check(self.b.constant(False, i1), kind, message, *values)
        raise PathEnds

    def parameter(self, type: Any, name: str) -> SSAValue:
        argument = self.body.insert_arg(type, len(self.body.args))
        suggest_name(argument, name)
        return argument

    def array_parameter(self, spec: ArraySpec, name: str) -> Array:
        origin = self.b.constant(2 * len(self.body.args))
        return Array(self.parameter(ArrayType.of(spec.dtype, spec.ndim), name), origin)

    def _capture(self, array: Any, name: str) -> Array:
        assert self._spec_of is not None
        spec = self._spec_of(array, name)
        while name in self.captured:
            name += "'"
        self.captured[name] = array
        return self.array_parameter(spec, name)


def literal(text: str) -> str:
    """`text` as the message of a check that has no values."""
    return text.replace("{", "{{").replace("}", "}}")
