"""Kernels as operators of PyTorch, for autograd, `torch.compile` and `torch.export`. See docs/pytorch.md."""

from kdsl.contrib.torch.operators import custom_op

__all__ = ["custom_op"]
