"""Computes the elements of an array where they are used, wherever that is cheaper than to store them."""

import functools
import math
from collections.abc import Hashable, Iterator, Sequence

from xdsl.dialects import func, scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from kdsl.analysis.costs import expected_trips, op_cost
from kdsl.analysis.memory import Aliasing, is_pure, read_in, written_in
from kdsl.analysis.nests import Sources
from kdsl.dialects import array, kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import STRICT
from kdsl.dialects.opcodes import definition, integer_of, is_arithmetic
from kdsl.dialects.structure import (
    AnyLoop,
    Loop,
    ancestor_in,
    counter,
    enclosing,
    erase,
    inner_ops,
    replace,
    terminator,
)
from kdsl.dialects.types import array_type, is_float
from kdsl.rewrites.dead_code import erase_unused
from kdsl.rewrites.floats import fuse_multiply_adds
from kdsl.rewrites.watching import Topic, remark, step

PRODUCT = "array.product"
"""An attribute of a matrix product's `array.compute`. It keeps its own nest, into which its consumer may be fused."""

_STREAM = 5.0  # cycles to move one register's worth to or from memory
_LEAST_GAIN = 1.0  # a producer this cheap is no dearer than the load that it replaces
_CHEAP_IN_ORDER = 4.0  # cycles that may move into a loop which does not become lanes
_USUAL_EXTENT = 100
_STEPS = frozenset({"addi", "subi", "muli", "minsi", "maxsi", "floormod", "select", "stretch"})

Site = list[kd.LoadOp]
"""Loads of one element in one block, the first of them first."""


@step
def inline_producers(function: func.FuncOp) -> None:
    """t = compute i: f(i);  compute i: g(t[i])  ->  compute i: g(f(i))"""
    inliner = _Inliner(function)
    # What is used once goes first, so that the rest is judged with all that it would drag along.
    for may_repeat in (False, True):
        for op in [op for op in function.walk(reverse=True) if isinstance(op, array.ComputeOp)]:
            inliner.consider(op, may_repeat=may_repeat)


