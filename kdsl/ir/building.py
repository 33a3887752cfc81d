"""The compiler's builder, with a method for each kind of node of a loop IR."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, SymbolRefAttr, UnitAttr, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from kdsl.dialects import array as array_ops
from kdsl.dialects import builder, foreign, kd, launch, packed, simd
from kdsl.dialects.builder import Nesting, Operand, Values, segments
from kdsl.dialects.regions import RegionOp
from kdsl.dialects.structure import enclosing
from kdsl.dialects.types import ArrayType, array_type, element_of, lanes_of, text_attr, with_lanes
from kdsl.frontend.conversions import cast
from kdsl.frontend.primitives import leaves_of
from kdsl.rewrites.user.lifting import type_of
from kdsl.rewrites.user.sites import Site
from kdsl.rewrites.user.values import in_one_value

LOOP_KINDS: dict[str, tuple[type[Operation], str | None]] = {
    "vectorised": (kd.ParallelOp, kd.LANES),
    "blocks": (kd.ParallelOp, kd.BLOCKS),
    "threads": (kd.ParallelOp, kd.THREADS),
    "unrolled": (scf.ForOp, kd.UNROLLED),
    "parallel": (kd.ParallelOp, None),
    "serial": (scf.ForOp, None),
}
"""The op of each, and the attribute that marks it."""


def loop_kind(op: Operation) -> str | None:
    """One of LOOP_KINDS, or None if it is no counted loop."""
    fitting = (
        name for name, (kind, mark) in LOOP_KINDS.items() if isinstance(op, kind) and mark in (None, *op.attributes)
    )
    return next(fitting, None)


def _values(returned: Any) -> Values:
    return () if returned is None else [returned] if isinstance(returned, SSAValue) else list(returned)


class Builder(builder.Builder):
    """Adds ops at one place. Equal arithmetic is shared, and integer arithmetic is folded.

    Where an index or an extent is wanted, a Python int will do. A body returns None, a value, or several.
    """

    @classmethod
    def before(cls, op: Operation) -> Self:
        """New ops take the source location of `op`."""
        if op.parent is None:
            raise ValueError(f"this {op.name} stands in no block")
        return cls(op.parent, before=op)

    @classmethod
    def after(cls, op: Operation) -> Self:
        if op.next_op is None:
            raise ValueError(f"nothing can follow this {op.name}, which ends its block")
        b = cls.before(op.next_op)
        b.location = op.location
        return b

    def trace(self, function: Callable[..., Any], *arguments: object) -> Values:
        """Add what a function in the kernel language does with the arguments, and return the values that it returns."""
        site = Site(self.location)
        lanes = next(
            (lanes_of(each.type) for each in arguments if isinstance(each, SSAValue) and lanes_of(each.type)), None
        )
        try:
            result = site.t.call(
                function, *(site.lifted(each) if isinstance(each, SSAValue) else each for each in arguments)
            )
            values = [in_one_value(site.t, leaf) for leaf in leaves_of(result) if leaf is not None]
            return site.place(self, values, lanes)
        finally:
            site.discard()

    def nest(
        self,
        extents: Sequence[Operand],
        body: Callable[..., Any],
        kinds: str | Sequence[str] = "serial",
        *,
        carrying: Values = (),
        names: Sequence[str] = "ijklmn",
    ) -> Values:
        """Loops from 0 to each extent, the first outermost, around `body(*indices, *carried)`.

        `body` returns the next values of what is carried, and the nest their last. `kinds` are from LOOP_KINDS.
        """
        kinds = [kinds] * len(extents) if isinstance(kinds, str) else kinds
        if len(kinds) != len(extents) or not set(kinds) <= LOOP_KINDS.keys():
            raise ValueError(f"each of the {len(extents)} loop(s) needs a kind, out of {', '.join(LOOP_KINDS)}")

        def build(indices: Values, carried: Values) -> Values:
            if (depth := len(indices)) == len(extents):
                return _values(body(*indices, *carried))
            kind, mark = LOOP_KINDS[kinds[depth]]
            name, parallel = names[depth] if depth < len(names) else None, kind is kd.ParallelOp
            results = self.loop(
                0, extents[depth], carried, lambda i, values: build([*indices, i], values), parallel=parallel, name=name
            )
            self.last.attributes.update({mark: UnitAttr()} if mark else {})
            return results

        return build((), carrying)

    def each_element(self, extents: Sequence[Operand], body: Callable[..., Any]) -> None:
        """`body(*indices)` for every index, as an array operation that can be fused. Until `loops`."""
        block = self.block([i64] * len(extents), Nesting.LOOP, kd.YieldOp, lambda indices: _values(body(*indices))[:0])
        self.create(array_ops.EachOp, list(map(self.value, extents)), (), [block])

    def reduce(
        self,
        extents: Sequence[Operand],
        element: Callable[..., SSAValue],
        combine: Callable[[SSAValue, SSAValue], SSAValue],
        identity: SSAValue,
    ) -> SSAValue:
        """Combine `element(*indices)` in any order. Until `loops`; later, use `nest` with `carrying`."""
        shape, type = list(map(self.value, extents)), identity.type
        body = self.block([i64] * len(shape), Nesting.LOOP, kd.YieldOp, lambda indices: [element(*indices)])
        combiner = self.block([type] * 2, Nesting.LOOP, kd.YieldOp, lambda pair: [combine(*pair)])
        sizes = segments(shape, [identity])
        return self.create(array_ops.ReduceOp, [*shape, identity], [type], [body, combiner], **sizes).results[0]

    def region(self, label: str, body: Callable[[], Any], *, produces: Values = (), **attributes: Attribute) -> Values:
        """A `kd.region` around `body()`."""
        block = self.block((), Nesting.BRANCH, kd.YieldOp, lambda _: _values(body()))
        assert block.last_op is not None
        op = self.create(RegionOp, produces, block.last_op.operand_types, [block], label=label)
        op.attributes.update(attributes)
        return op.results

    def allocate(self, shape: Sequence[Operand], dtype: Any) -> SSAValue:
        """An uninitialised array. Before `scheduled`, kdsl itself decides where it is freed."""
        return self.create(kd.AllocOp, list(map(self.value, shape)), [ArrayType.of(np.dtype(dtype), len(shape))]).result

    def free(self, array: SSAValue) -> None:
        self.create(kd.FreeOp, [array])

    def prefetch(self, array: SSAValue, indices: Sequence[Operand]) -> None:
        self.create(kd.PrefetchOp, [array, *map(self.value, indices)])

    def address(self, array: SSAValue, indices: Sequence[Operand] = ()) -> SSAValue:
        """Of an element, as an i64."""
        if indices:
            type = ArrayType.of(array_type(array).dtype, array_type(array).rank - len(indices))
            array = self.arithmetic(kd.ViewOp, [array, *map(self.value, indices)], type)
        return self.arithmetic(kd.AddressOp, [array], i64)

    def field(self, tensor: SSAValue, name: str) -> SSAValue:
        """An integer field of the DLTensor that a `packed.tensor` gives, such as "ndim"."""
        return self.create(packed.FieldOp, [tensor], [i64], field=name).result

    def cast(self, value: SSAValue, dtype: Any) -> SSAValue:
        """As `astype` does."""
        return cast(self, value, type_of(value).dtype, np.dtype(dtype))

    def call(self, function: func.FuncOp, *arguments: SSAValue) -> Values:
        types, callee = function.function_type.outputs.data, SymbolRefAttr(function.sym_name)
        return self.create(func.CallOp, arguments, types, callee=callee).results

    def offload(
        self,
        name: str,
        *arguments: SSAValue,
        writes: Values,
        sources: str | Sequence[str],
        includes: Sequence[str | os.PathLike[str]] = (),
    ) -> SSAValue:
        """Have the C++ function `name` queue work on the GPU, and say whether it did. See docs/cutlass.md."""
        if not (name.isascii() and all(part.isidentifier() for part in name.split("::"))):
            raise ValueError(f"{name!r} is not the name of a C++ function")
        if not set(writes) <= set(arguments):
            raise ValueError("`writes` lists those of the arguments that the function writes")
        if any(isinstance(op, (kd.ParallelOp, array_ops.Iterating, launch.GridOp)) for op in self._around()):
            raise ValueError("only the host can call it, so it cannot stand in a parallel loop or an array operation")
        return self.create(
            foreign.OffloadOp,
            arguments,
            [i1],
            callee=name,
            writes=DenseArrayBase.from_list(i64, [at for at, value in enumerate(arguments) if value in writes]),
            includes=ArrayAttr([text_attr(os.fspath(folder)) for folder in includes]),
            sources=ArrayAttr(list(map(text_attr, [sources] if isinstance(sources, str) else sources))),
        ).result

    def _around(self) -> list[Operation]:
        parent = self._scopes[0].block.parent_op()
        return [] if parent is None else [parent, *enclosing(parent)]

    def ramp(self, lanes: int, type: Attribute = i64) -> SSAValue:
        """0, 1, 2, ..."""
        return self.arithmetic(simd.RampOp, (), with_lanes(type, lanes))

    def shuffle(self, vector: SSAValue, lanes: Sequence[int]) -> SSAValue:
        type = with_lanes(element_of(vector.type), len(lanes))
        return self.arithmetic(simd.ShuffleOp, [vector], type, {"lanes": DenseArrayBase.from_list(i64, lanes)})

    def load_lanes(self, array: SSAValue, indices: Sequence[Operand], mask: SSAValue) -> SSAValue:
        """Neighbours along the last axis, or a gather where an index is a vector. Idle lanes touch no memory."""
        operands, steps = self._addressing(array, indices, mask)
        type = with_lanes(array_type(array).scalar, lanes_of(mask.type))
        return self.create(simd.LoadOp, operands, [type], steps=steps).result

    def store_lanes(
        self, value: SSAValue, array: SSAValue, indices: Sequence[Operand], mask: SSAValue | None = None
    ) -> None:
        operands, steps = self._addressing(
            array, indices, mask or self.constant(True, with_lanes(i1, lanes_of(value.type)))
        )
        self.create(simd.StoreOp, [value, *operands], steps=steps)

    def _addressing(self, array: SSAValue, indices: Sequence[Operand], mask: SSAValue) -> tuple[Values, Attribute]:
        values, last = list(map(self.value, indices)), array_type(array).rank - 1
        gathers = any(lanes_of(value.type) for value in values)
        steps = [int(axis == last and not gathers) for axis in range(len(values))]
        return [array, mask, *values], DenseArrayBase.from_list(i64, steps)
