"""A place in the IR at which Python is traced."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.locations import positions_of
from kdsl.dialects.opcodes import constant_of
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.types import ArrayType, element_of, lanes_of, text_of
from kdsl.frontend import calls
from kdsl.frontend.computing import new_array
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_type
from kdsl.frontend.elements import in_ir
from kdsl.frontend.values import Array, Scalar, Value, part_count, python_class, required_type, type_named
from kdsl.interface.signature import ScalarSpec
from kdsl.language.errors import CompileError
from kdsl.rewrites.lanewise import in_lanes
from kdsl.rewrites.user.lifting import is_number, type_of
from kdsl.rewrites.user.results import conformed
from kdsl.rewrites.user.values import TracedValue, unwrapped


class Site:
    """What is traced waits in a block of its own, until `place` puts it before the op or `discard` drops it.

    A vector is traced as one of its lanes, so the same Python serves scalars and vectors, branches included.
    """

    def __init__(self, op: Operation) -> None:
        self._op = op
        self.t = t = Trace(calls.call, _refuse_capture, checks=True)
        t.keeps_integers, t.b.location = True, op.location
        t.positions = t.located_at = positions_of(op.location)
        self._lanes: dict[SSAValue, SSAValue] = {}
        self._origins: dict[SSAValue, SSAValue] = {}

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
        if lanes_of(value.type) and value not in self._lanes:
            self._lanes[value] = self.t.parameter(element_of(value.type), "")
            self._origins[self._lanes[value]] = value
        return Scalar(self._lanes.get(value, value), type)

    def origin(self, scalar: Scalar) -> SSAValue:
        return self._origins.get(scalar.value, scalar.value)

    def traced(self, value: SSAValue, user: Operation | None = None, type: ScalarSpec | None = None) -> Any:
        held = self.lifted(value, user, type)
        return value if held is value else TracedValue(self.t, held, value)

    def operands(self) -> list[Any]:
        op = self._op
        if not isinstance(op, PrimitiveOp):
            return [self.traced(operand, op) for operand in op.operands]
        values, found = iter(op.operands), []
        for type in (None if name == "array" else type_named(name) for name in text_of(op.dtypes).split()):
            parts = [next(values) for _ in range(part_count(type.dtype) if type else 1)]
            is_complex = type is not None and len(parts) == 2
            found.append(
                TracedValue(self.t, Scalar.of(parts, type)) if type and is_complex else self.traced(parts[0], op, type)
            )
        return found

    def stand_in(self, result: SSAValue) -> Value:
        """A value of the result's type, for a replacement to conform to."""
        if isinstance(result.type, ArrayType):
            return new_array(self.t, result)
        return Scalar(result, type_of(result))

    def results_from(self, returned: Sequence[Any]) -> list[SSAValue]:
        """Traced values and numbers, in the types of the op's results. A complex number fills two."""
        t, parts = self.t, list[Value]()
        for value in unwrapped(list(returned)):
            is_pair = isinstance(value, Scalar) and value.imag is not None and len(returned) < len(self._op.results)
            parts += [t.call(getattr, value, name) for name in ("real", "imag")] if is_pair else [value]
        if len(parts) != len(self._op.results):
            raise CompileError(f"it gives {len(parts)} value(s) in place of {len(self._op.results)}.")
        return [self._result(value, result) for value, result in zip(parts, self._op.results, strict=True)]

    def _result(self, value: Value, result: SSAValue) -> SSAValue:
        if isinstance(value, SSAValue):
            return value
        if isinstance(value, Scalar) and value.value.type == i1 and element_of(result.type) != i1:
            raise CompileError(f"it gives bool in place of {type_of(result).dtype}. Cast it, if that is meant.")
        inputs = [self.lifted(operand) for operand in self._op.operands if isinstance(operand.type, ArrayType)]
        fitted = conformed(self.t, value, self.stand_in(result), inputs)
        if isinstance(fitted, Array):
            return in_ir(self.t, fitted)
        return as_type(self.t, fitted, required_type(fitted)).value

    def place(self, values: Sequence[SSAValue], lanes: int | None = None) -> list[SSAValue]:
        """Returns `values` as they are before the op: with `lanes`, or if they depend on vectors, as vectors."""
        b, block = Builder.before(self._op), self.t.body
        lanes = lanes or next((lanes_of(vector.type) for vector in self._lanes), None)
        if lanes and any(not lanes_of(value.type) for value in values):
            self.t.b.create(kd.YieldOp, values)
            placed = list(in_lanes(b, block, list(self._lanes), lanes))
        else:
            placed = list(values)
            if not any(lane.first_use for lane in self._origins):
                for op in list(block.ops):
                    b.insert(op)
        self.discard()
        return placed

    def discard(self) -> None:
        self.t.body.drop_all_references()


def _refuse_capture(array: object, name: str) -> NoReturn:
    raise CompileError(f"it reads the array `{name}`, which only a rule at `traced` can add to a kernel. Use a tuple.")
