"""Applies rules while a kernel is traced, where operations are still whole and as the user wrote them.

In the IR, `x.T` is gone, `x.sum()` is a nest of regions, and a complex product is six ops.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from kdsl.analysis.memory import foreign_calls_in, roots_of, writers_in
from kdsl.dialects.builder import Mark
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.structure import captured_by, erase
from kdsl.dialects.types import ArrayType
from kdsl.frontend.broadcasting import assign, elementwise, require_castable
from kdsl.frontend.calls import MAX_CALL_DEPTH
from kdsl.frontend.context import PathEnds, Trace
from kdsl.frontend.objects import get_item
from kdsl.frontend.primitives import leaves_of
from kdsl.frontend.selections import Selection
from kdsl.frontend.values import Array, Scalar, Value, is_known, number_type
from kdsl.interface.dtypes import kind_of
from kdsl.interface.rewrites import Rewrite
from kdsl.language.errors import RewriteError
from kdsl.language.marks import is_primitive
from kdsl.rewrites.user.calls import Call, Speller
from kdsl.rewrites.user.examples import Example
from kdsl.rewrites.user.firings import Fired, Firing, certain_failure, never_settles, raised
from kdsl.rewrites.user.matching import Match, matches
from kdsl.rewrites.user.results import bases_in, conformed
from kdsl.rewrites.user.values import guard_holds

_DEEPEST = MAX_CALL_DEPTH - 8  # calls, for a rule that applies within what a rule gave


@dataclass(frozen=True)
class _History:
    result: Value
    start: Mark
    end: Mark
    makers: tuple[Rewrite, ...]
    captured: Sequence[SSAValue]  # the arrays that a primitive uses, whether it is given them or not
    selections: Mapping[Selection, Array]  # the `dense` of each, which an update exchanges rather than writes


class RuleObserver:
    """For `Trace.observer`. It remembers the call that gave each value."""

    def __init__(self, examples: Sequence[Example], fired: Fired) -> None:
        self._examples, self._fired = examples, fired
        self._speller = Speller()
        self._sources: dict[int, Call] = {}
        self._histories: dict[Call, _History] = {}
        self._applying: list[Rewrite] = []

    def __call__(
        self, t: Trace, perform: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        call = self._speller.call_of(perform, args, kwargs)
        if call is None or (
            perform is get_item and not isinstance(args[0], Array) and id(args[0]) not in self._sources
        ):
            self._speller.note_method(perform, args, result := perform(t, *args, **kwargs))
            return result
        start, found = t.b.mark(), self._find(t, call)
        if found and call.into:
            ufunc, target = call.into
            result = self._apply(t, *found, call, t.call(ufunc, *call.operands[: ufunc.nin]))
            require_castable(ufunc.__name__, dtype_of(result), target.dtype)
            assign(t, target, result)
            return target
        result = perform(t, *args, **kwargs)
        self._speller.note_method(perform, args, result)
        is_value = isinstance(result, Scalar | Array | tuple) and not is_known(result)
        is_operand = any(result is operand for operand in call.operands)
        if found and is_primitive(call.function):
            replaced = t.b.last
            result = self._apply(t, *found, call, result)
            if not any(output.first_use for output in replaced.results):
                erase(replaced)  # with its effects
        elif found and is_value:
            # As with `out=`, which has changed what the replacement would read.
            if not (is_operand and any(map(_written_by, t.b.built_since(start) or ()))):
                result = self._apply(t, *found, call, result)
        elif is_value and not call.into and not is_operand:
            # The kernel may go on to change a list that it has passed.
            call = replace(call, operands=tuple(list(each) if type(each) is list else each for each in call.operands))
            self._sources.setdefault(id(result), call)
            used = captured_by(t.b.last) if is_primitive(call.function) else ()
            captured = [value for value in used if isinstance(value.type, ArrayType)]
            selections = {it: it.dense for it in leaves_of((call.operands, result)) if isinstance(it, Selection)}
            self._histories[call] = _History(result, start, t.b.mark(), tuple(self._applying), captured, selections)
        return result

    def _find(self, t: Trace, call: Call) -> tuple[Example, Match] | None:
        for example in self._examples:
            rewrite = example.rewrite
            for match in matches(example.pattern, call, lambda value: self._sources.get(id(value))):
                makers = [*self._applying, *(each for inner in match.inner for each in self._histories[inner].makers)]
                if (rewrite.once and rewrite in makers) or not all(self._still_holds(t, each) for each in match.inner):
                    continue
                try:
                    if guard_holds(t, example.rule, match.values):
                        return example, match
                except Exception as error:
                    raise raised(rewrite, error, call.name, t.positions) from error
        return None

    def _still_holds(self, t: Trace, call: Call) -> bool:
        """Whether making the call again now would give what its result now holds."""
        history = self._histories[call]
        if any(selection.dense is not dense for selection, dense in history.selections.items()):
            return False
        read = [*bases_in(call.operands), *history.captured]
        for arrays, mark in ((read, history.start), (bases_in([history.result]), history.end)):
            if arrays:
                ops = t.b.built_since(mark)
                if ops is None or any(map(foreign_calls_in, ops)):
                    return False
                if any(_may_share(t, x, y) for op in ops for x in _written_by(op) for y in arrays):
                    return False
        return True

    def _apply(self, t: Trace, example: Example, match: Match, call: Call, old: Value) -> Value:
        rewrite, positions = example.rewrite, t.positions
        if self._applying and max(len(self._applying), t.depth) >= _DEEPEST:
            raise never_settles(rewrite, call.name, t.located_at or positions)
        outer = t.located_at
        t.located_at = located_at = outer or positions
        self._applying.append(rewrite)
        try:
            new = replacement(t, example, match.values, old, views=call.operands)
        except RewriteError:
            raise
        except PathEnds:
            raise raised(rewrite, certain_failure(t.b), call.name, positions) from None
        except Exception as error:
            raise raised(rewrite, error, call.name, tuple(dict.fromkeys((*positions, *t.positions)))) from error
        finally:
            self._applying.pop()
            t.located_at = outer
        t.wrapping.note_cast(old)  # it no longer runs, so it cannot wrap
        self._fired[Firing(rewrite.name, "traced", call.name, located_at)] = None
        return new


def replacement(t: Trace, example: Example, values: Sequence[Value], old: Value, views: Sequence[Value] = ()) -> Value:
    """`after` of the values, in the type of `old`, which may be a view of one of `views`."""
    after = functools.partial(_call_as_written, t, example.rule.after)

    def build(values: Sequence[Value]) -> Value:
        by_element = example.goes_by_element and any(isinstance(value, Array) for value in values)
        return elementwise(t, after, values) if by_element else after(*values)

    new = build(values)
    if _is_inexact(old) and _is_inexact(new) and dtype_of(new).itemsize < dtype_of(old).itemsize:
        # As in `math.log(1 + x32)` and `np.log(1.0 + x8)`: the kernel's spelling was more precise than the example's.
        widens = _is_inexact if any(_is_inexact(value) and not is_known(value) for value in values) else _is_run_time
        new = build([t.call(dtype_of(old).type, value) if widens(value) else value for value in values])
    return conformed(t, new, old, values, views, broadcasts=example.is_elementwise)


def _call_as_written(t: Trace, function: Value, *args: Value) -> Value:
    t.in_library = False
    return t.written(Trace.call, function, *args)


def dtype_of(value: Value) -> np.dtype[Any]:
    typed = value if isinstance(value, Array) else number_type(value)
    return typed.dtype if typed else np.dtype(object)


def _is_run_time(value: Value) -> bool:
    return isinstance(value, Scalar | Array)


def _is_inexact(value: Value) -> bool:
    return _is_run_time(value) and kind_of(dtype_of(value)) == "f"


def _written_by(op: Operation) -> list[SSAValue]:
    return [operand for writer in writers_in(op) for operand in writer.operands if isinstance(operand.type, ArrayType)]


def _may_share(t: Trace, x: SSAValue, y: SSAValue) -> bool:
    roots = roots_of(x), roots_of(y)
    # A loop that is still being traced may come to carry anything, and a primitive may return what it captures.
    if any(_is_carried(t, root) or isinstance(root.owner, PrimitiveOp) for root in roots[0] | roots[1]):
        return True
    return not roots[0].isdisjoint(roots[1]) or all(any(root.owner is t.body for root in each) for each in roots)


def _is_carried(t: Trace, value: SSAValue) -> bool:
    return isinstance(value, BlockArgument) and value.owner is not t.body
