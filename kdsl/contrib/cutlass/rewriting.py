"""The pass: each group becomes a call of a C++ function, and stays as what runs if that declines."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from kdsl import ir
from kdsl.contrib.cutlass.epilogues import ELEMENTS
from kdsl.contrib.cutlass.groups import Group, group_from, type_of

_HEADERS = "cutlass_library/source/include"  # in the wheel nvidia-cutlass
_SIDE_BY_SIDE = (ir.kd.ParallelOp, ir.array.ComputeOp, ir.array.ReduceOp, ir.array.EachOp)


@dataclass(frozen=True)
class Offload(ModulePass):
    name = "cutlass-offload"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ir.is_strict(op):  # CUTLASS reorders sums
            return
        for product in [each for each in op.walk() if isinstance(each, ir.array.MatmulOp)]:
            if _is_on_host(product) and (group := group_from(product)):
                _offload(group, ir.unique_name(op, "_".join(["cutlass_gemm", *group.epilogue.features])))


def _is_on_host(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is None or (not isinstance(parent, _SIDE_BY_SIDE) and _is_on_host(parent))


def _offload(group: Group, name: str) -> None:
    """r = f(a @ b)  ->  out = empty(); if not offload(a, b, out): out[...] = f(a @ b)"""
    product, result, last = group.product, group.result, group.members[-1]
    b, dtype = ir.Builder.after(last), type_of(result).dtype
    b.location = product.location
    out = b.allocate(b.shape(result), dtype)
    out.name_hint = result.name_hint
    result.replace_all_uses_with(out)

    def call() -> list[SSAValue]:
        biases = [] if group.bias is None else [group.bias]
        if group.bias is not None and type_of(group.bias).dtype != dtype:
            biases = list(b.trace(np.asarray, group.bias, dtype))
        parameters = [product.lhs, product.rhs, out, *biases]
        sources = [Path(__file__).with_name("gemm.cuh").read_text(), _function(name, group, parameters)]
        return [b.offload(name, *parameters, writes=[out], sources=sources, includes=[_HEADERS])]

    def fall_back() -> list[SSAValue]:
        for member in group.members:
            b.insert(member)
        b.each_element(b.shape(out), lambda *at: b.store(b.load(result, at), out, at))
        return []

    fits = b.all([b.op("eq", *pair) for pair in group.equal])
    (done,) = b.if_(fits, call, lambda: [b.constant(False, i1)])
    b.if_(b.not_(done), fall_back)


def _function(name: str, group: Group, parameters: list[SSAValue]) -> str:
    """The parameters are named before anything uses them, one by one, so equal names and equal arrays stay apart."""
    supply = ir.NameSupply(["stream", "kdsl_cutlass", "A", "B", "Out", "Bias", name, epilogue := f"{name}_epilogue"])
    types = ["A", "B", "Out", "Bias"][: len(parameters)]
    names = [supply.name(value.name_hint or type.lower()) for value, type in zip(parameters, types, strict=True)]
    elements = [ELEMENTS[type_of(value).element] for value in (group.product.lhs, group.result)]
    statements = "\n        ".join(group.epilogue.statements(group.result))
    return f"""
struct {epilogue} {{
    static __device__ auto apply(float total, float bias) {{
        {statements}
    }}
}};

template <{", ".join(f"typename {type}" for type in types)}>
int {name}(cudaStream_t stream, {", ".join(map(" ".join, zip(types, names, strict=True)))}) {{
    return kdsl_cutlass::gemm<{", ".join(elements)}, {epilogue}>(stream, {", ".join(names)});
}}
"""
