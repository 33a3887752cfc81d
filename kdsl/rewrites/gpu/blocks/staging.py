"""Takes each product in a block apart, so that its sums and operands are arrays of the block like any other.

for i: for j: out[i, j] = f(sum over k of a(i, k) * b(k, j))
  ->  sums = 0; left = a; right = b; sums += left @ right; out = f(sums), tile by tile where the extents need it
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.analysis.contractions import Contraction, Side, as_tensor_product, find_contraction, votes_for
from kdsl.analysis.memory import Aliasing, Allocation
from kdsl.analysis.prover import Prover
from kdsl.analysis.slices import is_pure, loads_in
from kdsl.dialects import kd, tile
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import constant_of, integer_of, opcode_of
from kdsl.dialects.structure import Loop, carried, counter, enclosing, is_cooperative, replace, yielded
from kdsl.dialects.types import ArrayType, bit_width, dtype_of, is_float
from kdsl.native.processor import Gpu
from kdsl.rewrites.cpu.collapse import sole_inner_loop
from kdsl.rewrites.dead_code import erase_unused
from kdsl.rewrites.gpu.blocks.groups import PRODUCT, TENSOR, greatest, is_only_accessed, is_shared_out, trips_of
from kdsl.rewrites.gpu.contraction.places import converted
from kdsl.rewrites.watching import step

_LONGEST_EDGE, _CUT_EDGE = 128, 64
_DEEPEST_BYTES, _CUT_BYTES, _MMA_BYTES = 256, 128, 32
_LEAST_AREA, _LEAST_EDGE = 256, 8
_WIDENING = {"f16": "extf", "bf16": "extf", "s8": "extsi", "u8": "extui"}


@step
def stage_products(function: func.FuncOp, prover: Prover, gpu: Gpu) -> None:
    aliasing, strict = Aliasing(function), STRICT in function.attributes
    nests = [op for op in function.walk() if isinstance(op, kd.ParallelOp) and _is_array_nest(op)]
    for nest in nests:
        loops = [nest]
        while inner := sole_inner_loop(loops[-1], aliasing):
            loops.append(inner)
        if (found := find_contraction(loops, aliasing)) is None or kd.ACCURATE in found.depth.attributes:
            continue
        may_round = not (strict and is_float(found.depth.result_types[0]))
        found = (may_round and gpu.capability >= tile.LEAST_CAPABILITY and as_tensor_product(found)) or found
        stager = _Stager(found, prover, may_round=may_round)
        if stager.pays and not loads_in(found.step):
            stager.build()
            replace(nest)
    if nests:
        erase_unused(function)


def _is_array_nest(loop: kd.ParallelOp) -> bool:
    around = list(enclosing(loop))
    in_block = any(isinstance(op, kd.ParallelOp) and kd.BLOCKS in op.attributes for op in around)
    if not in_block or not is_cooperative(loop) or kd.THREADS in loop.attributes:
        return False
    inner = itertools.takewhile(lambda op: kd.BLOCKS not in op.attributes, around)
    return is_shared_out(loop) and not any(map(is_shared_out, inner))


class _Range(NamedTuple):
    """Of a loop's counter, in one tile."""

    start: SSAValue
    length: SSAValue


type _Tile = Mapping[Loop, _Range]


