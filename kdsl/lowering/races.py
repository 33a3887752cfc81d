"""Refuses a parallel loop whose iterations visibly depend on each other."""

from xdsl.dialects import func
from xdsl.ir import Operation, OpResult, SSAValue

from kdsl.analysis.dependences import Conflict, Dependences
from kdsl.analysis.memory import Aliasing
from kdsl.analysis.promises import judge_arrays
from kdsl.analysis.prover import Prover
from kdsl.analysis.reductions import is_complex_product, reductions_of
from kdsl.dialects import kd
from kdsl.dialects.locations import positions_of, refusal
from kdsl.dialects.structure import carried, defined_in, loops_in, sources, yielded
from kdsl.language.errors import CompileError


def refuse_visible_races(function: func.FuncOp) -> None:
    prover, aliasing = Prover(), Aliasing(function)
    for loop in loops_in(function):
        if not isinstance(loop, kd.ParallelOp):
            continue
        for position, reduction in enumerate(reductions_of(loop)):
            if reduction is None and not is_complex_product(loop, position):
                raise refusal(
                    _assignment(loop, yielded(loop.body.block)[position]),
                    f"`{carried(loop)[position].name_hint}` passes from one iteration of a parallel loop to another, "
                    "or out of the loop, and is not a reduction such as `s += v` or `s = max(s, v)` that the loop "
                    "does not otherwise read. Use `range`, an array for the values, or `|=` and `&=` for a flag.",
                )
        if (prover.form(loop.ub) - prover.form(loop.lb)).constant == 1:
            continue  # a lone iteration meets no other
        for verdict in judge_arrays(loop, Dependences(loop, prover, aliasing, as_written=True)):
            if verdict.race:
                raise _race(verdict.race)


def _assignment(loop: kd.ParallelOp, value: SSAValue) -> Operation:
    """An op of the loop that computes `value`."""
    inside, pending = defined_in(loop), [value]
    found: Operation = loop
    while pending:
        if (value := pending.pop()) in inside and isinstance(value, OpResult):
            inside.remove(value)
            found = value.op
            if not found.regions:
                break
            pending += sources(value)
    return found


def _race(conflict: Conflict) -> CompileError:
    write, other = conflict.write, conflict.other
    does = "reads" if isinstance(other, kd.LoadOp) else "writes too"
    return CompileError(
        f"One iteration of a parallel loop writes an element of `{write.array.name_hint}` that another {does}. "
        "Use `range`, or write to a second array.",
        positions_of(write.location) + (() if other is write else positions_of(other.location)[-1:]),
    )
