"""Copies IR through a builder. Passes that rebuild a region subclass it, or seed its `values`."""

from collections.abc import Callable, Iterable, Mapping

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue

from kdsl.dialects import array, kd
from kdsl.dialects.builder import Builder, Nesting, Values
from kdsl.dialects.opcodes import CASTS, constant_of, integer_of, is_arithmetic, opcode_of
from kdsl.dialects.structure import AnyLoop, Loop, body_ops, captured_by, yielded


class Copier:
    def __init__(self, builder: Builder, values: Mapping[SSAValue, SSAValue] = {}) -> None:
        self.b = builder
        self.values = dict(values)
        """The copy of each value. One that is absent stands for itself."""

    def get(self, value: SSAValue) -> SSAValue:
        return self.values.get(value, value)

    def get_all(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        return [self.values.get(value, value) for value in values]

    def bind(self, originals: Iterable[SSAValue], copies: Iterable[SSAValue]) -> None:
        for original, copy in zip(originals, copies, strict=True):
            self.values[original] = copy
            if original.name_hint and not copy.name_hint:
                copy.name_hint = original.name_hint

    def inline(self, block: Block, arguments: Values = ()) -> Values:
        """Copy the ops of `block`, and return what it yields."""
        self.bind(block.args, arguments)
        for op in body_ops(block):
            self.visit(op)
        return self.get_all(yielded(block))

    def recompute(self, value: SSAValue, is_missing: Callable[[SSAValue], bool]) -> SSAValue:
        """Copy the ops that lead to `value`, as far back as their results are missing here."""
        if value not in self.values and is_missing(value):
            assert isinstance(value, OpResult)
            for needed in (*value.op.operands, *(captured_by(value.op) if value.op.regions else ())):
                self.recompute(needed, is_missing)
            self.visit(value.op)
        return self.get(value)

    def copy_loop(
        self, loop: Loop, lower: SSAValue, upper: SSAValue, initial: Values, *, parallel: bool = False
    ) -> Loop:
        """The body of `loop`, over other bounds."""
        self.b.location = loop.location
        self.b.loop(
            lower,
            upper,
            initial,
            lambda index, values: self.inline(loop.body.block, [index, *values]),
            parallel=parallel,
            like=loop,
        )
        copy = self.b.last
        assert isinstance(copy, Loop)
        return copy

    def visit(self, op: Operation) -> None:
        self.b.location = op.location
        self.bind(op.results, self.copy(op))

    def copy(self, op: Operation) -> Values:
        operands = self.get_all(op.operands)
        if opcode := opcode_of(op):
            converts = opcode in CASTS or opcode == "index_cast"
            return [self.b.op(opcode, *operands, to=op.results[0].type if converts else None)]
        if isinstance(op, arith.ConstantOp) and (number := constant_of(op.result)) is not None:
            return [self.b.constant(number, op.result.type)]
        if isinstance(op, kd.AxisQuery):
            query = self.b.dim if isinstance(op, kd.DimOp) else self.b.stride
            return [query(operands[0], op.axis.value.data)]
        if is_arithmetic(op):
            return [self.b.arithmetic(type(op), operands, op.results[0].type, op.properties)]
        if isinstance(op, scf.IfOp) and (known := integer_of(operands[0])) is not None:
            taken = op.true_region if known else op.false_region
            return self.inline(taken.block) if taken.blocks else ()
        regions = [Region([self._copy_block(op, block) for block in region.blocks]) for region in op.regions]
        copy = self.b.create(type(op), operands, op.result_types, (), **op.properties)
        copy.attributes.update(op.attributes)
        for region in regions:
            copy.add_region(region)
        return copy.results

    def _copy_block(self, op: Operation, block: Block) -> Block:
        assert block.last_op is not None
        nesting = Nesting.LOOP if isinstance(op, AnyLoop | array.Iterating | array.ViewOp) else Nesting.APART
        nesting = Nesting.BRANCH if isinstance(op, scf.IfOp) else nesting
        return self.b.block(block.arg_types, nesting, type(block.last_op), lambda values: self.inline(block, values))
