"""From `loops` to `scheduled`: the kernel becomes guarded calls of versions of itself, each scheduled on its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, SymbolRefAttr, UnitAttr, i1, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from kdsl.analysis.memory import roots_of, written_in
from kdsl.analysis.prover import Prover
from kdsl.dialects import foreign, kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.functions import (
    DISJOINT,
    PITCHES,
    REORDERS_ERRORS,
    SCHEDULE,
    STRICT,
    UNCHECKED,
    UNOPTIMISED,
    function_of,
    kernel_of,
)
from kdsl.dialects.structure import replace
from kdsl.interface.program import Layout, Tier
from kdsl.lowering.guards import assumptions_hold, layouts_hold, lies_outside
from kdsl.lowering.layouts import mark_unit_axes
from kdsl.lowering.overlaps import read_before_updating
from kdsl.rewrites.checks import CheckRemover, drop_index_checks, index_arguments
from kdsl.rewrites.counts import narrow_sums
from kdsl.rewrites.dead_code import erase_unused
from kdsl.rewrites.schedules.record import record_schedule, replay, steps_of
from kdsl.rewrites.shapes import ShapeSolver, has_open_shapes, spell_out_shapes
from kdsl.rewrites.simplify import simplify
from kdsl.rewrites.unroll import unroll_short_loops
from kdsl.rewrites.watching import stepping

Schedule = Callable[[func.FuncOp, Prover], None]
_MOST_ROUNDS = 4


@dataclass(frozen=True)
class Request:
    layouts: Mapping[int, Layout]
    tiers: Sequence[Tier]  # tried in this order; if the last one's guard fails too, the call is deferred


def written_positions(function: func.FuncOp) -> frozenset[int]:
    roots = {root for array in written_in(function, visibly=True) for root in roots_of(array)}
    return frozenset(position for position, argument in enumerate(function.args) if argument in roots)


def schedule_versions(module: ModuleOp, request: Request, schedule: Schedule) -> None:
    kernel = kernel_of(module)
    old = kernel.body.block
    new = Block(arg_types=old.arg_types)
    b = Builder(new)
    b.location = kernel.location
    Copier(b).bind(old.args, new.args)
    result_types = kernel.function_type.outputs.data

    def attempt(tiers: Sequence[Tier]) -> Values:
        if not tiers:
            return b.create(kd.DeferOp, (), result_types).results
        version, guard = _version(b, kernel, new.args, request.layouts, tiers[0], schedule)
        module.body.block.add_op(version)
        b.location = kernel.location

        def call(kind: type[Operation], *more: Attribute) -> Values:
            pairs = zip(new.args, version.body.block.arg_types, strict=True)
            operands = [
                value if value.type == type else b.arithmetic(kd.ViewOp, [value], type) for value, type in pairs
            ]
            return b.create(kind, operands, [*more, *result_types], callee=SymbolRefAttr(version.sym_name)).results

        if REORDERS_ERRORS not in version.attributes:
            return b.if_(guard, lambda: call(func.CallOp), lambda: attempt(tiers[1:]))
        nothing = [b.nothing(type) for type in (i1, *result_types)]
        succeeded, *results = b.if_(guard, lambda: call(kd.AttemptOp, i1), lambda: nothing)
        return b.if_(succeeded, lambda: results, lambda: attempt(tiers[1:]))

    b.create(func.ReturnOp, attempt(request.tiers))
    kernel.body.detach_block(old)
    kernel.body.add_block(new)
    spell_out_shapes(kernel)
    erase_unused(kernel)


def check_schedule(module: ModuleOp, ready: ModuleOp, plan: Callable[..., object]) -> Callable[..., object]:
    """Run a user's schedule on the version that assumes the most, so that no call's arguments decide what is legal.

    `ready` is `module` as it gets scheduled. Returns a schedule that takes the same steps without the user's code.
    """
    kernel = kernel_of(module)
    model, caller = kernel_of(ready).clone(), Block(arg_types=kernel.body.block.arg_types)
    model.attributes.pop(UNOPTIMISED, None)

    def record(version: func.FuncOp, prover: Prover) -> None:
        record_schedule(kernel, version, prover.renamed(simplify(version)), plan)

    _version(Builder(caller), model, caller.args, {}, Tier.IN_RANGE, record)
    return functools.partial(replay, steps_of(kernel))


def _version(
    b: Builder, kernel: func.FuncOp, arguments: Values, layouts: Mapping[int, Layout], tier: Tier, schedule: Schedule
) -> tuple[func.FuncOp, SSAValue]:
    """The scheduled version, and its guard, which is built with `b`."""
    version = _copy(kernel, f"{kernel.sym_name.data}.{tier.name.lower()}")
    _refuse_writes(version, [version.args[at] for at, layout in layouts.items() if layout.read_only])
    tests: list[SSAValue] = []
    if tier is Tier.GENERAL:
        layouts = {}
        read_before_updating(version)
    else:
        _assume_layouts(version, layouts)
        tests += layouts_hold(b, arguments, layouts, written_positions(version))
        simplify(version)
    if UNOPTIMISED not in kernel.attributes:
        tests += _settle_shapes(b, version, arguments, layouts, may_assume=tier is Tier.IN_RANGE)
        if unroll_short_loops(version):
            simplify(version)
    mark_unit_axes(version, layouts)
    moderate = index_arguments(version) if tier is Tier.IN_RANGE else []
    prover = Prover(moderate)
    remover = CheckRemover(version, prover, may_assume=tier is Tier.IN_RANGE)
    if UNOPTIMISED not in kernel.attributes:
        if tier is Tier.IN_RANGE:
            narrow_sums(version, prover)  # first, as what they come to may then need no check
        with stepping("remove_checks", version):
            remover.run()
    if UNCHECKED in version.attributes:
        drop_index_checks(version)
    copier = Copier(b, dict(zip(version.args, arguments, strict=True)))
    tests += assumptions_hold(copier, prover, moderate, remover.conditions)
    spell_out_shapes(version)
    schedule(version, prover)
    return version, b.all(tests)


def _copy(kernel: func.FuncOp, name: str) -> func.FuncOp:
    block = Block(arg_types=kernel.body.block.arg_types)
    b = Builder(block)
    b.create(func.ReturnOp, Copier(b).inline(kernel.body.block, block.args))
    version = function_of(name, block, kernel.location)
    version.attributes.update(
        {key: kernel.attributes[key] for key in (STRICT, UNCHECKED, SCHEDULE) if key in kernel.attributes}
    )
    return version


def _refuse_writes(version: func.FuncOp, read_only: Sequence[SSAValue]) -> None:
    def is_writable(b: Builder, array: SSAValue) -> SSAValue:
        targets = (roots := roots_of(array)).intersection(read_only)
        if targets and roots == targets:
            return b.constant(False, i1)
        return b.all([lies_outside(b, array, target) for target in targets])  # which array this is depends on the run

    for op in list(version.walk()):
        if type(op) is foreign.WritableOp:
            replace(op, [is_writable(Builder.before(op), op.array)])
        elif read_only and isinstance(op, kd.Write) and not roots_of(op.array).isdisjoint(read_only):
            b = Builder.before(op)
            b.check(is_writable(b, op.array), "ValueError", "assignment destination is read-only")
            if roots_of(op.array).issubset(read_only):
                replace(op, [b.nothing(type) for type in op.result_types])


def _assume_layouts(version: func.FuncOp, layouts: Mapping[int, Layout]) -> None:
    for at, layout in layouts.items():
        if layout.same_as is not None:
            version.args[at].replace_all_uses_with(version.args[layout.same_as])
    version.attributes[DISJOINT] = UnitAttr()
    if any(pitches := [layouts[at].pitch if at in layouts else 0 for at in range(len(version.args))]):
        version.attributes[PITCHES] = DenseArrayBase.from_list(i64, pitches)


def _settle_shapes(
    b: Builder, version: func.FuncOp, arguments: Values, layouts: Mapping[int, Layout], *, may_assume: bool
) -> list[SSAValue]:
    """Returns the tests of what was assumed. What one round settles may fold, and let the next go further."""
    tests: list[SSAValue] = []
    is_needed = has_open_shapes(version) or any(layout.extents for layout in layouts.values())
    for _ in range(_MOST_ROUNDS * is_needed):
        moderate = index_arguments(version) if may_assume else []
        solver = ShapeSolver(version, layouts, moderate, may_assume=may_assume)
        if not solver.solve():
            break
        tests += assumptions_hold(
            Copier(b, dict(zip(version.args, arguments, strict=True))), solver.prover, moderate, ()
        )
        with stepping("settle_shapes", version):
            solver.apply()
        simplify(version)
    return tests
