"""`einsum`, and the product of two arrays whose axes have labels."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from kdsl.language.arrays import at, at_compile_time, compute, elementwise, fold, product, stretch, view
from kdsl.language.primitives import complex_of, require
from kdsl.library.arrays.basics import into, replaced, require_equal, scalar_if_0d, widened
from kdsl.library.arrays.registry import Known, Value, implements

Labels = Sequence[Value]


def _factor(a: Value, dtype: Value) -> Value:
    """Narrow elements are widened as they are used, which tensor cores do by themselves."""
    return a if a.itemsize <= 2 and np.can_cast(a.dtype, dtype) else a.astype(dtype, copy=False)


def multiplied(a: Value, b: Value, shape: Value, dtype: Value) -> Value:
    """The primitive `product`, for any dtypes."""
    if dtype.kind != "c":
        return product(_factor(a, dtype), _factor(b, dtype), shape, dtype)
    a, b, part = a.astype(dtype, copy=False), b.astype(dtype, copy=False), np.finfo(dtype).dtype
    real = product(a.real, b.real, shape, part) - product(a.imag, b.imag, shape, part)
    imag = product(a.real, b.imag, shape, part) + product(a.imag, b.real, shape, part)
    return np.asarray(elementwise(complex_of, real, imag))


def _relabelled(a: Value, labels: Labels, wanted: Labels, extents: Value, writable: bool = False) -> Value:
    """A label that `a` has twice takes a diagonal, and one that it lacks repeats it."""
    steps = [{axis: 1 for axis in range(a.ndim) if labels[axis] == label} for label in wanted]
    return view(a, [extents[label] for label in wanted], steps, writable)


def _roles(left: Labels, right: Labels, kept: Labels) -> tuple[Labels, Labels, Labels, Labels]:
    """What is summed; what a matrix product would take as its batch; and its row and column, if it has them."""
    rows, columns = [x for x in kept if x not in right][-1:], [x for x in kept if x not in left][-1:]
    summed = [x for x in dict.fromkeys((*left, *right)) if x not in kept]
    return summed, [x for x in kept if x not in (*rows, *columns)], rows, columns


def contracted(a: Value, left: Labels, b: Value, right: Labels, kept: Labels, dtype: Value) -> Value:
    """The sum of `a * b` over the labels that are not `kept`. Both have each of those, and the extents agree."""
    extents = dict(zip((*right, *left), (*b.shape, *a.shape), strict=True))
    summed, batch, rows, columns = at_compile_time(_roles, left, right, kept)
    if summed and rows and columns:
        if kept.index(columns[0]) < kept.index(rows[0]):
            return contracted(b, right, a, left, kept, dtype)
        a, b = _matrices(a, left, batch, rows, summed, extents), _matrices(b, right, batch, columns, summed, extents)
        order = [*batch, *rows, *columns]
        result = multiplied(a, b.mT, [extents[label] for label in order], dtype)
        return result if order == list(kept) else _relabelled(result, order, kept, extents).copy()
    a, b = _relabelled(a, left, (*kept, *summed), extents), _relabelled(b, right, (*kept, *summed), extents)
    total = widened(dtype).type

    def term(*i: Value) -> Value:
        return total(at(a, *i).astype(dtype)) * total(at(b, *i).astype(dtype))

    def element(*i: Value) -> Value:
        return fold(a.shape[len(kept) :], lambda *k: term(*i, *k), np.add, total(0)) if summed else term(*i)

    return compute(a.shape[: len(kept)], element, dtype)


def _matrices(a: Value, labels: Labels, batch: Labels, rows: Labels, summed: Labels, extents: Value) -> Value:
    """With all that is summed as its last axis, and with the whole batch or none of it."""
    own = [*[label for label in batch if label in labels], *rows]
    a = _relabelled(a, labels, (*own, *summed), extents)
    if len(summed) > 1:
        a = a.reshape(*a.shape[: len(own)], math.prod(a.shape[len(own) :]))
    return a if len(own) == 1 else _relabelled(a, (*own, None), (*batch, *rows, None), {**extents, None: a.shape[-1]})


def _parsed(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result. Those that `...` stands for are negative numbers."""
    np.einsum(subscripts, *[np.ones((1,) * rank) for rank in ranks])  # raises NumPy's own errors
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labels(term: str, rank: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    operands = [labels(*pair) for pair in zip(inputs.split(","), ranks, strict=True)]
    counts = Counter(itertools.chain(*operands))
    if not arrow:
        output = "..." + "".join(sorted(x for x, count in counts.items() if isinstance(x, str) and count == 1))
    return operands, labels(output, len(output.replace("...", "")) + sum(isinstance(x, int) for x in counts))


def _still_needed(own: Labels, others: Sequence[Labels]) -> Labels:
    return [label for label in dict.fromkeys(own) if any(label in each for each in others)]


def _next_pair(operands: Sequence[Labels], output: Labels) -> tuple[int, int, Labels]:
    """Sizes are not known yet, so it is the pair whose product has the fewest axes. Also, the labels of that."""

    def kept(pair: tuple[int, int]) -> Labels:
        others = [each for k, each in enumerate(operands) if k not in pair]
        return _still_needed([*operands[pair[0]], *operands[pair[1]]], [*others, output]) if others else output

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        return len(kept(pair)), len({*operands[pair[0]], *operands[pair[1]]})

    best = min(itertools.combinations(range(len(operands)), 2), key=cost)
    return *best, kept(best)


def _in_pairs(arrays: list[Value], operands: list[Labels], output: Labels, dtype: Value) -> Value:
    i, j, kept = at_compile_time(_next_pair, operands, output)
    rest = [k for k in range(len(arrays)) if k not in (i, j)]
    result = contracted(arrays[i], operands[i], arrays[j], operands[j], kept, widened(dtype) if rest else dtype)
    if not rest:
        return result
    arrays, operands = [result, *[arrays[k] for k in rest]], [kept, *[operands[k] for k in rest]]
    return _in_pairs(arrays, operands, output, widened(dtype)).astype(dtype, copy=False)


def _extents(arrays: list[Value], operands: list[Labels]) -> Value:
    """Of each label. Between operands, an extent of 1 broadcasts."""
    extents: dict[Value, Value] = {}
    for array, labels in list(zip(arrays, operands, strict=True)):
        for label, extent in list(zip(labels, array.shape, strict=True)):
            require_equal([array.shape[labels.index(label)]], [extent], "a repeated subscript has different sizes")
            extents[label] = np.broadcast_shapes(extents.get(label, 1), extent)[0]
    return extents


@implements(np.einsum)
def einsum(
    subscripts: Value,
    /,
    *operands: Value,
    out: Value = None,
    dtype: Value = None,
    casting: Known = "safe",
    optimize: Value = False,
) -> Value:
    require(isinstance(subscripts, str), "`einsum` in a kernel takes its subscripts as a string.")
    arrays = [np.asarray(each) for each in operands]
    inputs, output = at_compile_time(_parsed, subscripts, [array.ndim for array in arrays])
    total = np.result_type(*arrays, *([] if out is None else [out])) if dtype is None else np.dtype(dtype)
    for source, target in [*[(array.dtype, total) for array in arrays], (total, total if out is None else out.dtype)]:
        require(np.can_cast(source, target, casting), "TypeError: `einsum` cannot cast with this casting rule")
    extents = _extents(arrays, inputs)
    if len(arrays) == 1 and len(extents) == len(output):
        return into(out, scalar_if_0d(_relabelled(arrays[0], inputs[0], output, extents, writable=True)))

    def alone(k: int, kept: Labels) -> Value:
        """An operand, summed over the labels that nothing else has."""
        array = stretch(arrays[k], [extents[label] for label in inputs[k]])
        summed = [label for label in extents if label in inputs[k] and label not in kept]
        array = _relabelled(array, inputs[k], (*kept, *summed), extents)
        return np.asarray(array.sum(tuple(range(len(kept), array.ndim)), total)) if summed else array

    if len(arrays) == 1:
        return into(out, scalar_if_0d(alone(0, output)))
    labels = [at_compile_time(_still_needed, own, replaced(inputs, k, output)) for k, own in enumerate(inputs)]
    return into(out, scalar_if_0d(_in_pairs([alone(*each) for each in enumerate(labels)], labels, output, total)))
