"""The device functions of a `split` module as CUDA C++."""

from kdsl.codegen.cuda.module import emit_cuda

__all__ = ["emit_cuda"]
