"""Where `blocks` and `threads` loops may stand, and `kdsl.shared` and the atomics."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.types import array_type
from kdsl.frontend.context import Trace
from kdsl.frontend.conversions import as_element, as_index, as_number
from kdsl.frontend.elements import extents_of, parts_at, require_writable
from kdsl.frontend.indexing import checked_index
from kdsl.frontend.values import Array, Scalar, Value, describe, numpy_type, required_type
from kdsl.interface.dtypes import kind_of
from kdsl.language import arrays, atomics
from kdsl.language.errors import CompileError
from kdsl.language.loops import shared

_COMBINERS = {
    "atomic_add": {"b": "ori", "i": "addi", "u": "addi", "f": "addf", "c": "addf"},
    "atomic_min": {"b": "andi", "i": "minsi", "u": "minui", "f": "min"},
    "atomic_max": {"b": "ori", "i": "maxsi", "u": "maxui", "f": "max"},
}


@contextmanager
def inside_loop(t: Trace, placement: str | None) -> Iterator[None]:
    outer = t.placement
    if placement == kd.BLOCKS and outer:
        raise CompileError("A `blocks` loop cannot stand inside another. Give one loop a tuple of extents.")
    if placement == kd.THREADS and not outer:
        raise CompileError("A `threads` loop must stand inside a `blocks` loop. Or use `kdsl.parallel`.")
    t.placement = placement or outer
    try:
        yield
    finally:
        t.placement = outer


def _shared(t: Trace, shape: Value, dtype: Value = float) -> Value:
    if t.placement != kd.BLOCKS:
        raise CompileError("`kdsl.shared` must stand inside a `blocks` loop, and outside its `threads` loops.")
    array: Array = t.call(arrays.allocate, shape, dtype)
    assert isinstance(array.base.owner, Operation)
    array.base.owner.attributes[kd.SHARED] = UnitAttr()
    return array


def _atomic(name: str, t: Trace, a: Value, index: Value, v: Value, *new: Value) -> Scalar:
    if not isinstance(a, Array):
        raise CompileError(f"`{name}` takes an array, not {describe(a)}.")
    items, values = index if isinstance(index, tuple) else (index,), [as_number(t, each) for each in (v, *new)]
    try:
        atomics.require_operands(name, a.dtype, a.ndim, len(items), *(required_type(each).dtype for each in values))
    except TypeError as error:
        raise CompileError(f"TypeError: {error}.") from None
    axes = enumerate(zip(items, extents_of(t, a), strict=True))
    indices = [checked_index(t, as_index(t, item), extent, axis) for axis, (item, extent) in axes]
    operands = [as_element(t, each, a.dtype) for each in values]
    require_writable(t, a)
    b, types, olds = t.b, [array_type(a.base).scalar], list[SSAValue]()
    for place, *parts in zip(parts_at(a, indices), *operands, strict=True):
        access = [parts[-1], a.base, *map(b.value, place)]
        if new:
            olds += b.create(kd.CompareSwapOp, [parts[0], *access], types).results
        else:
            olds += b.create(kd.AtomicOp, access, types, combiner=_COMBINERS[name][kind_of(a.dtype)]).results
    return Scalar.of(olds, numpy_type(a.dtype))


def _combining(name: str, t: Trace, a: Value, index: Value, v: Value) -> Scalar:
    return _atomic(name, t, a, index, v)


BY_HAND: dict[Any, Callable[..., Value]] = {
    shared: _shared,
    atomics.atomic_cas: lambda t, a, index, old, new: _atomic("atomic_cas", t, a, index, old, new),
    **{getattr(atomics, name): functools.partial(_combining, name) for name in _COMBINERS},
}
