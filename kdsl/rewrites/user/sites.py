"""Traces Python on values that are already in the IR."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import DenseArrayBase, LocationAttr, i1
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.locations import positions_of
from kdsl.dialects.opcodes import constant_of
from kdsl.dialects.regions import ORIGINS, PrimitiveOp
from kdsl.dialects.types import ArrayType, element_of, lanes_of, text_of
from kdsl.frontend import calls
from kdsl.frontend.computing import new_array
from kdsl.frontend.context import Trace
from kdsl.frontend.values import Scalar, Value, part_count, python_class, type_named
from kdsl.interface.signature import NEW_ARRAY, ScalarSpec
from kdsl.language.errors import CompileError
from kdsl.rewrites.cpu.lanewise import in_lanes
from kdsl.rewrites.user.lifting import is_number, type_of
from kdsl.rewrites.user.results import bases_in, conformed, is_passed_through
from kdsl.rewrites.user.values import TracedValue, in_one_value, unwrapped


class Site:
    """What is traced waits in a block of its own, until `place` builds it somewhere or `discard` drops it.

    A vector is traced as one of its lanes, so the same Python serves scalars and vectors, branches included.
    """

    def __init__(self, location: LocationAttr) -> None:
        self.t = t = Trace(calls.call, _refuse_capture)
        t.keeps_integers, t.b.location = True, location
        t.positions = t.located_at = positions_of(location)
        self._vectors: dict[SSAValue, SSAValue] = {}  # by the lane that stands for each

    def lifted(self, value: SSAValue, user: Operation | None = None, type: ScalarSpec | None = None) -> Value:
        """As the frontend holds it. A value of a type that kernels do not have stays as it is."""
        if isinstance(value.type, ArrayType):
            return new_array(self.t, value)
        if not is_number(value.type):
            return value
        type = type or type_of(value, user)
        if (number := constant_of(value)) is not None:
            known = np.array(number).astype(type.dtype)[()]
            return python_class(type)(known) if type.python else known
        if lanes_of(value.type) and value not in self._vectors.values():
            self._vectors[self.t.parameter(element_of(value.type), "")] = value
        return Scalar(next((lane for lane, vector in self._vectors.items() if vector is value), value), type)

    def origin(self, scalar: Scalar) -> SSAValue:
        return self._vectors.get(scalar.value, scalar.value)

    def stand_in(self, result: SSAValue) -> Value:
        """A value of the result's type, for a replacement to conform to."""
        return new_array(self.t, result) if isinstance(result.type, ArrayType) else Scalar(result, type_of(result))

    def operands_of(self, op: Operation) -> list[Any]:
        """As traced values. Those of a primitive are its arguments, so a complex number is one."""

        def traced(parts: Sequence[SSAValue], type: ScalarSpec | None = None) -> Any:
            held = Scalar.of(parts, type) if type and parts[1:] else self.lifted(parts[0], op, type)
            return held if held is parts[0] else TracedValue(self.t, held, parts[0])

        if not isinstance(op, PrimitiveOp):
            return [traced([operand]) for operand in op.operands]
        values = iter(op.operands)
        types = (None if name == "array" else type_named(name) for name in text_of(op.dtypes).split())
        return [traced([next(values) for _ in range(part_count(type.dtype) if type else 1)], type) for type in types]

    def results_of(self, op: Operation, returned: Sequence[Any]) -> list[SSAValue]:
        """Traced values and numbers, in the types of the op's results. A complex number fills two."""
        t, parts, marked = self.t, list[Value](), op.attributes.get(ORIGINS)
        origins = marked.get_values() if isinstance(marked, DenseArrayBase) else ()
        for value in unwrapped(list(returned)):
            is_pair = (
                isinstance(value, Scalar) and value.imag is not None and len(returned) + len(origins) < len(op.results)
            )
            parts += [t.call(getattr, value, name) for name in ("real", "imag")] if is_pair else [value]
            parts += [2 * NEW_ARRAY] * (len(parts) in origins)  # an array that a rewrite gives is its own
        if len(parts) != len(op.results):
            raise CompileError(f"it gives {len(parts)} value(s) in place of {len(op.results)}.")
        inputs = [self.lifted(operand) for operand in op.operands if isinstance(operand.type, ArrayType)]

        def fitted(value: Value, result: SSAValue) -> SSAValue:
            if isinstance(value, SSAValue):
                return value
            if is_passed_through(result) and not set(bases_in([value])).isdisjoint(op.operands):
                raise CompileError(
                    "it gives an operand or a view of one, as the primitive may. That takes a `kdsl.rule`."
                )
            is_bool = isinstance(value, bool) or (isinstance(value, Scalar) and value.value.type == i1)
            if is_bool and is_number(result.type) and element_of(result.type) != i1:
                raise CompileError(f"it gives bool in place of {type_of(result).dtype}. Cast it, if that is meant.")
            return in_one_value(t, conformed(t, value, self.stand_in(result), inputs))

        return list(map(fitted, parts, op.results))

    def place(self, b: Builder, values: Sequence[SSAValue] = (), lanes: int | None = None) -> list[SSAValue]:
        """Returns what `values` have become: with `lanes`, vectors."""
        block, placed = self.t.body, list(values)
        if lanes and not all(lanes_of(value.type) for value in values):
            self.t.b.create(kd.YieldOp, values)
            placed = list(in_lanes(b, block, list(self._vectors.values()), lanes))
        elif any(lane.first_use or lane in values for lane in self._vectors):
            raise CompileError("it computes with traced vectors, so it must return a traced value for a vector.")
        else:
            for op in list(block.ops):
                b.insert(op)
        self.discard()
        return placed

    def discard(self) -> None:
        self.t.body.drop_all_references()


def _refuse_capture(array: object, name: str) -> NoReturn:
    raise CompileError(f"it reads the array `{name}`, which only a rule at `traced` can add to a kernel. Use a tuple.")