class _Inliner:
    def __init__(self, function: func.FuncOp) -> None:
        self._aliasing, self._fuses = Aliasing(function), STRICT not in function.attributes
        self._sources, self._keys = Sources(), functools.cache(self._key)
        self._writes: dict[Block, tuple[dict[Operation, int], list[tuple[int, list[SSAValue]]]]] = {}

    def consider(self, op: array.ComputeOp, *, may_repeat: bool) -> None:
        loads = [use.operation for result in op.results for use in result.uses]
        if op.parent is None:
            return
        if not is_pure(op):
            return remark(op, "it may raise, or has other effects", topic=Topic.STORED)
        if not all(isinstance(load, kd.LoadOp) for load in loads):
            return remark(op, "it is returned, written or used as a whole", topic=Topic.STORED)
        sites = self._sites(op, [load for load in loads if isinstance(load, kd.LoadOp)])
        evaluations = sum(self._evaluations(op, site[0]) for site in sites)
        if not sites:
            return erase(op)
        if evaluations > 1 and not may_repeat:
            return
        if not self._pays(op, sites, evaluations):
            return remark(
                op, "computing its elements where they are used is estimated to be slower", topic=Topic.STORED
            )
        if not self._is_unchanged(op, sites):
            return remark(op, "what it reads may be overwritten before its last use", topic=Topic.STORED)
        remark(op, "fused into {}, with no array of its own", [ancestor_in(op.parent, site[0]) for site in sites])
        self._inline(op, sites, repeats=len(sites) > 1)

    def _sites(self, op: array.ComputeOp, loads: Sequence[kd.LoadOp]) -> list[Site]:
        sites: dict[Hashable, Site] = {}
        for load in loads:
            sites.setdefault((load.parent, *map(self._keys, load.indices[: len(op.shape)])), []).append(load)
        for site in sites.values():
            assert site[0].parent is not None
            site[:] = [each for each in site[0].parent.ops if each in site] if len(site) > 1 else site
        return list(sites.values())

    def _key(self, value: SSAValue) -> Hashable:
        """The same for equal indices that were built apart."""
        if (number := integer_of(value)) is not None:
            return number
        op = value.owner
        if isinstance(op, Operation) and is_arithmetic(op):
            return (type(op), *op.properties.values(), *map(self._keys, op.operands))
        return value

    def _evaluations(self, op: array.ComputeOp, load: kd.LoadOp) -> float:
        """About how often `load` reads each element: once, unless a loop around it does not move it."""
        covered = {each for index in load.indices for each in self._stepped_by(index)}
        return math.prod(trips for index, trips in _loops_around(load, op) if index not in covered)

    def _stepped_by(self, index: SSAValue) -> frozenset[SSAValue]:
        """The counters whose every step leads to new indices: only one in `i + k`, but both in `2 * i + k`."""
        opcode, operands = definition(index)
        if opcode not in _STEPS:
            return frozenset({index} if isinstance(index, BlockArgument) else ())
        parts = [part for operand in operands[opcode == "select" :] if (part := self._stepped_by(operand))]
        overlap = opcode in ("addi", "subi") and not any(definition(operand)[0] == "muli" for operand in operands)
        return parts[0] if parts and overlap else frozenset().union(*parts)

    def _pays(self, op: array.ComputeOp, sites: Sequence[Site], evaluations: float) -> bool:
        ops = list(inner_ops(op))
        in_order = any(_is_in_order(site[0], op) for site in sites)
        if any(isinstance(inner, AnyLoop | array.Iterating) for inner in ops):
            # Whether an axis of extent 1 is stretched shows only in a version, whose loops are then fused.
            stretched = any(map(_is_stretched, sites[0][0].indices))
            return (
                evaluations <= 1
                and not stretched
                and PRODUCT not in op.attributes
                and not _is_in_order(sites[0][0], op)
            )
        cost = sum(map(op_cost, ops[:-1]))
        if not any(isinstance(inner, kd.LoadOp) for inner in ops) and cost <= _LEAST_GAIN:
            return True
        if in_order and cost > _CHEAP_IN_ORDER:
            return False
        assert op.parent is not None
        consumers = len({ancestor_in(op.parent, site[0]) for site in sites})
        axes = set(op.body.block.args)
        streams = {each.array for each in ops if isinstance(each, kd.LoadOp) and axes <= self._sources(*each.indices)}
        again = (evaluations - 1) * cost + (consumers - 1) * len(streams) * _STREAM
        return again <= (2 + consumers) * _STREAM  # a store reads its cache lines before it writes them

    def _is_unchanged(self, op: array.ComputeOp, sites: Sequence[Site]) -> bool:
        """Whether nothing that `op` reads is written before the last of the loads has run."""
        assert op.parent is not None
        reads = read_in(op)
        positions, writes = self._writes_in(op.parent)
        last = max(_position(positions, ancestor_in(op.parent, load)) for site in sites for load in site)
        written = (each for at, arrays in writes if _position(positions, op) < at <= last for each in arrays)
        return not any(self._aliasing.overlaps_any(each, reads) for each in written)

    def _writes_in(self, block: Block) -> tuple[dict[Operation, int], list[tuple[int, list[SSAValue]]]]:
        """What was found holds until a body that writes is inlined."""
        if block not in self._writes:
            positions = {op: at for at, op in enumerate(block.ops)}
            self._writes[block] = (
                positions,
                [(at, arrays) for op, at in positions.items() if (arrays := written_in(op))],
            )
        return self._writes[block]

    def _inline(self, op: array.ComputeOp, sites: Sequence[Site], *, repeats: bool) -> None:
        if written_in(op):  # to arrays of its own, which come along
            self._writes.clear()
        if repeats and self._fuses:
            _settle_rounding(op)
        starts = [0]
        for result in op.results:
            starts.append(starts[-1] + 1 + array_type(result).is_complex)
        for site in sites:
            values: Values = Copier(Builder.before(site[0])).inline(op.body.block, site[0].indices[: len(op.shape)])
            for load in site:
                part = integer_of(load.indices[-1]) or 0 if array_type(load.array).is_complex else 0
                replace(load, [values[starts[op.results.index(load.array)] + part]])
        erase(op)


def _position(positions: dict[Operation, int], op: Operation | None) -> int:
    """An op that inlining has added counts as the one before it."""
    while op is not None and op not in positions:
        op = op.prev_op
    return -1 if op is None else positions[op]


def _around(load: Operation, op: Operation) -> Iterator[Operation]:
    """The ops around `load` that are not around `op` too."""
    for outer in enclosing(load):
        if outer is op.parent_op():
            return
        yield outer


def _loops_around(load: Operation, op: Operation) -> Iterator[tuple[SSAValue | None, float]]:
    """Each one's counter, and its likely number of iterations."""
    for outer in _around(load, op):
        if isinstance(outer, array.Iterating):
            extents = (integer_of(extent) or _USUAL_EXTENT for extent in outer.shape)
            yield from zip(outer.body.block.args, extents, strict=True)
        elif isinstance(outer, AnyLoop):
            yield counter(outer) if isinstance(outer, Loop) else None, expected_trips(outer)


def _is_in_order(load: Operation, op: Operation) -> bool:
    return any(isinstance(outer, scf.ForOp | scf.WhileOp) for outer in _around(load, op))


def _is_stretched(index: SSAValue) -> bool:
    opcode, operands = definition(index)
    return opcode == "stretch" or (opcode in _STEPS and any(map(_is_stretched, operands)))


def _settle_rounding(op: array.ComputeOp) -> None:
    """All copies of the body must round alike, or `y == y.max()` could hold nowhere."""
    fuse_multiply_adds(op)
    erase_unused(op)
    end = terminator(op.body.block)
    b = Builder.before(end)
    end.set_operands([b.op("rounded", value) if is_float(value.type) else value for value in end.operands])
