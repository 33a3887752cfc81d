"""Traces the sides of a rule with parameters that have no type, so that one example serves every dtype and rank."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdsl.frontend import calls
from kdsl.frontend.context import PathEnds, Trace
from kdsl.frontend.objects import get_attribute, get_item
from kdsl.frontend.values import Bound, Value
from kdsl.interface.rewrites import Rewrite, Rule
from kdsl.interface.signature import ArraySpec
from kdsl.language.errors import CompileError
from kdsl.library.replacements import ARRAY_METHODS, PUBLIC_NAMES
from kdsl.rewrites.user.calls import Call, Speller, Term
from kdsl.rewrites.user.firings import blame

_SHAPE_ATTRIBUTES = ("shape", "size", "ndim")


@dataclass(frozen=True)
class Variable(Term):
    position: int


def items_of(value: Value) -> Sequence[Value] | None:
    """Of the containers that an example may hold."""
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):
        return [part for item in sorted(value.items(), key=lambda item: str(item[0])) for part in item]
    return value if isinstance(value, tuple | list) else None


def terms_in(value: Value) -> list[Term]:
    inner = value.operands if isinstance(value, Call) else items_of(value) or ()
    return [*([value] if isinstance(value, Term) else []), *(term for item in inner for term in terms_in(item))]


class _Sketch:
    """One side, as far as it can be traced without types."""

    def __init__(self, function: Callable[..., Any], arity: int) -> None:
        self.calls: list[Call] = []
        self.result: Value = None
        self.error: CompileError | None = None
        self._speller = Speller()
        t = Trace(calls.call, lambda array, _: ArraySpec(np.dtype(float), array.ndim))
        t.observer = self._observe
        try:
            self.result = t.written(Trace.call, function, *map(Variable, range(arity)))
        except PathEnds:
            self.error = CompileError("it always raises.", t.positions)
        except CompileError as error:
            self.error = CompileError(error.message, error.positions or t.positions)
        self.captures = bool(t.captured)

    def _observe(
        self, t: Trace, perform: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        if perform is get_attribute and isinstance(args[0], Term) and args[1] in ARRAY_METHODS:
            self._speller.note_method(perform, args, method := Bound(ARRAY_METHODS[args[1]], args[0]))
            return method
        call = self._speller.call_of(perform, args, kwargs)
        picks_item = perform is get_item and isinstance(args[0], tuple | list | dict) and not terms_in(args[1])
        if call is None or picks_item or not terms_in(call.operands):
            return perform(t, *args, **kwargs)
        self.calls.append(call)
        return call


class Example:
    """What the two sides of a rule say, whatever they are applied to."""

    def __init__(self, rewrite: Rewrite) -> None:
        self.rewrite = rewrite
        self.rule: Rule = rewrite.action
        before = _Sketch(self.rule.before, self.rule.arity)
        if before.error:
            advice = "An example cannot branch or loop on its parameters; match a `@kdsl.primitive` instead."
            raise blame(rewrite, f"cannot be traced: {before.error.message} {advice}", before.error.positions)
        terms = terms_in(before.result)
        if not isinstance(before.result, Call) or not set(map(Variable, range(self.rule.arity))) <= set(terms):
            raise blame(rewrite, "needs a first function that computes one value from all of its parameters.", ())
        if before.captures:
            raise blame(rewrite, "names an array in its first function. Make it a parameter.", ())
        self.pattern: Call = before.result
        self.is_elementwise = all(term.is_elementwise for term in terms if isinstance(term, Call))
        self.goes_by_element = self.is_elementwise and _is_for_numbers(_Sketch(self.rule.after, self.rule.arity))
        """Whether arrays are given to `after` one element at a time, so that it may branch and call `math`."""


def _is_for_numbers(side: _Sketch) -> bool:
    if any(map(_needs_arrays, side.calls)):
        return False
    return side.error is not None or not all(call.is_elementwise and call.takes_arrays for call in side.calls)


def _needs_arrays(call: Call) -> bool:
    if call.function is getattr:
        return call.operands[1] in _SHAPE_ATTRIBUTES
    if call.name in ("len", "getitem"):
        return isinstance(call.operands[0], Variable)
    return call.function in PUBLIC_NAMES and not call.is_elementwise and call.function is not ARRAY_METHODS["view"]
