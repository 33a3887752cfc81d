"""Gives what a rewrite returns the type of what it replaces, so that the rest of the kernel stays as it was."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import OpResult, SSAValue

from kdsl.dialects import array, kd
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.structure import defined_in, sources, terminator
from kdsl.dialects.types import ArrayType
from kdsl.frontend.broadcasting import broadcast_to, cast_element, elementwise
from kdsl.frontend.computing import compute
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_number, as_type
from kdsl.frontend.elements import extents_of
from kdsl.frontend.primitives import leaves_of
from kdsl.frontend.selections import selection_of
from kdsl.frontend.values import Array, Scalar, Symbolic, Value, describe, is_known, number_type
from kdsl.interface.dtypes import kind_of
from kdsl.interface.signature import take_apart
from kdsl.language.errors import CompileError

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def conformed(
    t: Trace,
    new: Value,
    old: Value,
    inputs: Sequence[Value] = (),
    views: Sequence[Value] = (),
    *,
    broadcasts: bool = False,
) -> Value:
    """If `old` is an array of its own, rather than a view of one of `views`, the result is none of `inputs` either."""
    if isinstance(old, Array) and (isinstance(new, Array) or number_type(new)):
        if not isinstance(new, Array) or new.ndim <= old.ndim:
            return _as_array(t, new, old, inputs, views, broadcasts)
    elif type := number_type(old):
        if number_type(new := as_number(t, new)):
            _require_kind(new, type.dtype)
            return new if isinstance(new, Scalar) and new.type == type else as_type(t, new, type)
    elif old is None and new is None:
        return None
    elif not isinstance(old, Symbolic) and not isinstance(new, Symbolic):
        wanted, given = take_apart(old), take_apart(new)
        if wanted and given and len(wanted[1]) == len(given[1]):
            pairs = zip(given[1], wanted[1], strict=True)
            return wanted[0].fill([conformed(t, *pair, inputs, views, broadcasts=broadcasts) for pair in pairs])
    raise CompileError(f"it gives {describe(new)} in place of {describe(old)}.")


def _require_kind(new: Value, wanted: np.dtype[Any]) -> None:
    """A conversion may change the width, but not drop a fraction or an imaginary part."""
    given = new.dtype if isinstance(new, Array) else getattr(number_type(new), "dtype", wanted)
    is_exact = is_known(new) and given.kind != "c" and float(new).is_integer() and (wanted.kind != "b" or new in (0, 1))
    if _KINDS[kind_of(given)] > _KINDS[kind_of(wanted)] and not is_exact:
        raise CompileError(f"it gives {given} in place of {wanted}. Cast it, or leave out this dtype with a guard.")


def _as_array(
    t: Trace, new: Value, old: Array, inputs: Sequence[Value], views: Sequence[Value], broadcasts: bool
) -> Value:
    _require_kind(new, old.dtype)
    if not isinstance(new, Array):
        return compute(t, extents_of(t, old), lambda _: cast_element(t, new, old.dtype), old.dtype)
    if (broadcasts or new.ndim < old.ndim) and list(extents_of(t, new)) != list(extents_of(t, old)):
        new = broadcast_to(t, new, extents_of(t, old))
    if new.dtype == old.dtype and (_is_view(old, views) or _is_own(new, inputs)):
        return new
    copy = elementwise(t, lambda element: cast_element(t, element, old.dtype), [new])
    return copy if isinstance(copy, Array) else t.call(np.asarray, copy)


def _is_view(old: Array, views: Sequence[Value]) -> bool:
    if selection_of(old):
        return False
    return not _beneath(old.base).isdisjoint(bases_in(views)) or is_passed_through(old.base)


def _is_own(new: Array, inputs: Sequence[Value]) -> bool:
    """A view will not do, even of a new array: `reshape` tells it from an array in C order."""
    if selection_of(new) or new.view or not new.writable:
        return False
    return isinstance(new.base.owner, array.ComputeOp | array.MatmulOp | kd.AllocOp) and new.base not in bases_in(
        inputs
    )


def bases_in(values: Sequence[Value]) -> list[SSAValue]:
    """To ask a pending selection for its base would pack it."""
    return [leaf.base for leaf in leaves_of(tuple(values)) if isinstance(leaf, Array) and not selection_of(leaf)]


def is_passed_through(result: SSAValue) -> bool:
    """Whether it comes from a primitive that may return an array which it has not made, or a view of one."""
    if not isinstance(result.owner, PrimitiveOp) or not isinstance(result.type, ArrayType):
        return False
    return not _beneath(result) <= {result, *defined_in(result.owner)}


def _beneath(start: SSAValue) -> set[SSAValue]:
    """The arrays that it may be, or be a view of. Unlike `roots_of`, it looks into primitives and stops at products."""
    pending, seen = [start], set[SSAValue]()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if isinstance(value, OpResult) and isinstance(value.op, PrimitiveOp):
                pending.append(terminator(value.op.body.block).operands[value.index])
            elif isinstance(value.owner, array.ViewOp | kd.ViewOp | kd.StridedOp):
                pending.append(value.owner.array)
            else:
                pending += sources(value)
    return seen
