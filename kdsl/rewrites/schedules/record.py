"""A schedule is checked once, and written on the kernel. Each version that can follow it then takes the same steps."""

from collections import Counter
from collections.abc import Callable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, UnitAttr, i64

from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.functions import DISJOINT, REORDERS_ERRORS, SCHEDULE, UNSCHEDULED
from kdsl.dialects.structure import Loop, counter, enclosing, loops_in, replace
from kdsl.dialects.types import text_attr, text_of
from kdsl.language.errors import ScheduleError
from kdsl.rewrites.parallelism import set_parallel
from kdsl.rewrites.schedules.building import Source
from kdsl.rewrites.schedules.grids import complete_grids
from kdsl.rewrites.schedules.orderings import Leeway
from kdsl.rewrites.schedules.statements import is_movable
from kdsl.rewrites.schedules.steps import Schedule, Step
from kdsl.rewrites.simplify import simplify
from kdsl.rewrites.unroll import unroll_marked_loops
from kdsl.rewrites.watching import remark, step

_STEPS = ("split", "fuse", "reorder", "tile", "unroll", "parallelize", "vectorize", "bind", "stage", "prefetch")


def name_loops(kernel: func.FuncOp) -> None:
    """Those that the user wrote, in the order in which they begin."""
    counts: Counter[str] = Counter()
    for loop in kernel.walk():
        if isinstance(loop, Loop) and is_movable(loop) and kd.INDEPENDENT not in loop.attributes:
            if name := counter(loop).name_hint:
                counts[name] += 1
                loop.attributes[kd.NAME] = text_attr(name if counts[name] == 1 else f"{name}#{counts[name]}")


def _names(function: func.FuncOp) -> dict[Loop, str]:
    loops = (op for op in function.walk() if isinstance(op, Loop) and kd.NAME in op.attributes)
    return {loop: text_of(loop.attributes[kd.NAME]) for loop in loops}


def record_schedule(kernel: func.FuncOp, best: func.FuncOp, prover: Prover, plan: Callable[[Schedule], object]) -> None:
    """`best` is the version for arguments that do not overlap and are large enough. Unused names are dropped."""
    schedule = Schedule(best, prover, _names(best))
    plan(schedule)
    used = {axis.name for judge in schedule.judges.values() for axis in judge.plan.named}
    for loop, name in _names(kernel).items():
        if name not in used:
            del loop.attributes[kd.NAME]
    if schedule.steps:
        kernel.attributes[SCHEDULE] = ArrayAttr(
            ArrayAttr(text_attr(each) if isinstance(each, str) else IntegerAttr(each, i64) for each in taken)
            for taken in schedule.steps
        )


@step
def follow_schedule(version: func.FuncOp, prover: Prover, *, on_gpu: bool) -> Prover:
    """A version in which a step is not legal, as where arguments overlap, is left to the automatic scheduler."""
    if SCHEDULE not in version.attributes:
        return prover
    names = _names(version)
    for loop in names:
        del loop.attributes[kd.NAME]
    schedule = Schedule(version, prover, names, is_replay=True)
    try:
        if DISJOINT not in version.attributes:
            raise ScheduleError("The arguments may overlap.")
        replay(steps_of(version), schedule)
    except ScheduleError as error:
        del version.attributes[SCHEDULE]
        version.attributes[UNSCHEDULED] = text_attr(error.message)
        for loop in names:
            remark(loop, "the schedule is not followed: {}", error.message)
        return prover
    judges = schedule.judges
    if any(each.leeway is Leeway.RERUN for judge in judges.values() for each in judge.orderings.all):
        version.attributes[REORDERS_ERRORS] = UnitAttr()
    for loop, name in names.items():
        for taken in schedule.steps_on[name]:
            remark(loop, "scheduled by hand: {}", taken)
    roots = [root for root in judges if judges.keys().isdisjoint(enclosing(root))]
    for root, results in [(root, Source(Builder.before(root), judges, on_gpu=on_gpu).copy(root)) for root in roots]:
        replace(root, results)
    unroll_marked_loops(version)
    complete_grids(version) if on_gpu else _leave_threads_to_tasks(version)
    return prover.renamed(simplify(version))


def steps_of(function: func.FuncOp) -> list[Step]:
    steps = function.attributes.get(SCHEDULE, ArrayAttr(()))
    assert isinstance(steps, ArrayAttr)
    return [tuple(x.value.data if isinstance(x, IntegerAttr) else text_of(x) for x in taken) for taken in steps]


def replay(steps: Sequence[Step], schedule: Schedule) -> None:
    for name, *arguments in steps:
        if name not in _STEPS:
            raise ScheduleError(f"There is no step {name!r}.")
        getattr(schedule, str(name))(*arguments)


def _leave_threads_to_tasks(version: func.FuncOp) -> None:
    """The CPU's scheduler gives the threads to the outermost parallel loop."""
    around = {outer for loop in loops_in(version) if kd.TASKS in loop.attributes for outer in enclosing(loop)}
    for loop in loops_in(version):
        if loop in around and isinstance(loop, kd.ParallelOp) and kd.TASKS not in loop.attributes:
            set_parallel(loop, False)
