"""Recognises a contraction by the reuse in a nest, whatever its arithmetic.

for batch: for row: for column: {...; for depth: sums = step(sums, left(row, depth), right(depth, column)); ...}
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import scf
from xdsl.dialects.builtin import bf16, f16, f32, i8, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.analysis.costs import op_cost
from kdsl.analysis.memory import Aliasing, is_opaque, written_in
from kdsl.analysis.reductions import Reduction, reductions_of
from kdsl.analysis.slices import Slices, inputs_of, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.opcodes import definition, opcode_of
from kdsl.dialects.structure import Access, Loop, body_ops, carried, counter, inner_ops, yielded
from kdsl.dialects.types import ArrayType, array_type, is_float

_DEAREST_STEP = 8.0  # in cycles; past it, arithmetic hides the loads that tiles would save
_MOST_OPERANDS, _MOST_NESTED_OPERANDS = 6, 18  # the latter where inner loops of the depth may have been unrolled
_TENSOR_TYPES: dict[Attribute, dict[str, str]] = {f16: {"extf": "f16"}, bf16: {"extf": "bf16"}}
_TENSOR_TYPES[i8] = {"extsi": "s8", "extui": "u8"}


@dataclass(frozen=True)
class Side:
    """Values that all iterations of the other side's loop have in common."""

    loop: kd.ParallelOp
    values: Sequence[SSAValue]
    tensor_type: str = ""  # as PTX names it, if tensor cores multiply the one value


@dataclass(frozen=True)
class Contraction:
    slices: Slices
    loops: Sequence[kd.ParallelOp]  # those around `depth`, from the outside in
    depth: Loop
    left: Side  # its loop is over the rows
    right: Side  # its loop is over the columns, along which the results are written
    inner: Sequence[Loop] = ()  # further loops over the depth, each inside the one before

    @property
    def depths(self) -> list[Loop]:
        return [self.depth, *self.inner]

    @property
    def batch(self) -> list[kd.ParallelOp]:
        return [loop for loop in self.loops if loop not in (self.left.loop, self.right.loop)]

    @property
    def reductions(self) -> list[Reduction]:
        """One for each sum if parts of the depth can be summed apart, and otherwise none."""
        if self.left.tensor_type:
            return [Reduction("addf" if is_float(self.depth.result_types[0]) else "addi")]
        return list(filter(None, reductions_of(self.depth))) if isinstance(self.depth, kd.ParallelOp) else []

    @property
    def is_accurate(self) -> bool:
        """Whether its sums must be as accurate as `np.sum`."""
        return kd.ACCURATE in self.depth.attributes

    @property
    def step(self) -> list[Operation]:
        """What takes the sums, the sides' values and the counters to the next sums."""
        return self.slices.needed_for(yielded(self.depths[-1].body.block), {*self.left.values, *self.right.values})


def find_contraction(loops: Sequence[kd.ParallelOp], aliasing: Aliasing, *, nested: bool = False) -> Contraction | None:
    """`loops` is a perfect nest. The depth may be several loops only if `nested`."""
    if loops[0].iter_args or any(map(is_opaque, inner_ops(loops[0]))):
        return None
    for depth in body_ops(loops[-1].body.block):
        if not isinstance(depth, Loop) or not depth.iter_args or not is_pure(depth):
            continue
        depths = _depths_from(depth) if nested else [depth]
        slices = Slices([*loops, *depths])
        if not _can_run_first(slices, loops, depths, aliasing):
            continue
        for columns, rows in itertools.combinations(reversed(loops), 2):
            stores = [op for op in inner_ops(loops[-1]) if isinstance(op, kd.Write)]
            if votes_for(slices, stores, rows) > votes_for(slices, stores, columns):
                rows, columns = columns, rows
            if sides := _sides(slices, rows, columns, depths):
                if sum(len(side.values) for side in sides) > (_MOST_NESTED_OPERANDS if nested else _MOST_OPERANDS):
                    continue
                found = Contraction(slices, loops, depth, *sides, depths[1:])
                if sum(op_cost(inner) for op in found.step for inner in op.walk()) <= _DEAREST_STEP:
                    return found
    return None


def _depths_from(loop: Loop) -> list[Loop]:
    """The loop, and those inside it to which it only hands what it carries."""
    for inner in body_ops(loop.body.block):
        if isinstance(inner, Loop) and tuple(inner.results) == yielded(loop.body.block):
            if tuple(inner.iter_args) == tuple(carried(loop)) and all(each.has_one_use() for each in carried(loop)):
                return [loop, *_depths_from(inner)]
    return [loop]


