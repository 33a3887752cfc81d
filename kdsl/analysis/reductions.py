"""Recognises values that a loop only accumulates into, in a scalar or in an array's element."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, OpResult, SSAValue, Use

from kdsl.analysis.memory import written_in
from kdsl.dialects import kd
from kdsl.dialects.opcodes import CASTS, constant_of, definition, is_arithmetic, opcode_of
from kdsl.dialects.structure import Access, Loop, carried, enclosing, passed_on, sources, terminator, yielded
from kdsl.dialects.types import ArrayType, array_type, is_float, is_half

_SYMMETRIC = "addi addf muli mulf andi ori xori minsi maxsi minui maxui minimumf maximumf minnumf maxnumf"
_COMBINERS = {
    # For an opcode and the accumulator's place among its operands: how partial results are combined.
    **{(opcode, place): opcode for opcode in _SYMMETRIC.split() for place in (0, 1)},
    ("subi", 0): "addi",
    ("subf", 0): "addf",
    ("fma", 2): "addf",
    **{(opcode, place): opcode for opcode in ("min", "max") for place in (0, 1)},
}
_IDENTITIES = {"addi": 0, "xori": 0, "addf": -0.0, "muli": 1, "mulf": 1.0}
_PRODUCT_OPCODES = {"mulf", "addf", "subf"}
SET = "set"


@dataclass(frozen=True)
class Reduction:
    combiner: str  # an opcode, or SET
    flag: int | float | None = None  # what SET sets
    in_order: bool = False  # `max(v, s)` forgets all before a NaN, so no other order gives its result

    @property
    def identity(self) -> int | float | None:
        """None where combining a value twice does no harm, so that every part can start from the initial value."""
        return _IDENTITIES.get(self.combiner)

    @property
    def rounds(self) -> bool:
        return self.combiner in ("addf", "mulf")


def may_reorder(reduction: Reduction | None, *, strict: bool) -> bool:
    return reduction is not None and not reduction.in_order and not (strict and reduction.rounds)


def _step(opcode: str | None, place: int) -> Reduction | None:
    combiner = _COMBINERS.get((opcode or "", place))
    return Reduction(combiner, in_order=combiner in ("min", "max") and place == 1) if combiner else None


def running_reduction(loop: Loop) -> Reduction | None:
    """Of a loop that carries one value and combines it with one term. Anything may look at the new total."""
    if len(loop.iter_args) != 1 or (use := carried(loop)[0].get_unique_use()) is None:
        return None
    is_next = tuple(use.operation.results) == yielded(loop.body.block)
    return _step(opcode_of(use.operation), use.index) if is_next else None


def reductions_of(loop: Loop) -> list[Reduction | None]:
    return [_reduction(loop, position) for position in range(len(carried(loop)))]


def accumulating_values(loop: Loop, position: int) -> list[SSAValue]:
    """What a carried value flows into during an iteration, itself first. Empty if anything else looks at it."""
    start, end = carried(loop)[position], terminator(loop.body.block)
    chain: dict[SSAValue, None] = {start: None}
    pending: list[SSAValue] = [start]
    while pending:
        for use in pending.pop().uses:
            if use.operation is end:
                following: Sequence[SSAValue] | None = () if use.index == position else None
            else:
                following = use.operation.results if _step(opcode_of(use.operation), use.index) else _passed_on(use)
            if following is None:
                return []
            pending += [value for value in following if value not in chain]
            chain.update(dict.fromkeys(following))
    return list(chain)


def _reduction(loop: Loop, position: int) -> Reduction | None:
    """All that flows into the accumulator's next value must be the accumulator, combined in one way, or one flag."""
    values = accumulating_values(loop, position)
    chain, inputs = set(values), [yielded(loop.body.block)[position]]
    steps: set[Reduction | None] = set()
    for value in values[1:]:
        opcode, operands = definition(value)
        places = [place for place, operand in enumerate(operands) if operand in chain]
        if opcode in (None, "select"):
            inputs += operands[1:] or sources(value)
        else:
            steps.add(_step(opcode, places[0]) if len(places) == 1 else None)
    for value in inputs:
        if value not in chain:
            flag = constant_of(value)
            comparable = flag is not None and flag == flag and (isinstance(flag, int) or flag != 0)
            steps.add(Reduction(SET, flag) if comparable else None)
    if not values or None in steps or isinstance(values[0].type, ArrayType):
        return None
    return _common({step for step in steps if step}, values[0])


def _common(steps: set[Reduction], accumulator: SSAValue) -> Reduction | None:
    if accumulator.type == i1:  # setting a flag is `or`, and clearing it `and`
        steps = {Reduction("ori" if step.flag else "andi") if step.combiner == SET else step for step in steps}
    if len({(step.combiner, step.flag) for step in steps}) > 1:
        return None
    # A value that no iteration changes is the least of its copies.
    return max(
        steps, key=lambda step: step.in_order, default=Reduction("minsi" if not is_float(accumulator.type) else "min")
    )