class _Stager:
    def __init__(self, contraction: Contraction, prover: Prover, *, may_round: bool) -> None:
        self._contraction, self._prover, self._may_round = contraction, prover, may_round
        self._nest, self._slices, self._depth = contraction.loops[0], contraction.slices, contraction.depth
        self._edges: list[Loop] = [contraction.left.loop, contraction.right.loop]
        self._trips = {loop: trips_of(prover, loop) for loop in (*self._edges, self._depth)}
        self._bounds = {loop: greatest(prover, trips, self._nest) for loop, trips in self._trips.items()}
        types = contraction.left.tensor_type, contraction.right.tensor_type
        self._is_tensor = all(types)
        self._sum_types = [tile.SUM_TYPES[types]] if self._is_tensor else self._depth.result_types
        itemsize = max(dtype_of(value.type).itemsize for value in (*contraction.left.values, *contraction.right.values))
        self._stride = _MMA_BYTES // itemsize if self._is_tensor else 1
        limits = dict.fromkeys(self._edges, (_LONGEST_EDGE, _CUT_EDGE))
        limits[self._depth] = _DEEPEST_BYTES // itemsize, _CUT_BYTES // itemsize
        self._cuts = {loop: cut for loop, (most, cut) in limits.items() if (self._bounds[loop] or most + 1) > most}
        self._b = Builder.before(self._nest)
        self._known: dict[SSAValue, SSAValue] = {}

    @property
    def pays(self) -> bool:
        rows, columns = (self._cuts.get(loop) or self._bounds[loop] or 0 for loop in self._edges)
        return min(rows, columns) >= _LEAST_EDGE and rows * columns >= _LEAST_AREA

    def build(self, batch: Sequence[Loop] | None = None) -> None:
        b, batch = self._b, self._contraction.batch if batch is None else batch
        if not batch:
            return self._each_tile(self._edges, {}, self._product)

        def take(index: SSAValue) -> None:
            self._known[counter(batch[0])] = index
            self.build(batch[1:])

        b.each(batch[0].lb, batch[0].ub, take)

    def _each_tile(self, loops: Sequence[Loop], outer: _Tile, body: Callable[[_Tile], None]) -> None:
        if not loops:
            return body(outer)
        b, loop = self._b, loops[0]
        count = b.sub(loop.ub, loop.lb)
        if (size := self._cuts.get(loop)) is None:
            count = count if self._prover.proves([self._trips[loop]], self._nest) else b.op("maxsi", count, 0)
            return self._each_tile(loops[1:], {**outer, loop: _Range(loop.lb, count)}, body)

        def take(number: SSAValue) -> None:
            done = b.mul(number, size)
            is_whole = (integer_of(count) or 1) % size == 0
            length = b.constant(size) if is_whole else b.op("minsi", b.sub(count, done), size)
            self._each_tile(loops[1:], {**outer, loop: _Range(b.add(loop.lb, done), length)}, body)

        b.each(0, b.op("floordivsi", b.add(count, size - 1), size), take)

    def _product(self, tile: _Tile) -> None:
        b, depth, slices = self._b, self._depth, self._slices
        sums = [_allocate(b, type, [tile[loop].length for loop in self._edges], "sums") for type in self._sum_types]
        folded = self._foldable()

        def start(copier: Copier, at: Values) -> None:
            self._compute(copier, [*depth.iter_args, *(each for each in _operands(folded) if each.owner is not depth)])
            values = copier.get_all(depth.iter_args)
            if folded:
                copier.bind(depth.results, values)
                values = list(copier.copy(folded))
            for value, array, type in zip(values, sums, self._sum_types, strict=True):
                b.store(converted(b, value, type), array, at)

        def finish(copier: Copier, at: Values) -> None:
            pairs = zip(sums, depth.result_types, strict=True)
            copier.bind((folded or depth).results, [converted(b, b.load(array, at), type) for array, type in pairs])
            for op in slices.ops:
                if op.parent is not depth.body.block and op is not folded:
                    copier.visit(op)

        self._loops(self._edges, tile, start)
        self._each_tile([depth], tile, partial(self._accumulate, sums))
        self._loops(self._edges, tile, finish)

    def _foldable(self) -> Operation | None:
        """In `x + sum`, the sum can start from `x`, which then needs no registers of its own."""
        depth, slices = self._depth, self._slices
        reductions, uses = self._contraction.reductions, list(depth.results[0].uses)
        if not self._may_round or len(reductions) != 1 or len(uses) != 1 or constant_of(depth.iter_args[0]) != 0:
            return None
        op, kind = uses[0].operation, reductions[0].combiner
        adds = (opcode_of(op) == kind) or (kind, opcode_of(op), uses[0].index) == ("addf", "fma", 2)
        if kind not in ("addf", "addi") or not adds or op not in slices.ops or op.result_types[0] != self._sum_types[0]:
            return None
        return op if all(map(is_pure, slices.ops[: slices.ops.index(op)])) else None

    def _compute(self, copier: Copier, values: Values) -> None:
        for op in self._slices.needed_for(values, copier.values):
            copier.visit(op)

    def _loops(self, loops: Sequence[Loop], tile: _Tile, body: Callable[[Copier, Values], object]) -> None:
        b = self._b

        def fill(at: Values) -> None:
            copier = Copier(b, self._known)
            copier.bind(map(counter, loops), [b.add(tile[loop].start, k) for loop, k in zip(loops, at, strict=True)])
            body(copier, at)

        _nest(b, [tile[loop].length for loop in loops], fill, [counter(loop).name_hint for loop in loops])

    def _accumulate(self, sums: Values, tile: _Tile) -> None:
        b, contraction, depth = self._b, self._contraction, self._depth
        deepest = self._cuts.get(depth) or self._bounds[depth] or 0
        length = b.constant(-(-deepest // self._stride) * self._stride) if self._is_tensor else tile[depth].length
        sides = contraction.left, contraction.right
        operands = [self._direct(side, length) or self._staged(side, tile, length) for side in sides]

        def add(outer: Copier, at: Values, k: SSAValue, totals: Values) -> Values:
            copier = Copier(b, outer.values)
            copier.bind([counter(depth), *carried(depth)], [b.add(tile[depth].start, k), *totals])
            for side, place, arrays in zip(sides, at, operands, strict=True):
                copier.bind(side.values, [b.load(array, [place, k] if last else [k, place]) for array, last in arrays])
            if not self._is_tensor:
                self._compute(copier, yielded(depth.body.block))
                return copier.get_all(yielded(depth.body.block))
            x, y = (b.op(_WIDENING[side.tensor_type], copier.get(side.values[0]), to=totals[0].type) for side in sides)
            return [b.op("fma", x, y, totals[0]) if is_float(x.type) else b.add(totals[0], b.mul(x, y))]

        def multiply(copier: Copier, at: Values) -> None:
            totals = b.loop(0, length, [b.load(array, at) for array in sums], partial(add, copier, at), name="depth")
            for total, array in zip(totals, sums, strict=True):
                b.store(total, array, at)

        self._loops(self._edges, tile, multiply)
        b.last.attributes.update(dict.fromkeys([PRODUCT, *[TENSOR] * self._is_tensor], UnitAttr()))

    def _direct(self, side: Side, length: SSAValue) -> list[tuple[SSAValue, bool]] | None:
        """The side's arrays, each with whether its depth is last, if they are the block's own and fit as they are."""
        found, loops = [], (side.loop, self._depth)
        if any(loop in self._cuts or integer_of(loop.lb) != 0 for loop in loops):
            return None
        if self._is_tensor and integer_of(self._depth.ub) != integer_of(length):
            return None
        for load in (value.owner for value in side.values):
            if not isinstance(load, kd.LoadOp) or not isinstance(made := load.array.owner, Allocation):
                return None
            if not (is_cooperative(made) and is_only_accessed(load.array)) or len(made.shape) != 2:
                return None
            if tuple(load.indices) not in (order := tuple(map(counter, loops)), order[::-1]):
                return None
            found.append((load.array, tuple(load.indices) == order))
        is_bytes = self._is_tensor and bit_width(side.values[0].type) == 8
        return None if is_bytes and not found[0][1] else found

    def _staged(self, side: Side, tile: _Tile, length: SSAValue) -> list[tuple[SSAValue, bool]]:
        b, depth, slices = self._b, self._depth, self._slices
        loads = loads_in(slices.needed_for(side.values))
        along_depth = votes_for(slices, loads, depth) > votes_for(slices, loads, side.loop)
        # `ldmatrix` transposes only halves, and a register tile reads neighbouring rows as one vector.
        depth_last = self._is_tensor and (along_depth or bit_width(side.values[0].type) == 8)
        count, (other,) = tile[side.loop].length, (loop for loop in self._edges if loop is not side.loop)
        if not self._prover.proves([self._trips[other] - 1], self._nest):  # an empty nest loads nothing
            count = b.select(b.op("sgt", tile[other].length, 0), count, 0)
        shape = [tile[side.loop].length, length][:: 1 if depth_last else -1]
        arrays = [_allocate(b, value.type, shape, "operand") for value in side.values]

        def clear() -> Values:
            _nest(b, shape, lambda at: b.store(b.constant(0, side.values[0].type), arrays[0], at))
            return ()

        def fill(copier: Copier, at: Values) -> None:
            self._compute(copier, side.values)
            for value, array in zip(side.values, arrays, strict=True):
                b.store(copier.get(value), array, at if along_depth == depth_last else at[::-1])

        b.if_(b.op("ne", tile[depth].length, length), clear)  # tensor cores multiply the whole depth
        loops = [side.loop, depth][:: 1 if along_depth else -1]
        self._loops(loops, {**tile, side.loop: _Range(tile[side.loop].start, count)}, fill)
        return [(array, depth_last) for array in arrays]


def _operands(op: Operation | None) -> Values:
    return op.operands if op else ()


def _allocate(b: Builder, type: Attribute, shape: Values, name: str) -> SSAValue:
    array = b.create(kd.AllocOp, shape, [ArrayType.of(dtype_of(type), 2, 1)]).result
    array.name_hint = name
    return array


def _nest(b: Builder, counts: Values, body: Callable[[Values], object], names: Sequence[str] = ("i", "j")) -> None:
    def level(at: Values) -> Values:
        if len(at) == len(counts):
            body(at)
        else:
            b.loop(0, counts[len(at)], (), lambda k, _: level([*at, k]), parallel=True, name=names[len(at)])
            b.last.attributes[kd.INDEPENDENT] = UnitAttr()
        return ()

    level([])
