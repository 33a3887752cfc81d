"""The places where a mask is true."""

import operator
from collections.abc import Callable

import numpy as np

from kdsl.language.arrays import allocate, at, compute, each, fold, put
from kdsl.library.arrays.basics import flat_index
from kdsl.library.arrays.registry import Value, implements
from kdsl.library.arrays.scans import CHUNK, chunk_count, chunk_length


def selected(mask: Value, dtypes: Value, elements: Callable[..., Value], total: Value = None) -> Value:
    """One vector for each dtype, of the `elements(i, j, ...)` where the mask is true. Threads take chunks of rows."""
    length = mask.shape[-1]
    chunks = (*mask.shape[:-1], chunk_count(length))

    def count(*i: Value) -> Value:
        row, first = i[:-1], i[-1] * CHUNK
        return fold((chunk_length(i[-1], length),), lambda k: at(mask, *row, first + k), operator.add, np.int32(0))

    ends = np.cumsum(compute(chunks, count, np.intp).flatten())
    total = (at(ends, len(ends) - 1) if len(ends) else 0) if total is None else total
    results = [allocate(total, dtype) for dtype in dtypes]

    def fill(*i: Value) -> None:
        chunk, k = flat_index(i, chunks), i[-1] * CHUNK
        slot, end = at(ends, chunk - 1) if chunk > 0 else np.intp(0), min(at(ends, chunk), total)
        while (slot < end) & (k < length):  # with no branch on the mask, which would be mispredicted
            for result, element in list(zip(results, elements(*i[:-1], k), strict=True)):
                put(result, (slot,), element)
            slot, k = slot + at(mask, *i[:-1], k), k + 1

    each(chunks, fill)
    return results


def packed(a: Value, mask: Value, total: Value) -> Value:
    """`a[mask]`. `total` is its length, or None."""
    return selected(mask, [a.dtype], lambda *i: [at(a, *i)], total)[0]


@implements(np.flatnonzero)
def flatnonzero(a: Value) -> Value:
    mask = np.atleast_1d(np.asarray(a, bool))
    return selected(mask, [np.intp], lambda *i: [flat_index(i, mask.shape)])[0]


@implements(np.nonzero, method="nonzero")
def nonzero(a: Value) -> Value:
    mask = np.asarray(a, bool)
    if mask.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    return tuple(selected(mask, [np.intp] * mask.ndim, lambda *i: i))


@implements(np.argwhere)
def argwhere(a: Value) -> Value:
    return np.stack(nonzero(a), 1) if np.ndim(a) else np.empty((int(bool(a)), 0), np.intp)