def votes_for(slices: Slices, accesses: Sequence[Access], loop: Loop) -> int:
    """How many of the accesses `loop` moves along the axis on which their elements lie closest."""

    def is_along(access: Access) -> bool:
        type = array_type(access.array)
        closest = [access.indices[type.rank - 1 if type.unit_axis is None else type.unit_axis]] if type.rank else []
        return counter(loop) in slices.variables(*closest)

    return sum(map(is_along, accesses))


def _can_run_first(slices: Slices, loops: Sequence[Loop], depths: Sequence[Loop], aliasing: Aliasing) -> bool:
    """Whether the depth, with the same bounds everywhere, can run ahead of the rest of the body."""
    depth = depths[0]
    if any(slices.is_inside(bound) for loop in (*loops, *depths) for bound in (loop.lb, loop.ub)):
        return False
    if any(isinstance(value.type, ArrayType) for value in depth.iter_args):
        return False
    earlier = list(itertools.takewhile(lambda op: op is not depth, loops[-1].body.block.ops))
    if not all(is_pure(op) or isinstance(op, kd.Write) for op in earlier):
        return False  # a check there may be what keeps a load in range
    written = [array for op in earlier for array in written_in(op)]
    needed = slices.needed_for([*depth.iter_args, *yielded(depths[-1].body.block)])
    return not any(aliasing.overlaps_any(load.array, written) for load in loads_in(needed))


def _is_lane_wise(op: Operation) -> bool:
    return all(opcode_of(inner) or isinstance(inner, scf.IfOp | scf.YieldOp) for inner in op.walk())


def _sides(
    slices: Slices, rows: kd.ParallelOp, columns: kd.ParallelOp, depths: Sequence[Loop]
) -> tuple[Side, Side] | None:
    """Goes back from the next sums to the first values that do not vary with both loops."""
    own, depth = set(map(counter, (rows, columns, *depths))), depths[-1]
    left: list[SSAValue] = []
    right: list[SSAValue] = []
    pending, seen = list(yielded(depth.body.block)), set[SSAValue]()
    while pending:
        value = pending.pop()
        variables, op = slices.variables(value), value.owner
        if value in seen or not isinstance(op, Operation) or variables.isdisjoint({*own, *carried(depth)}):
            continue
        seen.add(value)
        is_shared = variables.isdisjoint(carried(depth)) and not variables >= {counter(rows), counter(columns)}
        needed = slices.needed_for([value])
        if is_shared and (loads_in(needed) or sum(map(op_cost, needed)) > _DEAREST_STEP):
            (right if counter(columns) in variables else left).append(value)
        elif _is_lane_wise(op):
            pending += inputs_of(op)
        else:
            return None
    if not left or not right:
        return None
    if any(isinstance(value.type, ArrayType) for value in (*left, *right)):
        return None
    return Side(rows, left), Side(columns, right)


def as_tensor_product(contraction: Contraction) -> Contraction | None:
    """The same with narrow sides, if it is a sum of products of halves or bytes. That changes how floats round."""
    depth, left, right = contraction.depth, contraction.left, contraction.right
    if contraction.is_accurate or len(depth.iter_args) != 1 or len(left.values) != 1 or len(right.values) != 1:
        return None
    first, second, total = _narrowed(left), _narrowed(right), carried(depth)[0]
    if not first or not second or (narrow := first.values[0].type) != second.values[0].type:
        return None
    if total.type not in ((i8, i16, i32) if narrow == i8 else (narrow, f32)):
        return None

    def unrounded(value: SSAValue) -> SSAValue:
        opcode, operands = definition(value)
        converts = opcode in ("extf", "truncf") and {value.type, operands[0].type} == {narrow, f32}
        return unrounded(operands[0]) if converts else value

    def is_product(values: Sequence[SSAValue]) -> bool:
        return set(values) == {*left.values, *right.values}

    opcode, operands = definition(unrounded(yielded(depth.body.block)[0]))
    matches = opcode == "fma" and is_product(operands[:2]) and unrounded(operands[2]) is total
    for term, other in itertools.permutations(operands if opcode in ("addf", "addi") else (), 2):
        product, factors = definition(unrounded(term))
        matches |= product in ("mulf", "muli") and is_product(factors) and unrounded(other) is total
    return replace(contraction, left=first, right=second) if matches else None


def _narrowed(side: Side) -> Side | None:
    (value,) = side.values
    if value.type == i8:  # the sum has 8 bits too, on which signs have no effect
        return Side(side.loop, [value], "s8")
    opcode, operands = definition(value)
    name = _TENSOR_TYPES.get(operands[0].type, {}).get(opcode or "") if operands else None
    return Side(side.loop, operands, name) if name else None