def is_complex_product(loop: Loop, position: int) -> bool:
    """Whether this and its neighbour are the parts of one variable, which meet only as in `z *= w`."""
    parts = [value for value in carried(loop) if value.name_hint == carried(loop)[position].name_hint]
    end, opcodes = terminator(loop.body.block), set()
    pending: list[SSAValue] = list(parts)
    seen = set(pending)
    while pending:
        for use in pending.pop().uses:
            opcodes.add(opcode := opcode_of(use.operation))
            if opcode == "f.une" or any(kd.RARELY in op.attributes for op in enclosing(use.operation)):
                continue  # Python's own product looks for NaN, to recover an infinity
            following = use.operation.results if opcode in _PRODUCT_OPCODES else _passed_on(use)
            if following is None:
                return False
            pending += [value for value in following if value not in seen and use.operation is not end]
            seen.update(following)
    return len(parts) == 2 and opcodes >= _PRODUCT_OPCODES


def _passed_on(use: Use[SSAValue]) -> Sequence[SSAValue] | None:
    """Where control flow hands the used value; None if the use looks at it."""
    op, index = use.operation, use.index
    if opcode_of(op) == "select":
        return op.results if index else None
    return passed_on(op, index)


@dataclass(frozen=True)
class ElementUpdate:
    """`a[k] = a[k] op v`, where nothing else reads the old or the new element."""

    reduction: Reduction
    operand: SSAValue
    subtracts: bool
    ops: tuple[Operation, ...]  # from the stored value back to the load


def element_update(store: kd.StoreOp) -> ElementUpdate | None:
    if is_half(store.value.type):
        return None
    # A float32 element may take a float64 value.
    narrowing, result = _through("truncf", store.value)
    opcode, operands = definition(result)
    for place, old in enumerate(operands if len(operands) == 2 else ()):
        widening, element = _through("extf", old)
        load, step = element.owner, _step(opcode, place)
        chain = [*narrowing, result, *widening, element]
        if step and isinstance(load, kd.LoadOp) and all(value.has_one_use() for value in chain):
            if tuple(load.operands) == tuple(store.operands)[1:] and not _written_between(load, store):
                ops = tuple(value.op for value in chain if isinstance(value, OpResult))
                return ElementUpdate(step, operands[1 - place], opcode in ("subi", "subf"), ops)
    return None


def _through(cast: str, value: SSAValue) -> tuple[list[SSAValue], SSAValue]:
    opcode, operands = definition(value)
    return ([value], operands[0]) if opcode == cast else ([], value)


def _is_other_part(op: Operation, store: kd.StoreOp) -> bool:
    is_complex = isinstance(op, kd.StoreOp) and op.array is store.array and array_type(store.array).is_complex
    return is_complex and op.operands[-1] is not store.operands[-1]


def _written_between(load: kd.LoadOp, store: kd.StoreOp) -> bool:
    op = load.next_op
    while op is not None and op is not store and (load.array not in written_in(op) or _is_other_part(op, store)):
        op = op.next_op
    return op is not store


def only_accumulates(accesses: Sequence[Access]) -> bool:
    """Whether these accesses to one array are all `a[k] op= v`, with any conversions and checks that the types need."""
    loads = [access for access in accesses if isinstance(access, kd.LoadOp)]
    reached: set[Operation] = set()
    pending: list[SSAValue] = [load.result for load in loads]
    while pending:
        for op in {use.operation for use in pending.pop().uses} - reached:
            reached.add(op)
            parent = op.parent_op()
            pending += parent.results if isinstance(op, scf.YieldOp) and parent else op.results
    if not all(is_arithmetic(op) or op in accesses or _is_conversion_check(op) for op in reached):
        return False
    rank, is_complex = array_type(accesses[0].array).rank, array_type(accesses[0].array).is_complex

    def updates(store: kd.StoreOp) -> bool:
        own = {load.result for load in loads if load.indices[:rank] == store.indices[:rank]}
        if is_complex:  # a product mixes the parts
            return store in reached and len(loads) == len(accesses) - len(loads) and bool(own)
        opcode, operands = definition(result := _unconverted(store.value))
        return result in own or any(_step(opcode, at) and _unconverted(old) in own for at, old in enumerate(operands))

    return all(updates(access) for access in accesses if isinstance(access, kd.StoreOp))


def _is_conversion_check(op: Operation) -> bool:
    return isinstance(op, kd.CheckOp) or any(each and kd.RARELY in each.attributes for each in (op, op.parent_op()))


def _unconverted(value: SSAValue) -> SSAValue:
    if isinstance(value, OpResult) and kd.RARELY in value.op.attributes:
        return _unconverted(sources(value)[1])
    opcode, operands = definition(value)
    return _unconverted(operands[0]) if opcode in CASTS else value
