"""The C++ of `foreign.offload` ops: their own sources, and for each an entry that the host function can call."""

from collections.abc import Mapping
from pathlib import Path

from xdsl.ir import Attribute

from kdsl.dialects.foreign import OffloadOp
from kdsl.dialects.types import ArrayType, dtype_of, text_of
from kdsl.interface.imports import CPP_ENTRY, CppUnit

_TYPES = {"bool": "bool", "float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double"}
_TYPES |= {"complex64": "float2", "complex128": "double2"}
_HEADERS = {"__half": "#include <cuda_fp16.h>", "__nv_bfloat16": "#include <cuda_bf16.h>"}


def unit_of(op: OffloadOp) -> CppUnit:
    return CppUnit(text_of(op.callee), source_of({CPP_ENTRY: op}), tuple(map(text_of, op.includes)))


def source_of(entries: Mapping[str, OffloadOp]) -> str:
    """What several ops share is there once."""
    elements = [_element(type) for op in entries.values() for type in op.operand_types]
    pieces = [Path(__file__).with_suffix(".cuh").read_text(), *(_HEADERS[it] for it in elements if it in _HEADERS)]
    pieces += [text_of(source) for op in entries.values() for source in op.sources]
    pieces += [_entry(name, op) for name, op in entries.items()]
    return "\n\n".join(dict.fromkeys(piece.strip() for piece in pieces)) + "\n"


def _element(type: Attribute) -> str:
    name = (type.dtype if isinstance(type, ArrayType) else dtype_of(type)).name
    return _TYPES.get(name, f"{name}_t")


def _entry(name: str, op: OffloadOp) -> str:

    lines = [f'extern "C" int {name}(cudaStream_t stream, const int64_t* words) {{', "kdsl::Words in{words};"]
    for at, type in enumerate(op.operand_types):
        taken = f"scalar<{_element(type)}>"
        if isinstance(type, ArrayType):
            taken = f"array<{_element(type)}, {type.rank}, {-1 if type.unit_axis is None else type.unit_axis}>"
        lines.append(f"auto argument{at} = in.{taken}();")
    arguments = ", ".join(["stream", *(f"argument{at}" for at in range(len(op.arguments)))])
    return "\n    ".join([*lines, f"return ::{text_of(op.callee)}({arguments});"]) + "\n}"
