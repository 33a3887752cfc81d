"""For people who write passes: kdsl's ops, a builder, and edits that take more than one op. See docs/rewrites.md."""

from kdsl.dialects import array, kd, launch, packed, simd
from kdsl.dialects.functions import kernel_of
from kdsl.dialects.types import ArrayType
from kdsl.dialects.verifier import verify
from kdsl.ir.building import LOOP_KINDS, Builder, loop_kind
from kdsl.ir.editing import clone, parameter, replace, unique_name
from kdsl.ir.retyping import retype, values_in

__all__ = [
    "LOOP_KINDS",
    "ArrayType",
    "Builder",
    "array",
    "clone",
    "kd",
    "kernel_of",
    "launch",
    "loop_kind",
    "packed",
    "parameter",
    "replace",
    "retype",
    "simd",
    "unique_name",
    "values_in",
    "verify",
]
