"""NumPy's broadcasting, decided at run time, and the operations that work element by element under it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import is_pure
from kdsl.dialects import kd
from kdsl.dialects.opcodes import integer_of, is_arithmetic
from kdsl.dialects.structure import body_ops, erase
from kdsl.frontend.computing import compute, each
from kdsl.frontend.context import PathEnds, Trace
from kdsl.frontend.conversions import as_element, as_number, as_type, real_and_imag
from kdsl.frontend.elements import element_at, extents_of, require_writable, store_at, viewed
from kdsl.frontend.memory_order import ordered_like
from kdsl.frontend.selections import Selection, common_mask
from kdsl.frontend.values import Array, Indices, Scalar, Value, numpy_type, required_type
from kdsl.interface.abi import MAX_ERROR_VALUES
from kdsl.language.errors import CompileError


def is_array_like(value: Value) -> bool:
    return isinstance(value, Array | list | range) or type(value) is tuple


def as_operand(t: Trace, value: Value) -> Value:
    """A sequence as an array, and a 0-d array as its element."""
    return as_number(t, t.call(np.asarray, value) if is_array_like(value) and not isinstance(value, Array) else value)


def _require(t: Trace, holds: Sequence[SSAValue], message: str, *shapes: Indices) -> None:
    """`message` has a `{}` for each shape. Where they have too many axes to show, their last ones are."""
    most = MAX_ERROR_VALUES if sum(map(len, shapes)) <= MAX_ERROR_VALUES else MAX_ERROR_VALUES // len(shapes)
    texts = [",".join(["..."] * (len(shape) > most) + ["{}"] * len(shape[-most:])) for shape in shapes]
    texts = [f"({text}{',' * (len(shape) == 1)})" for text, shape in zip(texts, shapes, strict=True)]
    t.check(t.b.all(holds), ValueError, message.format(*texts), *(n for shape in shapes for n in shape[-most:]))


def _includes(whole: SSAValue, part: SSAValue) -> bool:
    """Whether the extent `part` is already known to broadcast to `whole`."""
    pending, seen = [whole], set()
    while pending and part not in seen:
        seen.add(extent := pending.pop())
        pending += [x for x in extent.owner.operands if x not in seen] if isinstance(extent.owner, kd.MeetOp) else ()
    return part in seen or integer_of(part) == 1


def _fits(t: Trace, own: SSAValue, full: SSAValue) -> SSAValue:
    b = t.b
    return (
        b.constant(True, i1)
        if _includes(full, own)
        else b.any([b.op("usually", b.op("eq", full, own)), b.op("eq", own, 1)])
    )


def broadcast_shapes(t: Trace, shapes: Sequence[Indices]) -> Indices:
    b, common = t.b, shapes[0] if shapes else ()
    for shape in shapes[1:]:
        rank, holds, extents = max(len(common), len(shape)), [], []
        for x, y in zip(*([*[b.constant(1)] * (rank - len(own)), *own] for own in (common, shape)), strict=True):
            if _includes(x, y) or _includes(y, x):
                extents.append(x if _includes(x, y) else y)
            else:
                holds.append(b.any([_fits(t, y, x), b.op("eq", x, 1)]))
                extents.append(b.op("meet", *((x, y) if integer_of(y) is None else (y, x))))
        _require(t, holds, "operands could not be broadcast together with shapes {} {}", common, shape)
        common = extents
    return common


def _stretched(t: Trace, array: Array, shape: Indices) -> Array:
    own = extents_of(t, array)

    def place(indices: Indices) -> Indices:
        axes = zip(indices[::-1], own[::-1], shape[::-1], strict=False)
        return [*[t.b.constant(0)] * (len(own) - len(shape)), *[t.b.op("stretch", *axis) for axis in axes][::-1]]

    return viewed(array, shape, place)


def broadcast_to(t: Trace, array: Array, shape: Indices) -> Array:
    """As in an assignment, the array may have further leading axes of extent 1."""
    own = extents_of(t, array)
    wanted = [*[t.b.constant(1)] * (len(own) - len(shape)), *shape]
    holds = [_fits(t, *pair) for pair in zip(own[::-1], wanted[::-1], strict=False)]
    _require(t, holds, "could not broadcast input array from shape {} into shape {}", own, shape)
    return replace(_stretched(t, array, shape), writable=False)


def elementwise(t: Trace, function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """`function` takes the elements of those operands that are arrays, and the others as they are."""
    operands = [as_operand(t, operand) for operand in operands]
    if (selected := _on_selections(t, function, operands)) is not None:
        return selected
    shape = broadcast_shapes(t, [extents_of(t, x) for x in operands if isinstance(x, Array)])
    if not shape:
        return function(*operands)
    views = [_stretched(t, x, shape) if isinstance(x, Array) else x for x in operands]
    result = compute(t, shape, lambda at: _on_elements(t, function, views, at))
    _maker_of(result).attributes[kd.ANY_ORDER] = UnitAttr()
    _check_before(t, _maker_of(result))
    for new in result if isinstance(result, tuple) else (result,):
        ordered_like(t, new, *operands)
    return result


def _maker_of(result: Value) -> Operation:
    op: Operation = (result[0] if isinstance(result, tuple) else result).base.owner
    return op


def _on_selections(t: Trace, function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """None unless the elements that were not selected can take part, and do no harm."""
    if (mask := common_mask(operands)) is None:
        return None
    shape = extents_of(t, mask)
    dense = [viewed(x.dense, shape, lambda at: at) if isinstance(x, Selection) else x for x in operands]
    result = elementwise(t, function, dense)
    if not is_pure(_maker_of(result)):
        return erase(_maker_of(result))
    return tuple(Selection(t, mask, x) for x in result) if isinstance(result, tuple) else Selection(t, mask, result)


def _on_elements(t: Trace, function: Callable[..., Value], operands: Sequence[Value], at: Indices) -> Value:
    in_library, t.in_library = t.in_library, True  # arrays wrap without a warning
    result = function(*(element_at(t, x, at) if isinstance(x, Array) else x for x in operands))
    t.in_library = in_library
    return result


def _check_before(t: Trace, op: Operation) -> None:
    """NumPy converts a scalar operand once, even if there are no elements, so its checks leave the body."""
    block = op.regions[0].block
    if not any(isinstance(inner, kd.CheckOp) for inner in block.ops):
        return
    inside: set[SSAValue] = set(block.args)
    for inner in body_ops(block):
        if inside.isdisjoint(inner.operands) and (is_arithmetic(inner) or isinstance(inner, kd.CheckOp)):
            assert op.parent is not None
            op.parent.insert_op_before(block.detach_op(inner), op)
            if isinstance(inner, kd.CheckOp) and integer_of(inner.condition) == 0:
                raise PathEnds
        else:
            inside.update(inner.results)


def cast_element(t: Trace, element: Value, dtype: np.dtype[Any]) -> Scalar:
    """As `astype` does: nothing is checked, and an imaginary part is dropped."""
    return as_type(t, element if dtype.kind in "cb" else real_and_imag(element)[0], numpy_type(dtype))


def snapshot(t: Trace, array: Array) -> Array:
    """A copy, so that writing cannot change what is still to be read. It goes where nothing overlaps."""
    copy: Array = compute(t, extents_of(t, array), lambda at: element_at(t, array, at))
    return copy


def assign(t: Trace, target: Array, value: Value) -> None:
    """`target[...] = value`"""
    require_writable(t, target)
    shape = extents_of(t, target)
    if not is_array_like(value):
        parts = as_element(t, value, target.dtype)
        each(t, shape, lambda at: store_at(t, target, at, parts))
        return
    copy = snapshot(t, value) if isinstance(value, Array) else t.call(np.array, value, target.dtype)
    source = broadcast_to(t, copy, shape)
    each(t, shape, lambda at: store_at(t, target, at, cast_element(t, element_at(t, source, at), target.dtype).parts))


def update(t: Trace, name: str, function: Callable[..., Value], target: Array, operand: Value) -> None:
    """`target op= operand`. Each element is read where it is written, so that a parallel loop sees a reduction."""
    require_writable(t, target)
    operand = as_operand(t, operand)
    if isinstance(target, Selection) and (result := _on_selections(t, function, [target, operand])):
        require_castable(name, result.dtype, target.dtype)
        target.dense = t.call(np.asarray, result.dense, target.dtype)
        return
    shape = extents_of(t, target)
    if isinstance(operand, Array):
        if operand.ndim > target.ndim:
            t.fail(ValueError, "non-broadcastable output operand: it has fewer axes than the other operand")
        operand = broadcast_to(t, snapshot(t, operand), shape)

    def step(at: Indices) -> None:
        result = _on_elements(t, function, [target, operand], at)
        require_castable(name, required_type(result).dtype, target.dtype)
        store_at(t, target, at, cast_element(t, result, target.dtype).parts)

    _check_before(t, each(t, shape, step))


def require_castable(name: str, source: np.dtype[Any], target: np.dtype[Any], casting: Any = "same_kind") -> None:
    if not np.can_cast(source, target, casting):
        raise CompileError(f"TypeError: Cannot cast `{name}` from {source} to {target} with casting rule {casting!r}")
