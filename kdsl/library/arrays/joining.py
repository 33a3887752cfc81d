"""One array from several."""

from typing import Any

import numpy as np

from kdsl.language.arrays import allocate, usually
from kdsl.library.arrays.registry import implements
from kdsl.library.arrays.shapes import axes_of, flat

Value = Any


@implements(np.concatenate, np.concat)
def concatenate(arrays: Value, /, axis: Value = 0, *, dtype: Value = None) -> Value:
    parts = [flat(each) if axis is None else np.asarray(each) for each in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if len({part.ndim for part in parts}) > 1 or not parts[0].ndim:
        raise ValueError("all the input arrays must have the same number of dimensions, and at least one")
    (axis,), shape = axes_of(axis or 0, parts[0].ndim), parts[0].shape
    for own, extent in [(part.shape[k], shape[k]) for part in parts[1:] for k in range(len(shape)) if k != axis]:
        if not usually(own == extent):
            raise ValueError(f"all dimensions except for the concatenation axis must match, not {extent} and {own}")
    length = sum([part.shape[axis] for part in parts])
    out, start = allocate((*shape[:axis], length, *shape[axis + 1 :]), dtype or np.result_type(*parts)), 0
    for part in parts:
        out[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return out


@implements(np.stack)
def stack(arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Value:
    parts = [np.asarray(each) for each in arrays]
    (axis,) = axes_of(axis, 1 + (parts[0].ndim if parts else 0))
    return concatenate([part[(*[slice(None)] * axis, None)] for part in parts], axis, dtype=dtype)
