"""Where run-time paths meet: the one form that a name's values take there, and the branch that carries them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, SSAValue

from kdsl.dialects.builder import Nesting
from kdsl.dialects.locations import suggest_name
from kdsl.dialects.types import ArrayType, scalar_type
from kdsl.frontend.context import PathEnds, Trace
from kdsl.frontend.conversions import as_type
from kdsl.frontend.elements import in_ir, is_writable, origin_of
from kdsl.frontend.values import (
    BOOL,
    Array,
    MaybeUnbound,
    Scalar,
    Symbolic,
    Unusable,
    Value,
    describe,
    is_known,
    number_type,
    part_count,
    promoted,
)
from kdsl.interface.signature import NEW_ARRAY, Constant, ScalarSpec, Shell, take_apart
from kdsl.language.errors import CompileError

UNBOUND = object()
UNREAD = object()
"""Stands for a value on a path that never reads it."""


@dataclass(frozen=True)
class _Arrays:
    type: ArrayType
    writable: bool | None  # None where it depends on the run


@dataclass(frozen=True)
class _Fields:
    shell: Shell
    forms: tuple["Form", ...]


@dataclass(frozen=True)
class _Optional:
    form: "Form"


type Form = Constant | ScalarSpec | _Arrays | _Fields | _Optional | Unusable
"""A `Constant` is the same on every path, and so takes no IR value."""
type Variables = dict[str, Value]
NOTHING: Form = Constant(UNREAD)


def varying_form(value: Value) -> Form:
    """The form in which every number and array of `value` may differ between paths."""
    if isinstance(value, MaybeUnbound):
        return _Optional(varying_form(value.value))
    if isinstance(value, Array):
        writable = value.writable if isinstance(value.writable, bool) else None
        return _Arrays(ArrayType.of(value.dtype, value.ndim), writable)
    if isinstance(value, Unusable):
        return value
    if type := number_type(value):
        return type
    if parts := _record_parts(value):
        return _Fields(parts[0], tuple(map(varying_form, parts[1])))
    return Constant(value) if is_known(value) else Unusable(f"{describe(value)} that was made under run-time control")


def _record_parts(value: Value) -> tuple[Shell, tuple[Value, ...]] | None:
    return None if isinstance(value, Symbolic) else take_apart(value)


def widened(form: Form, value: Value) -> Form:
    """The least form that holds `value` as well as all that `form` holds."""
    if value is UNREAD or isinstance(form, Unusable) or form == Constant(value):
        return form
    if form == NOTHING:
        return varying_form(value)
    if isinstance(value, Unusable):
        return value
    if value is UNBOUND or isinstance(value, MaybeUnbound) or isinstance(form, _Optional) or form == Constant(UNBOUND):
        return _widened_optional(form, value)
    if isinstance(form, Constant) and number_type(form.value) and number_type(value):
        return holding(widened(varying_form(form.value), value), form.value)
    if isinstance(form, Constant):
        if (parts := _record_parts(form.value)) is not None:
            form = _Fields(parts[0], tuple(map(Constant, parts[1])))
        elif isinstance(general := varying_form(form.value), Constant | Unusable):
            return Unusable(f"{describe(form.value)} on one path and {_other(form.value, value)} on another")
        else:
            form = general
    if isinstance(form, ScalarSpec) and (type := number_type(value)):
        return holding(promoted(form, type), value)
    if isinstance(form, _Arrays) and isinstance(value, Array) and form.type == ArrayType.of(value.dtype, value.ndim):
        return form if form.writable is value.writable else _Arrays(form.type, None)
    parts = _record_parts(value)
    if isinstance(form, _Fields) and parts and (parts[0], len(parts[1])) == (form.shell, len(form.forms)):
        forms = tuple(map(widened, form.forms, parts[1]))
        return next((field for field in forms if isinstance(field, Unusable)), _Fields(form.shell, forms))
    return Unusable(f"{_describe_form(form)} on one path and {describe(value)} on another")


def holding(form: Form, value: Value) -> Form:
    """A constant such as `sys.maxsize` keeps a variable wide enough for itself."""
    if isinstance(form, ScalarSpec) and form.dtype.kind in "iu" and not form.python and type(value) is int:
        if not np.iinfo(form.dtype).min <= value <= np.iinfo(form.dtype).max and form.dtype != np.uint64:
            return ScalarSpec(np.dtype(np.int64), python=False)
    return form


def _widened_optional(form: Form, value: Value) -> Form:
    inner = form.form if isinstance(form, _Optional) else NOTHING if form == Constant(UNBOUND) else form
    if isinstance(inner, Constant) and inner != NOTHING:
        inner = varying_form(inner.value)  # it may have been computed inside a branch
    if value is not UNBOUND:
        inner = widened(inner, value.value if isinstance(value, MaybeUnbound) else value)
    return inner if isinstance(inner, Unusable) else _Optional(inner)


def _other(first: Value, second: Value) -> str:
    return "a different one" if describe(first) == describe(second) else describe(second)


def _describe_form(form: Form) -> str:
    if isinstance(form, _Arrays):
        return f"a {form.type.rank}-d {form.type.dtype} array"
    return f"a {form.shell.kind.__name__} of {len(form.forms)}" if isinstance(form, _Fields) else "a number"


def flatten(t: Trace, form: Form, value: Value) -> list[SSAValue]:
    """The IR values that carry `value` in `form`."""
    absent = value is UNREAD or value is UNBOUND
    match form:
        case ScalarSpec(dtype):
            return (
                [t.b.constant(0, scalar_type(dtype))] * part_count(dtype) if absent else as_type(t, value, form).parts
            )
        case _Arrays(type, writable):
            array = Array(t.b.nothing(type), t.b.constant(2 * NEW_ARRAY)) if absent else value
            return [in_ir(t, array), origin_of(t, array), *([is_writable(t, array)] if writable is None else [])]
        case _Fields(_, forms):
            t.freeze(value)  # a change would not reach the copy that is made on the other side
            parts = None if absent else take_apart(value)
            fields = parts[1] if parts else [UNREAD] * len(forms)
            return [part for pair in zip(forms, fields, strict=True) for part in flatten(t, *pair)]
        case _Optional(inner) if isinstance(value, MaybeUnbound):
            return [value.is_bound, *flatten(t, inner, value.value)]
        case _Optional(inner):
            return [t.b.constant(value is not UNBOUND, i1), *flatten(t, inner, value)]
    return []


def rebuild(form: Form, values: Iterator[SSAValue], name: str | None = None) -> Value:
    match form:
        case ScalarSpec(dtype):
            parts = list(itertools.islice(values, part_count(dtype)))
            for part in parts:
                suggest_name(part, name)
            return Scalar.of(parts, form)
        case _Arrays(_, writable):
            suggest_name(value := next(values), name)
            return Array(value, next(values), None, next(values) if writable is None else writable)
        case _Fields(shell, forms):
            return shell.fill([rebuild(field, values, name) for field in forms])
        case _Optional(inner):
            suggest_name(is_bound := next(values), name and f"{name}_is_bound")
            return MaybeUnbound(rebuild(inner, values, name), is_bound)
        case Constant(known):
            return known
    return form


def flatten_all(t: Trace, forms: Mapping[str, Form], variables: Variables) -> list[SSAValue]:
    return [part for name, form in forms.items() for part in flatten(t, form, variables.get(name, UNBOUND))]


def rebuild_all(forms: Mapping[str, Form], values: Sequence[SSAValue]) -> Variables:
    remaining = iter(values)
    return {name: rebuild(form, remaining, name.lstrip("$")) for name, form in forms.items()}


def branch(t: Trace, condition: Scalar, arms: Sequence[Callable[[], Variables]], outer: Variables) -> Variables:
    """Trace both arms, and merge the variables that they leave. `outer` has what was in scope before."""
    b, blocks, positions = t.b, (Block(), Block()), t.positions
    outcomes: list[Variables | None] = []
    for block, arm in zip(blocks, arms, strict=True):
        with b.inside(block, Nesting.BRANCH), t.on_new_path():
            try:
                outcomes.append(arm())
            except PathEnds:
                outcomes.append(None)
        t.move_to(positions)
    merged: Variables = {}
    forms: dict[str, Form] = {}
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome or ()):
        values = [UNREAD if outcome is None else outcome.get(name, UNBOUND) for outcome in outcomes]
        first, second = values if values[0] is not UNREAD else values[::-1]
        if first is second or (second is UNREAD and (first is outer.get(name) or _outlives_paths(first))):
            merged[name] = first
        elif isinstance(first, bool) and isinstance(second, bool):
            merged[name] = condition if values[0] else Scalar(b.not_(condition.value), BOOL)
        else:
            forms[name] = widened(
                NOTHING if second is UNREAD else _starting_form(first), first if second is UNREAD else second
            )
    for block, outcome in zip(blocks, outcomes, strict=True):
        with b.inside(block, Nesting.BRANCH):
            # An arm that raises hands on what it found, where that fits, so that a reduction still looks like one.
            unread = {name: outer[name] if _has_form(outer.get(name), form) else UNREAD for name, form in forms.items()}
            try:
                parts = flatten_all(t, forms, unread if outcome is None else outcome)
            except PathEnds:  # a constant does not fit the merged type
                parts = flatten_all(t, forms, unread)
            b.create(scf.YieldOp, parts)
    results = b.branch(condition.value, *blocks).results
    if outcomes == [None, None]:
        raise PathEnds
    return merged | rebuild_all(forms, results)


def _has_form(value: Value, form: Form) -> bool:
    return isinstance(value, Scalar) and value.type == form


def _starting_form(value: Value) -> Form:
    return varying_form(value) if isinstance(value, MaybeUnbound | Unusable) else Constant(value)


def _outlives_paths(value: Value) -> bool:
    return value is UNBOUND or value is UNREAD or isinstance(value, Unusable) or is_known(value)


def choose(t: Trace, condition: bool | Scalar, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
    """`yes() if condition else no()`"""
    if not isinstance(condition, Scalar):
        return yes() if condition else no()
    result = branch(t, condition, (lambda: {"": yes()}, lambda: {"": no()}), {})[""]
    if isinstance(result, Unusable):
        raise CompileError(f"This is {result.reason}. Where run-time paths meet, only the types of numbers may differ.")
    return result
