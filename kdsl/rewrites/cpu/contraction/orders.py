"""Brings a contraction that accumulates in memory into the order in which its sums can stay in registers."""

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import Aliasing, accesses_in, is_opaque, written_in
from kdsl.analysis.slices import Slices, inputs_of, is_pure, loads_in
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.structure import AnyLoop, Failing, Loop, body_ops, counter, defined_in, erase, inner_ops, loops_in
from kdsl.rewrites.cpu.contraction.nests import contraction_around, is_expression, is_free, sole_loop
from kdsl.rewrites.watching import remark


def sink_depths(function: func.FuncOp, aliasing: Aliasing) -> None:
    """for i: for k: for j: out[i, j] += a[i, k] * b[k, j]  ->  for i: for j: {s = out[i, j]; for k: s += ...; ...}

    Where that makes a contraction. What else the loop over `i` does, such as to clear a row, gets a loop of its own.
    """
    for depth in loops_in(function):
        if not isinstance(depth, scf.ForOp) or depth.iter_args or not is_free(depth):
            continue
        chain: list[Loop] = [depth]
        while isinstance(inner := sole_loop(chain[-1]), kd.ParallelOp) and not inner.iter_args:
            chain.append(inner)
        outer = depth.parent_op()
        rows = outer if isinstance(outer, kd.ParallelOp) and len(chain) == 2 and _can_split(outer, aliasing) else None
        if len(chain) + bool(rows) >= 3 and (
            stores := _accumulations([*filter(None, [rows]), *chain], depth, aliasing)
        ):
            _try_sunk(rows, chain, stores, aliasing)


def _can_split(rows: kd.ParallelOp, aliasing: Aliasing) -> bool:
    """Whether each loop in it can get a loop over the rows to itself."""
    ops, written = body_ops(rows.body.block), written_in(rows)
    if rows.iter_args or not is_free(rows) or any(isinstance(op, Failing) or is_opaque(op) for op in inner_ops(rows)):
        return False
    values = [op for op in ops if op.results]
    if not all(map(is_expression, values)):
        return False
    return not any(aliasing.overlaps_any(load.array, written) for load in loads_in(values))


def _accumulations(loops: list[Loop], depth: Loop, aliasing: Aliasing) -> list[kd.StoreOp]:
    """The stores, if each iteration but for `depth` has elements of its own, which nothing else in `depth` touches."""
    ops, inside = body_ops(loops[-1].body.block), defined_in(loops[0])
    stores = [op for op in ops if isinstance(op, kd.StoreOp)]
    if not all(op in stores or is_pure(op) for op in ops) or any(
        isinstance(op, AnyLoop) for op in inner_ops(loops[-1])
    ):
        return []
    if any(bound in inside for loop in loops for bound in (loop.lb, loop.ub)):
        return []
    slices = Slices(loops)
    for store in stores:
        element = store.operands[1:]
        if counter(depth) in slices.variables(*element) or loads_in(slices.needed_for(element)):
            return []
        others = (each for each in accesses_in(depth) if aliasing.may_overlap(each.array, store.array))
        if any(each.parent is not store.parent or [each.array, *each.indices] != list(element) for each in others):
            return []
    return stores


def _try_sunk(rows: kd.ParallelOp | None, chain: list[Loop], stores: list[kd.StoreOp], aliasing: Aliasing) -> None:
    depth, old = chain[0], rows or chain[0]
    b, inside = Builder.before(old), defined_in(old)
    loops, elements = [*filter(None, [rows]), *chain[1:]], list(dict.fromkeys(tuple(op.operands[1:]) for op in stores))
    made: list[Operation] = []

    def nest(counters: dict[SSAValue, SSAValue]) -> Values:
        if len(counters) < len(loops):
            loop = loops[len(counters)]
            b.loop(loop.lb, loop.ub, (), lambda at, _: nest({**counters, counter(loop): at}), parallel=True, like=loop)
            made.append(b.last)
            return ()

        def step(index: SSAValue, sums: Values) -> Values:
            copier, held = Copier(b, {**counters, counter(depth): index}), dict(zip(elements, sums, strict=True))
            for op in body_ops(chain[-1].body.block):
                if isinstance(op, kd.LoadOp) and tuple(op.operands) in held:
                    copier.values[op.result] = held[tuple(op.operands)]
                elif isinstance(op, kd.StoreOp):
                    held[tuple(op.operands[1:])] = copier.recompute(op.value, inside.__contains__)
            return list(held.values())

        outer = Copier(b, counters)
        places = [[outer.recompute(value, inside.__contains__) for value in element] for element in elements]
        results = b.loop(depth.lb, depth.ub, [b.load(array, at) for array, *at in places], step, like=depth)
        for value, (array, *at) in zip(results, places, strict=True):
            b.store(value, array, at)
        return ()

    # Without a step, the elements need not exist.
    previous = old.prev_op
    b.if_(b.op("slt", depth.lb, depth.ub), lambda: nest({}))
    if not made:
        return
    assert isinstance(made[0], kd.ParallelOp)
    new = b.last
    if not contraction_around(made[0], aliasing):
        while (last := old.prev_op) is not previous and last is not None:
            erase(last)
        return
    remark(depth, "moved innermost, so that the sums stay in registers")
    if rows:
        effects = [op for op in body_ops(rows.body.block) if not op.results]
        at = effects.index(depth)
        _loop_over(Builder.before(new), rows, effects[:at])
        _loop_over(Builder.before(old), rows, effects[at + 1 :])
    erase(old)


def _loop_over(b: Builder, rows: kd.ParallelOp, ops: list[Operation]) -> None:
    inside = defined_in(rows)

    def body(index: SSAValue, _: Values) -> Values:
        copier = Copier(b, {counter(rows): index})
        for op in ops:
            for value in inputs_of(op):
                copier.recompute(value, inside.__contains__)
            copier.visit(op)
        return ()

    if ops:
        b.loop(rows.lb, rows.ub, (), body, parallel=True, like=rows)
