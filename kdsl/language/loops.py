"""The loops that a kernel can ask for, and a block's memory, as CPython runs them."""

import itertools
from collections.abc import Iterable
from typing import Any, SupportsIndex, cast, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray


@overload
def parallel(extents: tuple[SupportsIndex | range, ...], /) -> Iterable[tuple[int, ...]]: ...
@overload
def parallel(*bounds: SupportsIndex) -> range: ...
def parallel(*bounds: SupportsIndex | tuple[SupportsIndex | range, ...]) -> Iterable[int | tuple[int, ...]]:
    """Like `range`, with the promise that the iterations are independent.

    One tuple of extents and ranges gives every combination: `for i, j in parallel(out.shape)`.
    """
    match bounds:
        case (tuple(extents),):
            return itertools.product(*(axis if isinstance(axis, range) else range(axis) for axis in extents))
    return range(*bounds)  # type: ignore[arg-type]  # range itself refuses a misplaced tuple


def blocks(*bounds: Any) -> Iterable[Any]:
    """Like `parallel`. Each iteration is a block of threads on a GPU, and part of a task on the CPU."""
    return cast(Iterable[Any], parallel(*bounds))


def threads(*bounds: Any) -> Iterable[Any]:
    """Like `parallel`, inside a `blocks` loop. The iterations go to the block's threads, or to the CPU's lanes."""
    return cast(Iterable[Any], parallel(*bounds))


def shared(shape: Any, dtype: DTypeLike = float) -> NDArray[Any]:
    """An uninitialised array in the shared memory of the block that makes it."""
    return np.empty(shape, dtype)
