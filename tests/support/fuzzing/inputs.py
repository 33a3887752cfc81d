"""Chooses a kernel's arguments: their sizes, layouts, overlaps and kinds of values."""

import math
from typing import NamedTuple

import numpy as np

from fuzzing.draft import SIZES
from fuzzing.scalars import UNSIGNED, kind_of, spelling

_INPUTS = 5  # each costs about a hundredth of the compilations
_USUAL_ITERATIONS, _POOL_ITERATIONS = 700, 40_000
_NEAR_WIDTHS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)


class _Layout(NamedTuple):
    order: tuple[int, ...]  # of the axes, from the innermost
    steps: tuple[int, ...]
    padding: int = 0  # elements after each row
    misalignment: int = 0  # bytes
    read_only: bool = False


def choose_inputs(draft, parameters):
    """They share their layouts, so that one compilation usually serves them all."""
    choose = draft.choices
    plain = not choose.chance(45)
    layouts = {array: _layout(draft, array, plain or not choose.chance(60)) for array in draft.arrays}
    sharing = _sharing(draft, layouts) if choose.chance(20) else {}
    inputs = []
    for number in range(_INPUTS):
        if draft.whole_arrays:
            sizes, values = draft.sizes(number), "whole or NaN" if number == 2 and choose.chance(40) else "whole"
        else:
            if draft.size_ranges:
                sizes = _sizes_within(draft, allow_tiny=number == _INPUTS - 1)
            else:
                large = number == 1 and choose.chance(8)
                sizes = _sizes(draft, _POOL_ITERATIONS if large else _USUAL_ITERATIONS, allow_tiny=number > 0)
            values = "extreme" if number > 2 and choose.chance(50) else "random" if draft.rounds else "small"
        shapes = {array: [eval(extent, {}, sizes) for extent in array.extents] for array in draft.arrays}
        differs = number == _INPUTS - 1 and draft.arrays and choose.chance(40 if draft.whole_arrays else 15)
        if differs and (shape := shapes[choose.pick(draft.arrays)]):
            axis = choose.below(len(shape))
            stretches = draft.whole_arrays and choose.chance(65)
            shape[axis] = 1 if stretches else max(shape[axis] + choose.pick((-1, 1, 3)), 0)
        arguments = {scalar.text: _scalar(choose, scalar.type, values) for scalar in draft.scalars}
        arguments |= {size: ("int", sizes[size]) for size in SIZES}
        for array in draft.arrays:
            owner, shift = sharing.get(array, (array, 0))
            arguments[array.name] = _view(array, shapes[array], layouts[array], shift) | {
                "buffer": owner.name,
                "at_end": not choose.chance(35),
                "values": values if array.holds == "values" else array.holds,
                "limit": eval(array.points_into or "0", {}, sizes) + (array.holds == "indices" and choose.chance(3)),
                "seed": choose.below(256),
            }
        inputs.append({name: arguments[name] for name in parameters})
    return inputs


def _layout(draft, array, plain):
    choose, rank = draft.choices, len(array.extents)
    layout = _Layout(tuple(reversed(range(rank))), (1,) * rank)
    if plain:
        return layout
    free = array not in draft.written or choose.chance(8)
    kinds = {"reversed": 4, "strided": 5, "transposed": 8 * (rank > 1), "padded": 4 * (rank > 1), "unaligned": 1}
    kind = choose.weighted(kinds | {"broadcast": 2 * (free and array.holds == "values"), "read-only": 2 * free})
    if kind == "transposed":
        return layout._replace(order=layout.order[::-1] if rank == 2 else tuple(choose.shuffled(layout.order)))
    if kind == "padded":
        return layout._replace(padding=choose.between(1, 5))
    if kind == "unaligned":
        return layout._replace(misalignment=1)
    if kind == "read-only":
        return layout._replace(read_only=True)
    options = {"reversed": (-1, -1, 1), "strided": (2, 3, -2, 1), "broadcast": (0, 0, 1)}[kind]
    # NumPy does not say what an update of a whole array does to elements that are one.
    read_only = kind == "broadcast" and draft.whole_arrays
    return layout._replace(steps=tuple(choose.pick(options) for _ in range(rank)), read_only=read_only)


def _sharing(draft, layouts):
    """Lets one array lie in the buffer of a written one, at some distance in elements."""
    choose = draft.choices
    pairs = [
        (array, owner)
        for owner in draft.arrays
        for array in draft.arrays
        if owner in draft.written and array is not owner and array.holds == "values"
        # Only integers can be read as each other: any bits are valid, and none of them is a NaN.
        if array.dtype is owner.dtype or kind_of(array.dtype) == kind_of(owner.dtype) == "i"
    ]
    if not pairs:
        return {}
    array, owner = choose.pick(pairs)
    if array.extents == owner.extents and choose.chance(70):
        layouts[array] = layouts[owner]
    layouts[array] = layouts[array]._replace(misalignment=layouts[owner].misalignment)
    distance = choose.pick((0, 0, 0, 1, 1, 2, 4, 8, 17, 64))
    return {array: (owner, distance)} if choose.chance(50) else {owner: (array, distance)}


def _sizes(draft, iterations, allow_tiny):
    choose = draft.choices

    def size():
        kind = choose.weighted({"any": 10, "near": 6, "tiny": 3 * allow_tiny})
        return choose.between(3, 70) if kind == "any" else choose.pick(_NEAR_WIDTHS if kind == "near" else (0, 1, 2))

    def work():
        return max((math.prod(eval(extent, {}, sizes) for extent in nest) for nest in draft.nests), default=0)

    sizes = {name: size() for name in SIZES}
    if iterations > _USUAL_ITERATIONS:
        sizes = {name: value + iterations for name, value in sizes.items()}
    # One size is spared for as long as possible, so that a nest still fills whole vectors.
    spared = choose.pick(SIZES) if iterations == _USUAL_ITERATIONS else None
    while work() > iterations and max(sizes.values()) > 2:
        others = [name for name in SIZES if name != spared and sizes[name] > 3]
        for name in others or SIZES:
            sizes[name] = sizes[name] * 3 // 4
    if iterations > _USUAL_ITERATIONS:  # a size that no loop has may still shape an array
        sizes = {name: value if any(name in nest for nest in draft.nests) else 7 for name, value in sizes.items()}
    return sizes


def _sizes_within(draft, allow_tiny):
    choose, ranges = draft.choices, dict.fromkeys(SIZES, (0, 0)) | draft.size_ranges
    return {
        name: choose.below(4) if allow_tiny and choose.chance(25) else choose.between(*ranges[name]) for name in SIZES
    }


def _scalar(choose, type_, values):
    kind = kind_of(type_)
    if kind == "b":
        value = choose.chance(50)
    elif kind == "i":
        value = choose.between(0 if type_ in UNSIGNED else -3, 8)
    else:
        value = choose.between(-8, 8) / (4 if values == "small" else 7)
    return spelling(type_).removeprefix("np."), value


def _view(array, shape, layout, shift):
    itemsize = np.dtype(array.dtype).itemsize
    strides, extent = [0] * len(shape), 1
    for axis in layout.order:
        strides[axis] = extent * layout.steps[axis] * itemsize
        extent = extent * max(shape[axis] * abs(layout.steps[axis]), 1) + layout.padding
    return {
        "dtype": np.dtype(array.dtype).name,
        "shape": tuple(shape),
        "strides": tuple(strides),
        "start": shift * itemsize + layout.misalignment,
        "read_only": layout.read_only,
    }
