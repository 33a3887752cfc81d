"""`for` and `while` statements: as loops of the IR, or unrolled where the body needs compile-time values."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from kdsl.dialects.builder import Values
from kdsl.frontend.context import NeedsConstant
from kdsl.frontend.conversions import as_index
from kdsl.frontend.expressions import Expressions
from kdsl.frontend.liveness import bound_in, break_in, only_augmented_in, return_in
from kdsl.frontend.merging import UNBOUND, UNREAD, choose
from kdsl.frontend.operators import negation, operate
from kdsl.frontend.paths import (
    JUMPED,
    LEFT,
    NO_JUMP,
    RESULT,
    RETURNED,
    Action,
    Carry,
    ChangesForm,
    Paths,
    flag_value,
    forget,
)
from kdsl.frontend.placement import inside_loop
from kdsl.frontend.streams import Filtered, Grid, Stream, count_unrolled, stream_of, unrolled_indices
from kdsl.frontend.values import INT, Scalar, Unusable, Value
from kdsl.language.errors import CompileError

Test = Callable[[], bool | Scalar]


class LoopTracer:
    def __init__(
        self,
        node: ast.For | ast.While,
        carried: Sequence[str],
        expressions: Expressions,
        paths: Paths,
        run: Callable[[Sequence[ast.stmt]], None],
    ) -> None:
        self._node, self._expressions, self._paths, self._run = node, expressions, paths, run
        self._frame, self._t = expressions.frame, expressions.t
        self._breaks, returns = break_in(node.body), return_in(node.body)
        self._augmented = only_augmented_in([node])
        self._leaves = self._breaks or returns
        self._carried = [*carried, *([LEFT] if self._leaves else []), *([RETURNED, RESULT] if returns else [])]

    def trace(self) -> None:
        node, frame = self._node, self._frame
        if isinstance(node, ast.For):
            self._for(node)
        else:
            self._while(node)
        # From here on the flags speak of the loop around this one.
        left = frame.variables[LEFT]
        frame.variables[JUMPED] = frame.variables[LEFT] = frame.variables[RETURNED]
        if node.orelse:
            self._paths.fork(left, lambda: None, lambda: (frame.variables.update(NO_JUMP), self._run(node.orelse)))

    def _iteration(self) -> None:
        self._run(self._node.body)
        self._frame.variables[JUMPED] = False

    def _for(self, node: ast.For) -> None:
        iterable = self._expressions.evaluate(node.iter)
        self._frame.move_to(node)
        if isinstance(iterable, Grid) and (iterable.parallel or not self._leaves):
            return (self._parallel if iterable.parallel else self._nest)(node, iterable.axes, tuple)
        stream = stream_of(self._t, iterable.tests if isinstance(iterable, Filtered) else iterable)
        if stream.parallel and not isinstance(iterable, Filtered):
            if isinstance(node.target, ast.Tuple) and stream.is_range and isinstance(node.iter, ast.Call):
                callee, extents = ast.unparse(node.iter.func), ", ".join(map(ast.unparse, node.iter.args))
                raise CompileError(f"For several counters, give the extents as one tuple: `{callee}(({extents}))`.")
            return self._parallel(node, [stream], lambda items: items[0])

        def visit(item: Value) -> None:
            self._expressions.assign(node.target, item)
            self._iteration()

        def iteration(k: Value) -> None:
            if isinstance(iterable, Filtered):
                self._paths.fork(stream.item(k), lambda: visit(iterable.current()), lambda: None)
            else:
                visit(stream.item(k))

        def unroll(part: Stream) -> None:
            for k in unrolled_indices(self._t, part):
                self._paths.unless(LEFT, lambda: iteration(k))  # noqa: B023  # called at once

        if stream.unrolled:
            return unroll(stream)
        name = next(iter(self._counter_names(node)), None)
        loop = partial(self._counted_while if self._leaves else self._counted, iteration=iteration, name=name)
        if isinstance(stream.lower, Scalar) or isinstance(stream.upper, Scalar):
            return loop(stream)
        for first in range(stream.lower, max(stream.upper, stream.lower + 1)):
            rest = replace(stream, lower=first)
            if self._frame.variables[LEFT] is True or (need := self._attempt(partial(loop, rest))) is None:
                return None
            if not isinstance(need, ChangesForm) or first >= stream.upper:
                return unroll(rest)
            unroll(replace(rest, upper=first + 1))

    def _attempt(self, as_loop: Action) -> NeedsConstant | None:
        """Returns what stood in the way, with the variables as they were."""
        before, positions = dict(self._frame.variables), self._t.positions
        try:
            as_loop()
        except NeedsConstant as need:
            self._frame.variables = before
            self._t.move_to(positions)
            return need
        return None

    def _counter_names(self, node: ast.For) -> list[str]:
        """A schedule finds loops by these, so the library's have none."""
        return [] if self._frame.is_library else _names(node.target)

    def _counted(self, stream: Stream, iteration: Callable[[Value], None], name: str | None) -> None:
        t = self._t
        lower, upper = as_index(t, stream.lower), as_index(t, stream.upper)

        def build(carry: Carry) -> Values:
            def body(k: SSAValue, values: Values) -> Values:
                return carry.through(values, lambda: iteration(Scalar(k, INT)))

            results = t.b.loop(lower, upper, carry.initial, body, parallel=stream.parallel, name=name)
            if stream.placement:
                t.b.last.attributes[stream.placement] = UnitAttr()
            return results

        self._paths.loop(self._carried, self._augmented, build)

    def _counted_while(self, stream: Stream, iteration: Callable[[Value], None], name: str | None) -> None:
        frame, t = self._frame, self._t
        counter = f"${name or 'k'}.{self._node.lineno}"
        frame.variables[counter] = stream.lower

        def step() -> None:
            k = frame.variables[counter]
            frame.variables[counter] = operate(t, "add", k, 1)
            iteration(k)

        self._run_time_while([counter], lambda: operate(t, "lt", frame.variables[counter], stream.upper), step)
        del frame.variables[counter]

    def _parallel(self, node: ast.For, axes: Sequence[Stream], combine: Callable[[list[Value]], Value]) -> None:
        # What has no value before the loop cannot be a reduction, so each iteration starts without it too.
        before = self._frame.variables
        unset = [
            name for name in self._carried if (v := before.get(name, UNBOUND)) is UNBOUND or isinstance(v, Unusable)
        ]
        private = [*_names(node.target), *unset]
        before.update(dict.fromkeys(unset, UNBOUND))
        self._carried = [name for name in self._carried if name not in private]
        if jump := self._leaves:
            self._frame.move_to(jump)
            raise CompileError(
                f"`{type(jump).__name__.lower()}` makes the iterations of a parallel loop depend on each other. "
                "Set a flag instead, or use `range`."
            )
        with inside_loop(self._t, axes[0].placement if axes else None):
            self._nest(node, axes, combine)
        forget(self._frame, private, "private to an iteration of a parallel loop")

    def _nest(self, node: ast.For, axes: Sequence[Stream], combine: Callable[[list[Value]], Value]) -> None:
        targets = self._counter_names(node)

        def nest(items: list[Value]) -> None:
            if len(items) == len(axes):
                self._expressions.assign(node.target, combine(items))
                return self._iteration()
            axis, name = axes[len(items)], targets[len(items)] if len(targets) == len(axes) else None
            self._counted(axis, lambda k: nest([*items, axis.item(k)]), name)

        nest([])

    def _while(self, node: ast.While) -> None:
        frame = self._frame
        endless = isinstance(node.test, ast.Constant) and bool(node.test.value)

        def unroll() -> None:
            while frame.variables[LEFT] is not True:
                if isinstance(frame.variables[LEFT], Scalar):
                    raise _RunTimeTest
                if isinstance(holds := self._expressions.condition(node.test), Scalar):
                    raise _RunTimeTest
                if not holds:
                    break
                count_unrolled(self._t, 1)
                self._iteration()

        def test() -> bool | Scalar:
            return self._expressions.condition(node.test)

        if self._leaves and bound_in([node.test]):
            # A test that assigns cannot be skipped by an expression, so it opens the body instead.
            self._run_time_while([], lambda: True, lambda: self._test_then_iterate(node))
        elif need := self._attempt(lambda: self._run_time_while([], test, self._iteration)):
            try:
                unroll()
            except _RunTimeTest:
                raise need from None
        if endless and not self._breaks:
            frame.variables[RETURNED] = True
            frame.variables[RESULT] = None if frame.variables[RESULT] is UNREAD else frame.variables[RESULT]

    def _test_then_iterate(self, node: ast.While) -> None:
        if node.orelse:
            raise CompileError("A `while` with `:=`, a jump and an `else` together is not supported.")
        holds = self._expressions.condition(node.test)
        self._paths.fork(holds, self._iteration, lambda: self._frame.variables.update({LEFT: True}))

    def _run_time_while(self, more: list[str], test: Test, iteration: Action) -> None:
        frame, t = self._frame, self._t

        def build(carry: Carry) -> Values:
            def before(values: Values) -> Values:
                holds: list[bool | Scalar] = [False]

                def evaluate() -> None:
                    holds[0] = choose(t, negation(t, frame.variables[LEFT]), test, lambda: False)

                forwarded = carry.through(values, evaluate)
                return [flag_value(frame, holds[0]), *forwarded]

            def after(values: Values) -> Values:
                return carry.through(values, lambda: (frame.variables.update(NO_JUMP), iteration()))

            return t.b.while_(carry.initial, before, after)

        self._paths.loop([*more, *self._carried], self._augmented, build)


def _names(target: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]


class _RunTimeTest(Exception):
    """A `while` cannot be unrolled after all."""
