"""Makes ops. It folds, shares and hoists arithmetic as it goes, which is far cheaper than a pass that does so later."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    UnitAttr,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue

from kdsl.dialects import kd, simd
from kdsl.dialects.array import ComputeOp, MatmulOp
from kdsl.dialects.folding import fold
from kdsl.dialects.locations import UNKNOWN, suggest_name
from kdsl.dialects.opcodes import COMPARISONS, integer_of, spelling
from kdsl.dialects.structure import Loop, counter
from kdsl.dialects.types import ArrayType, array_type, dtype_of, element_of, is_float, lanes_of, text_attr, with_lanes

type Operand = SSAValue | int | float
type Values = Sequence[SSAValue]
type Mark = tuple[Block, Operation | None]
_Op = TypeVar("_Op", bound=Operation)


class Nesting(Enum):
    """How a block runs, which decides what may be hoisted out of it."""

    BRANCH = auto()
    LOOP = auto()
    APART = auto()  # on another thread or device


@dataclass
class _Scope:
    block: Block
    nesting: Nesting
    before: Operation | None = None
    shared: list[Hashable] = field(default_factory=list)


class Builder:
    def __init__(self, block: Block, *, before: Operation | None = None, hoist: bool = True) -> None:
        self.location: LocationAttr = UNKNOWN if before is None else before.location
        self._hoist = hoist
        self._scopes = [_Scope(block, Nesting.APART, before)]
        self._depths = {block: 0}
        self._shared: dict[Hashable, SSAValue] = {}

    @staticmethod
    def before(op: Operation) -> "Builder":
        assert op.parent is not None
        return Builder(op.parent, before=op)

    @staticmethod
    def after(op: Operation) -> "Builder":
        assert op.next_op is not None
        builder = Builder.before(op.next_op)
        builder.location = op.location
        return builder

    @contextmanager
    def inside(self, block: Block, nesting: Nesting) -> Iterator[None]:
        """Append to `block`, whose op is to be created afterwards."""
        self._depths[block] = len(self._scopes)
        self._scopes.append(_Scope(block, nesting))
        try:
            yield
        finally:
            for key in self._scopes.pop().shared:
                del self._shared[key]

    @property
    def last(self) -> Operation:
        """The op that was appended last to the current block."""
        scope = self._scopes[-1]
        op = scope.block.last_op if scope.before is None else scope.before.prev_op
        assert op is not None
        return op

    def mark(self) -> Mark:
        block = self._scopes[-1].block
        return block, block.last_op

    def built_since(self, mark: Mark) -> list[Operation] | None:
        """The ops that run between the mark and here. None if that is not known, as in a loop that began after it."""
        block, last = mark
        depth = next((at for at, scope in enumerate(self._scopes) if scope.block is block), None)
        if depth is None or (last is not None and last.parent is not block):
            return None
        inner = self._scopes[depth + 1 :]
        if any(scope.nesting is not Nesting.BRANCH for scope in inner):
            return None
        later = itertools.takewhile(lambda op: op is not last, reversed(block.ops))
        return [*later, *(op for scope in inner for op in scope.block.ops)]

    def create(
        self,
        kind: type[_Op],
        operands: Values = (),
        types: Sequence[Attribute] = (),
        regions: Sequence[Block] = (),
        /,
        **properties: Attribute | int | str,
    ) -> _Op:
        """Append any op as it is. Properties that are plain numbers or text are made attributes."""
        op = kind.create(
            operands=operands,
            result_types=types,
            properties={name: _attribute(value) for name, value in properties.items()},
            regions=[Region(block) for block in regions],
            location=self.location,
        )
        self._append(op, self._scopes[-1])
        return op

    def insert(self, op: Operation) -> None:
        """Append an op that exists already, taking it from where it is."""
        if op.parent is not None:
            op.detach()
        self._append(op, self._scopes[-1])

    def arithmetic(
        self, kind: type[Operation], operands: Values, type: Attribute, properties: Mapping[str, Attribute] = {}
    ) -> SSAValue:
        """The result of an op for which `is_arithmetic` holds: an equal one that is in scope, or a new one."""
        key = (kind, *operands, type, *properties.values())
        if (known := self._shared.get(key)) is None:
            op = kind.create(operands=operands, result_types=[type], properties=properties, location=self.location)
            scope = self._scopes[self._depth_for(op)]
            self._append(op, scope)
            scope.shared.append(key)
            known = self._shared[key] = op.results[0]
        return known

    def _append(self, op: Operation, scope: _Scope) -> None:
        if scope.before is None:
            scope.block.add_op(op)
        else:
            scope.block.insert_op_before(op, scope.before)

    def _depth_for(self, op: Operation) -> int:
        if type(op) is arith.ConstantOp:
            return 0
        depth = len(self._scopes) - 1
        if not self._hoist:
            return depth
        blocks = (value.op.parent if isinstance(value, OpResult) else value.owner for value in op.operands)
        needed = max((self._depths.get(block, 0) for block in blocks), default=0)  # type: ignore[arg-type]
        # Integer arithmetic leaves branches too: it is cheap, and analyses look for invariants outside the loop.
        cheap = not is_float(op.results[0].type)
        for level in range(depth, needed, -1):
            nesting = self._scopes[level].nesting
            if nesting is Nesting.APART or (nesting is Nesting.BRANCH and not cheap):
                break
            if nesting is Nesting.LOOP or type(op) is kd.DimOp:
                depth = level - 1
        return depth

    def constant(self, number: int | float, type: Attribute = i64) -> SSAValue:
        """Integers wrap to `type`, floats round to it, and a vector type repeats the number."""
        if lanes := lanes_of(type):
            return self.broadcast(self.constant(number, element_of(type)), lanes)
        key = (repr(number), type)
        if (known := self._shared.get(key)) is None:
            value: Attribute
            if isinstance(type, IntegerType):
                half = 1 << (type.bitwidth - 1)
                value = IntegerAttr((int(number) + half) % (2 * half) - half, type)
            else:
                with np.errstate(over="ignore"):
                    value = FloatAttr(float(dtype_of(type).type(number)), type)  # type: ignore[call-overload]
            known = self._shared[key] = self.arithmetic(arith.ConstantOp, (), type, {"value": value})
        return known

    def nothing(self, type: Attribute) -> SSAValue:
        """A value for a place that is never read."""
        return self.arithmetic(kd.AbsentOp, (), type) if isinstance(type, ArrayType) else self.constant(0, type)

    def value(self, operand: Operand, type: Attribute = i64) -> SSAValue:
        return operand if isinstance(operand, SSAValue) else self.constant(operand, type)

    def op(self, opcode: str, *operands: Operand, to: Attribute | None = None) -> SSAValue:
        """A lane-wise operation. Numbers take the type of the last value; `to` is the element type of a cast."""
        type = next((operand.type for operand in reversed(operands) if isinstance(operand, SSAValue)), i64)
        values = [self.value(operand, type) for operand in operands]
        if opcode in COMPARISONS:
            to = i1
        if to is not None:
            type = with_lanes(element_of(to), lanes_of(type))
        if (simpler := fold(self, opcode, values, type)) is not None:
            return simpler
        kind, properties = spelling(opcode, lanes_of(type) is not None)
        return self.arithmetic(kind, values, type, properties)

    def add(self, x: Operand, y: Operand) -> SSAValue:
        return self.op("addi", x, y)

    def sub(self, x: Operand, y: Operand) -> SSAValue:
        return self.op("subi", x, y)

    def mul(self, x: Operand, y: Operand) -> SSAValue:
        return self.op("muli", x, y)

    def clamp(self, x: Operand, low: Operand, high: Operand) -> SSAValue:
        return self.op("minsi", self.op("maxsi", x, low), high)

    def ceil_div(self, count: Operand, size: Operand) -> SSAValue:
        """For a count that is not negative and a positive size."""
        return self.op("divui", self.add(count, self.sub(size, 1)), size)

    def trip_count(self, lower: Operand, upper: Operand) -> SSAValue:
        return self.sub(self.op("maxsi", upper, lower), lower)

    def not_(self, condition: SSAValue) -> SSAValue:
        return self.op("xori", condition, -1)

    def all(self, conditions: Values) -> SSAValue:
        result = conditions[0] if conditions else self.constant(True, i1)
        for condition in conditions[1:]:
            result = self.op("andi", result, condition)
        return result

    def any(self, conditions: Values) -> SSAValue:
        result = conditions[0]
        for condition in conditions[1:]:
            result = self.op("ori", result, condition)
        return result

    def select(self, condition: SSAValue, yes: Operand, no: Operand) -> SSAValue:
        type = next((arm.type for arm in (yes, no) if isinstance(arm, SSAValue)), i64)
        return self.op("select", condition, self.value(yes, type), self.value(no, type))

    def broadcast(self, scalar: SSAValue, lanes: int) -> SSAValue:
        return self.arithmetic(simd.BroadcastOp, [scalar], with_lanes(scalar.type, lanes))

    def dim(self, array: SSAValue, axis: int) -> SSAValue:
        if axis == array_type(array).rank:
            return self.constant(2)  # the parts of a complex number
        if (shape := getattr(array.owner, "shape", None)) is not None:  # of an op that makes an array or a view
            return self.value(shape[axis])
        return self.arithmetic(kd.DimOp, [array], i64, {"axis": _attribute(axis)})

    def shape(self, array: SSAValue) -> list[SSAValue]:
        return [self.dim(array, axis) for axis in range(array_type(array).rank)]

    def strides(self, array: SSAValue) -> list[SSAValue]:
        return [self.stride(array, axis) for axis in range(array_type(array).rank)]

    def stride(self, array: SSAValue, axis: int) -> SSAValue:
        if isinstance(op := array.owner, kd.StridedOp):
            return op.strides[axis]
        if isinstance(op, kd.AllocOp | kd.ScratchOp | ComputeOp | MatmulOp):
            return self.product(op.shape[axis + 1 :])
        return self.arithmetic(kd.StrideOp, [array], i64, {"axis": _attribute(axis)})

    def product(self, factors: Values) -> SSAValue:
        return functools.reduce(self.mul, factors, self.constant(1))

    def strided(self, array: SSAValue, indices: Values, shape: Values, strides: Values, type: Attribute) -> SSAValue:
        sizes = segments([array], indices, shape, strides)
        return self.arithmetic(kd.StridedOp, [array, *indices, *shape, *strides], type, sizes)

    def load(self, array: SSAValue, indices: Sequence[Operand]) -> SSAValue:
        return self.create(kd.LoadOp, [array, *map(self.value, indices)], [array_type(array).scalar]).result

    def store(self, value: SSAValue, array: SSAValue, indices: Sequence[Operand]) -> None:
        self.create(kd.StoreOp, [value, array, *map(self.value, indices)])

    def check(self, condition: SSAValue, kind: str, message: str, *values: SSAValue) -> None:
        if not integer_of(condition):
            self.create(kd.CheckOp, [condition, *values], kind=kind, message=message)

    def block(
        self, types: Sequence[Attribute], nesting: Nesting, end: type[Operation], fill: Callable[[Values], Values]
    ) -> Block:
        """A block whose ops `fill` builds from its arguments, and which hands what `fill` returns to an `end` op."""
        block, location = Block(arg_types=types), self.location
        with self.inside(block, nesting):
            self.create(end, fill(block.args))
        self.location = location
        return block

    def apart(self, names: Sequence[str], fill: Callable[..., object]) -> Block:
        """The body of a task or a grid. `fill` takes one integer for each name."""

        def build(arguments: Values) -> Values:
            for argument, name in zip(arguments, names, strict=True):
                argument.name_hint = name
            fill(*arguments)
            return ()

        return self.block([i64] * len(names), Nesting.APART, kd.YieldOp, build)

    def if_(self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values] = tuple) -> Values:
        if (known := integer_of(condition)) is not None:
            return then() if known else otherwise()
        first = self.block((), Nesting.BRANCH, scf.YieldOp, lambda _: then())
        second = self.block((), Nesting.BRANCH, scf.YieldOp, lambda _: otherwise())
        return self.branch(condition, first, second).results

    def branch(self, condition: SSAValue, first: Block, second: Block) -> scf.IfOp:
        assert first.last_op is not None
        types = first.last_op.operand_types
        if types or second.first_op is not second.last_op:
            return self.create(scf.IfOp, [condition], types, [first, second])
        op = self.create(scf.IfOp, [condition], types, [first])
        op.add_region(Region())
        return op

    def loop(
        self,
        lower: Operand,
        upper: Operand,
        initial: Values,
        body: Callable[[SSAValue, Values], Values],
        *,
        step: int = 1,
        parallel: bool = False,
        name: str | None = None,
        like: Loop | None = None,
    ) -> Values:
        """`body` takes the counter and the carried values, and returns their next values.

        The loop takes its names and attributes from `like`.
        """
        types = [value.type for value in initial]
        end = kd.YieldOp if parallel else scf.YieldOp
        block = self.block([i64, *types], Nesting.LOOP, end, lambda arguments: body(arguments[0], arguments[1:]))
        suggest_name(block.args[0], name if like is None else counter(like).name_hint)
        operands = [*map(self.value, (lower, upper, step)), *initial]
        kind: type[Operation] = kd.ParallelOp if parallel else scf.ForOp
        loop = self.create(kind, operands, types, [block])
        if like is not None:
            loop.attributes.update(like.attributes)
        return loop.results

    def each(self, lower: Operand, upper: Operand, body: Callable[[SSAValue], object]) -> None:
        """A serial loop that carries nothing."""

        def iteration(index: SSAValue, _: Values) -> Values:
            body(index)
            return ()

        self.loop(lower, upper, (), iteration)

    def independent(self, lower: Operand, upper: Operand, body: Callable[[SSAValue], object], name: str = "i") -> None:
        """A loop like those of array operations."""
        self.each(lower, upper, body)
        self.last.regions[0].block.args[0].name_hint = name
        self.last.attributes[kd.INDEPENDENT] = UnitAttr()

    def while_(self, initial: Values, test: Callable[[Values], Values], body: Callable[[Values], Values]) -> Values:
        """`test` returns the condition, then the values that go on to `body` or become the results."""
        before = self.block([value.type for value in initial], Nesting.LOOP, scf.ConditionOp, test)
        assert before.last_op is not None
        types = before.last_op.operand_types[1:]
        return self.create(
            scf.WhileOp, initial, types, [before, self.block(types, Nesting.LOOP, scf.YieldOp, body)]
        ).res


def segments(*groups: Values) -> dict[str, Attribute]:
    """The property that tells an op's groups of operands apart."""
    return {"operandSegmentSizes": DenseArrayBase.from_list(i32, list(map(len, groups)))}


_AXES = tuple(IntegerAttr(axis, i64) for axis in range(8))


def _attribute(value: Attribute | int | str) -> Attribute:
    if isinstance(value, int):
        return _AXES[value] if 0 <= value < len(_AXES) else IntegerAttr(value, i64)
    return text_attr(value) if isinstance(value, str) else value
