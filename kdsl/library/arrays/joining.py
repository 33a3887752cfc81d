"""Arrays made of pieces of others: joined, repeated, rolled or padded."""

import operator

import numpy as np

from kdsl.language.arrays import allocate, at, compute, each, put, same, stored, stretch
from kdsl.language.primitives import require
from kdsl.library.arrays.basics import along, as_tuple, axis_of, clamped, flat_index, into, replaced, require_equal
from kdsl.library.arrays.registry import Axis, Known, Value, implements
from kdsl.library.arrays.reshaping import flat
from kdsl.library.arrays.shapes import with_rank


@implements(np.concatenate, np.concat)
def concatenate(arrays: Value, /, axis: Known = 0, out: Value = None, *, dtype: Value = None) -> Value:
    if isinstance(arrays, np.ndarray):  # whose length is not known yet
        return into(out, _joined_rows(arrays, axis).astype(dtype or arrays.dtype))
    parts = [flat(each) if axis is None else np.asarray(each) for each in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if len({part.ndim for part in parts}) > 1 or not parts[0].ndim:
        raise ValueError("all the input arrays must have the same number of dimensions, and at least one")
    axis, shape = axis_of(axis or 0, parts[0].ndim), parts[0].shape
    dtype = out.dtype if out is not None else np.result_type(*parts) if dtype is None else dtype
    for part in parts:
        require(np.can_cast(part.dtype, dtype, "same_kind"), "TypeError: Cannot cast the arrays to join to that dtype")
        mismatch = "all dimensions except for the concatenation axis must match"
        require_equal(replaced(shape, axis), replaced(part.shape, axis), mismatch)
    joined, start = allocate(replaced(shape, axis, sum([part.shape[axis] for part in parts])), dtype), 0
    for part in parts:
        _copy_to(joined, axis, start, part)
        start += part.shape[axis]
    return into(out, joined)


def _joined_rows(a: Value, axis: Value) -> Value:
    if len(a) == 0:
        raise ValueError("need at least one array to concatenate")
    if axis is None:
        return flat(a)
    axis = axis_of(axis, a.ndim - 1)
    return np.moveaxis(a, 0, axis).reshape(replaced(a.shape[1:], axis, len(a) * a.shape[axis + 1]))


def _copy_to(target: Value, axis: int, start: Value, part: Value) -> None:
    each(part.shape, lambda *i: put(target, replaced(i, axis, start + i[axis]), at(part, *i)))


@implements(np.stack)
def stack(arrays: Value, axis: Known = 0, out: Value = None, *, dtype: Value = None) -> Value:
    if isinstance(arrays, np.ndarray):
        axis = axis_of(axis, arrays.ndim)
        return concatenate(along(arrays, axis + 1, None), axis, out, dtype=dtype)
    parts = [np.asarray(each) for each in arrays]
    axis = axis_of(axis, 1 + (min([part.ndim for part in parts]) if parts else 0))
    return concatenate([along(part, axis, None) for part in parts], axis, out, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Value, *, dtype: Value = None) -> Value:
    parts = [np.atleast_1d(each) for each in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Value, *, dtype: Value = None) -> Value:
    if isinstance(tup, np.ndarray):
        return concatenate(np.expand_dims(tup, tuple(range(1, 4 - tup.ndim))), dtype=dtype)
    return concatenate([np.atleast_2d(each) for each in tup], dtype=dtype)


@implements(np.dstack)
def dstack(tup: Value) -> Value:
    return concatenate([np.atleast_3d(each) for each in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Value) -> Value:
    if isinstance(tup, np.ndarray):
        return concatenate(np.atleast_2d(tup.T).T[..., None] if tup.ndim < 3 else tup, 1)
    return concatenate([np.atleast_2d(each).T if np.ndim(each) < 2 else each for each in tup], 1)


def _depth(blocks: Value) -> int:
    return 1 + _depth(blocks[0]) if isinstance(blocks, list) and blocks else 0


def _rank(blocks: Value) -> Value:
    return max([0, *[_rank(each) for each in blocks]]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Value, depth: int, ndim: int) -> Value:
    if _depth(blocks) != depth or (isinstance(blocks, list) and not blocks):
        raise ValueError("List depths are mismatched, or a list is empty")
    if depth == 0:
        return with_rank(np.asarray(blocks), ndim)
    return concatenate([_assembled(each, depth - 1, ndim) for each in blocks], -depth)


@implements(np.block)
def block(arrays: Value) -> Value:
    require(isinstance(arrays, list), "`block` takes nested lists.")
    return _assembled(arrays, _depth(arrays), max(_depth(arrays), _rank(arrays)))


@implements(np.append)
def append(arr: Value, values: Value, axis: Axis = None) -> Value:
    return concatenate((arr, values), axis)


@implements(np.tile)
def tile(A: Value, reps: Value) -> Value:
    reps = [operator.index(count) for count in as_tuple(reps)]
    a = with_rank(np.asarray(A), len(reps))
    reps = [*[1] * (a.ndim - len(reps)), *reps]
    shape = [extent * count for extent, count in zip(a.shape, reps, strict=True)]
    if shape and not (same(reps[-1], 1) or same(a.shape[-1], 1)):  # a division for each element would cost too much
        rows = tile(a, (*reps[:-1], 1))[..., None, :]
        return np.broadcast_to(rows, (*shape[:-1], reps[-1], a.shape[-1])).copy().reshape(shape)

    def source(i: Value, extent: Value, count: Value) -> Value:
        return i if same(count, 1) else 0 if same(extent, 1) else i % max(extent, 1)

    return compute(shape, lambda *i: at(a, *[source(*each) for each in zip(i, a.shape, reps, strict=True)]), a.dtype)


@implements(np.resize)
def resize(a: Value, new_shape: Value) -> Value:
    a, shape = flat(a), as_tuple(new_shape)
    return compute(shape, lambda *i: at(a, flat_index(i, shape) % max(len(a), 1)) if len(a) else 0, a.dtype)


@implements(np.repeat, method="repeat")
def repeat(a: Value, repeats: Value, axis: Axis = None) -> Value:
    a = flat(a) if axis is None else np.atleast_1d(a)
    axis = axis_of(axis or 0, a.ndim)
    if np.ndim(repeats) > 0:
        return _repeat_each(a, np.asarray(repeats), axis)
    count = int(repeats)
    shape = replaced(a.shape, axis, a.shape[axis] * count)
    return compute(shape, lambda *i: at(a, *replaced(i, axis, i[axis] // max(count, 1))), a.dtype)


def _repeat_each(a: Value, repeats: Value, axis: int) -> Value:
    require(np.can_cast(repeats.dtype, np.intp), "TypeError: `repeat` takes counts that are integers")
    counts = np.broadcast_to(repeats, a.shape[axis]).astype(np.intp)
    if np.any((counts < 0) | (counts > 2**62 // max(len(counts), 1))):
        raise ValueError("repeats may not contain negative values, or huge ones")
    ends = np.cumsum(counts)
    length = ends[-1] if len(ends) else 0
    result = allocate(replaced(a.shape, axis, length), a.dtype)

    def spread(*i: Value) -> None:
        end = min(at(ends, i[axis]), length)
        for k in range(max(end - at(counts, i[axis]), 0), end):
            put(result, replaced(i, axis, k), at(a, *i))

    each(a.shape, spread)
    return result


@implements(np.roll)
def roll(a: Value, shift: Value, axis: Axis = None) -> Value:
    a = np.asarray(a)
    if axis is None:
        return roll(flat(a), shift, 0).reshape(a.shape)
    shifts, axes = as_tuple(shift), [axis_of(each, a.ndim) for each in as_tuple(axis)]
    shifts, axes = shifts * (len(axes) if len(shifts) == 1 else 1), axes * (len(shifts) if len(axes) == 1 else 1)
    moves = list(zip(axes, shifts, strict=True))
    totals = {k: sum([int(by) for own, by in moves if own == k]) % max(a.shape[k], 1) for k in axes}

    def source(k: int, i: Value) -> Value:
        return i if k not in totals else i - totals[k] + a.shape[k] if i < totals[k] else i - totals[k]

    return compute(a.shape, lambda *i: at(a, *[source(*each) for each in enumerate(i)]), a.dtype)


def _pairs(values: Value, ndim: int) -> list[Value]:
    """A value for before and one for after each axis."""
    if isinstance(values, np.ndarray):
        table = stretch(values, (ndim, 2))
        return [(table[k, 0], table[k, 1]) for k in range(ndim)]
    rows = as_tuple(values)
    rows = [as_tuple(row) for row in rows] if np.ndim(rows[0]) else [rows]
    if len(rows) not in (1, ndim) or [row for row in rows if len(row) not in (1, 2)]:
        raise ValueError("the widths or values of `pad` could not be broadcast to a pair for each axis")
    return [(row[0], row[-1]) for row in rows] * (ndim if len(rows) == 1 else 1)


def _continued(mode: str, i: Value, extent: Value) -> Value:
    """The index inside an axis that stands for `i`, which may lie outside."""
    if mode == "edge":
        return clamped(i, extent)
    if mode == "wrap":
        return i % max(extent, 1)
    if (i >= 0) & (i < extent):
        return i
    mirror = 2 * extent - (2 if mode == "reflect" else 1)
    phase = i % max(mirror + (mode == "symmetric"), 1)
    return min(phase, mirror - phase)


@implements(np.pad)
def pad(array: Value, pad_width: Value, mode: str = "constant", *, constant_values: Value = 0) -> Value:
    require(
        mode in ("constant", "edge", "reflect", "symmetric", "wrap"),
        "`pad` in a kernel takes the modes constant, edge, reflect, symmetric and wrap.",
    )
    a = np.asarray(array)
    widths = [(operator.index(before), operator.index(after)) for before, after in _pairs(pad_width, a.ndim)]
    for (before, after), extent in list(zip(widths, a.shape, strict=True)):
        if (before < 0) | (after < 0) | (before > 2**60) | (after > 2**60):
            raise ValueError("the widths of `pad` cannot be negative, or huge")
        if mode != "constant" and (extent == 0) & (before + after > 0):
            raise ValueError("can't extend an empty axis using modes other than 'constant'")
    fills = [[_fill(value, a.dtype) for value in pair] for pair in _pairs(constant_values, a.ndim)]

    def filled(i: Value, axis: int) -> Value:
        """In the corners, later axes win."""
        if axis < 0:
            return at(a, *i)
        return fills[axis][0] if i[axis] < 0 else fills[axis][1] if i[axis] >= a.shape[axis] else filled(i, axis - 1)

    def element(*padded: Value) -> Value:
        i = [k - before for k, (before, _) in zip(padded, widths, strict=True)]
        if mode == "constant":
            return filled(i, a.ndim - 1)
        return at(a, *[_continued(mode, *each) for each in zip(i, a.shape, strict=True)])

    return compute([extent + sum(pair) for extent, pair in zip(a.shape, widths, strict=True)], element, a.dtype)


def _fill(value: Value, dtype: Value) -> Value:
    """NumPy makes an array of the values first, so that Python's numbers wrap as its own do."""
    return stored(np.dtype(type(value)).type(value), dtype)
