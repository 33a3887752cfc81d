"""Rebuilds a loop's body so that one run of it does several iterations, as lanes.

A uniform value stays a scalar, and so does a strided one, as its first lane. Branches and loops on which lanes may
disagree run under a mask. Code that touches memory for all lanes at once runs only if some lane is active.
"""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, UnitAttr, i1, i64
from xdsl.ir import Block, Operation, SSAValue

from kdsl.analysis.costs import goes_through_floats, op_cost
from kdsl.analysis.lanes import Lanes, element_step, inner_axis
from kdsl.analysis.memory import Allocation
from kdsl.analysis.reductions import Reduction
from kdsl.dialects import foreign, kd, simd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import CASTS, definition, integer_of, is_arithmetic, opcode_of
from kdsl.dialects.structure import Access, Failing, Loop, blocks_of, body_ops, captured_by, carried, counter, yielded
from kdsl.dialects.types import ArrayType, array_type, bit_width, element_of, lanes_of, with_lanes
from kdsl.native.processor import Processor
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.cpu.integers import from_counter, through_floats
from kdsl.rewrites.cpu.streaming import NOT_STREAMED

_WORTH_SKIPPING = 8.0  # cycles in a branch that pay for testing whether any lane takes it


class Widener(Copier):
    def __init__(
        self,
        builder: Builder,
        lanes: Lanes,
        width: int,
        mask: SSAValue | None = None,
        processor: Processor | None = None,
    ) -> None:
        super().__init__(builder)
        self._lanes, self._width, self._processor = lanes, width, processor
        self.streamed = NOT_STREAMED
        self.mask = mask or builder.constant(True, with_lanes(i1, width))

    def run(self, block: Block, arguments: Values, like: Sequence[SSAValue]) -> Values:
        """Widen `block`. Each value that it yields is a vector if its counterpart in `like` varies."""
        self.inline(block, arguments)
        return self._shaped(yielded(block), like)

    def ramp(self, first: SSAValue, stride: int = 1) -> SSAValue:
        b = self.b
        steps = b.mul(b.arithmetic(simd.RampOp, (), with_lanes(first.type, self._width)), stride)
        return b.add(b.broadcast(first, self._width), steps)

    def vector(self, value: SSAValue) -> SSAValue:
        copy, stride = self.get(value), self._lanes.stride(value)
        if lanes_of(copy.type):
            return copy
        return self.ramp(copy, stride) if stride else self.b.broadcast(copy, self._width)

    def _shaped(self, values: Sequence[SSAValue], like: Sequence[SSAValue]) -> list[SSAValue]:
        varies = (self._lanes.stride(other) is None for other in like)
        return [self.vector(value) if wide else self.get(value) for value, wide in zip(values, varies, strict=True)]

    def _any(self, mask: SSAValue) -> SSAValue:
        return self.b.arithmetic(simd.AnyOp, [mask], i1)

    def _under(self, mask: SSAValue, block: Block, arguments: Values, like: Sequence[SSAValue]) -> Values:
        outer, self.mask = self.mask, mask
        values = self.run(block, arguments, like)
        self.mask = outer
        return values

    def copy(self, op: Operation) -> Values:
        lanes = self._lanes
        if isinstance(op, scf.IfOp):
            return self._divergent_if(op) if lanes.diverges(op) else self._uniform_if(op)
        if isinstance(op, Loop):
            return self._divergent_loop(op) if lanes.diverges(op) else self._uniform_loop(op)
        if isinstance(op, scf.WhileOp):
            return self._divergent_while(op) if lanes.diverges(op) else self._uniform_while(op)
        if isinstance(op, kd.UpdateOp):
            return self._update(op)
        if isinstance(op, kd.PrefetchOp) and all(lanes.stride(index) in (-1, 0, 1) for index in op.indices):
            return super().copy(op)  # the first lane stands for its neighbours
        if isinstance(op, kd.Atomic | foreign.CallOp):
            return self._by_lane(op, self.mask)
        if isinstance(op, Allocation):
            shape, dtype = [*self.get_all(op.shape), self.b.constant(self._width)], array_type(op.result).dtype
            return self.b.create(type(op), shape, [ArrayType.of(dtype, len(shape), len(shape) - 1)]).results
        if lanes.is_uniform(*op.operands) or (op.results and lanes.stride(op.results[0]) is not None):
            return super().copy(op)
        if opcode := opcode_of(op):
            return [self._arithmetic(op, opcode)]
        if isinstance(op, kd.LoadOp):
            return [self._load(op)]
        if isinstance(op, kd.StoreOp):
            return self._store(op, self.vector(op.value))
        return self._check(op) if isinstance(op, Failing) else self._by_lane(op, self.mask)

    def _arithmetic(self, op: Operation, opcode: str) -> SSAValue:
        x, type = op.operands[0], op.results[0].type
        to = type if opcode in CASTS else None
        if not (self._processor and goes_through_floats(op, self._processor)):
            return self.b.op(opcode, *map(self.vector, op.operands), to=to)
        if opcode == "sitofp" and (stride := self._lanes.stride(x)):
            return from_counter(self.b, self.get(x), stride, with_lanes(type, self._width))
        return through_floats(self.b, opcode, list(map(self.vector, op.operands)), to, self.mask)

    def _addressing(self, op: Access) -> tuple[list[SSAValue], DenseArrayBase]:
        indices, steps = self.get_all(op.indices), [self._lanes.stride(index) or 0 for index in op.indices]
        if not self._lanes.is_uniform(op.array):
            indices, steps = [*indices, self.b.constant(0)], [*steps, 1]
        elif step := element_step(op, self._lanes):  # the code generator does not know how long rows are
            steps = [step * (axis == inner_axis(op.array)) for axis in range(len(steps))]
        return [self.get(op.array), self.mask, *indices], DenseArrayBase.from_list(i64, steps)

    def _load(self, op: Access) -> SSAValue:
        operands, steps = self._addressing(op)
        return self.b.create(
            simd.LoadOp, operands, [with_lanes(array_type(op.array).scalar, self._width)], steps=steps
        ).result

    def _store(self, op: kd.Write, value: SSAValue) -> Values:
        operands, steps = self._addressing(op)
        b = self.b

        def store(*marks: str) -> Values:
            b.create(simd.StoreOp, [value, *operands], steps=steps).attributes.update(dict.fromkeys(marks, UnitAttr()))
            return ()

        return b.if_(self.streamed[op], lambda: store(simd.STREAMING), store) if op in self.streamed else store()

    def _update(self, op: kd.UpdateOp) -> Values:
        if not any(self._lanes.stride(index) for index in op.indices):  # lanes may share an element
            return self._by_lane(op, self.mask)
        b, old, value = self.b, self._load(op), self.vector(op.value)
        return self._store(
            op, b.op("truncf", b.op(op.combiner.data, b.op("extf", old, to=value.type), value), to=old.type)
        )

    def _check(self, op: Failing) -> Values:
        """Only where some lane fails the quick test do the lanes go one by one."""
        b, first = self.b, self.vector(op.operands[0])
        suspect = b.op("uge", first, self.vector(op.extent)) if isinstance(op, kd.IndexOp) else b.not_(first)
        return self._seldom(op, b.op("andi", self.mask, suspect), [first] * len(op.results))

    def _seldom(self, op: Operation, mask: SSAValue, otherwise: Values) -> Values:
        results = self.b.if_(self._any(mask), lambda: self._by_lane(op, mask, otherwise), lambda: otherwise)
        self.b.last.attributes[kd.RARELY] = UnitAttr()
        return results

    def _by_lane(self, op: Operation, mask: SSAValue, otherwise: Values | None = None) -> Values:
        """Run the scalar `op` for each lane of `mask`. The other lanes of its results come from `otherwise`."""
        b, inputs = self.b, list(dict.fromkeys([*op.operands, *captured_by(op)]))

        def pick(vector: SSAValue, lane: SSAValue) -> SSAValue:
            return b.arithmetic(simd.ExtractOp, [vector, lane], element_of(vector.type))

        def one(lane: SSAValue, vectors: Values) -> Values:
            def run() -> Values:
                scalar = Copier(b)
                for value in inputs:
                    copy, stride = self.get(value), self._lanes.stride(value)
                    offset = b.add(copy, b.mul(lane, stride)) if stride else copy
                    scalar.values[value] = pick(copy, lane) if stride is None else offset
                scalar.visit(op)
                pairs = zip(scalar.get_all(op.results), vectors, strict=True)
                return [b.arithmetic(simd.InsertOp, [value, vector, lane], vector.type) for value, vector in pairs]

            return run() if integer_of(mask) else b.if_(pick(mask, lane), run, lambda: vectors)

        results = otherwise or [b.constant(0, with_lanes(result.type, self._width)) for result in op.results]
        if not integer_of(mask):
            return b.loop(0, self._width, results, one, name="lane")
        for lane in range(self._width):
            results = one(b.constant(lane), results)
        return results

    def _uniform_if(self, op: scf.IfOp) -> Values:
        arms = [lambda block=block: self.run(block, (), op.results) for block in blocks_of(op)]
        return self.b.if_(self.get(op.cond), *arms)

    def _divergent_if(self, op: scf.IfOp) -> Values:
        b, condition, blocks = self.b, self.vector(op.cond), blocks_of(op)
        taken = b.op("andi", self.mask, condition)
        is_rare = kd.RARELY in op.attributes
        first = () if is_rare else self._arm(op, blocks[0], taken)  # in order, as a serial loop's dependences need
        otherwise = self._arm(op, blocks[1], b.op("andi", self.mask, b.not_(condition))) if blocks[1:] else ()
        if is_rare:
            return self._seldom(op, taken, otherwise)
        return [b.select(condition, *pair) for pair in zip(first, otherwise, strict=True)]

    def _arm(self, op: scf.IfOp, block: Block, mask: SSAValue) -> Values:
        ops = body_ops(block)
        masked = all(
            is_arithmetic(inner) or (isinstance(inner, Access | Failing) and self._varies(inner)) for inner in ops
        )
        if masked and sum(map(op_cost, ops)) < _WORTH_SKIPPING:
            return self._under(mask, block, (), op.results)
        unread = [self.b.constant(0, with_lanes(result.type, self._width)) for result in op.results]
        return self.b.if_(self._any(mask), lambda: self._under(mask, block, (), op.results), lambda: unread)

    def _varies(self, op: Operation) -> bool:
        return not self._lanes.is_uniform(*op.operands)

    def _uniform_loop(self, op: Loop) -> Values:
        def body(index: SSAValue, values: Values) -> Values:
            return self.run(op.body.block, [index, *values], carried(op))

        return self.b.loop(self.get(op.lb), self.get(op.ub), self._shaped(op.iter_args, carried(op)), body, like=op)

    def _divergent_loop(self, op: Loop) -> Values:
        """All lanes step together from their own lower bounds, until the longest is done."""
        b, lower = self.b, self.vector(op.lb)
        trips = b.select(self.mask, b.trip_count(lower, self.vector(op.ub)), 0)
        longest = Combiner(Reduction("maxsi"), b.constant(0)).finish(b, trips)

        def body(step: SSAValue, values: Values) -> Values:
            steps = b.broadcast(step, self._width)
            index = b.add(lower, steps) if self._lanes.stride(counter(op)) is None else b.add(self.get(op.lb), step)
            active = b.op("slt", steps, trips)
            following = self._under(active, op.body.block, [index, *values], carried(op))
            return [b.select(active, *pair) for pair in zip(following, values, strict=True)]

        return b.loop(0, longest, self._shaped(op.iter_args, carried(op)), body, name="step")

    def _uniform_while(self, op: scf.WhileOp) -> Values:
        before, after = blocks_of(op)
        return self.b.while_(
            self._shaped(op.operands, before.args),
            lambda values: self.run(before, values, [yielded(before)[0], *after.args]),
            lambda values: self.run(after, values, before.args),
        )

    def _divergent_while(self, op: scf.WhileOp) -> Values:
        """A lane's results are those of the last test that it took part in. What it computes after that is ignored."""
        b, (before, after) = self.b, blocks_of(op)
        used = [position for position, result in enumerate(op.results) if result.first_use is not None]
        unread = [b.constant(0, with_lanes(result.type, self._width)) for result in op.results]
        own = 1 + len(used)  # the active lanes and the results come before the loop's values
        # Active lanes are carried as integers of the data's width. LLVM would pack and unpack a mask at every step.
        data = [value.type for value in before.args if self._lanes.stride(value) is None]
        flags = IntegerType(max([32, *map(bit_width, data)]))

        def test(values: Values) -> Values:
            mask, condition = b.op("slt", values[0], 0), yielded(before)[0]
            _, *forwarded = self._under(mask, before, values[own:], [condition, *after.args])
            latest = (self.vector(yielded(before)[1 + position]) for position in used)
            results = [b.select(mask, *pair) for pair in zip(latest, values[1:own], strict=True)]
            parts = _conjuncts(condition)
            varying = b.all([self.vector(part) for part in parts if not self._lanes.is_uniform(part)])
            active = b.op("andi", values[0], b.op("extsi", varying, to=flags))
            some = self._any(b.op("slt", Combiner(Reduction("ori"), active).narrow(b, active, 4), 0))
            return [b.all([some, *self.get_all(filter(self._lanes.is_uniform, parts))]), active, *results, *forwarded]

        def body(values: Values) -> Values:
            return [*values[:own], *self._under(b.op("slt", values[0], 0), after, values[own:], before.args)]

        initial = [b.op("extsi", self.mask, to=flags), *(unread[position] for position in used)]
        finals = b.while_([*initial, *self._shaped(op.operands, before.args)], test, body)
        results = dict(zip(used, finals[1:own], strict=True))
        return [results.get(position, zero) for position, zero in enumerate(unread)]


def _conjuncts(condition: SSAValue) -> list[SSAValue]:
    opcode, operands = definition(condition)
    return [part for operand in operands for part in _conjuncts(operand)] if opcode == "andi" else [condition]
