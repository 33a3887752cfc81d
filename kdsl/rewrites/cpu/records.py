"""Speeds up a serial search for a record, such as the place of a maximum, which few iterations break."""

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.costs import LIBRARY_OPCODES, inner_loops, is_contiguous
from kdsl.analysis.lanes import Lanes
from kdsl.analysis.nests import Sources
from kdsl.analysis.slices import Slices, is_pure
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import definition, is_arithmetic, opcode_of
from kdsl.dialects.structure import blocks_of, body_ops, carried, counter, replace, yielded
from kdsl.dialects.types import bit_width
from kdsl.native.processor import Processor
from kdsl.rewrites.cpu.widen import Widener
from kdsl.rewrites.watching import Topic, remark

_BEATS = {"max": "f.ogt", "min": "f.olt", "maxsi": "sgt", "minsi": "slt", "maxui": "ugt", "minui": "ult"}
_REGISTERS = 2

type Test = tuple[str | None, Values]
"""A condition, or a comparison and its operands."""


def skip_idle_iterations(loop: scf.ForOp, processor: Processor) -> None:
    """for i: if x[i] > best: ...  ->  for each vector: if any(x[lanes] > best): for i in lanes: if x[i] > best: ...

    Iterations that would all change nothing, given what the loop carries before them, change nothing one after another.
    """
    if not (tests := _tests(loop)):
        return
    ops = Slices([loop]).needed_for(value for _, values in tests for value in values)
    lanes, loads = Lanes(loop, holds_carried=True), [op for op in ops if isinstance(op, kd.LoadOp)]
    varying = [op for op in loads if not lanes.is_uniform(*op.operands)]
    if not varying or not all(is_contiguous(op, lanes) for op in varying) or not lanes.possible:
        return
    if not all(op in loads or (is_arithmetic(op) and opcode_of(op) not in LIBRARY_OPCODES) for op in ops):
        return
    if any(Sources()(*op.operands) & set(carried(loop)) for op in varying):
        return  # after a change, the loop would have read other elements, and these need not exist
    width = _REGISTERS * processor.vector_bits // max(16, *(bit_width(op.result.type) for op in varying))
    remark(loop, "vectorised: {} iterations at a time are skipped if none changes anything", width, topic=Topic.LANES)
    b = Builder.before(loop)

    def find(start: SSAValue, values: Values) -> SSAValue:
        """The first vector from `start` on that changes something, or that is not whole."""

        def is_idle(at: SSAValue) -> Values:
            widener = Widener(b, lanes, width, processor=processor)
            widener.bind(loop.body.block.args, [at, *values])
            for op in ops:
                widener.visit(op)
            vectors = ((opcode, list(map(widener.vector, operands))) for opcode, operands in tests)
            changes = b.any([b.op(opcode, *operands) if opcode else operands[0] for opcode, operands in vectors])
            return [b.not_(b.arithmetic(simd.AnyOp, [changes], i1))]

        def test(at: Values) -> Values:
            is_whole = b.op("uge", b.sub(loop.ub, at[0]), width)
            return [*b.if_(is_whole, lambda: is_idle(at[0]), lambda: [is_whole]), *at]

        return b.while_([start], test, lambda at: [b.add(at[0], width)])[0]

    def advance(state: Values) -> Values:
        start = find(state[0], state[1:])
        stop = b.add(start, b.op("minui", b.sub(loop.ub, start), width))
        return [stop, *Copier(b).copy_loop(loop, start, stop, state[1:]).results]

    state = b.while_([loop.lb, *loop.iter_args], lambda state: [b.op("slt", state[0], loop.ub), *state], advance)
    replace(loop, state[1:])


def is_search(loop: scf.ForOp) -> bool:
    return bool(_tests(loop))


def _tests(loop: scf.ForOp) -> list[Test] | None:
    """One of them holds in each iteration that changes anything. They must depend on what the loop carries."""
    if not loop.iter_args or inner_loops(loop) or kd.SCHEDULED in loop.attributes:
        return None
    tests: list[Test] = []
    for op in body_ops(loop.body.block):
        if not is_pure(op):
            if not isinstance(op, scf.IfOp) or any(map(body_ops, blocks_of(op)[1:])):
                return None
            tests.append((None, [op.cond]))
    for old, new in zip(carried(loop), yielded(loop.body.block), strict=True):
        if (test := _test_for(old, new)) is None:
            return None
        tests += [test] * (test not in tests)
    sources, state = Sources(), set(carried(loop))
    return tests if all(sources(*values) & state and counter(loop) in sources(*values) for _, values in tests) else None


def _test_for(old: SSAValue, new: SSAValue) -> Test | None:
    op: Operation | object = new.owner
    if isinstance(op, scf.IfOp) and yielded(blocks_of(op)[1])[op.results.index(new)] is old:
        return None, [op.cond]
    match definition(new):
        case "select", (condition, _, kept) if kept is old:
            return None, [condition]
        case str(opcode), (kept, rival) if opcode in _BEATS and kept is old:
            return _BEATS[opcode], [rival, old]
    return None
