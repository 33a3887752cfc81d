"""For people who write passes: kdsl's ops, a builder, and edits that take more than one op. See docs/rewrites.md."""

from kdsl.dialects import array, foreign, kd, launch, packed, simd
from kdsl.dialects.functions import kernel_of
from kdsl.dialects.types import ArrayType
from kdsl.dialects.verifier import verify
from kdsl.interface.names import NameSupply
from kdsl.ir.building import LOOP_KINDS, Builder, loop_kind
from kdsl.ir.editing import clone, is_strict, may_write, parameter, replace, unique_name
from kdsl.ir.retyping import retype, values_in

__all__ = [
    "LOOP_KINDS",
    "ArrayType",
    "Builder",
    "NameSupply",
    "array",
    "clone",
    "foreign",
    "is_strict",
    "kd",
    "kernel_of",
    "launch",
    "loop_kind",
    "may_write",
    "packed",
    "parameter",
    "replace",
    "retype",
    "simd",
    "unique_name",
    "values_in",
    "verify",
]
