"""`offload`, a rewrite that hands matrix products to CUTLASS. See docs/cutlass.md.

It is also the model of a third party's back end: it imports only `kdsl`, `kdsl.ir` and xDSL.
"""

from kdsl.contrib.cutlass.rewriting import Offload

offload = Offload()

__all__ = ["offload"]
