"""Writes a view of a given shape, of an array at hand or of a new parameter. With no axes it is an element."""

import itertools

import numpy as np

from fuzzing.arrays.extents import AREA, ONE, WHOLE_SLICES, M, N, roots_of, spelled

_COMPLEX_OF = {np.float32: np.complex64, np.float64: np.complex128}


class Views:
    def __init__(self, draft):
        self._draft, self._choose = draft, draft.choices

    def any(self, scope, shape, dtype):
        draft, choose = self._draft, self._choose
        sources = [each for each in draft.visible(scope) if _axes_for(each, shape) is not None]
        sources = [each for each in sources if each.dtype in (dtype, _COMPLEX_OF.get(dtype))]
        if sources and choose.chance(85 + 10 * draft.plain if len(draft.arrays) > 1 else 55):
            source = draft.recent(sources)
        elif (source := self._reshaped(scope, roots_of(shape), dtype)) is None:
            source = self._parameter(scope, shape, dtype)
        if source.dtype is not dtype:
            source = source._replace(text=f"{source}.{choose.pick(('real', 'imag'))}", dtype=dtype)
        return self.of(scope, source, shape)

    def _parameter(self, scope, shape, dtype):
        choose = self._choose
        extents = [extent.root for extent in shape if extent is not ONE or choose.chance(30)]
        if choose.chance(15):
            extents = choose.shuffled(extents)
        for _, bound in scope.counters[::-1]:
            if len(extents) < 3 and choose.chance(65):
                extents.insert(0 if choose.chance(70) else len(extents), bound.root)
        if not extents or (len(extents) < 3 and choose.chance(8)):
            extents.insert(choose.below(len(extents) + 1), self._draft.extent(scope).root)
        return self._draft.parameter(extents, dtype)._replace(writable=not scope.parallel)

    def _reshaped(self, scope, shape, dtype):
        choose, spelling = self._choose, list(shape)
        if AREA in shape and len(shape) < 3 and choose.chance(70):
            at = shape.index(AREA)
            source = self.any(scope, (*shape[:at], *choose.shuffled((N, M)), *shape[at + 1 :]), dtype)
        elif N in shape and M in shape and AREA not in shape and choose.chance(8):
            at = min(shape.index(N), shape.index(M))
            rest = [*shape[:at], AREA, *shape[at + 1 :]]
            rest.remove(N if shape[at] == M else M)
            source = self.any(scope, tuple(rest), dtype)
        else:
            return None
        spelling[at] = -1 if choose.chance(50) else shape[at]
        text = f"{source}.ravel()" if len(shape) == 1 and choose.chance(40) else f"{source}.reshape{spelled(spelling)}"
        return source._replace(text=text, shape=shape, may_be_copy=not source.same_strides)

    def of(self, scope, source, shape):
        """Slices of slices, then a transpose, then new axes."""
        if not source.shape:
            return source._replace(text=f"np.full({spelled(shape)}, {source})", shape=shape) if shape else source
        choose, text = self._choose, source.text
        axes = _axes_for(source, shape, choose.shuffled if choose.chance(25) else list)
        steps = {axis: self._slices(source.shape[axis], shape[at]) for at, axis in enumerate(axes) if axis is not None}
        kept = sorted(steps)
        keys = [list(key) for key in itertools.zip_longest(*(steps[axis] for axis in kept), fillvalue=":")]
        keys = keys or [[":"] * len(kept)]
        for axis, extent in enumerate(source.shape):
            if axis not in steps:
                keys[0].insert(axis, self.index(scope, extent))
        for key in keys:
            text += self._subscript(key)
        order = [kept.index(axis) for axis in axes if axis is not None]
        if order != sorted(order):
            text += ".T" if order == sorted(order)[::-1] else f".transpose{spelled(order)}"
        if None in axes:
            text += self._subscript(["None" if axis is None else ":" for axis in axes])
        if not kept:  # an element, which is a copy
            return source._replace(text=text, shape=shape, owners=frozenset(), writable=True, may_be_copy=False)
        return source._replace(text=text, shape=shape)

    def _slices(self, whole, extent):
        choose = self._choose
        slices = [choose.pick(each.slices) for each in extent.lineage[extent.lineage.index(whole) + 1 :]]
        return (
            [*slices, choose.pick(WHOLE_SLICES).format(n=extent)]
            if choose.chance(5 if self._draft.plain else 12)
            else slices
        )

    def _subscript(self, key):
        while key and key[-1] == ":":
            key = key[:-1] if len(key) > 1 or not self._choose.chance(3) else ["..."]
        return f"[{', '.join(key)}]" if key else ""

    def index(self, scope, extent):
        choose = self._choose
        counters = [name for name, bound in scope.counters if extent in bound.lineage]
        if counters and choose.chance(92):
            forms = {"{i}": 14, "{i} - 1": 2, "-1 - {i}": 1, "({i} + 1) % {n}": 1, "{i} // 2": 1}
            return choose.weighted(forms).format(i=self._draft.recent(counters), n=extent)
        return self._draft.integer() if choose.chance(5) else choose.pick(("0", "-1", f"{extent} // 2"))

    def indices(self, shape, extent):
        """An array of that shape that points into an axis, whose extent is a root."""
        dtype = self._choose.pick((np.int64, np.int32))
        return self._draft.parameter(roots_of(shape), dtype, points_into=extent.text, holds="indices")


def _axes_for(source, shape, ordered=list):
    """For each extent of `shape`, the axis of `source` to slice, or None for a new one. None if it has too few."""
    order = ordered(range(len(source.shape)))
    options = [
        [axis for axis in order if source.shape[axis] in each.lineage] + [None] * (each is ONE) for each in shape
    ]
    distinct = (axes for axes in itertools.product(*options) if all(axes.count(axis) < 2 for axis in order))
    return next(distinct, None)
